//! Communication between the threads of one process, exact to the byte.
//!
//! Sharing is counted by pairing accesses that may run at the same time, not by watching a line
//! change hands. So a run whose threads took turns on one core shows the same faults as one that had
//! a core for each.

mod access;
mod balance;
mod cache;
mod lines;
mod locks;
mod memory;
mod order;
mod past;

use std::hint::{black_box, select_unpredictable};

use ferrule_trace::{Event, Kind, Trace};

use self::balance::Balance;
use self::cache::{Cache, Fetch};
use self::lines::Lines;
use self::locks::Locks;
use self::memory::Memory;
use self::order::{Means, Order};
use self::past::Past;
use super::BATCH;
use super::tally::Tallies;
use crate::Settings;
use crate::distance::{Handle, Timeline};

pub(super) struct Threads {
    settings: Settings,
    /// The number that the report gives this process's first thread.
    first: u32,
    /// By site, once an access has it.
    spots: Vec<Option<u32>>,
    /// Each line's sharers, in order of thread.
    lines: Lines<Sharer>,
    threads: Vec<Thread>,
    order: Order,
    locks: Locks,
    memory: Memory,
    balance: Balance,
    has_gaps: bool,
}

#[derive(Default)]
struct Thread {
    timeline: Timeline,
    cache: Cache,
    last_far_spot: Option<u32>,
    accesses: u64,
    guard: u32,
    /// The contended lock that it holds, if any.
    section: Option<Section>,
}

struct Section {
    lock: u64,
    spot: u32,
    fight: usize,
    accesses_before: u64,
}

/// One thread's part in one line. Masks have a bit for each byte.
#[derive(Default)]
#[repr(C)]
struct Sharer {
    /// Bytes whose present value it wrote.
    owned: u64,
    handle: Option<Handle>,
    fetch: Fetch,
    /// Bytes whose present value, another's, it has read.
    seen: u64,
    past: Past,
    /// No other thread has written the line since its last use.
    is_fresh: bool,
    /// A bit for each fault that one of its accesses has had here.
    faults: u8,
    thread: u32,
}

impl Sharer {
    /// Loads its start, middle and end, which is why its fields keep their order.
    #[inline]
    fn load(&self) -> u64 {
        self.owned ^ self.seen ^ u64::from(self.thread)
    }
}

impl Threads {
    pub fn new(settings: Settings, first: u32) -> Self {
        let (spots, lines, threads, order, locks, memory, balance) = Default::default();
        Self {
            settings,
            first,
            spots,
            lines,
            threads,
            order,
            locks,
            memory,
            balance,
            has_gaps: false,
        }
    }

    pub fn warning(&self) -> Option<String> {
        let text = "the recording has gaps, so its counts cover only part of the run";
        self.has_gaps.then(|| text.into())
    }

    fn end_phase(&mut self, tallies: &mut Tallies) {
        if let Some((spot, idle)) = self.balance.end_phase() {
            tallies.by_spot[spot as usize].faults.idle_accesses += idle;
        }
    }

    pub fn finish(&mut self, tallies: &mut Tallies) {
        self.end_phase(tallies);
        for (site, is_crosswise, lines) in self.threads.iter().flat_map(|it| it.cache.walks()) {
            let spot = self.spots[site as usize].expect("an access has had it");
            tallies.by_spot[spot as usize].new_lines[usize::from(is_crosswise)] += lines;
        }
        for (spot, conflicts) in tallies.evidence.conflicts() {
            tallies.by_spot[spot as usize].conflicts = conflicts;
        }
    }

    /// Brings what `batch` will need into the CPU's cache.
    pub fn look_ahead(&self, batch: &[(Event, u32)]) {
        let none = Box::default();
        let mut slots = [&none; BATCH];
        for (slot, (event, _)) in slots.iter_mut().zip(batch) {
            *slot = self.lines.get(self.settings.line_of(event.address)).unwrap_or(&none);
        }
        let lines = slots.map(|sharers| &**sharers);
        // Most lines have one sharer or two.
        for line in lines {
            if let (Some(first), Some(last)) = (line.first(), line.last()) {
                black_box(first.load() ^ last.load());
            }
        }
        let mut handles = [None; BATCH];
        for ((handle, line), (event, _)) in handles.iter_mut().zip(lines).zip(batch) {
            for sharer in line {
                *handle =
                    select_unpredictable(sharer.thread == event.actor, sharer.handle, *handle);
            }
        }
        for (handle, (event, _)) in handles.into_iter().zip(batch) {
            if let Some(handle) = handle {
                self.threads[event.actor as usize].timeline.look_ahead(handle);
            }
        }
    }

