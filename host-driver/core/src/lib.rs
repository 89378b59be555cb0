//! The driver's core: an [`Endpoint`] with its rings, its regions and the one table of its
//! operations in flight. It knows a device only as a [`Backend`].
//!
//! The `ferrule` crate, the libfabric provider and the MPI layer are its fronts. Each makes
//! descriptors, and says what a completion means to its programs. This crate promises no stable
//! interface.

mod admin;
mod device;
mod dma;
mod eager;
mod endpoint;
mod exit;
pub mod gather;
pub mod limits;
mod memory;
pub mod record;
mod rings;
mod stats;
pub mod token;
mod wait;

use ferrule_device::{Error, Rank, Result, process};

pub use self::device::{Device, Domain};
pub use self::dma::{Backend, Dma, allocation_error, check_size};
pub use self::eager::{Eager, EagerStats, Pin, Plan, Timing, Waits};
pub use self::endpoint::{
    Endpoint, Hosted, Loss, Port, Record, SLOT_BYTES, Senders, Shape, Staging, Table, Visitor,
    entry_bytes, outwait, report_loss,
};
pub use self::memory::{Buffer, Region, Space, WindowKey, random_word};
pub use self::stats::{Counts, keep_counts};
