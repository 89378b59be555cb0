//! Messages: the memory that a port is granted, and the records that carry them between NICs.

use crate::{ContextId, HostAddress, Peer};

/// Ports of one NIC. A message goes to a rank and one of its ports.
pub const PORTS: usize = 16;

/// A receive's `peer` when any will do.
pub const ANY_SOURCE: Peer = Peer::MAX;

/// The longest message that is sent before its receive is known to be posted.
pub const EAGER_BYTES: u64 = 64 << 10;

layout! {
    /// A port, and the zeroed host memory that it keeps its lists in. The driver never reads that.
    pub struct PortLayout: 32 {
        /// The start of [`PortLayout::bytes`] bytes, aligned to 64. With zero, a NIC on its host's
        /// own CPU takes memory as it needs it.
        pub memory: HostAddress,
        /// The most that unexpected messages may take, records and payload together.
        pub unexpected_bytes: u64,
        /// The most receives and unfinished sends at once.
        pub operations: u32,
        /// The context that uses the port, until that is destroyed.
        pub context: ContextId,
        /// Its number.
        pub port: u8,
        /// Zero.
        pub reserved: u8,
        /// How many senders can each show the message that the cap holds back.
        pub senders: u32,
        /// Zero.
        pub padding: u32,
    }
}

impl PortLayout {
    /// What each receive, unfinished send and unexpected message takes, beside its payload.
    pub const RECORD_BYTES: u64 = 128;
    /// The limit of `operations`.
    pub const MAX_OPERATIONS: u32 = 1 << 26;
    /// The limit of `senders`.
    pub const MAX_SENDERS: u32 = 1 << 24;
    /// The limit of `unexpected_bytes`.
    pub const MAX_UNEXPECTED_BYTES: u64 = 1 << 34;

    /// Records that can be in use at once. One is a spare for the parts of multi-receives.
    pub const fn records(&self) -> u64 {
        self.operations as u64
            + 1
            + self.senders as u64
            + self.unexpected_bytes / Self::RECORD_BYTES
    }

    /// Buckets in each of the two hash tables, of 8 bytes each.
    pub const fn buckets(&self) -> u64 {
        (self.records() / 4 + 8).next_power_of_two()
    }

    /// The size of the grant. Only as much of it is touched as has been needed.
    pub const fn bytes(&self) -> u64 {
        16 * self.buckets() + self.records() * Self::RECORD_BYTES + self.unexpected_bytes
    }
}

layout! {
    /// How far a context's work has come.
    pub struct Activity: 16 {
        /// The payload of its unfinished sends.
        pub send_bytes: u64,
        /// How many those are.
        pub sends: u32,
        /// Changes whenever its work advances, in mid-operation too. Its lowest two bits are flags.
        pub moves: u32,
    }
}

impl Activity {
    /// Set in `moves` while a descriptor waits, or a put, get or atomic is in flight.
    pub const BUSY: u32 = 1;
    /// Set in `moves` while an unfinished send has at most [`EAGER_BYTES`].
    pub const SHORT_SENDS: u32 = 2;
}

layout! {
    /// A context to destroy, and zeroed memory for its unfinished sends to go on from.
    ///
    /// The NIC writes an [`Orphan`] for each at the start, up to a word of zero, and copies their
    /// payloads to the end. It uses the memory until all are over.
    pub struct Orphanage: 24 {
        /// The context.
        pub context: ContextId,
        /// Zero.
        pub reserved: [u16; 3],
        /// The memory, aligned to 8.
        pub memory: HostAddress,
        /// Its size, which may be zero.
        pub bytes: u64,
    }
}

layout! {
    /// A send that has outlived its context.
    pub struct Orphan: 8 {
        /// Its receiver.
        pub peer: Peer,
        /// [`Orphan::PENDING`] or [`Orphan::OVER`].
        pub state: u8,
        /// Its [`Status`](crate::Status), once it is over.
        pub status: u8,
        /// Zero.
        pub reserved: u16,
    }
}

impl Orphan {
    /// It still needs its payload.
    pub const PENDING: u8 = 1;
    /// It has its status.
    pub const OVER: u8 = 2;
}

