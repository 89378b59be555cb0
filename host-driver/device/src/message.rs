//! What a receiver learns of a message.

use crate::Rank;

/// A message that has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its sender.
    pub source: Rank,
    /// Its tag, or zero if it has none.
    pub tag: u64,
    /// Its immediate data.
    pub immediate: u64,
    /// Its size in bytes, even if its receive was too short for that.
    pub length: u64,
}

impl Message {
    #[doc(hidden)]
    #[inline(always)]
    pub fn new(source: Rank, tag: u64, immediate: u64, length: u64) -> Self {
        Self { source, tag, immediate, length }
    }
}
