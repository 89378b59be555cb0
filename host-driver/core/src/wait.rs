//! How a host waits for its NIC: it polls for a while, and then sleeps until an interrupt.

use std::time::Duration;

use crate::rings::Rings;
use crate::{Error, Result};

/// Rounds of polling between two readings of a clock that nobody has set a time by.
const ROUNDS_PER_CLOCK: u32 = 64;

/// One wait. Its user checks a condition, and calls `pause` each time that it does not hold yet.
pub(crate) struct Wait {
    timeout: Option<Duration>,
    spin: Option<Duration>,
    /// Rounds since the wait began, or was last seen to do the NIC's work.
    round: u32,
    /// When the wait began, or the clock was first read.
    start: Option<Duration>,
    /// When it was last seen to do the NIC's work.
    served: Duration,
    /// Once polling is over: the context's events from before the last check.
    seen: Option<u32>,
}

impl Wait {
    /// `spin` overrides the device's own time for polling.
    #[inline(always)]
    pub fn new(timeout: Option<Duration>, spin: Option<Duration>) -> Self {
        Self { timeout, spin, round: 0, start: None, served: Duration::ZERO, seen: None }
    }

    /// Returns no later than `alarm` on the device's clock.
    #[inline(always)]
    pub fn pause(&mut self, rings: &mut Rings, alarm: Option<Duration>) -> Result<()> {
        let round = self.round;
        self.round = round.wrapping_add(1);
        let untimed =
            alarm.is_none() && self.timeout.is_none() && self.spin.is_none() && self.seen.is_none();
        if untimed && !self.round.is_multiple_of(ROUNDS_PER_CLOCK) {
            return rings
                .backend()
                .pause(round, None)
                .map_err(|_| Error::standstill(&**rings.backend()));
        }
        self.pause_by_the_clock(rings, round, alarm)
    }

    fn pause_by_the_clock(
        &mut self,
        rings: &mut Rings,
        round: u32,
        alarm: Option<Duration>,
    ) -> Result<()> {
        let now = rings.backend().now();
        let start = *self.start.get_or_insert(now);
        let deadline = self.timeout.and_then(|timeout| start.checked_add(timeout));
        if round != 0 && deadline.is_some_and(|deadline| now >= deadline) {
            return Err(Error::TimedOut);
        }
        let deadline = deadline.into_iter().chain(alarm).min();
        if let Some(seen) = self.seen {
            rings.arm(seen);
            let slept = rings.backend().sleep(rings.context, deadline);
            slept.map_err(|_| Error::standstill(&**rings.backend()))?;
        } else {
            let spin_end = self.spin.and_then(|spin| start.checked_add(spin));
            let paused = rings.backend().pause(round, deadline.into_iter().chain(spin_end).min());
            paused.map_err(|_| Error::standstill(&**rings.backend()))?;
            if self.spin.is_none() && rings.backend().was_served() {
                // A peer is using this NIC, and would wait for every yield of our core.
                (self.served, self.round) = (now, 1);
            }
            let idle = now - start.max(self.served);
            if idle < self.spin.unwrap_or_else(|| rings.backend().spin_time()) {
                return Ok(());
            }
        }
        self.seen = Some(rings.progress().events);
        Ok(())
    }
}
