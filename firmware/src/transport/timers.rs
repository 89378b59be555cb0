//! When to acknowledge, when to ask a silent peer for an answer, and when to give it up.
//!
//! Only an answer to something of ours proves a peer alive, so a partition in either direction
//! ends in the time-out. A peer that answers is not given up however long its lanes stay full, but
//! only if a frame that it has room for never gets there.

use ferrule_abi::{Counters, Peer, Presence};

use super::outgoing::Outgoing;
use super::sender::{Loss, Path, Stage};
use super::{NEVER, Nanoseconds, Settings, Transport, scatter};
use crate::peers::ByPeer;
use crate::platform::Sram;

/// The timers' pace is the time-out, or this if that is longer: patience must not slow them down.
const SLOWEST_PACE: Nanoseconds = 10_000_000_000;
/// An idle peer is checked after this fraction of the pace.
const CHECKS_PER_PACE: u64 = 4;
/// Probes back off no further than this fraction of the pace, or of a longer silence.
const PROBES_PER_PACE: u64 = 64;
/// Stalled lanes may hold all buffers for this fraction of it.
const CLOGS_PER_PACE: u64 = 1024;
/// Probes that must go unanswered too, so that a NIC that is seldom run blames nobody.
const FATAL_PROBES: u8 = 8;
/// From this probe on, the question leaves apart from the frame, which may be what gets lost.
const BARE_PROBES: u8 = 4;
/// A frame that has left this often is given up after that long, or the time-out if it is shorter.
pub const HOPELESS_TRIES: u8 = 16;
const HOPELESS_TIME: Nanoseconds = 30_000_000_000;
/// The most peers that one round checks.
const ROUND_PEERS: u32 = 32;
/// Its probes are repeated after this fraction of the pace, since no work waits for them.
const ROUND_PROBES_PER_PACE: u64 = 16;
/// A path that loses nothing has its acknowledgements wait for this many of the usual delays.
const PATIENT_DELAYS: u64 = 20;
/// How often a goodbye is repeated.
const GOODBYES: u8 = 6;

impl Settings {
    fn pace(&self) -> Nanoseconds {
        self.timeout.min(SLOWEST_PACE)
    }

    /// How long an acknowledgement may wait for a datagram to share.
    #[inline(always)]
    pub(super) fn ack_wait(&self, is_patient: bool) -> Nanoseconds {
        if is_patient { PATIENT_DELAYS * self.ack_delay } else { self.ack_delay }
    }

    fn check_interval(&self) -> Nanoseconds {
        self.pace() / CHECKS_PER_PACE
    }

    pub(super) fn clog_patience(&self) -> Nanoseconds {
        self.pace() / CLOGS_PER_PACE
    }
}

impl Path {
    /// Time in which this NIC did not run is no silence of the peer's, and no rest of its own. It
    /// shows as a timer that is long overdue.
    #[inline(never)]
    fn discount_absence(&mut self, now: Nanoseconds, settings: &Settings) {
        let overslept = now.saturating_sub(self.probe_at);
        if overslept > settings.check_interval() {
            self.answered_at = now.min(self.answered_at + overslept);
            self.used_at = now.min(self.used_at + overslept);
        }
    }

    fn next_probe<S: Sram>(&self, now: Nanoseconds, settings: &Settings) -> Nanoseconds {
        if self.is_idle() {
            return self.answered_at.saturating_add(settings.check_interval());
        }
        if !self.is_acquainted && self.stage == Stage::Open {
            return now + settings.pace() / ROUND_PROBES_PER_PACE;
        }
        let ack_wait = settings.ack_wait(S::IS_AMPLE && self.trust.holds());
        let patience = self.round_trip.patience(ack_wait);
        if self.backoff == 0 && patience <= settings.pace() / PROBES_PER_PACE {
            return now + patience;
        }
        core::hint::cold_path();
        let longest = settings.pace().max(now.saturating_sub(self.answered_at)) / PROBES_PER_PACE;
        let wait = (patience << self.backoff.min(24)).min(longest);
        // Senders that a crowded receiver dropped together would otherwise all come back together.
        let chance = if self.backoff < 2 { 0 } else { scatter(self.serial) };
        now + wait - wait / 512 * Nanoseconds::from(chance)
    }
}

