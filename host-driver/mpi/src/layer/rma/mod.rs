//! MPI's windows, served by the NIC. A window is served wholly here or wholly by the MPI, which its
//! ranks decide together as they make it.
//!
//! The program's `MPI_Win` is a *shell*: a window of the MPI over this process alone, on which no
//! operation is ever made. It keeps the attributes, the name, the info and the error handler.

#[macro_use]
mod error;

mod access;
pub mod creation;
mod dialect;
mod elements;
mod emulation;
mod gate;
mod layout;
pub mod passed;
mod progress;
mod queries;
mod recipe;
mod requests;
mod table;
mod transfer;
mod window;

pub use self::access::{Remote, Side};
pub use self::table::find;
