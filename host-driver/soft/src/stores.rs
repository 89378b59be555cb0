//! Chooses how long payloads are stored into links.
//!
//! A plain store must first take its line from the core that last read it. If the two cores share no
//! cache, that is far slower than going through memory. Threads and virtual CPUs move, so both ways
//! are timed now and then, for each destination.

use std::time::Instant;

use ferrule_device::racy;

/// Shorter payloads always stay in the caches.
pub const LONG_BYTES: usize = 8 << 10;
/// One copy of this many goes the other way.
const TRIAL_EVERY: u8 = 48;
/// Destinations are told apart by the bits of their addresses from this one on.
const DESTINATION_LOG2: u32 = 19;

#[derive(Clone, Copy, Default)]
struct Destination {
    copies: u8,
    bypasses: bool,
    /// Recent nanoseconds for each KiB: through the caches, and past them.
    costs: [[u16; 2]; 2],
}

impl Destination {
    /// Whether the next copy bypasses the caches, and whether it is timed.
    fn next(&mut self) -> (bool, bool) {
        self.copies = (self.copies + 1) % TRIAL_EVERY;
        (self.bypasses != (self.copies == 1), self.copies < 2)
    }

    fn note(&mut self, has_bypassed: bool, cost: u16) {
        let costs = &mut self.costs[usize::from(has_bypassed)];
        *costs = [cost, costs[0]];
        // An interrupt may have lengthened one. Reading from memory also costs the receiver more.
        let [through, past] = self.costs.map(|[last, earlier]| u32::from(last.min(earlier)));
        self.bypasses = past != 0 && 2 * through > 3 * past;
    }
}

pub struct Stores([Destination; 256]);

impl Stores {
    pub fn new() -> Self {
        Self([Destination::default(); _])
    }

    /// # Safety
    /// As for [`racy::read`].
    #[inline(never)]
    pub unsafe fn read(&mut self, from: *mut u8, into: &mut [u8]) {
        let destination =
            &mut self.0[usize::from((into.as_ptr().addr() >> DESTINATION_LOG2) as u8)];
        let (bypasses, is_timed) = destination.next();
        let start = is_timed.then(Instant::now);
        // SAFETY: the caller's promise.
        unsafe {
            if bypasses { racy::read_past_caches(from, into) } else { racy::read(from, into) }
        }
        if let Some(start) = start {
            let cost = start.elapsed().as_nanos() as u64 * 1024 / into.len() as u64;
            destination.note(bypasses, cost.try_into().unwrap_or(u16::MAX));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_copies_go_the_cheaper_way_as_that_changes() {
        let mut destination = Destination::default();
        for (costs, should_bypass) in [([200, 80], true), ([90, 80], false), ([200, 80], true)] {
            let copy = |_: &u32| {
                let (bypasses, is_timed) = destination.next();
                if is_timed {
                    destination.note(bypasses, costs[usize::from(bypasses)]);
                }
                bypasses == should_bypass
            };
            assert!((0..1000).filter(copy).count() > 850, "{costs:?}");
        }
    }

    #[test]
    fn a_copy_past_the_caches_is_exact_at_any_alignment() {
        let mut source: Vec<u8> = (0..400_u32).map(|it| (it % 251) as u8 + 1).collect();
        for (start, length) in (0..70).flat_map(|start| (0..300).map(move |it| (start, it))) {
            let (mut copy, mut expected) = ([0; 400], [0; 400]);
            expected[start..][..length].copy_from_slice(&source[3..][..length]);
            // SAFETY: the source is that long, and no reference to it is live.
            unsafe {
                racy::read_past_caches(source.as_mut_ptr().add(3), &mut copy[start..][..length])
            };
            assert_eq!(copy, expected, "{length} bytes at {start}");
        }
    }
}
