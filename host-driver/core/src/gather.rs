//! What the fronts share that gather a program's small operations into indexed ones. Each keeps its
//! own lists, since one takes a lock to add and the other does not.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{Descriptor, Flags};

/// The most elements that are gathered into one operation.
pub const ELEMENTS: usize = 1024;

/// Small operations in a row that start at once, before the next are gathered.
const LONE: u32 = 8;

/// Counts the small operations since a program last waited. Threads may miss some of each other's.
#[derive(Default)]
pub struct Streak(AtomicU32);

impl Streak {
    /// Counts one, and says whether so many have come in a row that gathering them is cheaper.
    #[inline(always)]
    pub fn extend(&self) -> bool {
        let count = self.0.load(Relaxed);
        if count < LONE {
            self.0.store(count + 1, Relaxed);
        }
        count >= LONE
    }

    /// Has the next one start at once.
    #[inline(always)]
    pub fn end(&self) {
        if self.0.load(Relaxed) != 0 {
            self.0.store(0, Relaxed);
        }
    }
}

/// The operation on `count` elements that are each like the inline `leader`, with entries at `local`.
#[inline]
pub fn indexed(leader: &Descriptor, count: usize, local: [u64; 2]) -> Descriptor {
    let length = leader.length * count as u64;
    Descriptor { flags: Flags::INDEXED, offset: 0, length, local, ..*leader }
}

/// Gives a program the result of one element.
///
/// # Safety
/// The memory at `sink` has room for it.
#[inline(always)]
pub unsafe fn deliver(result: &[u8], sink: usize) {
    let to = with_exposed_provenance_mut(sink);
    // SAFETY: the caller's promise. A word needs no call of `memcpy`.
    unsafe {
        match result.len() {
            8 => copy_nonoverlapping(result.as_ptr(), to, 8),
            length => copy_nonoverlapping(result.as_ptr(), to, length),
        }
    }
}
