//! Small operations on one PE that are alike, gathered into an indexed one.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

use ferrule_abi::{Descriptor, Flags, Opcode};
use zerocopy::IntoBytes;

/// The most elements of one.
const ELEMENTS: usize = 1024;

#[derive(Default)]
pub struct Batch {
    /// Its first operation, which is inline.
    leader: Descriptor,
    /// An offset for each element, followed by its operand unless it is a get.
    entries: Vec<u64>,
    /// Where each result goes.
    sinks: Vec<usize>,
    count: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether `next` can be its next element.
    #[inline(always)]
    pub fn takes(&self, next: &Descriptor) -> bool {
        let kind = |it: &Descriptor| (it.opcode, it.atomic_op, it.datatype, it.key);
        self.count.wrapping_sub(1) < ELEMENTS - 1 && kind(&self.leader) == kind(next)
    }

    /// Empties it, for elements like `leader`.
    pub fn begin(&mut self, leader: &Descriptor) {
        self.entries.clear();
        self.sinks.clear();
        (self.leader, self.count) = (*leader, 0);
    }

    /// A result goes to `sink`, which is zero if there is none.
    #[inline(always)]
    pub fn push(&mut self, next: &Descriptor, sink: usize) {
        match next.opcode == Opcode::Get as u8 {
            true => self.entries.push(next.offset),
            false => self.entries.extend_from_slice(&[next.offset, next.local[0]]),
        }
        if sink != 0 {
            self.sinks.push(sink);
        }
        self.count += 1;
    }

    /// Its descriptor, given how one names an address.
    pub fn descriptor(&mut self, local: impl FnOnce(usize) -> [u64; 2]) -> Descriptor {
        let local = local(self.entries.as_mut_ptr().expose_provenance());
        let length = self.leader.length * self.count as u64;
        Descriptor { flags: Flags::INDEXED, offset: 0, length, local, ..self.leader }
    }

    /// Its only operation and that one's sink, if it has no other.
    pub fn lone(&self) -> Option<(Descriptor, usize)> {
        (self.count == 1).then(|| (self.leader, self.sinks.first().copied().unwrap_or(0)))
    }

    /// Hands out the results, which have replaced its entries.
    ///
    /// # Safety
    /// Each sink has room for an element.
    pub unsafe fn scatter(&self) {
        let width = self.leader.length as usize;
        for (&sink, result) in self.sinks.iter().zip(self.entries.as_bytes().chunks_exact(width)) {
            // SAFETY: the caller's promise.
            unsafe { deliver(result, sink) };
        }
    }
}

/// # Safety
/// `sink` has room for `result`.
#[inline(always)]
pub unsafe fn deliver(result: &[u8], sink: usize) {
    let to = with_exposed_provenance_mut(sink);
    // SAFETY: the caller's promise. A word needs no call of `memcpy`.
    unsafe {
        match result.len() {
            8 => copy_nonoverlapping(result.as_ptr(), to, 8),
            length => copy_nonoverlapping(result.as_ptr(), to, length),
        }
    }
}
