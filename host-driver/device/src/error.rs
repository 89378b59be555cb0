//! What can go wrong, each with its cure.

use std::io;
use std::time::Duration;

use ferrule_abi::Status;

use crate::process::INHERITED;
use crate::{Backend, Message, Rank};

/// The result of a call into the driver.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `Display` gives the cause and the cure.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The NIC ended an operation with an error.
    #[error("an operation on rank {rank} failed: {status}")]
    #[non_exhaustive]
    Operation {
        /// The operation's target, or a message's sender.
        rank: Rank,
        /// Why it failed.
        status: Status,
    },

    /// An element of an indexed operation was refused.
    #[error(
        "element {index} of an operation on rank {rank} failed, after the earlier ones and before any later one: {status}"
    )]
    #[non_exhaustive]
    Element {
        /// The operation's target.
        rank: Rank,
        /// The element's place among the entries, from zero.
        index: u64,
        /// Why it failed.
        status: Status,
    },

    /// A rank that this call depends on is gone.
    #[error("rank {rank} has died or left the job; see that rank's output")]
    #[non_exhaustive]
    RankLost {
        /// The rank that is gone.
        rank: Rank,
    },

    /// A receive holds only the start of its message.
    #[error("a message of {} bytes from rank {} is longer than its receive; post a longer one", message.length, message.source)]
    #[non_exhaustive]
    Truncated {
        /// The message, with its whole length.
        message: Message,
    },

    /// Messages have long been waiting for this queue's port to have memory. None is lost.
    #[error(
        "unexpected messages have filled this port's cap of {cap} bytes for {patience:?}; receive those first, or raise `PortOptions::unexpected_bytes`"
    )]
    #[non_exhaustive]
    Capped {
        /// The port's cap, in bytes.
        cap: usize,
        /// How long the messages have waited.
        patience: Duration,
    },

    /// This queue's sends have long been waiting for their receiver. They are still pending, but for
    /// a blocking one over 64 KiB: its receive fails.
    #[error(
        "a receiver has held back messages for {patience:?}: its port is not open, or is at its cap; receive sooner there, or raise its `PortOptions::unexpected_bytes`"
    )]
    #[non_exhaustive]
    HeldBack {
        /// How long the sends have waited.
        patience: Duration,
    },

    /// A wait reached its timeout. Nothing was taken or cancelled.
    #[error("the wait timed out; wait again, or allow more time")]
    TimedOut,

    /// The queue was asked to wait with nothing to wait for.
    #[error("no posted operation will complete; give work an id with `Work::signal`")]
    NothingPending,

    /// In a model, every rank waits and nothing is in flight.
    #[error(
        "deadlock: every rank of the model waits and nothing is in flight; check that each wait has its sender"
    )]
    Deadlock,

    /// A card has stopped for good. What was pending on it has an unknown outcome.
    #[error("the card has failed: {0}; close it and open it again")]
    Device(String),

    /// A forked child has used what it inherited from its parent.
    #[error("the device belongs to the process that forked this one; open another in the child")]
    Inherited,

    /// The work queue has no room.
    #[error("the work queue is full; poll for completions and post again, or use `Queue::post`")]
    QueueFull,

    /// A size or count is past its limit.
    #[error("{asked} {what} is past the limit of {limit}; use fewer")]
    #[non_exhaustive]
    Limit {
        /// What is counted.
        what: &'static str,
        /// How many were asked for.
        asked: u64,
        /// The most that there may be.
        limit: u64,
    },

    /// A local access is outside its window.
    #[error("{length} bytes at offset {offset} are outside a window of {size}; check the offset")]
    #[non_exhaustive]
    OutOfBounds {
        /// Where the access starts.
        offset: usize,
        /// Its bytes.
        length: usize,
        /// The window's bytes.
        size: usize,
    },

    /// An argument or a setting makes no sense.
    #[error("{0}")]
    Invalid(String),

    /// The operating system or the launcher refused.
    #[error("cannot {action}: {cause}; {cure}")]
    #[non_exhaustive]
    System {
        /// What was tried.
        action: String,
        /// The refusal.
        cause: io::Error,
        /// What to do about it.
        cure: &'static str,
    },
}

/// Returning an error from `main`, or unwrapping one, should show the cause and the cure too.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, formatter)
    }
}

impl Error {
    /// The NIC's verdict, if this is a failed operation.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Operation { status, .. } | Self::Element { status, .. } => Some(*status),
            Self::Truncated { .. } => Some(Status::Truncated),
            _ => None,
        }
    }
}

/// For Ferrule's own crates, which cannot name the variants that may grow.
#[doc(hidden)]
impl Error {
    #[inline(always)]
    pub fn operation(rank: Rank, status: Status) -> Self {
        Self::Operation { rank, status }
    }

    #[inline(always)]
    pub fn element(rank: Rank, index: u64, status: Status) -> Self {
        Self::Element { rank, index, status }
    }

    pub fn rank_lost(rank: Rank) -> Self {
        Self::RankLost { rank }
    }

    #[inline(always)]
    pub fn truncated(message: Message) -> Self {
        Self::Truncated { message }
    }

    pub fn capped(cap: usize, patience: Duration) -> Self {
        Self::Capped { cap, patience }
    }

    pub fn held_back(patience: Duration) -> Self {
        Self::HeldBack { patience }
    }

    #[inline(always)]
    pub fn out_of_bounds(offset: usize, length: usize, size: usize) -> Self {
        Self::OutOfBounds { offset, length, size }
    }

    /// The error for a backend's fault.
    #[cold]
    pub fn of_fault(fault: &str) -> Self {
        if fault == INHERITED { Self::Inherited } else { Self::Device(fault.into()) }
    }

    pub fn system(action: impl Into<String>, cause: io::Error, cure: &'static str) -> Self {
        let cure = match rustix::io::Errno::from_io_error(&cause) {
            Some(rustix::io::Errno::MFILE) => "raise the limit with `ulimit -n`",
            _ => cure,
        };
        Self::System { action: action.into(), cause, cure }
    }

    /// Why nothing can ever happen again on `backend`.
    #[cold]
    pub fn standstill(backend: &dyn Backend) -> Self {
        backend.fault().map_or(Self::Deadlock, Self::of_fault)
    }

    #[inline]
    pub fn check_limit(what: &'static str, asked: usize, limit: usize) -> Result<()> {
        if asked <= limit {
            return Ok(());
        }
        Err(Self::Limit { what, asked: asked as u64, limit: limit as u64 })
    }
}
