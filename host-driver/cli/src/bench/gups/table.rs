//! One rank's block of the table, set up and checked by the CPU alone.

use std::ops::Range;

use anyhow::Result;
use ferrule::{Domain, Window, WindowOptions};
use indicatif::ProgressBar;

use super::layout::Layout;
use super::stream::Stream;

const WORD: usize = size_of::<u64>();

/// Words or updates between two moves of a progress bar.
const CHUNK: usize = 1 << 13;

pub struct Block {
    pub window: Window,
    /// Its words' indexes in the whole table.
    words: Range<u64>,
}

impl Block {
    /// Each word starts as its index.
    pub fn new(
        domain: &Domain,
        words: Range<u64>,
        options: WindowOptions<'_>,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let length = words.end - words.start;
        let window = domain.window_with(length as usize * WORD, options)?;
        let acquired = window.acquire()?;
        progress.set_length(length);
        for (place, index) in words.clone().enumerate() {
            acquired.store(place * WORD, index)?;
            if place % CHUNK == 0 {
                progress.set_position(place as u64);
            }
        }
        drop(acquired);
        Ok(Self { window, words })
    }

    /// Undoes every rank's updates to this block, and counts the words that are then not as they
    /// started. It shares neither the NIC, the jump-ahead nor `Layout::locate` with the run, so an
    /// update that was lost, doubled or misplaced leaves its mark.
    pub fn count_wrong_words(&self, layout: &Layout, progress: &ProgressBar) -> Result<u64> {
        let window = self.window.acquire()?;
        let (mask, length) = (layout.words() - 1, self.words.end - self.words.start);
        let place = |update: u64| (update & mask).wrapping_sub(self.words.start);
        let mut stream = Stream::skipping(0);
        let mut ours = [0; CHUNK];
        progress.set_length(layout.updates());
        for done in (0..layout.updates()).step_by(CHUNK) {
            // Sifting first, with no branch, lets the cache misses below overlap.
            let mut count = 0;
            for _ in 0..(layout.updates() - done).min(CHUNK as u64) {
                ours[count] = stream.draw();
                count += usize::from(place(ours[count]) < length);
            }
            for &update in &ours[..count] {
                let offset = place(update) as usize * WORD;
                window.store(offset, window.load::<u64>(offset)? ^ update)?;
            }
            progress.set_position(done);
        }
        self.words.clone().enumerate().try_fold(0, |wrong, (place, index)| {
            Ok(wrong + u64::from(window.load::<u64>(place * WORD)? != index))
        })
    }
}

#[cfg(test)]
mod tests {
    use ferrule::soft::{self, Progress};

    use super::*;

    /// The wrong words of three blocks, after the update with each number was applied `times`.
    fn wrong_words(times: impl Fn(u64) -> u32) -> u64 {
        let domain = soft::devices(1, Progress::Standby).unwrap()[0].domain();
        let (layout, bar) = (Layout::new(12, 3), ProgressBar::hidden());
        let block = |rank| Block::new(&domain, layout.block(rank), WindowOptions::new(), &bar);
        let blocks = [0, 1, 2].map(|rank| block(rank).unwrap());
        let mut stream = Stream::skipping(0);
        for number in 0..layout.updates() {
            let update = stream.draw();
            let (rank, index) = layout.locate(update);
            let (window, offset) = (&blocks[rank].window, index as usize * WORD);
            for _ in 0..times(number) {
                window.store(offset, window.load::<u64>(offset).unwrap() ^ update).unwrap();
            }
        }
        blocks.iter().map(|block| block.count_wrong_words(&layout, &bar).unwrap()).sum()
    }

    #[test]
    fn the_check_notices_lost_doubled_and_absent_updates() {
        assert_eq!(wrong_words(|_| 1), 0);
        for odd_one in [0, 9000, 4 * 4096 - 1] {
            assert_eq!(wrong_words(|number| u32::from(number != odd_one)), 1);
            assert_eq!(wrong_words(|number| 1 + u32::from(number == odd_one)), 1);
        }
        assert!(wrong_words(|_| 0) > 2048);
        assert!(wrong_words(|_| 2) > 2048);
    }
}
