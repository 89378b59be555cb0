//! What the driver and every device share: the [`Backend`] trait, errors, pages, access to memory that
//! others touch, and manners in a process that is someone else's.
//!
//! Programs use the `ferrule` crate. This one is its inside, and promises no stable interface.

mod backend;
pub mod barrier;
mod error;
mod heap;
mod message;
mod pages;
pub mod pci;
pub mod process;
pub mod racy;
mod random;
pub mod variables;

pub use backend::{Backend, Deadlock, HostWork};
pub use error::{Error, Result};
pub use heap::Heap;
pub use message::Message;
pub use pages::{HUGE_PAGE, Pages};
pub use random::random_word;

/// A process's number in its job, from zero.
pub type Rank = u32;
