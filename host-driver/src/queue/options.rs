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
/// It keeps its first limits too. The queue's receives go, with any message that they had matched,
/// and its claimed messages go back behind the others.
///
/// The queue's sends outlive it. Those that have stood still for a second go on from copies, so
/// their memory is free. If the device then closes, its process stays until each is received, or
/// its receiver leaves or closes too; after 10 s it says whom it waits for. Its peers count it as
/// gone meanwhile, but for those messages. A send that is lost this way is reported on standard
/// error.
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
    ///
    /// A payload takes at least 64 bytes. Above half of the cap, senders only announce each message
    /// over 16 bytes, and keep its payload. A message that finds no room holds back its sender's
    /// later ones to this rank, while other senders' messages that find a receive go on.
    ///
    /// Each sender that is held back keeps one of the receiver's frame buffers. A card has few:
    /// once held messages have them all, a wait on any of its ports fails after the
    /// [`patience`](Self::patience).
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
