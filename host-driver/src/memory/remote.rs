//! Names for memory on other ranks.

use ferrule_abi::{Descriptor, Key, Opcode};

use crate::Rank;

/// A rank's window, as any rank names it. Holding it is the right to use the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteWindow {
    rank: Rank,
    key: Key,
    length: u64,
}

/// A place in a rank's window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    rank: Rank,
    key: Key,
    offset: u64,
}

impl Remote {
    #[inline(always)]
    pub(crate) fn descriptor(self, opcode: Opcode) -> Descriptor {
        let Self { rank: peer, key, offset } = self;
        Descriptor { opcode: opcode as u8, peer, key, offset, ..Descriptor::default() }
    }
}

impl RemoteWindow {
    /// A window from its parts, for programs that pass those around themselves.
    pub fn new(rank: Rank, key: u64, length: u64) -> Self {
        Self { rank, key: Key(key), length }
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
        Remote { rank: self.rank, key: self.key, offset }
    }
}
