//! What a NIC keeps about one peer.

use ferrule_abi::wire::Sequence;
use ferrule_abi::{Peer, Presence};

use crate::in_flight::{Link, List};
use crate::memory::WriteCount;
use crate::messages::Correspondent;

#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub presence: Presence,

    /// Our last request to the peer.
    pub sent: Sequence,
    /// Our requests that it has not acknowledged, in order.
    pub unacknowledged: List,
    /// Where among those the search for the next answered one starts, if not at the head.
    pub answered: Link,

    /// Times that requests in flight have kept work from looking for a shortcut.
    pub detours: u8,

    /// The peer's last request that is over.
    pub served: Sequence,
    /// Our place in its oldest frame of requests.
    pub cursor: Cursor,
    /// The acknowledgement that it is owed.
    pub owed: Option<Owed>,

    pub messages: Correspondent,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// The offset of the request being served.
    pub request: u32,
    /// The offset of the first request whose needs have not been announced.
    pub scouted: u32,
    /// Bytes at the target for which that request has announced them.
    pub announced: u32,
    /// Bytes at the target that the request being served is done with.
    pub done: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Owed {
    pub sequence: Sequence,
    /// It leaves once the host can see this many writes.
    pub writes: WriteCount,
    /// The next flow that is owed one.
    pub next: Option<Peer>,
}