impl<S: Sram> Transport<S> {
    /// How often an idle peer is checked for life.
    pub(crate) fn check_interval(&self) -> Nanoseconds {
        self.sender.settings.check_interval()
    }

    /// Also checks the life of peers that no frame has passed to or from, a few at a time. This
    /// starts after the first frame, by when all of a job's NICs are running.
    pub fn make_rounds(&mut self) {
        self.awaits_rounds = true;
    }

    fn make_round(&mut self, now: Nanoseconds) {
        let peers = self.sender.settings.peers;
        self.next_round = (now + self.check_interval(), (self.next_round.1 + ROUND_PEERS) % peers);
        self.round().for_each(|peer| self.check_stranger(now, peer));
        self.is_round_new = true;
    }

    /// The peers of the latest round.
    fn round(&self) -> impl Iterator<Item = Peer> + use<S> {
        let (peers, last) = (self.sender.settings.peers, self.next_round.1);
        (0..peers.min(ROUND_PEERS)).map(move |back| (last + peers - back) % peers)
    }

    /// The same, once for each round. Those that are not resident must be brought in.
    pub(crate) fn take_round(&mut self) -> Option<impl Iterator<Item = Peer> + use<S>> {
        core::mem::take(&mut self.is_round_new).then(|| self.round())
    }

    /// Checks a peer that has just become resident, if the latest round has missed it.
    pub(super) fn resume_round(&mut self, now: Nanoseconds, peer: Peer) {
        let ((next, last), peers) = (self.next_round, self.sender.settings.peers);
        if next != NEVER
            && (last + peers - peer) % peers < ROUND_PEERS
            && self.sender.paths[ByPeer(peer)].answered_at + self.check_interval() < next
        {
            self.check_stranger(now, peer);
            self.next_timer = self.next_timer.min(now);
        }
    }

