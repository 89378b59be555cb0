//! What a card offers with no NIC running: its description, its log and updates.

use core::fmt;

use ferrule_abi::card::{board, register};
use ferrule_abi::mailbox::{BoardId, WORDS};
use ferrule_firmware::card::{self, Mailbox, Rescue, Running, Services};
use ferrule_flash::{Flash, Slot, SpiFlash};

use crate::mailbox::Shared;
use crate::registers;
use crate::spi::{Delay, Spi};

/// Where the ROM tells the firmware its slot, and then its version.
const HANDOVER: usize = WORDS + 4;

/// What the gateware was built for.
pub fn board() -> BoardId {
    match registers::load(register::BOARD) {
        board::ACORN => BoardId::Acorn,
        board::AC701 => BoardId::Ac701,
        board::KC705 => BoardId::Kc705,
        board::EMULATED => BoardId::Qemu,
        _ => BoardId::Verilator,
    }
}

/// The mailbox and the flash.
#[derive(Debug)]
pub struct Basics {
    flash: SpiFlash<Spi, Delay>,
    build: u32,
}

impl Basics {
    /// For the program whose bytes have the CRC `build`.
    pub const fn new(build: u32) -> Self {
        Self { flash: SpiFlash::new(Spi, Delay), build }
    }

    /// Records where the next program comes from, if there is one.
    pub fn hand_over(&mut self, slot: Option<Slot>, version: [u8; 16]) {
        self.write(HANDOVER, slot.map_or(0, |slot| slot as u32));
        for (&bytes, word) in version.as_chunks().0.iter().zip(HANDOVER + 1..) {
            self.write(word, u32::from_le_bytes(bytes));
        }
    }

    /// Stops the card with one of [`fault`](ferrule_abi::card::fault) and a message, and then serves
    /// the log and updates until it is reset.
    pub fn fail(mut self, fault: u32, message: fmt::Arguments<'_>) -> ! {
        card::report_fault(&mut self, message);
        registers::store(register::FAULT, fault);
        let mut rescue = Rescue::default();
        loop {
            rescue.poll(&mut self);
            registers::rest(|| registers::now() + 100_000_000);
        }
    }
}

impl Mailbox for Basics {
    #[inline(always)]
    fn read(&self, word: usize) -> u32 {
        Shared.read(word)
    }

    #[inline(always)]
    fn write(&mut self, word: usize, value: u32) {
        Shared.write(word, value);
    }
}

impl Services for Basics {
    fn running(&self) -> Running {
        let mut version = [0; 16];
        for (bytes, word) in version.as_chunks_mut().0.iter_mut().zip(HANDOVER + 1..) {
            *bytes = self.read(word).to_le_bytes();
        }
        let slot = Slot::decode(self.read(HANDOVER) as u8);
        Running { board: board(), version, build: self.build, slot }
    }

    fn flash(&mut self) -> &mut impl Flash {
        &mut self.flash
    }

    fn read_log(&mut self, from: u32, into: &mut [u8]) -> (u32, usize) {
        card::log::read(&Shared, from, into)
    }
}
