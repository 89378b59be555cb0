//! The memory of unexpected messages. Whatever is under the cap fits, whichever sizes came before.
//!
//! A payload takes a block of a power of two, and a freed block waits for another of its size. When
//! only other sizes are free, the sweep slides the blocks in use together, one at a time.

use ferrule_abi::HostAddress;
use ferrule_abi::message::EAGER_BYTES;

use crate::memory::Memory;

/// Blocks are measured in lines.
pub const LINE: u64 = 64;
const SIZES: usize = (EAGER_BYTES / LINE).ilog2() as usize + 1;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    pub start: HostAddress,
    /// The lines that it has memory for.
    granted: u32,
    /// For each size, one more than the first line of a free block.
    free: [u32; SIZES],
    blocks: u32,
    /// No block lies past this line.
    end: u32,
    /// While it is being packed: the next block to look at, and where that goes.
    packing: Option<(u32, u32)>,
}

impl Pool {
    pub fn new(start: HostAddress, bytes: u64) -> Self {
        Self { start, granted: (bytes / LINE) as u32, ..Self::default() }
    }

    /// Whether it has, or can get, memory up to line `end`.
    #[inline(always)]
    fn reaches(&mut self, end: u32, cap: u64, memory: &mut impl Memory) -> bool {
        if end > self.granted && u64::from(end) * LINE <= cap {
            let lines = end.next_power_of_two();
            if let Some(start) = memory.grow(self.start, u64::from(lines) * LINE) {
                (self.start, self.granted) = (start, lines.min((cap / LINE) as u32));
            }
        }
        end <= self.granted
    }

    #[inline(always)]
    pub fn first_free(&self, size: usize) -> Option<u32> {
        self.free[size].checked_sub(1)
    }

    /// Takes the first free block of `size`, which links to `next`.
    #[inline(always)]
    pub fn reuse(&mut self, size: usize, next: u32) {
        self.free[size] = next;
        self.blocks += 1;
    }

    /// Takes a block after all the others, and returns its first line.
    #[inline(always)]
    pub fn append(&mut self, lines: u32, cap: u64, memory: &mut impl Memory) -> Option<u32> {
        let line = self.end;
        if !self.reaches(line + lines, cap, memory) {
            return None;
        }
        self.end += lines;
        self.blocks += 1;
        Some(line)
    }

    /// Frees the block at `line`, and returns what it is to link to, unless it was the last in use.
    #[inline(always)]
    pub fn release(&mut self, line: u32, size: usize) -> Option<u32> {
        self.blocks -= 1;
        if self.blocks == 0 {
            *self = Self { start: self.start, granted: self.granted, ..Self::default() };
            return None;
        }
        let next = self.free[size];
        // Packing takes up the blocks that it has yet to pass.
        if self.packing.is_none_or(|(_, packed)| line < packed) {
            self.free[size] = line + 1;
        }
        Some(next)
    }

    /// Returns whether the packing has started now.
    #[inline(always)]
    pub fn start_packing(&mut self) -> bool {
        // Without free blocks it has failed to grow, and packing would gain nothing.
        let starts = !self.is_packing() && self.free != [0; _];
        if starts {
            (self.free, self.packing) = ([0; _], Some((0, 0)));
        }
        starts
    }

    #[inline(always)]
    pub fn packing(&self) -> Option<(u32, u32)> {
        self.packing
    }

    #[inline(always)]
    pub fn move_packing(&mut self, next: u32, packed: u32) {
        self.packing = Some((next, packed));
    }

    /// Ends the packing if it has passed the last block, and returns whether it has.
    #[inline(always)]
    pub fn end_packing(&mut self) -> bool {
        let Some((_, packed)) = self.packing.filter(|&(next, _)| next == self.end) else {
            return false;
        };
        (self.end, self.packing) = (packed, None);
        true
    }

    #[inline(always)]
    pub fn is_packing(&self) -> bool {
        self.packing.is_some()
    }

    #[inline(always)]
    pub fn at(&self, line: u32) -> HostAddress {
        self.start + u64::from(line) * LINE
    }
}

/// The lines of the block for `payload` bytes, and which free list has those.
#[inline(always)]
pub fn block(payload: u64) -> (u32, usize) {
    let lines = (payload as u32).div_ceil(LINE as u32).next_power_of_two();
    (if payload == 0 { 0 } else { lines }, lines.ilog2() as usize)
}
