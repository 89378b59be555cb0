//! The locks that threads hold. Each distinct set of them has a number, its guard; 0 is no lock.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::order::Means;

/// A thread's further locks guard nothing.
const MOST_HELD: usize = 16;
/// Beyond this many sets, a new one is only its outermost lock.
const MOST_SETS: usize = 1 << 16;

/// Addresses, and whether each is held beside other readers, in the order of their taking.
type Set = SmallVec<[(u64, bool); 2]>;

#[derive(Default)]
pub(super) struct Locks {
    /// By guard, from 1.
    sets: Vec<Set>,
    guards: FxHashMap<Set, u32>,
    monitors: FxHashSet<u64>,
}

impl Locks {
    #[inline]
    fn set(&self, guard: u32) -> &[(u64, bool)] {
        guard.checked_sub(1).map_or(&[], |index| &self.sets[index as usize])
    }

    fn guard(&mut self, mut set: Set) -> u32 {
        if self.sets.len() >= MOST_SETS && !self.guards.contains_key(&set) {
            set.truncate(1);
        }
        if set.is_empty() {
            return 0;
        }
        *self.guards.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            self.sets.len() as u32
        })
    }

    pub fn with(&mut self, guard: u32, lock: u64, is_shared: bool) -> u32 {
        let held = self.set(guard).iter().copied();
        self.guard(held.chain([(lock, is_shared)]).take(MOST_HELD).collect())
    }

    pub fn without(&mut self, guard: u32, lock: u64) -> u32 {
        let mut set = Set::from_slice(self.set(guard));
        set.iter().rposition(|held| held.0 == lock).map(|at| set.remove(at));
        self.guard(set)
    }

    pub fn add_monitor(&mut self, lock: u64) {
        self.monitors.insert(lock);
    }

    #[inline]
    pub fn is_monitor(&self, lock: u64) -> bool {
        self.monitors.contains(&lock)
    }

    #[inline]
    pub fn means(&self, guard: u32) -> Option<Means> {
        let has_monitor = || self.holds(guard, |lock| self.is_monitor(lock));
        (guard != 0).then(|| if has_monitor() { Means::Monitor } else { Means::Lock })
    }

    #[inline]
    pub fn holds(&self, guard: u32, is_wanted: impl Fn(u64) -> bool) -> bool {
        self.set(guard).iter().any(|held| is_wanted(held.0))
    }

    /// Whether two threads cannot hold these at once.
    #[inline]
    pub fn exclude(&self, one: u32, other: u32) -> bool {
        self.set(one).iter().any(|&(lock, is_shared)| {
            self.set(other).iter().any(|held| held.0 == lock && !(is_shared && held.1))
        })
    }
}
