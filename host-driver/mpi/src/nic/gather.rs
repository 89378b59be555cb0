//! The entries of an indexed operation, as a program's accumulates on one peer add them.
//!
//! One thread at a time adds, and takes no lock for it. Whoever has the queue may meanwhile send
//! the entries that are there, but only an adding thread starts the list afresh.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::Owner;

const ENTRIES: usize = 1024;

/// The calls that may add without the queue: like ones, on one region of one window.
pub struct Lane {
    pub owner: Owner,
    /// The caller's names for the operation and the datatype.
    pub names: [usize; 2],
    pub width: usize,
    /// The displacement in bytes of the region, which is aligned, and the offset of its last element.
    pub start: usize,
    pub last: usize,
}

#[derive(Default)]
pub struct Gather {
    /// Those of a lane. There is none while the owner is zero.
    owner: AtomicU32,
    names: [AtomicUsize; 2],
    width: AtomicUsize,
    start: AtomicUsize,
    last: AtomicUsize,
    length: AtomicUsize,
    entries: OnceLock<Box<[[AtomicU64; 2]; ENTRIES]>>,
}

impl Gather {
    /// Adds the element at `operand` if the call is one of the lane's, and there is room.
    ///
    /// # Safety
    /// `operand` has an element of the datatype in `names`.
    #[inline(always)]
    pub unsafe fn add_in_lane(
        &self,
        owner: Owner,
        names: [usize; 2],
        place: usize,
        operand: *const u8,
    ) -> bool {
        let (offset, width) =
            (place.wrapping_sub(self.start.load(Relaxed)), self.width.load(Relaxed));
        if self.owner.load(Relaxed) != owner
            || self.names[0].load(Relaxed) != names[0]
            || self.names[1].load(Relaxed) != names[1]
            || offset > self.last.load(Relaxed)
            || offset & (width - 1) != 0
        {
            return false;
        }
        // SAFETY: the caller's promise, and the lane has that datatype's width.
        let operand = unsafe {
            match width {
                8 => operand.cast::<u64>().read_unaligned(),
                4 => operand.cast::<u32>().read_unaligned().into(),
                2 => operand.cast::<u16>().read_unaligned().into(),
                _ => operand.read().into(),
            }
        };
        self.add(offset as u64, operand)
    }

    /// Returns false if there is no room.
    #[inline(always)]
    pub(super) fn add(&self, offset: u64, operand: u64) -> bool {
        let length = self.length.load(Relaxed);
        let Some(entry) = self.entries.get().and_then(|it| it.get(length)) else { return false };
        entry[0].store(offset, Relaxed);
        entry[1].store(operand, Relaxed);
        // Pairs with the acquire in `entries_from`.
        self.length.store(length + 1, Release);
        true
    }

    pub(super) fn start_afresh(&self) {
        self.entries
            .get_or_init(|| Box::new([const { [const { AtomicU64::new(0) }; 2] }; ENTRIES]));
        self.length.store(0, Relaxed);
    }

    pub(super) fn open_lane(&self, Lane { owner, names, width, start, last }: Lane) {
        let words = [&self.names[0], &self.names[1], &self.width, &self.start, &self.last];
        for (word, value) in words.into_iter().zip([names[0], names[1], width, start, last]) {
            word.store(value, Relaxed);
        }
        self.owner.store(owner, Relaxed);
    }

    /// A call that is under way may still add.
    pub(super) fn close_lane(&self) {
        self.owner.store(0, Relaxed);
    }

    pub(super) fn entries_from(&self, first: usize) -> Vec<[u64; 2]> {
        let all = self.entries.get().map_or(&[][..], |it| &it[first..self.length.load(Acquire)]);
        all.iter().map(|[offset, operand]| [offset.load(Relaxed), operand.load(Relaxed)]).collect()
    }
}
