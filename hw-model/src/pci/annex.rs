//! A test's own device beside the card.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::{Host, ModelCard};

/// A test's own device, which shares the card's BAR, its vectors and its way to memory.
pub trait Annex {
    /// The guest has written a word of the BAR, and waits. A reset of the function is a write too.
    fn written(&mut self, card: &ModelCard, offset: u32, value: u32);
    /// A descriptor that is readable while `run` has something to do.
    fn news(&self) -> BorrowedFd<'_>;
    /// Does that.
    fn run(&mut self);
}

/// Makes an [`Annex`] on the guest.
pub type Annexer = fn(Arc<dyn Host>) -> io::Result<Box<dyn Annex>>;
