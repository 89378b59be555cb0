//! What a port keeps in host memory. A record is two lines, and the common paths touch one.

use ferrule_abi::message::{ANY_SOURCE, Handle};
use ferrule_abi::{Flags, Key, Peer, Segment};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::stow::{stow, stow_as};

macro_rules! stored {
    ($(#[$meta:meta])* pub struct $($rest:tt)*) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $($rest)*
    };
}

stored! {
    /// A record's number, from one, so that zeroed memory is empty lists.
    pub struct Index(pub u32);
}

stow_as!(Index, |index| index.0, Index);

impl Index {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self == Self::NONE
    }
}

stored! {
    /// The ends of a list.
    pub struct Fifo {
        pub first: Index,
        pub last: Index,
    }
}

stow!(Fifo { first, last });

impl Fifo {
    pub const LAST: u64 = core::mem::offset_of!(Self, last) as u64;
}

stored! {
    /// A peer, and which kind of traffic with it.
    pub struct Who(u32);
}

impl Who {
    const UNTAGGED: u32 = 1 << 31;
    const OUTGOING: u32 = 1 << 30;
    const ANYONE: u32 = Self::OUTGOING - 1;

    #[inline(always)]
    pub fn new(peer: Peer, untagged: bool) -> Self {
        Self(peer & Self::ANYONE | if untagged { Self::UNTAGGED } else { 0 })
    }

    #[inline(always)]
    pub fn outgoing(self) -> Self {
        Self(self.0 | Self::OUTGOING)
    }

    #[inline(always)]
    pub fn peer(self) -> Peer {
        if self.is_anyone() { ANY_SOURCE } else { self.0 & Self::ANYONE }
    }

    #[inline(always)]
    pub fn is_anyone(self) -> bool {
        self.0 & Self::ANYONE == Self::ANYONE
    }

    pub fn is_untagged(self) -> bool {
        self.0 & Self::UNTAGGED != 0
    }

    #[inline(always)]
    pub fn is_outgoing(self) -> bool {
        self.0 & Self::OUTGOING != 0
    }
}

/// What a receive leaves open. Receives of one class can be found by hashing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Class {
    pub ignore: u64,
    pub any_source: bool,
}

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub tag: u64,
    pub who: Who,
}

impl Label {
    /// The label as receives of `class` have it.
    #[inline(always)]
    pub fn seen_by(self, class: Class) -> Self {
        let who = Who(self.who.0 | if class.any_source { Who::ANYONE } else { 0 });
        Self { tag: self.tag & !class.ignore, who }
    }

    /// Neighbouring tags share a line of buckets.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn hash(self, class: usize) -> u32 {
        let salt = u64::from(self.who.0) << 3 | class as u64;
        let mixed = (self.tag >> 3 ^ salt.wrapping_mul(0xd6e8_feb8_6659_fd93))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let folded = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        (folded >> 32) as u32 ^ self.tag as u32 & 7
    }
}

/// What a record is, and so which list it is on.
pub mod kind {
    pub const FREE: u8 = 0;
    /// A receive with no message yet.
    pub const POSTED: u8 = 1;
    /// A receive whose eager message is still coming in.
    pub const STREAMING: u8 = 2;
    /// A receive that must tell an announced message to come, or that it has. A task.
    pub const CLEARING: u8 = 3;
    /// A receive that waits for a cleared message's payload.
    pub const AWAITING: u8 = 4;
    /// A send on its peer's queue.
    pub const QUEUED: u8 = 5;
    /// A send that waits for its clearance, or for the empty one that acknowledges it.
    pub const ANNOUNCED: u8 = 6;
    /// A send whose payload is going out. A task.
    pub const PUSHING: u8 = 7;
    /// A receive that reads a loan. A task.
    pub const READING: u8 = 8;
    /// An operation that waits for room in the completion queue.
    pub const DONE: u8 = 9;
    /// A message with no receive yet.
    pub const UNEXPECTED: u8 = 10;
    /// One that is not all here, and has a receive: the record in its `next`.
    pub const TAKEN: u8 = 11;
    /// One that the host has claimed, and on no list.
    pub const CLAIMED: u8 = 12;
}

