//! One module for each fault of an MPI that running on the provider exposes. Each says what goes
//! wrong, and gets the standard's answer from calls that work.

pub mod accumulates;
pub mod cancels;
pub mod graphs;
mod kernel_symbols;
pub mod matched_receives;
pub mod offset_sends;
mod own_operation;
pub mod persistent_sends;
pub mod swaps;
pub mod synchronous_sends;
pub mod windows;
