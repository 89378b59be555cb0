//! Pieces of a message whose payload takes its lane's stream, and whose record only says how long
//! they are. The stream has its copy before the record leaves, so nothing else differs.

use ferrule_abi::message::{Bulk, BulkKind, Message, MessageKind};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Flags, Peer, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::framing::{MALFORMED, emit_record};
use super::records::Operation;
use super::transaction::Transaction;
use crate::dma::Span;
use crate::halt::Halt;
use crate::host::{Out, Platform};
use crate::memory::Memory;
use crate::platform::Outbound;

/// The payload of a record that continues a message.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    /// The lane whose stream has it, if it is not in `framed`.
    stream: Option<(Peer, Lane)>,
    framed: &'a [u8],
    pub bytes: u64,
}

impl<'a> Piece<'a> {
    #[inline(always)]
    pub fn new(stream: Option<(Peer, Lane)>, framed: &'a [u8]) -> Result<Self, Halt> {
        let bytes = match stream {
            Some(_) => u32::try_from(u64::read_from_bytes(framed).or(Err(MALFORMED))?),
            None => Ok(framed.len() as u32),
        };
        Ok(Self { stream, framed, bytes: bytes.or(Err(MALFORMED))?.into() })
    }
}

/// The header of a piece that is streamed.
pub fn streamed_data(data: Bulk) -> Bulk {
    Bulk { kind: BulkKind::Streamed as u8, bytes: size_of::<u64>() as u32, ..data }
}

pub fn streamed_more(more: Message) -> Message {
    Message { kind: MessageKind::Streamed as u8, bytes: size_of::<u64>() as u32, ..more }
}

impl<P: Platform> Transaction<'_, P> {
    /// Streams the next bytes of a send, of which `total` are to go. Returns how many, unless they
    /// must go in a frame.
    #[inline(always)]
    pub fn stream_piece<H: IntoBytes + Immutable>(
        &mut self,
        (send, total): (&Operation, u64),
        (peer, lane): (Peer, Lane),
        header: impl FnOnce(u64) -> H,
        out: &mut impl Outbound,
    ) -> Result<Option<u64>, Halt> {
        let (done, length) = (send.detail.done, total - send.detail.done);
        if Out::<P>::STREAMS
            && out.streams(peer, length)
            && let Ok(start) = self.resolve(&send.head, done, length)
            && let Some(bytes) = out.write_stream(peer, lane, Span { start, length })
        {
            if bytes == 0 {
                return Err(Halt::Room);
            }
            emit_record(out, (peer, lane), header(bytes), &bytes)?;
            self.port.moves = self.port.moves.wrapping_add(1);
            return Ok(Some(bytes));
        }
        Ok(None)
    }

    /// As [`place`](Self::place). It changes nothing but the receive's memory until all has come.
    #[inline(always)]
    pub fn place_piece(
        &mut self,
        receive: &mut Operation,
        piece: Piece<'_>,
        out: &mut impl Outbound,
    ) -> Result<(), Halt> {
        let Some(lane) = piece.stream.filter(|_| Out::<P>::STREAMS) else {
            return self.place(receive, piece.framed);
        };
        let (head, done) = (&receive.head, receive.detail.done);
        let length = piece.bytes.min(head.length.saturating_sub(done));
        let (to, status) = match length {
            0 => (Span::default(), Status::Success),
            // A message's first record has all that fits a completion.
            _ if head.flags.contains(Flags::INLINE) => return Err(MALFORMED),
            _ => match self.resolve(head, done, length) {
                Ok(start) => (Span { start, length }, Status::Success),
                Err(Halt::Failed(status)) => (Span::default(), status),
                Err(halt) => return Err(halt),
            },
        };
        self.host.read_stream(lane, to, piece.bytes, out)?;
        receive.detail.done += piece.bytes;
        receive.fail(status);
        Ok(())
    }

    /// Stores a piece of an unexpected message, at `offset` in the port's pool.
    #[inline(always)]
    pub fn pool_piece(
        &mut self,
        offset: u64,
        piece: Piece<'_>,
        out: &mut impl Outbound,
    ) -> Result<(), Halt> {
        let start = self.port.pool.start + offset;
        if let Some(lane) = piece.stream.filter(|_| Out::<P>::STREAMS) {
            let to = Span { start, length: piece.bytes };
            return self.host.read_stream(lane, to, piece.bytes, out);
        }
        self.effect(|it| it.host.memory.write(start, piece.framed));
        Ok(())
    }
}
