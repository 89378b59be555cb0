//! Puts and gets whose data takes its lane's stream. Their requests keep their places among the
//! others, and pass the same checks before any byte moves.

use ferrule_abi::wire::{Lane, MAX_PAYLOAD, MAX_STREAMED, RequestFlags, ResponseKind};
use ferrule_abi::{Peer, Status};

use super::Rma;
use super::action::Action;
use super::in_flight::Entry;
use super::request::{RESPONSE, Record, seal, write_header};
use super::responder::{Turn, admit, response_room};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::Outbound;

impl Record<'_> {
    /// Whether it is a streamed put, or a get that no one record could answer.
    #[inline(always)]
    pub fn is_long(&self) -> bool {
        self.indexing.is_none()
            && match self.action {
                Action::Put => self.header.flags.contains(RequestFlags::STREAMED),
                Action::Get => usize::from(self.header.length) > MAX_PAYLOAD,
                Action::Atomic { .. } => false,
            }
    }
}

impl<P: Platform> Rma<P> {
    /// The bytes of a long request for the start of `local`, unless it must be a usual one. A put's
    /// are on the stream by then.
    pub(super) fn start_long(
        action: Action,
        peer: Peer,
        local: Span,
        out: &mut Out<P>,
    ) -> Result<Option<usize>, Halt> {
        let local = Span { length: local.length.min(MAX_STREAMED as u64), ..local };
        let bytes = match action {
            _ if !out.streams(peer, local.length) => None,
            Action::Put => out.write_stream(peer, Lane::Request, local),
            Action::Get => Some(local.length).filter(|&bytes| bytes > MAX_PAYLOAD as u64),
            Action::Atomic { .. } => None,
        };
        if bytes == Some(0) { Err(Halt::Room) } else { Ok(bytes.map(|bytes| bytes as usize)) }
    }

    /// Moves all the data of a [long](Record::is_long) request, and leaves the rest to its usual
    /// handler. A put that has once failed a check has its data dropped, and stays failed.
    #[inline(never)]
    pub(super) fn move_long(
        &mut self,
        host: &mut Host<P>,
        record: &Record<'_>,
        turn: &mut Turn,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let (length, refusal) = (record.header.length, &mut self.flows[ByPeer(turn.peer)].refusal);
        let window = match *refusal {
            Status::Success => {
                host.regions.open(&mut host.memory, record.header.key, Status::RemoteKey)
            }
            status => Err(status.into()),
        };
        let start = window.and_then(|window| admit(record, &window)).map(|(start, _)| start);
        if let Err(Halt::Failed(status)) = start {
            *refusal = status;
        }
        if record.action == Action::Put && turn.done != length {
            let to = start.map(|start| Span::new(start, length.into())).unwrap_or_default();
            host.read_stream((turn.peer, Lane::Request), to, length.into(), out)?;
            turn.done = length;
        }
        let start = start?;
        while turn.done != length {
            let rest = Span::new(start + turn.done.into(), (length - turn.done).into());
            turn.done += answer(host, turn, rest, out)?;
        }
        Ok(())
    }
}

/// Answers a get with the start of `rest`, and returns how much that was.
fn answer<P: Platform>(
    host: &mut Host<P>,
    &Turn { peer, sequence, .. }: &Turn,
    rest: Span,
    out: &mut Out<P>,
) -> Result<u16, Halt> {
    let streams = out.streams(peer, rest.length);
    let (length, bytes) =
        match streams.then(|| out.write_stream(peer, Lane::Response, rest)).flatten() {
            Some(0) => return Err(Halt::Room),
            Some(streamed) => {
                let (room, length) = (response_room(host, peer, 0, out)?, streamed as u16);
                write_header(room, ResponseKind::Streamed, Status::Success, sequence, length);
                (length, RESPONSE)
            }
            None => {
                let length = rest.length.min(out.max_payload(peer) as u64) as u16;
                let room = response_room(host, peer, length.into(), out)?;
                host.memory.read(
                    Stream::Requests(peer),
                    rest.start,
                    &mut room[RESPONSE..][..length.into()],
                )?;
                (length, seal(room, ResponseKind::Data, Status::Success, sequence, length))
            }
        };
    out.commit(peer, Lane::Response, bytes);
    Ok(length)
}

/// Takes `length` bytes of a get's results from the stream.
pub fn take_results<P: Platform>(
    host: &mut Host<P>,
    (peer, entry): (Peer, &mut Entry),
    length: u16,
    out: &mut Out<P>,
) -> Result<(), Halt> {
    let is_asked = usize::from(entry.expected) > MAX_PAYLOAD;
    let all = entry.received.checked_add(length).filter(|&all| is_asked && all <= entry.expected);
    let all = all.ok_or(Status::BadDescriptor)?;
    let room = if entry.outcome.status == Status::Success { length.into() } else { 0 };
    let to = Span::new(entry.destination + entry.received.into(), room);
    host.read_stream((peer, Lane::Response), to, length.into(), out)?;
    entry.received = all;
    Ok(())
}
