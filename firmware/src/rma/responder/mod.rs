//! Serves a peer's requests, strictly in order, and acknowledges them once the host can see them.
//!
//! A request that must wait stays at the head of its frame. Meanwhile the NIC looks ahead, and
//! announces what the requests behind it will need.

mod runs;

use ferrule_abi::wire::{Lane, Request, RequestFlags, ResponseKind, Sequence, padded};
use ferrule_abi::{Atomic, HostAddress, Peer, Region, Status};
use zerocopy::IntoBytes;

use super::Rma;
use super::action::Action;
use super::flow::{Cursor, Owed};
use super::indexed::Elements;
use super::look_ahead::TURN_BYTES;
use super::request::{RESPONSE, Record, seal};
use super::vectors;
use crate::atomics::Arguments;
use crate::dma::{Span, Stream, WriteCount};
use crate::halt::{Halt, Served};
use crate::host::{Host, Out, Platform};
use crate::memory::{Memory, regions};
use crate::notify::Notification;
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort, Outbound};

/// The writes of an acknowledgement that became due in this pass. Transient words stay until all
/// peers have had their turn, so that one read serves everyone who waits for a word.
const UNSETTLED: WriteCount = WriteCount::MAX;

/// The request being served: whose it is, its number, and its bytes that are done.
pub struct Turn {
    pub peer: Peer,
    pub sequence: Sequence,
    pub done: u16,
    /// Whether its results may stand for the frame's acknowledgement, and whether some have.
    may_acknowledge: bool,
    pub is_acknowledged: bool,
    /// Why a run has stopped, if a read was refused. The bus says so only once.
    failure: Option<Status>,
}

impl<P: Platform> Rma<P> {
    #[inline(always)]
    pub fn serve_requests(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &[u8],
        out: &mut Out<P>,
    ) -> Served {
        let flow = &self.flows[ByPeer(peer)];
        let (mut at, sequence, done) =
            (flow.cursor.request as usize, flow.served.next(), flow.cursor.done);
        let mut turn = Turn {
            peer,
            sequence,
            done,
            may_acknowledge: false,
            is_acknowledged: false,
            failure: None,
        };
        // A frame is mostly one run.
        if P::Memory::DIRECT && at == 0 && done == 0 {
            at = self.serve_run(host, &mut turn, frame, out).unwrap_or(0);
            if at == frame.len() {
                return self.end_frame(host, &turn, Cursor::default(), out);
            }
            host.advanced |= at != 0;
        }
        self.serve_from(host, turn, frame, at, out)
    }

    #[inline(never)]
    fn serve_from(
        &mut self,
        host: &mut Host<P>,
        mut turn: Turn,
        frame: &[u8],
        mut at: usize,
        out: &mut Out<P>,
    ) -> Served {
        let (peer, before, mut prefetched) = (turn.peer, (at, turn.done), 0);
        let pauses = Self::wants_turns(&self.flows[ByPeer(peer)].cursor);
        let end = if pauses { frame.len().min(at + TURN_BYTES) } else { frame.len() };
        let halt = loop {
            let Some(run) = frame.get(at..end).filter(|run| !run.is_empty()) else { break None };
            if turn.done == 0
                && (P::Memory::DIRECT || turn.failure.is_none())
                && let Some(bytes) = self.serve_run(host, &mut turn, run, out)
            {
                at += bytes;
                continue;
            }
            let Some(record) = Record::parse(&frame[at..], Out::<P>::STREAMS) else {
                return Served::Malformed;
            };
            let is_long = Out::<P>::STREAMS && record.is_long();
            if record.action.returns()
                && !is_long
                && usize::from(record.header.length) > out.payload_limit(peer)
            {
                return Served::Malformed;
            }
            prefetched = Self::prefetch(host, frame, at, prefetched.max(at + record.bytes));
            turn.may_acknowledge = P::Memory::DIRECT && at + record.bytes == frame.len();
            let moved = match turn.failure.take_if(|_| !P::Memory::DIRECT) {
                Some(status) => Err(status.into()),
                None if is_long => self.move_long(host, &record, &mut turn, out),
                None => Ok(()),
            };
            let mut result = match moved {
                Ok(()) => self.serve(host, &record, &mut turn, out),
                halted => halted,
            };
            if let Err(Halt::Failed(status)) = result {
                result = self.refuse(host, &record, &turn, status, out);
            }
            if let Err(halt) = result {
                break Some(halt);
            }
            if is_long {
                self.flows[ByPeer(peer)].refusal = Status::Success;
            }
            host.memory.bus().spend(Effort::Request);
            at += record.bytes;
            (turn.sequence, turn.done) = (turn.sequence.next(), 0);
        };

        host.advanced |= (at, turn.done) != before;
        let (flow, stream) = (&mut self.flows[ByPeer(peer)], Stream::Requests(peer));
        flow.served = turn.sequence.previous();
        (flow.cursor.request, flow.cursor.done) = (at as u32, turn.done);
        match halt {
            Some(Halt::Memory) => {
                if host.memory.must_look_again(stream) {
                    flow.cursor = flow.cursor.recalled();
                }
                // The element that waits has its own read. Each later one is announced once.
                flow.cursor.rouse(u32::from(turn.done) + 1);
                Served::Part
            }
            Some(_) => {
                host.memory.forget(stream);
                flow.cursor = flow.cursor.recalled();
                Served::Part
            }
            None if pauses && at < frame.len() => {
                flow.cursor.rouse(0);
                Served::Paused
            }
            None => {
                let next = flow.cursor.in_next_frame();
                self.end_frame(host, &turn, next, out)
            }
        }
    }

