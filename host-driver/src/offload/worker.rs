//! One endpoint: a queue, and a record of each operation on it. A pass posts what has waited, rings,
//! and answers what is complete. It never waits.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::{collections::VecDeque, mem::forget, mem::replace, mem::take, time::Duration};

use ferrule_abi::{
    COMPLETION_COUNTERS, Completion as Entry, Descriptor, Flags, Opcode, Status,
    message::ANY_SOURCE,
};
use ferrule_core::{Loss, Senders};

use super::{Callers, FENCED_SENDS, Gauge, Hub, Landing, ROUTES, Receives, Wanted, Watch, Watches};
use crate::{Completion, Count, Error, Queue, Result, Work, queue::Local};

/// Its lines of the cache are its own.
#[repr(align(128))]
pub struct Worker {
    pub index: usize,
    pub queue: Queue,
    /// A record's key is its descriptor's id, and its caller's name.
    pub records: slab::Slab<Record>,
    pub callers: Callers,
    /// Operations on single words that wait for company, each with its key as its id.
    pub gathered: Vec<Descriptor>,
    /// What waits for room or for a barrier, in order.
    pub backlog: VecDeque<u32>,
    /// The flushes that must be over before more is posted.
    barrier: u64,
    /// Operations that are not over, and those that have come since the last pass.
    pub unfinished: u32,
    pub deferred: u32,
    pub receives: Receives,
    pub watches: Watches,
    pub gauge: Gauge,
    /// When the next pass is due even if the NIC says nothing.
    pub alarm: Option<Duration>,
    /// A rank whose loss will end the waits that any rank could satisfy.
    lost: Option<Loss>,
    is_busy: bool,
}

pub struct Record {
    pub stage: Stage,
    /// The program's own. A barrier has its total here, and a watch its place in line.
    pub id: u64,
    pub line: Line,
    pub reply: Reply,
    pub has_caller: bool,
    pub counter: Option<u8>,
    pub landing: Option<Box<Landing>>,
    pub watch: Option<Box<Watch>>,
    /// Why its caller should wait no longer.
    pub trouble: Option<Box<Error>>,
}

#[rustfmt::skip]
pub const BLANK: Record = Record {
    stage: Stage::Posted, id: 0, line: Line::All, reply: Reply::Caller, has_caller: true,
    counter: None, landing: None, watch: None, trouble: None,
};

pub enum Stage {
    /// Its local data, or a copy of that.
    Unposted(Descriptor, Result<Local<'static>, Box<[u8]>>),
    Posted,
    Over(Completion),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Route(u8),
    /// With their count in the order.
    Sends(u16),
    Receives,
    All,
}

/// Where the completion goes. The caller of posted work waits only until it is in the work queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Caller,
    Signalled,
    Unsignalled,
    Barrier,
    /// To each operation of a run, whose length is the id.
    Gathered,
}

impl Line {
    #[inline(always)]
    pub fn of(descriptor: &Descriptor) -> Self {
        match Opcode::decode(descriptor.opcode) {
            Some(Opcode::Send) => Self::Sends(match descriptor.flags.contains(Flags::FENCE) {
                true => FENCED_SENDS as u16,
                false => ROUTES as u16 + u16::from(descriptor.peer as u8),
            }),
            Some(Opcode::FlushAll) => Self::All,
            Some(opcode) if opcode.is_for_messages() => Self::Receives,
            _ => Self::Route(descriptor.peer as u8),
        }
    }
}

impl Record {
    #[inline]
    pub fn is_answered(&self) -> bool {
        let has_posted = self.is_posted() && self.reply != Reply::Caller;
        self.is_over() || has_posted || self.trouble.is_some()
    }

    #[inline]
    pub fn is_posted(&self) -> bool {
        matches!(self.stage, Stage::Posted)
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over(_))
    }
}

impl AsMut<Callers> for Worker {
    fn as_mut(&mut self) -> &mut Callers {
        &mut self.callers
    }
}

impl Worker {
    #[rustfmt::skip]
    pub fn new(index: usize, queue: Queue) -> Self {
        let (records, callers, backlog, barrier, unfinished, deferred) = Default::default();
        let (receives, watches, gauge, alarm, lost, is_busy, gathered) = Default::default();
        Self { index, queue, records, callers, backlog, barrier, unfinished, deferred, receives,
               watches, gauge, alarm, lost, is_busy, gathered }
    }

