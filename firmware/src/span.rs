//! Ranges of host memory.

use ferrule_abi::HostAddress;

/// A range of host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Its first byte.
    pub start: HostAddress,
    /// Its size.
    pub length: u64,
}

impl Span {
    #[inline]
    pub(crate) fn new(start: HostAddress, length: usize) -> Self {
        Self { start, length: length as u64 }
    }

    #[inline]
    pub(crate) fn end(self) -> HostAddress {
        HostAddress(self.start.0.saturating_add(self.length))
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end() && other.start < self.end()
    }

    #[inline]
    pub(crate) fn covers(self, other: Self) -> bool {
        let skipped = other.start.0.wrapping_sub(self.start.0);
        skipped <= self.length && other.length <= self.length - skipped
    }

    #[inline]
    pub(crate) fn intersection(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, length: self.end().min(other.end()).0.saturating_sub(start.0) }
    }
}
