//! A loop of calls that each take less time than a reading of the clock. They are only counted.
//!
//! There is one such place at a time, on the first thread that has recorded. Only that thread writes
//! here, and no other has the same addresses in its stack.

use std::ptr::with_exposed_provenance;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ferrule_trace::{Act, Step};

use super::stack::Stack;

/// A variable of a call's function, whose address tells the depth of the stack.
pub type Marker = std::mem::MaybeUninit<u8>;

/// Calls in a row from one site that are timed first.
const TIMED: u64 = 8;

/// What tells the place: the call, its marker, and two return addresses,
/// each after its slot.
static PLACE: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];
/// Its site as a step has it, and its calls that are not in the trace yet.
static SITE: AtomicU64 = AtomicU64::new(0);
static COUNT: AtomicU64 = AtomicU64::new(0);
/// The site of the last call that was timed, and how many in a row had it.
static LAST: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Counts a call that never waits, if its place has a streak.
#[inline(always)]
pub fn continues_streak(name: &'static str, marker: &Marker) -> bool {
    let word = |index: usize| PLACE[index].load(Relaxed);
    let returns = |index| {
        // SAFETY: as for `Stack::is_current`, since it is the same function at the same depth.
        unsafe { with_exposed_provenance::<usize>(word(index)).read_volatile() == word(index + 1) }
    };
    let is_there = word(1) == (&raw const *marker).addr() && word(0) == name.as_ptr().addr();
    is_there && returns(2) && returns(4) && (COUNT.store(COUNT.load(Relaxed) + 1, Relaxed), true).1
}

/// Starts counting the calls of `entry`'s place, if enough in a row have been timed there.
#[inline(always)]
pub(super) fn may_begin(entry: &Step, name: &'static str, marker: &Marker) {
    if entry.endpoint != 0 || LAST[1].load(Relaxed) != TIMED {
        return;
    }
    let depth = (&raw const *marker).addr();
    let stack = Stack::above(depth);
    if let Some([one, other]) = stack.innermost().filter(|_| stack.can_be_recognised()) {
        let words = [name.as_ptr().addr(), depth, one.0, one.1, other.0, other.1];
        PLACE.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        SITE.store(entry.key, Relaxed);
    }
}

/// The calls that have been counted before `entry`.
pub(super) fn take(entry: &Step) -> Option<Step> {
    if entry.endpoint != 0 {
        return None;
    }
    let is_same = LAST[0].swap(entry.key, Relaxed) == entry.key;
    LAST[1].store(if is_same { LAST[1].load(Relaxed) + 1 } else { 1 }, Relaxed);
    let (key, length) = (SITE.load(Relaxed), COUNT.load(Relaxed));
    COUNT.store(0, Relaxed);
    (length != 0).then_some(Step { act: Act::Repeated, key, length, ..*entry })
}
