//! Operations, after they are over.

use std::fmt;

use ferrule_abi::Status;

use crate::element::unpack;
use crate::memory::Pieces;
use crate::{Buffer, Element, Error, Rank, Result};

/// The end of one operation. Success means that it is complete at its target.
#[must_use = "a completion may report a failure"]
pub struct Completion {
    pub(super) id: u64,
    pub(super) length: u64,
    pub(super) value: [u64; 2],
    pub(super) rank: Rank,
    pub(super) status: Status,
    /// Whether the program expects it, as opposed to getting it because of a failure.
    pub(super) signalled: bool,
    pub(super) memory: Option<Pieces>,
}

impl Completion {
    /// The id that the work was given, or zero.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The operation's target.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The operation's bytes at the target.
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
        match self.status {
            Status::Success => Ok(()),
            status => Err(Error::Operation { rank: self.rank, status }),
        }
    }

    /// What a scalar fetch or get brought back, as the type that it was posted with.
    #[inline]
    pub fn value<T: Element>(&self) -> Result<T> {
        self.result().map(|()| unpack(self.value))
    }

    /// The first buffer that moved into the operation, whether or not that succeeded.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.memory?.into_buffers().next()
    }

    /// Every buffer that moved into the operation, in order.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.memory.into_iter().flat_map(Pieces::into_buffers).collect()
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Completion(id {}, rank {}, {:?})", self.id, self.rank, self.status)
    }
}
