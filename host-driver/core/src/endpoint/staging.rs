//! Registered memory that an endpoint copies borrowed data into.

use ferrule_abi::{Descriptor, MAX_SEGMENTS, Segment};

use crate::dma::Dma;
use crate::memory::Region;
use crate::{Buffer, Domain, Result};

/// Each entry of the work queue has this much, which is free whenever the entry is.
pub const SLOT_BYTES: usize = 512;
const _: () = assert!(MAX_SEGMENTS * size_of::<Segment>() <= SLOT_BYTES);

/// Larger buffers are kept for reuse up to this many bytes in all.
const KEPT_BYTES: usize = 16 << 20;

/// Smaller buffers are registered this many bytes at a time.
const BATCH_BYTES: usize = 16 << 10;

/// A slot for each entry of the work queue, and spare buffers for longer copies.
pub struct Staging {
    slots: Region,
    domain: Domain,
    /// Free buffers, by the base-2 logarithm of their size.
    spare: [Vec<Buffer>; KEPT_BYTES.ilog2() as usize + 1],
    spare_bytes: usize,
}

impl Staging {
    pub(super) fn new(domain: &Domain, depth: usize) -> Result<Self> {
        let memory = Dma::zeroed(domain.device.backend(), depth * SLOT_BYTES)?;
        Ok(Self {
            slots: Region::local(domain, memory, false)?,
            domain: domain.clone(),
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

    /// A buffer of at least `length` bytes, to be recycled.
    pub fn buffer(&mut self, length: usize) -> Result<Buffer> {
        let (domain, size) = (&self.domain, length.next_power_of_two());
        let Some(spare) = self.spare.get_mut(size.ilog2() as usize) else {
            return Buffer::zeroed(domain, length);
        };
        if spare.is_empty() {
            let batch = Buffer::zeroed(domain, size.max(BATCH_BYTES))?;
            self.spare_bytes += batch.len();
            spare.extend(batch.into_chunks(size));
        }
        self.spare_bytes -= size;
        Ok(spare.remove(spare.len() - 1))
    }

    /// Takes back what [`buffer`](Self::buffer) gave.
    pub fn recycle(&mut self, buffer: Buffer) {
        if self.spare_bytes + buffer.len() <= KEPT_BYTES {
            self.spare_bytes += buffer.len();
            self.spare[buffer.len().ilog2() as usize].push(buffer);
        }
    }
}
