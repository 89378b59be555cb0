//! The Ferrule SmartNIC's firmware: one state machine for the soft core, the timed model and the
//! software NIC.
//!
//! [`Nic`] owns no thread, heap or clock. It takes its memory at start-up, [`Nic::poll`] does a
//! bounded amount of work, and nothing that a host or a peer sends makes it block or panic.
//!
//! Each unit owns its state, and is handed the rest. A module imports only those above it here.

#![no_std]
#![forbid(unsafe_code)]

mod halt;
pub mod platform;
mod span;
mod stow;

mod dma;
mod peers;

mod atomics;

mod memory;

mod queues;

mod notify;

mod host;

mod matching;
mod rma;
pub mod transport;

mod nic;

pub mod card;

pub use atomics::{CacheShape, Replacement};
pub use host::Platform;
pub use matching::{can_go_beside, send_beside};
pub use memory::{Cached, CachedCapacities, Direct, Memory};
pub use nic::{Capacities, Nic, Pager, Paging};
pub use rma::Visitor;
