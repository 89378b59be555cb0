//! Puts, gets and atomics: started for the host's descriptors, and served for peers' requests.
//!
//! | File | Takes an operation from | To |
//! |---|---|---|
//! | `initiator`, `transfer` | its descriptor | requests on the link |
//! | `local`, `visitor` | its descriptor | a window that this NIC reaches itself |
//! | `responder`, `look_ahead` | a request | its window, and a response |
//! | `completer` | that response | its completion |
//!
//! `indexed` knows arrays of elements, `words` has what the loops over single words share, and
//! `streams` moves long data beside the frames.

mod action;
mod completer;
mod flow;
mod in_flight;
mod indexed;
mod initiator;
mod local;
mod look_ahead;
mod request;
mod responder;
mod streams;
mod transfer;
mod vectors;
mod visitor;
mod words;

use ferrule_abi::{ADMIN_CONTEXT, ContextId, Flags, Peer, Status};

use self::flow::Flow;
use self::in_flight::{InFlight, List};
use self::transfer::Transfer;
pub use self::visitor::Visitor;
use crate::dma::Span;
use crate::host::{Platform, Table};
use crate::peers::{ByPeer, Need, unlink};
use crate::platform::Sram;
use crate::stow::Stow;

pub struct Rma<P: Platform> {
    flows: Table<P, Flow>,
    /// For each context.
    outstanding: Table<P, Outstanding>,
    in_flight: InFlight<P::Sram>,
    /// The first of the flows that are owed an acknowledgement.
    owed: Option<Peer>,
    /// For entries on their way to a window that this NIC reaches itself, and their results.
    scratch: Table<P, u64>,
}

/// What a context has begun and not finished.
#[derive(Clone, Copy, Default)]
struct Outstanding {
    /// How far its current descriptor has come.
    transfer: Transfer,
    /// Its entries in flight: sent, or in `backlog`.
    entries: u32,
    /// Counts those that are over.
    retired: u32,
    /// Finished operations that wait for room in the completion queue.
    backlog: List,
}

impl<P: Platform> Rma<P> {
    pub fn new(sram: &mut P::Sram, peers: u32, contexts: u16, in_flight: u32) -> Self {
        Self {
            flows: sram.table(peers as usize),
            outstanding: sram.table(contexts.into()),
            in_flight: InFlight::new(sram, in_flight),
            owed: None,
            scratch: sram.table(Self::SCRATCH_WORDS),
        }
    }

    #[inline(always)]
    fn of(&mut self, id: ContextId) -> &mut Outstanding {
        &mut self.outstanding[usize::from(id)]
    }

    /// Whether a fence must wait for the context's earlier operations.
    pub fn is_fenced(&mut self, id: ContextId) -> bool {
        let outstanding = self.of(id);
        outstanding.entries != 0 && !outstanding.transfer.has_begun()
    }

    /// Whether the context has operations in flight. Those in its backlog are over, and cannot be
    /// told from the others.
    pub fn is_busy(&mut self, id: ContextId) -> bool {
        let outstanding = self.of(id);
        outstanding.entries != 0 && outstanding.backlog.is_empty()
    }

    /// Changes whenever the context's operations advance.
    pub fn moves(&mut self, id: ContextId) -> u32 {
        let outstanding = self.of(id);
        // A direct copy has no requests.
        outstanding.retired.wrapping_add((outstanding.transfer.done() >> 20) as u32)
    }

    #[inline(always)]
    pub fn owes_acknowledgement(&self) -> bool {
        self.owed.is_some()
    }

    /// Lets the operations of a context that is gone end unreported, and drops their results.
    pub fn abandon(&mut self, id: ContextId) {
        let mut backlog = core::mem::take(self.of(id)).backlog;
        while let Some(link) = self.in_flight.pop(&mut backlog) {
            self.in_flight.release(link);
        }
        for entry in self.in_flight.in_use().iter_mut().filter(|entry| entry.context == id) {
            entry.outcome.fail(Status::LocalKey);
            entry.context = ADMIN_CONTEXT;
        }
    }

    /// Fails the operations whose results would still come to a region that is gone.
    pub fn revoke(&mut self, region: Span) {
        for entry in self.in_flight.in_use() {
            if entry.received < entry.expected
                && !entry.outcome.flags.contains(Flags::INLINE)
                && region.covers(Span::new(entry.destination, entry.expected.into()))
            {
                entry.outcome.fail(Status::LocalKey);
            }
        }
    }

    /// Trades the flow of `leaver` for that of `peer` in `page`. Returns the leaver's need.
    pub fn exchange(&mut self, leaver: Peer, peer: Peer, page: &mut &mut [u8]) -> Need {
        let is_owed = self.flows[ByPeer(peer)].owed.is_some();
        unlink(&mut self.flows, &mut self.owed, leaver, |flow| Some(&mut flow.owed.as_mut()?.next));
        let flow = &mut self.flows[ByPeer(peer)];
        flow.trade(page);
        if let Some(owed) = &mut flow.owed {
            owed.next = self.owed.replace(peer);
        }
        if is_owed { Need::Now } else { Need::OnDemand }
    }

    /// Readies the flow of a peer that is gone for another.
    pub fn forget(&mut self, peer: Peer) {
        unlink(&mut self.flows, &mut self.owed, peer, |flow| Some(&mut flow.owed.as_mut()?.next));
        self.flows[ByPeer(peer)] = Flow::default();
    }
}
