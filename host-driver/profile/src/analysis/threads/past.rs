//! A thread's accesses to a line that no other thread's have been paired with yet.

use smallvec::SmallVec;

use super::locks::Locks;
use super::order::Known;
use crate::analysis::evidence::Fault;

/// How many stretches are kept apart.
const STRETCHES: usize = 4;

const READ: usize = 0;
const WRITE: usize = 1;

/// The part of an access that is in one line.
#[derive(Clone, Copy)]
pub(super) struct Access {
    /// The address of the line's first byte.
    pub start: u64,
    /// A bit for each byte.
    pub bytes: u64,
    pub writes: bool,
    /// Whether it takes a lock.
    pub locks: bool,
    pub guard: u32,
    pub spot: u32,
}

/// The earlier side of a pair.
pub(super) struct Rival {
    pub fault: Fault,
    pub bytes: u64,
    pub writes: bool,
    pub spot: u32,
}

/// Accesses in one epoch, under the same locks. The arrays are for reads and for writes.
#[derive(Clone, Copy, Default)]
struct Stretch {
    epoch: u32,
    era: u32,
    guard: u32,
    locks: bool,
    bytes: [u64; 2],
    unpaired: [u32; 2],
    spots: [u32; 2],
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Past(SmallVec<[Stretch; 1]>);

impl Past {
    #[inline]
    pub fn has_written(&self, bytes: u64) -> bool {
        self.0.iter().rev().any(|stretch| stretch.bytes[WRITE] & bytes != 0)
    }

    /// These bytes belong to a new object.
    pub fn forget(&mut self, bytes: u64) {
        self.0.retain(|stretch| (stretch.bytes[READ] | stretch.bytes[WRITE]) & bytes == 0);
    }

    /// Takes out the newest access that could fight with another thread's `access`.
    #[inline]
    pub fn take_rival(
        &mut self,
        access: &Access,
        repeats: bool,
        known: Known,
        locks: &Locks,
    ) -> Option<Rival> {
        for stretch in self.0.iter_mut().rev().take_while(|stretch| stretch.epoch > known.firm) {
            let is_ordered = stretch.epoch <= known.any && !access.locks && !stretch.locks;
            if let Some((fault, side)) =
                stretch.fault(access, repeats, locks).filter(|_| !is_ordered)
            {
                stretch.unpaired[side] -= 1;
                let (bytes, spot) = (stretch.bytes[side], stretch.spots[side]);
                return Some(Rival { fault, bytes, writes: side == WRITE, spot });
            }
        }
        None
    }

    #[inline]
    pub fn add(&mut self, access: &Access, (epoch, era): (u32, u32), is_paired: bool) {
        let Access { guard, locks, .. } = *access;
        let is_it = |it: &Stretch| (it.epoch, it.guard, it.locks) == (epoch, guard, locks);
        let at = self.0.iter().rposition(is_it).unwrap_or_else(|| {
            if self.0.len() == STRETCHES {
                self.make_room();
            }
            self.0.push(Stretch { epoch, era, guard, locks, ..Stretch::default() });
            self.0.len() - 1
        });
        let (stretch, side) = (&mut self.0[at], usize::from(access.writes));
        stretch.bytes[side] |= access.bytes;
        stretch.spots[side] = access.spot;
        stretch.unpaired[side] = stretch.unpaired[side].saturating_add((!is_paired).into());
    }

    /// Counts a stretch as part of an older one, or drops the oldest. Either can only lose pairs.
    /// The newest two of one era lose the fewest, and failing that the oldest two.
    fn make_room(&mut self) {
        const PAIRS: [(usize, usize); 6] = [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)];
        let all = &self.0[..STRETCHES];
        let mut alike = PAIRS.into_iter().filter(|&(old, new)| {
            (all[old].guard, all[old].locks) == (all[new].guard, all[new].locks)
        });
        let in_one_era = alike.clone().rfind(|&(old, new)| all[old].era == all[new].era);
        let Some((old, new)) = in_one_era.or_else(|| alike.next()) else {
            self.0.remove(0);
            return;
        };
        let (new, old) = (self.0.remove(new), &mut self.0[old]);
        for side in [READ, WRITE].into_iter().filter(|&side| new.bytes[side] != 0) {
            old.bytes[side] |= new.bytes[side];
            old.unpaired[side] = old.unpaired[side].saturating_add(new.unpaired[side]);
            old.spots[side] = new.spots[side];
        }
    }
}

impl Stretch {
    /// How one of its accesses would fight with `access` if they ran together, and of which side.
    #[inline]
    fn fault(&self, access: &Access, repeats: bool, locks: &Locks) -> Option<(Fault, usize)> {
        let has_read = access.writes && self.unpaired[READ] != 0;
        if !has_read && self.unpaired[WRITE] == 0 || locks.exclude(self.guard, access.guard) {
            return None;
        }
        let is_in = |bytes: u64| {
            move |lock: u64| {
                (lock.wrapping_sub(access.start) < 64) && bytes >> (lock - access.start) & 1 != 0
            }
        };
        if self.bytes[WRITE] & access.bytes != 0 {
            let lock = access.start + u64::from(access.bytes.trailing_zeros());
            let fault = match (self.locks, access.locks) {
                (false, false) => Fault::Contention,
                (true, true) if !locks.is_monitor(lock) => Fault::LockContention,
                _ => return None,
            };
            return (repeats && self.unpaired[WRITE] != 0).then_some((fault, WRITE));
        }
        // A lock belongs beside the data that it guards.
        let is_true_sharing = access.writes && self.bytes[READ] & access.bytes != 0
            || self.locks && locks.holds(access.guard, is_in(self.bytes[WRITE]))
            || access.locks && locks.holds(self.guard, is_in(access.bytes));
        (!is_true_sharing).then_some((Fault::FalseSharing, if has_read { READ } else { WRITE }))
    }
}
