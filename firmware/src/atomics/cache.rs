//! The atomic unit's lines: which there are, and which goes next. It does no DMA itself.
//!
//! Lines are named by host address. Their state is kept for each byte, so a write-back never
//! destroys a neighbour that the host changed, and a neighbour is never served stale.

use core::ops::Range;

use ferrule_abi::HostAddress;
use zerocopy::IntoBytes;

use super::directory::Directory;
use crate::dma::Span;
use crate::platform::Sram;

/// The longest line: one bit of a `u64` for each byte.
pub const MAX_LINE_BYTES: usize = 64;

/// The most ways that are searched one by one. Wider sets get a [`Directory`].
const SEARCHED_WAYS: usize = 16;
const USUAL_WAYS: usize = 4;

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
    age: u64,
    pub words: [u64; MAX_LINE_BYTES / 8],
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

pub struct Cache<S: Sram> {
    pub lines: S::Table<Line>,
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
        Self { lines, directory, shape, line_log2, clock: 0, used: 0, hull }
    }

    /// Whether it has the shape of the image's, for which runs of words have loops of their own.
    #[inline(always)]
    pub fn is_usual(&self) -> bool {
        let CacheShape { ways, line_bytes, replacement, .. } = self.shape;
        (ways, line_bytes, replacement)
            == (USUAL_WAYS, MAX_LINE_BYTES, Replacement::LeastRecentlyUsed)
    }

    /// As `find` in a usual cache, or else as `victim`.
    #[inline(always)]
    pub fn find_usual(&self, line: HostAddress) -> Result<usize, usize> {
        let (sets, _) = self.lines.as_chunks::<USUAL_WAYS>();
        let number = (line.0 as usize / MAX_LINE_BYTES) & (sets.len() - 1);
        let (set, first) = (&sets[number], number * USUAL_WAYS);
        if let Some(way) = set.iter().position(|it| it.address == line && it.valid != 0) {
            return Ok(first + way);
        }
        let age = |way: usize| if set[way].valid == 0 { 0 } else { set[way].age };
        let older = |a: usize, b: usize| if age(b) < age(a) { b } else { a };
        Err(first + older(older(0, 1), older(2, 3)))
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

    /// Replaces each aligned word of a usual cache with `change` of it and its operand, for as long as
    /// they are dirty already. Returns how many it did, and the next.
    ///
    /// This loop is most of what an atomic costs a card, so it has only what fits in registers.
    #[inline(never)]
    pub fn update_dirty(
        &mut self,
        words: &mut impl Iterator<Item = (HostAddress, u64)>,
        change: impl Fn(u64, u64) -> u64,
    ) -> (usize, Option<(HostAddress, u64)>) {
        let (sets, _) = self.lines.as_chunks_mut::<USUAL_WAYS>();
        let Some(last_set) = sets.len().checked_sub(1) else { return (0, None) };
        let mut clock = self.clock;
        let next = words.find(|&(at, operand)| {
            let address = HostAddress(at.0 & !(MAX_LINE_BYTES as u64 - 1));
            let (set, word) = (at.0 as usize / MAX_LINE_BYTES, at.0 as usize % MAX_LINE_BYTES / 8);
            let line = sets[set & last_set].iter_mut().find(|line| line.address == address);
            let Some(line) =
                line.filter(|it| it.dirty.as_bytes()[word] == u8::MAX && it.waiters == 0)
            else {
                core::hint::cold_path();
                return true;
            };
            line.words[word] = change(line.words[word], operand);
            clock += 1;
            line.age = clock;
            false
        });
        ((clock - core::mem::replace(&mut self.clock, clock)) as usize, next)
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
        self.rename(index, line);
    }

    /// The same where there is no directory.
    #[inline(always)]
    pub fn rename(&mut self, index: usize, line: HostAddress) {
        let (renamed, [lowest, highest]) = (&mut self.lines[index], &mut self.hull);
        if self.used == 0 || line < *lowest {
            *lowest = line;
        }
        if self.used == 0 || line > *highest {
            *highest = line;
        }
        if renamed.valid == 0 {
            self.used += 1;
        }
        renamed.discard(u64::MAX);
        self.clock += 1;
        (renamed.address, renamed.waiters, renamed.age) = (line, 0, self.clock);
    }

    #[inline]
    pub fn touch(&mut self, index: usize) {
        if self.shape.replacement == Replacement::LeastRecentlyUsed {
            self.clock += 1;
            self.lines[index].age = self.clock;
        }
    }
}
