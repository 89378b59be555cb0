//! A list for each line that is in use. Pages of them keep the hash table small enough for the CPU's
//! cache, and can be found by range.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

const PAGE_LINES: u64 = 32;

pub(super) struct Lines<T> {
    pages: FxHashMap<u64, Box<[Box<[T]>; PAGE_LINES as usize]>>,
    in_order: BTreeSet<u64>,
}

impl<T> Default for Lines<T> {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), in_order: BTreeSet::new() }
    }
}

impl<T> Lines<T> {
    #[inline]
    #[allow(clippy::borrowed_box, reason = "a slice would have to wait for the box to be loaded")]
    pub fn get(&self, line: u64) -> Option<&Box<[T]>> {
        Some(&self.pages.get(&(line / PAGE_LINES))?[(line % PAGE_LINES) as usize])
    }

    #[inline]
    pub fn get_mut(&mut self, line: u64) -> &mut Box<[T]> {
        let page = self.pages.entry(line / PAGE_LINES).or_insert_with_key(|&page| {
            self.in_order.insert(page);
            Box::default()
        });
        &mut page[(line % PAGE_LINES) as usize]
    }

    /// Visits what the lines from `first` to `last` have, in a time that depends only on those in use.
    pub fn for_each(&mut self, first: u64, last: u64, mut visit: impl FnMut(u64, &mut T)) {
        for number in self.in_order.range(first / PAGE_LINES..=last / PAGE_LINES) {
            let (start, page) =
                (number * PAGE_LINES, self.pages.get_mut(number).expect("it is listed"));
            for line in first.max(start)..=last.min(start + (PAGE_LINES - 1)) {
                page[(line - start) as usize].iter_mut().for_each(|item| visit(line, item));
            }
        }
    }
}
