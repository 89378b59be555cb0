//! The atomic unit's lines: which there are, and which goes next. It does no DMA itself.
//!
//! Lines are named by host address. Their state is kept for each byte, so a write-back never
//! destroys a neighbour that the host changed, and a neighbour is never served stale.

use core::ops::Range;

use ferrule_abi::HostAddress;
use zerocopy::IntoBytes;

use super::bitset::BitSet;
use super::directory::Directory;
use super::{Entries, Reach};
use crate::dma::Span;
use crate::platform::Sram;

/// The longest line: one bit of a `u64` for each byte.
pub const MAX_LINE_BYTES: usize = 64;

/// The most ways that are searched one by one. Wider sets get a [`Directory`].
const SEARCHED_WAYS: usize = 16;
pub const USUAL_WAYS: usize = 4;
const HINTS: usize = 128;
/// The bits of an address that choose a word of its line, and its low half.
const WORDS: u32 = MAX_LINE_BYTES as u32 - 8;
const LOW: u64 = u32::MAX as u64;

/// Which line of a full set is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replacement {
    /// The one unused for longest.
    LeastRecentlyUsed,
    /// The one filled first.
    FirstInFirstOut,
    /// Any, from a fixed pseudo-random sequence.
    Random,
}

/// The geometry of the atomic unit's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    /// A power of two.
    pub sets: usize,
    /// Lines in each set. With none, every atomic reads and writes host memory.
    pub ways: usize,
    /// 16, 32 or 64.
    pub line_bytes: usize,
    /// Which line of a full set is dropped.
    pub replacement: Replacement,
}

impl CacheShape {
    fn is_usual(self) -> bool {
        (self.ways, self.line_bytes, self.replacement)
            == (USUAL_WAYS, MAX_LINE_BYTES, Replacement::LeastRecentlyUsed)
    }
}

/// Its share of the NIC's counters.
#[derive(Default)]
pub struct Tallies {
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub cache_merges: u64,
    pub cache_evictions: u64,
    pub cache_write_backs: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Line {
    pub address: HostAddress,
    /// Bytes that hold the current value. A line with none is free.
    pub valid: u64,
    /// Valid bytes that the host has not seen.
    pub dirty: u64,
    /// Valid bytes that go when the NIC next acknowledges.
    pub transient: u64,
    /// Atomics that were already waiting when it was filled, and have not run yet.
    pub waiters: u32,
    /// The word that it was last filled for, in a run of misses. Mostly no other is dirty.
    pub first_word: u8,
    age: u64,
    pub words: [u64; MAX_LINE_BYTES / 8],
    /// With 128 bytes, a card finds a line by one shift.
    #[cfg(target_os = "none")]
    _padding: [u64; 2],
}

impl Line {
    /// Counts a hit, as a merge if an atomic was already waiting for the line.
    #[inline(always)]
    pub fn count_hit(&mut self, counters: &mut Tallies) {
        if self.waiters == 0 {
            counters.cache_hits += 1;
        } else {
            self.waiters -= 1;
            counters.cache_merges += 1;
        }
    }

    /// Replaces a valid word, and returns whether it is now another.
    #[inline(always)]
    pub fn change(&mut self, word: usize, change: impl Fn(u64) -> u64) -> bool {
        let old = self.words[word];
        self.words[word] = change(old);
        if self.words[word] != old {
            self.dirty.as_mut_bytes()[word] = u8::MAX;
        }
        self.words[word] != old
    }

    /// Marks the `first_word` clean and returns it, if it is dirty as a whole.
    #[inline(always)]
    pub fn take_first_word(&mut self) -> Option<usize> {
        let word = usize::from(self.first_word) % (MAX_LINE_BYTES / 8);
        let dirty = &mut self.dirty.as_mut_bytes()[word];
        (*dirty == u8::MAX).then(|| *dirty = 0).map(|()| word)
    }

    /// Marks a word that is read alone.
    #[inline(always)]
    pub fn hold_transient(&mut self, word: usize) {
        self.valid.as_mut_bytes()[word] = u8::MAX;
        self.transient.as_mut_bytes()[word] = u8::MAX;
    }

