//! What all clones of a shared queue have in common: its endpoints, and which peer is on which.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use ferrule_abi::ContextId;

use super::SharedOptions;
use super::barrier::Barrier;
use super::ledger::Ledger;
use super::protocol::{self, Route, Station};
use super::request::{Answer, ROUTES, Request};
use super::standby::Standby;
use super::worker::{Load, Outcome, Worker};
use crate::process::InChild;
use crate::{Domain, Error, Result, limits};
use ferrule_core::Backend;

pub type Turn<'a> = protocol::Turn<'a, Worker, Request, Answer>;

pub struct Hub {
    pub routes: [Route; ROUTES],
    /// The first has the port, and gets the notifications.
    endpoints: [OnceLock<Box<Endpoint>>; limits::ENDPOINTS],
    opened: AtomicUsize,
    opening: Mutex<()>,
    /// How many it may open. That falls if the device has no more.
    most: AtomicUsize,
    pub ledger: Ledger,
    pub barrier: Barrier,
    pub options: SharedOptions,
    /// The depths of an endpoint's work queue and completion queue.
    pub depths: (usize, usize),
    /// How long a carrier polls in vain before it rests.
    pub spin: Duration,
    /// A model's time passes only in its callers' calls, so it gets no standby threads.
    pub is_modelled: bool,
    pub is_closing: AtomicBool,
    /// Whether the device has stopped working, so that nothing will complete any more.
    pub has_failed: AtomicBool,
    itself: Weak<Self>,
    _withheld: InChild,
    pub domain: Domain,
}

#[repr(align(128))]
pub struct Endpoint {
    pub station: Station<Worker, Request, Answer>,
    /// Orders that have not reached the work queue yet.
    pub waiting: AtomicUsize,
    pub load: Load,
    pub standby: Standby,
    pub context: ContextId,
    pub serial: u64,
}

impl Hub {
    pub fn new(domain: &Domain, mut options: SharedOptions) -> Result<Arc<Self>> {
        let device = domain.device();
        let (most, is_modelled) = (options.most_endpoints(device)?, device.info().modelled);
        let (work_depth, completion_depth) = options.queue.0.depths()?;
        if !is_modelled {
            options.modelled_cost = Duration::ZERO;
        }
        let hub = Arc::new_cyclic(|itself| Self {
            routes: std::array::from_fn(|_| Route::default()),
            endpoints: Default::default(),
            opened: AtomicUsize::new(0),
            opening: Mutex::new(()),
            most: AtomicUsize::new(most),
            ledger: Ledger::default(),
            barrier: Barrier::default(),
            options,
            depths: (work_depth as usize, completion_depth as usize),
            spin: options.queue.0.spin.unwrap_or_else(|| device.backend().spin_time()),
            is_modelled,
            is_closing: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            itself: Weak::clone(itself),
            _withheld: Self::withhold(Weak::clone(itself)),
            domain: domain.clone(),
        });
        hub.open(0).map(|()| hub)
    }

    /// Has a forked child find every worker taken, for good. Its calls then take the ways that ask.
    fn withhold(hub: Weak<Self>) -> InChild {
        let seize = |hub: Arc<Self>| hub.endpoints().for_each(|endpoint| endpoint.station.seize());
        InChild::new(move || hub.upgrade().into_iter().for_each(seize))
    }

    #[inline(always)]
    pub fn backend(&self) -> &Backend {
        self.domain.device().backend()
    }

    #[inline(always)]
    pub fn endpoint(&self, index: usize) -> &Endpoint {
        self.endpoints[index].get().expect("peers move only to open endpoints")
    }

    #[inline]
    pub fn endpoints(&self) -> impl ExactSizeIterator<Item = &Endpoint> {
        (0..self.opened.load(Acquire)).map(|index| self.endpoint(index))
    }

    #[inline]
    pub fn most_endpoints(&self) -> usize {
        self.most.load(Relaxed)
    }

