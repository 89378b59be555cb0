//! How a caller waits: polling for all, or asleep while another caller or the standby thread does.

use std::task::{Context, Poll};
use std::{cell::Cell, fmt, pin::Pin, sync::Arc, thread, time::Duration};

use super::{Begun, Bell, Hub, Place, Worker, lock, turn};
use crate::{Completion, Error, Result, Status, Work};

/// A task whose operations are all over at once lets the others run after this many.
const IN_A_ROW: u8 = 64;
/// Idle rounds between two readings of the clock.
const ROUNDS_PER_CLOCK: u32 = 16;
/// The most that one poll of a future moves a model's clock: other tasks may be ready to run.
const MODELLED_STEP: Duration = Duration::from_micros(50);

/// Makes a call's result of its completion.
pub type Finish<T> = fn(&Hub, Completion) -> Result<T>;
/// The error is boxed, since moving this about is much of an operation's time.
type Outcome<T> = Result<T, Box<Error>>;

/// An operation of a [`SharedQueue`](crate::SharedQueue), which is under way whether or not this is
/// polled. `.await` it on any executor, or [`wait`](Self::wait) for it.
///
/// Dropping it withdraws a receive or a wait, and loses no message or notification. Any other
/// operation goes on with its memory, and if it fails the queue's next flush says so.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// use std::time::Duration;
///
/// use ferrule::{Error, Match, SharedOptions, To};
///
/// let queue = job.domain().shared_queue_with(SharedOptions::new().port(0))?;
/// let mut receive = queue.receive(Match::any_rank(), job.domain().buffer(2)?);
/// assert!(matches!(receive.wait_timeout(Duration::from_millis(1)), Err(Error::TimedOut)));
/// queue.send(To::rank(0), b"hi").wait()?;
/// assert_eq!(*receive.wait()?.1, *b"hi");
/// # Ok::<(), ferrule::Error>(())
/// ```
#[must_use = "the operation may fail; `.await` it, or call `wait`"]
pub struct Pending<'a, T> {
    hub: &'a Hub,
    place: Option<Place>,
    finish: Finish<T>,
    result: Option<Outcome<T>>,
    wait: Wait,
}

#[derive(Default)]
struct Wait {
    was_polled: bool,
    is_carrier: bool,
    /// Whether it has polled in vain for so long that it should sleep.
    is_weary: bool,
    idle_rounds: u32,
    idle_since: Duration,
}

impl Hub {
    /// Starts work whose caller waits for its completion.
    #[inline(always)]
    pub fn call<T>(&self, work: Work<'_>, finish: Finish<T>) -> Pending<'_, T> {
        match self.visit(&work) {
            Some(value) => self.pending(Err(self.conclude(finish, work.visited(value))), finish),
            None => self.awaiting(self.begin(work, None).map_err(Error::from), finish),
        }
    }

    #[inline(always)]
    pub fn awaiting<T>(&self, begun: Begun, finish: Finish<T>) -> Pending<'_, T> {
        let over = || self.conclude(finish, Completion::blank());
        self.pending(begun.map_or_else(|it| Err(Err(it.into())), |it| it.ok_or_else(over)), finish)
    }

    #[inline(always)]
    fn pending<T>(&self, state: Result<Place, Outcome<T>>, finish: Finish<T>) -> Pending<'_, T> {
        let (place, result) = (state.as_ref().ok().copied(), state.err());
        Pending { hub: self, place, finish, result, wait: Wait::default() }
    }

    /// A call that a card's failure has ended gets the cause of that.
    #[inline(always)]
    fn conclude<T>(&self, finish: Finish<T>, done: Completion) -> Outcome<T> {
        finish(self, done).map_err(|error| match error.status() {
            Some(Status::DeviceFailed) => Error::standstill(&**self.device.backend()).into(),
            _ => error.into(),
        })
    }
}

