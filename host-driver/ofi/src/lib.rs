//! The libfabric provider `ferrule`.
//!
//! Each endpoint is a software NIC. The provider turns calls into that NIC's descriptors, and its
//! completions into entries and counts; matching, RMA and atomics are the firmware's.
//!
//! `calls` has the functions that C sees, and all that trusts its pointers but the memory of
//! operations, which is in `pieces`.

mod addresses;
mod calls;
mod completions;
mod domain;
mod endpoint;
mod error;
mod layer;
mod limits;
mod lock;
mod offer;
mod open_mpi;
mod pieces;
mod services;
mod synchronous;
mod wait;
