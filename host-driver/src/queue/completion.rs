//! Operations, after they are over.

use std::fmt;

use ferrule_abi::Status;

use crate::element::unpack;
use crate::memory::Holder;
use crate::{Buffer, Element, Error, Message, Rank, Result};

/// The end of one operation. Success means that it is complete at its target.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(16)?);
/// # let peer = window.remote();
/// # window.store(8, 5_u64)?;
/// for index in 0..2 {
///     queue.post(ferrule::Work::get_value::<u64>(peer.element::<u64>(index)).id(index as u64))?;
/// }
/// let mut values = [0_u64; 2];
/// for _ in 0..2 {
///     let completion = queue.wait()?;
///     values[completion.id() as usize] = completion.value()?;
/// }
/// assert_eq!(values, [0, 5]);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[must_use = "a completion may report a failure"]
pub struct Completion {
    pub(crate) id: u64,
    pub(crate) length: u64,
    pub(crate) value: (u64, u64),
    pub(crate) tag: u64,
    pub(crate) immediate: u64,
    pub(crate) rank: Rank,
    pub(crate) status: Status,
    pub(crate) is_last: bool,
    pub(crate) is_indexed: bool,
    /// On a shared queue: it is the failure of unsignalled work, which a flush must report.
    pub(crate) is_unasked: bool,
    pub(crate) memory: Option<Holder>,
}

impl Completion {
    /// A success that says nothing.
    pub(crate) const fn blank() -> Self {
        Self {
            id: 0,
            length: 0,
            value: (0, 0),
            tag: 0,
            immediate: 0,
            rank: 0,
            status: Status::Success,
            is_last: true,
            is_indexed: false,
            is_unasked: false,
            memory: None,
        }
    }

    /// Moves it out of its place.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { memory: self.memory.take(), ..*self }
    }

    /// The id that the work was given, or zero.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The operation's target, or a received message's sender.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The operation's bytes at the target, or a message's.
    #[inline]
    pub fn length(&self) -> u64 {
        self.length
    }

    /// How it ended.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// How it ended, as a result.
    #[inline]
    pub fn result(&self) -> Result<()> {
        if self.status == Status::Success { Ok(()) } else { Err(self.error()) }
    }

    #[inline(always)]
    fn error(&self) -> Error {
        let &Self { rank, status, .. } = self;
        match status {
            Status::Truncated => Error::truncated(self.envelope()),
            Status::RemoteBounds | Status::Misaligned if self.is_indexed => {
                Error::element(rank, self.value.0, status)
            }
            _ => Error::operation(rank, status),
        }
    }

    /// What a scalar fetch, get or receive brought back, as the type that it was posted with.
    #[inline]
    pub fn value<T: Element>(&self) -> Result<T> {
        self.result().map(|()| unpack(self.value.into()))
    }

    /// The message that a receive got.
    #[inline]
    pub fn message(&self) -> Result<Message> {
        self.result().map(|()| self.envelope())
    }

    #[inline]
    pub(crate) fn envelope(&self) -> Message {
        Message::new(self.rank, self.tag, self.immediate, self.length)
    }

    /// Where in its memory a [multi-receive](crate::Work::receive_many) put this message.
    pub fn offset(&self) -> usize {
        self.value.0 as usize
    }

    /// Whether its work gets no more completions. Only a multi-receive gets several.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// The first buffer that moved into the operation, whether or not that succeeded.
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        match self.memory? {
            Holder::Buffer(buffer) => Some(buffer),
            other => other.into_buffers().into_iter().next(),
        }
    }

    /// Every buffer that moved into the operation, in order.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.memory.map(Holder::into_buffers).unwrap_or_default()
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Completion(id {}, rank {}, {:?})", self.id, self.rank, self.status)
    }
}
