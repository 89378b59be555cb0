//! Sends that outlive their context, and a NIC that stays only for them.
//!
//! A context that is destroyed leaves an orphanage. The sweep copies each unfinished send's payload
//! there, and the send goes on from that copy. If the host then closes, it bids each peer farewell:
//! the peer counts it as gone, but for the messages that it still has to send.

use core::mem::offset_of;

use ferrule_abi::message::{Activity, Advice, Message, MessageKind, Orphan};
use ferrule_abi::wire::Lane;
use ferrule_abi::{ADMIN_CONTEXT, Flags, Peer, Status};
use zerocopy::transmute;

use super::Matching;
use super::framing::emit;
use super::port::Port;
use super::records::{Detail, Head, Index, ORPHAN, Operation, kind};
use super::transaction::Transaction;
use crate::dma::Span;
use crate::halt::Halt;
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::Outbound;

const WORD: u64 = size_of::<Orphan>() as u64;

impl<P: Platform> Matching<P> {
    /// The share of a context's activity that is its port's.
    pub fn activity(&self, port: Option<u8>) -> Activity {
        let port = port.and_then(|port| self.ports.get(usize::from(port)));
        port.map_or_else(
            Activity::default,
            |&Port { sends, long_sends, send_bytes, moves, .. }| {
                let flags = if sends == long_sends { 0 } else { Activity::SHORT_SENDS };
                Activity { send_bytes, sends, moves: moves << 2 | flags }
            },
        )
    }

    pub fn owe_farewell(&mut self, host: &mut Host<P>, peer: Peer) -> Result<(), Halt> {
        if peer >= host.peers.count() {
            return Err(Status::BadPeer.into());
        }
        host.peers.fetch(peer)?;
        self.state.peers[ByPeer(peer)].owes_farewell = true;
        self.list_as_sending(peer);
        Ok(())
    }

    /// The advice goes at once, since the last messages may wait for their receives.
    #[cold]
    pub(super) fn bid_farewell(&mut self, peer: Peer, out: &mut Out<P>) {
        if !out.has_lanes(peer) {
            self.state.peers[ByPeer(peer)].owes_farewell = false;
            return;
        }
        self.advise(peer, Advice::Closing, out);
        let to = &mut self.state.peers[ByPeer(peer)];
        if to.advised == Advice::Closing && to.lists.queued.first.is_none() {
            let end = Message { kind: MessageKind::End as u8, ..Message::default() };
            to.owes_farewell = emit(out, (peer, Lane::Message), end, 0, |_| Ok(())).is_err();
        }
    }
}

impl<P: Platform> Transaction<'_, P> {
    /// Parts an operation from its context. A send that the orphanage has no room for loses its
    /// payload.
    pub fn orphan(&mut self, index: Index, mut head: Head) -> Result<(), Halt> {
        if head.flags.contains(ORPHAN) {
            return Ok(());
        }
        if head.who.is_outgoing() && head.kind != kind::DONE {
            self.port.remove_send(head.length);
            let word = self.adopt(&mut head)?;
            self.store(self.port.second_line(index) + offset_of!(Detail, value) as u64, word);
        }
        self.store(self.port.record(index), Head { flags: head.flags | ORPHAN, ..head });
        Ok(())
    }

    /// Points `head` at a copy of its payload. Returns the address of its word, or zero.
    fn adopt(&mut self, head: &mut Head) -> Result<u64, Halt> {
        let (room, send) = (self.port.orphanage, *head);
        let length = if send.flags.contains(Flags::INLINE) { 0 } else { send.length };
        if length != 0 {
            head.local = [0; 2];
        }
        // A word of zero always stays, and ends the list.
        let Some(left) = room.length.checked_sub(length).filter(|&left| left >= 2 * WORD) else {
            return Ok(0);
        };
        if length != 0 {
            let copy = room.start + left;
            if self.copy_local(&send, 0, Span { start: copy, length })? != Status::Success {
                return Ok(0);
            }
            head.local[1] = copy.0;
        }
        self.port.orphanage = Span { start: room.start + WORD, length: left - WORD };
        let word = Orphan { peer: send.who.peer(), state: Orphan::PENDING, ..Orphan::default() };
        self.effect(|it| it.host.memory.publish(room.start, transmute!(word)));
        Ok(room.start.0)
    }

    /// Tells the host how an orphaned send has ended.
    #[cold]
    pub fn report_orphan(&mut self, send: &Operation) {
        let (peer, status) = (send.head.who.peer(), send.detail.status as u8);
        let word = Orphan { peer, state: Orphan::OVER, status, reserved: 0 };
        let at = ferrule_abi::HostAddress(send.detail.value[0]);
        if at.0 != 0 {
            self.effect(|it| {
                it.host.memory.publish(at, transmute!(word));
                it.host.queues.stir(ADMIN_CONTEXT);
            });
        }
    }
}
