//! A work queue with its completion queue.
//!
//! The queue holds an operation's memory from its posting until the NIC reports its end, so
//! forgetting about an operation cannot free what the NIC is using.

mod blocking;
mod completion;
mod counter;
mod held;
mod indexed;
mod lending;
mod message;
mod messaging;
mod notifications;
mod offloading;
mod options;
mod post;
mod reap;
mod work;

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrule_abi::{ContextId, Key};
use ferrule_core::{Endpoint, Senders, Visitor};

pub use self::completion::Completion;
pub use self::counter::{CompletionCounter, Count};
pub use self::indexed::entry;
pub(crate) use self::lending::Loan;
pub use self::message::{Claimed, Match, To};
pub use self::options::{PortOptions, QueueOptions};
pub(crate) use self::work::Local;
pub use self::work::{Refused, Work};

use self::held::Held;
use crate::{Domain, Error, Result};

/// What a queue says in a descriptor's token.
mod token {
    pub use ferrule_core::token::{AWAITED, place};
    /// The program did not ask for the completion.
    pub const SILENT: u32 = 1 << 31;
    /// It is a receive from any rank.
    pub const ANY_SOURCE: u32 = 1 << 30;
}

/// A work queue with its completion queue, which reaches every rank. One thread uses it at a time.
///
/// Dropping it waits while its work advances, and sends that have no receives yet go on without
/// it. What it loses it reports on standard error; [`close`](Self::close) returns that instead.
///
/// After 20 s of standstill a drop says what it waits for. It gives up only in a panic, or at that
/// point if all ranks are in one process, where the target may be waiting for this very thread.
///
/// An exit with status 0 waits in the same way, but not for a queue that another thread keeps
/// posting to. In a signal handler that has interrupted a call into Ferrule, an exit may take a few
/// seconds and count as a crash.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let window = job.domain().window(8)?;
/// # let counter = window.remote().at(0);
/// use ferrule::{AtomicOp, Work};
///
/// let mut queue = job.domain().queue()?;
/// // Many operations in flight, and one wait for them all.
/// for _ in 0..1000 {
///     queue.post(Work::atomic(counter, AtomicOp::Sum, 1_u64).more())?;
/// }
/// queue.flush()?;
/// // One operation, which blocks.
/// assert_eq!(queue.get_value::<u64>(counter)?, 1000);
/// # Ok::<(), ferrule::Error>(())
/// ```
pub struct Queue {
    pub(crate) core: Endpoint<Held>,
    /// Completions that were taken from the ring while a call waited for something else.
    ready: VecDeque<ferrule_abi::Completion>,
    /// The id of the last blocking call, and its completion once that has come.
    last_call: u64,
    answered: Option<Completion>,
    /// Signalled operations whose completions the program has not had yet.
    expected: u64,
    any_source_receives: u64,
    /// Held-back work starts when there is this much of it.
    batch: u32,
    /// When the last post that waits for its own bytes began.
    lent_at: Duration,
    counters: u8,
    visitor: Option<Visitor>,
    /// The last window that could not be visited.
    unvisited: Key,
    serial: u64,
    domain: Domain,
}

impl Domain {
    /// A work queue with its completion queue.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_with(QueueOptions::new())
    }

    /// The same, with options.
    pub fn queue_with(&self, options: QueueOptions) -> Result<Queue> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let core = Endpoint::new(&self.core, options.0)?;
        Ok(Queue {
            visitor: core.visitor(),
            unvisited: Key::NONE,
            core,
            ready: VecDeque::new(),
            last_call: 0,
            answered: None,
            any_source_receives: 0,
            expected: 0,
            batch: (options.0.depths()?.0 / 2).clamp(128, 1024),
            lent_at: Duration::ZERO,
            counters: 0,
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            domain: self.clone(),
        })
    }
}

impl Queue {
    /// Its protection domain.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    pub(crate) fn context(&self) -> ContextId {
        self.core.context()
    }

    /// Tells it from every other queue of the process, past ones too.
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// Starts the work that [`Work::more`] has held back, and lets the NIC make progress.
    #[inline(always)]
    pub fn ring(&mut self) {
        self.core.ring();
    }

    /// The oldest completion, if there is one. It never blocks.
    ///
    /// Once a card has failed, what was pending on it completes with
    /// [`Status::DeviceFailed`](crate::Status::DeviceFailed), and so does later work.
    ///
    /// Unsignalled work that holds no memory, such as an inline put, gets no completion if the card
    /// had already taken it: a flush or a counter shows its failure. If the card had just failed it
    /// itself, it may get two.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        if !self.may_take() {
            self.ring();
        }
        loop {
            match self.next_unhidden() {
                Some(entry) => return Some(self.completion(entry)),
                None if self.core.has_failed() && self.fail_unfinished() => {}
                None => return None,
            }
        }
    }

    /// Whether there may be a completion, and nothing to start first.
    #[inline(always)]
    fn may_take(&self) -> bool {
        self.core.unrung() == 0 && (self.core.has_completions(1) || !self.ready.is_empty())
    }

    /// Waits for the oldest completion: polling at first, and then asleep.
    ///
    /// With no signalled work in flight it waits for the rest to finish, and unless some of that
    /// failed the answer is [`Error::NothingPending`].
    #[inline(always)]
    pub fn wait(&mut self) -> Result<Completion> {
        // Where calls run the firmware, one pass ends most waits.
        if !self.may_take() && (self.core.runs_nic() || self.core.unrung() != 0) {
            self.ring();
        }
        loop {
            match self.next_unhidden() {
                Some(entry) => return Ok(self.completion(entry)),
                None => self.await_completion(None)?,
            }
        }
    }

    #[inline(never)]
    fn await_completion(&mut self, timeout: Option<Duration>) -> Result<()> {
        if self.expected == 0 && timeout.is_none() && !self.has_completion() {
            self.drain(None)?;
            return if self.has_completion() { Ok(()) } else { Err(Error::NothingPending) };
        }
        self.wait_until(timeout, self.senders(), |queue| Ok(queue.has_completion().then_some(())))
    }

    /// Waits for the oldest completion, or fails with [`Error::TimedOut`].
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Completion> {
        self.await_completion(Some(timeout)).map(|()| self.take_completion())
    }

    /// Finishes its work and ends it. Returns the first failure of a put, get, atomic or send
    /// whose completion the program has not taken.
    ///
    /// Like [`flush`](Self::flush), it waits for as long as the targets live. Sends that still
    /// have no receives go on without it, as when it is dropped.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
    /// # let peer = window.remote();
    /// queue.post(ferrule::Work::put_value(peer.at(800), 1_u64))?;
    /// assert_eq!(queue.close().unwrap_err().status(), Some(ferrule::Status::RemoteBounds));
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn close(mut self) -> Result<()> {
        self.domain.core.device.check_own()?;
        self.core.close(false, self.ready.drain(..))
    }

    #[inline(always)]
    fn wait_until<T>(
        &mut self,
        timeout: Option<Duration>,
        senders: Senders,
        check: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        Endpoint::wait_until(self, |queue| &mut queue.core, (timeout, senders), check)
    }

    /// Who the next completion may depend on.
    #[inline(always)]
    fn senders(&self) -> Senders {
        if self.any_source_receives == 0 { Senders::None } else { Senders::Anyone }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        ferrule_core::report_loss(self.core.close(true, self.ready.drain(..)));
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Queue(context {})", self.context())
    }
}
