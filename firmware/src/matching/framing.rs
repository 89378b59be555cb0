//! Records on the message and bulk lanes: taking them from a frame, and adding them to one.

use ferrule_abi::message::{Bulk, BulkKind, Handle};
use ferrule_abi::wire::{Lane, padded};
use ferrule_abi::{Peer, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::halt::Halt;
use crate::platform::Outbound;

/// How a record that breaks the protocol ends.
pub const MALFORMED: Halt = Halt::Failed(Status::BadDescriptor);

/// Splits a record's header, its payload and the rest of the frame.
#[inline(always)]
pub fn split<H: FromBytes>(frame: &[u8], bytes: impl Fn(&H) -> u32) -> Option<(H, &[u8], &[u8])> {
    let (header, rest) = H::read_from_prefix(frame).ok()?;
    let payload = rest.get(..bytes(&header) as usize)?;
    Some((header, payload, rest.get(padded(payload.len())..)?))
}

/// Sends one record, whose payload `fill` writes.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn emit<H: IntoBytes + Immutable>(
    out: &mut impl Outbound,
    (peer, lane): (Peer, Lane),
    header: H,
    bytes: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let record = size_of::<H>() + padded(bytes);
    let (head, body) = out.room(peer, lane, record).ok_or(Halt::Room)?.split_at_mut(size_of::<H>());
    if let Some(padding) = body.last_chunk_mut::<8>() {
        *padding = [0; 8];
    }
    fill(&mut body[..bytes])?;
    head.copy_from_slice(header.as_bytes());
    out.commit(peer, lane, record);
    Ok(())
}

pub fn emit_record<H: IntoBytes + Immutable, T: IntoBytes + Immutable>(
    out: &mut impl Outbound,
    lane: (Peer, Lane),
    header: H,
    payload: &T,
) -> Result<(), Halt> {
    emit(out, lane, header, size_of::<T>(), |room| {
        room.copy_from_slice(payload.as_bytes());
        Ok(())
    })
}

pub fn bulk(kind: BulkKind, to: Handle, offset: u64, bytes: usize) -> Bulk {
    Bulk { kind: kind as u8, bytes: bytes as u32, to, offset, ..Bulk::default() }
}
