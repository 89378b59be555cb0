//! The limits that are the same for every device and every front.

/// Windows and buffers that one device can hold at once. Each queue takes a few for itself.
pub const REGIONS: usize = ferrule_abi::MAX_REGIONS as usize;

/// Entries of a work queue or a completion queue.
pub const QUEUE_DEPTH: usize = 1 << ferrule_abi::ContextLayout::MAX_DEPTH_LOG2;

/// Frequently used buffers that one queue keeps pinned. Any others are copied.
pub const PINNED_BUFFERS: usize = 256;

/// Their bytes, unless `Queue::set_pinned_limit` says otherwise.
pub const PINNED_BYTES: usize = 32 << 20;

/// Ports of one device.
pub const PORTS: usize = ferrule_abi::message::PORTS;
