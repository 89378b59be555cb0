//! Takes a datagram apart. Any bytes are safe.

use ferrule_abi::datagram::{
    CHECKED_FROM, Chunk, ChunkKind, Header, LONG_SIGNATURE, Piece, SIGNATURE, grain,
};
use ferrule_abi::wire::{Lane, Sequence};
use zerocopy::{FromBytes, IntoBytes};

use crate::platform::Sram;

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
        part = place(part)?;
    }
    *chunks = rest;
    Some(part)
}

/// Reads where in its frame a piece belongs.
#[inline(never)]
fn place(part: Part) -> Option<Part> {
    let (piece, body) = Piece::read_from_prefix(part.body).ok()?;
    let (whole, offset) = (usize::from(piece.frame_bytes), usize::from(piece.offset));
    let (grain, end) = (grain(whole), offset + body.len());
    let is_sound = (offset + 1..=whole).contains(&end)
        && whole.is_multiple_of(8)
        && offset.is_multiple_of(grain)
        && (end == whole || end.is_multiple_of(grain));
    is_sound.then(|| {
        let up_to = |end: usize| u32::MAX >> (32 - end.div_ceil(grain));
        let absent = up_to(whole) & !(up_to(end) & u32::MAX << (offset / grain));
        Part { kind: ChunkKind::Frame, body, whole, offset, absent, ..part }
    })
}
