//! A port's own state in SRAM, and where its lists are in host memory.

use ferrule_abi::message::{Advice, EAGER_BYTES, PortLayout};
use ferrule_abi::{ContextId, HostAddress, Peer};

use super::pool::Pool;
use super::records::{Class, Fifo, Index};
use crate::dma::Span;
use crate::host::Platform;
use crate::memory::Memory;

/// Classes that are hashed at once. Further ones share a list that is searched in order.
pub const CLASSES: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Hashed {
    pub class: Class,
    /// Its posted receives.
    pub posted: u32,
    /// The unexpected messages in its hash table: all that are older than `unindexed`.
    pub indexed: u32,
    pub unindexed: Index,
}

impl Hashed {
    #[inline(always)]
    pub fn is_free(&self) -> bool {
        self.posted == 0 && self.indexed == 0
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Port {
    /// It takes messages from its opening until the NIC stops, with a context or without.
    pub open: bool,
    pub context: Option<ContextId>,
    pub domain: u32,
    /// Whether its context is being destroyed.
    pub detaching: bool,
    /// Meanwhile, the room that is left for its sends.
    pub orphanage: Span,
    pub posted_buckets: HostAddress,
    pub unexpected_buckets: HostAddress,
    pub bucket_mask: u32,
    /// Where record zero would be.
    records: HostAddress,
    /// The records that it has memory for, and that its limits can need.
    pub granted_records: u32,
    pub most_records: u32,
    pub pool: Pool,

    pub classes: [Hashed; CLASSES],
    /// One bit for each class that has posted receives, and for each that has indexed messages.
    pub posted_classes: u8,
    pub indexed_classes: u8,
    /// The class of the last receive that got a message.
    pub last_class: u8,
    pub unhashed: Fifo,
    pub postings: u64,
    /// The bytes and messages that a multi-receive has taken before it is posted.
    pub filling: [u64; 2],
    pub unexpected: Fifo,
    pub tasks: Fifo,
    /// On a host's CPU, the tasks that only clear. They go first, so that both directions move at once.
    pub clearances: Fifo,
    /// The peer of the oldest task, if that found no room.
    pub task_waits_for: Option<Peer>,
    pub done: Fifo,
    /// The last receive that could have read a loan, and did not.
    pub last_pushed: Index,

    pub free_records: Index,
    /// No record after this one has ever been used.
    pub last_record: Index,
    pub operations: u32,
    pub max_operations: u32,
    /// Its context's unfinished sends, those too long to be eager, and the payload of all.
    pub sends: u32,
    pub long_sends: u32,
    pub send_bytes: u64,
    /// Counts the pieces of long messages that come and go.
    pub moves: u32,
    pub unexpected_bytes: u64,
    pub max_unexpected_bytes: u64,
    /// Records beyond the cap, for messages that it holds back.
    pub spare_records: u32,

    /// Changes whenever a message that had to wait may now get through.
    pub version: u32,
    /// The next record that the sweep looks at, and the losses that it began after.
    pub sweep: Index,
    pub swept_losses: u32,
}

impl Port {
    #[inline(always)]
    pub fn has_clearances<P: Platform>(&self) -> bool {
        P::Memory::DIRECT && !self.clearances.first.is_none()
    }

    #[inline(always)]
    pub fn add_send(&mut self, length: u64) {
        self.sends += 1;
        self.long_sends += u32::from(length > EAGER_BYTES);
        self.send_bytes = self.send_bytes.wrapping_add(length);
    }

    #[inline(always)]
    pub fn remove_send(&mut self, length: u64) {
        self.sends -= 1;
        self.long_sends -= u32::from(length > EAGER_BYTES);
        self.send_bytes = self.send_bytes.wrapping_sub(length);
    }

    pub fn new(layout: &PortLayout, memory: &mut impl Memory) -> Option<Self> {
        if layout.operations > PortLayout::MAX_OPERATIONS
            || layout.unexpected_bytes > PortLayout::MAX_UNEXPECTED_BYTES
            || layout.senders > PortLayout::MAX_SENDERS
            || !layout.memory.0.is_multiple_of(64)
        {
            return None;
        }
        let (records, table_bytes) = (layout.records(), 8 * layout.buckets());
        let mut port = Self {
            open: true,
            most_records: records as u32,
            spare_records: layout.senders,
            max_operations: layout.operations,
            max_unexpected_bytes: layout.unexpected_bytes,
            ..Self::default()
        };
        if layout.memory.0 == 0 {
            return port.sprout(memory).map(|()| port);
        }
        (port.posted_buckets, port.unexpected_buckets) =
            (layout.memory, layout.memory + table_bytes);
        (port.bucket_mask, port.granted_records) = (layout.buckets() as u32 - 1, records as u32);
        let first = layout.memory + 2 * table_bytes;
        port.set_records(first);
        port.pool = Pool::new(first + records * PortLayout::RECORD_BYTES, layout.unexpected_bytes);
        Some(port)
    }

    pub fn set_records(&mut self, first: HostAddress) {
        self.records = first + PortLayout::RECORD_BYTES.wrapping_neg();
    }

    #[inline(always)]
    pub fn record(&self, index: Index) -> HostAddress {
        self.records + u64::from(index.0) * PortLayout::RECORD_BYTES
    }

    #[inline(always)]
    pub fn second_line(&self, index: Index) -> HostAddress {
        self.record(index) + 64
    }

    #[inline(always)]
    pub fn fresh_record(&mut self) -> Index {
        self.last_record.0 += 1;
        self.last_record
    }

    /// Whether a number from outside can be looked at as a record.
    pub fn has_record(&self, index: Index) -> bool {
        !index.is_none() && index.0 <= self.last_record.0
    }

    #[inline(always)]
    pub fn posted_bucket(&self, hash: u32) -> HostAddress {
        self.posted_buckets + 8 * u64::from(hash & self.bucket_mask)
    }

    #[inline(always)]
    pub fn unexpected_bucket(&self, hash: u32) -> HostAddress {
        self.unexpected_buckets + 8 * u64::from(hash & self.bucket_mask)
    }

    /// Only a port that could not grow has none within its limits.
    #[inline(always)]
    pub fn has_free_record(&self) -> bool {
        !self.free_records.is_none() || self.last_record.0 < self.granted_records
    }

    #[inline(always)]
    pub fn has_free_operation(&self) -> bool {
        self.operations < self.max_operations && self.has_free_record()
    }

    /// A part of a multi-receive may take one record past the limit. Posted receives could hold all
    /// the others for ever.
    #[inline(always)]
    pub fn has_free_part(&self) -> bool {
        self.operations <= self.max_operations && self.has_free_record()
    }

    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.unexpected_bytes > self.max_unexpected_bytes / 2
    }

    /// What to tell a sender. One that only waits for the packing must not turn to announcements,
    /// which would wait for their receives.
    #[inline(always)]
    pub fn advice(&self, is_blocked: bool) -> Advice {
        if is_blocked && !self.pool.is_packing() {
            Advice::Paused
        } else if self.is_crowded() {
            Advice::Crowded
        } else {
            Advice::Open
        }
    }

    /// The slot that hashes `class`, which takes a free one if it has none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn slot_for(&mut self, class: Class) -> Option<usize> {
        self.classes.iter().position(|hashed| hashed.class == class).or_else(|| {
            let slot = self.classes.iter().position(Hashed::is_free)?;
            self.classes[slot].class = class;
            Some(slot)
        })
    }
}

/// The positions of the ones in `bits`.
#[inline(always)]
pub fn ones(mut bits: u8) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize % CLASSES);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
