//! `FI_RMA_EVENT`: counts of what peers do to an endpoint's windows.
//!
//! Its address says that it counts, so each operation on it notifies. A window has a notification
//! counter for each kind of operation, and what those gain goes to the program's counters.

use std::collections::BTreeMap;

use ferrule_ofi_abi::*;

use super::Endpoint;
use crate::error::{Result, require};
use crate::resources::Resources;

/// The notification of each kind of operation.
#[derive(Clone, Copy)]
pub enum Arrival {
    /// A write, or an atomic that fetches nothing.
    Write,
    /// An atomic that fetches, and may change its target.
    Exchange,
    Read,
}

const KINDS: usize = 3;

#[derive(Default)]
pub struct Arrivals {
    /// The endpoint's counters for `FI_REMOTE_WRITE` and for `FI_REMOTE_READ`.
    pub counters: [Option<usize>; 2],
    /// What has been passed on, by each window's slot.
    seen: BTreeMap<u16, [u64; KINDS]>,
    /// The NIC's events at that time.
    events: u32,
}

impl Endpoint {
    pub fn counts_arrivals(&self) -> bool {
        self.caps & FI_RMA_EVENT != 0
    }

    /// The notification counters that each of its windows needs.
    pub fn notifications(&self) -> usize {
        if self.counts_arrivals() { KINDS } else { 0 }
    }

    /// Without `FI_RMA_EVENT` there is nothing to count, but programs bind counters regardless.
    pub(super) fn bind_arrivals(&mut self, counter: usize, flags: u64) -> Result {
        let counts = self.counts_arrivals();
        let all = self.arrivals.counters.iter_mut().zip([FI_REMOTE_WRITE, FI_REMOTE_READ]);
        let mut chosen: Vec<_> = all.filter(|(_, it)| counts && flags & it != 0).collect();
        require(chosen.iter().all(|(bound, _)| bound.is_none()), FI_EINVAL)?;
        chosen.iter_mut().for_each(|(bound, _)| **bound = Some(counter));
        Ok(())
    }

    #[inline(always)]
    pub fn count_new_arrivals(&mut self, resources: &mut Resources) {
        if self.counts_arrivals() && self.nic.events() != self.arrivals.events {
            self.count_arrivals(resources);
        }
    }

    /// Brings the counters up to date, as must be done before a binding or a window changes.
    #[inline(never)]
    pub fn count_arrivals(&mut self, resources: &mut Resources) {
        if !self.counts_arrivals() {
            return;
        }
        self.arrivals.events = self.nic.events();
        for (&slot, window) in &resources.windows {
            let counts = [0, 1, 2].map(|id| self.nic.notifications(&window.key, id));
            let seen = std::mem::replace(self.arrivals.seen.entry(slot).or_default(), counts);
            let [writes, exchanges, reads] = [0, 1, 2].map(|id| counts[id] - seen[id]);
            let [written, read] = self.arrivals.counters;
            let gains = [
                (written, writes),
                (read, exchanges + reads),
                (window.counter, writes + exchanges),
            ];
            for (counter, gain) in gains {
                counter.filter(|_| gain != 0).inspect(|&it| resources.sinks[it].add(gain));
            }
        }
    }

    pub fn forget_arrivals(&mut self, slot: u16) {
        self.arrivals.seen.remove(&slot);
    }
}
