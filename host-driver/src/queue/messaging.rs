//! Sending and receiving: the work for it, and the blocking calls.

use ferrule_abi::message::{ANY_SOURCE, Assurance, EAGER_BYTES};
use ferrule_abi::{Descriptor, Flags, INLINE_BYTES, Opcode, Status};
use ferrule_core::Senders;
use ferrule_device::HostWork;
use zerocopy::IntoBytes;

use super::{Claimed, Completion, Match, Queue, To, Work, token};
use crate::{Buffer, Element, Message, Result, Sink, Source};

/// Messages need a queue that has a [port](crate::QueueOptions::port). A send is complete when its
/// memory is free again; a receive always gets a completion.
impl<'a> Work<'a> {
    /// Sends registered memory, with no copy by the host.
    #[inline(always)]
    pub fn send(to: To, from: impl Into<Source>) -> Self {
        Self::registered(to.descriptor(), from.into().0)
    }

    /// Sends `bytes`, which are free again once the work is posted. Up to 16 travel inline.
    #[inline(always)]
    pub fn send_bytes(to: To, bytes: &'a [u8]) -> Self {
        Self::copied(to.descriptor(), bytes)
    }

    /// Sends one value.
    #[inline(always)]
    pub fn send_value<T: Element>(to: To, value: T) -> Self {
        Self::inline(to.descriptor(), size_of::<T>(), value.as_bytes())
    }

    /// Completes when the queue's earlier messages to a rank are there, as if they had been
    /// [acknowledged](To::acknowledged). It passes sends that wait for their receives, and waits
    /// for the port of `to` to open.
    ///
    /// It fails with [`PeerLost`](crate::Status::PeerLost) if the rank goes before it has answered.
    pub fn flush_sends(to: To) -> Self {
        let descriptor = Descriptor { atomic_op: Assurance::Flushed as u8, ..to.descriptor() };
        Self::inline(descriptor, 0, &[]).flag(Flags::SIGNAL)
    }

    /// Receives a message into registered memory. See [`Completion::message`].
    #[inline(always)]
    pub fn receive(wanted: Match, into: impl Into<Sink>) -> Self {
        Self::registered(receiving(wanted), into.into().0)
    }

    /// Receives one value, which [`Completion::value`] returns.
    #[inline(always)]
    pub fn receive_value<T: Element>(wanted: Match) -> Self {
        Self::inline(receiving(wanted), size_of::<T>(), &[])
    }

    /// Receives messages one right after another into `into`, until fewer than `least` bytes of it
    /// are left. Each gets a completion with its [`offset`](Completion::offset), and the one that
    /// [`is_last`](Completion::is_last) gives the memory back.
    ///
    /// A message longer than the room that is left is truncated, so make `least` the longest that
    /// you expect.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let mut queue = job.domain().queue_with(ferrule::QueueOptions::new().port(0))?;
    /// use ferrule::{Match, To, Work};
    ///
    /// queue.post(Work::receive_many(Match::any_rank(), job.domain().buffer(8)?, 4))?;
    /// queue.send(To::rank(0), b"abc")?;
    /// queue.send(To::rank(0), b"de")?;
    /// assert_eq!(queue.wait()?.offset(), 0);
    /// let last = queue.wait()?;
    /// assert!(last.is_last() && last.offset() == 3);
    /// assert_eq!(last.into_buffer().unwrap()[..5], *b"abcde");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn receive_many(wanted: Match, into: impl Into<Sink>, least: u16) -> Self {
        let descriptor = Descriptor { notification: least, ..receiving(wanted) };
        Self::registered(descriptor, into.into().0).flag(Flags::MULTI)
    }

    /// Receives a message that [`Queue::claim`] returned. An empty sink discards it.
    pub fn receive_claimed(claimed: Claimed, into: impl Into<Sink>) -> Self {
        let descriptor = Match::rank(claimed.message.source)
            .tag(claimed.record)
            .descriptor(Opcode::ReceiveClaimed);
        Self::registered(descriptor, into.into().0).flag(Flags::SIGNAL)
    }
}

#[inline(always)]
fn receiving(wanted: Match) -> Descriptor {
    let descriptor = wanted.descriptor(Opcode::Receive);
    let token = if descriptor.peer == ANY_SOURCE { token::ANY_SOURCE } else { 0 };
    Descriptor { flags: descriptor.flags | Flags::SIGNAL, token, ..descriptor }
}

impl Queue {
    /// Sends `bytes`. A message over 64 KiB waits for its receive, and so may any when its receiver
    /// is short of memory.
    ///
    /// If it fails with [`HeldBack`](crate::Error::HeldBack) while the NIC has the slice itself,
    /// the message is withdrawn. One that was announced then fails at its receiver with
    /// [`PeerLost`](crate::Status::PeerLost).
    ///
    /// ```
    /// use ferrule::{Job, Match, QueueOptions, To};
    ///
    /// let job = Job::join()?;
    /// let mut queue = job.domain().queue_with(QueueOptions::new().port(0))?;
    /// let next = (job.rank() + 1) % job.ranks();
    /// queue.send(To::rank(next).tag(7), b"hello")?;
    ///
    /// let mut bytes = [0; 64];
    /// let message = queue.receive(Match::any_rank().tag(7), &mut bytes)?;
    /// assert_eq!(&bytes[..message.length as usize], b"hello");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    #[inline]
    pub fn send(&mut self, to: To, bytes: &[u8]) -> Result<()> {
        if bytes.len() as u64 <= EAGER_BYTES {
            return self.complete(Work::send_bytes(to, bytes));
        }
        self.complete_long(to.descriptor(), bytes)
    }

