//! The owner of one endpoint. A pass takes in requests, posts them behind one doorbell, and answers
//! those that are complete. It never waits.

mod balance;
mod posting;
mod receives;
mod retiring;
mod watches;

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slab::Slab;

use self::balance::Gauge;
pub use self::balance::Load;
use self::posting::Unposted;
use self::receives::{Recall, Receives};
use self::watches::Watches;
use super::SharedOptions;
use super::hub::{Hub, Turn};
use super::protocol::Serves;
use super::request::{Answer, Line, Reply, Request, Slot};
use super::stray::Landing;
use crate::Queue;
use ferrule_core::Loss;

pub struct Worker {
    index: usize,
    pub queue: Queue,
    /// Every order from its arrival until its end. Its key is its name, and its descriptor's id.
    records: Slab<Record>,
    /// Counts orders and watches.
    serial: u64,
    /// Orders that wait for something other than room, and so hold up the rest of their line.
    holds: FxHashMap<Line, VecDeque<Unposted>>,
    /// Orders that wait for room in the work queue.
    backlog: VecDeque<Unposted>,
    receives: Receives,
    watches: Watches,
    /// A rank whose loss will end the waits that any rank could satisfy.
    lost: Option<Loss>,
    gauge: Gauge,
    /// Whether a lone caller may post past all of this.
    allows_shortcut: bool,
    wakers: Vec<Waker>,
    news: News,
}

struct Record {
    /// The program's own.
    id: u64,
    serial: u64,
    line: Line,
    reply: Reply,
    caller: Option<Arc<Slot>>,
    landing: Option<Arc<Landing>>,
    counter: Option<u8>,
    is_signalled: bool,
    is_held: bool,
    recall: Option<Recall>,
}

/// What the current pass has done.
#[derive(Default)]
struct News {
    is_busy: bool,
    /// Orders that no longer wait.
    dispatched: usize,
    has_changed_ledger: bool,
    has_freed_others: bool,
}

/// What a pass found.
#[derive(Clone, Copy)]
pub struct Outcome {
    /// Whether it did anything, so that another may do more.
    pub is_busy: bool,
    /// Whether anything is left to wait for.
    pub is_unfinished: bool,
    /// Whether other callers are probably about.
    pub is_crowded: bool,
    /// When the worker must run again, even if the NIC says nothing.
    pub alarm: Option<Duration>,
}

impl Outcome {
    pub const IDLE: Self =
        Self { is_busy: false, is_unfinished: false, is_crowded: false, alarm: None };
    pub const CROWDED: Self = Self { is_crowded: true, ..Self::IDLE };

    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            is_busy: self.is_busy | other.is_busy,
            is_unfinished: self.is_unfinished | other.is_unfinished,
            is_crowded: self.is_crowded | other.is_crowded,
            alarm: self.alarm.into_iter().chain(other.alarm).min(),
        }
    }
}

impl Worker {
    pub fn new(index: usize, queue: Queue, options: &SharedOptions) -> Self {
        Self {
            index,
            gauge: Gauge::new(queue.domain().device().now()),
            queue,
            records: Slab::new(),
            serial: 0,
            holds: FxHashMap::default(),
            backlog: VecDeque::new(),
            receives: Receives::default(),
            watches: Watches::default(),
            lost: None,
            allows_shortcut: options.modelled_cost.is_zero() && !options.is_restless,
            wakers: Vec::new(),
            news: News::default(),
        }
    }

    #[inline]
    pub fn pass(turn: &mut Turn<'_>, hub: &Hub) -> Outcome {
        let started = turn.start_timing(hub);
        turn.take_arrivals(|worker, request, slot| worker.admit(hub, request, slot));
        let outcome = turn.work(hub);
        if let Some(started) = started.filter(|_| outcome.is_busy) {
            turn.gauge.add_busy(hub.backend().now() - started);
        }
        outcome
    }

    #[inline]
    fn admit(&mut self, hub: &Hub, request: Request, slot: Arc<Slot>) {
        self.news.is_busy = true;
        match request {
            Request::Order(order) => {
                let waits = matches!(order.reply, Reply::Completion | Reply::Posting);
                self.admit_order(hub, order, waits.then_some(slot));
            }
            Request::Cancel(descriptor) => self.cancel(&descriptor),
            Request::Withdraw(caller) => self.withdraw(&caller),
            Request::Return(stray) => self.receives.keep(*stray),
            Request::Watch(watch) => self.watch(hub, watch, slot),
            Request::Unwatch(watch, caller) => self.watches.remove(&watch, &caller),
        }
        self.offer_strays();
    }

    /// A pass, but for the inbox.
    pub fn work(&mut self, hub: &Hub) -> Outcome {
        if !self.holds.is_empty() {
            self.release_holds(hub);
        }
        let next_post = self.post_backlog(hub);
        if self.queue.has_unrung() {
            self.queue.ring();
        }
        while let Some(entry) = self.queue.next_entry() {
            self.retire(hub, entry);
        }
        let has_failed =
            hub.has_failed.load(Relaxed) || (!self.news.is_busy && self.queue.core.has_failed());
        if has_failed {
            self.retire_lost(hub);
        }
        let mut alarm = None;
        if self.index == 0 {
            self.review_watches(hub);
            alarm = self.look_out();
        }
        self.balance(hub);
        if has_failed {
            self.fail_watches(|| hub.standstill(), true);
        }

        let News { is_busy, dispatched, has_changed_ledger, has_freed_others } =
            take(&mut self.news);
        if dispatched != 0 {
            hub.endpoint(self.index).waiting.fetch_sub(dispatched, Relaxed);
        }
        if has_freed_others {
            hub.tell_every_worker();
        } else if has_changed_ledger && self.index != 0 {
            hub.tell_watchers();
        }
        let waiting = self.records.len() + self.watches.len();
        Outcome {
            is_busy: is_busy || dispatched != 0,
            is_unfinished: waiting != 0,
            is_crowded: waiting > 1,
            alarm: alarm.into_iter().chain(next_post).min(),
        }
    }

    pub fn expects_completions(&self) -> bool {
        let is_posted = |record: &Record| matches!(record.reply, Reply::Posting | Reply::Nothing);
        self.records.iter().any(|(_, record)| record.is_signalled && is_posted(record))
    }
}

impl Serves<Request, Answer> for Worker {
    fn any_caller(&self, is_chosen: impl FnMut(&Slot) -> bool) -> bool {
        let callers = self.records.iter().filter_map(|(_, record)| record.caller.as_deref());
        callers.chain(self.watches.callers()).any(is_chosen)
    }

    #[inline]
    fn wakers(&mut self) -> &mut Vec<Waker> {
        &mut self.wakers
    }
}
