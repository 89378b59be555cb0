//! Host memory across a bus: the reads in flight, whose they are, and copies of tables.

mod reads;
mod tables;

use ferrule_abi::{ContextId, HostAddress, Peer};

pub use self::reads::Reads;
pub use self::tables::Tables;
use crate::platform::{Arrival, Dma, Sram};
pub use crate::span::Span;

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

impl<D: Dma, S: Sram> Channel<D, S> {
    /// A read that is done and must be released, if a bus that lingers is quick with it. One that is
    /// slow or refused is dropped, to be made again by a stream.
    #[inline(always)]
    pub fn read_promptly(&mut self, from: HostAddress, length: usize) -> Option<D::Ticket> {
        let ticket = self.dma.is_prompt().then(|| self.dma.request(from, length))??;
        self.dma.linger(ticket);
        if self.dma.collect(ticket, 0, &mut []) == Arrival::Done {
            return Some(ticket);
        }
        self.dma.release(ticket);
        None
    }
}
