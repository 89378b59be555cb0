//! How to make a queue, and its port.

use std::time::Duration;

use ferrule_core::{Port, Shape};

/// How to make a [`Queue`](crate::Queue).
///
/// ```
/// # let job = ferrule::Job::join()?;
/// let options = ferrule::QueueOptions::new().depth(4096).port(0);
/// let queue = job.domain().queue_with(options)?;
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct QueueOptions(pub(crate) Shape);

impl Default for QueueOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl QueueOptions {
    /// 256 entries in each ring, and the device's own time for polling.
    pub fn new() -> Self {
        Self(Shape { depth: 256, completion_depth: None, spin: None, port: None })
    }

    /// Entries of the work queue, rounded up to a power of two.
    pub fn depth(self, depth: usize) -> Self {
        Self(Shape { depth, ..self.0 })
    }

    /// Entries of the completion queue, if not as many. When it is full the NIC waits; no
    /// completion is ever lost.
    pub fn completion_depth(self, depth: usize) -> Self {
        Self(Shape { completion_depth: Some(depth), ..self.0 })
    }

    /// How long a wait polls before it sleeps.
    pub fn spin(self, time: Duration) -> Self {
        Self(Shape { spin: Some(time), ..self.0 })
    }

    /// Lets it send and receive messages, through a port that no other queue has. Give a number,
    /// or [`PortOptions`].
    pub fn port(self, port: impl Into<PortOptions>) -> Self {
        Self(Shape { port: Some(port.into().0), ..self.0 })
    }
}

/// How to open a port. It takes memory as it needs it, but a card pins all of it.
///
/// A port stays open when its queue is dropped, and keeps its messages for the next queue.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// use ferrule::{PortOptions, QueueOptions};
///
/// let port = PortOptions::new(1).unexpected_bytes(1 << 20);
/// let queue = job.domain().queue_with(QueueOptions::new().port(port))?;
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct PortOptions(pub(crate) Port);

impl PortOptions {
    /// Port `number`, for 2,097,152 operations and 256 MiB of unexpected messages. On a card the
    /// defaults are 65,536 operations and 8 MiB.
    pub fn new(number: u8) -> Self {
        Self(Port { number, ..Port::default() })
    }

    /// The most posted receives and unfinished sends at once, up to 2^26. One more fails with
    /// [`Status::PortFull`](crate::Status::PortFull).
    pub fn operations(self, operations: usize) -> Self {
        Self(Port { operations: Some(operations), ..self.0 })
    }

    /// The cap on memory for messages that come before their receive, up to 16 GiB. Each takes 128
    /// bytes, and one over 16 bytes also its size rounded up to a power of two. At the cap, messages
    /// wait at their senders.
    pub fn unexpected_bytes(self, unexpected_bytes: usize) -> Self {
        Self(Port { unexpected_bytes: Some(unexpected_bytes), ..self.0 })
    }

    /// How long messages may be held back, with nothing else happening on the queue, before a wait
    /// fails with [`Capped`](crate::Error::Capped) or [`HeldBack`](crate::Error::HeldBack).
    /// By default that is 10 s for the first,
    /// and 300 s for the second, since a receiver may only be slow.
    pub fn patience(self, patience: Duration) -> Self {
        Self(Port { patience: Some(patience), ..self.0 })
    }
}

impl From<u8> for PortOptions {
    fn from(number: u8) -> Self {
        Self::new(number)
    }
}
