//! Reliable, ordered lanes over a network that loses, repeats, reorders and corrupts datagrams.
//!
//! Each frame arrives exactly once and in its lane's order, or its peer is reported gone. Lanes are
//! numbered and flow-controlled apart, so one that its consumer leaves alone holds up nothing else.
//!
//! The platform gives each datagram to [`Transport::accept`], polls the NIC, and then calls
//! [`Transport::emit`], which it calls again by [`Transport::deadline`] at the latest. Records wait
//! for `emit` so that all lanes, and the acknowledgements, can share a datagram.

mod accept;
mod congestion;
mod emit;
mod fragments;
mod incoming;
mod lone;
mod news;
mod outgoing;
mod paging;
mod parse;
mod pool;
mod round_trip;
mod sender;
mod standing;
mod timers;
mod trains;
mod width;

use ferrule_abi::datagram::{Contact, Header, MAX_WINDOW};
use ferrule_abi::message::Pressure;
use ferrule_abi::wire::{LANES, Lane, MAX_HEADER, MAX_PAYLOAD, Sequence};
use ferrule_abi::{Peer, Presence};

pub use self::fragments::Reassembly;
use self::incoming::Incoming;
pub use self::lone::Lone;
use self::pool::Pool;
pub use self::sender::{Loss, Sender};
use self::sender::{Path, Stage};
pub use self::standing::Standing;
use crate::peers::ByPeer;
use crate::peers::PeerSet;
use crate::platform::{Lanes, Links, Outbound, Sram};

pub use crate::platform::Nanoseconds;

pub(crate) const NEVER: Nanoseconds = Nanoseconds::MAX;

/// The way out to an unreliable network.
pub trait Datagrams {
    /// Exactly `bytes` of space for a datagram to `peer`, or `None` while the network is busy. The
    /// platform calls [`Transport::emit`] again once it no longer is.
    fn room(&mut self, peer: Peer, bytes: usize) -> Option<&mut [u8]>;
    /// Sends the first `bytes` of the space that `room` just gave, as packets of `width` bytes. Only
    /// a transport that [reassembles](Settings::reassembles) sends more than one at a time.
    fn send(&mut self, peer: Peer, bytes: usize, width: usize);
    /// Whether it gives datagrams to `peer` their checksums itself.
    #[inline(always)]
    fn seals(&self, _peer: Peer) -> bool {
        false
    }
}

/// A transport's identity, sizes and times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// This NIC's own number.
    pub rank: Peer,
    /// The NICs that it can reach, itself included.
    pub peers: u32,
    /// What peers need to reach it.
    pub contact: Contact,
    /// Buffers for frames, in each direction. At least four.
    pub buffers: u16,
    /// The most frames that one lane may hold, and packets that may be on their way to one peer.
    pub window: u16,
    /// How long an acknowledgement waits for a datagram to share. It is the timers' grain too.
    pub ack_delay: Nanoseconds,
    /// The round trip that is assumed until one has been measured.
    pub first_round_trip: Nanoseconds,
    /// How long a peer may fail to answer before it counts as crashed.
    pub timeout: Nanoseconds,
    /// For how long after its last frame a peer is still checked for life.
    pub vigil: Nanoseconds,
    /// Whether arrivals pass a [`Reassembly`]. Every peer must then be resident.
    pub reassembles: bool,
    /// Further buffers in each direction, for [trains](ferrule_abi::datagram::TRAIN_BYTES): none,
    /// or from two to eight. With any, every peer must be resident, and it must not reassemble.
    pub trains: u8,
}

/// The [`Links`] of a NIC on an unreliable network.
pub struct Transport<S: Sram> {
    sender: Sender<S>,
    incoming: S::Table<[Incoming; LANES]>,
    /// Buffers for frames that have arrived.
    arrived: Pool<S>,
    /// Peers with a frame to receive.
    senders: PeerSet<S>,
    /// Peers that are gone, and that `departure` has not named.
    departed: PeerSet<S>,
    /// Peers whose timers run.
    watched: PeerSet<S>,
    /// No timer is due before this.
    next_timer: Nanoseconds,
    /// When to check on peers that nothing else watches, and the last that was checked.
    next_round: (Nanoseconds, Peer),
    /// Whether the first frame is to start those rounds.
    awaits_rounds: bool,
    /// Whether a pager has yet to hear of the latest.
    is_round_new: bool,
    /// How this NIC goes, once it is closing.
    closing: Option<Presence>,
    /// Where a lone frame came from, until what its header reports has been settled.
    unsettled: Option<(Peer, Lane)>,
    unsettled_header: Header,
}

impl<S: Sram> Transport<S> {
    /// The bytes that a transport keeps for each peer.
    pub const BYTES_PER_PEER: usize = size_of::<Path>() + size_of::<[Incoming; LANES]>() + 1;

    /// A transport that knows no peer yet.
    pub fn new(sram: &mut S, settings: Settings) -> Self {
        Self::with_residents(sram, settings, settings.peers)
    }

