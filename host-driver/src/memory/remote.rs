//! Names for memory on other ranks.

use ferrule_abi::{Descriptor, Key, Opcode};

use crate::{Element, Rank};

/// A rank's window, as any rank names it. Holding it is the right to use the window.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// let window = job.domain().window(80)?;
/// let remote = window.remote();
/// assert_eq!(remote.element::<f64>(3), remote.at(24));
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteWindow {
    rank: Rank,
    key: Key,
    length: u64,
    known: Known,
}

/// A window's length as its owner gave it, or zero. It is no part of a name.
#[derive(Clone, Copy, Debug, Eq)]
struct Known(u64);

impl PartialEq for Known {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A place in a rank's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    rank: Rank,
    key: Key,
    offset: u64,
    known: Known,
}

impl Remote {
    #[inline(always)]
    pub(crate) fn descriptor(self, opcode: Opcode) -> Descriptor {
        let Self { rank: peer, key, offset, .. } = self;
        Descriptor { opcode: opcode as u8, peer, key, offset, ..Descriptor::default() }
    }

    /// Whether an aligned word here is known to be inside the window.
    #[inline(always)]
    pub(crate) fn has_word(self) -> bool {
        self.offset.is_multiple_of(8) && self.offset < self.known.0 & !7
    }
}

impl RemoteWindow {
    /// A window from its parts, for programs that pass those around themselves.
    pub fn new(rank: Rank, key: u64, length: u64) -> Self {
        Self { rank, key: Key(key), length, known: Known(0) }
    }

    /// One whose parts come from its owner.
    pub(crate) fn exact(rank: Rank, key: u64, length: u64) -> Self {
        Self { known: Known(length), ..Self::new(rank, key, length) }
    }

    /// The rank that owns it.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Its key.
    pub fn key(&self) -> u64 {
        self.key.0
    }

    /// Its size in bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The place `offset` bytes in. The NIC checks the bounds of each operation.
    #[inline(always)]
    pub fn at(&self, offset: u64) -> Remote {
        Remote { rank: self.rank, key: self.key, offset, known: self.known }
    }

    /// The place of element `index`, if the window is an array of `T`.
    #[inline(always)]
    pub fn element<T: Element>(&self, index: usize) -> Remote {
        // An offset that wrapped round could be inside the window.
        let width = size_of::<T>() as u64;
        self.at((index as u64).min(u64::MAX / width) * width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_index_does_not_wrap_into_the_window() {
        let window = RemoteWindow::new(0, 1, 64);
        assert_eq!(window.element::<[f64; 2]>(3), window.at(48));
        assert_eq!(window.element::<u64>(1 << 61), window.at(u64::MAX - 7));
    }
}
