//! The sending end of one lane: it keeps each frame until the receiver has it.

use ferrule_abi::datagram::{Piece, grain};
use ferrule_abi::wire::{Lane, Sequence};
use zerocopy::IntoBytes;

use super::incoming::FIRST_WINDOW;
use super::pool::{Frame, List, Pool, Slot, State};
use super::{Nanoseconds, after, distance, scatter};
use crate::platform::Sram;
use crate::stow::stow;

/// A frame is lost once a datagram this much later has arrived.
const REORDERING: i32 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Outgoing {
    /// The number of the next new frame.
    pub next: Sequence,
    /// The end of the receiver's window.
    limit: Sequence,
    /// Frames that the receiver is not known to have.
    pub frames: List,
    /// The first of those that has never been sent. It and all after it may still grow.
    pub unsent: Option<Slot>,
    lost: u16,
}

stow!(Outgoing { next, limit, frames, unsent, lost });

/// What a peer's datagram says about one lane.
pub struct Report<'a> {
    pub expected: Sequence,
    /// The frames beyond `expected` that it has, if the datagram tells.
    pub receipt: Option<&'a [u8]>,
    pub echo: Sequence,
    /// A frame sent before this time has had long enough to catch up with a later one.
    pub overdue: Nanoseconds,
    /// Whether it has dropped frames itself, so that their loss says nothing of the path.
    pub is_crowded: bool,
}

/// What the reports of one datagram have settled.
#[derive(Default)]
pub struct Settled {
    /// Frames that have arrived.
    pub arrived: u16,
    /// Packets that counted as on their way.
    pub landed: u16,
    pub lost: u16,
    /// When the datagram that is echoed was sent.
    pub echoed_at: Option<Nanoseconds>,
}

impl Outgoing {
    pub fn new(first: Sequence, window: u16) -> Self {
        Self { next: first, limit: after(first, window), ..Self::default() }
    }

    /// The number of the first frame that has never been sent.
    pub fn first_unsent<S: Sram>(&self, pool: &Pool<S>) -> Sequence {
        self.unsent.map_or(self.next, |slot| pool[slot].sequence)
    }

    /// The frame that may still grow.
    #[inline(always)]
    pub fn open(&self) -> Option<Slot> {
        self.unsent.and(self.frames.tail)
    }

    pub fn is_waiting(&self) -> bool {
        self.lost != 0 || self.unsent.is_some()
    }

    /// Whether the receiver's window is nearly used up.
    #[inline]
    pub fn is_near_limit(&self) -> bool {
        distance(self.next, self.limit) < i32::from(FIRST_WINDOW / 2)
    }

    /// Whether the lane may take one more buffer.
    #[inline]
    pub fn may_grow<S: Sram>(&self, lane: Lane, pool: &Pool<S>) -> bool {
        match self.frames.length {
            0 => pool.grants_first(lane),
            held => pool.grants_another(held),
        }
    }

    /// Whether it has a frame that the receiver has room for.
    pub fn is_moving<S: Sram>(&self, pool: &Pool<S>) -> bool {
        self.frames.head.is_some_and(|slot| pool[slot].sequence.precedes(self.limit))
    }

    /// The frame to send next, if the window allows one.
    #[inline]
    pub fn sendable<S: Sram>(&self, pool: &Pool<S>) -> Option<Slot> {
        let slot = if self.lost == 0 {
            self.unsent
        } else {
            core::iter::successors(self.frames.head, |&slot| pool[slot].next)
                .find(|&slot| pool[slot].state == State::Lost)
        };
        slot.filter(|&slot| pool[slot].sequence.precedes(self.limit))
    }

    /// Notes that the `sendable` frame has left. Returns whether it had done so before.
    pub fn mark_sent<S: Sram>(
        &mut self,
        pool: &mut Pool<S>,
        slot: Slot,
        serial: Sequence,
        now: Nanoseconds,
    ) -> bool {
        let frame = &mut pool[slot];
        let was_lost = frame.state == State::Lost;
        if was_lost {
            self.lost -= 1;
        } else {
            self.unsent = frame.next;
        }
        frame.state = if was_lost { State::Resent } else { State::Sent };
        (frame.serial, frame.sent_at) = (serial, now);
        frame.tries = frame.tries.saturating_add(1);
        frame.tries > 1
    }

    /// Until the last piece of the `sendable` frame has left, that counts as lost: it cannot grow,
    /// and stays next in line.
    #[inline(always)]
    pub fn freeze(&mut self, frame: &mut Frame) {
        if frame.state == State::Unsent {
            (self.unsent, frame.state) = (frame.next, State::Lost);
            self.lost += 1;
        }
    }

