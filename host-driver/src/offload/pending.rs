//! How a caller waits: polling for all, or asleep while another caller or the standby thread does.

use std::task::{Context, Poll};
use std::{cell::Cell, fmt, mem::replace, pin::Pin, sync::Arc, thread, time::Duration};

use super::{Begun, Bell, Hub, Line, Outcome, Place, Stage, Worker, turn};
use crate::{Completion, Error, Remote, Result, Status, Work};

/// A task whose operations are all over at once lets the others run after this many.
const IN_A_ROW: u8 = 64;
/// Rounds after which a caller no longer waits for company.
const PATIENT_ROUNDS: u32 = 2;
/// Idle rounds between two readings of the clock.
const ROUNDS_PER_CLOCK: u32 = 8;
/// About what it takes to change threads.
const SLOW: Duration = Duration::from_micros(2);
/// The most that one poll of a future moves a model's clock: other tasks may be ready to run.
const MODELLED_STEP: Duration = Duration::from_micros(50);

/// Makes a call's result of its completion.
pub type Finish<T> = fn(&Hub, &mut Completion) -> Result<T>;

/// An operation of a [`SharedQueue`](crate::SharedQueue), which is under way whether or not this is
/// polled. `.await` it on any executor, or [`wait`](Self::wait) for it.
///
/// Dropping it withdraws a receive or a wait, and loses no message or notification. Any other
/// operation goes on with its memory, and if it fails the queue's next flush says so.
///
/// A dropped receive's message goes to the oldest matching receive that has none yet, but never to
/// a multi-receive. Later receives wait until that is settled, which for a long message means until
/// it has arrived. Dropping a receive of a claimed message discards the message.
///
/// If it is no longer polled, or is leaked, a thread of the driver steps in after about 2 ms. On a
/// model there is no such thread, and only a blocking wait can end in a deadlock error.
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
    is_slow: bool,
    /// Whether it has polled in vain for so long that it should sleep.
    is_weary: bool,
    idle_rounds: u32,
    /// In nanoseconds, since a `Duration` would make each move of a `Pending` a slow one.
    idle_since: u64,
}

