//! What the fronts share that gather a program's small operations into indexed ones. Each keeps its
//! own lists, since one takes a lock to add and the other does not.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use ferrule_abi::{Descriptor, Flags};

/// The most elements that are gathered into one operation.
pub const ELEMENTS: usize = 1024;

/// Small operations in a row that start at once, before the next are gathered.
const LONE: u32 = 8;
/// One that comes this long after the last of those is no step of a loop.
const PAUSE: Duration = Duration::from_micros(20);

/// Counts the small operations since a program last waited. Threads may miss some of each other's.
#[derive(Default)]
pub struct Streak {
    count: AtomicU32,
    /// When the last lone one returned, in nanoseconds.
    since: AtomicU64,
}

impl Streak {
    /// Counts one, and says whether so many have come in a row that gathering them is cheaper.
    #[inline(always)]
    pub fn extend(&self) -> bool {
        let count = self.count.load(Relaxed);
        if count < LONE {
            self.count.store(count + 1, Relaxed);
        }
        count >= LONE
    }

    /// The same for a front that also minds pauses. It counts with [`add_lone`](Self::add_lone).
    #[inline(always)]
    pub fn is_loop(&self, now: impl FnOnce() -> Duration) -> bool {
        let count = self.count.load(Relaxed);
        count > LONE || count == LONE && self.judge(now())
    }

    #[cold]
    fn judge(&self, now: Duration) -> bool {
        let is_loop = now < Duration::from_nanos(self.since.load(Relaxed)) + PAUSE;
        if is_loop {
            self.expect()
        } else {
            self.end()
        }
        is_loop
    }

    /// Counts one that has just started at once.
    #[inline(always)]
    pub fn add_lone(&self, now: impl FnOnce() -> Duration) {
        if !self.extend() && self.count.load(Relaxed) == LONE {
            self.since.store(now().as_nanos() as u64, Relaxed);
        }
    }

    /// Has the next one gathered.
    #[inline]
    pub fn expect(&self) {
        self.count.store(LONE + 1, Relaxed);
    }

    /// Has the next one start at once.
    #[inline(always)]
    pub fn end(&self) {
        if self.count.load(Relaxed) != 0 {
            self.count.store(0, Relaxed);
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
