//! What a program asks of a shared queue.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::Opcode;

use super::request::{Reply, Request};
use super::watch::{Watch, Watched};
use super::worker::Worker;
use super::{Pending, SharedQueue};
use crate::{
    AtomicOp, Buffer, Claimed, Completion, CompletionCounter, Count, Element, Error, Match,
    Message, Refused, Remote, Result, To, Window, Work,
};

/// Operations whose caller gets the result.
impl SharedQueue {
    /// Starts any `work` but a multi-receive, and gives its completion, which may report a failure.
    #[inline(always)]
    pub fn run(&self, work: Work<'_>) -> Pending<'_, Completion> {
        self.hub().call(work, |_, completion| Ok(completion))
    }

    /// Writes a copy of `bytes` to `to`.
    #[inline]
    pub fn put(&self, to: Remote, bytes: &[u8]) -> Pending<'_, ()> {
        self.hub().call(Work::put_bytes(to, bytes), |_, completion| completion.result())
    }

    /// Writes one value to `to`.
    #[inline]
    pub fn put_value<T: Element>(&self, to: Remote, value: T) -> Pending<'_, ()> {
        self.hub().call(Work::put_value(to, value), |_, completion| completion.result())
    }

    /// Fills `into` from `from`. To get the buffer back after a failure too, use [`run`](Self::run).
    #[inline]
    pub fn get(&self, from: Remote, into: Buffer) -> Pending<'_, Buffer> {
        let finish = |_: &_, done: Completion| done.result().map(|()| returned_buffer(done));
        self.hub().call(Work::get(from, into), finish)
    }

    /// Reads one value from `from`.
    #[inline(always)]
    pub fn get_value<T: Element>(&self, from: Remote) -> Pending<'_, T> {
        self.hub().call(Work::get_value::<T>(from), |_, completion| completion.value())
    }

    /// Applies `op` to the element at `to`, and gives its old value.
    #[inline(always)]
    pub fn fetch<T: Element>(&self, to: Remote, op: AtomicOp, operand: T) -> Pending<'_, T> {
        self.hub().call(Work::fetch(to, op, operand), |_, completion| completion.value())
    }

    /// Stores `new` at `to` if `expected` is there, and gives what was there.
    #[inline(always)]
    pub fn compare_swap<T: Element>(&self, to: Remote, expected: T, new: T) -> Pending<'_, T> {
        let work = Work::compare_swap(to, AtomicOp::SwapIfEqual, expected, new);
        self.hub().call(work, |_, completion| completion.value())
    }

    /// Sends a copy of `bytes`.
    pub fn send(&self, to: To, bytes: &[u8]) -> Pending<'_, ()> {
        self.hub().call(Work::send_bytes(to, bytes), |_, completion| completion.result())
    }

    /// Receives a message into the start of `into`.
    pub fn receive(&self, wanted: Match, into: Buffer) -> Pending<'_, (Message, Buffer)> {
        let finish = |_: &_, done: Completion| Ok((done.message()?, returned_buffer(done)));
        self.hub().call(Work::receive(wanted, into), finish)
    }

    /// As [`Queue::peek`](crate::Queue::peek). It blocks, but only until the NIC has looked.
    pub fn peek(&self, wanted: Match) -> Result<Option<Message>> {
        Ok(self.look(wanted, Opcode::Peek)?.map(|found| found.message))
    }

    /// As [`Queue::claim`](crate::Queue::claim). It blocks, but only until the NIC has looked.
    pub fn claim(&self, wanted: Match) -> Result<Option<Claimed>> {
        self.look(wanted, Opcode::Claim)
    }

    fn look(&self, wanted: Match, opcode: Opcode) -> Result<Option<Claimed>> {
        let completion = self.run(Work::inline(wanted.descriptor(opcode), 0, &[])).wait()?;
        let (message, record) = (completion.message()?, completion.value.0);
        Ok((record != 0).then_some(Claimed { message, record }))
    }
}

fn returned_buffer(completion: Completion) -> Buffer {
    completion.into_buffer().expect("a completion returns its buffer")
}