    fn check_stranger(&mut self, now: Nanoseconds, peer: Peer) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        if path.peer == peer && !path.is_acquainted && path.is_idle() {
            (path.answered_at, path.probe_at, path.unanswered) = (now, now, 1);
            self.watched.insert(peer);
        }
    }

    /// Ends the flows with a peer that has just been heard again, if a frame has long failed to
    /// reach it. A break since `heard_at` excuses that, and so does its want of buffers.
    #[cold]
    pub(super) fn judge_stuck_frames(
        &mut self,
        now: Nanoseconds,
        peer: Peer,
        heard_at: Nanoseconds,
        is_crowded: bool,
    ) {
        let (settings, path) = (&self.sender.settings, &mut self.sender.paths[ByPeer(peer)]);
        let is_excused = is_crowded || now.saturating_sub(heard_at) > settings.check_interval();
        let is_stuck = |lane: &Outgoing| lane.is_stuck(&self.sender.pool, HOPELESS_TRIES);
        if is_excused || !path.lanes.iter().any(is_stuck) {
            path.stuck_since = NEVER;
        } else if now.saturating_sub(path.stuck_since) >= settings.timeout.min(HOPELESS_TIME) {
            path.loss = Loss::Blocked;
            self.sender.say_goodbye(peer, Presence::Crashed);
        }
    }

    /// Starts the timers of `peer`, unless they run.
    #[inline(always)]
    pub(super) fn watch(&mut self, now: Nanoseconds, peer: Peer) {
        if self.watched.insert(peer) {
            self.start_timers(now, peer);
        }
    }

    #[cold]
    fn start_timers(&mut self, now: Nanoseconds, peer: Peer) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        (path.answered_at, path.used_at, path.unanswered) = (now, now, 0);
        self.restart_probe_timer(now, peer);
        if core::mem::take(&mut self.awaits_rounds) {
            self.next_round.0 = now + self.check_interval();
            self.next_timer = self.next_timer.min(self.next_round.0);
        }
    }

    /// Runs them for frames that have left, or wait to. None was on its way if it `was_quiet`.
    #[inline(always)]
    pub(super) fn await_answer(&mut self, now: Nanoseconds, peer: Peer, was_quiet: bool) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        // A lane that waits for a window keeps its timer, unless another has sent something.
        let has_started = was_quiet && path.congestion.in_flight != 0;
        (path.used_at, path.is_acquainted) = (now, true);
        self.watch(now, peer);
        if has_started {
            self.restart_probe_timer(now, peer);
        } else {
            self.hasten_probe_timer(now, peer);
        }
    }

    pub(super) fn restart_probe_timer(&mut self, now: Nanoseconds, peer: Peer) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        if now > path.probe_at {
            path.discount_absence(now, &self.sender.settings);
        }
        path.probe_at = NEVER;
        self.hasten_probe_timer(now, peer);
    }

    pub(super) fn hasten_probe_timer(&mut self, now: Nanoseconds, peer: Peer) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        path.probe_at = path.probe_at.min(path.next_probe::<S>(now, &self.sender.settings));
        self.next_timer = self.next_timer.min(path.probe_at);
    }

    /// Makes the next `emit` send all that waits for company, because the platform is about to sleep.
    pub fn hurry(&mut self) {
        let mut from = 0;
        while let Some(peer) = self.watched.next(from) {
            from = peer + 1;
            let path = &self.sender.paths[ByPeer(peer)];
            if path.acknowledge_at != NEVER || path.holding {
                self.answer(peer);
            }
        }
    }

    /// Returns whether a peer was given up.
    #[inline(never)]
    pub(super) fn run_timers(&mut self, now: Nanoseconds, counters: &mut Counters) -> bool {
        if now >= self.next_round.0 {
            self.make_round(now);
        }
        let (mut from, mut next, mut has_lost) = (0, self.next_round.0, false);
        while let Some(peer) = self.watched.next(from) {
            from = peer + 1;
            next = next.min(self.run_timers_of(now, peer, counters));
            has_lost |= matches!(self.sender.paths[ByPeer(peer)].stage, Stage::Gone(_));
        }
        // Each run looks at every watched peer, so runs keep a distance.
        self.next_timer = next.max(now + self.sender.settings.ack_delay / 4 + 1);
        has_lost
    }

    /// Returns when the peer's next timer is due.
    fn run_timers_of(&mut self, now: Nanoseconds, peer: Peer, counters: &mut Counters) -> u64 {
        let settings = self.sender.settings;
        if now >= self.sender.paths[ByPeer(peer)].acknowledge_at {
            self.sender.paths[ByPeer(peer)].acknowledge_at = NEVER;
            self.answer(peer);
        }
        let path = &mut self.sender.paths[ByPeer(peer)];
        if now < path.probe_at {
            return path.probe_at.min(path.acknowledge_at);
        }
        path.discount_absence(now, &settings);
        let is_wanted = path.is_acquainted && now.saturating_sub(path.used_at) < settings.vigil;
        let is_silent = now.saturating_sub(path.answered_at) >= settings.timeout;
        match path.stage {
            Stage::Parting(presence) if path.backoff >= GOODBYES => {
                self.lose(peer, presence);
                return NEVER;
            }
            Stage::Parting(_) => {}
            _ if is_silent && path.unanswered >= FATAL_PROBES => {
                counters.peers_timed_out += 1;
                path.loss = Loss::Silent;
                self.lose(peer, Presence::Crashed);
                return NEVER;
            }
            _ if path.is_idle() && !is_wanted => {
                self.watched.remove(peer);
                return NEVER;
            }
            _ => {}
        }

        // One frame goes again, and the answer tells which others are missing. A peer that has long
        // been silent gets none, since they would fill a stopped process's socket.
        let path = &mut self.sender.paths[ByPeer(peer)];
        if path.unanswered < FATAL_PROBES
            && path.lanes.iter_mut().any(|lane| lane.suspect_oldest(&mut self.sender.pool))
        {
            path.congestion.in_flight -= 1;
        }
        path.ask = true;
        path.is_bare |= path.backoff >= BARE_PROBES;
        path.backoff = path.backoff.saturating_add(1);
        path.unanswered = path.unanswered.saturating_add(1);
        path.probe_at = path.next_probe::<S>(now, &settings);
        counters.probes += 1;
        let next = path.probe_at;
        self.answer(peer);
        next
    }
}
