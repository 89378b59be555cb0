//! An endpoint's waits, and what ends one that could otherwise last for ever.

use std::time::Duration;

use ferrule_abi::message::Pressure;

use super::Endpoint;
use crate::process::say;
use crate::wait::Wait;
use crate::{Error, Rank, Result};

/// How long a wait goes on after a rank is lost. What it waits for may come from another.
const GRACE: Duration = Duration::from_millis(250);

/// A port's default patience with its own cap, and with a receiver's.
const CAPPED_PATIENCE: Duration = Duration::from_secs(10);
pub(super) const HELD_BACK_PATIENCE: Duration = Duration::from_secs(300);

/// While messages are held back: the context's events, and since when they have been that.
pub(super) struct Stuck {
    events: u32,
    since: Duration,
    is_announced: bool,
}

/// Who must act for a wait to end, where the NIC cannot know and so will report no failure.
#[derive(Clone, Copy)]
pub enum Senders {
    /// Nobody that the NIC does not know of.
    None,
    /// Whichever rank.
    Anyone,
    /// This one.
    Only(Rank),
}

/// A rank whose loss may mean that a wait never ends.
#[derive(Clone, Copy)]
pub struct Loss {
    rank: Rank,
    /// When the wait is given up, unless the queue's work has advanced from `moves` by then.
    until: Duration,
    moves: u32,
}

/// One wait.
struct Vigil {
    wait: Wait,
    senders: Senders,
    lost: Option<Loss>,
}

impl<T> Endpoint<T> {
    /// Polls at first and then sleeps, until `check` finds something. It is given the `front`, which
    /// has this endpoint.
    #[inline(always)]
    pub fn wait_until<F, R>(
        front: &mut F,
        endpoint: impl Fn(&mut F) -> &mut Self,
        (timeout, senders): (Option<Duration>, Senders),
        mut check: impl FnMut(&mut F) -> Result<Option<R>>,
    ) -> Result<R> {
        let _wait = endpoint(front).tracer.as_ref().and_then(|tracer| tracer.begin_wait());
        if endpoint(front).unrung() != 0 {
            endpoint(front).ring();
        }
        let (mut vigil, mut may_have_come) = (None, endpoint(front).runs_nic);
        loop {
            if let Some(found) = check(front)? {
                return Ok(found);
            }
            let this = endpoint(front);
            if std::mem::take(&mut may_have_come) {
                this.ring();
            } else {
                let begin = || Vigil { wait: Wait::new(timeout, this.spin), senders, lost: None };
                let vigil = vigil.get_or_insert_with(begin);
                this.pause(vigil)?;
            }
        }
    }

    /// Makes [`fd`](Self::fd) readable at its next completion, count or notification, or once
    /// the device fails.
    pub fn arm(&mut self) -> Result<()> {
        let watched = self.backend().interrupt_at_fault();
        watched.map_err(|cause| Error::system("watch the card", cause, "check `ulimit -u`"))?;
        self.rings.ring();
        loop {
            let seen = self.events();
            self.interrupt_after(seen);
            // Not sleeping at all still hands the NIC over, and clears the descriptor.
            let slept = self.backend().sleep(self.rings.context, Some(Duration::ZERO));
            slept.map_err(|_| Error::standstill(&**self.backend()))?;
            if self.events() == seen {
                return Ok(());
            }
        }
    }

    /// Changes with every completion, notification and departure.
    #[inline]
    pub fn events(&self) -> u32 {
        self.rings.progress().events
    }

    /// Asks for one interrupt as soon as that differs from `events`.
    pub fn interrupt_after(&mut self, events: u32) {
        self.rings.arm(events);
    }

    /// Makes the next wait for senders fail for a crash that an earlier one has reported.
    pub fn recall_crashes(&mut self) {
        self.crashes_reported = 0;
    }

    /// For a front that waits in its own way: fails as a wait would by now, or says when to ask
    /// again. `lost` is kept from call to call.
    #[inline]
    pub fn look_out(
        &mut self,
        senders: Senders,
        lost: &mut Option<Loss>,
    ) -> Result<Option<Duration>> {
        match senders {
            Senders::None => *lost = None,
            _ => self.watch_for_loss(senders, lost),
        }
        let stuck_until = self.stuck_until();
        if lost.is_none() && stuck_until.is_none() {
            return Ok(None);
        }
        let now = self.backend().now();
        self.check_patience(stuck_until, now)?;
        if let Some(loss) = lost.take_if(|loss| now >= loss.until && self.moves() == loss.moves) {
            return Err(self.report(loss));
        }
        Ok(stuck_until.into_iter().chain(lost.map(|loss| loss.until)).min())
    }

