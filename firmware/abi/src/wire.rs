//! What NICs say to each other.
//!
//! A link delivers frames reliably, and in order on each [`Lane`]. A frame is a run of records,
//! each padded to 8 bytes. Both ends number a flow's requests from one, so requests carry no number.

use crate::{Flags, HostAddress, Key};

/// The version of the wire protocol. Links refuse a peer with another.
pub const VERSION: u32 = 2;

/// The longest payload of one record. Longer operations are cut into several requests.
pub const MAX_PAYLOAD: usize = 16 << 10;

/// The longest get between NICs that [stream](RequestFlags::STREAMED), and put that is streamed.
pub const MAX_STREAMED: usize = 127 * 512;

/// The most that precedes a record's payload.
pub const MAX_HEADER: usize = size_of::<Request>() + size_of::<u64>();

/// The room that `bytes` of payload take in a frame.
#[inline]
pub const fn padded(bytes: usize) -> usize {
    // `next_multiple_of` takes twice the instructions.
    (bytes + 7) & !7
}

codes! {
    /// One of the independent streams between two NICs.
    pub enum Lane {
        /// [`Response`]s. They need no room to be consumed, so they never wait behind requests.
        Response = 0,
        /// [`Request`]s.
        Request = 1,
        /// [`Bulk`](crate::message::Bulk) records. They need no room to be consumed either.
        Bulk = 2,
        /// [`Message`](crate::message::Message)s. A receiver that is short of memory lets them wait.
        Message = 3,
    }
}

/// How many lanes there are.
pub const LANES: usize = Lane::ALL.len();

layout! {
    /// Counts a flow's requests. It wraps, so it has no `Ord`.
    pub struct Sequence(pub u32): 4
}

impl Sequence {
    /// The number after this one.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// The number before this one.
    #[inline]
    pub const fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }

    /// The number that is `count` after this one.
    #[inline]
    pub const fn after(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count))
    }

    /// Whether this comes before `other`, given that they are within half the range.
    #[inline]
    pub const fn precedes(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0).cast_signed() > 0
    }
}

flags! {
    /// A request's options.
    pub struct RequestFlags(u8): 1 {
        /// A `u64` follows the header: the operation's bytes beyond this request. The target checks
        /// them too, so an operation that is out of bounds changes nothing, and it notifies only
        /// for the last request.
        const PARTIAL = 1;
        /// The operation notifies.
        const NOTIFY = Flags::NOTIFY.bits();
        /// Entries follow, as for [`Flags::INDEXED`]. `offset` is what theirs count from.
        const INDEXED = Flags::INDEXED.bits();
        /// It begins a chain: some requests of one indexed operation, with others between them.
        const LEADS = 2;
        /// It belongs to the flow's last chain, and is refused if an earlier request of that was.
        const FOLLOWS = 4;
        /// A put's data does not follow. It is the next `length` bytes of the lane's stream, which
        /// is a second way between two software NICs, for payload alone.
        const STREAMED = 16;
    }
}

layout! {
    /// Memory of a host that a NIC on the same machine may read.
    pub struct Loan: 16 {
        /// Where it starts.
        pub address: HostAddress,
        /// What tells the reader's platform whether it is still lent.
        pub ticket: u64,
    }
}

layout! {
    /// Asks a target to work on a window. A put's data or an atomic's arguments follow.
    pub struct Request: 24 {
        /// An [`Opcode`](crate::Opcode): put, get, atomic or fetching atomic.
        pub opcode: u8,
        /// Options.
        pub flags: RequestFlags,
        /// An [`AtomicOp`](crate::AtomicOp), for atomics.
        pub atomic_op: u8,
        /// A [`Datatype`](crate::Datatype), for atomics.
        pub datatype: u8,
        /// Bytes at the target.
        pub length: u16,
        /// The notification counter.
        pub notification: u16,
        /// The window.
        pub key: Key,
        /// The first byte in it.
        pub offset: u64,
    }
}

codes! {
    /// What a response says about request `sequence`.
    pub enum ResponseKind {
        /// Its next `length` bytes of results follow.
        Data = 1,
        /// It failed with `status`. For an indexed one a `u64` follows: the elements that it applied.
        Refusal = 2,
        /// It and all before it are over, and their writes are visible to the target's host.
        Acknowledgement = 3,
        /// Nothing. `status` is the sender's new [`Advice`](crate::message::Advice).
        Advice = 4,
        /// Its last `Data` and its `Acknowledgement` in one.
        Answer = 5,
        /// As `Data`, but the results are on the lane's [stream](RequestFlags::STREAMED).
        Streamed = 6,
    }
}

layout! {
    /// A target's answer.
    pub struct Response: 8 {
        /// A [`ResponseKind`].
        pub kind: u8,
        /// A [`Status`](crate::Status).
        pub status: u8,
        /// Bytes that follow.
        pub length: u16,
        /// The request that it answers.
        pub sequence: Sequence,
    }
}