    pub fn is_unfinished(&self) -> bool {
        self.unfinished != 0 || !self.watches.lines.is_empty()
    }

    #[inline(always)]
    pub fn admit(
        &mut self,
        hub: &Hub,
        work: &mut Work<'_>,
        (line, reply): (Line, Reply),
        is_word: bool,
    ) -> usize {
        let (mut descriptor, local) = (work.descriptor, replace(&mut work.local, Local::Inline));
        let is_paced = !hub.options.modelled_cost.is_zero();
        // It is filled in place: a wide copy of narrow fields would wait for their stores.
        let key = self.records.insert(BLANK);
        let record = &mut self.records[key];
        (record.id, record.line, record.reply) = (descriptor.id, line, reply);
        record.counter = descriptor.flags.contains(Flags::COUNT).then_some(descriptor.counter);
        (self.unfinished, self.deferred) = (self.unfinished + 1, self.deferred + 1);
        match line {
            Line::Route(route) => {
                hub.order.count(self.index, route.into(), 1);
                self.gauge.count(route, usize::from(is_paced) * self.backlog.len());
            }
            Line::Receives => self.admit_receive(key, &mut descriptor, &local),
            Line::All => _ = hub.order.flushes.fetch_add(1, Relaxed),
            Line::Sends(which) => hub.order.count(0, which.into(), 1),
        }
        let has_company = is_word && self.callers.carrier.is_some() && self.backlog.is_empty();
        if has_company && !is_paced && !self.queue.core.is_traced() {
            self.gathered.push(Descriptor { id: key as u64, ..descriptor });
        } else {
            self.end_gathering(hub);
            self.enqueue(hub, key, descriptor, local);
        }
        key
    }

    #[inline(always)]
    pub fn enqueue(&mut self, hub: &Hub, key: usize, descriptor: Descriptor, local: Local<'_>) {
        let is_first = self.backlog.is_empty() && hub.options.modelled_cost.is_zero();
        let is_free = is_first && self.receives.is_calm() && self.is_past_barrier(hub);
        if is_free && self.queue.core.vacancy().is_some() {
            self.post(hub, key, descriptor, local);
        } else {
            self.records[key].stage = Stage::Unposted(descriptor, local.into_owned());
            self.backlog.push_back(key as u32);
        }
    }

    /// Adds its part of a barrier, whose flushes take their count from `before` to `total`.
    pub fn mark(&mut self, hub: &Hub, before: u64, total: u64) {
        self.end_gathering(hub);
        let stage = Stage::Unposted(Work::flush_all().descriptor, Ok(Local::Inline));
        let record = Record { stage, id: total, reply: Reply::Barrier, has_caller: false, ..BLANK };
        // A new endpoint's flush would else count for the last barrier, in which it had no part.
        self.barrier = if self.backlog.is_empty() { before } else { self.barrier };
        self.backlog.push_back(self.records.insert(record) as u32);
        self.unfinished += 1;
    }

    fn is_past_barrier(&self, hub: &Hub) -> bool {
        hub.order.flushed.load(Acquire) >= self.barrier
    }

    /// There is a vacancy, so only a copy that finds no registered memory is refused.
    #[inline(always)]
    fn post(&mut self, hub: &Hub, key: usize, descriptor: Descriptor, local: Local<'_>) {
        let work = Work { descriptor, local, more: true }.signal(key as u64);
        let Err(refused) = self.queue.try_post(work) else { return };
        let (rank, status) = (descriptor.peer, Status::LocalKey);
        self.reply(hub, key, Completion { rank, status, ..Completion::blank() });
        if let Some(record) = self.records.get_mut(key).filter(|it| it.reply == Reply::Caller) {
            record.trouble = Some(refused.error.into());
        }
    }