impl Hub {
    /// Starts work whose caller waits for its completion.
    pub fn call<T>(&self, work: Work<'_>, finish: Finish<T>) -> Pending<'_, T> {
        self.start(work, finish, false)
    }

    /// The same for work on one `E`.
    #[inline(always)]
    pub fn call_at<E, T>(&self, at: Remote, work: Work<'_>, finish: Finish<T>) -> Pending<'_, T> {
        self.start(work, finish, (size_of::<E>(), align_of::<E>()) == (8, 8) && at.has_word())
    }

    #[inline(always)]
    fn start<T>(&self, mut work: Work<'_>, finish: Finish<T>, is_word: bool) -> Pending<'_, T> {
        match self.visit(&work) {
            Some(it) => self.pending(Err(self.conclude(finish, &mut work.visited(it))), finish),
            None => self.awaiting(self.submit(&mut work, is_word), finish),
        }
    }

    #[inline(always)]
    pub fn awaiting<T>(&self, begun: Begun, finish: Finish<T>) -> Pending<'_, T> {
        let over = || self.conclude(finish, &mut Completion::blank());
        self.pending(begun.map_or_else(|it| Err(Err(it)), |it| it.ok_or_else(over)), finish)
    }

    #[inline(always)]
    fn pending<T>(&self, state: Result<Place, Outcome<T>>, finish: Finish<T>) -> Pending<'_, T> {
        let (place, result) = (state.as_ref().ok().copied(), state.err());
        Pending { hub: self, place, finish, result, wait: Wait::default() }
    }

    /// A call that a card's failure has ended gets the cause of that.
    #[inline(always)]
    fn conclude<T>(&self, finish: Finish<T>, done: &mut Completion) -> Outcome<T> {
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
        let Some((endpoint, key)) = self.place.map(Place::parts) else { return };
        let _waker = turn(self.hub.endpoint(endpoint).lock(), |worker| {
            let waker = worker.callers.deafen(key);
            if !worker.records[key].is_answered() {
                work(worker, key, &mut self.wait);
            }
            if worker.records[key].is_answered() {
                let (record, hub) = (&mut worker.records[key], self.hub);
                let (is_over, trouble) = (record.is_over(), record.trouble.take_if(|_| true));
                let finish = |done: &mut _| hub.conclude(self.finish, done);
                self.result = Some(match (trouble, &mut record.stage) {
                    (Some(trouble), _) => Err(trouble),
                    (None, Stage::Over(done)) => finish(done),
                    (None, _) => finish(&mut Completion::blank()),
                });
                let is_given_up = !is_over && matches!(self.result, Some(Err(_)));
                if is_given_up {
                    worker.go(hub, key)
                } else {
                    worker.release(hub, key)
                }
                self.place = None;
            }
            waker
        });
    }

    /// Runs the NIC and the worker once. An error ends the wait, and not the operation.
    #[inline(always)]
    fn round(&mut self, deadline: Option<Duration>, may_yield: bool) -> Result<()> {
        let (hub, backend, rounds) = (self.hub, self.hub.device.backend(), self.wait.idle_rounds);
        let (mut is_busy, mut gives_way, mut waited) = (false, false, Duration::ZERO);
        if rounds == ROUNDS_PER_CLOCK {
            self.wait.idle_since = backend.now().as_nanos() as u64;
        } else if rounds != 0 && rounds.is_multiple_of(ROUNDS_PER_CLOCK) && !hub.is_modelled {
            waited = backend.now() - Duration::from_nanos(self.wait.idle_since);
            self.wait.is_weary = waited >= hub.options.queue.0.spin.unwrap_or(backend.spin_time());
        }
        let mut paused = if hub.is_modelled { Ok(()) } else { backend.pause(rounds, None) };
        self.look(|worker, key, wait| {
            let (callers, may_yield) = (worker.records.len() as u32, may_yield && !hub.is_modelled);
            wait.is_carrier = worker.callers.carries(key);
            let is_late = waited >= SLOW && !replace(&mut wait.is_slow, true);
            // A receive may wait for any time, however quick the link is.
            let is_slow_link = is_late && matches!(worker.records[key].line, Line::Route(_));
            worker.gauge.slow_answers += u32::from(is_slow_link);
            gives_way = may_yield && callers > 1 && (wait.is_slow || worker.gauge.is_slow());
            (may_yield && callers == 1 && !worker.gauge.is_slow()).then(|| worker.queue.linger());
            // Threads that have been answered will soon post again, and one doorbell serves all.
            let expects_more = gives_way && callers - worker.unfinished > worker.deferred;
            is_busy = worker.attend(hub, !expects_more || rounds >= PATIENT_ROUNDS);
        });
        let Some(wait) = self.place.map(|_| &mut self.wait) else { return Ok(()) };
        // It may be waiting for a barrier, or for work on another endpoint.
        let serves_all = hub.is_modelled || (hub.opened() > 1 && !is_busy && wait.is_carrier);
        let (did_more, alarm) = if serves_all { hub.serve() } else { (false, None) };
        wait.idle_rounds = rounds.saturating_add(1);
        if (is_busy || did_more) && (wait.is_carrier || hub.is_modelled || paused.is_err()) {
            (wait.idle_rounds, wait.is_weary, paused) = (0, false, Ok(()));
        } else if hub.is_modelled {
            paused = backend.pause(rounds, deadline.into_iter().chain(alarm).min());
        }
        gives_way.then(thread::yield_now);
        paused.map_err(|_| Error::standstill(&**backend))
    }

    fn block(&mut self, deadline: Option<Duration>) -> Result<T> {
        let (hub, mut is_in_crowd) = (self.hub, false);
        hub.device.check_own()?;
        self.look(|worker, _, _| is_in_crowd = worker.deferred != 0 && worker.gauge.is_slow());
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
                self.look(|worker, key, _| worker.leave(hub, key));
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
        let is_new = !replace(&mut self.wait.was_polled, true);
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
        if let Some(place) = self.place.filter(|_| !self.hub.device.is_inherited()) {
            let (endpoint, key) = place.parts();
            let leave = |it: &mut Worker| (it.callers.deafen(key), it.go(self.hub, key));
            turn(self.hub.endpoint(endpoint).lock(), leave);
        }
    }
}

impl<T> fmt::Debug for Pending<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Pending")
    }
}