    /// One that keeps only `residents` peers at a time, for a [`Pager`](crate::Pager).
    pub fn with_residents(sram: &mut S, mut settings: Settings, residents: u32) -> Self {
        settings.window = settings.window.clamp(1, MAX_WINDOW);
        settings.contact.payload = usable_payload(settings.contact.payload);
        let is_long = S::IS_AMPLE && settings.reassembles;
        let frame_bytes =
            MAX_HEADER + if is_long { MAX_PAYLOAD } else { settings.contact.payload as usize };
        Self {
            sender: Sender::new(sram, settings, residents, frame_bytes),
            incoming: sram.table(residents as usize),
            arrived: Pool::new(sram, &settings, frame_bytes),
            senders: PeerSet::new(sram, settings.peers),
            departed: PeerSet::new(sram, settings.peers),
            watched: PeerSet::new(sram, settings.peers),
            next_timer: NEVER,
            next_round: (NEVER, settings.rank),
            awaits_rounds: false,
            is_round_new: false,
            closing: None,
            unsettled: None,
            unsettled_header: Header::default(),
        }
    }

    /// Says who `peer` is, and forgets any earlier incarnation with all its frames. Nothing is
    /// sent: a flow opens with its first frame.
    pub fn introduce(&mut self, peer: Peer, contact: Contact) {
        self.drop_arrivals(peer);
        self.incoming[ByPeer(peer)] = [Incoming::new(Sequence(contact.incarnation)); LANES];
        self.sender.introduce(peer, contact);
        self.departed.remove(peer);
        self.watched.remove(peer);
    }

    /// Starts to close. From now on frames that arrive are acknowledged and dropped. A NIC that has
    /// [`Left`](Presence::Left) first waits until its own have arrived, or their peer is gone.
    pub fn close(&mut self, now: Nanoseconds, presence: Presence) {
        (self.closing, self.next_round.0, self.awaits_rounds) = (Some(presence), NEVER, false);
        for entry in 0..self.sender.paths.len() {
            self.part(now, self.sender.paths[entry].peer);
        }
    }

    /// Starts to take leave of `peer`, if this NIC is closing.
    fn part(&mut self, now: Nanoseconds, peer: Peer) {
        let Some(presence) = self.closing else { return };
        self.drain(peer);
        if self.sender.paths[ByPeer(peer)].stage != Stage::Open {
            return;
        }
        if peer == self.sender.settings.rank {
            return self.lose(peer, presence);
        }
        if presence != Presence::Left {
            self.sender.say_goodbye(peer, presence);
        }
        self.sender.due.insert(peer);
        self.watch(now, peer);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub(crate) fn timeout(&self) -> Nanoseconds {
        self.sender.settings.timeout
    }

    /// Whether, after `close`, every peer has heard of it or has been given up.
    pub fn is_closed(&self) -> bool {
        self.closing.is_some() && self.watched.is_empty() && self.sender.due.is_empty()
    }

    /// As [`Outbound::max_payload`].
    #[inline(always)]
    pub fn max_payload(&self, peer: Peer) -> usize {
        self.sender.max_payload(peer)
    }

    /// As [`Outbound::payload_limit`].
    #[inline(always)]
    pub fn payload_limit(&self, peer: Peer) -> usize {
        self.sender.payload_limit(peer)
    }

    /// About how many bytes of records have come since the last `emit`.
    #[inline(always)]
    pub fn gathered_bytes(&self) -> usize {
        self.sender.gathered_bytes
    }

    /// As [`Outbound::best_room`].
    #[inline(always)]
    pub fn best_room(&self, peer: Peer, lane: Lane) -> usize {
        self.sender.best_room(peer, lane)
    }

    /// As [`Outbound::is_stalled`].
    pub fn is_stalled(&self, peer: Peer) -> bool {
        self.sender.is_stalled(peer)
    }

    /// Adds buffers if stalled lanes have been holding all that a message may have, which would keep
    /// every other message out. A platform with memory to spare calls it before each `emit`. Returns
    /// the bytes that it added; if any, the NIC must be polled.
    #[inline]
    pub fn relieve(&mut self, now: Nanoseconds, sram: &mut S) -> usize {
        let mut added = 0;
        for pool in [&mut self.arrived, &mut self.sender.pool] {
            if pool.is_clogged() {
                let due = pool.relief_at(now + self.sender.settings.clog_patience());
                match now >= due {
                    true => added += pool.grow(sram),
                    false => self.next_timer = self.next_timer.min(due),
                }
            }
        }
        added
    }

    /// When `emit` must next be called, if ever. The time may have passed.
    pub fn deadline(&self) -> Option<Nanoseconds> {
        if self.sender.due.is_empty() {
            Some(self.next_timer).filter(|&time| time != NEVER)
        } else {
            Some(0)
        }
    }

    #[inline(always)]
    fn tell_if_reopened(&mut self, peer: Peer, lane: Lane) {
        if self.sender.paths[ByPeer(peer)].stage == Stage::Open
            && self.incoming[ByPeer(peer)][lane as usize].has_reopened(lane, &self.arrived)
        {
            self.answer(peer);
        }
    }

    /// Drops every frame of `peer` that could be received.
    fn drain(&mut self, peer: Peer) {
        for &lane in Lane::ALL {
            self.drain_lane(peer, lane);
        }
    }

    #[inline(always)]
    fn drain_lane(&mut self, peer: Peer, lane: Lane) {
        while self.incoming[ByPeer(peer)][lane as usize].is_ready() {
            self.release(peer, lane);
        }
    }

    fn drop_arrivals(&mut self, peer: Peer) {
        for lane in &mut self.incoming[ByPeer(peer)] {
            lane.drop_early(&mut self.arrived);
            while lane.release(&mut self.arrived) {}
        }
        self.senders.remove(peer);
    }

    /// Ends the flows with `peer`. What has arrived in order can still be received.
    #[cold]
    pub(crate) fn lose(&mut self, peer: Peer, presence: Presence) {
        for lane in &mut self.incoming[ByPeer(peer)] {
            lane.drop_early(&mut self.arrived);
        }
        self.sender.abandon(peer, Stage::Gone(presence));
        self.watched.remove(peer);
        self.departed.insert(peer);
    }

    /// Whether `peer` has left no frame but those that may wait for ever.
    fn is_drained(&self, peer: Peer) -> bool {
        let lanes = Lane::ALL.iter().zip(&self.incoming[ByPeer(peer)]);
        lanes.filter(|(lane, _)| !may_stall(**lane)).all(|(_, lane)| !lane.is_ready())
    }
}

impl<S: Sram> Links for Transport<S> {
    type Outbound = Sender<S>;

