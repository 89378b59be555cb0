//! The entries of an indexed operation, as a program's accumulates on one peer add them.
//!
//! One thread at a time adds, and takes no lock for it. Whoever has the queue may meanwhile send
//! the entries that are there, but only an adding thread starts the list afresh.

use std::ffi::c_int;
use std::ptr::{from_ref, null_mut};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};

use ferrule_core::gather::ELEMENTS;
use ferrule_device::racy;
use zerocopy::IntoBytes;

/// By the lowest bits of a rank, the list whose lane was last opened for such a rank.
static LANES: [AtomicPtr<Gather>; 256] =
    [const { AtomicPtr::new(from_ref(&UNUSED).cast_mut()) }; 256];
static UNUSED: Gather = Gather::new();

/// The calls that may add with no other check: like ones, on one region of one window.
pub struct Lane {
    /// The caller's names for the window, the operation and the datatype, and the bits that count.
    pub names: [usize; 3],
    pub mask: usize,
    pub rank: c_int,
    /// Bytes in a unit of displacement, and in an element.
    pub unit: usize,
    pub width: usize,
    /// The displacement in bytes of the region, which is aligned, and the offset of its last element.
    pub start: usize,
    pub last: usize,
}

#[repr(align(64))]
pub struct Gather {
    /// Those of a lane, in their order.
    words: [AtomicUsize; 8],
    rank: AtomicI32,
    /// How long the lane may make the list, which is zero while there is none.
    room: AtomicUsize,
    length: AtomicUsize,
    /// `ELEMENTS` of them, once it has been started. Those below `length` do not change.
    entries: AtomicPtr<[u64; 2]>,
}

/// Adds the element at `operand`, if a lane is open for the call and has room. Its `names` have the
/// datatypes of both sides.
///
/// # Safety
/// `operand` has an element of that datatype.
#[inline(always)]
pub unsafe fn add_in_lane(
    names: [usize; 4],
    rank: c_int,
    place: isize,
    operand: *const u8,
) -> bool {
    // SAFETY: no list is ever freed.
    let it = unsafe { &*LANES[rank as usize % LANES.len()].load(Relaxed) };
    let [window, op, datatype, mask, unit, width, start, last] = it.words.each_ref();
    let differs = |index: usize, known: &AtomicUsize| names[index] ^ known.load(Relaxed);
    let others = differs(0, window) | differs(1, op) | differs(2, datatype) | (names[2] ^ names[3]);
    if others & mask.load(Relaxed) != 0 || rank != it.rank.load(Relaxed) {
        return false;
    }
    let Some(place) = place.checked_mul(unit.load(Relaxed) as isize) else { return false };
    let (offset, width) = ((place as usize).wrapping_sub(start.load(Relaxed)), width.load(Relaxed));
    let length = it.length.load(Relaxed);
    if length >= it.room.load(Relaxed) || offset > last.load(Relaxed) || offset & (width - 1) != 0 {
        return false;
    }
    // SAFETY: the caller's promise, and the lane has that datatype's width.
    unsafe {
        let operand = match width {
            8.. => operand.cast::<u64>().read_unaligned(),
            4.. => operand.cast::<u32>().read_unaligned().into(),
            2.. => operand.cast::<u16>().read_unaligned().into(),
            _ => operand.read().into(),
        };
        it.append(length, [offset as u64, operand]);
    }
    true
}

impl Gather {
    pub(super) const fn new() -> Self {
        Self {
            words: [const { AtomicUsize::new(0) }; 8],
            rank: AtomicI32::new(0),
            room: AtomicUsize::new(0),
            length: AtomicUsize::new(0),
            entries: AtomicPtr::new(null_mut()),
        }
    }

    /// # Safety
    /// The list has been started, and its `length` is below `ELEMENTS`.
    #[inline(always)]
    unsafe fn append(&self, length: usize, entry: [u64; 2]) {
        // SAFETY: the caller's promise, and no other thread reads beyond the length.
        unsafe { self.entries.load(Relaxed).add(length).write(entry) };
        // Pairs with the acquire in `entries_from`.
        self.length.store(length + 1, Release);
    }

    /// Returns false if there is no room.
    pub(super) fn add(&self, entry: [u64; 2]) -> bool {
        let length = self.length.load(Relaxed);
        let has_room = length < ELEMENTS && !self.entries.load(Relaxed).is_null();
        if has_room {
            // SAFETY: just checked.
            unsafe { self.append(length, entry) };
        }
        has_room
    }

    pub(super) fn start_afresh(&self) {
        if self.entries.load(Relaxed).is_null() {
            self.entries.store(vec![[0; 2]; ELEMENTS].leak().as_mut_ptr(), Relaxed);
        }
        self.length.store(0, Relaxed);
    }

    /// For a list that has been started.
    pub(super) fn open_lane(&'static self, lane: Lane) {
        let Lane { names: [window, op, datatype], mask, rank, unit, width, start, last } = lane;
        let values = [window, op, datatype, mask, unit, width, start, last];
        self.words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        self.rank.store(rank, Relaxed);
        self.room.store(ELEMENTS, Relaxed);
        LANES[rank as usize % LANES.len()].store(from_ref(self).cast_mut(), Relaxed);
    }

    /// A call that is under way may still add.
    pub(super) fn close_lane(&self) {
        self.room.store(0, Relaxed);
    }

    pub(super) fn entries_from(&self, first: usize) -> Vec<[u64; 2]> {
        let count = self.length.load(Acquire) - first;
        let mut copy = Vec::<[u64; 2]>::with_capacity(count);
        if count != 0 {
            // SAFETY: so many have been written, and stay while this thread has the queue.
            unsafe {
                let new = slice::from_raw_parts(self.entries.load(Relaxed).add(first), count);
                racy::write(copy.as_mut_ptr().cast(), new.as_bytes());
                copy.set_len(count);
            }
        }
        copy
    }
}
