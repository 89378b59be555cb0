//! Who runs the firmware, and when.
//!
//! Any call into the device steps it behind a try-lock. A standby thread looks in every tick; when
//! the program has stopped calling, it takes over, and blocks whenever there is nothing to do.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_device::process::{InChild, Origin};
use spin::mutex::SpinMutex;
use zerocopy::transmute;

use super::firmware::Firmware;
use super::neighbour::Neighbour;
use super::segment::COUNTER_WORDS;
use super::watch::Watch;

/// How often the standby thread looks in on a program that keeps calling.
const TICK: Duration = Duration::from_millis(2);
/// A program that calls less often than this is computing, and serves its peers too slowly.
const CALLS_PER_TICK: u32 = 16;
/// Empty polls after which the standby thread blocks, though the program sleeps.
const POLLING_ROUNDS: u32 = 640;
/// Ticks between two copies of the counters for `ferrule stats`.
const TICKS_PER_REPORT: u32 = 100;
/// The time between two rounds of chores, for a NIC that never blocks.
const CHORE_INTERVAL_MS: u64 = 10;
/// Steps between two looks at the clock for that. A step may take 10 ns, or copy many megabytes.
const STEPS_PER_CLOCK: u32 = 32;
/// A berth may stay taken for long, so attempts to free it are this many times their length apart.
const FREEING_SHARE: u32 = 20;

pub struct Engine {
    pub nic: SpinMutex<Firmware>,
    /// The program's calls since the standby thread last left the firmware to it.
    calls: AtomicU32,
    /// Set by each of those that moves the firmware on.
    pub has_advanced: AtomicBool,
    /// Whether the program has deferred a doorbell since the standby thread last blocked.
    is_deferring: AtomicBool,
    steps: AtomicU32,
    epoch: Instant,
    /// When the next chores are due, after `epoch`.
    chores_due_ms: AtomicU64,
    stopping: AtomicBool,
    /// The program's threads that are blocked until an interrupt.
    pub sleepers: AtomicU32,
    /// With more ranks than cores, the rank that we wait for probably needs ours.
    pub rounds_before_yield: u32,
    pub own: Arc<Neighbour>,
    watch: Arc<Watch>,
    pub origin: Origin,
    withheld: OnceLock<InChild>,
}

impl Engine {
    pub fn new(own: Arc<Neighbour>, watch: Arc<Watch>, is_crowded: bool) -> Self {
        Self {
            nic: SpinMutex::new(Firmware::Off),
            calls: AtomicU32::new(0),
            has_advanced: AtomicBool::new(false),
            is_deferring: AtomicBool::new(false),
            steps: AtomicU32::new(0),
            epoch: Instant::now(),
            chores_due_ms: AtomicU64::new(0),
            stopping: AtomicBool::new(false),
            sleepers: AtomicU32::new(0),
            rounds_before_yield: if is_crowded { 1 } else { 512 },
            own,
            watch,
            origin: Origin::here(),
            withheld: OnceLock::new(),
        }
    }

    /// Has a forked child find the firmware taken, for good.
    pub fn withhold(self: &Arc<Self>) {
        let engine = Arc::downgrade(self);
        let seize = move || _ = engine.upgrade().inspect(|it| std::mem::forget(it.nic.try_lock()));
        self.withheld.get_or_init(|| InChild::new(seize));
    }

    /// Polls the firmware once, unless another thread is doing so. Says whether that advanced.
    fn step(&self) -> Option<bool> {
        Some(self.nic.try_lock()?.step())
    }

    /// A `step` for the program, which also does the chores if it `is_alone`. Returns false if
    /// another thread had the firmware.
    #[inline(always)]
    pub fn call(&self, step: impl FnOnce(&mut Firmware) -> bool, is_alone: bool) -> bool {
        let calls = self.calls.load(Relaxed).wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(STEPS_PER_CLOCK) && is_alone {
            self.do_chores_if_due();
        }
        #[expect(clippy::manual_map, reason = "a closure would not be inlined")]
        let advanced = match self.nic.try_lock() {
            Some(mut nic) => Some(step(&mut nic)),
            None => None,
        };
        if advanced.is_none() {
            // That thread may have missed our doorbell on its way to sleep.
            Neighbour::before_waking();
        }
        if advanced == Some(true) {
            self.has_advanced.store(true, Relaxed);
        }
        if advanced != Some(false) {
            // Work may be left, and the program may never call again.
            self.own.wake_if_asleep();
        }
        advanced.is_some()
    }

    /// A call that leaves its doorbell to a later one, or to the standby thread within two ticks.
    /// Returns false if that thread is blocked, and the caller must step after all.
    #[inline(always)]
    pub fn defer(&self) -> bool {
        self.calls.store(self.calls.load(Relaxed).wrapping_add(1), Relaxed);
        // A fence costs as much as the rest of a post, so only the first has one. The standby
        // thread may miss a later doorbell on its way to sleep, and so looks again after a tick.
        if !self.is_deferring.load(Relaxed) {
            self.is_deferring.store(true, Relaxed);
            Neighbour::before_waking();
        }
        self.own.segment.header().asleep.load(Relaxed) == 0
    }

