//! The receiving end of one lane: it puts frames in order, and drops those that it has seen.
//!
//! A frame that has been stored is never dropped while its sender lives, so the sender may forget it.

use ferrule_abi::datagram::MAX_WINDOW;
use ferrule_abi::wire::{Lane, Sequence};

use super::parse::Part;
use super::pool::{List, Pool, Slot, copy};
use super::{Nanoseconds, after, distance, may_stall};
use crate::platform::Sram;
use crate::stow::stow;

/// The frames that a lane may send before it has heard of a window.
pub const FIRST_WINDOW: u16 = 16;
/// The buffers for trains that are left to frames with nothing in their way.
const TRAINS_IN_ORDER: u16 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Incoming {
    /// The first frame that is missing.
    pub expected: Sequence,
    /// The end of the window that the sender was last told.
    offered: Sequence,
    /// Frames before `expected` that have not been released.
    ready: List,
    /// Frames beyond it, and those of which pieces are missing.
    early: List,
}

stow!(Incoming { expected, offered, ready, early });

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It was the next one or a piece of that, and none is missing.
    InOrder,
    /// It is stored, and it opened, widened or filled a gap.
    OutOfOrder,
    Duplicate,
    NoRoom,
}

impl Incoming {
    pub fn new(first: Sequence) -> Self {
        Self { expected: first, offered: after(first, FIRST_WINDOW), ..Self::default() }
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<Slot> {
        self.ready.head
    }

    /// The frame that is `places` behind the oldest.
    pub fn later<S: Sram>(&self, pool: &Pool<S>, places: usize) -> Option<Slot> {
        core::iter::successors(self.ready.head, |&slot| pool[slot].next).nth(places)
    }

    pub fn has_gap(&self) -> bool {
        self.early.head.is_some()
    }

    pub fn store<S: Sram>(&mut self, pool: &mut Pool<S>, part: &Part) -> Fate {
        let &Part { lane, sequence, body, whole, offset, absent, .. } = part;
        let ahead = distance(self.expected, sequence);
        if ahead < 0 {
            return Fate::Duplicate;
        }
        if ahead == 0 && absent == 0 && !self.has_gap() && !pool.needs_train(whole) {
            let slot = self.admits_next(lane, pool).then(|| pool.take(lane, sequence, whole));
            let Some(slot) = slot.flatten() else { return Fate::NoRoom };
            copy::<S>(pool.space(Some(slot), 0, whole), body);
            pool.append(&mut self.ready, slot);
            self.expected = self.expected.next();
            return Fate::InOrder;
        }
        let mut previous = self.early.tail.filter(|&tail| pool[tail].sequence.precedes(sequence));
        let mut next = pool.following(&self.early, previous);
        while let Some(slot) = next.filter(|&slot| pool[slot].sequence.precedes(sequence)) {
            (previous, next) = (next, pool[slot].next);
        }
        let slot = match next.filter(|&slot| pool[slot].sequence == sequence) {
            Some(slot) if pool[slot].missing == 0 || usize::from(pool[slot].length) != whole => {
                return Fate::Duplicate;
            }
            Some(slot) => slot,
            None => {
                let granted = match ahead {
                    0 => self.admits_next(lane, pool),
                    _ => ahead < MAX_WINDOW.into() && pool.grants_more(self.held()) != 0,
                };
                let is_train = pool.needs_train(whole);
                // An earlier request may wait for room for its answer.
                let is_next = ahead == 0 && (lane != Lane::Request || self.ready.length == 0);
                let others = if is_next { 0 } else { TRAINS_IN_ORDER };
                let granted = granted && (!is_train || pool.grants_train(lane, others));
                let Some(slot) = granted.then(|| pool.take(lane, sequence, whole)).flatten() else {
                    return Fate::NoRoom;
                };
                if is_train {
                    pool.lengthen(slot);
                }
                pool[slot].missing = u32::MAX;
                pool.link(&mut self.early, previous, slot);
                slot
            }
        };
        copy::<S>(pool.space(Some(slot), offset, body.len()), body);
        pool[slot].missing &= absent;
        let is_alone = ahead == 0 && self.early.length == 1;
        while let Some(next) = self.next_in_line(pool).filter(|&next| pool[next].missing == 0) {
            pool.unlink(&mut self.early, None);
            pool.append(&mut self.ready, next);
            self.expected = self.expected.next();
        }
        if is_alone { Fate::InOrder } else { Fate::OutOfOrder }
    }

    /// Whether the expected frame gets a buffer. Frames beyond a gap do not count against it.
    #[inline(always)]
    fn admits_next<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        match self.ready.length {
            0 => pool.grants_first(lane),
            held => pool.grants_more(held) != 0,
        }
    }

