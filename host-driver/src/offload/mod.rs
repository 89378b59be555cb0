//! One queue for any number of threads and tasks. A caller itself sends a short message or works on
//! a shared window. All else goes to an endpoint: a lock around a queue and a slab of records.
//! One of the callers that wait polls for all, and a standby thread does when none is awake.

mod balance;
mod callers;
mod calls;
mod gather;
mod hub;
mod options;
mod order;
mod pending;
mod receives;
mod standby;
mod watches;
mod worker;

// `order` takes its atomics from here, where the loom test has its own.
use std::sync::{Arc, atomic::AtomicU64};
use std::{fmt, task::Wake, thread};

use ferrule_core::{outwait, report_loss};

use self::{balance::*, callers::*, hub::*, order::*, pending::Finish};
pub use self::{options::SharedOptions, pending::Pending};
use self::{receives::*, standby::Bell, watches::*, worker::*};
use crate::process::{Departing, at_exit, spawn, with_patience};
use crate::{Domain, Error, Result, WindowOptions, Work, memory::Listener};

/// It is held briefly, and whoever waits for it would else be polling.
type Mutex<T> = spin::mutex::SpinMutex<T, spin::Yield>;

/// A queue that any number of threads and tasks use at once. Clones are the same queue.
///
/// A call starts its operation and returns a [`Pending`], to `.await` on any executor or to
/// [`wait`](Pending::wait) for. If one call returns before another begins, on whichever threads,
/// their operations are ordered as if posted to one [`Queue`](crate::Queue).
///
/// ```
/// use ferrule::{AtomicOp, Job};
///
/// let job = Job::join()?;
/// let (queue, counter) = (job.domain().shared_queue()?, job.domain().window(8)?);
/// let word = counter.remote().at(0);
/// std::thread::scope(|scope| {
///     for _ in 0..8 {
///         scope.spawn(|| queue.fetch(word, AtomicOp::Sum, 1_u64).wait().unwrap());
///     }
/// });
/// assert_eq!(queue.get_value::<u64>(word).wait()?, 8);
/// # Ok::<(), ferrule::Error>(())
/// ```
///
/// Dropping the last clone lets started work finish, as dropping a queue does.
///
/// When messages are held back past the port's patience, every waiting send, receive and wait fails
/// with [`Error::Capped`] or [`Error::HeldBack`]; the sends go on. When a card fails, posted work
/// and [`run`](Self::run) complete with [`DeviceFailed`](crate::Status::DeviceFailed). Other
/// callers get [`Error::Device`], and so may a `run` that still waited for room.
///
/// Each notification or completion costs a look at each different window, id and count that is
/// waited for.
#[derive(Clone)]
pub struct SharedQueue {
    hub: Arc<Hub>,
    owner: Arc<Owner>,
}

/// The standby thread has the hub too, so it cannot be the one to close it. The context and the
/// serial are the first endpoint's.
struct Owner(Arc<Hub>, Option<thread::JoinHandle<()>>, ferrule_abi::ContextId, u64);

impl Domain {
    /// A queue that any number of threads and tasks use at once.
    pub fn shared_queue(&self) -> Result<SharedQueue> {
        self.shared_queue_with(SharedOptions::new())
    }

    /// The same, with [`SharedOptions`] or [`QueueOptions`](crate::QueueOptions).
    pub fn shared_queue_with(&self, options: impl Into<SharedOptions>) -> Result<SharedQueue> {
        let hub = Arc::new(Hub::new(self, options.into())?);
        let first = |it: &mut Worker| (it.queue.context(), it.queue.serial());
        let ((context, serial), own) = (turn(hub.endpoint(0).lock(), first), hub.clone());
        let start = || spawn("ferrule-offload", move || standby::run(&own, context));
        let failure = |it| Error::system("start a standby thread", it, "check `ulimit -u`");
        let standby = (!hub.is_modelled).then(start).transpose().map_err(failure)?;
        standby.iter().for_each(|_| at_exit(Arc::<Hub>::downgrade(&hub)));
        Ok(SharedQueue { owner: Owner(hub.clone(), standby, context, serial).into(), hub })
    }
}

impl SharedQueue {
    /// Its protection domain.
    pub fn domain(&self) -> &Domain {
        &self.hub.domain
    }

    /// How many endpoints it has opened so far.
    pub fn endpoints(&self) -> usize {
        self.hub.opened()
    }

    fn listener(&self) -> Listener<'_> {
        Listener { device: self.domain().device(), context: self.owner.2, serial: self.owner.3 }
    }
}

impl<'a> WindowOptions<'a> {
    /// Gives it notification ids `0..count`, which any number of threads wait for through `queue`.
    pub fn shared_notifications(self, count: usize, queue: &'a SharedQueue) -> Self {
        self.notifying(count, queue.listener())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let (hub, standby, context) = (&self.0, self.1.take(), self.2);
        if hub.device.is_inherited() {
            // A thread that is not here may have been changing it.
            return std::mem::forget((hub.clone(), standby));
        } else if !thread::panicking() {
            hub.finish();
        }
        let Some(standby) = standby else { return };
        hub.is_closing.store(true, std::sync::atomic::Ordering::SeqCst);
        Arc::new(Bell(standby.thread().clone(), Some((hub.device.clone(), context)))).wake();
        // Waking a task may drop it, and with it the last clone of the queue.
        (standby.thread().id() != thread::current().id()).then(|| standby.join());
    }
}

/// Until its workers have posted it, its work is unknown to the device.
impl Departing for Hub {
    fn is_free(&self) -> bool {
        let is_free = |index| with_patience(|| self.endpoint(index).try_lock()).is_some();
        self.device.is_free() && (0..self.opened()).all(is_free)
    }

    fn finish(&self) {
        let moves = |index| self.device.moves(self.endpoint(index).lock().queue.context());
        let moves = |_: &_| (0..self.opened()).map(moves).fold(0, u32::wrapping_add);
        let mut flush = self.call(Work::flush_all(), |hub, _| hub.ledger.lock().take_failures());
        report_loss(outwait((&self.device, &mut flush), moves, Pending::wait_timeout));
    }
}

impl fmt::Debug for SharedQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SharedQueue({} endpoints)", self.endpoints())
    }
}
