//! Which accesses of other threads must come before a thread's next one, in vector clocks.
//!
//! Only what would hold in another schedule counts. So taking a lock orders nothing, and nor does
//! adding to a counter; reading what another thread has left for this one does.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How many reads may still turn out to be the first halves of updates.
const OPEN_READS: usize = 8;

/// The last epoch of one thread that comes before.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Known {
    pub any: u32,
    /// Without what was read under locks that have no condition. Locks are judged by this, or each
    /// would excuse itself.
    pub firm: u32,
}

/// By thread.
#[derive(Default)]
struct Clock(SmallVec<[Known; 4]>);

impl Clock {
    /// Says whether that taught it anything.
    #[inline]
    fn join(&mut self, other: &Self, is_firm: bool) -> bool {
        self.reach(other.0.len());
        let mut has_learnt = false;
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            let firm = if is_firm { own.firm.max(other.firm) } else { own.firm };
            let joined = Known { any: own.any.max(other.any), firm };
            has_learnt |= std::mem::replace(own, joined) != joined;
        }
        has_learnt
    }

    /// Takes no new memory, unless it has never been as long.
    #[inline]
    fn copy(&mut self, other: &Self) {
        self.0.clear();
        self.0.extend_from_slice(&other.0);
    }

    #[inline]
    fn reach(&mut self, threads: usize) {
        if self.0.len() < threads {
            self.0.resize(threads, Known::default());
        }
    }
}

/// What was left at an address.
#[derive(Default)]
struct Cell {
    by_all: Clock,
    /// By writes that did not read it first.
    by_stores: Clock,
}

/// What keeps an access to shared data whole.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Means {
    Atomic,
    Lock,
    /// A lock that is used with a condition.
    Monitor,
}

#[derive(Default)]
struct Thread {
    /// How often it has left its clock somewhere.
    ticks: u32,
    /// Changes when it meets other threads. Its epochs within one era differ little.
    era: u32,
    /// Its last epoch that comes before everything from now on.
    closed: u32,
    clock: Clock,
    /// The clock without the open reads, while there are any.
    settled: Clock,
    /// The first `open` of these are open, and the rest are kept for their memory.
    reads: Vec<(u64, Means, Clock)>,
    open: usize,
    /// What its atomic updates have seen. The last to reach a barrier shows itself by a store.
    pending: Clock,
}

impl Thread {
    #[inline]
    fn learn(&mut self, clock: &Clock, is_firm: bool) {
        self.era = self.era.wrapping_add(self.clock.join(clock, is_firm).into());
        if self.open != 0 {
            self.settled.join(clock, is_firm);
        }
    }

    #[inline]
    fn leave(&mut self, number: u32, into: &mut Clock) {
        into.join(&self.clock, true);
        into.reach(number as usize + 1);
        into.0[number as usize] = Known { any: self.ticks + 1, firm: self.ticks + 1 };
    }

    fn tick(&mut self) {
        self.ticks = (self.ticks + 1).min(u32::MAX - 1);
    }

    /// Takes back the open reads of `address`, and says whether there were any.
    #[inline]
    fn take_back(&mut self, address: u64) -> bool {
        let count = std::mem::take(&mut self.open);
        for index in 0..count {
            if self.reads[index].0 != address {
                self.reads.swap(self.open, index);
                self.open += 1;
            }
        }
        let had_any = self.open != count;
        if had_any {
            self.clock.copy(&self.settled);
            for (_, means, clock) in &self.reads[..self.open] {
                self.clock.join(clock, *means == Means::Atomic);
            }
        }
        had_any
    }
}

#[derive(Default)]
pub(super) struct Order {
    threads: Vec<Thread>,
    cells: FxHashMap<u64, Cell>,
}

impl Order {
    pub fn reach(&mut self, threads: usize) {
        self.threads.resize_with(threads, Thread::default);
    }

    /// The thread's present epoch, from 1, and era.
    #[inline]
    pub fn now(&self, thread: u32) -> (u32, u32) {
        let thread = &self.threads[thread as usize];
        (thread.ticks + 1, thread.era)
    }

    #[inline]
    pub fn known(&self, thread: u32, other: u32) -> Known {
        let known = self.threads[thread as usize].clock.0.get(other as usize);
        let (known, closed) =
            (known.copied().unwrap_or_default(), self.threads[other as usize].closed);
        Known { any: known.any.max(closed), firm: known.firm.max(closed) }
    }

    /// Everything so far comes before everything from now on.
    pub fn close(&mut self) {
        for thread in &mut self.threads {
            thread.tick();
            (thread.closed, thread.era) = (thread.ticks, thread.era.wrapping_add(1));
        }
    }

    /// The thread's reads so far were no halves of updates.
    #[inline]
    pub fn settle(&mut self, thread: u32) {
        self.threads[thread as usize].open = 0;
    }

    pub fn release(&mut self, number: u32, address: u64, ends: bool) {
        self.settle(number);
        let thread = &mut self.threads[number as usize];
        thread.leave(number, &mut self.cells.entry(address).or_default().by_all);
        thread.tick();
        thread.era = thread.era.wrapping_add(1);
        if ends {
            [thread.clock, thread.settled, thread.pending] = Default::default();
            thread.reads = Vec::new();
        }
    }

    #[inline]
    pub fn acquire(&mut self, number: u32, address: u64, is_last: bool) {
        self.settle(number);
        if let Some(cell) = self.cells.get(&address) {
            self.threads[number as usize].learn(&cell.by_all, true);
        }
        if is_last {
            self.cells.remove(&address);
        }
    }

    #[inline]
    pub fn read(&mut self, number: u32, address: u64, means: Means) {
        let (thread, none) = (&mut self.threads[number as usize], Clock::default());
        let left = self.cells.get(&address).map_or(&none, |cell| &cell.by_all);
        if means == Means::Monitor {
            return thread.learn(left, true);
        }
        thread.open %= OPEN_READS;
        if thread.open == 0 {
            thread.settled.copy(&thread.clock);
        }
        let has_learnt = thread.clock.join(left, means == Means::Atomic);
        thread.era = thread.era.wrapping_add(has_learnt.into());
        if thread.open == thread.reads.len() {
            thread.reads.push((address, means, Clock::default()));
        }
        let read = &mut thread.reads[thread.open];
        (read.0, read.1, thread.open) = (address, means, thread.open + 1);
        read.2.copy(left);
    }

    /// What the thread learns by a write, before that is paired. Says whether it is an update.
    #[inline]
    pub fn begin_write(&mut self, number: u32, address: u64, means: Means, reads: bool) -> bool {
        let thread = &mut self.threads[number as usize];
        let has_read = (reads || means == Means::Lock) && thread.take_back(address);
        let updates = reads || has_read;
        if updates && let Some(cell) = self.cells.get(&address) {
            thread.learn(&cell.by_stores, means == Means::Atomic);
            if means == Means::Atomic {
                thread.pending.join(&cell.by_all, true);
            }
        } else if !updates && means == Means::Atomic {
            let pending = std::mem::take(&mut thread.pending);
            thread.learn(&pending, true);
        }
        updates
    }

    #[inline]
    pub fn end_write(&mut self, number: u32, address: u64, means: Means, updates: bool) {
        let (thread, cell) =
            (&mut self.threads[number as usize], self.cells.entry(address).or_default());
        thread.leave(number, &mut cell.by_all);
        if !updates {
            thread.leave(number, &mut cell.by_stores);
            thread.era = thread.era.wrapping_add((means == Means::Atomic).into());
        }
        thread.tick();
    }
}