    fn discard(&mut self, bytes: u64) {
        self.valid &= !bytes;
        self.dirty &= !bytes;
        self.transient &= !bytes;
    }
}

/// The mask of these bytes of a line.
#[inline]
pub fn mask(bytes: Range<usize>) -> u64 {
    u64::MAX.unbounded_shr((MAX_LINE_BYTES - bytes.len()) as u32).unbounded_shl(bytes.start as u32)
}

/// The word of a line that is all of this mask, if one is.
#[inline(always)]
pub fn lone_word(bytes: u64) -> Option<usize> {
    let (low, high) = (bytes as u32, (bytes >> 32) as u32);
    let (first, half) = if high == 0 { (0, low) } else { (4, high) };
    let word =
        usize::from(half > 0xff) + usize::from(half > 0xffff) + usize::from(half > 0xff_ffff);
    (half == 0xff << (8 * word) && (low == 0 || high == 0)).then_some(first + word)
}

/// The ranges of neighbouring bytes in a mask.
#[inline]
pub fn runs(mut bytes: u64) -> impl Iterator<Item = Range<usize>> {
    core::iter::from_fn(move || {
        let first = (bytes != 0).then(|| bytes.trailing_zeros() as usize)?;
        let run = first..first + (bytes >> first).trailing_ones() as usize;
        bytes &= !mask(run.clone());
        Some(run)
    })
}

#[inline(always)]
pub fn line_of(at: HostAddress) -> HostAddress {
    HostAddress(at.0 & !(MAX_LINE_BYTES as u64 - 1))
}

#[inline(always)]
fn is_free(line: &Line) -> bool {
    core::hint::cold_path();
    line.valid == 0
}

#[inline(always)]
fn enclose([lowest, highest]: &mut [HostAddress; 2], is_first: bool, line: HostAddress) {
    if is_first || line < *lowest {
        *lowest = line;
    }
    if is_first || line > *highest {
        *highest = line;
    }
}

#[inline(always)]
fn find_way(lines: &[Line], line: HostAddress) -> Option<usize> {
    let (sets, _) = lines.as_chunks::<USUAL_WAYS>();
    let number = (line.0 as usize / MAX_LINE_BYTES) & (sets.len() - 1);
    let way = sets[number].iter().position(|it| it.address == line && it.valid != 0)?;
    Some(number * USUAL_WAYS + way)
}

/// As [`Cache::update_held`], for words that are dirty already and whose lines have hints.
///
/// This loop is most of what an atomic costs a card, so it has only what fits in registers: the low
/// halves of addresses and of the clock.
#[inline(never)]
fn update_hinted(
    (hints, lines, mut clock): (&[Hint; HINTS], &mut [Line], u32),
    (start, last): (u32, u32),
    (entries, mut next): (impl Entries, usize),
    change: impl Fn(u64, u64) -> u64,
) -> usize {
    let hinted = lines.len().min(Hint::NO_LINE);
    let lines = &mut lines[..hinted];
    while let Some([offset, operand]) = entries(next)
        && let at = start.wrapping_add(offset as u32)
        && (offset >> 32) as u32 | (at % 8) == 0
        && offset as u32 <= last
        && let Some(line) = lines.get_mut(hints[Hint::place(at)].line_for(at))
        && let word = (at & WORDS) as usize / 8
        && line.dirty.as_bytes()[word] == u8::MAX
    {
        (clock, next) = (clock + 1, next + 1);
        line.words[word] = change(line.words[word], operand);
        line.age.as_mut_bytes()[..4].copy_from_slice(&clock.to_le_bytes());
    }
    next
}

/// The line that has an address, and has no waiters. It may have lost its bytes since.
///
/// Its number stands in for the bits of the address's low half that the hint's place implies.
#[derive(Clone, Copy)]
struct Hint(u32);

impl Hint {
    const NO_LINE: usize = HINTS * MAX_LINE_BYTES - 1;
    const TAG: u32 = !(Self::NO_LINE as u32);

    #[inline(always)]
    fn new(low: u32, line: usize) -> Self {
        Self(low & Self::TAG | line.min(Self::NO_LINE) as u32)
    }

    #[inline(always)]
    fn place(low: u32) -> usize {
        low as usize / MAX_LINE_BYTES % HINTS
    }

