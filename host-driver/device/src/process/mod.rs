//! How Ferrule lives in a process that is someone else's: the program's standard streams and
//! signals stay its own, a child that it forks can do no harm, and its exit loses nothing.

pub mod cores;
mod descriptors;
mod exit;
mod fork;
pub mod launcher;
mod signals;

pub use self::descriptors::{Kept, above_streams, withhold};
pub use self::exit::{Departing, at_exit, with_patience};
pub use self::fork::{INHERITED, InChild, Origin, PerProcess, is_forked};
pub use self::signals::{say, spawn, without_signals};
