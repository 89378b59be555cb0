//! What all clones of a shared queue have in common, and the way from a call to an endpoint.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::{sync::Mutex, sync::MutexGuard, sync::OnceLock, time::Duration};

use ferrule_abi::Flags;

use super::{Ledger, Line, Order, Reply, Worker, lock, turn};
use crate::{Domain, Error, Refused, Result, SharedOptions, Work, limits};

/// With a carrier about, only every so many callers ring, so the NIC works while a batch fills.
const BATCH: u32 = 128;

pub struct Hub {
    pub order: Order,
    /// The first has the port, and gets the notifications.
    endpoints: [OnceLock<Box<Mutex<Worker>>>; limits::ENDPOINTS],
    opened: AtomicUsize,
    /// The most endpoints, which falls if the device has no more, and a crowded one's period.
    pub balance: Mutex<(usize, Duration)>,
    pub ledger: Mutex<Ledger>,
    pub options: SharedOptions,
    /// The depths of an endpoint's work queue and completion queue.
    pub depths: [usize; 2],
    /// A model's time passes only in its callers' calls, so it gets no standby thread.
    pub is_modelled: bool,
    visitor: Option<ferrule_core::Visitor>,
    pub is_closing: AtomicBool,
    pub domain: Domain,
    pub device: ferrule_core::Device,
}

/// The endpoint and the record that a caller waits for.
pub type Place = (usize, usize);
pub type Begun<E = Error> = Result<Option<Place>, E>;

impl Hub {
    pub fn new(domain: &Domain, mut options: SharedOptions) -> Result<Self> {
        let (most, info) = (options.most_endpoints(domain.device())?, domain.device().info());
        options.modelled_cost *= u32::from(info.modelled);
        let hub = Self {
            order: Order::new(most),
            endpoints: Default::default(),
            opened: AtomicUsize::new(0),
            balance: Mutex::new((most, Duration::ZERO)),
            ledger: Mutex::default(),
            options,
            depths: <[u32; 2]>::from(options.queue.0.depths()?).map(|depth| depth as usize),
            is_modelled: info.modelled,
            visitor: None,
            is_closing: AtomicBool::new(false),
            domain: domain.clone(),
            device: domain.core.device.clone(),
        };
        hub.open()?;
        let visitor = lock(hub.endpoint(0)).queue.core.visitor().filter(|_| !options.is_restless);
        Ok(Self { visitor, ..hub })
    }

    /// Opens the next endpoint. The caller has `balance` to itself.
    pub fn open(&self) -> Result<()> {
        let (index, mut options) = (self.opened(), self.options.queue);
        options.0.port.take_if(|_| index != 0);
        let worker = Worker::new(index, self.domain.queue_with(options)?);
        self.endpoints[index].get_or_init(|| Mutex::new(worker).into());
        self.opened.store(index + 1, Release);
        Ok(())
    }

    pub fn opened(&self) -> usize {
        self.opened.load(Acquire)
    }

    /// A forked child must not lock it.
    pub fn endpoint(&self, index: usize) -> &Mutex<Worker> {
        self.endpoints[index].get().expect("peers move only to open endpoints")
    }

    /// Serves every endpoint: the first last, since it keeps the watches. Returns whether that did
    /// anything, and the earliest alarm.
    pub fn serve(&self) -> (bool, Option<Duration>) {
        let serve = |index| turn(lock(self.endpoint(index)), |it| (it.attend(self), it.alarm));
        let outcomes = (0..self.opened()).rev().map(serve);
        outcomes.fold((false, None), |sum, it| (sum.0 | it.0, sum.1.into_iter().chain(it.1).min()))
    }

    /// Steps the NIC too.
    pub fn progress(&self) -> Result<()> {
        self.device.check_own()?;
        self.device.backend().progress();
        self.serve();
        Ok(())
    }

