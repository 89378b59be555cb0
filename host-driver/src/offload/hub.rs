//! What all clones of a shared queue have in common, and the way from a call to an endpoint.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::{num::NonZeroUsize, ops::DerefMut, sync::OnceLock, time::Duration};

use ferrule_abi::Flags;

use super::{FENCED_SENDS, Ledger, Line, Mutex, Order, Reply, Worker, turn};
use crate::{Domain, Error, Result, SharedOptions, Work, limits};

/// With a carrier about, only every so many callers ring, so the NIC works while a batch fills.
const BATCH: u32 = 512;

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

/// The endpoint and the record that a caller waits for, in one register.
#[derive(Clone, Copy)]
pub struct Place(NonZeroUsize);

impl Place {
    pub fn new(endpoint: usize, key: usize) -> Self {
        Self(NonZeroUsize::MIN.saturating_add(key * limits::ENDPOINTS + endpoint))
    }

    #[inline(always)]
    pub fn parts(self) -> (usize, usize) {
        ((self.0.get() - 1) % limits::ENDPOINTS, (self.0.get() - 1) / limits::ENDPOINTS)
    }
}

/// The error is boxed, since moving this about is much of an operation's time.
pub type Outcome<T> = Result<T, Box<Error>>;
pub type Begun = Outcome<Option<Place>>;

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
        let visitor = hub.endpoint(0).lock().queue.core.visitor().filter(|_| !options.is_restless);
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
    #[inline(always)]
    pub fn endpoint(&self, index: usize) -> &Mutex<Worker> {
        self.endpoints[index].get().expect("peers move only to open endpoints")
    }

    /// Serves every endpoint: the first last, since it keeps the watches. Returns whether that did
    /// anything, and the earliest alarm.
    pub fn serve(&self) -> (bool, Option<Duration>) {
        let serve =
            |index| turn(self.endpoint(index).lock(), |it| (it.attend(self, true), it.alarm));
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
        let mut workers = vec![self.endpoint(0).lock()];
        // An endpoint that opens after this gets no peers until another barrier.
        workers.extend((1..self.opened()).map(|index| self.endpoint(index).lock()));
        let before = self.order.flushes.fetch_add(workers.len() as u64, Relaxed);
        let total = before + workers.len() as u64;
        workers.iter_mut().for_each(|worker| worker.mark(self, before, total));
        routes.iter().for_each(|&it| self.order.homes[usize::from(it)].store(to as u64, Release));
        drop(workers);
        self.serve();
    }

    /// Does `work` on the calling thread's own engine, if it can be and would overtake nothing.
    #[inline(always)]
    pub fn visit(&self, work: &Work<'_>) -> Option<(u64, u64)> {
        let is_clear = match Line::of(&work.descriptor) {
            Line::Route(route) => self.order.is_clear(route.into()),
            Line::Sends(it) => self.order.is_clear(it.into()) && self.order.is_clear(FENCED_SENDS),
            Line::Receives | Line::All => false,
        };
        work.visit(self.visitor.as_ref().filter(|_| is_clear)?, &self.device)
    }

    /// Locks the endpoint that `line` is on, and tells its gauge if another thread had it.
    #[inline(always)]
    fn enter(&self, line: Line) -> impl DerefMut<Target = Worker> {
        let home = || if let Line::Route(route) = line { self.order.home(route) } else { 0 };
        loop {
            let endpoint = self.endpoint(home());
            let free = endpoint.try_lock();
            let (waited, mut worker) = (free.is_none(), free.unwrap_or_else(|| endpoint.lock()));
            worker.gauge.waited += u32::from(waited && matches!(line, Line::Route(_)));
            if worker.index == home() {
                return worker;
            }
        }
    }

    pub fn post(&self, work: &mut Work<'_>, waits: bool) -> Begun {
        self.begin(work, Some(waits), false)
    }

    pub fn submit(&self, work: &mut Work<'_>, is_word: bool) -> Begun {
        self.begin(work, None, is_word)
    }

    /// Gives `work` its place in the order, and only then takes its memory. Posted work says whether
    /// it `waits` for room, and a call whether it `is_word` that may be gathered.
    #[inline(always)]
    fn begin(&self, work: &mut Work<'_>, waits: Option<bool>, is_word: bool) -> Begun {
        let (line, flags) = (Line::of(&work.descriptor), work.descriptor.flags);
        let reply = match waits {
            None => Reply::Caller,
            _ if flags.contains(Flags::SIGNAL) => Reply::Signalled,
            _ if self.visit(work).is_some() => return Ok(None),
            _ => Reply::Unsignalled,
        };
        self.device.check_own()?;
        work.check(self.domain.device())?;
        let (mut worker, what) = (self.enter(line), "operations waiting for an endpoint");
        let [depth, untaken] = self.depths;
        let waiting = worker.backlog.len() + worker.receives.held.len();
        let is_full = || waiting >= depth || self.ledger.lock().untaken.len() >= depth + untaken;
        Error::check_limit(what, waiting + 1, limits::WAITING_OPERATIONS)?;
        if waits == Some(false) && is_full() {
            return Err(Error::QueueFull.into());
        } else if (line == Line::All || flags.contains(Flags::FENCE)) && self.opened() > 1 {
            drop(worker);
            self.barrier(&[], 0);
            worker = self.enter(line);
        }
        let (index, more) = (worker.index, waits.is_some() && work.more);
        // On a model, nothing would post it between two calls.
        let may_go = waits == Some(false) || (waiting < depth && (more || !self.is_modelled));
        let (begun, gauge) = turn(worker, |worker| {
            let key = worker.admit(self, work, (line, reply), is_word);
            match worker.deferred < BATCH && (more || worker.callers.carrier.is_some()) {
                true => worker.callers.rouse(),
                false => _ = worker.attend(self, true),
            }
            let is_gone = waits.is_some() && (may_go || worker.records[key].is_answered());
            is_gone.then(|| worker.release(self, key));
            ((!is_gone).then_some(Place::new(index, key)), worker.gauge.end_period(self))
        });
        gauge.inspect(|gauge| self.rebalance(index, gauge));
        Ok(begun)
    }
}
