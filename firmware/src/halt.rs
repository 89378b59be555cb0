//! Why an operation stopped short.

use ferrule_abi::Status;

/// Why an operation stopped short. Unless it failed, it is run again from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// It waits for host memory, which always answers.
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