    /// Makes the standby thread take over now, because the caller is about to block.
    pub fn hand_over(&self) {
        self.calls.store(0, Relaxed);
        self.own.wake();
    }

    /// Now and then, looks for dead peers and copies the counters out.
    #[inline]
    fn count_step(&self) {
        let steps = self.steps.load(Relaxed).wrapping_add(1);
        self.steps.store(steps, Relaxed);
        if steps.is_multiple_of(STEPS_PER_CLOCK) {
            self.do_chores_if_due();
        }
    }

    #[cold]
    fn do_chores_if_due(&self) {
        let now_ms = self.epoch.elapsed().as_millis() as u64;
        if now_ms >= self.chores_due_ms.load(Relaxed) {
            self.chores_due_ms.store(now_ms + CHORE_INTERVAL_MS, Relaxed);
            self.watch.wait(Some(Duration::ZERO));
            self.report();
        }
    }

    fn report(&self) {
        let Some(counters) = self.nic.try_lock().and_then(|nic| nic.counters()) else {
            return;
        };
        let words: [u64; COUNTER_WORDS] = transmute!(counters);
        for (shared, word) in self.own.segment.header().counters.iter().zip(words) {
            shared.store(word, Relaxed);
        }
    }

    /// Steps the firmware if it has work, and otherwise blocks until it may, or for `timeout`.
    pub fn step_or_block(&self, timeout: Option<Duration>) {
        if self.step() == Some(true) {
            return;
        }
        self.own.announce_sleep();
        match self.step() {
            Some(true) => {}
            Some(false) => {
                self.report();
                let timer = self.nic.try_lock().map_or(Some(TICK), |mut nic| nic.prepare_sleep());
                let second_look = self.is_deferring.swap(false, Relaxed).then_some(TICK);
                self.watch.wait_for_work([timeout, timer, second_look].into_iter().flatten().min());
            }
            None => self.watch.wait(Some(TICK)),
        }
        self.own.cancel_sleep();
    }

    /// While the program sleeps its core is free, so polling spares each request a wake-up.
    fn serve_for_sleepers(&self) {
        let mut idle_rounds = None;
        while self.sleepers.load(Relaxed) != 0 && self.calls.load(Relaxed) < CALLS_PER_TICK {
            let advanced = self.step() == Some(true);
            idle_rounds = if advanced { Some(0) } else { idle_rounds.map(|rounds| rounds + 1) };
            match idle_rounds {
                None | Some(POLLING_ROUNDS..) => return,
                Some(rounds) if rounds >= self.rounds_before_yield => std::thread::yield_now(),
                Some(_) => {}
            }
            self.count_step();
        }
    }

    /// Only the thread that waits on `watch` may do this, lest an old guest's end be told of a new one.
    fn free_berths(&self, due: &mut Instant) {
        let start = Instant::now();
        if start >= *due
            && let Some(mut nic) = self.nic.try_lock()
        {
            nic.free_berths();
            *due = start + (FREEING_SHARE * start.elapsed()).min(FREEING_SHARE * TICK);
        }
    }

    pub fn stand_by(&self) {
        let (mut ticks, mut freeing_due) = (0_u32, Instant::now());
        while !self.stopping.load(SeqCst) {
            if self.watch.has_leavers.load(Relaxed) {
                self.free_berths(&mut freeing_due);
            }
            if self.calls.load(Relaxed) < CALLS_PER_TICK {
                self.step_or_block(None);
                self.count_step();
                self.serve_for_sleepers();
                continue;
            }
            self.calls.store(0, Relaxed);
            self.watch.wait(Some(TICK));
            ticks = ticks.wrapping_add(1);
            if ticks.is_multiple_of(TICKS_PER_REPORT) {
                self.report();
            }
        }
    }

    pub fn run_dedicated(&self) {
        while !self.stopping.load(Relaxed) {
            if self.step() != Some(true) {
                std::thread::yield_now();
            }
            self.count_step();
        }
    }

    /// Answers other hosts for a program that runs the firmware itself, so that it does not look
    /// dead while it computes.
    pub fn keep_alive(&self) {
        let mut seen = 0;
        while !self.stopping.load(SeqCst) {
            std::thread::sleep(TICK);
            let calls = self.calls.load(Relaxed);
            if std::mem::replace(&mut seen, calls) == calls
                && let Some(Firmware::Networked(nic)) = self.nic.try_lock().as_deref_mut()
                && nic.exchange()
            {
                self.own.wake_if_asleep();
            }
        }
    }

    /// Ends `stand_by`, `run_dedicated` and `keep_alive`.
    pub fn dismiss(&self) {
        self.stopping.store(true, SeqCst);
        self.own.wake();
    }
}
