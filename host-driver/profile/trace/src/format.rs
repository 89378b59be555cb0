//! What the writer and the reader agree on. The thread runtime, in C, writes the same.

use crate::step::Numbers;
use crate::{Act, Event};

/// How a trace's file name ends.
pub const EXTENSION: &str = "trace";

/// The version of the format. Earlier ones only lack some kinds of record.
pub const VERSION: u32 = 2;
/// Threads of one process, or ranks of one job.
pub const MAX_ACTORS: u32 = 1 << 16;
/// Sites in one trace, and also modules.
pub const MAX_SITES: usize = 1 << 20;
/// Frames in one site.
pub const MAX_FRAMES: usize = 64;
/// Bytes in a region's name or a module's path.
pub const MAX_TEXT_BYTES: usize = 4096;
/// Bytes in one access by a thread. A longer copy is recorded in pieces.
pub const MAX_ACCESS_BYTES: u64 = 1 << 16;

pub const MAGIC: [u8; 8] = *b"FERRTRAC";
/// The magic, the version, the source, and features that a reader must know: none so far.
pub const HEADER_BYTES: usize = 20;
/// The payload's length, that length inverted, and the payload's CRC-32.
pub const BLOCK_HEADER_BYTES: usize = 12;
/// A block is written once it is this long.
pub const FULL_BLOCK_BYTES: usize = 1 << 15;
pub const MAX_BLOCK_BYTES: usize = 1 << 16;

pub fn block_header(payload: &[u8]) -> [u8; BLOCK_HEADER_BYTES] {
    let length = payload.len() as u32;
    let words = [length, !length, crc32fast::hash(payload)].map(u32::to_le_bytes);
    std::array::from_fn(|at| words.as_flattened()[at])
}

/// The first bytes of records that are not events.
pub mod tag {
    pub const MODULE: u8 = 64;
    pub const SITE: u8 = 65;
    pub const END: u8 = 66;
    pub const LIMIT: u8 = 67;
}

/// An event's second byte has a bit for each field that follows, and then these.
pub const NOTIFIES: u8 = 1 << 6;
pub const AWAITED: u8 = 1 << 7;

pub type Fields = [u64; 6];

#[inline]
pub fn fields(event: &Event) -> Fields {
    let Event { address, length, actor, peer, window, time_ns, .. } = *event;
    [address, length, actor.into(), peer.into(), window, time_ns]
}

/// Fields are stored as differences from the block's last event of the same site, modulo 64, or
/// from its last step of the same act.
pub struct History(Box<[Fields; 64]>, Box<[Numbers; Act::ALL.len()]>);

impl History {
    pub fn new() -> Self {
        Self(Box::new([Fields::default(); 64]), Box::default())
    }

    pub fn clear(&mut self) {
        self.0.fill(Fields::default());
        self.1.fill(Numbers::default());
    }

    #[inline]
    pub fn of_act(&mut self, act: Act) -> &mut Numbers {
        &mut self.1[act as usize - Act::Opened as usize]
    }

    #[inline]
    pub fn of(&mut self, site: u32) -> &mut Fields {
        &mut self.0[site as usize % 64]
    }
}

/// Makes small differences of either sign small numbers.
#[inline]
pub fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline]
pub fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}
