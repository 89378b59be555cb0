//! Outcomes that no one caller waits for, and the lines of those who wait for any of them.
//!
//! The first worker takes what a caller waits for on its behalf, so it wakes only those that it can
//! satisfy. What a caller leaves behind is given back.

use std::{collections::BTreeMap, collections::VecDeque, sync::Arc};

use super::{BLANK, Begun, Hub, Place, Record, Worker, turn};
use crate::{Completion, Count, Result, Window, limits};

#[derive(Default)]
#[repr(align(128))]
pub struct Ledger {
    pub untaken: VecDeque<Completion>,
    /// What the next flush must report. A failure stays here while its completion is with a caller
    /// who has yet to look. Its number is that one's `tag`, which only receives use.
    failures: BTreeMap<u64, Result<()>>,
    failed: u64,
    pub counts: [Count; limits::COMPLETION_COUNTERS],
    pub counters: u8,
}

impl Ledger {
    pub fn push(&mut self, mut completion: Completion) {
        if completion.is_unasked {
            (completion.tag, self.failed) = (self.failed, self.failed + 1);
            self.failures.insert(completion.tag, completion.result());
        }
        self.untaken.push_back(completion);
    }

    /// For a completion from `untaken` that the program now gets.
    pub fn deliver(&mut self, completion: Completion) -> Completion {
        completion.is_unasked.then(|| self.failures.remove(&completion.tag));
        completion
    }

    /// For one that it will not get.
    pub fn put_back(&mut self, completion: Completion) {
        if !completion.is_unasked || self.failures.contains_key(&completion.tag) {
            self.untaken.push_front(completion);
        }
    }

    /// Takes the failures that nobody has asked for, and returns the first.
    pub fn take_failures(&mut self) -> Result<()> {
        let first = std::mem::take(&mut self.failures).into_values().next().unwrap_or(Ok(()));
        first.inspect_err(|_| self.untaken.retain(|completion| !completion.is_unasked))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Completion,
    /// A counter and its total. The answer's value is the count.
    Count(u8, u64),
    /// A window's key, some ids, and how many with one of those. The answer has that id.
    Notifications(u64, Arc<[u16]>, u64),
}

pub struct Watch(pub Wanted, Option<Window>);

#[derive(Default)]
pub struct Watches {
    /// The records' keys, by their places in line.
    pub lines: BTreeMap<(Wanted, u64), usize>,
    places: u64,
    /// The endpoint's events at the last look at the notifications, unless some were given back.
    seen: Option<u32>,
}

impl Watch {
    fn take(&self, hub: &Hub) -> Option<Completion> {
        match self.0 {
            Wanted::Completion => hub.ledger.lock().untaken.pop_front(),
            Wanted::Count(counter, total) => {
                let count = hub.ledger.lock().counts[usize::from(counter)];
                let value = (count.succeeded, count.failed);
                (value.0 + value.1 >= total).then_some(Completion { value, ..Completion::blank() })
            }
            Wanted::Notifications(_, ref ids, count) => {
                let window = self.1.as_ref()?;
                let take = |id: &&u16| matches!(window.take_notifications(**id, count), Ok(true));
                ids.iter().find(take).map(|&id| Completion { id: id.into(), ..Completion::blank() })
            }
        }
    }
}

impl Watches {
    pub fn remove(&mut self, hub: &Hub, watch: Watch, place: u64, taken: Option<Completion>) {
        match (watch.0, watch.1, taken) {
            (wanted, _, None) => _ = self.lines.remove(&(wanted, place)),
            (Wanted::Notifications(.., count), Some(window), Some(taken)) => {
                window.return_notifications(taken.id as u16, count);
                self.seen = None;
            }
            (Wanted::Completion, _, Some(taken)) => hub.ledger.lock().put_back(taken),
            _ => {}
        }
    }
}

impl Worker {
    /// Serves the first of a line for as long as it can.
    fn satisfy(&mut self, hub: &Hub, wanted: &Wanted) {
        while let Some((first, &key)) = self.watches.lines.range((wanted.clone(), 0)..).next()
            && first.0 == *wanted
            && let Some(taken) = self.records[key].watch.as_ref().and_then(|it| it.take(hub))
        {
            self.watches.lines.remove(&first.clone());
            self.answer(hub, key, taken);
        }
    }

    #[inline(always)]
    pub fn review_watches(&mut self, hub: &Hub) {
        let Some(((first, _), _)) = self.watches.lines.first_key_value() else { return };
        let (events, mut next) = (self.queue.core.events(), Some(first.clone()));
        let is_news = self.watches.seen.replace(events) != Some(events);
        let may_have_come = |it: &Wanted| is_news || !matches!(it, Wanted::Notifications(..));
        while let Some(wanted) = next.filter(may_have_come) {
            self.satisfy(hub, &wanted);
            next = self.watches.lines.range((wanted, u64::MAX)..).next().map(|it| it.0.0.clone());
        }
    }
}

impl Hub {
    pub fn watch(&self, wanted: Wanted, window: Option<&Window>) -> Begun {
        self.device.check_own()?;
        let watch = Some(Watch(wanted.clone(), window.map(Window::alias)).into());
        turn(self.endpoint(0).lock(), |worker| {
            let id = worker.watches.places;
            let key = worker.records.insert(Record { id, watch, ..BLANK });
            worker.watches.places += 1;
            worker.watches.lines.insert((wanted.clone(), id), key);
            worker.satisfy(self, &wanted);
            worker.callers.rouse();
            Ok(Some(Place::new(0, key)))
        })
    }
}
