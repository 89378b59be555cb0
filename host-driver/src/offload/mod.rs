//! One queue for any number of threads and tasks, over as many endpoints as their load needs.
//!
//! An endpoint is a [`Queue`](crate::Queue) with a worker: a state machine that callers hand their
//! requests to. A worker has no thread. One of the callers that wait for it runs it, and a standby
//! thread does when none is awake.

mod barrier;
mod calls;
mod combiner;
mod hub;
mod ledger;
mod options;
mod pending;
mod protocol;
mod request;
mod standby;
mod stray;
mod submit;
mod sync;
mod waiter;
mod watch;
mod worker;

use std::fmt;
use std::sync::Arc;

pub use self::combiner::{Batches, Combiner};
use self::hub::{Endpoint, Hub};
pub use self::options::SharedOptions;
pub use self::pending::Pending;
use crate::memory::Listener;
use crate::process::{Departing, at_exit, with_patience};
use crate::{Domain, Result};
use ferrule_core::{outwait, report_loss};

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
#[derive(Clone)]
pub struct SharedQueue(Arc<Owner>);

/// The standby threads have the hub too, so they cannot be the ones to close it.
struct Owner(Arc<Hub>);

impl SharedQueue {
    pub(crate) fn new(domain: &Domain, options: SharedOptions) -> Result<Self> {
        let hub = Hub::new(domain, options)?;
        if !hub.is_modelled {
            at_exit(Arc::<Hub>::downgrade(&hub));
        }
        Ok(Self(Arc::new(Owner(hub))))
    }

    #[inline(always)]
    fn hub(&self) -> &Hub {
        &self.0.0
    }

    /// Its protection domain.
    pub fn domain(&self) -> &Domain {
        &self.hub().domain
    }

    /// How many endpoints it has opened so far.
    pub fn endpoints(&self) -> usize {
        self.hub().endpoints().len()
    }

    pub(crate) fn listener(&self) -> Listener<'_> {
        let first = self.hub().endpoint(0);
        Listener { device: self.domain().device(), context: first.context, serial: first.serial }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.0.domain.device().0.is_inherited() {
            // A thread that is not here may have been changing it.
            return std::mem::forget(Arc::clone(&self.0));
        }
        if !std::thread::panicking() {
            self.0.finish();
        }
        self.0.close();
    }
}

/// Until its workers have posted it, its work is unknown to the device.
impl Departing for Hub {
    fn is_free(&self) -> bool {
        let is_free = |it: &Endpoint| with_patience(|| self.try_serve(it)).is_some();
        self.domain.device().0.is_free() && self.endpoints().all(is_free)
    }

    fn finish(&self) {
        let device = self.domain.device();
        let moves = |_: &_| {
            self.endpoints().map(|it| device.0.moves(it.context)).fold(0, u32::wrapping_add)
        };
        let mut flush = self.flush(|hub, _| hub.ledger.take_failures());
        report_loss(outwait((&device.0, &mut flush), moves, Pending::wait_timeout));
    }
}

impl fmt::Debug for SharedQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SharedQueue({} endpoints)", self.endpoints())
    }
}