    /// At least `NO_LINE`, unless it has the line for this address.
    #[inline(always)]
    fn line_for(self, low: u32) -> usize {
        (self.0 ^ low & Self::TAG) as usize
    }
}

impl Default for Hint {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

pub struct Cache<S: Sram> {
    pub lines: S::Table<Line>,
    /// Only a usual cache has any. Their lines' addresses and ages have the `hinted` high halves.
    hints: S::Table<Hint>,
    hinted: [u64; 2],
    directory: Option<Directory<S>>,
    shape: CacheShape,
    line_log2: u32,
    clock: u64,
    /// How many lines are in use, and the lowest and highest that have been since none was.
    used: usize,
    hull: [HostAddress; 2],
}

impl<S: Sram> Cache<S> {
    pub fn new(sram: &mut S, shape: CacheShape) -> Self {
        assert!(shape.sets.is_power_of_two() && matches!(shape.line_bytes, 16 | 32 | 64));
        let line_log2 = shape.line_bytes.ilog2();
        let directory =
            (shape.ways > SEARCHED_WAYS).then(|| Directory::new(sram, shape.sets, shape.ways));
        let (lines, hull) = (sram.table(shape.sets * shape.ways), [HostAddress(0); 2]);
        let hints = sram.table(if shape.is_usual() { HINTS } else { 0 });
        Self { lines, hints, hinted: [0; 2], directory, shape, line_log2, clock: 0, used: 0, hull }
    }

    /// Whether it has the shape of the image's, for which runs of words have loops of their own.
    #[inline(always)]
    pub fn is_usual(&self) -> bool {
        !self.hints.is_empty()
    }

    /// As `find` in a usual cache.
    #[inline(always)]
    pub fn find_usual(&self, line: HostAddress) -> Option<usize> {
        find_way(&self.lines, line)
    }

    /// Gives a usual cache's victims to up to [`USUAL_WAYS`] words of `window`, until it may hold
    /// the line of the `next`. `begin` gets each with its number and bytes, and leaves it clean with
    /// some that are valid, or refuses. Returns how many of those were in use.
    #[inline(always)]
    pub fn claim_usual(
        &mut self,
        window: Span,
        mut next: impl FnMut(usize) -> Option<HostAddress>,
        mut begin: impl FnMut(usize, HostAddress, usize, &mut Line) -> bool,
    ) -> usize {
        let is_full = self.used == self.lines.len();
        let (sets, _) = self.lines.as_chunks_mut::<USUAL_WAYS>();
        let Some(hints) = self.hints.first_chunk_mut::<HINTS>().filter(|_| !sets.is_empty()) else {
            return 0;
        };
        // One that is full and still misses soon holds lines from all over the window.
        if is_full {
            enclose(&mut self.hull, false, line_of(window.start));
            enclose(&mut self.hull, false, window.end());
        }
        let (era, mut clock, mut claimed) = (self.clock & !LOW, self.clock as u32, 0);
        let used = self.used;
        while claimed < USUAL_WAYS
            && let Some(at) = next(claimed)
            && let (address, number) =
                (line_of(at), (at.0 as usize / MAX_LINE_BYTES) & (sets.len() - 1))
            && let set = &mut sets[number]
            && let is_other = (|it: &Line| it.address.0 as u32 != address.0 as u32)
            && (set.iter().fold(true, |all, it| all & is_other(it))
                || set.iter().all(|it| is_other(it) || is_free(it)))
        {
            let vacancy = if is_full { None } else { set.iter().position(is_free) };
            // The way rides in the low bits. A line that has rested for 2^30 ticks may look young.
            let rest = |way: usize| clock.wrapping_sub(set[way].age as u32) << 2 | way as u32;
            let way =
                vacancy.unwrap_or_else(|| rest(0).max(rest(1)).max(rest(2).max(rest(3))) as usize);
            // Then the oldest may be one that was claimed just now, whose read is still to land.
            if way >> 2 < claimed && vacancy.is_none() {
                break;
            }
            let line = &mut set[way % USUAL_WAYS];
            if !begin(claimed, at, number * USUAL_WAYS + way % USUAL_WAYS, line) {
                break;
            }
            if !is_full {
                core::hint::cold_path();
                enclose(&mut self.hull, self.used == 0, address);
                self.used += usize::from(vacancy.is_some());
            }
            hints[Hint::place(line.address.0 as u32)] = Hint::default();
            (clock, claimed) = (clock + 1, claimed + 1);
            (line.address, line.waiters, line.age) = (address, 0, era | u64::from(clock));
        }
        self.clock = era | u64::from(clock);
        claimed - (self.used - used)
    }