    #[inline(always)]
    fn outbound(&mut self) -> &mut Sender<S> {
        &mut self.sender
    }

    #[inline]
    fn next_sender(&mut self, place: &mut u32) -> Option<(Peer, Lanes)> {
        let peer = self.senders.next(*place)?;
        *place = peer + 1;
        Some((peer, Lanes::of(self.incoming[ByPeer(peer)].each_ref().map(Incoming::is_ready))))
    }

    #[inline]
    fn receive(&mut self, peer: Peer, lane: Lane) -> Option<(&[u8], &mut Sender<S>)> {
        let slot = self.incoming[ByPeer(peer)][lane as usize].oldest()?;
        Some((self.arrived.frame(slot), &mut self.sender))
    }

    fn later_frame(&self, peer: Peer, lane: Lane, places: usize) -> Option<&[u8]> {
        let slot = self.incoming[ByPeer(peer)][lane as usize].later(&self.arrived, places)?;
        Some(self.arrived.frame(slot))
    }

    fn release(&mut self, peer: Peer, lane: Lane) {
        let lanes = &mut self.incoming[ByPeer(peer)];
        lanes[lane as usize].release(&mut self.arrived);
        if lanes.iter().all(|lane| !lane.is_ready()) {
            self.senders.remove(peer);
        }
        self.tell_if_reopened(peer, lane);
    }

    #[inline]
    fn clogs(&self) -> Pressure {
        let mut clogs = Pressure::empty();
        clogs.set(Pressure::CAPPED, self.arrived.is_clogged());
        clogs.set(Pressure::HELD_BACK, self.sender.pool.is_clogged());
        clogs
    }

    #[inline]
    fn departure(&mut self) -> Option<(Peer, Presence)> {
        let mut peer = self.departed.next(0)?;
        while !self.is_drained(peer) {
            peer = self.departed.next(peer + 1)?;
        }
        self.departed.remove(peer);
        match self.sender.paths[ByPeer(peer)].stage {
            Stage::Gone(presence) => Some((peer, presence)),
            _ => None,
        }
    }
}

/// Whether the lane's consumer may leave a frame unreleased for any length of time.
const fn may_stall(lane: Lane) -> bool {
    matches!(lane, Lane::Message)
}

fn usable_payload(payload: u32) -> u32 {
    payload.clamp(32, MAX_PAYLOAD as u32) / 32 * 32
}

/// How far `to` is ahead of `from`. It is negative if it is behind.
#[inline(always)]
fn distance(from: Sequence, to: Sequence) -> i32 {
    to.0.wrapping_sub(from.0).cast_signed()
}

#[inline(always)]
fn after(sequence: Sequence, frames: u16) -> Sequence {
    Sequence(sequence.0.wrapping_add(frames.into()))
}

#[inline(always)]
fn before(sequence: Sequence) -> Sequence {
    Sequence(sequence.0.wrapping_sub(1))
}

/// A number below 256 that neighbouring serials do not have in common.
fn scatter(serial: Sequence) -> u32 {
    serial.0.wrapping_mul(0x9e37_79b9) >> 24
}
