//! A set of small numbers, to find the few interesting lines of a large cache.

use crate::platform::Sram;

pub struct BitSet<S: Sram> {
    words: S::Table<u32>,
    /// No word before this one has a bit set.
    first_word: usize,
}

impl<S: Sram> BitSet<S> {
    pub fn new(sram: &mut S, limit: usize) -> Self {
        let length = limit.div_ceil(32);
        Self { words: sram.table(length), first_word: length }
    }

    #[inline]
    pub fn insert(&mut self, member: usize) {
        self.words[member / 32] |= 1 << (member % 32);
        self.first_word = self.first_word.min(member / 32);
    }

    /// True from an `insert` until `pop` has found none.
    #[inline(always)]
    pub fn may_have_any(&self) -> bool {
        self.first_word < self.words.len()
    }

    /// Removes and returns the lowest member.
    pub fn pop(&mut self) -> Option<usize> {
        loop {
            let word = self.words.get_mut(self.first_word)?;
            if *word != 0 {
                let bit = word.trailing_zeros() as usize;
                *word &= *word - 1;
                return Some(self.first_word * 32 + bit);
            }
            self.first_word += 1;
        }
    }
}
