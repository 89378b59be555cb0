//! From a worker's completion queue to the callers concerned.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::Duration;

use ferrule_abi::{Completion as Entry, Flags, Status};

use super::{Record, Worker};
use crate::offload::hub::Hub;
use crate::offload::request::{Line, Reply};
use crate::{Completion, Error, Rank};

/// Why waits that the NIC will not end are given up.
#[derive(Clone, Copy)]
pub enum Trouble {
    Lost(Rank),
    Capped(usize, Duration),
    HeldBack(Duration),
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Lost(rank) => Self::rank_lost(rank),
            Trouble::Capped(cap, patience) => Self::capped(cap, patience),
            Trouble::HeldBack(patience) => Self::held_back(patience),
        }
    }
}

impl Worker {
    #[inline]
    pub fn retire(&mut self, hub: &Hub, entry: Entry) {
        self.news.is_busy = true;
        let completion = self.queue.completion(entry);
        // A cancel that fails has nothing to cancel: its receive has failed in the same way.
        if entry.seal.flags.contains(Flags::SIGNAL) {
            self.conclude(hub, entry.id as usize, completion);
        }
    }

    #[inline]
    pub(super) fn conclude(&mut self, hub: &Hub, name: usize, completion: Completion) {
        if !completion.is_last {
            let Record { id, counter, .. } = self.records[name];
            hub.ledger.push(Completion { id, ..completion });
            return self.tally(hub, counter, completion.status);
        }
        let record = self.records.remove(name);
        match record.line {
            Line::Route(route) => {
                self.news.has_freed_others |= hub.routes[usize::from(route)].retire(self.index, 1);
            }
            Line::Receives => return self.conclude_receive(hub, record, completion),
            _ => {}
        }
        self.reply(hub, &record, completion);
    }

    /// Returns the completion if its caller has gone.
    #[inline]
    pub(super) fn reply(
        &mut self,
        hub: &Hub,
        record: &Record,
        completion: Completion,
    ) -> Option<Completion> {
        let (status, completion) = (completion.status, Completion { id: record.id, ..completion });
        match &record.reply {
            Reply::Completion => {
                if record.counter.is_some() {
                    self.tally(hub, record.counter, status);
                }
                return record
                    .caller
                    .as_ref()?
                    .answer(Ok(completion), &mut self.wakers)
                    .err()?
                    .ok();
            }
            Reply::Marker(gate) => self.news.has_freed_others |= gate.fetch_sub(1, AcqRel) == 1,
            Reply::Posting | Reply::Nothing => {
                let is_listed = record.is_signalled || status != Status::Success;
                if is_listed {
                    hub.ledger.push(Completion { is_unasked: !record.is_signalled, ..completion });
                }
                if is_listed || record.counter.is_some() {
                    self.tally(hub, record.counter, status);
                }
            }
        }
        None
    }

    fn tally(&mut self, hub: &Hub, counter: Option<u8>, status: Status) {
        counter.inspect(|&counter| hub.ledger.tally(counter, status != Status::Success));
        self.news.has_changed_ledger = true;
    }

    /// Ends the waits that a lost rank or a lasting flood would make endless. Returns when to look
    /// again.
    #[inline]
    pub(super) fn look_out(&mut self) -> Option<Duration> {
        let is_open_ended = self.receives.awaited_from_any != 0
            || self.watches.awaits_notifications()
            || (self.receives.posted_from_any != 0 && self.watches.len() != 0);
        let trouble = match self.queue.look_out(is_open_ended, &mut self.lost) {
            Ok(alarm) => return alarm,
            Err(Error::RankLost { rank, .. }) => Trouble::Lost(rank),
            Err(Error::Capped { cap, patience, .. }) => Trouble::Capped(cap, patience),
            Err(Error::HeldBack { patience, .. }) => Trouble::HeldBack(patience),
            Err(_) => return None,
        };
        self.give_up(trouble);
        None
    }

    /// For a device that has failed. This empties the work queue, so the orders that wait for it
    /// follow in later passes.
    #[cold]
    pub(super) fn retire_lost(&mut self, hub: &Hub) {
        hub.has_failed.store(true, Relaxed);
        for entry in self.queue.core.lost_completions() {
            self.retire(hub, entry);
        }
    }

    #[cold]
    fn give_up(&mut self, trouble: Trouble) {
        self.news.is_busy = true;
        let is_flood = !matches!(trouble, Trouble::Lost(_));
        self.fail_receives(trouble, is_flood);
        self.fail_watches(|| trouble.into(), is_flood || self.receives.posted_from_any != 0);
        let sends = self.records.iter_mut().filter(|(_, it)| is_flood && it.line == Line::Sends);
        for caller in sends.filter_map(|(_, record)| record.caller.take()) {
            let _ = caller.answer(Err(trouble.into()), &mut self.wakers);
        }
    }
}
