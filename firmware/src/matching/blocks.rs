//! Takes, fills, frees and packs the blocks of a port's [pool](super::pool) in host memory.

use core::mem::offset_of;

use ferrule_abi::message::PortLayout;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pool::{LINE, block};
use super::records::{Arrived, Index, state};
use super::transaction::Transaction;
use crate::dma::Span;
use crate::halt::Halt;
use crate::host::Platform;
use crate::memory::Memory;

/// Of a payload, this much is in its record, and its block has a [`Tag`] instead.
pub const RECORDED: usize = size_of::<Tag>();

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Tag {
    /// None while the block is free.
    owner: Index,
    lines: u32,
    /// One more than the first line of the next free block of its size.
    next: u32,
    reserved: u32,
}

#[inline(always)]
fn cost(lines: u32) -> u64 {
    PortLayout::RECORD_BYTES + u64::from(lines) * LINE
}

impl<P: Platform> Transaction<'_, P> {
    /// Counts a message against the cap and finds it a block, unless it must wait.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn make_room(&mut self, message: &mut Arrived) -> Result<bool, Halt> {
        let (lines, size) = block(message.pooled_bytes());
        let bytes = self.port.unexpected_bytes + cost(lines);
        if bytes > self.port.max_unexpected_bytes {
            return Ok(false);
        }
        if lines != 0 {
            let (pool, cap) = (&mut self.port.pool, self.port.max_unexpected_bytes);
            let line = if let Some(free) = pool.first_free(size) {
                let link = pool.at(free) + offset_of!(Tag, next) as u64;
                let next = self.load(link)?;
                self.port.pool.reuse(size, next);
                free
            } else if let Some(line) = pool.append(lines, cap, &mut self.host.memory) {
                line
            } else {
                self.state.busy |= pool.start_packing();
                return Ok(false);
            };
            message.place = u64::from(line) * LINE;
        }
        self.port.unexpected_bytes = bytes;
        Ok(true)
    }

    /// Starts the block of the message in record `owner`, if it has one, with its first `payload`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn fill_block(&mut self, owner: Index, message: &Arrived, payload: &[u8]) {
        let (at, (lines, _)) =
            (self.port.pool.start + message.place, block(message.pooled_bytes()));
        if let Some(rest) = payload.get(RECORDED..).filter(|_| lines != 0) {
            self.store(at, Tag { owner, lines, next: 0, reserved: 0 });
            self.effect(|it| it.host.memory.write(at + RECORDED as u64, rest));
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn free_unexpected(&mut self, index: Index, message: &Arrived) {
        self.free(index);
        if message.state & state::HELD != 0 {
            self.port.spare_records += 1;
            return;
        }
        let (lines, size) = block(message.pooled_bytes());
        self.port.unexpected_bytes -= cost(lines);
        if lines == 0 {
            return;
        }
        let line = (message.place / LINE) as u32;
        if let Some(next) = self.port.pool.release(line, size) {
            let tag = Tag { owner: Index::NONE, lines, next, reserved: 0 };
            self.store(self.port.pool.at(line), tag);
        }
    }

    /// Moves the packing on by one block.
    pub fn pack(&mut self) -> Result<(), Halt> {
        let Some((next, mut packed)) = self.port.pool.packing() else { return Ok(()) };
        if self.port.pool.end_packing() {
            self.port.version = self.port.version.wrapping_add(1);
            return Ok(());
        }
        let (from, to) = (self.port.pool.at(next), self.port.pool.at(packed));
        let tag: Tag = self.load(from)?;
        if !tag.owner.is_none() {
            if from != to {
                let length = u64::from(tag.lines) * LINE - RECORDED as u64;
                self.copy(to + RECORDED as u64, Span { start: from + RECORDED as u64, length })?;
                self.store(to, tag);
                let place = self.port.record(tag.owner) + offset_of!(Arrived, place) as u64;
                self.store(place, u64::from(packed) * LINE);
            }
            packed += tag.lines;
        }
        self.port.pool.move_packing(next + tag.lines, packed);
        Ok(())
    }
}
