//! The card's address map, as page tables. A store to a register, and any stray access, traps.

use ferrule_abi::card::{MAILBOX_BYTES, dma, ethernet, map};

use crate::link::ram;
use crate::machine::RAM;

const PAGE: u32 = 4096;
const VALID: u32 = 1;
/// A user's page that counts as read and written already.
const READ: u32 = VALID | 1 << 1 | 1 << 4 | 1 << 6 | 1 << 7;
const WRITE: u32 = 1 << 2;
const RUN: u32 = 1 << 3;
const SV32: u32 = 1 << 31;

/// Each memory's address on the card, its offset in RAM, its size and its rights.
const MEMORIES: [(u32, u32, u32, u32); 7] = [
    (map::SRAM, ram::SRAM, map::SRAM_BYTES, READ | WRITE | RUN),
    (map::ROM, ram::ROM, map::ROM_BYTES, READ | RUN),
    (map::READ_BUFFERS, ram::READ_BUFFERS, dma::TICKETS * map::BUFFER_BYTES, READ),
    (map::FRAME_BUFFERS, ram::FRAME_BUFFERS, ethernet::FRAMES * map::BUFFER_BYTES, READ),
    (map::SEND_BUFFERS, ram::SEND_BUFFER, map::BUFFER_BYTES, READ | WRITE),
    (map::MAILBOX, ram::MAILBOX, MAILBOX_BYTES, READ | WRITE),
    (map::REGISTERS, ram::REGISTERS, map::REGISTERS.wrapping_neg(), READ),
];

/// The root, and a table for each memory.
#[repr(C, align(4096))]
pub struct PageTables([[u32; 1024]; 1 + MEMORIES.len()]);

impl PageTables {
    pub const EMPTY: Self = Self([[0; _]; _]);

    /// Returns the value for `satp`.
    pub fn fill(&mut self) -> u32 {
        let [root, tables @ ..] = &mut self.0;
        for (table, (address, offset, bytes, rights)) in tables.iter_mut().zip(MEMORIES) {
            root[(address >> 22) as usize] = (table.as_ptr() as u32 / PAGE) << 10 | VALID;
            for skip in (0..bytes).step_by(PAGE as usize) {
                let entry = &mut table[((address + skip) / PAGE % 1024) as usize];
                *entry = ((RAM + offset + skip) / PAGE) << 10 | rights;
            }
        }
        SV32 | (root.as_ptr() as u32 / PAGE)
    }
}

/// The offset in RAM of a range that lies in one memory.
pub fn locate(address: u32, length: u32) -> Option<u32> {
    MEMORIES.iter().find_map(|&(start, offset, bytes, _)| {
        let skip = address.wrapping_sub(start);
        (skip <= bytes && length <= bytes - skip).then(|| offset + skip)
    })
}