impl<T> Pending<'_, T> {
    /// Blocks the thread until the operation is over: polling at first, and then asleep.
    #[inline(always)]
    pub fn wait(mut self) -> Result<T> {
        // Only a copy has its address taken, so that a visit's result can stay in registers.
        if self.place.is_some() { { self }.block(None) } else { self.take() }
    }

    /// The same, or fails with [`Error::TimedOut`]. It can then be waited for again, or dropped.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<T> {
        self.block(self.hub.device.backend().now().checked_add(timeout))
    }

    #[inline(always)]
    fn take(&mut self) -> Result<T> {
        let taken = "this operation's result has been taken; wait for it only once";
        self.result.take().ok_or_else(|| Error::Invalid(taken.into()))?.map_err(|error| *error)
    }

    /// Stops listening, and does `work` unless it has its answer. Takes that if it is there then.
    #[inline(always)]
    fn look(&mut self, work: impl FnOnce(&mut Worker, usize, &mut Wait)) {
        let Some((endpoint, key)) = self.place else { return };
        let _waker = turn(lock(self.hub.endpoint(endpoint)), |worker| {
            let waker = worker.callers.deafen(key);
            if !worker.records[key].is_answered() {
                work(worker, key, &mut self.wait);
            }
            if worker.records[key].is_answered() {
                let (record, hub) = (&mut worker.records[key], self.hub);
                (self.place, self.result) = (None, record.trouble.take().map(Err));
                match (&self.result, record.is_over()) {
                    (None, _) => self.result = Some(hub.conclude(self.finish, worker.take(key))),
                    (_, true) => drop(worker.take(key)),
                    (_, false) => worker.go(hub, key),
                }
            }
            waker
        });
    }

    /// Runs the NIC and the worker once. An error ends the wait, and not the operation.
    #[inline(always)]
    fn round(&mut self, deadline: Option<Duration>, may_yield: bool) -> Result<()> {
        let (hub, backend, rounds) = (self.hub, self.hub.device.backend(), self.wait.idle_rounds);
        let (mut is_busy, mut is_crowded) = (false, false);
        let mut paused = if hub.is_modelled { Ok(()) } else { backend.pause(rounds, None) };
        self.look(|worker, key, wait| {
            (is_busy, is_crowded) = (worker.attend(hub), worker.unfinished > 1);
            wait.is_carrier = worker.callers.carries(key);
        });
        let Some(wait) = self.place.map(|_| &mut self.wait) else { return Ok(()) };
        // It may be waiting for a barrier, or for work on another endpoint.
        let serves_all = hub.is_modelled || (hub.opened() > 1 && !is_busy && wait.is_carrier);
        let (did_more, alarm) = if serves_all { hub.serve() } else { (false, None) };
        wait.idle_rounds = rounds.saturating_add(1);
        if (is_busy || did_more) && (wait.is_carrier || hub.is_modelled || paused.is_err()) {
            (wait.idle_rounds, paused) = (0, Ok(()));
        } else if hub.is_modelled {
            paused = backend.pause(rounds, deadline.into_iter().chain(alarm).min());
        } else if rounds == ROUNDS_PER_CLOCK {
            wait.idle_since = backend.now();
        } else if rounds != 0 && rounds.is_multiple_of(ROUNDS_PER_CLOCK) {
            let spin = hub.options.queue.0.spin.unwrap_or_else(|| backend.spin_time());
            wait.is_weary = backend.now() - wait.idle_since >= spin;
        }
        // The others that wait may need this very core.
        (may_yield && is_crowded && !is_busy).then(thread::yield_now);
        paused.map_err(|_| Error::standstill(&**backend))
    }

    fn block(&mut self, deadline: Option<Duration>) -> Result<T> {
        self.hub.device.check_own()?;
        let mut is_in_crowd = false;
        self.look(|worker, _, _| is_in_crowd = worker.deferred != 0 && worker.unfinished > 2);
        // The other threads fill a batch meanwhile, and one doorbell serves all.
        is_in_crowd.then(thread::yield_now);
        while self.place.is_some() {
            let left = deadline.map(|it| it.saturating_sub(self.hub.device.backend().now()));
            let outcome = match left {
                Some(Duration::ZERO) => self.hub.progress().and(Err(Error::TimedOut)),
                _ if !self.wait.is_weary => self.round(deadline, true),
                _ => {
                    let bell = Arc::new(Bell(thread::current(), None)).into();
                    self.look(|worker, key, _| worker.callers.rest(key, bell));
                    self.place.inspect(|_| left.map_or_else(thread::park, thread::park_timeout));
                    continue;
                }
            };
            if let Err(error) = outcome {
                self.look(|worker, key, _| worker.leave(key));
                self.place.map_or(Ok(()), |_| Err(error))?;
            }
        }
        self.take()
    }
}

impl<T> Unpin for Pending<'_, T> {}

/// A future that carries asks to be polled again, so other tasks fill a batch between its passes.
impl<T> Future for Pending<'_, T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        thread_local!(static BEGUN: Cell<u8> = const { Cell::new(0) });
        let (hub, was_carrier) = (self.hub, self.wait.is_carrier);
        // Only once, or its task could starve.
        let is_new = !std::mem::replace(&mut self.wait.was_polled, true);
        let yields = is_new && BEGUN.replace((BEGUN.get() + 1) % IN_A_ROW) == IN_A_ROW - 1;
        if self.place.is_some() && !yields {
            hub.device.check_own()?;
            // A pause with an end cannot deadlock, and the worker answers if the device has failed.
            let step = || hub.is_modelled.then(|| hub.device.backend().now() + MODELLED_STEP);
            was_carrier.then(|| self.round(step(), false));
            self.look(|Worker { callers, .. }, key, wait| {
                // On a model, no standby thread steps in for a carrier that is not polled again.
                callers.carrier.take_if(|_| hub.is_modelled && !was_carrier);
                wait.is_carrier = !wait.is_weary && callers.carries(key);
                if wait.is_weary {
                    callers.rest(key, context.waker().clone());
                } else if !wait.is_carrier {
                    callers.follow(key, context.waker().clone());
                }
            });
        }
        if self.place.is_none() && !yields {
            return Poll::Ready(self.take());
        }
        (yields || self.wait.is_carrier).then(|| context.waker().wake_by_ref());
        Poll::Pending
    }
}

impl<T> Drop for Pending<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((endpoint, key)) = self.place.filter(|_| !self.hub.device.is_inherited()) {
            let leave = |it: &mut Worker| (it.callers.deafen(key), it.go(self.hub, key));
            turn(lock(self.hub.endpoint(endpoint)), leave);
        }
    }
}

impl<T> fmt::Debug for Pending<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Pending")
    }
}
