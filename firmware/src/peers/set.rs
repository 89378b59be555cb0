//! A set of peers, one bit each.

use ferrule_abi::Peer;

use crate::platform::Sram;

pub struct PeerSet<S: Sram> {
    words: S::Table<u32>,
    members: u32,
}

impl<S: Sram> PeerSet<S> {
    pub fn new(sram: &mut S, peers: u32) -> Self {
        Self { words: sram.table(peers.div_ceil(32) as usize), members: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.members == 0
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.members
    }

    /// Returns whether the peer is new to the set.
    #[inline]
    pub fn insert(&mut self, peer: Peer) -> bool {
        let (word, bit) = (&mut self.words[peer as usize / 32], 1 << (peer % 32));
        // Not `members += u32::from(is_new)`: Rust 1.95.0 drops that addition from optimised
        // builds when the caller branches on the result.
        if *word & bit != 0 {
            return false;
        }
        *word |= bit;
        self.members += 1;
        true
    }

    /// Returns whether the peer was in the set.
    #[inline]
    pub fn remove(&mut self, peer: Peer) -> bool {
        let (word, bit) = (&mut self.words[peer as usize / 32], 1 << (peer % 32));
        if *word & bit == 0 {
            return false;
        }
        *word &= !bit;
        self.members -= 1;
        true
    }

    /// Adds the first `peers` peers, which are all that it has room for.
    pub fn fill(&mut self, peers: u32) {
        for (index, word) in (0..).zip(self.words.iter_mut()) {
            *word = u32::MAX >> (32 * (index + 1_u32)).saturating_sub(peers);
        }
        self.members = peers;
    }

    /// Moves every member of `other`, which has the same size, into this set.
    pub fn take_all(&mut self, other: &mut Self) {
        for (word, more) in self.words.iter_mut().zip(other.words.iter_mut()) {
            self.members += (*more & !*word).count_ones();
            *word |= core::mem::take(more);
        }
        other.members = 0;
    }

    /// The lowest member from `first` on.
    #[inline]
    pub fn next(&self, first: Peer) -> Option<Peer> {
        if self.is_empty() {
            return None;
        }
        let mut index = first / 32;
        let mut word = self.words.get(index as usize)? & u32::MAX << (first % 32);
        while word == 0 {
            index += 1;
            word = *self.words.get(index as usize)?;
        }
        Some(index * 32 + word.trailing_zeros())
    }
}