    /// Takes one step towards the work queue, if it can. There is a vacancy.
    fn post_next(&mut self, hub: &Hub) -> Option<()> {
        let Receives { urgent, held, unsettled, .. } = &mut self.receives;
        if let Some(work) = urgent.pop_front() {
            // It has no bytes to copy, so nothing refuses it.
            return self.queue.try_post(work.more()).ok();
        }
        let released = held.pop_front_if(|_| *unsettled == 0);
        let may_go = self.is_past_barrier(hub);
        let is_due = |_: &mut _| may_go && self.gauge.spend(hub, &mut self.alarm);
        let key = released.or_else(|| Some(self.backlog.pop_front_if(is_due)? as usize))?;
        let record = &mut self.records[key];
        match record.reply {
            _ if record.line == Line::Receives && released.is_none() => {
                self.receives.held.push_back(key);
                return Some(());
            }
            Reply::Caller | Reply::Gathered => {}
            Reply::Barrier => self.barrier = record.id,
            Reply::Signalled | Reply::Unsignalled => self.callers.wake(key),
        }
        let Stage::Unposted(descriptor, local) = replace(&mut record.stage, Stage::Posted) else {
            return None;
        };
        match local.map(|local| self.intercept(hub, key, local)) {
            Ok(local) => local.into_iter().for_each(|local| self.post(hub, key, descriptor, local)),
            Err(copy) => self.post(hub, key, descriptor, Local::Borrowed(&copy)),
        }
        Some(())
    }

    /// A pass by a caller.
    pub fn attend(&mut self, hub: &Hub, rings: bool) -> bool {
        let is_busy = self.pass(hub, rings);
        self.callers.passes += 1;
        // The standby thread may have to look at the watches, or at an endpoint that is new.
        if self.is_unfinished() || (is_busy && hub.opened() > 1) {
            self.callers.rouse();
        }
        is_busy
    }

    /// Returns whether it did anything.
    pub fn pass(&mut self, hub: &Hub, rings: bool) -> bool {
        self.alarm = None;
        rings.then(|| self.end_gathering(hub));
        let has_work = !self.backlog.is_empty() || !self.receives.is_calm();
        while has_work && self.queue.core.vacancy().and_then(|_| self.post_next(hub)).is_some() {
            self.is_busy = true;
        }
        self.gauge.working_since.take_if(|_| self.alarm.is_none());
        if rings {
            self.deferred = 0;
            self.queue.ring_if_unrung();
        }
        while let Some(entry) = self.queue.next_signalled() {
            self.retire(hub, entry);
        }
        let has_failed = !self.is_busy && self.queue.core.has_failed();
        // This empties the work queue, so what waits for that follows in later passes.
        if has_failed {
            self.queue.lost_signalled().into_iter().for_each(|entry| self.retire(hub, entry));
        }
        self.review_watches(hub);
        self.look_out(hub, has_failed && !self.is_busy);
        take(&mut self.is_busy)
    }

    #[inline(always)]
    fn retire(&mut self, hub: &Hub, entry: Entry) {
        let done = self.queue.completion(entry);
        self.settle(hub, entry.id as usize, done);
    }

    /// The commonest completion goes straight to its record, where its caller reads it.
    #[inline(always)]
    pub fn settle(&mut self, hub: &Hub, key: usize, done: Completion) {
        let record = &mut self.records[key];
        let (Line::Route(route), Reply::Caller, None, true) =
            (record.line, record.reply, record.counter, record.has_caller)
        else {
            return self.reply(hub, key, Completion { ..done });
        };
        forget(replace(&mut record.stage, Stage::Over(Completion { id: record.id, ..done })));
        hub.order.count(self.index, route.into(), -1);
        (self.unfinished, self.is_busy) = (self.unfinished - 1, true);
        self.callers.wake(key);
    }

    pub fn reply(&mut self, hub: &Hub, key: usize, mut done: Completion) {
        self.is_busy = true;
        let Record { id, line, reply, counter, .. } = self.records[key];
        if reply == Reply::Gathered {
            return self.scatter(hub, key, done);
        } else if line == Line::Receives && done.is_last {
            let Some(last) = self.end_receive(hub, key, done) else { return };
            done = last;
        }
        let (status, is_last) = (done.status, done.is_last);
        (done.id, done.is_unasked) = (id, reply == Reply::Unsignalled && status != Status::Success);
        if reply == Reply::Signalled || done.is_unasked {
            hub.ledger.lock().push(replace(&mut done, Completion::blank()));
        }
        if let Some(counter) = counter.map(usize::from).filter(|&it| it < COMPLETION_COUNTERS) {
            let Count { succeeded, failed } = &mut hub.ledger.lock().counts[counter];
            *if status == Status::Success { succeeded } else { failed } += 1;
        }
        match line {
            _ if !is_last => return,
            Line::Route(route) => hub.order.count(self.index, route.into(), -1),
            Line::Sends(which) => hub.order.count(0, which.into(), -1),
            Line::All => _ = hub.order.flushed.fetch_add(1, AcqRel),
            Line::Receives => {}
        }
        self.unfinished -= 1;
        self.answer(hub, key, done);
    }

