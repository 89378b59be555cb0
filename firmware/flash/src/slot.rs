//! A slot: a record of its state, an image's header, and the program.

use core::mem::offset_of;

use ferrule_abi::mailbox::BoardId;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::image::{Header, MAX_PROGRAM_BYTES};
use crate::{Flash, FlashError, checksum};

pub const HEADER_OFFSET: u32 = 256;
pub const PROGRAM_OFFSET: u32 = 512;
const _: () = assert!(PROGRAM_OFFSET as usize + MAX_PROGRAM_BYTES <= Slot::BYTES as usize);

/// One of the two places for an image. Both lie above the bitstream and within 16 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Slot {
    /// The one that the first load fills.
    First = 1,
    /// The other.
    Second = 2,
}

impl Slot {
    /// The bytes of flash that each has.
    pub const BYTES: u32 = 512 << 10;

    /// The slot with this number.
    pub const fn decode(number: u8) -> Option<Self> {
        match number {
            1 => Some(Self::First),
            2 => Some(Self::Second),
            _ => None,
        }
    }

    /// Where it starts.
    pub const fn address(self) -> u32 {
        ferrule_abi::card::flash::FIRMWARE + (self as u32 - 1) * Self::BYTES
    }

    /// The other one.
    pub const fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }

    pub(crate) fn record(self, flash: &mut impl Flash) -> Result<Record, FlashError> {
        let mut record = Record::new_zeroed();
        flash.read(self.address(), record.as_mut_bytes()).map(|()| record)
    }

    pub(crate) fn mark(self, flash: &mut impl Flash, mark: Mark) -> Result<(), FlashError> {
        let offset = match mark {
            Mark::Tried => offset_of!(Record, untried),
            Mark::Confirmed => offset_of!(Record, unconfirmed),
        };
        flash.program(self.address() + offset as u32, &[0; 4])
    }

    /// Its header, if that is intact and for `board`.
    pub(crate) fn header(self, flash: &mut impl Flash, board: BoardId) -> Option<Header> {
        let mut bytes = [0; size_of::<Header>()];
        flash.read(self.address() + HEADER_OFFSET, &mut bytes).ok()?;
        Header::parse(&bytes).ok().filter(|header| header.check_board(board).is_ok())
    }

    /// Whether it holds the program of `header`.
    pub(crate) fn holds(self, flash: &mut impl Flash, header: &Header) -> Result<bool, FlashError> {
        let (mut piece, mut sum) = ([0; 256], 0);
        for offset in (0..header.length()).step_by(piece.len()) {
            let piece = &mut piece[..(header.length() - offset).min(256)];
            flash.read(self.address() + PROGRAM_OFFSET + offset as u32, piece)?;
            sum = checksum::extend(sum, piece);
        }
        Ok(sum == header.program_checksum())
    }
}

#[derive(Clone, Copy)]
pub enum Mark {
    Tried,
    Confirmed,
}

/// A slot's state. Each step of its life only clears bits.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    /// A generation and its complement. Bits that move one way only, as in a write or an erase that
    /// is cut short, cannot turn one such pair into another.
    pub seal: [u32; 2],
    pub untried: u32,
    pub unconfirmed: u32,
}

impl Record {
    pub fn sealed(generation: u32) -> Self {
        Self { seal: [generation, !generation], untried: u32::MAX, unconfirmed: u32::MAX }
    }

    /// Counts the updates, if the slot's last one was finished.
    pub fn generation(&self) -> Option<u32> {
        let [generation, complement] = self.seal;
        (generation == !complement).then_some(generation)
    }

    pub fn is_tried(&self) -> bool {
        self.untried != u32::MAX
    }

    pub fn is_confirmed(&self) -> bool {
        self.unconfirmed != u32::MAX
    }
}