    fn open(&self, index: usize) -> Result<()> {
        let mut options = self.options.queue;
        options.0.port.take_if(|_| index != 0);
        let queue = self.domain.queue_with(options)?;
        let (context, serial) = (queue.context(), queue.serial());
        let endpoint = Endpoint {
            station: Station::new(Worker::new(index, queue, &self.options)),
            waiting: AtomicUsize::new(0),
            load: Load::default(),
            standby: Standby::default(),
            context,
            serial,
        };
        let endpoint = self.endpoints[index].get_or_init(|| Box::new(endpoint));
        if let Some(hub) = self.itself.upgrade().filter(|_| !self.is_modelled) {
            endpoint.standby.start(hub, index)?;
        }
        self.opened.store(index + 1, Release);
        Ok(())
    }

    /// Opens one more endpoint, if it may and can, and returns its index.
    pub fn open_another(&self) -> Option<usize> {
        let _opening = self.opening.try_lock().ok()?;
        let index = Some(self.endpoints().len()).filter(|&index| index < self.most_endpoints())?;
        self.open(index).inspect_err(|_| self.most.store(index, Relaxed)).ok().map(|()| index)
    }

    pub fn close(&self) {
        self.is_closing.store(true, SeqCst);
        // Until it has stopped, a standby thread may open the next endpoint.
        let opening = self.opening.lock();
        self.most.store(0, Relaxed);
        drop(opening);
        self.endpoints().for_each(|endpoint| endpoint.standby.stop(self, endpoint));
    }

    /// Runs the endpoint's worker, unless another thread is doing so.
    #[inline(never)]
    pub fn serve(&self, endpoint: &Endpoint) -> Outcome {
        self.try_serve(endpoint).unwrap_or(Outcome::CROWDED)
    }

    #[inline(always)]
    pub fn try_serve(&self, endpoint: &Endpoint) -> Option<Outcome> {
        let mut outcome = None;
        endpoint.station.serve(|turn| {
            outcome = Some(outcome.unwrap_or(Outcome::IDLE).and(Worker::pass(turn, self)));
        });
        self.note_turn(endpoint, outcome.is_some_and(|it| it.is_unfinished));
        outcome
    }

    /// Serves `own`, and the endpoints that nobody else does: a flush or a move waits for them.
    #[inline]
    pub fn serve_around(&self, own: &Endpoint) -> Outcome {
        let is_neglected = |other: &&Endpoint| self.is_modelled || !other.station.has_carrier();
        let others = self.endpoints().filter(|&other| !std::ptr::eq(other, own));
        others.filter(is_neglected).fold(self.serve(own), |sum, other| sum.and(self.serve(other)))
    }

    /// Steps the NIC, and serves every endpoint.
    pub fn progress(&self) {
        self.backend().progress();
        self.endpoints().for_each(|endpoint| _ = self.serve(endpoint));
    }

    /// Tells the standby thread that a caller has had a turn.
    #[inline(always)]
    pub fn note_turn(&self, endpoint: &Endpoint, is_unfinished: bool) {
        endpoint.standby.note_caller();
        if is_unfinished && endpoint.station.must_rouse() {
            endpoint.standby.rouse(self, endpoint);
        }
    }

    /// Why a pause or a sleep says that nothing can happen again.
    #[cold]
    pub fn standstill(&self) -> Error {
        self.has_failed.fetch_or(self.backend().fault().is_some(), Relaxed);
        Error::standstill(&**self.backend())
    }

    /// For a worker that has opened a gate or drained a route.
    pub fn tell_every_worker(&self) {
        for endpoint in self.endpoints().filter(|endpoint| endpoint.station.must_rouse_for_news()) {
            endpoint.standby.rouse(self, endpoint);
        }
    }

    /// For a worker, other than the first, that has added to the ledger.
    pub fn tell_watchers(&self) {
        // Pairs with the fence in `Station::doze`.
        fence(SeqCst);
        let first = self.endpoint(0);
        if self.ledger.is_watched.load(Relaxed) && first.station.must_rouse() {
            first.standby.rouse(self, first);
        }
    }
}
