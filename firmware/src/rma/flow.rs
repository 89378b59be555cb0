//! What a NIC keeps about its requests to one peer, and that peer's to it.

use ferrule_abi::wire::Sequence;
use ferrule_abi::{ContextId, Peer, Status};

use super::in_flight::{Link, List};
use crate::dma::WriteCount;
use crate::stow::{stow, stow_option};

#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    /// Our last request to the peer.
    pub sent: Sequence,
    /// Our requests that it has not acknowledged, in order.
    pub unacknowledged: List,
    /// Where among those the search for the next answered one starts, if not at the head.
    pub answered: Link,
    /// Our place in its oldest frame of responses, while that waits for a stream.
    pub response: u16,

    /// Times that requests in flight have kept work from looking for its window.
    pub detours: u8,
    /// The context that last began a [chain](ferrule_abi::wire::RequestFlags::LEADS) of requests.
    pub chain: ContextId,

    /// The peer's last request that is over.
    pub served: Sequence,
    /// Our place in its oldest frame of requests.
    pub cursor: Cursor,
    /// The acknowledgement that it is owed.
    pub owed: Option<Owed>,
    /// Whether a request of its last chain has failed.
    pub is_chain_broken: bool,
    /// Why the long request being served has failed a check, though it may pass that by now.
    pub refusal: Status,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// The offset of the request being served.
    pub request: u32,
    /// The offset of the first request whose needs have not been announced, and how many frames
    /// after the oldest that is.
    pub looked: u32,
    pub frames_ahead: u8,
    /// Whether looking ahead may find more to announce.
    pub is_looking: bool,
    /// Bytes at the target for which that request has announced them.
    pub announced: u32,
    /// Bytes at the target that the request being served is done with.
    pub done: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Owed {
    pub sequence: Sequence,
    /// It leaves once the host can see this many writes.
    pub writes: WriteCount,
    /// The next flow that is owed one.
    pub next: Option<Peer>,
}

stow!(Flow {
    sent,
    unacknowledged,
    answered,
    detours,
    chain,
    served,
    cursor,
    owed,
    is_chain_broken
} except response, refusal);
stow!(Cursor { request, looked, frames_ahead, is_looking, announced, done });
stow!(Owed { sequence, writes } except next);
stow_option!(Owed);