    fn report(&mut self, loss: Loss) -> Error {
        self.crashes_reported = self.domain.device.health().crashes;
        Error::rank_lost(loss.rank)
    }

    #[inline(never)]
    fn pause(&mut self, vigil: &mut Vigil) -> Result<()> {
        let alarm = self.look_out(vigil.senders, &mut vigil.lost)?;
        match (vigil.wait.pause(&mut self.rings, alarm), vigil.lost) {
            (Err(Error::TimedOut), Some(loss)) => Err(self.report(loss)),
            (paused, _) => paused,
        }
    }

    /// Notes a loss, or grants more time while a long message is still coming in.
    #[inline(always)]
    fn watch_for_loss(&self, senders: Senders, lost: &mut Option<Loss>) {
        let Some(rank) = lost.map(|loss| loss.rank).or_else(|| self.lost_sender(senders)) else {
            return;
        };
        let now = self.rings.backend().now();
        if lost.is_none_or(|loss| now >= loss.until && self.moves() != loss.moves) {
            *lost = Some(Loss { rank, until: now + GRACE, moves: self.moves() });
        }
    }

    fn check_patience(&mut self, until: Option<Duration>, now: Duration) -> Result<()> {
        let Some(port) = self.port.filter(|_| until.is_some_and(|until| now >= until)) else {
            return Ok(());
        };
        let is_capped = self.rings.pressure().contains(Pressure::CAPPED);
        if let Some(stuck) = self.stuck.as_mut().filter(|stuck| !stuck.is_announced)
            && port.patience.is_none()
            && !is_capped
        {
            stuck.is_announced = true;
            say(format_args!(
                "a receiver has held back this rank's messages for {CAPPED_PATIENCE:?}: its port is \
                 not open, or is at its cap; the wait fails after {HELD_BACK_PATIENCE:?}"
            ));
            return Ok(());
        }
        self.stuck = None;
        let cap = port.limits(&self.domain.device).1;
        Err(match is_capped {
            true => Error::capped(cap, port.patience.unwrap_or(CAPPED_PATIENCE)),
            false => Error::held_back(port.patience.unwrap_or(HELD_BACK_PATIENCE)),
        })
    }

    /// While messages are held back and nothing happens on the queue: when to say so, or to fail.
    #[inline(always)]
    fn stuck_until(&mut self) -> Option<Duration> {
        let (patience, pressure) = (self.port.as_ref()?.patience, self.rings.pressure());
        if !pressure.intersects(Pressure::CAPPED | Pressure::HELD_BACK) {
            return None;
        }
        let (events, backend) = (self.rings.progress().events, self.rings.backend());
        self.stuck.take_if(|stuck| stuck.events != events);
        let stuck = (self.stuck).get_or_insert_with(|| Stuck {
            events,
            since: backend.now(),
            is_announced: false,
        });
        let waits_on = stuck.is_announced && !pressure.contains(Pressure::CAPPED);
        let default = if waits_on { HELD_BACK_PATIENCE } else { CAPPED_PATIENCE };
        stuck.since.checked_add(patience.unwrap_or(default))
    }

    #[inline(always)]
    fn lost_sender(&self, senders: Senders) -> Option<Rank> {
        let (device, own) = (&self.domain.device, self.domain.device.identity());
        let crashed =
            || Some(device.health()).filter(|health| health.crashes != self.crashes_reported);
        let left = || {
            let mut others = (0..own.peers).filter(|&rank| rank != own.rank);
            others.clone().next().filter(|_| !others.any(|rank| device.is_reachable(rank)))
        };
        match senders {
            Senders::None => None,
            Senders::Anyone => crashed().map(|health| health.last_crashed).or_else(left),
            Senders::Only(rank) => crashed()
                .map(|health| health.last_crashed)
                .or(Some(rank).filter(|&rank| !device.is_reachable(rank))),
        }
    }
}
