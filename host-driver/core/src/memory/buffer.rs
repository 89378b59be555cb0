//! Registered bytes that yield slices, because the NIC writes them only while an operation has them.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use super::Region;
use crate::dma::{Dma, check_size};
use crate::{Domain, Result};

/// Bytes of a region that no other buffer has. It is one pointer, and so travels in a register.
pub struct Buffer(Box<(Arc<Region>, Range<usize>)>);

impl Buffer {
    /// Registers `bytes`, where they are.
    pub fn new(domain: &Domain, bytes: Vec<u8>) -> Result<Self> {
        let range = 0..bytes.len();
        let memory = Dma::of_vec(domain.device.backend(), bytes)?;
        Ok(Self(Box::new((Arc::new(Region::local(domain, memory, true)?), range))))
    }

    /// Registers `length` zeroed bytes.
    pub fn zeroed(domain: &Domain, length: usize) -> Result<Self> {
        check_size(length)?;
        Self::new(domain, vec![0; length])
    }

    /// The region that it is part of.
    #[inline(always)]
    pub fn region(&self) -> &Arc<Region> {
        &self.0.0
    }

    /// Its place there.
    #[inline(always)]
    pub fn range(&self) -> &Range<usize> {
        &self.0.1
    }

    /// Its key and offset, as a descriptor has them.
    #[inline(always)]
    pub fn local(&self) -> [u64; 2] {
        [self.region().key.0, self.range().start as u64]
    }

    /// Cuts it into buffers of `size` bytes, which is not zero, but for a shorter last one.
    pub fn into_chunks(self, size: usize) -> impl ExactSizeIterator<Item = Self> {
        let (region, range) = *self.0;
        let end = range.end;
        range.step_by(size).map(move |start| {
            Self(Box::new((Arc::clone(&region), start..start + size.min(end - start))))
        })
    }

    #[inline(always)]
    fn bytes(&self) -> *mut [u8] {
        let &Range { start, end } = self.range();
        let first = self.region().memory.start().wrapping_add(start);
        std::ptr::slice_from_raw_parts_mut(first, end - start)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the region owns these initialised bytes. Peers have no access, and an operation
        // that writes them would own the buffer.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the buffer is the only owner of its bytes.
        unsafe { &mut *self.bytes() }
    }
}
