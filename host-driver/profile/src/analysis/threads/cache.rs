//! A thread's cache, which lets lines go in the order in which they came, and why it misses.

use rustc_hash::FxHashMap;

/// Data that passes through a few stages of a program has no cure. So a line's first fetches are free:
/// this many if another instruction fetched it last, and this many if the same one did.
const FREE_FETCHES: [u8; 2] = [8, 2];

#[derive(Default)]
pub(super) struct Cache {
    fetches: u32,
    /// By site.
    walks: FxHashMap<u32, Walk>,
}

#[derive(Default)]
struct Walk {
    /// The line that it last fetched, and how far into it that was beyond the time before.
    line: u64,
    step: i8,
    /// Its fetches of lines that it did not fetch last, and its crosswise ones.
    new_lines: u64,
    crosswise: u64,
}

/// The last fetch of one line.
#[derive(Default)]
pub(super) struct Fetch {
    number: u32,
    /// Its low bits.
    site: u16,
    offset: u8,
    count: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FarUse {
    Crosswise,
    Streamed,
    Scattered,
}

impl Cache {
    #[inline]
    pub fn access(
        &mut self,
        last: &mut Fetch,
        (line, offset): (u64, u8),
        site: u32,
        lines: u64,
    ) -> Option<FarUse> {
        if last.count != 0 && u64::from(self.fetches.wrapping_sub(last.number)) < lines {
            return None;
        }
        self.fetches = self.fetches.wrapping_add(1);
        let count = last.count.saturating_add(1);
        let last = std::mem::replace(
            last,
            Fetch { number: self.fetches, site: site as u16, offset, count },
        );
        let is_same_site = last.count != 0 && last.site == site as u16;
        let step = if is_same_site { offset.wrapping_sub(last.offset).cast_signed() } else { 0 };
        let walk = self.walks.entry(site).or_default();
        let far = if step != 0 && step == walk.step {
            FarUse::Crosswise
        } else if line.abs_diff(walk.line) == 1 {
            FarUse::Streamed
        } else {
            FarUse::Scattered
        };
        (walk.line, walk.step) = (line, step);
        walk.new_lines += u64::from(!is_same_site);
        walk.crosswise += u64::from(far == FarUse::Crosswise);
        (count > FREE_FETCHES[usize::from(is_same_site)]).then_some(far)
    }

    /// Each site, whether it walks crosswise, and how many lines it has fetched anew.
    pub fn walks(&self) -> impl Iterator<Item = (u32, bool, u64)> {
        self.walks.iter().map(|(&site, it)| (site, 2 * it.crosswise > it.new_lines, it.new_lines))
    }
}
