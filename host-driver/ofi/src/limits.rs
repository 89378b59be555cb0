//! What the provider offers.

use ferrule_ofi_abi::*;

/// The kinds of operation, and their directions. An endpoint has those that it asks for.
pub const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
pub const MESSAGE_DIRECTIONS: u64 = FI_SEND | FI_RECV;
pub const ACCESS_DIRECTIONS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
pub const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

pub const TRANSMIT_CAPS: u64 = KINDS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE;
pub const RECEIVE_CAPS: u64 = KINDS
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_RMA_EVENT
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV;
pub const CAPS: u64 = TRANSMIT_CAPS | RECEIVE_CAPS | REACH;

/// The completion levels that need a word from the target.
pub const ACKNOWLEDGED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub const LEVELS: u64 = FI_INJECT_COMPLETE | ACKNOWLEDGED;

/// The flags that may be an endpoint's defaults.
pub const TRANSMIT_FLAGS: u64 = FI_COMPLETION | FI_INJECT | LEVELS;
pub const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

/// Messages keep their order, and so does all else, but the two pass each other.
pub const ORDER: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

pub const INJECT_BYTES: usize = 256;
pub const MESSAGE_BYTES: usize = isize::MAX as usize;
pub const ATOMIC_BYTES: usize = 1 << 30;
/// The other half of a message's immediate data says whether there is any.
pub const DATA_BYTES: usize = 4;
/// Local pieces of one operation.
pub const PIECES: usize = 8;

/// Entries of an endpoint's work queue, unless it asks for more.
pub const DEPTH: usize = 1024;
pub const MAX_DEPTH: usize = ferrule::limits::QUEUE_DEPTH;
/// Operations that an endpoint's port keeps room for, for the provider's own use.
pub const OWN_OPERATIONS: usize = 1024;
/// The program's unfinished operations on an endpoint. On a card it must ask for so many.
pub const OPERATIONS: usize = (1 << 21) - OWN_OPERATIONS;

/// Endpoints of a domain, and how many completion queues and counters it is meant for.
pub const OBJECTS: usize = 1024;
