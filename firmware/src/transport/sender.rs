//! What is kept about each peer, and the half of the transport that takes records.

use ferrule_abi::datagram::{
    self, Contact, Header, MAX_WINDOW, SIGNATURE, TRAIN_BYTES, TRAIN_PAYLOAD,
};
use ferrule_abi::wire::{LANES, Lane, MAX_HEADER, MAX_PAYLOAD, Sequence};
use ferrule_abi::{Peer, Presence};

use super::congestion::Congestion;
use super::fragments::{LONG_PAYLOAD, Trust};
use super::incoming::FIRST_WINDOW;
use super::outgoing::Outgoing;
use super::pool::{Pool, Slot};
use super::round_trip::RoundTrip;
use super::width::Width;
use super::{NEVER, Nanoseconds, Settings, before, distance, usable_payload};
use crate::peers::ByPeer;
use crate::peers::PeerSet;
use crate::platform::{Outbound, Sram};
use crate::stow::{stow, stow_as};

/// The long frames that may wait on a lane. More would only push each other out of the caches.
const LONG_BACKLOG: i32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has not been introduced.
    #[default]
    Unknown,
    Open,
    /// This NIC is telling it that it has closed.
    Parting(Presence),
    Gone(Presence),
}

stow_as!(
    Stage,
    |stage| match stage {
        Self::Unknown => (0_u8, Presence::Present),
        Self::Open => (1, Presence::Present),
        Self::Parting(presence) => (2, presence),
        Self::Gone(presence) => (3, presence),
    },
    |(code, presence)| match code {
        0 => Self::Unknown,
        1 => Self::Open,
        2 => Self::Parting(presence),
        _ => Self::Gone(presence),
    }
);

/// Why a peer is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Loss {
    /// It said that it had crashed, or that it had given this NIC up.
    #[default]
    Crashed,
    /// It said goodbye.
    Left,
    /// Its host said that nothing listens at its port.
    Closed,
    /// It did not answer for the time-out.
    Silent,
    /// It answered, but a frame never reached it.
    Blocked,
    /// Payload that it had put on a stream never came.
    Cut,
}

stow_as!(Loss, |loss| loss as u8, |code| match code {
    1 => Self::Left,
    2 => Self::Closed,
    3 => Self::Silent,
    4 => Self::Blocked,
    _ => Self::Crashed,
});

/// The way to one peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Path {
    pub peer: Peer,
    pub stage: Stage,
    /// Why it is gone, once it is.
    pub loss: Loss,
    /// The peer's, but with the payload that both ends take.
    pub contact: Contact,
    pub lanes: [Outgoing; LANES],
    /// The lane that is first in line for the next datagram.
    pub turn: u8,
    pub congestion: Congestion,
    pub round_trip: RoundTrip,
    pub width: Width,
    pub trust: Trust,

    /// Our next datagram, our latest that the peer has seen, and its latest that we have.
    pub serial: Sequence,
    pub echoed: Sequence,
    pub seen: Sequence,
    pub seen_at: Nanoseconds,

    /// When the peer last proved that it hears us, and when a frame last went either way.
    pub answered_at: Nanoseconds,
    pub used_at: Nanoseconds,
    /// When to ask for an answer, and when to acknowledge.
    pub probe_at: Nanoseconds,
    pub acknowledge_at: Nanoseconds,
    /// Since when a frame has failed to arrive though the peer answers.
    pub stuck_since: Nanoseconds,
    /// Probes since a frame was last acknowledged, and since the peer last answered.
    pub backoff: u8,
    pub unanswered: u8,

    /// Whether a frame has gone either way, or the host has waited for one.
    pub is_acquainted: bool,
    /// Whether that wait has yet to start the timers.
    pub is_awaited: bool,

    /// Whether a datagram must leave even with no frame in it.
    pub answer_now: bool,
    /// Whether the next datagram asks for a prompt answer.
    pub ask: bool,
    /// Whether it carries no frame, so that it passes where those may not.
    pub is_bare: bool,
    /// What it has to tell: that a frame found no buffer, and that padding has arrived.
    pub was_crowded: bool,
    pub was_measured: bool,
    /// Whether the host has been replying to this peer's requests with its own.
    pub converses: bool,
    /// Whether a lone response waits for that reply, and the round in which the last one was ready.
    pub holding: bool,
    pub responded_in: u32,
    /// Whether another train is to follow ours, and the peer's.
    pub has_more_trains: bool,
    pub expects_train: bool,
}

stow!(Path {
    stage, contact, lanes, turn, congestion, round_trip, serial, echoed, seen, seen_at, answered_at,
    used_at, probe_at, acknowledge_at, backoff, unanswered, answer_now, ask, converses, holding,
    responded_in, loss, width, stuck_since, is_acquainted, is_awaited, is_bare, was_crowded,
    was_measured
} except peer, trust, has_more_trains, expects_train);

