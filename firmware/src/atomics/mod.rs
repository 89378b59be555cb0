//! The atomic unit: the arithmetic, and the cache that it works on across a bus.

pub mod alu;
mod bitset;
mod cache;
mod directory;
mod unit;

use core::ops::Range;

use ferrule_abi::{HostAddress, Policy, Region};

pub use self::alu::Arguments;
pub use self::cache::{CacheShape, Replacement};
pub use self::unit::AtomicUnit;
use crate::dma::Span;

/// One element that an atomic works on.
#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub address: HostAddress,
    pub policy: Policy,
    /// What the cache may read along with it.
    pub neighbourhood: Span,
}

/// Numbered atomics on words. Each has an offset in a [`Reach`], which nobody has checked, and an
/// operand. They end at the first that is `None`.
pub trait Entries: Fn(usize) -> Option<[u64; 2]> + Copy {}
impl<T: Fn(usize) -> Option<[u64; 2]> + Copy> Entries for T {}

/// Aligned words of a window, in 4 GiB at most.
#[derive(Clone, Copy)]
pub struct Reach {
    /// The first.
    pub start: HostAddress,
    /// The offset of the last.
    pub last: u32,
}

impl Reach {
    #[inline(always)]
    fn word(self, offset: u64) -> Option<HostAddress> {
        (offset <= self.last.into() && offset.is_multiple_of(8)).then(|| self.start + offset)
    }

    /// The offsets around which an aligned block of `bytes` lies in `window`.
    #[inline(always)]
    fn within(self, window: &Region, bytes: u64) -> Range<u32> {
        let offset =
            |at: u64| (at & !(bytes - 1)).saturating_sub(self.start.0).min(u32::MAX.into()) as u32;
        let first = offset(window.base.0.saturating_add(bytes - 1));
        first..offset(window.base.0.saturating_add(window.length))
    }
}
