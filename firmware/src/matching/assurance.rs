//! Sends that are complete only at their target.
//!
//! The target acknowledges one with a clearance of no bytes, which ends any send that waits for a
//! clearance. An eager message asks for it with a query right behind, a pushed one in its data, and
//! one that was offered has heard from its reader anyway. A flush is a query with no message.
//!
//! A message says that its query follows, so that a host which has had it can stay for the answer.
//!
//! The answer takes the bulk lane, since it changes a port and responses never wait for one.

use ferrule_abi::Peer;
use ferrule_abi::message::{Assurance, BulkKind, Handle};
use ferrule_abi::wire::{Lane, Sequence};

use super::Matching;
use super::framing::{bulk, emit_record};
use super::records::Head;
use super::transaction::Transaction;
use crate::halt::Halt;
use crate::host::{Host, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::Outbound;

/// In place of [`Assurance::Delivered`], once only the query is left to send.
pub const UNASKED: u8 = Assurance::Flushed as u8 + 1;

impl Head {
    /// A send's [`Assurance`], or [`UNASKED`].
    #[inline(always)]
    pub fn assurance(&self) -> u8 {
        self.order as u8
    }

    #[inline(always)]
    pub fn is_assured(&self) -> bool {
        self.assurance() != Assurance::Sent as u8
    }
}

impl<P: Platform> Matching<P> {
    /// Notes whether the next record from `peer` is a query. One that is gone needs no answer.
    #[inline(never)]
    pub(super) fn expect_query(&mut self, host: &mut Host<P>, peer: Peer, is_due: bool) {
        let from = &mut self.state.peers[ByPeer(peer)];
        let is_due = is_due && !host.peers.is_gone(peer);
        if core::mem::replace(&mut from.is_query_due, is_due) != is_due {
            let due = &mut self.state.queries_due;
            *due = if is_due { due.wrapping_add(1) } else { due.wrapping_sub(1) };
        }
    }
}

impl<P: Platform> Transaction<'_, P> {
    /// Waits until the host can see all that has been written so far.
    pub fn flush_writes(&mut self) -> Result<(), Halt> {
        let writes = self.once(|it| Ok(it.host.memory.settle()))?;
        self.attempt(|it| it.host.memory.is_visible(writes).then_some(()).ok_or(Halt::Memory))
            .map(drop)
    }

    /// Answers a query that follows `pushed` records of data. Without those, or without room, it
    /// halts for room, and only until a bulk lane has moved on.
    pub fn answer_query(
        &mut self,
        peer: Peer,
        (sender, pushed): (Handle, u32),
        out: &mut impl Outbound,
    ) -> Result<(), Halt> {
        // Data that went with its sender never comes.
        if self.is_gone(peer)? {
            return Ok(());
        }
        let landed = |it: &Self| Sequence(it.state.peers[ByPeer(peer)].landed);
        if self.decide(|it| landed(it).precedes(Sequence(pushed)))? {
            return Err(Halt::Room);
        }
        self.flush_writes()?;
        let clearance = bulk(BulkKind::Clearance, sender, 0, size_of::<Handle>());
        emit_record(out, (peer, Lane::Bulk), clearance, &Handle::default())
    }
}