impl Path {
    /// Whether nothing of ours waits for an answer.
    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Open && !self.has_frames() && self.unanswered == 0
    }

    /// Whether any datagram of the peer's has arrived.
    pub fn was_heard(&self) -> bool {
        self.seen != before(Sequence(self.contact.incarnation))
    }

    /// Whether the host waits for a peer that never has been heard. Frames for one must still fail
    /// in time, since it may never listen.
    pub fn is_unheard(&self) -> bool {
        self.stage == Stage::Open && self.is_acquainted && !self.was_heard() && !self.has_frames()
    }

    /// Whether the lane may take one more buffer.
    #[inline(always)]
    fn may_grow<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        let outgoing = &self.lanes[lane as usize];
        let backlog = || distance(outgoing.first_unsent(pool), outgoing.next);
        outgoing.may_grow(lane, pool)
            && !(S::IS_AMPLE && self.trust.holds() && backlog() >= LONG_BACKLOG)
    }

    /// The longest payload of a new record.
    #[inline(always)]
    fn payload<S: Sram>(&self) -> usize {
        let least = if S::IS_AMPLE && self.trust.holds() { LONG_PAYLOAD } else { 0 };
        least.max(self.contact.payload as usize)
    }

    /// Whether the lane's long records are to go in trains. Those to a silent peer may have all of
    /// their buffers.
    #[inline(always)]
    fn has_train_room<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        S::HAS_TRAINS && self.trust.suits_trains() && pool.grants_train(lane, 0)
    }

    /// What every datagram to the peer starts from.
    #[inline(always)]
    pub fn header(&self, settings: &Settings) -> Header {
        Header {
            signature: SIGNATURE,
            key: self.contact.key,
            source: settings.rank,
            source_incarnation: settings.contact.incarnation,
            target_incarnation: self.contact.incarnation,
            serial: self.serial,
            echo: self.seen,
            ..Header::default()
        }
    }

    /// Whether `header` acknowledges nothing that was never sent, and its windows are possible.
    #[inline(always)]
    pub fn can_be_told<S: Sram>(&self, header: &Header, pool: &Pool<S>) -> bool {
        let is_sound = |lane: usize| {
            header.window[lane] <= MAX_WINDOW
                && !self.lanes[lane].first_unsent(pool).precedes(header.expected[lane])
        };
        header.echo.precedes(self.serial) && (0..LANES).all(is_sound)
    }

    /// Notes that a lane's `sendable` frame leaves in the next datagram. Returns whether it had left
    /// before.
    #[inline(always)]
    pub fn mark_sent<S: Sram>(
        &mut self,
        pool: &mut Pool<S>,
        lane: usize,
        slot: Slot,
        now: Nanoseconds,
    ) -> bool {
        let again = self.lanes[lane].mark_sent(pool, slot, self.serial, now);
        if S::IS_AMPLE {
            let packet = datagram::bytes_for(self.contact.payload as usize);
            pool[slot].further_packets = (usize::from(pool[slot].length) / packet) as u8;
        }
        self.congestion.in_flight += pool[slot].packets::<S>();
        self.round_trip.start(self.serial, now);
        again
    }

    /// Puts the lane after this one first in line.
    #[inline(always)]
    pub fn pass_turn(&mut self, lane: usize) {
        self.turn = ((lane + 1) % LANES) as u8;
    }

    pub fn has_frames(&self) -> bool {
        self.lanes.iter().any(|lane| lane.frames.head.is_some())
    }
}

/// Where the room that was last given is.
#[derive(Clone, Copy)]
enum Room {
    /// At the end of a frame that has not left yet.
    Within(Slot),
    /// In the vacant buffer.
    Fresh,
    /// In the vacant one for a train.
    Train,
    Nowhere,
}

/// The sending half of a [`Transport`](super::Transport).
pub struct Sender<S: Sram> {
    pub(super) settings: Settings,
    pub(super) paths: S::Table<Path>,
    pub(super) pool: Pool<S>,
    /// Peers that `emit` must look at, and the one that is first in line.
    pub(super) due: PeerSet<S>,
    pub(super) first_due: Peer,
    /// Counts the calls of `emit`.
    pub(super) round: u32,
    pub(super) gathered_bytes: usize,
    /// The peer for which a long record is soon to follow.
    pub(super) awaited: Option<Peer>,
    /// The latest frame of this round, if nothing else was due for its peer.
    pub(super) lone: Option<(Peer, Lane, Slot)>,
    room: Room,
}

