//! Requests and responses as they lie in a frame.

use ferrule_abi::wire::{Request, RequestFlags, Response, ResponseKind, Sequence, padded};
use ferrule_abi::{Descriptor, Flags, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::action::Action;
use super::indexed::Indexing;

pub const HEADER: usize = size_of::<Request>();
pub const RESPONSE: usize = size_of::<Response>();

/// The header that asks for `length` bytes of an operation, after the first `done`.
#[inline(always)]
pub fn request(descriptor: &Descriptor, done: u64, length: u16) -> Request {
    let &Descriptor { opcode, atomic_op, datatype, notification, key, offset, .. } = descriptor;
    let flags = descriptor.flags & (Flags::NOTIFY | Flags::INDEXED);
    let flags = RequestFlags::from_bits_retain(flags.bits());
    // An offset that overflows must stay out of bounds.
    let offset = offset.saturating_add(done);
    Request { opcode, flags, atomic_op, datatype, length, notification, key, offset }
}

/// A request, taken apart.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub header: Request,
    pub action: Action,
    pub indexing: Option<Indexing>,
    /// The operation's bytes from this request's first on.
    pub extent: u64,
    pub payload: &'a [u8],
    /// Its size in the frame.
    pub bytes: usize,
}

impl<'a> Record<'a> {
    /// A put may be streamed if the platform `streams`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn parse(frame: &'a [u8], streams: bool) -> Option<Self> {
        let (header, mut rest) = Request::read_from_prefix(frame).ok()?;
        let length = u64::from(header.length);
        let action =
            Action::decode(header.opcode, header.atomic_op, header.datatype, length).ok()?;
        let mut extent = length;
        if header.flags.contains(RequestFlags::PARTIAL) {
            let beyond;
            (beyond, rest) = u64::read_from_prefix(rest).ok()?;
            extent = extent.saturating_add(beyond);
        }
        let (mut indexing, mut payload_bytes) = (None, length as usize * action.sends());
        if header.flags.contains(RequestFlags::INDEXED) {
            let it = indexing.insert(Indexing::new(action, header.datatype, length).ok()?);
            payload_bytes = (length as usize >> it.width_log2) * it.stride();
        } else if streams && action == Action::Put && header.flags.contains(RequestFlags::STREAMED)
        {
            payload_bytes = 0;
        }
        let payload = &rest.get(..padded(payload_bytes))?[..payload_bytes];
        let bytes = frame.len() - rest.len() + padded(payload_bytes);
        Some(Self { header, action, indexing, extent, payload, bytes })
    }

    /// How much of its payload is for the first `length` bytes at the target.
    pub fn payload_for(&self, length: u16) -> usize {
        let length = usize::from(length);
        self.indexing
            .map_or(length * self.action.sends(), |it| (length >> it.width_log2) * it.stride())
    }
}

#[inline(always)]
pub fn write_header(
    room: &mut [u8],
    kind: ResponseKind,
    status: Status,
    sequence: Sequence,
    length: u16,
) {
    let header = Response { kind: kind as u8, status: status as u8, length, sequence };
    room[..RESPONSE].copy_from_slice(header.as_bytes());
}

/// Completes the response in `room`, whose `length` bytes of payload are in place, and returns its
/// size.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn seal(
    room: &mut [u8],
    kind: ResponseKind,
    status: Status,
    sequence: Sequence,
    length: u16,
) -> usize {
    write_header(room, kind, status, sequence, length);
    let end = RESPONSE + usize::from(length);
    if end != padded(end) {
        room[end..padded(end)].fill(0);
    }
    padded(end)
}
