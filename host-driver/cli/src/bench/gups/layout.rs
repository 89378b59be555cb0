//! Which rank holds each word of the table: consecutive blocks that differ by at most one word.

use std::ops::Range;

use crate::launch::MAX_RANKS;

const UPDATES_PER_WORD: u64 = 4;

/// 8 TiB, and small enough that an index times a rank count cannot overflow.
pub const MAX_TABLE_LOG2: u32 = 40;
const _: () = assert!(MAX_TABLE_LOG2 + MAX_RANKS.ilog2() < u64::BITS);

pub struct Layout {
    table_log2: u32,
    ranks: u64,
    /// Each rank's first word, and then the table's end.
    starts: Vec<u64>,
}

impl Layout {
    pub fn new(table_log2: u32, ranks: usize) -> Self {
        let ranks = ranks as u64;
        let starts = (0..=ranks).map(|rank| (rank << table_log2).div_ceil(ranks)).collect();
        Self { table_log2, ranks, starts }
    }

    pub fn words(&self) -> u64 {
        1 << self.table_log2
    }

    /// The updates of all ranks together.
    pub fn updates(&self) -> u64 {
        UPDATES_PER_WORD * self.words()
    }

    /// The positions in the stream of the updates that `rank` makes.
    pub fn updates_of(&self, rank: usize) -> Range<u64> {
        UPDATES_PER_WORD * self.starts[rank]..UPDATES_PER_WORD * self.starts[rank + 1]
    }

    pub fn block(&self, rank: usize) -> Range<u64> {
        self.starts[rank]..self.starts[rank + 1]
    }

    /// The rank that holds the word which `update` selects, and the word's index there. The
    /// table's size is a power of two, so this needs no division for any number of ranks.
    #[inline]
    pub fn locate(&self, update: u64) -> (usize, u64) {
        let word = update & (self.words() - 1);
        let rank = ((word * self.ranks) >> self.table_log2) as usize;
        (rank, word - self.starts[rank])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_tile_the_table_and_hold_the_words_located_in_them() {
        for (table_log2, ranks) in [8, 11, MAX_TABLE_LOG2]
            .into_iter()
            .flat_map(|table_log2| (1..=MAX_RANKS).map(move |ranks| (table_log2, ranks)))
        {
            let layout = Layout::new(table_log2, ranks);
            let mut next = 0;
            for rank in 0..ranks {
                let Range { start, end } = layout.block(rank);
                assert_eq!(start, next);
                assert!((end - start).abs_diff(layout.words() / ranks as u64) <= 1);
                assert_eq!(layout.locate(start), (rank, 0));
                assert_eq!(layout.locate((end - 1) | (!0 << table_log2)), (rank, end - 1 - start));
                next = end;
            }
            assert_eq!(next, layout.words());
        }
    }
}