    /// Writes the next piece of the `sendable` frame, if `room` holds any, and returns its length.
    #[inline(never)]
    pub fn cut<S: Sram>(
        &mut self,
        pool: &mut Pool<S>,
        slot: Slot,
        (serial, now): (Sequence, Nanoseconds),
        room: &mut [u8],
    ) -> Option<usize> {
        let frame = &mut pool[slot];
        let (header, room) = room.split_at_mut_checked(size_of::<Piece>())?;
        let (whole, grain) = (usize::from(frame.length), grain(frame.length.into()));
        let (all, fitting) = (whole.div_ceil(grain), room.len() / grain);
        if fitting == 0 {
            return None;
        }
        self.freeze(frame);
        if frame.grains_left == 0 {
            // A short queue on the way drops the end of each burst, so a repeat starts elsewhere.
            let first = if frame.tries == 0 { 0 } else { scatter(serial) as usize % all };
            (frame.next_grain, frame.grains_left) = (first as u8, all as u8);
        }
        let first = usize::from(frame.next_grain);
        let grains = fitting.min(all - first).min(frame.grains_left.into());
        frame.next_grain = if first + grains == all { 0 } else { (first + grains) as u8 };
        frame.grains_left -= grains as u8;
        (frame.serial, frame.sent_at) = (serial, now);

        let (offset, end) = (first * grain, whole.min((first + grains) * grain));
        let piece = Piece { frame_bytes: frame.length, offset: offset as u16, reserved: 0 };
        header.copy_from_slice(piece.as_bytes());
        room[..end - offset].copy_from_slice(&pool.frame(slot)[offset..end]);
        Some(size_of::<Piece>() + end - offset)
    }

    /// Whether the receiver has room for the oldest frame, which has left `tries` times in vain.
    pub fn is_stuck<S: Sram>(&self, pool: &Pool<S>, tries: u8) -> bool {
        self.is_moving(pool) && self.frames.head.is_some_and(|slot| pool[slot].tries >= tries)
    }

    /// Marks the oldest frame for sending again, if it is on its way. Returns whether it was. A long
    /// one waits for the peer's word, which also tells whether the path loses any.
    pub fn suspect_oldest<S: Sram>(&mut self, pool: &mut Pool<S>) -> bool {
        let on_its_way = |&slot: &Slot| {
            matches!(pool[slot].state, State::Sent | State::Resent)
                && pool[slot].packets::<S>() == 1
                && !pool.is_train(slot)
        };
        let Some(slot) = self.frames.head.filter(on_its_way) else { return false };
        pool[slot].state = State::Lost;
        self.lost += 1;
        true
    }

    /// Takes the receiver's window. Returns whether there are frames to `settle`.
    #[inline(always)]
    pub fn set_window(&mut self, expected: Sequence, window: u16) -> bool {
        self.limit = after(expected, window);
        self.frames.head != self.unsent
    }

    /// Frees the frames that have arrived, and marks those that never will.
    #[inline(always)]
    pub fn settle<S: Sram>(&mut self, pool: &mut Pool<S>, report: &Report, settled: &mut Settled) {
        let mut previous = None;
        while let Some(slot) = pool.following(&self.frames, previous)
            && Some(slot) != self.unsent
        {
            let frame = pool[slot];
            let behind_echo = distance(frame.serial, report.echo);
            let has_arrived = match usize::try_from(distance(report.expected, frame.sequence)) {
                Err(_) => true,
                Ok(bit) => {
                    let Some(receipt) = report.receipt else { return };
                    receipt.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 != 0)
                }
            };
            if has_arrived {
                settled.arrived += 1;
                match frame.state {
                    State::Lost => self.lost -= 1,
                    _ => settled.landed += frame.packets::<S>(),
                }
                if behind_echo == 0 {
                    settled.echoed_at = Some(frame.sent_at);
                }
                pool.unlink(&mut self.frames, previous);
                pool.free(slot);
                continue;
            }
            if frame.state == State::Sent && behind_echo < 0 {
                // The report is older than this frame, and so than all after it.
                return;
            }
            // The echoed datagram has arrived, so a frame of it that is missing found no room.
            let is_lost = behind_echo == 0
                || behind_echo >= REORDERING
                || (behind_echo > 0 && frame.sent_at <= report.overdue);
            if is_lost && frame.state != State::Lost {
                pool[slot].state = State::Lost;
                self.lost += 1;
                settled.lost += frame.packets::<S>();
            }
            if report.is_crowded {
                pool[slot].tries = frame.tries.min(1);
            }
            previous = Some(slot);
        }
    }

    pub fn abandon<S: Sram>(&mut self, pool: &mut Pool<S>) {
        pool.free_all(&mut self.frames);
        (self.unsent, self.lost) = (None, 0);
    }
}
