//! Order between endpoints, and ahead of visits. Before each fence, flush of all ranks and move of
//! peers, a *barrier* puts a flush into every endpoint, which starts nothing until all are over.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::AtomicU64;

/// Ranks that are equal modulo this are one *route*, and share an endpoint.
pub const ROUTES: usize = 256;

pub struct Order {
    /// Each route's endpoint, changed with every lock held. Whoever acquires it sees its barrier.
    pub homes: [AtomicU64; ROUTES],
    /// For each endpoint and route. Only the holder of that endpoint's lock changes it.
    unfinished: Box<[AtomicU64]>,
    /// Flushes of all ranks: those handed over, under the first endpoint's lock, and those over.
    pub flushes: AtomicU64,
    pub flushed: AtomicU64,
}

impl Order {
    pub fn new(endpoints: usize) -> Self {
        let (homes, (flushes, flushed)) = ([0; _].map(AtomicU64::new), Default::default());
        let unfinished = (0..endpoints * ROUTES).map(|_| AtomicU64::new(0)).collect();
        Self { homes, unfinished, flushes, flushed }
    }

    #[inline(always)]
    pub fn home(&self, route: u8) -> usize {
        self.homes[usize::from(route)].load(Acquire) as usize
    }

    /// Counts an operation in or out. Release: pairs with `is_clear`.
    pub fn count(&self, endpoint: usize, route: u8, change: i64) {
        let count = &self.unfinished[endpoint * ROUTES + usize::from(route)];
        count.store(count.load(Relaxed).wrapping_add_signed(change), Release);
    }

    /// Whether an operation that takes effect now overtakes nothing.
    #[inline(always)]
    pub fn is_clear(&self, route: u8) -> bool {
        self.unfinished[self.home(route) * ROUTES + usize::from(route)].load(Acquire) == 0
            && self.flushes.load(Relaxed) <= self.flushed.load(Acquire)
    }
}
