//! Order between endpoints, and ahead of visits. Before each fence, flush of all ranks and move of
//! peers, a *barrier* puts a flush into every endpoint, which starts nothing until all are over.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::AtomicU64;

/// Ranks that are equal modulo this are one *route*, and share an endpoint.
pub const ROUTES: usize = 256;
/// An endpoint counts each route's puts, gets and atomics, then its sends, and then fenced sends.
pub const FENCED_SENDS: usize = 2 * ROUTES;
const COUNTS: usize = FENCED_SENDS + 16;

pub struct Order {
    /// Each route's endpoint, changed with every lock held. Whoever acquires it sees its barrier.
    pub homes: [AtomicU64; ROUTES],
    /// Only the holder of an endpoint's lock changes its counts.
    unfinished: Box<[AtomicU64]>,
    /// Flushes of all ranks: those handed over, under the first endpoint's lock, and those over.
    pub flushes: AtomicU64,
    pub flushed: AtomicU64,
}

impl Order {
    pub fn new(endpoints: usize) -> Self {
        let (homes, (flushes, flushed)) = ([0; _].map(AtomicU64::new), Default::default());
        let unfinished = (0..endpoints * COUNTS).map(|_| AtomicU64::new(0)).collect();
        Self { homes, unfinished, flushes, flushed }
    }

    #[inline(always)]
    pub fn home(&self, route: u8) -> usize {
        self.homes[usize::from(route)].load(Acquire) as usize
    }

    /// Counts an operation in or out. Release: pairs with `is_clear`.
    #[inline(always)]
    pub fn count(&self, endpoint: usize, which: usize, change: i64) {
        let count = &self.unfinished[endpoint * COUNTS + which];
        count.store(count.load(Relaxed).wrapping_add_signed(change), Release);
    }

    /// Whether an operation that takes effect now overtakes nothing of that count, and no flush.
    #[inline(always)]
    pub fn is_clear(&self, which: usize) -> bool {
        let endpoint = u8::try_from(which).map_or(0, |route| self.home(route));
        self.unfinished[endpoint * COUNTS + which].load(Acquire) == 0
            && self.flushes.load(Relaxed) <= self.flushed.load(Acquire)
    }
}