/// How a message came whose payload stays with its sender.
pub mod announced {
    pub const PLAIN: u8 = 1;
    /// With a loan, which is in its `start`.
    pub const LENT: u8 = 2;
}

/// What is missing of an unexpected message.
pub mod state {
    /// It is still at the head of its lane, and does not count against the cap.
    pub const HELD: u8 = 1;
    /// More of its payload is to come.
    pub const PARTIAL: u8 = 2;
    /// That never will.
    pub const LOST: u8 = 4;
}

/// Marks an operation whose context is gone, and which gets no completion. A receive has no memory
/// any more. A send's `local` is zero and the address of its payload's copy, if it has one.
/// No message's descriptor may have this flag.
pub const ORPHAN: Flags = Flags::INDEXED;

stored! {
    /// The first line of a send or a receive.
    pub struct Head {
        pub tag: u64,
        pub id: u64,
        /// Bytes of local memory.
        pub length: u64,
        /// As in the descriptor.
        pub local: [u64; 2],
        /// A receive's place among all that were posted, and then its loan's ticket. A send's assurance.
        pub order: u64,
        pub who: Who,
        pub token: u32,
        pub next: Index,
        pub kind: u8,
        /// A receive's class, or the port that a send goes to.
        pub class: u8,
        pub flags: Flags,
        pub counter: u8,
    }
}

impl Head {
    #[inline(always)]
    pub fn label(&self) -> Label {
        Label { tag: self.tag, who: self.who }
    }

    #[inline(always)]
    pub fn segment(&self, offset: u64, length: u64) -> Segment {
        Segment { key: Key(self.local[0]), offset: self.local[1].saturating_add(offset), length }
    }
}

stored! {
    /// The second line of a send or a receive.
    pub struct Detail {
        /// The ignore mask of a receive that has no hashed class. After a match: its loan's address.
        pub ignore: u64,
        pub immediate: u64,
        /// The message's size. For a multi-receive: the room below which it is used up.
        pub length: u64,
        /// Bytes of payload that have been moved.
        pub done: u64,
        /// What the completion's value will be. For a multi-receive: its bytes used, and messages.
        /// For an orphaned send: the address of its word in the orphanage, or zero.
        pub value: [u64; 2],
        /// The other side of a rendezvous.
        pub partner: Handle,
        pub status: u64,
    }
}

/// A send or a receive, while a transaction works on it.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub index: Index,
    pub head: Head,
    pub detail: Detail,
}

stored! {
    /// The first line of an unexpected message. Its second holds a [`Links`] for each class.
    pub struct Arrived {
        pub tag: u64,
        pub immediate: u64,
        pub length: u64,
        /// The first 16 bytes of the payload.
        pub start: [u64; 2],
        /// The [`Handle`] of an announced message, or the pool block of a longer eager one.
        pub place: u64,
        pub who: Who,
        pub previous: Index,
        pub next: Index,
        pub kind: u8,
        /// One bit for each class that has it in its hash table.
        pub indexed: u8,
        /// Zero, or one of [`announced`].
        pub announced: u8,
        /// Bits of [`state`].
        pub state: u8,
    }
}

impl Arrived {
    #[inline(always)]
    pub fn label(&self) -> Label {
        Label { tag: self.tag, who: self.who }
    }

    /// Bytes of payload that are in the pool.
    #[inline(always)]
    pub fn pooled_bytes(&self) -> u64 {
        if self.announced | self.state & state::HELD == 0
            && self.length > size_of_val(&self.start) as u64
        {
            self.length
        } else {
            0
        }
    }
}

stored! {
    /// An unexpected message's neighbours in one bucket, each as `index << 3 | class`.
    pub struct Links {
        pub previous: Index,
        pub next: Index,
    }
}

pub const NEXT: u64 = core::mem::offset_of!(Head, next) as u64;
pub const KIND: u64 = core::mem::offset_of!(Head, kind) as u64;
const _: () = {
    assert!(size_of::<Head>() == 64 && size_of::<Detail>() == 64 && size_of::<Arrived>() == 64);
    assert!(core::mem::offset_of!(Arrived, next) as u64 == NEXT);
    assert!(core::mem::offset_of!(Arrived, kind) as u64 == KIND);
};
