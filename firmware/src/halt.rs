//! Why an operation stopped short.

use ferrule_abi::Status;

/// Why an operation stopped short. Unless it failed, it is run again from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// It waits for host memory or a stream, which always answer.
    Memory,
    /// It waits for a peer or the host to make room, which may take any time.
    Room,
    /// It is over.
    Failed(Status),
}

impl From<Status> for Halt {
    #[inline]
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

/// How far a descriptor has come when nothing halted it.
pub enum Step {
    /// The work queue is done with it.
    Consumed,
    /// It is long, and the others get their turn before it goes on.
    Yielded,
}

/// How far a handler got with a frame.
pub enum Served {
    Whole,
    /// It must be offered again.
    Part,
    /// It can go on at once, when the look-ahead has had a turn.
    Paused,
    Malformed,
}
