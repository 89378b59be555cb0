//! A descriptor's token, which its completions repeat. The two highest bits are the front's own.

/// A call waits for it, and so hears of its end whatever that is.
pub const AWAITED: u32 = 1 << 29;
/// Its place has no record, and is another's as soon as its completion is taken.
pub(crate) const BARE: u32 = 1 << 28;
/// One more than its place in the table, or zero.
pub(crate) const PLACE: u32 = BARE - 1;

/// The place of the record that a token names. One that names none is past every table.
#[inline(always)]
pub fn place(token: u32) -> usize {
    ((token & (BARE | PLACE)) as usize).wrapping_sub(1)
}
