//! From a call to a worker: directly if the caller is alone, and otherwise through the inbox.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{Completion as Entry, Flags, Opcode};

use super::hub::{Endpoint, Hub, Turn};
use super::pending::{Finish, Pending};
use super::request::{Gate, Line, Order, Reply, Request, Slot};
use super::stray::Landing;
use super::waiter::{Undo, Waiter};
use super::watch::Watch;
use super::worker::Worker;
use crate::{Completion, Error, Result, Work, limits};

/// The caller that makes a batch this long posts it, so that the NIC works while the next one fills.
const BATCH: usize = 256;

impl Hub {
    /// Starts work whose caller waits for its completion.
    #[inline(always)]
    pub fn call<T>(&self, work: Work<'_>, finish: Finish<T>) -> Pending<'_, T> {
        let is_plain = !work.descriptor.flags.intersects(Flags::FENCE | Flags::COUNT)
            && !self.barrier.is_raised();
        if let (Line::Route(route), true) = (Line::of(&work.descriptor), is_plain) {
            let index = self.routes[usize::from(route)].endpoint();
            let endpoint = self.endpoint(index);
            if let Some(mut turn) = endpoint.station.enter_alone() {
                if self.routes[usize::from(route)].is_settled_on(index) && turn.is_clear() {
                    return self.call_alone(endpoint, turn, route, work, finish);
                }
                self.end_quiet_turn(endpoint, turn);
            }
        }
        Pending::new(self.call_in_line(work), finish)
    }

    /// An operation that is over within the turn leaves no trace.
    #[inline(always)]
    fn call_alone<'a, T>(
        &'a self,
        endpoint: &'a Endpoint,
        mut turn: Turn<'a>,
        route: u8,
        work: Work<'_>,
        finish: Finish<T>,
    ) -> Pending<'a, T> {
        let (id, name) = (work.descriptor.id, turn.next_name() as u64);
        if let Err(refused) = turn.queue.try_post(Work { more: false, ..work.signal(name) }) {
            self.end_quiet_turn(endpoint, turn);
            return Pending::ready(Err(refused.error));
        }
        match turn.queue.next_entry() {
            Some(entry) if entry.id == name && entry.seal.flags.contains(Flags::SIGNAL) => {
                let completion = Completion { id, ..turn.queue.completion(entry) };
                self.end_quiet_turn(endpoint, turn);
                Pending::ready(finish(self, completion))
            }
            other => Pending::new(Ok(self.adopt(endpoint, turn, (route, id), other)), finish),
        }
    }

    #[inline(always)]
    fn end_quiet_turn(&self, endpoint: &Endpoint, turn: Turn<'_>) {
        endpoint.standby.note_caller();
        if endpoint.station.finish_quietly(turn) {
            self.serve(endpoint);
        }
    }

    fn end_turn(&self, endpoint: &Endpoint, mut turn: Turn<'_>) {
        let outcome = turn.work(self);
        if endpoint.station.finish(turn) {
            self.serve(endpoint);
        }
        self.note_turn(endpoint, outcome.is_unfinished);
    }

    #[inline(never)]
    fn adopt<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        mut turn: Turn<'a>,
        (route, id): (u8, u64),
        other: Option<Entry>,
    ) -> Waiter<'a> {
        self.routes[usize::from(route)].enter();
        let slot = Arc::new(Slot::new(None));
        turn.adopt(route, id, Arc::clone(&slot));
        other.into_iter().for_each(|entry| turn.retire(self, entry));
        self.end_turn(endpoint, turn);
        Waiter::new(self, endpoint, slot, Undo::Nothing)
    }

    #[inline(never)]
    fn call_in_line(&self, work: Work<'_>) -> Result<Waiter<'_>> {
        if work.descriptor.flags.contains(Flags::MULTI) {
            return Err(Error::Invalid(
                "a multi-receive has many completions; give it to `SharedQueue::post`".into(),
            ));
        }
        self.check(&work)?;
        let waiter = self.order(Work { more: false, ..work }, Reply::Completion);
        Ok(waiter.expect("a caller that waits has a slot"))
    }

    pub fn flush<T>(&self, finish: Finish<T>) -> Pending<'_, T> {
        Pending::new(self.call_in_line(Work::flush_all()), finish)
    }

    #[inline]
    pub fn check(&self, work: &Work<'_>) -> Result<()> {
        self.domain.device().0.check_own()?;
        let (what, most) = ("operations waiting for an endpoint", limits::WAITING_OPERATIONS);
        Error::check_limit(what, self.waiting_beside(work) + 1, most)?;
        work.check(self.domain.device())
    }

    /// The orders that wait on the endpoint that `work` would go to.
    #[inline]
    pub fn waiting_beside(&self, work: &Work<'_>) -> usize {
        let index = match Line::of(&work.descriptor) {
            Line::Route(route) => self.routes[usize::from(route)].endpoint(),
            _ => 0,
        };
        self.endpoint(index).waiting.load(Relaxed)
    }

    /// Gives checked work its place in the order.
    #[inline]
    pub fn order(&self, work: Work<'_>, reply: Reply) -> Option<Waiter<'_>> {
        let mut order = Order::new(work, Line::Flushes, reply);
        let descriptor = &order.work.descriptor;
        order.line = Line::of(descriptor);
        // Markers come first, so that nothing ever waits for what was handed over after it.
        if order.line == Line::Flushes {
            order.gate = Some(self.barrier.raise(|| self.mark_every_endpoint()));
        } else if descriptor.flags.contains(Flags::FENCE) {
            order.gate = Some(self.mark_every_endpoint());
        } else if self.barrier.is_raised() {
            order.gate = self.barrier.gate();
        }
        let mut undo = Undo::Nothing;
        if descriptor.opcode == Opcode::Receive as u8 {
            let landing = order.landing.insert(Arc::new(Landing::of(&order.work)));
            if matches!(order.reply, Reply::Completion) {
                undo = Undo::Receive(Arc::clone(landing));
            }
        }
        let endpoint = self.endpoint(match order.line {
            Line::Route(route) => self.routes[usize::from(route)].enter(),
            _ => 0,
        });
        self.place(endpoint, order).map(|slot| Waiter::new(self, endpoint, slot, undo))
    }

    fn mark_every_endpoint(&self) -> Gate {
        let endpoints = self.endpoints();
        let gate = Arc::new(AtomicUsize::new(endpoints.len()));
        for endpoint in endpoints {
            let reply = Reply::Marker(Arc::clone(&gate));
            self.place(endpoint, Order::new(Work::flush_all(), Line::Markers, reply));
        }
        gate
    }

    /// Returns its slot, if its caller waits.
    #[inline]
    fn place(&self, endpoint: &Endpoint, order: Order<'_>) -> Option<Arc<Slot>> {
        let waits = matches!(order.reply, Reply::Completion | Reply::Posting);
        let (waiting, more) = (endpoint.waiting.fetch_add(1, Relaxed) + 1, order.work.more);
        if !more && let Some(mut turn) = endpoint.station.enter_alone() {
            let slot = waits.then(|| Arc::new(Slot::new(None)));
            turn.admit_order(self, order, slot.clone());
            self.end_turn(endpoint, turn);
            return slot;
        }
        let slot = endpoint.station.hand_over(Request::Order(order.into_owned()));
        let is_seen_to = more || endpoint.station.has_carrier();
        self.follow_up(endpoint, !is_seen_to || waiting.is_multiple_of(BATCH));
        waits.then_some(slot)
    }

    #[inline]
    fn follow_up(&self, endpoint: &Endpoint, must_serve: bool) {
        if must_serve {
            self.serve(endpoint);
        }
        if endpoint.station.must_rouse() {
            endpoint.standby.rouse(self, endpoint);
        }
    }

    /// Hands the first endpoint a request that is no order.
    pub fn ask(&self, request: Request) -> Arc<Slot> {
        let first = self.endpoint(0);
        let slot = first.station.hand_over(request);
        self.follow_up(first, !first.station.has_carrier());
        slot
    }

    pub fn watch(&self, watch: Watch) -> Waiter<'_> {
        let watch = Arc::new(watch);
        let slot = self.ask(Request::Watch(Arc::clone(&watch)));
        Waiter::new(self, self.endpoint(0), slot, Undo::Watch(watch))
    }

    /// Whether any worker says so.
    pub fn any_worker(&self, says: impl Fn(&Worker) -> bool) -> bool {
        !self.domain.device().0.is_inherited()
            && self.endpoints().any(|endpoint| {
                let mut answer = None;
                while answer.is_none() {
                    endpoint.station.serve(|turn| {
                        Worker::pass(turn, self);
                        answer = Some(says(turn));
                    });
                    std::thread::yield_now();
                }
                self.note_turn(endpoint, true);
                answer == Some(true)
            })
    }
}
