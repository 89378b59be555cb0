//! Buffers for frames, shared by every lane of every peer in one direction.
//!
//! Half of them, or one for each lane if that is fewer, go only to lanes that hold none. Of the
//! rest a lane may hold as many as are still free. So stalled lanes cannot take everything, and the
//! very last buffers go only to lanes that always drain. If enough lanes stall to take all the
//! others, the platform may add more.
//!
//! A frame that is too long for its buffer also borrows one of the few for trains. The last of those
//! goes only to a response.

use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use ferrule_abi::datagram::TRAIN_BYTES;
use ferrule_abi::wire::{LANES, Lane, Sequence};

use super::{NEVER, Nanoseconds, Settings, may_stall};
use crate::platform::Sram;
use crate::stow::stow;

/// Names a buffer. Number zero is the scratch buffer, which is never handed out.
pub type Slot = NonZeroU16;

const MOST_TRAINS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Unsent,
    Sent,
    Lost,
    Resent,
}

/// What is known of the frame in a buffer. A receiver uses the fields up to `missing`, and the last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame {
    pub next: Option<Slot>,
    pub length: u16,
    pub sequence: Sequence,
    may_stall: bool,
    /// The buffer for a train that has its bytes, counted from one.
    train: u8,
    /// A bit for each grain of it that has not arrived.
    pub missing: u32,
    pub state: State,
    /// How often all of it has left.
    pub tries: u8,
    /// The packets that it takes beyond one.
    pub further_packets: u8,
    /// While it leaves in pieces: the next grain, and how many are still to go.
    pub next_grain: u8,
    pub grains_left: u8,
    /// The datagram that last carried it, and when. A receiver has the time that a train must end by.
    pub serial: Sequence,
    pub sent_at: Nanoseconds,
}

impl Frame {
    /// What it counts for in the congestion window.
    #[inline(always)]
    pub fn packets<S: Sram>(&self) -> u16 {
        if S::IS_AMPLE { 1 + u16::from(self.further_packets) } else { 1 }
    }
}

/// Copies a frame. A host's C library would take an instruction for a long one that some CPUs run at
/// a twentieth of its speed, at some alignments.
#[inline(always)]
pub fn copy<S: Sram>(to: &mut [u8], from: &[u8]) {
    const STRIDE: usize = 2048;
    if S::IS_AMPLE && from.len() > STRIDE {
        to.chunks_mut(STRIDE).zip(from.chunks(STRIDE)).for_each(|(to, it)| to.copy_from_slice(it));
    } else {
        to.copy_from_slice(from);
    }
}

#[inline(always)]
fn train_start(train: u8) -> usize {
    usize::from(train - 1) * TRAIN_BYTES
}

/// Frames in the order of their numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct List {
    pub head: Option<Slot>,
    pub tail: Option<Slot>,
    pub length: u16,
}

stow!(List { head, tail, length });

pub struct Pool<S: Sram> {
    frames: S::Table<Frame>,
    bytes: S::Table<u8>,
    stride: usize,
    /// Last freed, first used, while it is still in a cache.
    free: List,
    /// Free buffers that only a lane with none may take.
    firsts: u16,
    /// Those that each lane leaves to others: shares of how many those were at the start.
    closed: [u16; LANES],
    /// Buffers that no lane holds that may stall, and when to add some if they stay too few.
    flowing: u16,
    relief_at: Nanoseconds,
    window: u16,
    /// The bytes of the buffers for trains, which precede all others.
    train_bytes: usize,
    free_trains: heapless::Vec<u8, MOST_TRAINS>,
}

impl<S: Sram> Pool<S> {
    pub fn new(sram: &mut S, settings: &Settings, frame_bytes: usize) -> Self {
        let buffers = settings.buffers.max(4);
        let lanes = settings.peers.saturating_mul(LANES as u32);
        let stride = frame_bytes.next_multiple_of(64);
        // Twice the lanes, since up to half of these are closed to a lane that may stall.
        let firsts = lanes.saturating_mul(2).min(u32::from(buffers / 2)) as u16;
        let trains = if S::HAS_TRAINS { usize::from(settings.trains).min(MOST_TRAINS) } else { 0 };
        let mut pool = Self {
            frames: sram.table(usize::from(buffers) + 1),
            bytes: sram.table(trains * TRAIN_BYTES + (usize::from(buffers) + 1) * stride),
            stride,
            free: List::default(),
            firsts,
            closed: core::array::from_fn(|lane| match Lane::ALL[lane] {
                Lane::Response => 0,
                lane if may_stall(lane) => (firsts / 2).max(2),
                _ => (firsts / 4).max(1),
            }),
            flowing: buffers,
            relief_at: NEVER,
            window: settings.window,
            train_bytes: trains * TRAIN_BYTES,
            free_trains: (1..=trains as u8).collect(),
        };
        (1..=buffers).rev().filter_map(Slot::new).for_each(|slot| pool.free(slot));
        pool
    }

