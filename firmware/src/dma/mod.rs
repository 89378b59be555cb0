//! Host memory across a bus: the reads in flight, whose they are, and copies of tables.

mod reads;
mod tables;

use ferrule_abi::{ContextId, HostAddress, Peer};

pub use self::reads::Reads;
pub use self::tables::Tables;
use crate::platform::{Dma, Sram};

/// Owns reads. What was read for one stream never answers another, whose operation might be
/// younger than the read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// A context's work queue.
    Descriptors(ContextId),
    /// The local memory of a context's current descriptor.
    Payload(ContextId),
    /// The frame of requests that a peer is being served.
    Requests(Peer),
    /// A peer's message lane, its bulk lane, and the sends that are queued for it.
    Messages(Peer),
    Bulk(Peer),
    Queued(Peer),
    /// A port's tasks, its late completions, and its sweep.
    Tasks(u8),
    Done(u8),
    Sweep(u8),
}

/// A range of host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Its first byte.
    pub start: HostAddress,
    /// Its size.
    pub length: u64,
}

impl Span {
    #[inline]
    pub(crate) fn new(start: HostAddress, length: usize) -> Self {
        Self { start, length: length as u64 }
    }

    #[inline]
    pub(crate) fn end(self) -> HostAddress {
        HostAddress(self.start.0.saturating_add(self.length))
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end() && other.start < self.end()
    }

    #[inline]
    pub(crate) fn covers(self, other: Self) -> bool {
        let skipped = other.start.0.wrapping_sub(self.start.0);
        skipped <= self.length && other.length <= self.length - skipped
    }

    #[inline]
    pub(crate) fn intersection(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, length: self.end().min(other.end()).0.saturating_sub(start.0) }
    }
}

/// What came of announcing an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// It needs no read of its own.
    Known,
    Started,
    /// Nothing more can be announced for now.
    NotYet,
}

/// Counts writes to registered memory, to say which of them the host can see.
pub type WriteCount = u64;

/// The bus, with what every write to registered memory must keep up to date.
pub struct Channel<D: Dma, S: Sram> {
    pub dma: D,
    /// Reads of descriptors and payload.
    pub transfers: Reads<D, S>,
    pub written: WriteCount,
}