    /// Puts a barrier into every endpoint, and behind it moves `routes` to the endpoint `to`.
    pub fn barrier(&self, routes: &[u8], to: usize) {
        let mut workers = vec![lock(self.endpoint(0))];
        // An endpoint that opens after this gets no peers until another barrier.
        workers.extend((1..self.opened()).map(|index| lock(self.endpoint(index))));
        let before = self.order.flushes.fetch_add(workers.len() as u64, Relaxed);
        let total = before + workers.len() as u64;
        workers.iter_mut().for_each(|worker| worker.mark(before, total));
        routes.iter().for_each(|&it| self.order.homes[usize::from(it)].store(to as u64, Release));
        drop(workers);
        self.serve();
    }

    /// Does `work` on the calling thread's own engine, if it can be and would overtake nothing.
    #[inline(always)]
    pub fn visit(&self, work: &Work<'_>) -> Option<(u64, u64)> {
        let Line::Route(route) = Line::of(&work.descriptor) else { return None };
        work.visit(self.visitor.as_ref().filter(|_| self.order.is_clear(route))?, &self.device)
    }

    /// Locks the endpoint that `line` is on, and tells its gauge if another thread had it.
    pub fn enter(&self, line: Line) -> MutexGuard<'_, Worker> {
        let home = || if let Line::Route(route) = line { self.order.home(route) } else { 0 };
        let endpoint = self.endpoint(home());
        let free = endpoint.try_lock().ok();
        let (waited, mut worker) = (free.is_none(), free.unwrap_or_else(|| lock(endpoint)));
        worker.gauge.waited += u32::from(waited && matches!(line, Line::Route(_)));
        let settled = Some(worker).filter(|worker| worker.index == home());
        settled.unwrap_or_else(|| self.enter(line))
    }

    /// Gives `work` its place in the order. Posted work says whether it `waits` for room.
    #[allow(clippy::result_large_err, reason = "a refusal hands the work back")]
    pub fn begin<'a>(&self, work: Work<'a>, waits: Option<bool>) -> Begun<Refused<'a>> {
        let (line, flags) = (Line::of(&work.descriptor), work.descriptor.flags);
        let reply = match waits {
            None => Reply::Caller,
            _ if flags.contains(Flags::SIGNAL) => Reply::Signalled,
            _ if self.visit(&work).is_some() => return Ok(None),
            _ => Reply::Unsignalled,
        };
        if let Err(error) = self.device.check_own().and(work.check(self.domain.device())) {
            return Err(Refused { work, error });
        }
        let (mut worker, what) = (self.enter(line), "operations waiting for an endpoint");
        let [depth, untaken] = self.depths;
        let waiting = worker.backlog.len() + worker.receives.held.len();
        let is_full = || waiting >= depth || lock(&self.ledger).untaken.len() >= depth + untaken;
        if let Err(error) = Error::check_limit(what, waiting + 1, limits::WAITING_OPERATIONS) {
            return Err(Refused { work, error });
        } else if waits == Some(false) && is_full() {
            return Err(Refused { work, error: Error::QueueFull });
        } else if (line == Line::All || flags.contains(Flags::FENCE)) && self.opened() > 1 {
            drop(worker);
            self.barrier(&[], 0);
            worker = self.enter(line);
        }
        let (index, more) = (worker.index, waits.is_some() && work.more);
        // On a model, nothing would post it between two calls.
        let may_go = waits == Some(false) || (waiting < depth && (more || !self.is_modelled));
        let (begun, gauge) = turn(worker, |worker| {
            let key = worker.admit(self, work, line, reply);
            match worker.deferred < BATCH && (more || worker.callers.carrier.is_some()) {
                true => worker.callers.rouse(),
                false => _ = worker.attend(self),
            }
            let is_gone = waits.is_some() && (may_go || worker.records[key].is_answered());
            is_gone.then(|| worker.take(key));
            ((!is_gone).then_some((index, key)), worker.gauge.end_period(self))
        });
        gauge.inspect(|gauge| self.rebalance(index, gauge));
        Ok(begun)
    }
}
