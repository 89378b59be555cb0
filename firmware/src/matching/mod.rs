//! Tagged and untagged messages: matching, the eager protocol and the rendezvous.
//!
//! A port keeps its receives, its unexpected messages and its unfinished sends in host memory, so
//! that they can be far more than SRAM holds. Only the NIC touches them, in one transaction at a
//! time, so posting, arrival, cancelling and peeking cannot race.
//!
//! A message that finds neither a receive nor memory stays at the head of its lane, and a spare
//! record stands for it among the unexpected. Its sender is told, and moves its further sends out
//! of the work queue's way; nothing else waits.
//!
//! The larger steps of a transaction are forced inline on hosts only: a card has no room for that.

mod arrival;
mod assurance;
mod beside;
mod blocks;
mod chores;
mod finish;
mod framing;
mod growth;
mod intake;
mod journal;
mod loans;
mod orphans;
mod paging;
mod pool;
mod port;
mod posted;
mod receive;
mod records;
mod rendezvous;
mod runs;
mod send;
mod streams;
mod transaction;
mod unexpected;

use ferrule_abi::Peer;
use ferrule_abi::message::{Advice, PORTS, Pressure};

pub use self::beside::{can_go_beside, send_beside};
use self::journal::Journal;
use self::port::Port;
use self::records::{Fifo, Index};
use crate::host::{Host, Platform, Table};
use crate::peers::ByPeer;
use crate::platform::Sram;
use crate::stow::stow;

pub struct Matching<P: Platform> {
    /// In a table, since a card's stack has no room to build them on.
    ports: Table<P, Port>,
    state: State<P>,
}

/// All but the ports, so that a transaction can have this beside its own port.
struct State<P: Platform> {
    peers: Table<P, Correspondent>,
    journal: Journal<P::Sram>,
    /// Whether there may be chores.
    busy: bool,
    /// Whether this pass has looked for a message that may still be on its lane.
    peeked: bool,
    /// Whether a message has been left on its lane for the host to catch up.
    has_lingered: bool,
    /// The first of the peers that have queued sends.
    sending: Option<Peer>,
    /// For each port, the peers whose next message waits for it.
    blocked: [u32; PORTS],
    /// Peers that have unfinished sends of ours, and whose advice is not `Open`.
    holding_back: u32,
    /// What the links hold up for all ports.
    clogs: Pressure,
    /// Peers whose `is_query_due`.
    queries_due: u32,
    /// Whether our advice to some peer may not be `Open`.
    crowding: bool,
    /// Peers that are gone but may still have messages on their lane.
    fading: u32,
    /// Changes whenever a record may have lost the peer that it waits for.
    losses: u32,
}

impl<P: Platform> Matching<P> {
    pub fn new(sram: &mut P::Sram, peers: u32) -> Self {
        let state = State {
            peers: sram.table(peers as usize),
            journal: Journal::new(sram, Self::IS_JOURNALLED),
            busy: false,
            peeked: false,
            sending: None,
            blocked: [0; PORTS],
            holding_back: 0,
            clogs: Pressure::empty(),
            queries_due: 0,
            has_lingered: false,
            crowding: false,
            fading: 0,
            losses: 0,
        };
        Self { ports: sram.table(PORTS), state }
    }

    #[inline]
    pub fn note_clogs(&mut self, clogs: Pressure) {
        self.state.busy |= core::mem::replace(&mut self.state.clogs, clogs) != clogs;
    }

    #[inline(always)]
    pub fn has_chores(&self) -> bool {
        self.state.busy
    }

    /// Returns whether some stream only waits for another pass to get its transaction.
    #[inline(always)]
    pub fn end_pass(&mut self) -> bool {
        self.state.peeked = false;
        Self::IS_JOURNALLED && self.state.journal.end_pass()
    }

    pub fn wants_host(&mut self) -> bool {
        core::mem::take(&mut self.state.has_lingered)
    }

    /// Peers that have sent a message whose query is still to be answered.
    pub fn queries_due(&self) -> u32 {
        self.state.queries_due
    }
}

impl<P: Platform> State<P> {
    /// Whether the host of `peer` is gone. Its NIC may still be finishing its sends.
    #[inline(always)]
    fn has_left(&self, host: &Host<P>, peer: Peer) -> bool {
        host.peers.is_gone(peer) || self.peers[ByPeer(peer)].is_closing()
    }

    /// Changes what is kept about `peer`, and keeps the count of those `holding_back` right.
    #[inline(always)]
    fn update(&mut self, peer: Peer, change: impl FnOnce(&mut Correspondent)) {
        let holds_back = |it: &Correspondent| it.advice != Advice::Open && it.sends != 0;
        let correspondent = &mut self.peers[ByPeer(peer)];
        let before = holds_back(correspondent);
        change(correspondent);
        if before != holds_back(correspondent) {
            self.holding_back = if before { self.holding_back - 1 } else { self.holding_back + 1 };
        }
    }

    /// Has every port look for records that now wait in vain.
    fn note_loss(&mut self) {
        (self.losses, self.busy) = (self.losses.wrapping_add(1), true);
    }
}

/// What a NIC keeps about its messages to and from one peer.
#[derive(Clone, Copy, Debug, Default)]
struct Correspondent {
    lists: Lists,
    /// Our place in its oldest frame on the message lane, and on the bulk lane.
    message_cursor: u16,
    bulk_cursor: u16,
    /// Set while the message at the head of its lane waits: the port, and its version then.
    blocked: Option<(u8, u32)>,
    /// Passes for which that message has been left on the lane in the hope of a receive.
    lingered: u8,
    /// Our unfinished sends to it.
    sends: u32,
    /// Records of bulk data that we have sent it, and taken from it. They wrap.
    pushed: u32,
    landed: u32,
    /// What it has advised us, and we it.
    advice: Advice,
    advised: Advice,
    /// Whether it is among those with queued sends, and the next of those.
    listed: bool,
    next_sending: Option<Peer>,
    /// Whether it is gone or closing, and every message from it has been taken.
    silent: bool,
    /// Whether it has yet to hear all of our host's closing.
    owes_farewell: bool,
    /// Whether we have taken a message of its whose query we have yet to answer.
    is_query_due: bool,
}

stow!(Correspondent {
    lists, message_cursor, bulk_cursor, blocked, lingered, sends, pushed, landed, advice, advised,
    listed, silent, owes_farewell, is_query_due
} except next_sending);

impl Correspondent {
    #[inline(always)]
    fn is_closing(&self) -> bool {
        self.advice == Advice::Closing
    }

    /// Whether a peer that is not gone may yet have no more messages that get through.
    #[inline(always)]
    fn may_be_over(&self) -> bool {
        self.silent || self.is_closing()
    }
}

/// The part of a [`Correspondent`] that only transactions change.
#[derive(Clone, Copy, Debug, Default)]
struct Lists {
    /// Sends that have not all gone out yet, in order. They are all of one port.
    queued: Fifo,
    queued_port: u8,
    /// The record that the rest of an eager message goes to, its port, and the bytes so far.
    /// With no bytes, it stands for the message that is held at the head of the lane.
    incoming: Index,
    incoming_port: u8,
    incoming_bytes: u32,
}

stow!(Lists { queued, queued_port, incoming, incoming_port, incoming_bytes });
