//! What an arriving datagram does. It is checked whole before it changes anything.

use ferrule_abi::datagram::{ChunkKind, DatagramFlags, Header, SIGNATURE, TAKES_TRAINS};
use ferrule_abi::wire::{LANES, MAX_HEADER, MAX_PAYLOAD};
use ferrule_abi::{Counters, Peer, Presence};
use zerocopy::FromBytes;

use super::incoming::Fate;
use super::outgoing::{Report, Settled};
use super::parse::{self, Part, Rejection};
use super::sender::{Loss, Path, Stage};
use super::trains::fits_train;
use super::{NEVER, Nanoseconds, Transport};
use crate::peers::ByPeer;
use crate::platform::Sram;

pub const GOODBYE: DatagramFlags = DatagramFlags::LEFT.union(DatagramFlags::CRASHED);

/// For each lane, the frames beyond a gap that the peer has, if it has told.
type Receipts<'a> = [Option<&'a [u8]>; LANES];

impl<S: Sram> Transport<S> {
    /// Takes a datagram from the network. One that fails a check is counted, and does nothing else.
    pub fn accept(&mut self, now: Nanoseconds, datagram: &[u8], counters: &mut Counters) {
        self.accept_from(now, None, datagram, counters);
    }

    /// The same, where NICs have no ranks in common and the platform knows who the `source` is.
    pub fn accept_from(
        &mut self,
        now: Nanoseconds,
        source: Option<Peer>,
        datagram: &[u8],
        counters: &mut Counters,
    ) {
        self.settle_lone();
        *match self.take(now, source, datagram, counters) {
            Ok(()) => &mut counters.datagrams_received,
            Err(Rejection::Malformed) => &mut counters.datagrams_malformed,
            Err(Rejection::Unkeyed) => &mut counters.datagrams_unkeyed,
            Err(Rejection::Corrupt) => &mut counters.datagrams_corrupt,
            Err(Rejection::Stale) => &mut counters.datagrams_stale,
        } += 1;
    }

    /// The first peer with the incarnation that `datagram` claims to come from.
    pub fn sender_by_incarnation(&self, datagram: &[u8]) -> Option<Peer> {
        let (Header { source_incarnation, .. }, _) = Header::read_from_prefix(datagram).ok()?;
        let mut paths = self.sender.paths.iter();
        paths.find(|path| path.contact.incarnation == source_incarnation).map(|path| path.peer)
    }

    fn take(
        &mut self,
        now: Nanoseconds,
        source: Option<Peer>,
        datagram: &[u8],
        counters: &mut Counters,
    ) -> Result<(), Rejection> {
        let own = self.sender.settings.contact;
        let (mut header, chunks) = parse::open::<S>(datagram, own.key)?;
        header.source = source.unwrap_or(header.source);
        let peer = header.source;
        let path = &self.sender.paths[ByPeer(peer)];
        if path.peer != peer {
            return Err(Rejection::Malformed);
        }
        let stage = path.stage;
        let says_goodbye = header.flags.intersects(GOODBYE);
        if (header.source_incarnation, header.target_incarnation)
            != (path.contact.incarnation, own.incarnation)
            || stage == Stage::Unknown
            || (matches!(stage, Stage::Gone(_)) && !says_goodbye)
        {
            return Err(Rejection::Stale);
        }
        let receipts = self.check(&header, chunks).ok_or(Rejection::Malformed)?;

        if says_goodbye {
            let crashed = header.flags.contains(DatagramFlags::CRASHED);
            if !matches!(stage, Stage::Gone(_)) {
                self.sender.paths[ByPeer(peer)].loss =
                    if crashed { Loss::Crashed } else { Loss::Left };
                self.lose(peer, if crashed { Presence::Crashed } else { Presence::Left });
            }
            self.answer(peer);
        } else if let Stage::Parting(presence) = stage {
            if header.flags.contains(DatagramFlags::FAREWELL) {
                self.lose(peer, presence);
            } else if !chunks.is_empty() || header.flags.contains(DatagramFlags::PROMPT) {
                self.answer(peer);
            }
        } else {
            self.learn(now, &header, &receipts);
            self.store_frames(now, &header, chunks, counters);
        }
        Ok(())
    }

