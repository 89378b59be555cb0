//! What a program asks of a shared queue.

use ferrule_abi::{COMPLETION_COUNTERS, Flags, Opcode};

use super::{Begun, Finish, Pending, Record, Reply, SharedQueue, Wanted, turn};
use crate::{
    AtomicOp, Buffer, Claimed, Completion, CompletionCounter, Count, Element, Error, Match,
    Message, Refused, Remote, Result, To, Window, Work,
};

fn buffer_of(done: &mut Completion) -> Buffer {
    done.take().into_buffer().expect("a completion returns its buffer")
}

/// Operations whose caller gets the result.
impl SharedQueue {
    /// Starts any `work` but a multi-receive, and gives its completion, which may report a failure.
    pub fn run(&self, work: Work<'_>) -> Pending<'_, Completion> {
        let finish: Finish<_> = |_, done| Ok(done.take());
        if work.descriptor.flags.contains(Flags::MULTI) {
            let cure = "a multi-receive has many completions; give it to `SharedQueue::post`";
            return self.hub.awaiting(Err(Error::Invalid(cure.into()).into()), finish);
        }
        self.hub.call(work, finish)
    }

    /// Writes a copy of `bytes` to `to`.
    pub fn put(&self, to: Remote, bytes: &[u8]) -> Pending<'_, ()> {
        self.hub.call(Work::put_bytes(to, bytes), |_, done| done.result())
    }

    /// Writes one value to `to`.
    pub fn put_value<T: Element>(&self, to: Remote, value: T) -> Pending<'_, ()> {
        self.hub.call_at::<T, _>(to, Work::put_value(to, value), |_, done| done.result())
    }

    /// Fills `into` from `from`. To get the buffer back after a failure too, use [`run`](Self::run).
    pub fn get(&self, from: Remote, into: Buffer) -> Pending<'_, Buffer> {
        self.hub.call(Work::get(from, into), |_, done| done.result().map(|()| buffer_of(done)))
    }

    /// Reads one value from `from`.
    #[inline(always)]
    pub fn get_value<T: Element>(&self, from: Remote) -> Pending<'_, T> {
        self.hub.call_at::<T, _>(from, Work::get_value::<T>(from), |_, done| done.value())
    }

    /// Applies `op` to the element at `to`, and gives its old value.
    #[inline(always)]
    pub fn fetch<T: Element>(&self, to: Remote, op: AtomicOp, operand: T) -> Pending<'_, T> {
        self.hub.call_at::<T, _>(to, Work::fetch(to, op, operand), |_, done| done.value())
    }

    /// Stores `new` at `to` if `expected` is there, and gives what was there.
    #[inline(always)]
    pub fn compare_swap<T: Element>(&self, to: Remote, expected: T, new: T) -> Pending<'_, T> {
        let work = Work::compare_swap(to, AtomicOp::SwapIfEqual, expected, new);
        self.hub.call_at::<T, _>(to, work, |_, done| done.value())
    }

    /// Sends a copy of `bytes`.
    pub fn send(&self, to: To, bytes: &[u8]) -> Pending<'_, ()> {
        self.hub.call(Work::send_bytes(to, bytes), |_, done| done.result())
    }

    /// Receives a message into the start of `into`.
    ///
    /// A longer message is received whole, in case this receive is dropped, and is cut when the
    /// caller takes its [`Error::Truncated`]. If no memory can be registered for that, it is cut at
    /// once.
    pub fn receive(&self, wanted: Match, into: Buffer) -> Pending<'_, (Message, Buffer)> {
        self.hub.call(Work::receive(wanted, into), |_, it| Ok((it.message()?, buffer_of(it))))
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

