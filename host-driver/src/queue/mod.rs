//! A work queue with its completion queue.
//!
//! The queue holds an operation's memory from its posting until the NIC reports its end, so
//! forgetting about an operation cannot free what the NIC is using.

mod blocking;
mod completion;
mod counter;
mod notifications;
mod options;
mod post;
mod staging;
mod work;

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrule_abi::{CommandCode, ContextId, Flags, Status};
use slab::Slab;

pub use self::completion::Completion;
pub use self::counter::{CompletionCounter, Count};
pub use self::options::QueueOptions;
pub use self::work::{Refused, Work};

use self::staging::Staging;
use crate::memory::Pieces;
use crate::rings::Rings;
use crate::wait::Wait;
use crate::{Buffer, Domain, Error, Result};

/// How long a queue that is dropped waits for its work to finish.
const LINGER: Duration = Duration::from_secs(2);

/// A descriptor's token: one more than its place in `Queue::held`, or zero, under these bits.
mod token {
    /// The program did not ask for the completion.
    pub const SILENT: u32 = 1 << 31;
    /// A blocking call waits for it.
    pub const BLOCKING: u32 = 1 << 30;
    pub const PLACE: u32 = BLOCKING - 1;
}

/// What an operation in flight keeps alive.
enum Held {
    /// The program's own memory.
    Pieces(Pieces),
    /// A copy of its data.
    Staged(Buffer),
    /// The arguments of a scalar atomic, which its old value replaces.
    Arguments(Buffer),
}

/// A work queue with its completion queue, which reaches every rank. One thread uses it at a time.
///
/// Dropping it lets posted work finish, for up to two seconds, and abandons the rest.
pub struct Queue {
    rings: Rings,
    /// Completions that were taken from the ring while a call waited for something else.
    ready: VecDeque<Completion>,
    blocking_calls: u64,
    /// Signalled operations whose completions are not out of the ring yet.
    expected: u64,
    /// Whether anything has been posted since the last full flush.
    unflushed: bool,
    held: Slab<Held>,
    staging: Staging,
    spin: Option<Duration>,
    counters: u8,
    /// The crashes that a wait for notifications has reported.
    crashes_reported: u32,
    serial: u64,
    domain: Domain,
}