impl<S: Sram> Sender<S> {
    pub(super) fn new(
        sram: &mut S,
        settings: Settings,
        residents: u32,
        frame_bytes: usize,
    ) -> Self {
        let mut paths = sram.table::<Path>(residents as usize);
        paths.iter_mut().zip(0..).for_each(|(path, peer)| path.peer = peer);
        Self {
            settings,
            paths,
            pool: Pool::new(sram, &settings, frame_bytes),
            due: PeerSet::new(sram, settings.peers),
            first_due: 0,
            round: 0,
            gathered_bytes: 0,
            awaited: None,
            lone: None,
            room: Room::Nowhere,
        }
    }

    pub(super) fn introduce(&mut self, peer: Peer, contact: Contact) {
        self.abandon(peer, Stage::Unknown);
        let Settings { contact: own, window, first_round_trip, .. } = self.settings;
        let first = Sequence(own.incarnation);
        let payload = usable_payload(contact.payload).min(own.payload);
        self.paths[ByPeer(peer)] = Path {
            peer,
            stage: Stage::Open,
            contact: Contact { payload, ..contact },
            lanes: [Outgoing::new(first, FIRST_WINDOW.min(window)); LANES],
            congestion: Congestion::new(window),
            round_trip: RoundTrip::assuming(first_round_trip),
            width: Width::new(datagram::bytes_for(payload as usize)),
            stuck_since: NEVER,
            serial: first,
            echoed: before(first),
            seen: before(Sequence(contact.incarnation)),
            probe_at: NEVER,
            acknowledge_at: NEVER,
            responded_in: u32::MAX / 2,
            ..Path::default()
        };
    }

    /// Drops all that waits to be sent to `peer`.
    pub(super) fn abandon(&mut self, peer: Peer, stage: Stage) {
        let path = &mut self.paths[ByPeer(peer)];
        path.lanes.iter_mut().for_each(|lane| lane.abandon(&mut self.pool));
        (path.stage, path.answer_now, path.ask) = (stage, false, false);
        path.congestion.in_flight = 0;
        path.width.try_size(0);
        self.due.remove(peer);
    }

    pub(super) fn say_goodbye(&mut self, peer: Peer, presence: Presence) {
        self.abandon(peer, Stage::Parting(presence));
        let path = &mut self.paths[ByPeer(peer)];
        (path.backoff, path.answer_now) = (0, true);
        self.due.insert(peer);
    }

    #[inline(always)]
    fn any_room(
        &mut self,
        peer: Peer,
        lane: Lane,
        bytes: usize,
        suits_train: bool,
    ) -> Option<&mut [u8]> {
        let path = &self.paths[ByPeer(peer)];
        if let Some(open) = path.lanes[lane as usize].open() {
            let used = usize::from(self.pool[open].length);
            let fits = match self.pool.is_train(open) {
                true => suits_train && used + bytes <= TRAIN_BYTES,
                false => used + bytes <= path.payload::<S>() + MAX_HEADER,
            };
            if fits {
                self.room = Room::Within(open);
                return Some(self.pool.space(open, used, bytes));
            }
        }
        self.fresh_room(peer, lane, bytes, suits_train)
    }

    #[inline(never)]
    fn fresh_room(
        &mut self,
        peer: Peer,
        lane: Lane,
        bytes: usize,
        suits_train: bool,
    ) -> Option<&mut [u8]> {
        let path = &self.paths[ByPeer(peer)];
        // Any path takes a record as short as this.
        if bytes <= 32 + MAX_HEADER && path.stage == Stage::Open && path.may_grow(lane, &self.pool)
        {
            self.room = Room::Fresh;
            return Some(self.pool.plain_space(Some(self.pool.vacant()?), bytes));
        }
        self.fresh_room_of_any_kind(peer, lane, bytes, suits_train)
    }

    #[inline(never)]
    fn fresh_room_of_any_kind(
        &mut self,
        peer: Peer,
        lane: Lane,
        bytes: usize,
        suits_train: bool,
    ) -> Option<&mut [u8]> {
        if bytes > self.payload_limit(peer) + MAX_HEADER {
            return None;
        }
        let path = &mut self.paths[ByPeer(peer)];
        if path.stage != Stage::Open {
            self.room = Room::Nowhere;
            return match self.pool.needs_train(bytes) {
                true => self.pool.vacant_train(bytes),
                false => Some(self.pool.plain_space(None, bytes)),
            };
        }
        let is_train = S::HAS_TRAINS
            && suits_train
            && path.trust.has_trains
            && (bytes > path.contact.payload as usize + MAX_HEADER
                || (bytes > TRAIN_PAYLOAD && path.has_train_room(lane, &self.pool)));
        // A lone lane gets five of eight: enough to fill the wire, and no more than a port holds.
        let others = path.lanes[lane as usize].frames.length.saturating_sub(2);
        let granted = (path.may_grow(lane, &self.pool)
            || (is_train && self.pool.spare_trains() != 0))
            && (!is_train || self.pool.grants_train(lane, others));
        // With nothing to acknowledge, two ends that lack buffers would prompt each other for ever.
        path.ask |= !granted
            && (path.congestion.in_flight != 0
                || path.lanes.iter().any(|lane| lane.sendable(&self.pool).is_some()));
        let slot = self.pool.vacant().filter(|_| granted)?;
        if is_train {
            self.room = Room::Train;
            return self.pool.vacant_train(bytes);
        }
        self.room = Room::Fresh;
        Some(self.pool.plain_space(Some(slot), bytes))
    }