/// Work that nobody in particular waits for. It gets a completion as it would on a
/// [`Queue`](crate::Queue), which goes to whichever caller asks for the next one.
impl SharedQueue {
    /// Starts `work`. The answer comes at once, unless the queue is full: then once there is room.
    pub fn post(&self, mut work: Work<'_>) -> Pending<'_, ()> {
        self.hub.awaiting(self.hub.post(&mut work, true), |_, _| Ok(()))
    }

    /// Starts `work`, or hands it back: with [`Error::QueueFull`] if an endpoint's depth of work
    /// waits already, or if the depths of both its rings together are in untaken completions.
    #[allow(clippy::result_large_err, reason = "a refusal hands the work back")]
    pub fn try_post<'a>(&self, mut work: Work<'a>) -> Result<(), Refused<'a>> {
        let mut attempt = || self.hub.post(&mut work, false).map(drop);
        let outcome = attempt().or_else(|_| (self.hub.progress(), attempt()).1);
        outcome.map_err(|error| Refused { work, error: *error })
    }

    /// The oldest completion of posted work, if there is one. It never blocks.
    pub fn poll(&self) -> Option<Completion> {
        self.hub.progress().ok()?;
        let mut ledger = self.hub.ledger.lock();
        ledger.untaken.pop_front().map(|oldest| ledger.deliver(oldest))
    }

    /// Waits for the oldest completion of posted work, which another caller may have yet to post.
    pub fn completion(&self) -> Pending<'_, Completion> {
        let finish: Finish<_> = |hub, done| Ok(hub.ledger.lock().deliver(done.take()));
        self.hub.awaiting(self.hub.watch(Wanted::Completion, None), finish)
    }

    /// Whether signalled work that was posted is unfinished. Not part of the stable interface.
    #[doc(hidden)]
    pub fn expects_completions(&self) -> bool {
        let is_owed = |(_, it): (_, &Record)| it.reply == Reply::Signalled && !it.is_over();
        let expects = |index| self.hub.endpoint(index).lock().records.iter().any(is_owed);
        self.hub.progress().is_ok() && (0..self.hub.opened()).any(expects)
    }

    /// As [`Queue::cancel`](crate::Queue::cancel), for a posted receive.
    ///
    /// Its time is linear in the endpoint's unfinished operations.
    pub fn cancel(&self, wanted: Match, id: u64) {
        let (hub, mut named) = (&self.hub, wanted.descriptor(Opcode::Receive));
        named.id = id;
        let cancel =
            || turn(hub.endpoint(0).lock(), |it| (it.cancel(&named), it.attend(hub, true)));
        (!hub.device.is_inherited()).then(cancel);
    }

    /// Waits until every put, get and atomic that any caller has started is complete at its target.
    ///
    /// It takes the failures of any caller's unsignalled or dropped work, and returns the first.
    /// It leaves out those that [`poll`](Self::poll) or [`completion`](Self::completion) has
    /// returned. A `completion` that has not been awaited yet hides nothing.
    pub fn flush(&self) -> Pending<'_, ()> {
        let finish: Finish<_> = |hub, done| done.result().and(hub.ledger.lock().take_failures());
        self.hub.call(Work::flush_all(), finish)
    }

    /// A new completion counter, at zero, for this queue's work.
    pub fn counter(&self) -> Result<CompletionCounter> {
        self.hub.device.check_own()?;
        let made = &mut self.hub.ledger.lock().counters;
        Error::check_limit("completion counters", usize::from(*made) + 1, COMPLETION_COUNTERS)?;
        Ok(CompletionCounter { index: std::mem::replace(made, *made + 1) })
    }

    /// What `counter` has counted so far.
    pub fn count(&self, counter: CompletionCounter) -> Count {
        let count = |()| self.hub.ledger.lock().counts[usize::from(counter.index)];
        self.hub.progress().map(count).unwrap_or_default()
    }

    /// Waits until `counter` has counted `total` operations, failed ones included.
    pub fn counted(&self, counter: CompletionCounter, total: u64) -> Pending<'_, Count> {
        let finish: Finish<_> = |_, it| Ok(Count { succeeded: it.value.0, failed: it.value.1 });
        self.hub.awaiting(self.hub.watch(Wanted::Count(counter.index, total), None), finish)
    }
}

/// Notifications, of windows made with
/// [`shared_notifications`](crate::WindowOptions::shared_notifications). Callers that wait for the
/// same are served in order.
impl SharedQueue {
    /// Takes `count` of the window's notifications with this `id`, if that many have come.
    pub fn test_notified(&self, window: &Window, id: u16, count: u64) -> Result<bool> {
        window.check_notifies(self.listener().serial, &[id])?;
        self.hub.progress()?;
        Ok(window.take_notifications(id, count)? || self.hub.device.check().map(|()| false)?)
    }

    /// Waits for `count` of the window's notifications with this `id`, and takes them.
    ///
    /// Any rank might be the sender, so a crash ends every such wait with [`Error::RankLost`], and
    /// so does being the last rank left.
    pub fn notified(&self, window: &Window, id: u16, count: u64) -> Pending<'_, ()> {
        self.hub.awaiting(self.notifications(window, &[id], count), |_, _| Ok(()))
    }

    /// Waits for one notification with any of `ids`, takes it, and gives its id. Earlier ids in the
    /// list go first.
    pub fn any_notified(&self, window: &Window, ids: &[u16]) -> Pending<'_, u16> {
        self.hub.awaiting(self.notifications(window, ids, 1), |_, it| Ok(it.id as u16))
    }

    fn notifications(&self, window: &Window, ids: &[u16], count: u64) -> Begun {
        window.check_notifies(self.listener().serial, ids)?;
        // Taking none checks the id.
        ids.iter().try_for_each(|&id| window.take_notifications(id, 0).map(drop))?;
        let wanted = Wanted::Notifications(window.remote().key(), ids.into(), count);
        self.hub.watch(wanted, Some(window))
    }
}
