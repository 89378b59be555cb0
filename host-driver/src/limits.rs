//! The limits that are the same on every device. Past one, a call fails at once and names it.

#[doc(inline)]
pub use ferrule_core::limits::{PINNED_BUFFERS, PINNED_BYTES, PORTS, QUEUE_DEPTH, REGIONS};

/// Pieces of one gathered put or scattered get.
pub const SEGMENTS: usize = ferrule_abi::MAX_SEGMENTS;

/// Completion counters of one queue.
pub const COMPLETION_COUNTERS: usize = ferrule_abi::COMPLETION_COUNTERS;

/// Notification counters of one window.
pub const NOTIFICATIONS: usize = ferrule_abi::MAX_NOTIFICATIONS as usize;

/// Endpoints of one shared queue. Each is one of the device's queues.
pub const ENDPOINTS: usize = 16;

/// Operations that wait in one endpoint of a shared queue for room in its work queue.
pub const WAITING_OPERATIONS: usize = 1 << 22;

/// Ranks of one job on software NICs, over all of its hosts.
pub const JOB_RANKS: u32 = ferrule_soft::MAX_JOB_RANKS;

/// Ranks of one job on the software NICs of one host.
pub const SOFT_RANKS: u32 = ferrule_soft::MAX_RANKS;
