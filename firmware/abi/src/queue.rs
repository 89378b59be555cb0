//! A context's memory: the work queue, the completion queue and the status block.
//!
//! Both queues are rings whose depth is a power of two, indexed by free-running 32-bit counts.

use crate::message::Pressure;
use crate::{Key, Peer};

/// Bytes of data or arguments that fit in a descriptor, and of results in a completion.
pub const INLINE_BYTES: usize = 16;

/// Segments in one scatter list.
pub const MAX_SEGMENTS: usize = 16;

/// Bytes in one entry of an [indexed](Flags::INDEXED) operation.
pub const MAX_ENTRY_BYTES: usize = 32;

/// Completion counters of each context.
pub const COMPLETION_COUNTERS: usize = 8;

codes! {
    /// What a descriptor asks for.
    #[non_exhaustive]
    pub enum Opcode {
        /// Writes local data to a window.
        Put = 1,
        /// Reads from a window.
        Get = 2,
        /// Applies an atomic operation to each element of a range.
        Atomic = 3,
        /// The same, and returns the old values.
        FetchAtomic = 4,
        /// Completes once every earlier operation of the queue on one peer has.
        Flush = 5,
        /// Completes once every earlier operation of the queue has.
        FlushAll = 6,
        /// Sends a message: `key` is its tag, `offset` its immediate data, and `notification` the
        /// receiver's port. Its [`Assurance`](crate::message::Assurance) says when it is complete.
        Send = 7,
        /// Receives a message whose tag is `key`, except for the ones in `offset`.
        Receive = 8,
        /// Describes the message that such a receive would take. The completion's first value word
        /// names that message, or is zero if there is none.
        Peek = 9,
        /// The same, and keeps the message for a `ReceiveClaimed`.
        Claim = 10,
        /// Receives the claimed message that `key` names.
        ReceiveClaimed = 11,
        /// Ends the posted receive with the same peer, tag, mask and id, if it has no message yet.
        Cancel = 12,
    }
}

impl Opcode {
    /// Whether it works on messages, and so needs a port.
    #[inline]
    pub const fn is_for_messages(self) -> bool {
        self as u8 >= Self::Send as u8
    }
}

flags! {
    /// A descriptor's options.
    pub struct Flags(u8): 1 {
        /// Write a completion on success too. A failure always gets one.
        const SIGNAL = 1;
        /// Start only when every earlier operation of the queue is complete.
        const FENCE = 2;
        /// `local` holds the data itself, and results return in the completion.
        const INLINE = 4;
        /// Add one to the window's counter `notification` once the operation is applied.
        const NOTIFY = 8;
        /// Count the outcome in completion counter `counter`.
        const COUNT = 16;
        /// The message, or the receive, is of the kind that has no tag.
        const UNTAGGED = 32;
        /// The receive takes messages one after another, until fewer than [`Descriptor::least`]
        /// bytes are left. A completion's value is its offset, and in the last, how many there were.
        const MULTI = 64;
        /// Local memory holds an entry for each element of `datatype`: a `u64` that is added to
        /// `offset`, and then its data or arguments, padded to 8 bytes and to the element's width.
        /// Results replace the entries from the start. After a failure the completion's value is
        /// the index of the first element that was not applied, and no later one was.
        const INDEXED = 128;
    }
}

layout! {
    /// One entry of a work queue.
    pub struct Descriptor: 64 {
        /// An [`Opcode`].
        pub opcode: u8,
        /// Options.
        pub flags: Flags,
        /// An [`AtomicOp`](crate::AtomicOp), or a send's [`Assurance`](crate::message::Assurance).
        pub atomic_op: u8,
        /// A [`Datatype`](crate::Datatype), for atomics.
        pub datatype: u8,
        /// The target.
        pub peer: Peer,
        /// The program's name for the operation, echoed in its completion.
        pub id: u64,
        /// The target's window.
        pub key: Key,
        /// The first byte in that window.
        pub offset: u64,
        /// Bytes at the target.
        pub length: u64,
        /// The notification counter, with [`Flags::NOTIFY`].
        pub notification: u16,
        /// The completion counter, with [`Flags::COUNT`].
        pub counter: u8,
        /// When not zero, `local` names a list of this many [`Segment`]s. Puts and gets only.
        pub segments: u8,
        /// The driver's name for the operation, echoed in its completion.
        pub token: u32,
        /// Inline data, or a local key and an offset. Local memory holds an atomic's arguments,
        /// and its old values then replace them from the start.
        pub local: [u64; 2],
    }
}