    /// Acknowledges a frame whose every request is over, now or once the host can see its writes.
    #[inline(always)]
    fn end_frame(
        &mut self,
        host: &mut Host<P>,
        turn: &Turn,
        next: Cursor,
        out: &mut Out<P>,
    ) -> Served {
        let (peer, served) = (turn.peer, turn.sequence.previous());
        host.memory.end_frame(Stream::Requests(peer));
        let flow = &mut self.flows[ByPeer(peer)];
        (flow.served, flow.cursor) = (served, next);
        // One that is already owed keeps its place, or steady traffic would put it off for ever.
        if !turn.is_acknowledged
            && flow.owed.is_none()
            && !(P::Memory::DIRECT && send_acknowledgement(host, peer, served, out).is_ok())
        {
            flow.owed =
                Some(Owed { sequence: served, writes: UNSETTLED, next: self.owed.replace(peer) });
        }
        Served::Whole
    }

    #[inline(always)]
    fn serve(
        &mut self,
        host: &mut Host<P>,
        record: &Record<'_>,
        turn: &mut Turn,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let Request { key, offset, length, flags, .. } = record.header;
        let (action, stream) = (record.action, Stream::Requests(turn.peer));
        let is_broken = &mut self.flows[ByPeer(turn.peer)].is_chain_broken;
        if flags.contains(RequestFlags::LEADS) {
            *is_broken = false;
        } else if flags.contains(RequestFlags::FOLLOWS) && *is_broken {
            return Err(Status::Cancelled.into());
        }
        let window = &host.regions.open(&mut host.memory, key, Status::RemoteKey)?;
        let (start, notification) = admit(record, window)?;
        let notification = notification.filter(|_| !flags.contains(RequestFlags::PARTIAL));
        if action == Action::Put
            && turn.done != length
            && window.length != 0
            && (record.indexing.is_some() || !flags.contains(RequestFlags::PARTIAL))
            && !host.memory.is_mapped(key)
        {
            host.memory.check_mapped(stream, key, start)?;
        }
        if let (Action::Atomic { atomic, .. }, None) = (action, record.indexing) {
            regions::check_alignment(start, atomic.datatype.alignment())?;
        }

        // Room for the answer comes first, so that no old value is ever lost. If an element must
        // wait, the results so far leave on their own.
        let (before, span) = (turn.done, Span::new(start, length.into()));
        let answer = action.returns() && before != length;
        // With no train to be had, the answer leaves in parts too.
        let (mut end, mut payload) = (length, record.payload);
        if Out::<P>::HAS_TRAINS && answer && usize::from(length) > out.max_payload(turn.peer) {
            end =
                before + (length - before).min(out.lane_payload(turn.peer, Lane::Response) as u16);
            payload = &payload[..record.payload_for(end)];
        }
        let room = if answer {
            response_room(host, turn.peer, (end - before).into(), out)?
        } else {
            &mut []
        };
        let results = room.get_mut(RESPONSE..).unwrap_or_default();
        let memory = &mut host.memory;
        let result = match (action, record.indexing) {
            _ if before == length => Ok(()),
            (_, Some(indexing)) => {
                let elements =
                    Elements { action, indexing, window, base: offset, entries: payload };
                let mut done = usize::from(before >> indexing.width_log2);
                let result = elements.apply((memory, stream), &mut done, results);
                turn.done = (done << indexing.width_log2) as u16;
                result
            }
            (Action::Atomic { atomic, .. }, _) => {
                update_elements(memory, (window, span), atomic, payload, turn, results)
            }
            (Action::Put, _) => {
                memory.write(start, record.payload);
                turn.done = length;
                Ok(())
            }
            (Action::Get, _) => memory
                .read(stream, start + before.into(), &mut results[..(end - before).into()])
                .map(|()| turn.done = end),
        };
        let result = if end == length { result } else { result.and(Err(Halt::Memory)) };
        if answer && turn.done != before {
            turn.is_acknowledged = turn.may_acknowledge && result.is_ok();
            let kind = if turn.is_acknowledged { ResponseKind::Answer } else { ResponseKind::Data };
            let bytes = seal(room, kind, Status::Success, turn.sequence, turn.done - before);
            out.commit(turn.peer, Lane::Response, bytes);
        }
        result?;

        if let Some(notification) = notification {
            host.notifier.deliver(notification, (&mut host.memory, stream), &mut host.queues)?;
        }
        *action.served(&mut host.counters) +=
            record.indexing.map_or(1, |it| length >> it.width_log2) as u64;
        Ok(())
    }