/// Work that nobody in particular waits for. It gets a completion as it would on a
/// [`Queue`](crate::Queue), which goes to whichever caller asks for the next one.
impl SharedQueue {
    /// Starts `work`. The answer comes at once, unless the queue is full: then once there is room.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (queue, window) = (job.domain().shared_queue()?, job.domain().window(8)?);
    /// # let word = window.remote().at(0);
    /// use ferrule::{AtomicOp, Work};
    ///
    /// queue.put_value(word, 40_u64).wait()?;
    /// queue.post(Work::atomic(word, AtomicOp::Sum, 2_u64)).wait()?;
    /// queue.post(Work::get_value::<u64>(word)).wait()?;
    /// assert_eq!(queue.completion().wait()?.value::<u64>()?, 42);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn post(&self, work: Work<'_>) -> Pending<'_, ()> {
        let hub = self.hub();
        if let Err(error) = hub.check(&work) {
            return Pending::ready(Err(error));
        }
        // On a model, nothing would post it between two calls.
        let must_wait =
            hub.waiting_beside(&work) >= hub.depths.0 || (hub.is_modelled && !work.more);
        match hub.order(work, if must_wait { Reply::Posting } else { Reply::Nothing }) {
            Some(waiter) => Pending::new(Ok(waiter), |_, _| Ok(())),
            None => Pending::ready(Ok(())),
        }
    }

    /// Starts `work`, or hands it back: with [`Error::QueueFull`] if an endpoint's depth of work
    /// waits already, or if the depths of both its rings together are in untaken completions.
    #[allow(clippy::result_large_err, reason = "a refusal hands the work back")]
    pub fn try_post<'a>(&self, work: Work<'a>) -> Result<(), Refused<'a>> {
        let (hub, (work_depth, completion_depth)) = (self.hub(), self.hub().depths);
        let is_full = || {
            hub.waiting_beside(&work) >= work_depth
                || hub.ledger.len() >= work_depth + completion_depth
        };
        let is_refused = is_full() && !hub.domain.device().0.is_inherited() && {
            hub.progress();
            is_full()
        };
        if let Err(error) = if is_refused { Err(Error::QueueFull) } else { hub.check(&work) } {
            return Err(Refused { work, error });
        }
        hub.order(work, Reply::Nothing);
        Ok(())
    }

    /// The oldest completion of posted work, if there is one. It never blocks.
    pub fn poll(&self) -> Option<Completion> {
        let hub = self.hub();
        hub.domain.device().0.check_own().ok()?;
        if hub.ledger.len() == 0 || hub.endpoints().any(|it| it.waiting.load(Relaxed) != 0) {
            hub.progress();
        }
        hub.ledger.pop()
    }

    /// Waits for the oldest completion of posted work, which another caller may have yet to post.
    pub fn completion(&self) -> Pending<'_, Completion> {
        Pending::new(Ok(self.hub().watch(Watch::Completion)), |hub, completion| {
            hub.ledger.deliver(&completion);
            Ok(completion)
        })
    }

    /// Whether signalled work that was posted is unfinished. Not part of the stable interface.
    #[doc(hidden)]
    pub fn expects_completions(&self) -> bool {
        self.hub().any_worker(Worker::expects_completions)
    }

    /// As [`Queue::cancel`](crate::Queue::cancel), for a posted receive.
    pub fn cancel(&self, wanted: Match, id: u64) {
        let descriptor = Work::inline(wanted.descriptor(Opcode::Receive), 0, &[]).id(id).descriptor;
        self.hub().ask(Request::Cancel(descriptor));
    }

    /// Waits until every put, get and atomic that any caller has started is complete at its target.
    ///
    /// Failures of unsignalled posted work are taken, whoever posted it, and the first is returned.
    pub fn flush(&self) -> Pending<'_, ()> {
        self.hub().flush(|hub, completion| completion.result().and(hub.ledger.take_failures()))
    }

    /// A new completion counter, at zero, for this queue's work.
    pub fn counter(&self) -> Result<CompletionCounter> {
        self.hub().ledger.counter()
    }

    /// What `counter` has counted so far.
    pub fn count(&self, counter: CompletionCounter) -> Count {
        self.hub().progress();
        self.hub().ledger.count(counter.index)
    }

    /// Waits until `counter` has counted `total` operations, failed ones included.
    pub fn counted(&self, counter: CompletionCounter, total: u64) -> Pending<'_, Count> {
        let waiter = self.hub().watch(Watch::Count { counter: counter.index, total });
        Pending::new(Ok(waiter), |_, it| Ok(Count { succeeded: it.value.0, failed: it.value.1 }))
    }
}

/// Notifications, of windows made with
/// [`shared_notifications`](crate::WindowOptions::shared_notifications). Callers that wait for the
/// same are served in order.
impl SharedQueue {
    /// Takes `count` of the window's notifications with this `id`, if that many have come.
    pub fn test_notified(&self, window: &Window, id: u16, count: u64) -> Result<bool> {
        window.check_notifies(self.listener().serial, &[id])?;
        self.hub().progress();
        let check = || self.domain().device().check().map(|()| false);
        Ok(window.take_notifications(id, count)? || check()?)
    }

    /// Waits for `count` of the window's notifications with this `id`, and takes them.
    ///
    /// Any rank might be the sender, so a crash ends every such wait with [`Error::RankLost`], and
    /// so does being the last rank left.
    pub fn notified(&self, window: &Window, id: u16, count: u64) -> Pending<'_, ()> {
        let waiter = self.notifications(window, &[id], count).map(|it| self.hub().watch(it));
        Pending::new(waiter, |_, _| Ok(()))
    }

    /// Waits for one notification with any of `ids`, takes it, and gives its id. Earlier ids in the
    /// list go first.
    pub fn any_notified(&self, window: &Window, ids: &[u16]) -> Pending<'_, u16> {
        let waiter = self.notifications(window, ids, 1).map(|it| self.hub().watch(it));
        Pending::new(waiter, |_, completion| Ok(completion.id as u16))
    }

    fn notifications(&self, window: &Window, ids: &[u16], count: u64) -> Result<Watch> {
        window.check_notifies(self.listener().serial, ids)?;
        // Taking none checks the id.
        ids.iter().try_for_each(|&id| window.take_notifications(id, 0).map(drop))?;
        Ok(Watch::Notifications { window: Watched(window.alias()), ids: ids.into(), count })
    }
}