    #[inline(never)]
    fn commit_fresh(&mut self, peer: Peer, lane: Lane, bytes: usize) {
        let outgoing = &mut self.paths[ByPeer(peer)].lanes[lane as usize];
        let Some(slot) = self.pool.take(lane, outgoing.next, bytes) else { return };
        if S::HAS_TRAINS && matches!(self.room, Room::Train) {
            self.pool.lengthen(slot);
        }
        self.pool.append(&mut outgoing.frames, slot);
        outgoing.next = outgoing.next.next();
        outgoing.unsent.get_or_insert(slot);
        if S::IS_AMPLE {
            self.gathered_bytes += bytes;
        }
        self.lone = self.due.insert(peer).then_some((peer, lane, slot));
    }
}

impl<S: Sram> Outbound for Sender<S> {
    const IS_ADAPTIVE: bool = S::IS_AMPLE || S::HAS_TRAINS;
    const HAS_TRAINS: bool = S::HAS_TRAINS;

    #[inline(always)]
    fn max_payload(&self, peer: Peer) -> usize {
        self.paths[ByPeer(peer)].payload::<S>().max(32)
    }

    #[inline(always)]
    fn lane_payload(&self, peer: Peer, lane: Lane) -> usize {
        let is_train = self.paths[ByPeer(peer)].has_train_room(lane, &self.pool);
        if is_train { TRAIN_PAYLOAD } else { self.max_payload(peer) }
    }

    #[inline(always)]
    fn expect_more(&mut self, peer: Peer, is_coming: bool) -> bool {
        self.awaited = (S::HAS_TRAINS && is_coming).then_some(peer);
        S::HAS_TRAINS && is_coming && self.has_half_train(peer)
    }

    #[inline(always)]
    fn payload_limit(&self, peer: Peer) -> usize {
        let trust = self.paths[ByPeer(peer)].trust;
        let least = if S::HAS_TRAINS && trust.has_trains { TRAIN_PAYLOAD } else { 0 };
        if S::IS_AMPLE && trust.is_possible {
            MAX_PAYLOAD
        } else {
            self.max_payload(peer).max(least)
        }
    }

    /// Full frames have one size, and only datagrams of one size can leave in one batch.
    #[inline]
    fn best_room(&self, peer: Peer, lane: Lane) -> usize {
        let open = self.paths[ByPeer(peer)].lanes[lane as usize].open();
        let whole = self.max_payload(peer) + MAX_HEADER;
        let left = open.map(|open| whole.saturating_sub(self.pool[open].length.into()));
        left.filter(|&left| left >= 32).unwrap_or(whole)
    }

    #[inline(always)]
    fn room(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<&mut [u8]> {
        self.any_room(peer, lane, bytes, true)
    }

    #[inline(always)]
    fn request_room(&mut self, peer: Peer, bytes: usize, is_answered: bool) -> Option<&mut [u8]> {
        self.any_room(peer, Lane::Request, bytes, !is_answered)
    }

    #[inline(always)]
    fn commit(&mut self, peer: Peer, lane: Lane, bytes: usize) {
        match self.room {
            Room::Within(open) => self.pool[open].length += bytes as u16,
            Room::Fresh | Room::Train if bytes != 0 => self.commit_fresh(peer, lane, bytes),
            _ => {}
        }
    }

    /// Records leave at the `emit` that follows the pass.
    #[inline(always)]
    fn transmit(&mut self) {}

    #[inline]
    fn expect(&mut self, peer: Peer) {
        let path = &mut self.paths[ByPeer(peer)];
        if path.peer == peer && !path.is_acquainted && path.stage == Stage::Open {
            (path.is_acquainted, path.is_awaited) = (true, true);
            (path.answer_now, path.ask) = (true, true);
            self.due.insert(peer);
        }
    }

    /// Other stalled lanes may have all the buffers, at either end.
    fn is_stalled(&self, peer: Peer) -> bool {
        let path = &self.paths[ByPeer(peer)];
        !path.may_grow(Lane::Message, &self.pool)
            && !path.lanes[Lane::Message as usize].is_moving(&self.pool)
    }
}