    pub fn answer(&mut self, hub: &Hub, key: usize, done: Completion) {
        let record = &mut self.records[key];
        (record.stage, record.trouble, self.is_busy) = (Stage::Over(done), None, true);
        if record.has_caller { self.callers.wake(key) } else { self.discard(hub, key) }
    }

    /// For a caller that has its answer, or has posted work and waits no longer.
    #[inline(always)]
    pub fn release(&mut self, hub: &Hub, key: usize) {
        self.leave(hub, key);
        match self.records[key].is_over() {
            true => _ = self.records.remove(key),
            false => self.records[key].has_caller = false,
        }
    }

    /// For a caller that stops waiting. Work may have been left for it to ring.
    #[inline(always)]
    pub fn leave(&mut self, hub: &Hub, key: usize) {
        if self.callers.leave(key) {
            self.end_gathering(hub);
            self.queue.ring_if_unrung();
        }
    }

    /// For one that goes without its answer.
    pub fn go(&mut self, hub: &Hub, key: usize) {
        self.leave(hub, key);
        self.records[key].has_caller = false;
        match &self.records[key] {
            record if record.is_over() || record.watch.is_some() => self.discard(hub, key),
            Record { reply: Reply::Caller, .. } => self.recall(key, true),
            _ => {}
        }
        self.attend(hub, true);
        self.callers.rouse();
    }

    /// Frees a record, and passes on what no caller has taken.
    fn discard(&mut self, hub: &Hub, key: usize) {
        let Record { stage, id, landing, watch, .. } = self.records.remove(key);
        match (landing, watch, if let Stage::Over(done) = stage { Some(done) } else { None }) {
            (Some(landing), _, Some(done)) => self.keep_message(*landing, done),
            (_, Some(watch), taken) => self.watches.remove(hub, *watch, id, taken),
            (.., Some(done)) if done.status != Status::Success => {
                hub.ledger.lock().push(Completion { is_unasked: true, ..done });
            }
            _ => {}
        }
    }

    /// Ends the waits that a failed device, a lost rank or a lasting flood would make endless.
    fn look_out(&mut self, hub: &Hub, has_failed: bool) {
        let [posted, awaited] = self.receives.from_any.map(|count| count != 0);
        let is_open = |wanted: &_| posted || matches!(wanted, Wanted::Notifications(..));
        let last = self.watches.lines.last_key_value().map(|((wanted, _), _)| wanted);
        let is_open_ended = awaited || last.is_some_and(is_open);
        let senders = if is_open_ended { Senders::Anyone } else { Senders::None };
        let cause = match self.queue.core.look_out(senders, &mut self.lost) {
            Ok(due) if !has_failed => return self.alarm = due.into_iter().chain(self.alarm).min(),
            outcome => outcome.err(),
        };
        let ends_all = !matches!(cause, Some(Error::RankLost { .. }));
        let is_hopeless = |record: &Record| match (&record.watch, &record.landing, record.reply) {
            (Some(watch), ..) => ends_all || is_open(&watch.0),
            (_, Some(it), Reply::Caller) => ends_all || it.wanted.peer == ANY_SOURCE,
            _ => ends_all && matches!(record.line, Line::Sends(_)),
        };
        let waits = |it: &Record| it.has_caller && !it.is_over() && is_hopeless(it);
        for (key, record) in self.records.iter_mut().filter(|(_, record)| waits(record)) {
            record.trouble = Some(Box::new(match cause {
                Some(Error::RankLost { rank, .. }) => Error::rank_lost(rank),
                Some(Error::Capped { cap, patience, .. }) => Error::capped(cap, patience),
                Some(Error::HeldBack { patience, .. }) => Error::held_back(patience),
                _ => Error::standstill(&**hub.device.backend()),
            }));
            self.callers.wake(key);
        }
    }
}
