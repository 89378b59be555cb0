//! The receiving end of one lane: it puts frames in order, and drops those that it has seen.
//!
//! A frame that has been stored is never dropped while its sender lives, so the sender may forget it.

use ferrule_abi::datagram::{Header, MAX_WINDOW};
use ferrule_abi::wire::{LANES, Lane, Sequence};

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

/// The buffers that any lane may take while it holds none: plain ones, and with those for trains.
#[derive(Clone, Copy)]
struct Vacancy {
    plain: u16,
    with_trains: u16,
}

impl Vacancy {
    #[inline(always)]
    fn of<S: Sram>(pool: &Pool<S>) -> Self {
        // A card takes one frame in a pass, and its port holds the others.
        let (plain, trains) = (pool.grants_more(0), S::HAS_TRAINS.then(|| pool.spare_trains()));
        Self { plain, with_trains: plain.max(trains.unwrap_or(0)) }
    }

    #[inline(always)]
    fn window<S: Sram>(self, lane: Lane, pool: &Pool<S>) -> u16 {
        match if may_stall(lane) { self.plain } else { self.with_trains } {
            0 => pool.grants_first(lane).into(),
            more => more,
        }
    }
}

impl Incoming {
    pub fn new(first: Sequence) -> Self {
        Self { expected: first, offered: after(first, FIRST_WINDOW), ..Self::default() }
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<Slot> {
        self.ready.head
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.ready.head.is_some()
    }

    /// The frame that is `places` behind the oldest.
    pub fn later<S: Sram>(&self, pool: &Pool<S>, places: usize) -> Option<Slot> {
        core::iter::successors(self.ready.head, |&slot| pool[slot].next).nth(places)
    }

    #[inline(always)]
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
            if !self.admits_next(lane, pool) {
                return Fate::NoRoom;
            }
            self.append(pool, (lane, sequence), body);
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
                    _ => ahead < MAX_WINDOW.into() && pool.grants_early(self.held()),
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
        copy::<S>(pool.space(slot, offset, body.len()), body);
        pool[slot].missing &= absent;
        let is_alone = ahead == 0 && self.early.length == 1;
        while let Some(next) = self.next_in_line(pool).filter(|&next| pool[next].missing == 0) {
            pool.unlink(&mut self.early, None);
            pool.append(&mut self.ready, next);
            self.expected = self.expected.next();
        }
        if is_alone { Fate::InOrder } else { Fate::OutOfOrder }
    }

    /// Makes a whole frame ready, in a buffer that has been granted.
    #[inline(always)]
    pub fn append<S: Sram>(
        &mut self,
        pool: &mut Pool<S>,
        (lane, sequence): (Lane, Sequence),
        frame: &[u8],
    ) {
        if let Some(slot) = pool.take(lane, sequence, frame.len()) {
            pool.append(&mut self.ready, slot);
            copy::<S>(pool.plain_space(Some(slot), frame.len()), frame);
        }
    }

    /// Counts a frame as arrived without storing it, if it is the expected one and none is held.
    #[inline(always)]
    pub fn pass_next(&mut self, sequence: Sequence) -> bool {
        let is_next = sequence == self.expected && self.is_empty();
        if is_next {
            self.expected = sequence.next();
        }
        is_next
    }

    /// Whether the expected frame gets a buffer. Frames beyond a gap do not count against it.
    #[inline(always)]
    fn admits_next<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        match self.ready.length {
            0 => pool.grants_first(lane),
            held => pool.grants_another(held),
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
            copy::<S>(pool.space(slot, part.offset, part.body.len()), part.body);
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

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.ready.length | self.early.length == 0
    }

    fn held(&self) -> u16 {
        self.ready.length + self.early.length
    }

    #[inline(always)]
    fn window<S: Sram>(&self, lane: Lane, pool: &Pool<S>, vacancy: Vacancy) -> u16 {
        match self.is_empty() {
            true => vacancy.window(lane, pool),
            false => self.window_beside_frames(lane, pool),
        }
    }

    #[inline(never)]
    fn window_beside_frames<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> u16 {
        let mut more = pool.grants_more(self.held());
        match self.ready.tail {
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

    /// Puts in `header` what each lane lacks, and has room for.
    #[inline(always)]
    pub fn report<S: Sram>(lanes: &mut [Self; LANES], pool: &Pool<S>, header: &mut Header) {
        let vacancy = Vacancy::of(pool);
        for (index, it) in lanes.iter_mut().enumerate() {
            let window = it.window(Lane::ALL[index], pool, vacancy);
            (header.expected[index], header.window[index]) = (it.expected, window);
            it.offered = after(it.expected, window);
            if it.early.length != 0 {
                core::hint::cold_path();
                header.gaps |= 1 << index;
            }
        }
    }

    /// Whether the sender is short of a window that is now much wider.
    #[inline(always)]
    pub fn has_reopened<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        let left = distance(self.expected, self.offered).max(0);
        left < i32::from(FIRST_WINDOW / 2)
            && i32::from(self.window(lane, pool, Vacancy::of(pool))) > 2 * left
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
