//! Which peers each endpoint has. One that its callers often wait for gives every other peer to an
//! endpoint that has none. One whose rate falls to a quarter of that gives all back to the first.

use std::time::Duration;

use super::Hub;

/// An endpoint's operations between two decisions.
const PERIOD: u32 = 2048;
/// An operation counts as having waited for a modelled processor if so many are ahead.
const LONG_LINE: usize = 4;

/// What an endpoint has done in this period.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    operations: u32,
    pub waited: u32,
    /// Answers that have taken longer than a change of threads does.
    pub slow_answers: u32,
    /// A bit for each route that it has served.
    routes: [u64; 4],
    since: Duration,
    /// While a modelled processor has work: when it began the next operation.
    pub working_since: Option<Duration>,
}

impl Gauge {
    #[inline(always)]
    pub fn count(&mut self, route: u8, ahead: usize) {
        self.operations += 1;
        self.waited += u32::from(ahead >= LONG_LINE);
        self.routes[usize::from(route / 64)] |= 1 << (route % 64);
    }

    /// Whether a thread that waits should give its core to others. A few may just have lost theirs.
    pub fn is_slow(&self) -> bool {
        self.slow_answers >= 16
    }

    /// Whether the next operation may start. If a modelled processor is still at it, sets `alarm`.
    pub fn spend(&mut self, hub: &Hub, alarm: &mut Option<Duration>) -> bool {
        let cost = hub.options.modelled_cost;
        let Some(now) = (!cost.is_zero()).then(|| hub.device.backend().now()) else { return true };
        let done = *self.working_since.get_or_insert(now) + cost;
        *if done > now { alarm } else { &mut self.working_since } = Some(done);
        done <= now
    }

    #[inline(always)]
    pub fn end_period(&mut self, hub: &Hub) -> Option<Box<Self>> {
        let is_due = self.operations >= if hub.options.is_restless { 5 } else { PERIOD };
        let since = is_due.then(|| hub.device.backend().now())?;
        let next = Self { since, working_since: self.working_since, ..Self::default() };
        Some(std::mem::replace(self, next).into())
    }
}

impl Hub {
    pub fn rebalance(&self, index: usize, gauge: &Gauge) {
        let Some(mut balance) = self.balance.try_lock() else { return };
        let (most, crowded_period) = &mut *balance;
        let period = self.device.backend().now() - gauge.since;
        let is_crowded = gauge.waited >= PERIOD / 3;
        let on = |index| (0..=u8::MAX).filter(move |&route| self.order.home(route) == index);
        let is_used = |route: &u8| gauge.routes[usize::from(route / 64)] >> (route % 64) & 1 != 0;
        let (used, unused): (Vec<_>, Vec<_>) = on(index).partition(is_used);
        let free = || (1..*most).find(|&index| on(index).next().is_none());
        let (routes, to) = match (is_crowded && used.len() > 1).then(free).flatten() {
            _ if self.options.is_restless => (used, (index + 1) % *most),
            // A barrier would make all wait for a peer that may have stopped answering.
            _ if !unused.iter().all(|&route| self.order.is_clear(route.into())) => return,
            Some(free) => (used.into_iter().skip(1).step_by(2).collect(), free),
            _ if is_crowded || index == 0 || period / 4 <= *crowded_period => return,
            _ => ([used, unused].concat(), 0),
        };
        *crowded_period = if to == 0 { *crowded_period } else { period };
        match to < self.opened() || self.open().is_ok() {
            true => self.barrier(&routes, to),
            false => *most = to,
        }
    }
}