    /// Waits for a message, and receives it into the start of `into`. If it is longer, `into` gets
    /// its start and the answer is [`Error::Truncated`](crate::Error::Truncated).
    ///
    /// If the wait fails, as with [`Capped`](crate::Error::Capped), this receive is withdrawn.
    /// Posted receives and sends stay.
    pub fn receive(&mut self, wanted: Match, into: &mut [u8]) -> Result<Message> {
        let descriptor = wanted.descriptor(Opcode::Receive);
        if into.len() as u64 > EAGER_BYTES {
            let receive = |queue: &mut Self, work| queue.run_receive(wanted, work)?.message();
            // SAFETY: the borrow is exclusive and lasts through the call.
            return unsafe { self.with_borrowed(descriptor, into.into(), true, receive) };
        }
        let work = match into.len() {
            ..=INLINE_BYTES => Work::inline(descriptor, into.len(), &[]),
            length => Work::registered(
                descriptor,
                Buffer(self.core.staging.buffer(length)?).slice(0..length).0,
            ),
        };
        let completion = self.run_receive(wanted, work)?;
        let (message, value) = (completion.message(), <[u64; 2]>::from(completion.value));
        let arrived = matches!(completion.status, Status::Success | Status::Truncated);
        let length = if arrived { into.len().min(completion.length as usize) } else { 0 };
        let staged: Option<Buffer> = completion.into_buffer();
        into[..length].copy_from_slice(&staged.as_deref().unwrap_or(value.as_bytes())[..length]);
        if let Some(buffer) = staged {
            self.core.backend().charge(HostWork::Copy(length));
            self.core.staging.recycle(buffer.0);
        }
        message
    }

    /// A wait that fails withdraws its receive, which would otherwise swallow a later message.
    fn run_receive(&mut self, wanted: Match, work: Work<'_>) -> Result<Completion> {
        let senders =
            if work.descriptor.peer == ANY_SOURCE { Senders::Anyone } else { Senders::None };
        let call = self.begin_call(work)?;
        self.answer(call, None, senders).or_else(|error| {
            self.cancel(wanted, call)?;
            let completion = self.answer(call, None, Senders::None)?;
            if completion.status == Status::Cancelled { Err(error) } else { Ok(completion) }
        })
    }

    /// The message that a receive would take now, if there is one. It stays where it is.
    ///
    /// Like a receive, it sees the first message that each sender holds back. If it names a rank
    /// that is gone, it fails with [`Unreachable`](crate::Status::Unreachable) once none of that
    /// rank's messages matches, or the next one waits for another port.
    pub fn peek(&mut self, wanted: Match) -> Result<Option<Message>> {
        Ok(self.look(wanted, Opcode::Peek)?.map(|found| found.message))
    }

    /// Like [`peek`](Self::peek), and keeps the message from every other receive.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let mut queue = job.domain().queue_with(ferrule::QueueOptions::new().port(0))?;
    /// use ferrule::{Match, To, Work};
    ///
    /// queue.send(To::rank(0), b"of any length")?;
    /// let claimed = loop {
    ///     if let Some(claimed) = queue.claim(Match::any_rank())? {
    ///         break claimed;
    ///     }
    /// };
    /// let buffer = job.domain().buffer(claimed.message().length as usize)?;
    /// queue.post(Work::receive_claimed(claimed, buffer))?;
    /// assert_eq!(*queue.wait()?.into_buffer().unwrap(), *b"of any length");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Claimed>> {
        self.look(wanted, Opcode::Claim)
    }

    fn look(&mut self, wanted: Match, opcode: Opcode) -> Result<Option<Claimed>> {
        let call = self.begin_call(Work::inline(wanted.descriptor(opcode), 0, &[]))?;
        let completion = self.answer(call, None, Senders::None)?;
        let (message, record) = (completion.message()?, completion.value.0);
        Ok((record != 0).then_some(Claimed { message, record }))
    }

    /// Withdraws the oldest receive that was posted with `wanted` and `id`. It then completes with
    /// [`Status::Cancelled`], unless it has a message already: that it finishes receiving.
    ///
    /// Its time is linear in the older receives with the same [`Match`].
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let mut queue = job.domain().queue_with(ferrule::QueueOptions::new().port(0))?;
    /// use ferrule::{Match, Status, Work};
    ///
    /// queue.post(Work::receive_value::<u64>(Match::any_rank()).id(1))?;
    /// queue.cancel(Match::any_rank(), 1)?;
    /// assert_eq!(queue.wait()?.status(), Status::Cancelled);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn cancel(&mut self, wanted: Match, id: u64) -> Result<()> {
        Ok(self.post(Work::inline(wanted.descriptor(Opcode::Cancel), 0, &[]).id(id))?)
    }
}
