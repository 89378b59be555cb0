//! Where a message goes, which messages a receive takes, and what it says about the one that came.

use ferrule_abi::message::{ANY_SOURCE, Assurance};
use ferrule_abi::{Descriptor, Flags, Key, Opcode};

use crate::{Message, Rank};

/// Where a message goes, and what it carries beside its payload.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let mut queue = job.domain().queue_with(ferrule::QueueOptions::new().port(0))?;
/// use ferrule::{Match, To};
///
/// queue.send(To::rank(0).tag(7).immediate(99), &[])?;
/// assert_eq!(queue.receive(Match::rank(0).tag(7), &mut [])?.immediate, 99);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct To {
    rank: Rank,
    port: u8,
    tag: Option<u64>,
    immediate: u64,
    assurance: Assurance,
}

impl To {
    /// An untagged message to port 0 of `rank`.
    #[inline(always)]
    pub fn rank(rank: Rank) -> Self {
        Self { rank, port: 0, tag: None, immediate: 0, assurance: Assurance::Sent }
    }

    /// Makes it a tagged message, which only tagged receives take.
    #[inline(always)]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Sends it to another of the rank's ports.
    #[inline(always)]
    pub fn port(self, port: u8) -> Self {
        Self { port, ..self }
    }

    /// Gives it 64 bits that its receiver sees in [`Message::immediate`].
    #[inline(always)]
    pub fn immediate(self, immediate: u64) -> Self {
        Self { immediate, ..self }
    }

    /// Makes the send complete only when the message is at its target: in its receive, or kept for
    /// one. That takes a round trip, and no call by the receiving program.
    ///
    /// A message that is only announced, or held back by the cap, is not there yet. A device that
    /// closes first acknowledges the messages that it has taken, and stays up to 2 s for that.
    #[inline(always)]
    pub fn acknowledged(self) -> Self {
        Self { assurance: Assurance::Delivered, ..self }
    }

    #[inline(always)]
    pub(super) fn descriptor(self) -> Descriptor {
        let descriptor = descriptor(Opcode::Send, self.rank, self.tag, self.immediate);
        Descriptor { notification: self.port.into(), atomic_op: self.assurance as u8, ..descriptor }
    }
}

/// Which messages a receive takes. Of those, it takes the one that came first, and a message goes
/// to the receive that was posted first. One rank's messages come in the order sent.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let mut queue = job.domain().queue_with(ferrule::QueueOptions::new().port(0))?;
/// use ferrule::{Match, To};
///
/// for tag in [0x10, 0x25, 0x26] {
///     queue.send(To::rank(0).tag(tag), &[])?;
/// }
/// assert_eq!(queue.receive(Match::any_rank().tag_ignoring(0x20, 0xf), &mut [])?.tag, 0x25);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Match {
    source: Option<Rank>,
    tag: Option<u64>,
    ignore: u64,
}

impl Match {
    /// Untagged messages from `rank`.
    #[inline(always)]
    pub fn rank(rank: Rank) -> Self {
        Self { source: Some(rank), tag: None, ignore: 0 }
    }

    /// Untagged messages from any rank.
    #[inline(always)]
    pub fn any_rank() -> Self {
        Self { source: None, tag: None, ignore: 0 }
    }

    /// Messages with this tag instead.
    #[inline(always)]
    pub fn tag(self, tag: u64) -> Self {
        self.tag_ignoring(tag, 0)
    }

    /// Messages whose tag is this one, but for the bits that are set in `ignore`.
    #[inline(always)]
    pub fn tag_ignoring(self, tag: u64, ignore: u64) -> Self {
        Self { tag: Some(tag), ignore, ..self }
    }

    /// Messages with any tag.
    #[inline(always)]
    pub fn any_tag(self) -> Self {
        self.tag_ignoring(0, u64::MAX)
    }

    #[inline(always)]
    pub(crate) fn descriptor(self, opcode: Opcode) -> Descriptor {
        // No rank may pass for the wildcard.
        let peer = self.source.map_or(ANY_SOURCE, |rank| rank.min(ANY_SOURCE - 1));
        descriptor(opcode, peer, self.tag, self.ignore)
    }
}

#[inline(always)]
fn descriptor(opcode: Opcode, peer: Rank, tag: Option<u64>, offset: u64) -> Descriptor {
    let flags = if tag.is_none() { Flags::UNTAGGED } else { Flags::empty() };
    Descriptor {
        opcode: opcode as u8,
        flags,
        peer,
        key: Key(tag.unwrap_or(0)),
        offset,
        ..Descriptor::default()
    }
}

/// A message that no receive can take but [`Work::receive_claimed`](crate::Work::receive_claimed),
/// on the queue that claimed it.
#[derive(Debug)]
#[must_use = "a claimed message stays in its port until it is received"]
pub struct Claimed {
    pub(crate) message: Message,
    pub(crate) record: u64,
}

impl Claimed {
    /// The message.
    pub fn message(&self) -> Message {
        self.message
    }
}