impl Queue {
    pub(crate) fn new(domain: &Domain, options: QueueOptions) -> Result<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (work_depth, completion_depth) = options.depths()?;
        let staging = Staging::new(domain, work_depth as usize)?;
        let device = domain.device();
        let mut admin = device.admin();
        Error::check_limit("queues", admin.contexts.len(), device.info().queues as usize)?;
        let context = admin.contexts.vacant_key() as ContextId;
        let rings = Rings::new(device.backend(), context, work_depth, completion_depth)?;
        admin.run(CommandCode::CreateContext, rings.layout(domain.id))?;
        admin.contexts.insert(());
        Ok(Self {
            rings,
            ready: VecDeque::new(),
            blocking_calls: 0,
            expected: 0,
            unflushed: false,
            held: Slab::new(),
            staging,
            spin: options.spin,
            counters: 0,
            crashes_reported: device.health().crashes,
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            domain: domain.clone(),
        })
    }

    /// Its protection domain.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    pub(crate) fn context(&self) -> ContextId {
        self.rings.context
    }

    /// Tells it from every other queue of the process, past ones too.
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// Starts the work that [`Work::more`] has held back, and lets the NIC make progress.
    #[inline(always)]
    pub fn ring(&mut self) {
        self.rings.ring();
        self.rings.backend().progress();
    }

    /// The oldest completion, if there is one. It never blocks.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        if self.rings.unrung() == 0
            && let Some(completion) = self.next_completion()
        {
            return Some(completion);
        }
        self.ring();
        self.next_completion()
    }

    /// Waits for the oldest completion: polling at first, and then asleep.
    ///
    /// With no signalled work in flight it waits for the rest to finish, and unless some of that
    /// failed the answer is [`Error::NothingPending`].
    #[inline(always)]
    pub fn wait(&mut self) -> Result<Completion> {
        match self.next_completion() {
            Some(completion) if self.rings.unrung() == 0 => Ok(completion),
            Some(completion) => {
                self.ring();
                Ok(completion)
            }
            None if self.expected == 0 => self.wait_for_failure(),
            None => self.wait_until(None, |queue| Ok(queue.next_completion())),
        }
    }

    #[cold]
    fn wait_for_failure(&mut self) -> Result<Completion> {
        self.drain(None)?;
        self.next_completion().ok_or(Error::NothingPending)
    }

    /// Waits for the oldest completion, or fails with [`Error::TimedOut`].
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Completion> {
        self.wait_until(Some(timeout), |queue| Ok(queue.next_completion()))
    }

    #[inline(always)]
    fn wait_until<T>(
        &mut self,
        timeout: Option<Duration>,
        mut check: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        if self.rings.unrung() != 0 {
            self.ring();
        }
        let mut wait = Wait::new(timeout, self.spin);
        loop {
            if let Some(found) = check(self)? {
                return Ok(found);
            }
            wait.pause(&mut self.rings)?;
        }
    }

    #[inline(always)]
    fn next_completion(&mut self) -> Option<Completion> {
        if self.ready.is_empty() { self.reap() } else { self.ready.pop_front() }
    }

    /// Empties the completion ring, whose being full would stop the NIC's work on this queue.
    #[inline(always)]
    fn set_completions_aside(&mut self) {
        while let Some(completion) = self.reap() {
            self.ready.push_back(completion);
        }
    }

    /// The next entry of the completion ring that is for the program.
    #[inline(always)]
    fn reap(&mut self) -> Option<Completion> {
        loop {
            let entry = self.rings.pop()?;
            let completion = self.interpret(entry);
            if self.is_for_program(entry.token, &completion) {
                return Some(completion);
            }
        }
    }

    #[inline(always)]
    fn interpret(&mut self, entry: ferrule_abi::Completion) -> Completion {
        let ferrule_abi::Completion { id, token, peer: rank, length, value, seal, .. } = entry;
        let (memory, value) =
            if token & token::PLACE == 0 { (None, value) } else { self.release(token, value) };
        let status = Status::decode(seal.status).unwrap_or(Status::BadDescriptor);
        let signalled = seal.flags.contains(Flags::SIGNAL) && token & token::SILENT == 0;
        Completion { id, length, value, rank, status, signalled, memory }
    }

    /// A blocking call's completion never is: it gets here only if that call gave up.
    #[inline(always)]
    fn is_for_program(&mut self, token: u32, completion: &Completion) -> bool {
        let wanted = token & token::BLOCKING == 0
            && (completion.signalled || completion.status != Status::Success);
        self.expected -= u64::from(wanted && completion.signalled);
        wanted
    }

    /// Lets go of what an operation held. Returns what goes back to the program, and its value.
    fn release(&mut self, token: u32, mut value: [u64; 2]) -> (Option<Pieces>, [u64; 2]) {
        match self.held.try_remove((token & token::PLACE) as usize - 1) {
            Some(Held::Pieces(pieces)) => return (Some(pieces), value),
            Some(Held::Staged(buffer)) => self.staging.recycle(buffer),
            Some(Held::Arguments(buffer)) => {
                value = crate::element::pack(&buffer[..size_of_val(&value)]);
                self.staging.recycle(buffer);
            }
            None => {}
        }
        (None, value)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = self.drain(Some(LINGER));
        }
        let mut admin = self.domain.device().admin();
        // A failure has stopped the device, so the queue's memory may go all the same.
        let _ = admin.run(CommandCode::DestroyContext, self.context());
        admin.contexts.remove(self.context().into());
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Queue(context {})", self.context())
    }
}