impl Descriptor {
    /// As the `counter` of a receive that is neither counted nor a multi-receive: a longer message
    /// is not cut, but claimed. The receive ends as truncated, and its value names the message.
    pub const CLAIMS_LONGER: u8 = u8::MAX;

    /// The room below which a multi-receive is used up. `notification` has the low half, and
    /// `atomic_op` and `datatype` the rest.
    pub const fn least(&self) -> u32 {
        (self.datatype as u32) << 24 | (self.atomic_op as u32) << 16 | self.notification as u32
    }

    /// Sets [`least`](Self::least).
    pub const fn set_least(&mut self, bytes: u32) {
        (self.datatype, self.atomic_op) = ((bytes >> 24) as u8, (bytes >> 16) as u8);
        self.notification = bytes as u16;
    }
}

layout! {
    /// One piece of a scatter list.
    pub struct Segment: 24 {
        /// A local region.
        pub key: Key,
        /// The first byte in it.
        pub offset: u64,
        /// Bytes in the piece.
        pub length: u64,
    }
}

layout! {
    /// One entry of a completion queue.
    pub struct Completion: 64 {
        /// The descriptor's `id`.
        pub id: u64,
        /// The descriptor's `token`.
        pub token: u32,
        /// The descriptor's `peer`, or a received message's sender.
        pub peer: Peer,
        /// The descriptor's `length`, or a received message's.
        pub length: u64,
        /// What an inline get, fetch or receive returned.
        pub value: [u64; 2],
        /// A received message's tag.
        pub tag: u64,
        /// Its immediate data.
        pub immediate: u64,
        /// Written last, as one word: it hands the entry to the host.
        pub seal: Seal,
    }
}

layout! {
    /// A completion's last word.
    pub struct Seal: 8 {
        /// The descriptor's `opcode`. All that succeeds on the receiving side has `Receive`.
        pub opcode: u8,
        /// A [`Status`](crate::Status).
        pub status: u8,
        /// The descriptor's `flags`.
        pub flags: Flags,
        /// Zero.
        pub reserved: u8,
        /// How many completions the context has written, this one included.
        pub count: u32,
    }
}

layout! {
    /// How far a context has come. Written as one word, after all that it announces.
    pub struct Progress: 8 {
        /// Descriptors that the NIC has finished reading, with the data that they name.
        pub consumed: u32,
        /// Changes whenever anything that a host could wait for does.
        pub events: u32,
    }
}

layout! {
    /// A request for one interrupt, raised as soon as `events` differs from `seen`.
    ///
    /// Naming what the host has seen makes it harmless when the request and an event cross.
    pub struct Arm: 8 {
        /// The [`Progress::events`] that the host last read.
        pub seen: u32,
        /// Differs from that of the previous request. The first is one.
        pub serial: u32,
    }
}

layout! {
    /// A completion counter.
    pub struct Tally: 16 {
        /// Counted operations that succeeded.
        pub succeeded: u64,
        /// Counted operations that failed.
        pub failed: u64,
    }
}

layout! {
    /// What the NIC tells the host about a context. Each word is written whole.
    pub struct StatusBlock: 144 {
        /// How far the context has come.
        pub progress: Progress,
        /// Its completion counters.
        pub tallies: [Tally; COMPLETION_COUNTERS],
        /// What its port is waiting for.
        pub pressure: Pressure,
    }
}
