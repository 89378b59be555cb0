//! Registered memory that a queue copies borrowed data into.

use ferrule_abi::{Descriptor, MAX_SEGMENTS, Segment};

use crate::memory::Region;
use crate::memory::dma::Dma;
use crate::{Buffer, Domain, Result};

/// Each entry of the work queue has this much, which is free whenever the entry is.
pub(super) const SLOT_BYTES: usize = 512;
const _: () = assert!(MAX_SEGMENTS * size_of::<Segment>() <= SLOT_BYTES);

/// Larger buffers are kept for reuse up to this many bytes in all.
const KEPT_BYTES: usize = 16 << 20;

pub(super) struct Staging {
    slots: Region,
    /// Free buffers, by the base-2 logarithm of their size.
    spare: [Vec<Buffer>; KEPT_BYTES.ilog2() as usize + 1],
    spare_bytes: usize,
}

impl Staging {
    pub fn new(domain: &Domain, depth: usize) -> Result<Self> {
        let memory = Dma::zeroed(domain.device().backend(), depth * SLOT_BYTES)?;
        Ok(Self {
            slots: Region::local(domain, memory, false)?,
            spare: Default::default(),
            spare_bytes: 0,
        })
    }

    /// Copies at most `SLOT_BYTES` to the vacant `slot`, and points `descriptor` at them.
    #[inline]
    pub fn fill_slot(&self, slot: usize, bytes: &[u8], descriptor: &mut Descriptor) -> Result<()> {
        descriptor.local = [self.slots.key.0, (slot * SLOT_BYTES) as u64];
        self.slots.memory.write(slot * SLOT_BYTES, bytes)
    }

    /// A buffer that starts with a copy of `bytes`.
    pub fn fill_buffer(&mut self, domain: &Domain, bytes: &[u8]) -> Result<Buffer> {
        let size = bytes.len().next_power_of_two();
        let mut buffer = match self.spare.get_mut(size.ilog2() as usize).map(Vec::pop) {
            Some(Some(buffer)) => {
                self.spare_bytes -= size;
                buffer
            }
            Some(None) => domain.buffer(size)?,
            None => domain.buffer(bytes.len())?,
        };
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(buffer)
    }

    pub fn recycle(&mut self, buffer: Buffer) {
        if self.spare_bytes + buffer.len() <= KEPT_BYTES {
            self.spare_bytes += buffer.len();
            self.spare[buffer.len().ilog2() as usize].push(buffer);
        }
    }
}