    /// Whether a lane that cannot go on without a buffer may take one.
    #[inline]
    pub fn grants_first(&self, lane: Lane) -> bool {
        self.free.length > self.closed_to(lane)
    }

    #[inline(always)]
    fn closed_to(&self, lane: Lane) -> u16 {
        self.closed[lane as usize]
    }

    /// Whether no message can have a buffer until another has given one up.
    #[inline]
    pub fn is_clogged(&self) -> bool {
        self.flowing <= self.closed_to(Lane::Message)
    }

    /// When the present clog has lasted too long: at `time`, if it is new.
    pub fn relief_at(&mut self, time: Nanoseconds) -> Nanoseconds {
        self.relief_at = self.relief_at.min(time);
        self.relief_at
    }

    /// Adds half as many buffers again, for lanes that hold none. Returns their bytes.
    #[cold]
    pub fn grow(&mut self, sram: &mut S) -> usize {
        let old = self.frames.len();
        let new = (old + old / 2).min(1 << u16::BITS);
        if new != old {
            let length = self.bytes.len() + (new - old) * self.stride;
            let (mut frames, mut bytes) = (sram.table(new), sram.table(length));
            frames[..old].copy_from_slice(&self.frames);
            bytes[..self.bytes.len()].copy_from_slice(&self.bytes);
            (self.frames, self.bytes) = (frames, bytes);
        }
        (old..new).filter_map(|slot| Slot::new(slot as u16)).for_each(|slot| self.free(slot));
        self.firsts += (new - old) as u16;
        self.flowing += (new - old) as u16;
        self.relief_at = NEVER;
        (new - old) * (self.stride + size_of::<Frame>())
    }

    /// How many more buffers a lane that holds `held` may take.
    #[inline]
    pub fn grants_more(&self, held: u16) -> u16 {
        let spare = self.free.length.saturating_sub(self.firsts).saturating_sub(held);
        spare.div_ceil(2).min(self.window.saturating_sub(held))
    }

    /// Whether that is any.
    #[inline(always)]
    pub fn grants_another(&self, held: u16) -> bool {
        u32::from(self.free.length) > u32::from(self.firsts) + u32::from(held) && self.window > held
    }

    /// The same for a frame beyond a gap. It must leave a buffer for the missing one, on any lane.
    #[inline(always)]
    pub fn grants_early(&self, held: u16) -> bool {
        self.grants_another(held) && self.free.length > self.closed_to(Lane::Message) + 1
    }

    /// The buffer that `take` would give.
    #[inline]
    pub fn vacant(&self) -> Option<Slot> {
        self.free.head
    }

    #[inline]
    pub fn take(&mut self, lane: Lane, sequence: Sequence, length: usize) -> Option<Slot> {
        let mut free = self.free;
        let slot = self.unlink(&mut free, None)?;
        self.free = free;
        let may_stall = may_stall(lane);
        self[slot] = Frame { sequence, length: length as u16, may_stall, ..Frame::default() };
        if may_stall {
            (self.flowing, self.relief_at) = (self.flowing - 1, NEVER);
        }
        Some(slot)
    }

    #[inline]
    pub fn free(&mut self, slot: Slot) {
        self.flowing += u16::from(self[slot].may_stall);
        if self.is_train(slot) {
            let train = core::mem::take(&mut self[slot].train);
            _ = self.free_trains.push(train);
        }
        let mut free = self.free;
        self.link(&mut free, None, slot);
        self.free = free;
    }

    /// Whether a frame of `length` fits no buffer but one for a train.
    #[inline(always)]
    pub fn needs_train(&self, length: usize) -> bool {
        S::HAS_TRAINS && length > self.stride
    }

    #[inline(always)]
    pub fn is_train(&self, slot: Slot) -> bool {
        S::HAS_TRAINS && self[slot].train != 0
    }