    /// Checks that the chunks are sound, and that nothing is acknowledged that was never sent.
    fn check<'a>(&self, header: &Header, mut chunks: &'a [u8]) -> Option<Receipts<'a>> {
        let path = &self.sender.paths[ByPeer(header.source)];
        let mut receipts: Receipts =
            core::array::from_fn(|lane| (header.gaps >> lane & 1 == 0).then_some(&[][..]));
        let payload = match self.are_long_possible(header) {
            true => MAX_PAYLOAD,
            false => path.contact.payload as usize,
        };
        while !chunks.is_empty() {
            let part = parse::next_part(&mut chunks)?;
            let lane = part.lane as usize;
            match part.kind {
                ChunkKind::Frame if part.whole <= payload + MAX_HEADER => {}
                ChunkKind::Frame if self.has_trains(header) && fits_train(&part) => {}
                ChunkKind::Padding => {}
                ChunkKind::Receipt if part.sequence == header.expected[lane] => {
                    receipts[lane] = Some(part.body);
                }
                _ => return None,
            }
        }
        path.can_be_told(header, &self.sender.pool).then_some(receipts)
    }

    /// Whether a datagram is intact and keyed, and of the open flows with `peer`, whose `path` it is.
    #[inline(always)]
    pub(super) fn is_in_session(
        &self,
        peer: Peer,
        path: &Path,
        (header, datagram): (&Header, &[u8]),
    ) -> bool {
        let own = &self.sender.settings.contact;
        (header.signature, header.key) == (SIGNATURE, own.key)
            && header.source_incarnation == path.contact.incarnation
            && header.target_incarnation == own.incarnation
            && (path.peer == peer && path.stage == Stage::Open && self.closing.is_none())
            && header.checksum == parse::checksum::<S>(datagram)
    }

    #[inline(always)]
    fn are_long_possible(&self, header: &Header) -> bool {
        S::IS_AMPLE
            && self.sender.settings.reassembles
            && header.flags.contains(DatagramFlags::REASSEMBLES)
    }

    #[inline(always)]
    fn has_trains(&self, header: &Header) -> bool {
        S::HAS_TRAINS && self.sender.settings.trains != 0 && header.gaps & TAKES_TRAINS != 0
    }

    /// Whether `header` is the first to allow longer records, which its own frames may ask for.
    #[inline(always)]
    pub(super) fn widens(&self, path: &Path, header: &Header) -> bool {
        (!path.trust.has_trains && self.has_trains(header))
            || (!path.trust.is_possible && self.are_long_possible(header))
    }

    /// Takes what the datagram says of our own frames, unless a later one has said more.
    #[inline(always)]
    fn learn(&mut self, now: Nanoseconds, header: &Header, receipts: &Receipts) {
        let (peer, path) = (header.source, &mut self.sender.paths[ByPeer(header.source)]);
        if !path.seen.precedes(header.serial) {
            return;
        }
        let (heard_at, is_stuck) = (path.seen_at.min(path.answered_at), path.stuck_since != NEVER);
        (path.seen, path.seen_at) = (header.serial, now);
        self.settle(peer, header, receipts);
        if is_stuck {
            let is_crowded = header.flags.contains(DatagramFlags::CROWDED);
            self.judge_stuck_frames(now, peer, heard_at, is_crowded);
        }
    }

    /// Takes the reports of the datagram that was last seen.
    #[inline(never)]
    pub(super) fn settle(&mut self, peer: Peer, header: &Header, receipts: &Receipts) {
        let (are_long_possible, has_trains) =
            (self.are_long_possible(header), self.has_trains(header));
        let (path, settings) = (&mut self.sender.paths[ByPeer(peer)], &self.sender.settings);
        let now = path.seen_at;
        if path.echoed.precedes(header.echo) {
            (path.echoed, path.answered_at, path.unanswered) = (header.echo, now, 0);
        }
        let is_crowded = header.flags.contains(DatagramFlags::CROWDED);
        let mut settled = Settled::default();
        for (index, lane) in path.lanes.iter_mut().enumerate() {
            let (expected, echo) = (header.expected[index], header.echo);
            if lane.set_window(expected, header.window[index]) {
                let overdue = now.saturating_sub(path.round_trip.straggling());
                let report =
                    Report { expected, receipt: receipts[index], echo, overdue, is_crowded };
                lane.settle(&mut self.sender.pool, &report, &mut settled);
            }
        }
        if let Some(sent_at) = settled.echoed_at.or(path.round_trip.stop(header.echo))
            && header.echo_age_us != u16::MAX
        {
            let waited = 1000 * Nanoseconds::from(header.echo_age_us);
            path.round_trip.measure(now.saturating_sub(sent_at + waited));
        }
        path.congestion.settle(settled.landed, settled.lost, settings.window);
        if are_long_possible || has_trains {
            (path.trust.is_possible, path.trust.has_trains) = (are_long_possible, has_trains);
            path.trust.settle(settled.landed, settled.lost);
        }
        if path.width.is_on_trial() {
            path.width.settle(header.echo, header.flags.contains(DatagramFlags::MEASURED));
        }
        let has_work = path.width.is_due() || path.lanes.iter().any(|lane| lane.is_waiting());
        if has_work || self.closing.is_some() {
            self.sender.due.insert(peer);
            self.sender.lone = None;
        }
        if settled.arrived != 0 || !path.has_frames() {
            path.backoff = 0;
            self.restart_probe_timer(now, peer);
        }
    }

    fn store_frames(
        &mut self,
        now: Nanoseconds,
        header: &Header,
        mut chunks: &[u8],
        counters: &mut Counters,
    ) {
        let peer = header.source;
        let (mut has_frames, mut urgent) = (false, false);
        while let Some(part) = parse::next_part(&mut chunks) {
            if part.kind == ChunkKind::Frame {
                has_frames = true;
                urgent |= self.store(now, peer, &part, counters);
            } else if part.kind == ChunkKind::Padding {
                let path = &mut self.sender.paths[ByPeer(peer)];
                (path.was_measured, path.is_bare, urgent) = (true, true, true);
            }
        }
        if has_frames {
            self.note_frames(now, peer, header, urgent);
            if self.closing.is_some() {
                self.drain(peer);
            }
        } else if urgent || header.flags.contains(DatagramFlags::PROMPT) {
            self.answer(peer);
        }
    }

    /// Sees to it that a datagram's frames are acknowledged: at once, if that is `urgent`.
    #[inline(always)]
    pub(super) fn note_frames(
        &mut self,
        now: Nanoseconds,
        peer: Peer,
        header: &Header,
        urgent: bool,
    ) {
        self.watch(now, peer);
        let has_trains = self.has_trains(header);
        let path = &mut self.sender.paths[ByPeer(peer)];
        (path.used_at, path.is_acquainted) = (now, true);
        let may_wait = header.flags.contains(DatagramFlags::PATIENT);
        let is_patient = S::IS_AMPLE && may_wait && !has_trains;
        if S::HAS_TRAINS {
            path.expects_train = may_wait && has_trains;
        }
        let is_second = path.acknowledge_at != NEVER;
        if urgent || header.flags.contains(DatagramFlags::PROMPT) || (is_second && !is_patient) {
            self.answer(peer);
        } else if !is_second {
            path.acknowledge_at = now + self.sender.settings.ack_wait(is_patient);
            self.next_timer = self.next_timer.min(path.acknowledge_at);
        }
    }

    /// Returns whether the sender should hear of the outcome at once.
    fn store(
        &mut self,
        now: Nanoseconds,
        peer: Peer,
        part: &Part,
        counters: &mut Counters,
    ) -> bool {
        let incoming = &mut self.incoming[ByPeer(peer)][part.lane as usize];
        let fate = incoming.store(&mut self.arrived, part);
        if fate != Fate::InOrder {
            // A frame in pieces counts once.
            counters.frames_duplicate += u64::from(fate == Fate::Duplicate && part.offset == 0);
            counters.frames_deferred += u64::from(fate == Fate::NoRoom && part.offset == 0);
            // A window for trains may promise more than shorter frames get. Their want of room
            // must not excuse the loss of the one that is missing, or that would never be cut.
            let is_excuse = self.sender.settings.trains == 0 || part.sequence == incoming.expected;
            self.sender.paths[ByPeer(peer)].was_crowded |= fate == Fate::NoRoom && is_excuse;
        }
        if incoming.is_ready() {
            self.senders.insert(peer);
        }
        if fate == Fate::NoRoom && self.arrived.needs_train(part.whole) {
            self.drop_stopped_trains(now);
        }
        fate != Fate::InOrder
    }

    pub(super) fn answer(&mut self, peer: Peer) {
        self.sender.paths[ByPeer(peer)].answer_now = true;
        self.sender.due.insert(peer);
    }
}