    #[inline]
    pub fn add(&mut self, event: &Event, trace: &Trace, tallies: &mut Tallies) {
        let &Event { kind, actor, address, awaited, .. } = event;
        if actor as usize >= self.threads.len() {
            self.threads.resize_with(actor as usize + 1, Thread::default);
            self.order.reach(self.threads.len());
            tallies.actors = self.first + actor + 1;
        }
        if !matches!(kind, Kind::Load | Kind::Store | Kind::Update) {
            return self.synchronise(event, trace, tallies);
        }
        let (spot, thread) = (self.spot(event, trace, tallies), &mut self.threads[actor as usize]);
        let work = event.length.div_ceil(16).max(1);
        thread.accesses += work;
        // Spinning is no work.
        if !(awaited && kind == Kind::Load) {
            self.balance.add(spot, actor, work);
        }
        let is_atomic = awaited || kind == Kind::Update;
        let means = if is_atomic { Some(Means::Atomic) } else { self.locks.means(thread.guard) };
        let mut left = None;
        if let Some(means) = means {
            if kind == Kind::Load {
                self.order.read(actor, address, means);
            } else {
                left = Some((
                    means,
                    self.order.begin_write(actor, address, means, kind == Kind::Update),
                ));
            }
        }
        self.access(event, spot, tallies);
        if let Some((means, updates)) = left {
            self.order.end_write(actor, address, means, updates);
        }
    }

    #[inline]
    fn spot(&mut self, event: &Event, trace: &Trace, tallies: &mut Tallies) -> u32 {
        let site = event.site as usize;
        if site >= self.spots.len() {
            self.spots.resize(site + 1, None);
        }
        *self.spots[site]
            .get_or_insert_with(|| tallies.number(&trace.sites()[site], trace.modules()))
    }

    #[inline(never)]
    fn synchronise(&mut self, event: &Event, trace: &Trace, tallies: &mut Tallies) {
        let &Event { kind, actor, address, awaited, .. } = event;
        let guard = self.threads[actor as usize].guard;
        match kind {
            Kind::Release => self.order.release(actor, address, awaited),
            Kind::Acquire => self.order.acquire(actor, address, awaited),
            Kind::Lock => {
                // A spin lock's first holder, who showed it to be one, has left its clock there.
                self.order.acquire(actor, address, false);
                if event.length != 0 {
                    let spot = self.spot(event, trace, tallies);
                    self.access(event, spot, tallies);
                }
                self.threads[actor as usize].guard = self.locks.with(guard, address, awaited);
            }
            Kind::Unlock if awaited => {
                self.threads
                    .iter_mut()
                    .for_each(|it| it.guard = self.locks.without(it.guard, address));
            }
            Kind::Unlock => {
                self.order.settle(actor);
                let thread = &mut self.threads[actor as usize];
                thread.guard = self.locks.without(guard, address);
                if let Some(section) = thread.section.take_if(|section| section.lock == address) {
                    let accesses = thread.accesses - section.accesses_before;
                    tallies.by_spot[section.spot as usize].faults.serial_accesses += accesses;
                    tallies.evidence.add_serial(section.fight, accesses);
                }
            }
            Kind::Monitor => self.locks.add_monitor(address),
            Kind::OnDemand => {
                self.balance.excuse();
                self.has_gaps |= awaited;
            }
            Kind::Meeting => self.end_phase(tallies),
            Kind::Phase => {
                self.order.close();
                self.end_phase(tallies);
            }
            Kind::Resume => {
                self.order.close();
                self.end_phase(tallies);
                self.balance.excuse();
                self.threads.iter_mut().for_each(|it| (it.guard, it.section) = (0, None));
            }
            Kind::Allocate => {
                self.memory.allocate(event, trace, tallies);
                if event.peer == 0 {
                    self.forget(address, address.saturating_add(event.window));
                }
            }
            Kind::Mapped => self.memory.map(event, trace, tallies),
            Kind::Frame => self.memory.frame(event, trace, tallies),
            _ => {}
        }
    }

    /// What used this memory before has been freed, and so fights with nothing that uses it now.
    fn forget(&mut self, start: u64, end: u64) {
        let (settings, Some(last)) =
            (self.settings, end.checked_sub(1).filter(|&last| last >= start))
        else {
            return;
        };
        self.lines.for_each(settings.line_of(start), settings.line_of(last), |line, sharer| {
            let from = start.max(line * settings.line_bytes);
            sharer.past.forget(settings.lines(from, end - from).next().map_or(0, |part| part.1));
            sharer.faults = 0;
        });
    }
}
