//! One operation on many elements of a window, each named by an entry: its offset, and then its
//! arguments. Each is checked and applied as it would be alone, up to the first that fails.

mod runs;

use ferrule_abi::wire::padded;
use ferrule_abi::{Datatype, HostAddress, MAX_ENTRY_BYTES, Region, Status};

use super::action::Action;
use crate::atomics::Arguments;
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::memory::{Memory, regions};
use crate::platform::{Bus, Effort};

const OFFSET: usize = size_of::<u64>();

/// How many elements ahead a direct platform prefetches.
const AHEAD: usize = 16;

/// The sizes of an element and of its entry.
#[derive(Clone, Copy)]
pub struct Indexing {
    pub width_log2: u8,
    stride: u8,
}

impl Indexing {
    /// For `length` bytes at the target.
    pub fn new(action: Action, datatype: u8, length: u64) -> Result<Self, Status> {
        let width = Datatype::decode(datatype).ok_or(Status::BadDescriptor)?.width();
        // Results replace entries, and must not reach those that have yet to be read.
        let stride = (OFFSET + padded(width * action.sends())).max(width);
        if stride > MAX_ENTRY_BYTES {
            return Err(Status::BadAtomic);
        }
        if length as usize & (width - 1) != 0 {
            return Err(Status::BadDescriptor);
        }
        Ok(Self { width_log2: width.ilog2() as u8, stride: stride as u8 })
    }

    #[inline(always)]
    pub fn width(self) -> usize {
        1 << self.width_log2
    }

    #[inline(always)]
    pub fn stride(self) -> usize {
        self.stride.into()
    }
}

/// Some entries of an operation, and the window that they are for.
pub struct Elements<'a> {
    pub action: Action,
    pub indexing: Indexing,
    pub window: &'a Region,
    /// What the entries' offsets count from.
    pub base: u64,
    pub entries: &'a [u8],
}

impl Elements<'_> {
    /// The offset in the window of element `index`, and its arguments.
    #[inline(always)]
    fn entry(&self, index: usize) -> Option<(u64, &[u8])> {
        let (offset, rest) =
            self.entries.get(index * self.indexing.stride()..)?.split_first_chunk()?;
        let arguments = rest.get(..self.indexing.width() * self.action.sends())?;
        Some((self.base.saturating_add(u64::from_le_bytes(*offset)), arguments))
    }

    /// Where element `index` is, if there is one and it may be used.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn locate(&self, index: usize) -> Option<Result<HostAddress, Status>> {
        let (offset, _) = self.entry(index)?;
        let width = self.indexing.width() as u64;
        Some(regions::admit(self.window, self.action.access(), offset, width).and_then(|at| {
            if let Action::Atomic { atomic, .. } = self.action {
                regions::check_alignment(at, atomic.datatype.alignment())?;
            }
            Ok(at)
        }))
    }

    /// Applies the elements from `done` on, and counts them there. Their results, if they have any,
    /// fill `results` from its start.
    #[inline(never)]
    pub fn apply<M: Memory>(
        &self,
        (memory, stream): (&mut M, Stream),
        done: &mut usize,
        results: &mut [u8],
    ) -> Result<(), Halt> {
        let (width, first) = (self.indexing.width(), *done);
        if first == 0 {
            *done = match self.action {
                Action::Get => runs::read_offsets(memory, stream, self, results),
                _ => runs::apply_pairs(memory, stream, self, results),
            };
        }
        loop {
            if !M::DIRECT {
                *done += runs::apply_hits(memory, self, *done);
            }
            let (Some(at), Some((_, arguments))) = (self.locate(*done), self.entry(*done)) else {
                return Ok(());
            };
            if let Some((later, _)) = self.entry(*done + AHEAD) {
                memory.expect_write(self.window.base + later);
            }
            let result = results.get_mut((*done - first) * width..).unwrap_or_default();
            let (at, result) = (at?, result.get_mut(..width).unwrap_or_default());
            match self.action {
                Action::Put => memory.write(at, arguments),
                Action::Get => memory.read(stream, at, result)?,
                Action::Atomic { atomic, .. } => {
                    let element = regions::element(self.window, Span::new(at, width), at);
                    let arguments = Arguments::parse(arguments, width);
                    let old = memory.update(stream, element, atomic, arguments)?.to_le_bytes();
                    result.copy_from_slice(&old[..result.len()]);
                }
            }
            memory.bus().spend(Effort::Element);
            *done += 1;
        }
    }
}