    #[cold]
    fn refuse(
        &mut self,
        host: &mut Host<P>,
        record: &Record<'_>,
        turn: &Turn,
        status: Status,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let applied = record.indexing.map(|it| u64::from(turn.done >> it.width_log2));
        let payload = applied.as_slice().as_bytes();
        let room = response_room(host, turn.peer, payload.len(), out)?;
        room[RESPONSE..].copy_from_slice(payload);
        let bytes = seal(room, ResponseKind::Refusal, status, turn.sequence, payload.len() as u16);
        out.commit(turn.peer, Lane::Response, bytes);
        self.flows[ByPeer(turn.peer)].is_chain_broken |=
            record.header.flags.intersects(RequestFlags::LEADS | RequestFlags::FOLLOWS);
        *record.action.served(&mut host.counters) += applied.unwrap_or(0);
        host.counters.requests_refused += 1;
        Ok(())
    }

    /// Sends the acknowledgements whose writes have reached the host.
    #[inline(never)]
    pub fn acknowledge(&mut self, host: &mut Host<P>, out: &mut Out<P>) {
        let mut next = self.owed.take();
        while let Some(peer) = next
            && let Some(mut owed) = self.flows[ByPeer(peer)].owed.take()
        {
            next = owed.next;
            if owed.writes == UNSETTLED {
                owed.writes = host.memory.settle();
            }
            if host.memory.is_visible(owed.writes)
                && send_acknowledgement(host, peer, owed.sequence, out).is_ok()
            {
                host.advanced = true;
                let served = self.flows[ByPeer(peer)].served;
                if served == owed.sequence {
                    continue;
                }
                (owed.sequence, owed.writes) = (served, host.memory.settle());
            }
            owed.next = self.owed.replace(peer);
            self.flows[ByPeer(peer)].owed = Some(owed);
        }
    }
}

/// Applies an atomic to the elements of `span` that are not done. Their old values fill `results`,
/// as far as that goes.
#[inline(always)]
fn update_elements<M: Memory>(
    memory: &mut M,
    (window, span): (&Region, Span),
    atomic: Atomic,
    arguments: &[u8],
    turn: &mut Turn,
    results: &mut [u8],
) -> Result<(), Halt> {
    let (width, stride) = (atomic.datatype.width(), atomic.arguments());
    if M::DIRECT && window.is_exclusive != 0 && turn.done == 0 && span.length > width as u64 {
        let stream = Stream::Requests(turn.peer);
        turn.done =
            vectors::update_alone((memory, stream), span, atomic, arguments, results)? as u16;
    }
    let mut results = results.chunks_exact_mut(width);
    while let Some(bytes) = arguments.get(usize::from(turn.done) * stride..)
        && let Some(bytes) = bytes.get(..width * stride)
    {
        let element = regions::element(window, span, span.start + turn.done.into());
        let arguments = Arguments::parse(bytes, width);
        let old = memory.update(Stream::Requests(turn.peer), element, atomic, arguments)?;
        match results.next() {
            Some(result) if width == 8 => result.copy_from_slice((old as u64).as_bytes()),
            Some(result) => result.copy_from_slice(&old.as_bytes()[..width]),
            None => {}
        }
        memory.bus().spend(Effort::Element);
        turn.done += width as u16;
    }
    Ok(())
}

#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn response_room<'a, P: Platform>(
    host: &mut Host<P>,
    peer: Peer,
    payload: usize,
    out: &'a mut Out<P>,
) -> Result<&'a mut [u8], Halt> {
    out.room(peer, Lane::Response, RESPONSE + padded(payload)).ok_or_else(|| {
        host.counters.link_full += 1;
        Halt::Room
    })
}

#[inline(always)]
fn send_acknowledgement<P: Platform>(
    host: &mut Host<P>,
    peer: Peer,
    sequence: Sequence,
    out: &mut Out<P>,
) -> Result<(), Halt> {
    let room = response_room(host, peer, 0, out)?;
    let bytes = seal(room, ResponseKind::Acknowledgement, Status::Success, sequence, 0);
    out.commit(peer, Lane::Response, bytes);
    Ok(())
}

/// Checks a request against its window. Returns where it starts, and what it notifies.
#[inline(always)]
pub fn admit(
    record: &Record<'_>,
    window: &Region,
) -> Result<(HostAddress, Option<Notification>), Halt> {
    let Request { offset, flags, notification, .. } = record.header;
    // An indexed operation's elements each have their own bounds.
    let (first, extent) = record.indexing.map_or((offset, record.extent), |_| (0, 0));
    let start = regions::admit(window, record.action.access(), first, extent)?;
    let notification =
        flags.contains(RequestFlags::NOTIFY).then(|| Notification::of(window, notification));
    Ok((start, notification.transpose()?))
}