    /// False if it has no byte of `span`, which spares puts and gets the search.
    #[inline(always)]
    pub fn may_hold(&self, span: Span) -> bool {
        let [lowest, highest] = self.hull;
        self.used != 0 && lowest < span.end() && self.line_span(span.start).start <= highest
    }

    /// The whole line around `address`.
    #[inline]
    pub fn line_span(&self, address: HostAddress) -> Span {
        let length = self.shape.line_bytes as u64;
        Span { start: HostAddress(address.0 & !(length - 1)), length }
    }

    /// The bytes of the line at `line` that lie in `span`.
    #[inline]
    pub fn bytes_in(&self, line: HostAddress, span: Span) -> Range<usize> {
        let shared = self.line_span(line).intersection(span);
        let first = if shared.length == 0 { 0 } else { (shared.start.0 - line.0) as usize };
        first..first + shared.length as usize
    }

    #[inline(always)]
    fn set(&self, line: HostAddress) -> Range<usize> {
        let number = line.0 as usize >> self.line_log2;
        let first = (number & (self.shape.sets - 1)) * self.shape.ways;
        first..first + self.shape.ways
    }

    /// The ways that must be searched for the line at `line`.
    #[inline(always)]
    fn places(&self, line: HostAddress) -> Range<usize> {
        let Some(directory) = &self.directory else { return self.set(line) };
        let way = directory.candidates(line).find(|&way| self.lines[way].address == line);
        way.map_or(0..0, |way| way..way + 1)
    }

    #[inline]
    pub fn find(&self, line: HostAddress) -> Option<usize> {
        self.places(line).find(|&way| self.lines[way].address == line && self.lines[way].valid != 0)
    }

    /// Replaces the word of each entry from `next` on with `change` of it and its operand, for as
    /// long as a usual cache holds them and they have no waiters. Returns where it stopped.
    #[inline(never)]
    pub fn update_held(
        &mut self,
        (reach, dirty): (Reach, &mut BitSet<S>),
        (entries, mut next): (impl Entries, usize),
        change: impl Fn(u64, u64) -> u64 + Copy,
    ) -> usize {
        // No frame has as many entries as are left of the low half.
        if self.clock as u32 > u32::MAX << 16 {
            self.clock = self.clock.next_multiple_of(LOW + 1);
        }
        let (high, start) = (reach.start.0 & !LOW, reach.start.0 as u32);
        let Some(hints) = self.hints.first_chunk_mut::<HINTS>() else { return next };
        let halves = [high, self.clock & !LOW];
        if core::mem::replace(&mut self.hinted, halves) != halves {
            hints.fill(Hint::default());
        }
        let last = reach.last.min(!start);
        loop {
            let (first, cache) = (next, (&*hints, &mut *self.lines, self.clock as u32));
            next = update_hinted(cache, (start, last), (entries, first), change);
            self.clock += (next - first) as u64;
            let entry = entries(next).filter(|&[offset, _]| offset <= last.into());
            let Some([offset, operand]) = entry else { return next };
            let at = start + offset as u32;
            let (low, word) = (at & !WORDS, (at & WORDS) as usize / 8);
            let is_held = |line: &Line| line.valid.as_bytes()[word] == u8::MAX && line.waiters == 0;
            let found = find_way(&self.lines, HostAddress(high | u64::from(low)));
            let Some(index) = found.filter(|&it| is_held(&self.lines[it])) else { return next };
            hints[Hint::place(at)] = Hint::new(at, index);
            (self.clock, next) = (self.clock + 1, next + 1);
            self.lines[index].age = self.clock;
            if self.lines[index].change(word, |old| change(old, operand)) {
                dirty.insert(index);
            }
        }
    }

    /// Counts atomics that were waiting for a line.
    pub fn add_waiters(&mut self, index: usize, waiters: u32) {
        self.lines[index].waiters += waiters;
        self.drop_hint(index);
    }