flags! {
    /// What a context's port is waiting for.
    pub struct Pressure(u64): 8 {
        /// Messages to it wait at their senders, because its cap is reached.
        const CAPPED = 1;
        /// It has unfinished sends.
        const SENDING = 2;
        /// It has unfinished sends while a receiver of this NIC's sends is short of memory, or has no open port.
        const HELD_BACK = 4;
    }
}

codes! {
    /// When a send is complete. A descriptor has this in `atomic_op`.
    #[derive(Default)]
    pub enum Assurance {
        /// Once its local memory is free.
        #[default]
        Sent = 0,
        /// Once the receiver's host can see the message, in its receive or among the unexpected.
        Delivered = 1,
        /// It is no message. It is complete once that holds for the port's earlier sends to the
        /// rank, apart from those that are still unfinished then.
        Flushed = 2,
    }
}

codes! {
    /// What a record on the message lane is.
    pub enum MessageKind {
        /// A message, with as much of its payload as a record takes.
        Eager = 1,
        /// More of the last eager message. No other message comes between.
        More = 2,
        /// A message whose payload stays with its sender until it is cleared. A [`Handle`] follows,
        /// and perhaps a [`Loan`](crate::wire::Loan).
        Announcement = 3,
        /// The rest of the last eager message will not come.
        Abandoned = 4,
        /// Asks for a clearance of no bytes, once the receiver's host can see all that came before
        /// on this lane, and the first `immediate` records of bulk data, modulo 2^32. A [`Handle`]
        /// follows.
        Query = 5,
        /// No more messages will come.
        End = 6,
        /// As `More`, but a `u64` follows: the bytes that are on the lane's
        /// [stream](crate::wire::RequestFlags::STREAMED).
        Streamed = 7,
    }
}

layout! {
    /// The header of a record on the message lane.
    pub struct Message: 32 {
        /// A [`MessageKind`].
        pub kind: u8,
        /// The receiver's port.
        pub port: u8,
        /// Not zero for a message that only untagged receives take.
        pub untagged: u8,
        /// Not zero in the last record of an eager message that a `Query` follows.
        pub queries: u8,
        /// Bytes that follow, before padding.
        pub bytes: u32,
        /// The whole message's size.
        pub length: u64,
        /// Its tag.
        pub tag: u64,
        /// Its immediate data.
        pub immediate: u64,
    }
}

layout! {
    /// Names one side's record of a rendezvous.
    pub struct Handle: 8 {
        /// The record.
        pub record: u32,
        /// Its port.
        pub port: u32,
    }
}

codes! {
    /// What a record on the bulk lane is.
    pub enum BulkKind {
        /// The announced message `to` has a receive, which wants `offset` bytes. That receive's
        /// [`Handle`] follows. One that wants none ends the send, and so also acknowledges it.
        Clearance = 1,
        /// Payload for the receive `to`, from `offset` on.
        Data = 2,
        /// The rest of the payload for the receive `to` will not come.
        Abandoned = 3,
        /// As `Data`, but a `u64` follows: the bytes that are on the lane's
        /// [stream](crate::wire::RequestFlags::STREAMED).
        Streamed = 4,
    }
}

layout! {
    /// The header of a record on the bulk lane.
    pub struct Bulk: 24 {
        /// A [`BulkKind`].
        pub kind: u8,
        /// Zero.
        pub padding: u8,
        /// Not zero in data whose sender waits for a clearance of no bytes after the last.
        pub queries: u8,
        /// Zero.
        pub reserved: u8,
        /// Bytes that follow, before padding.
        pub bytes: u32,
        /// Whom it is for.
        pub to: Handle,
        /// A position in the payload.
        pub offset: u64,
    }
}

codes! {
    /// How a receiver wants to be sent messages.
    #[derive(Default)]
    pub enum Advice {
        /// As usual.
        #[default]
        Open = 0,
        /// Announce all but the smallest: over half of its cap is used.
        Crowded = 1,
        /// It is leaving the message lane as it is, perhaps for long.
        Paused = 2,
        /// Not at all: its host has closed, and it only finishes its own sends.
        Closing = 3,
    }
}
