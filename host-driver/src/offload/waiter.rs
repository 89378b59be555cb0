//! How a caller waits: as the carrier of its endpoint's worker, or asleep while another is.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::hub::{Endpoint, Hub};
use super::request::{Answer, Request, Slot};
use super::stray::Landing;
use super::watch::Watch;
use super::worker::Outcome;
use crate::{Error, Result};

/// A thread that follows gives way this often before it sleeps, which costs two system calls.
const YIELDS: u32 = 8;
/// Idle rounds between two readings of the clock.
const ROUNDS_PER_CLOCK: u32 = 16;
/// The most that one poll of a future moves a model's clock: other tasks may be ready to run.
const MODELLED_STEP: Duration = Duration::from_micros(50);

/// What must be put right if the caller goes without its answer.
pub enum Undo {
    Nothing,
    Receive(Arc<Landing>),
    Watch(Arc<Watch>),
}

pub struct Waiter<'a> {
    pub hub: &'a Hub,
    endpoint: &'a Endpoint,
    slot: Arc<Slot>,
    /// `None` once it has its answer.
    undo: Option<Undo>,
    idle_rounds: u32,
    idle_since: Option<Duration>,
    has_rested: bool,
    was_polled: bool,
    was_carrier: bool,
}

impl<'a> Waiter<'a> {
    #[inline]
    pub fn new(hub: &'a Hub, endpoint: &'a Endpoint, slot: Arc<Slot>, undo: Undo) -> Self {
        Self {
            hub,
            endpoint,
            slot,
            undo: Some(undo),
            idle_rounds: 0,
            idle_since: None,
            has_rested: false,
            was_polled: false,
            was_carrier: false,
        }
    }

    #[inline]
    fn take_answer(&mut self) -> Option<Answer> {
        let answer = self.slot.take_answer()?;
        self.undo = None;
        self.leave();
        Some(answer)
    }

    #[inline]
    fn leave(&self) {
        if self.endpoint.station.leave(&self.slot) {
            self.hub.serve(self.endpoint);
        }
    }

    /// A future that carries asks to be polled again, so the executor's other tasks run between
    /// two turns, and fill the next batch.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Answer> {
        self.hub.domain.device().0.check_own()?;
        let station = &self.endpoint.station;
        let is_new = !std::mem::replace(&mut self.was_polled, true);
        if self.hub.is_modelled && !self.was_carrier && !is_new {
            // No standby thread would step in for a carrier that is not polled again.
            station.seize_seat(&self.slot);
        }
        loop {
            if let Some(answer) = self.take_answer() {
                return Poll::Ready(answer);
            }
            if self.hub.is_modelled && is_new {
                station.seize_seat(&self.slot);
            }
            self.was_carrier = station.take_seat(&self.slot, self.has_rested);
            if self.was_carrier {
                break;
            }
            if station.follow(&self.slot, waker) {
                return Poll::Pending;
            }
        }
        if !is_new {
            let step = self.hub.is_modelled.then(|| self.hub.backend().now() + MODELLED_STEP);
            // A pause with an end cannot deadlock, and the worker answers if the device has failed.
            let _ = self.carry(step);
            if let Some(answer) = self.take_answer() {
                return Poll::Ready(answer);
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    }

    /// The outer error ends the wait, and not the operation.
    pub fn block(&mut self, timeout: Option<Duration>) -> Result<Answer> {
        self.hub.domain.device().0.check_own()?;
        let (backend, station) = (self.hub.backend(), &self.endpoint.station);
        let deadline = timeout.and_then(|timeout| backend.now().checked_add(timeout));
        let (mut yields, mut ended) = (0, None);
        loop {
            if let Some(answer) = self.take_answer() {
                return Ok(answer);
            }
            if let Some(error) = ended {
                self.slot.stop_listening();
                self.leave();
                return Err(error);
            }
            let left = deadline.map(|deadline| deadline.saturating_sub(backend.now()));
            if left == Some(Duration::ZERO) {
                self.hub.progress();
                ended = Some(Error::TimedOut);
            } else if self.hub.is_modelled || station.take_seat(&self.slot, self.has_rested) {
                match self.carry(deadline) {
                    // Those that it serves may need this very core.
                    Ok(outcome) if outcome.is_crowded && !outcome.is_busy => thread::yield_now(),
                    Ok(_) => {}
                    Err(error) => ended = Some(error),
                }
            } else if yields < YIELDS && !self.has_rested {
                // The first lets other threads add to the batch. After that, the carrier may be
                // a task that this thread keeps from running.
                if yields != 0 {
                    backend.progress();
                    self.hub.serve(self.endpoint);
                }
                yields += 1;
                thread::yield_now();
            } else if station.follow(&self.slot, &unparker()) {
                left.map_or_else(thread::park, thread::park_timeout);
            }
        }
    }

    /// One turn of the worker, and a pause if that is idle. Rests if it has long been so.
    fn carry(&mut self, deadline: Option<Duration>) -> Result<Outcome> {
        let (hub, backend) = (self.hub, self.hub.backend());
        let mut outcome = hub.serve_around(self.endpoint);
        let mut paused = Ok(());
        if !outcome.is_busy {
            let until = deadline.into_iter().chain(outcome.alarm).min();
            paused = backend.pause(self.idle_rounds, until).map_err(|_| hub.standstill());
            outcome = hub.serve_around(self.endpoint);
        }
        if outcome.is_busy {
            (self.idle_rounds, self.idle_since) = (0, None);
            return Ok(outcome);
        }
        self.idle_rounds = self.idle_rounds.wrapping_add(1);
        if !hub.is_modelled && self.idle_rounds.is_multiple_of(ROUNDS_PER_CLOCK) {
            let now = backend.now();
            if now - *self.idle_since.get_or_insert(now) >= hub.spin {
                self.has_rested = true;
                self.endpoint.station.rest(&self.slot);
                self.endpoint.standby.relieve_callers(hub, self.endpoint);
            }
        }
        paused.map(|()| outcome)
    }

    #[cold]
    fn abandon(&mut self, undo: Undo) {
        let (hub, answer) = (self.hub, self.slot.abandon());
        let request = match (undo, answer) {
            (Undo::Receive(_), None) => Some(Request::Withdraw(Arc::clone(&self.slot))),
            (Undo::Receive(landing), Some(Ok(completion))) => {
                landing.salvage(completion).map(|stray| Request::Return(Box::new(stray)))
            }
            (Undo::Watch(watch), answer) => {
                if let Some(Ok(taken)) = answer {
                    watch.give_back(&hub.ledger, taken);
                }
                Some(Request::Unwatch(watch, Arc::clone(&self.slot)))
            }
            _ => None,
        };
        self.leave();
        request.into_iter().for_each(|request| drop(hub.ask(request)));
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(undo) = self.undo.take()
            && !self.hub.domain.device().0.is_inherited()
        {
            self.abandon(undo);
        }
    }
}

pub fn unparker() -> Waker {
    struct Unparker(Thread);

    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unparker(thread::current())).into()
}
