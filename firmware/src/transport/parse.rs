//! Takes a datagram apart. Any bytes are safe.

use core::mem::offset_of;

use ferrule_abi::datagram::{
    CHECKED_FROM, Chunk, ChunkKind, Header, LONG_SIGNATURE, Piece, SIGNATURE, TRAIN_BYTES, grain,
};
use ferrule_abi::wire::{Lane, Sequence};
use zerocopy::{FromBytes, IntoBytes};

use crate::platform::Sram;

/// The inverse of a full train's grain, in units of 2^-22. That is exact for whole grains.
const PER_TRAIN_GRAIN: usize = (1_usize << 22).div_ceil(grain(TRAIN_BYTES));

/// Why a datagram is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Malformed,
    Unkeyed,
    Corrupt,
    Stale,
}

/// A chunk with its bytes. A piece counts as a frame of which something is absent.
pub struct Part<'a> {
    pub kind: ChunkKind,
    pub lane: Lane,
    pub sequence: Sequence,
    pub body: &'a [u8],
    /// The length of the whole that the body is part of, and its place there.
    pub whole: usize,
    pub offset: usize,
    /// A bit for each grain of the whole that is not in the body.
    pub absent: u32,
}

pub fn checksum<S: Sram>(datagram: &[u8]) -> u32 {
    S::checksum(&datagram[CHECKED_FROM..])
}

#[inline(always)]
pub fn put_checksum<S: Sram>(datagram: &mut [u8]) {
    let checksum = checksum::<S>(datagram);
    datagram[offset_of!(Header, checksum)..CHECKED_FROM].copy_from_slice(checksum.as_bytes());
}

/// The header and the chunks of an intact datagram that has `key`.
pub fn open<S: Sram>(datagram: &[u8], key: u64) -> Result<(Header, &[u8]), Rejection> {
    let (header, chunks) = Header::read_from_prefix(datagram).map_err(|_| Rejection::Malformed)?;
    let is_long = S::IS_AMPLE && header.signature == LONG_SIGNATURE;
    if header.signature != SIGNATURE && !is_long {
        Err(Rejection::Malformed)
    } else if header.key != key {
        Err(Rejection::Unkeyed)
    } else if header.checksum != checksum::<S>(if is_long { header.as_bytes() } else { datagram }) {
        Err(Rejection::Corrupt)
    } else {
        Ok((header, chunks))
    }
}

/// Takes the first chunk off `chunks`, unless there is none or it is malformed.
#[inline]
pub fn next_part<'a>(chunks: &mut &'a [u8]) -> Option<Part<'a>> {
    let (Chunk { kind, lane, length, sequence }, rest) = Chunk::read_from_prefix(chunks).ok()?;
    let (body, rest) = rest.split_at_checked(length.into())?;
    if length == 0 || !length.is_multiple_of(8) {
        return None;
    }
    let (kind, lane) = (ChunkKind::decode(kind)?, Lane::decode(lane)?);
    let mut part = Part { kind, lane, sequence, body, whole: body.len(), offset: 0, absent: 0 };
    if kind == ChunkKind::Piece {
        part = open_piece(part)?;
    }
    *chunks = rest;
    Some(part)
}

#[inline(never)]
fn open_piece(part: Part) -> Option<Part> {
    let (piece, body) = Piece::read_from_prefix(part.body).ok()?;
    place(&piece, Part { body, ..part })
}

/// Says where in its frame the body of `part` belongs.
#[inline(always)]
pub fn place<'a>(piece: &Piece, part: Part<'a>) -> Option<Part<'a>> {
    let (whole, offset) = (usize::from(piece.frame_bytes), usize::from(piece.offset));
    let (grain, end) = (grain(whole), offset + part.body.len());
    if !(offset + 1..=whole).contains(&end) || !whole.is_multiple_of(8) {
        return None;
    }
    // A soft core takes 34 cycles to divide. The last piece stands for the grains that there are not.
    let grains =
        |bytes| if whole == TRAIN_BYTES { (bytes * PER_TRAIN_GRAIN) >> 22 } else { bytes / grain };
    let (first, last) = (grains(offset), if end == whole { 32 } else { grains(end) });
    (first * grain == offset && (end == whole || last * grain == end)).then(|| {
        let absent = !(u32::MAX >> (32 - last) & u32::MAX << first);
        Part { kind: ChunkKind::Frame, whole, offset, absent, ..part }
    })
}