    #[inline(always)]
    pub fn holds_trains(&self) -> bool {
        S::HAS_TRAINS && self.free_trains.len() * TRAIN_BYTES != self.train_bytes
    }

    /// Whether `lane` may take a buffer for a train, if it must leave so many `others` free.
    #[inline(always)]
    pub fn grants_train(&self, lane: Lane, others: u16) -> bool {
        let kept = others.max((lane != Lane::Response).into());
        !may_stall(lane) && self.free_trains() > kept
    }

    #[inline(always)]
    pub fn free_trains(&self) -> u16 {
        self.free_trains.len() as u16
    }

    /// How many more trains there are buffers of both kinds for, beside those for lanes with none.
    /// Trains are shared out by their own rule, since jumbo frames leave a card few others.
    #[inline(always)]
    pub fn spare_trains(&self) -> u16 {
        let spare = self.free.length.saturating_sub(self.firsts);
        spare.min(self.free_trains()).min(self.window)
    }

    /// The start of the buffer that `lengthen` would give.
    pub fn vacant_train(&mut self, bytes: usize) -> Option<&mut [u8]> {
        let start = train_start(*self.free_trains.last()?);
        self.bytes[start..][..TRAIN_BYTES].get_mut(..bytes)
    }

    /// Makes a train of a frame that has just been taken.
    #[inline(always)]
    pub fn lengthen(&mut self, slot: Slot) {
        self[slot].train = self.free_trains.pop().unwrap_or(0);
    }

    #[inline(always)]
    fn start(&self, slot: Slot) -> usize {
        if self.is_train(slot) {
            train_start(self[slot].train)
        } else {
            self.plain_start(Some(slot))
        }
    }

    #[inline(always)]
    fn plain_start(&self, slot: Option<Slot>) -> usize {
        let first = if S::HAS_TRAINS { self.train_bytes } else { 0 };
        first + usize::from(slot.map_or(0, Slot::get)) * self.stride
    }

    pub fn free_all(&mut self, list: &mut List) {
        while let Some(slot) = self.unlink(list, None) {
            self.free(slot);
        }
    }

    /// The frame after `previous` in `list`, or its first.
    #[inline(always)]
    pub fn following(&self, list: &List, previous: Option<Slot>) -> Option<Slot> {
        previous.map_or(list.head, |previous| self[previous].next)
    }

    /// Puts `slot` after `previous`, or first.
    #[inline]
    pub fn link(&mut self, list: &mut List, previous: Option<Slot>, slot: Slot) {
        self[slot].next = match previous {
            Some(previous) => self[previous].next.replace(slot),
            None => list.head.replace(slot),
        };
        if list.tail == previous {
            list.tail = Some(slot);
        }
        list.length += 1;
    }

    #[inline]
    pub fn append(&mut self, list: &mut List, slot: Slot) {
        self.link(list, list.tail, slot);
    }

    /// Takes out the frame after `previous`, or the first.
    #[inline]
    pub fn unlink(&mut self, list: &mut List, previous: Option<Slot>) -> Option<Slot> {
        let slot = self.following(list, previous)?;
        let next = self[slot].next;
        match previous {
            Some(previous) => self[previous].next = next,
            None => list.head = next,
        }
        if next.is_none() {
            list.tail = previous;
        }
        list.length -= 1;
        Some(slot)
    }

    #[inline]
    pub fn frame(&self, slot: Slot) -> &[u8] {
        &self.bytes[self.start(slot)..][..self[slot].length.into()]
    }

    /// The start of a buffer that is no train's, or of the scratch buffer.
    #[inline(always)]
    pub fn plain_space(&mut self, slot: Option<Slot>, bytes: usize) -> &mut [u8] {
        let start = self.plain_start(slot);
        &mut self.bytes[start..start + bytes]
    }

    /// Part of a frame's buffer.
    #[inline(always)]
    pub fn space(&mut self, slot: Slot, offset: usize, bytes: usize) -> &mut [u8] {
        let start = self.start(slot) + offset;
        &mut self.bytes[start..start + bytes]
    }
}

impl<S: Sram> Index<Slot> for Pool<S> {
    type Output = Frame;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Frame {
        &self.frames[usize::from(slot.get())]
    }
}

impl<S: Sram> IndexMut<Slot> for Pool<S> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Frame {
        &mut self.frames[usize::from(slot.get())]
    }
}