    #[inline(always)]
    fn drop_hint(&mut self, index: usize) {
        if let Some(hint) = self.hints.get_mut(Hint::place(self.lines[index].address.0 as u32)) {
            *hint = Hint::default();
        }
    }

    /// The addresses of the lines around `span`, unless it is quicker to look at every line.
    pub fn few_lines(&self, span: Span) -> Option<impl Iterator<Item = HostAddress> + use<S>> {
        let Span { start: first, length } = self.line_span(span.start);
        let lines = (span.end().0 - first.0).saturating_add(length - 1) >> self.line_log2;
        let most = if self.directory.is_some() { self.lines.len() } else { self.shape.sets };
        (lines <= most as u64).then(|| (0..lines).map(move |line| first + line * length))
    }

    /// Where a new line at `line` goes, unless the cache has no lines at all.
    pub fn victim(&mut self, line: HostAddress) -> Option<usize> {
        let mut set = self.set(line);
        let vacancy = match &self.directory {
            Some(directory) => directory.vacancy(set.start),
            None => set.clone().find(|&way| self.lines[way].valid == 0),
        };
        vacancy.or_else(|| {
            if self.shape.replacement == Replacement::Random {
                let scrambled = self.clock.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let draw = (scrambled ^ scrambled >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32;
                set.nth((draw as usize).checked_rem(self.shape.ways)?)
            } else if let Some(directory) = &mut self.directory {
                Some(directory.oldest(set, |way| self.lines[way].age))
            } else {
                set.min_by_key(|&way| self.lines[way].age)
            }
        })
    }

    /// Drops these bytes of a line, dirty or not.
    pub fn discard(&mut self, index: usize, bytes: u64) {
        let line = &mut self.lines[index];
        if line.valid != 0 && line.valid & !bytes == 0 {
            self.used -= 1;
            if let Some(directory) = &mut self.directory {
                directory.vacate(index, line.address);
            }
        }
        line.discard(bytes);
    }

    /// Makes a victim that has been written back an empty line for `line`, which is filled at once.
    pub fn claim(&mut self, index: usize, line: HostAddress) {
        self.discard(index, u64::MAX);
        if let Some(directory) = &mut self.directory {
            directory.occupy(index, line);
        }
        self.drop_hint(index);
        enclose(&mut self.hull, self.used == 0, line);
        (self.used, self.clock) = (self.used + 1, self.clock + 1);
        let claimed = &mut self.lines[index];
        (claimed.address, claimed.waiters, claimed.age) = (line, 0, self.clock);
    }

    #[inline]
    pub fn touch(&mut self, index: usize) {
        if self.shape.replacement == Replacement::LeastRecentlyUsed {
            self.clock += 1;
            self.lines[index].age = self.clock;
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    struct Heap;

    impl Sram for Heap {
        type Table<T: 'static> = Vec<T>;

        fn table<T: Default + 'static>(&mut self, length: usize) -> Vec<T> {
            core::iter::repeat_with(T::default).take(length).collect()
        }
    }

    #[test]
    fn no_line_is_claimed_twice_in_a_batch_however_long_its_set_has_rested() {
        let (ways, line_bytes) = (USUAL_WAYS, MAX_LINE_BYTES);
        let shape =
            CacheShape { sets: 1, ways, line_bytes, replacement: Replacement::LeastRecentlyUsed };
        let address = |line: usize| HostAddress((line * MAX_LINE_BYTES) as u64);
        for rest in (0..16).map(|ticks| (1 << 30) - 8 + ticks) {
            let mut cache = Cache::new(&mut Heap, shape);
            (cache.clock, cache.used) = (1 << 31, ways);
            for (way, line) in cache.lines.iter_mut().enumerate() {
                let age = (1 << 31) - rest;
                *line = Line { address: address(way), valid: u64::MAX, age, ..Line::default() };
            }
            let (window, mut claimed) = (Span { start: address(0), length: 4096 }, Vec::new());
            let begin = |_, _, index, _: &mut Line| {
                assert!(!claimed.contains(&index), "after {rest} ticks");
                claimed.push(index);
                true
            };
            cache.claim_usual(window, |number| Some(address(ways + number)), begin);
            assert!(!claimed.is_empty());
        }
    }
}