    /// As `store`, but only for a piece of the expected frame that leaves it incomplete.
    #[inline(always)]
    pub fn store_lead<S: Sram>(&mut self, pool: &mut Pool<S>, part: &Part) -> bool {
        if part.sequence != self.expected || part.absent == 0 {
            return false;
        }
        let Some(slot) = self.next_in_line(pool) else {
            core::hint::cold_path();
            return !self.has_gap() && self.store(pool, part) == Fate::InOrder;
        };
        let frame = &mut pool[slot];
        let is_lead = frame.missing & part.absent != 0 && usize::from(frame.length) == part.whole;
        if is_lead {
            frame.missing &= part.absent;
            copy::<S>(pool.space(Some(slot), part.offset, part.body.len()), part.body);
        }
        is_lead
    }

    /// The buffer of the frame that is expected, if it has one already.
    #[inline]
    fn next_in_line<S: Sram>(&self, pool: &Pool<S>) -> Option<Slot> {
        self.early.head.filter(|&slot| pool[slot].sequence == self.expected)
    }

    /// Frees the oldest frame. Returns whether there was one.
    #[inline]
    pub fn release<S: Sram>(&mut self, pool: &mut Pool<S>) -> bool {
        pool.unlink(&mut self.ready, None).map(|slot| pool.free(slot)).is_some()
    }

    /// Drops the expected frame if it is a train, and an earlier call has given it until `now`.
    pub fn hasten_train<S: Sram>(
        &mut self,
        pool: &mut Pool<S>,
        now: Nanoseconds,
        patience: Nanoseconds,
    ) {
        let Some(slot) = self.next_in_line(pool).filter(|&slot| pool.is_train(slot)) else {
            return;
        };
        match pool[slot].sent_at {
            0 => pool[slot].sent_at = now + patience,
            limit if now < limit => {}
            _ => {
                pool.unlink(&mut self.early, None);
                pool.free(slot);
            }
        }
    }

    pub fn drop_early<S: Sram>(&mut self, pool: &mut Pool<S>) {
        pool.free_all(&mut self.early);
    }

    fn held(&self) -> u16 {
        self.ready.length + self.early.length
    }

    fn window<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> u16 {
        let mut more = pool.grants_more(self.held());
        match self.ready.tail {
            // A card takes one frame in a pass, and its port holds the others.
            None if S::HAS_TRAINS && !may_stall(lane) => more = more.max(pool.spare_trains()),
            Some(last) if pool.is_train(last) => {
                more = more.min(pool.free_trains().saturating_sub(TRAINS_IN_ORDER));
            }
            _ => {}
        }
        match more {
            0 if self.next_in_line(pool).is_some() => 1,
            0 => u16::from(self.ready.length == 0 && pool.grants_first(lane)),
            more => more + self.early.length,
        }
    }

    /// The window to tell the sender.
    pub fn offer<S: Sram>(&mut self, lane: Lane, pool: &Pool<S>) -> u16 {
        let window = self.window(lane, pool);
        self.offered = after(self.expected, window);
        window
    }

    /// Whether the sender is short of a window that is now much wider.
    pub fn has_reopened<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        let left = distance(self.expected, self.offered).max(0);
        left < i32::from(FIRST_WINDOW / 2) && i32::from(self.window(lane, pool)) > 2 * left
    }

    /// Writes the bitmap of the frames from `expected` on, and returns its length.
    pub fn write_receipt<S: Sram>(&self, pool: &Pool<S>, room: &mut [u8]) -> usize {
        let bit = |slot: Slot| distance(self.expected, pool[slot].sequence) as usize;
        let bytes = self.early.tail.map_or(0, |tail| (bit(tail) / 64 + 1) * 8);
        room[..bytes].fill(0);
        for slot in core::iter::successors(self.early.head, |&slot| pool[slot].next) {
            room[bit(slot) / 8] |= u8::from(pool[slot].missing == 0) << (bit(slot) % 8);
        }
        bytes
    }
}
