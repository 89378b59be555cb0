//! How long the threads of a phase wait for the busiest, in accesses.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub(super) struct Balance {
    /// This phase's accesses, by spot and thread.
    work: FxHashMap<(u32, u32), u64>,
    /// By spot: the thread that ran it last, and its accesses that `work` does not have yet.
    runs: Vec<(u32, u64)>,
    is_excused: bool,
}

impl Balance {
    #[inline]
    pub fn add(&mut self, spot: u32, thread: u32, accesses: u64) {
        if spot as usize >= self.runs.len() {
            self.runs.resize(spot as usize + 1, (0, 0));
        }
        let run = &mut self.runs[spot as usize];
        if run.0 != thread || run.1 == 0 {
            self.work.entry((spot, run.0)).and_modify(|work| *work += run.1);
            self.work.entry((spot, thread)).or_default();
            *run = (thread, 0);
        }
        run.1 += accesses;
    }

    /// Leaves out this phase, whose work goes to whichever thread the scheduler favours.
    pub fn excuse(&mut self) {
        self.is_excused = true;
    }

    /// The spot where the busiest thread is furthest above the mean, and the others' idle accesses.
    pub fn end_phase(&mut self) -> Option<(u32, u64)> {
        let (mut work, is_excused) = (take(&mut self.work), take(&mut self.is_excused));
        for (&(spot, thread), accesses) in &mut work {
            let run = &mut self.runs[spot as usize];
            *accesses += if run.0 == thread { take(&mut run.1) } else { 0 };
        }
        let (mut by_thread, mut by_spot) = (BTreeMap::new(), FxHashMap::default());
        for (&(spot, thread), &accesses) in work.iter().filter(|_| !is_excused) {
            *by_thread.entry(thread).or_insert(0) += accesses;
            *by_spot.entry(spot).or_insert(0) += accesses;
        }
        let (&busiest, &most) = by_thread.iter().min_by_key(|thread| Reverse(*thread.1))?;
        // Threads that run none of the busiest's lines could not take its work.
        let helps = |&&(spot, _): &&(u32, u32)| work.contains_key(&(spot, busiest));
        let helpers: FxHashSet<_> = work.keys().filter(helps).map(|key| key.1).collect();
        by_thread.retain(|thread, _| helpers.contains(thread));
        // A first thread that only starts and joins the others is no worker.
        let (&main_work, _) = by_spot.iter().max_by_key(|&(&spot, &all)| (all, spot))?;
        if busiest != 0 && !work.contains_key(&(main_work, 0)) {
            by_thread.remove(&0);
        }
        let threads = by_thread.len() as u64;
        let excess = |(&spot, &all): (&u32, &u64)| {
            Some(((work.get(&(spot, busiest))? * threads).saturating_sub(all), Reverse(spot)))
        };
        let (_, Reverse(spot)) = by_spot.iter().filter_map(excess).max()?;
        Some((spot, threads * most - by_thread.values().sum::<u64>()))
    }
}
