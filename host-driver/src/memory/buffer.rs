//! Local memory that yields slices, because the NIC is never writing it while a program holds it.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use super::dma::Dma;
use super::{Holder, Piece, Region, Sink, Source};
use crate::{Domain, Result};

/// Registered bytes that move into an operation, and come back with its completion or refusal.
///
/// ```compile_fail,E0382
/// # fn example(queue: &mut ferrule::Queue, from: ferrule::Remote, buffer: ferrule::Buffer) {
/// queue.post(ferrule::Work::get(from, buffer));
/// println!("{}", buffer[0]); // The NIC has it now.
/// # }
/// ```
pub struct Buffer(pub(crate) Box<Region>);

impl Buffer {
    pub(crate) fn new(domain: &Domain, bytes: Vec<u8>) -> Result<Self> {
        let memory = Dma::of_vec(domain.device().backend(), bytes);
        Ok(Self(Box::new(Region::local(domain, memory, true)?)))
    }

    /// The whole buffer, for an operation that uses only `range` of it.
    pub fn slice(self, range: Range<usize>) -> Sink {
        Sink::of(Piece::new(self.0.key, range, Holder::Buffer(self)))
    }

    /// Makes it read-only, so that any number of operations can send from it at once.
    pub fn freeze(self) -> Frozen {
        Frozen(self.0.into())
    }
}

/// # Safety
/// Nothing writes the region while the slice lives.
#[inline]
unsafe fn bytes(region: &Region) -> &[u8] {
    // SAFETY: the region owns these initialised bytes, and the caller's promise does the rest.
    unsafe { std::slice::from_raw_parts(region.memory.start(), region.memory.length()) }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: peers have no access, and an operation would own the buffer.
        unsafe { bytes(&self.0) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the buffer is the only owner of its bytes.
        unsafe { std::slice::from_raw_parts_mut(self.0.memory.start(), self.0.memory.length()) }
    }
}

/// Registered bytes that never change. Clones share them.
#[derive(Clone)]
pub struct Frozen(pub(crate) Arc<Region>);

impl Frozen {
    /// Part of it, to send from.
    pub fn slice(&self, range: Range<usize>) -> Source {
        Source::of(Piece::new(self.0.key, range, Holder::Shared(Arc::clone(&self.0))))
    }
}

impl Deref for Frozen {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: peers have no access, and it can only be the source of an operation.
        unsafe { bytes(&self.0) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes)", self.len())
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Frozen({} bytes)", self.len())
    }
}
