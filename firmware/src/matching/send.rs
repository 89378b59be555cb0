//! Puts messages on their lane, in order for each peer.
//!
//! One that fits a record goes straight from its descriptor. Any other joins its peer's queue, so
//! that the work queue never waits for a receiver that has paused.

use core::mem::offset_of;

use ferrule_abi::message::{Advice, Assurance, EAGER_BYTES, Handle, Message, MessageKind, PORTS};
use ferrule_abi::wire::{Lane, MAX_HEADER, padded};
use ferrule_abi::{
    ContextId, Descriptor, Flags, INLINE_BYTES, Key, Peer, Presence, Segment, Status,
};
use zerocopy::{Immutable, IntoBytes, transmute};

use super::assurance::UNASKED;
use super::blocks::RECORDED;
use super::framing::{emit, emit_record};
use super::receive::operation;
use super::records::{Head, Label, ORPHAN, Operation, Who, kind};
use super::streams::streamed_more;
use super::transaction::{Place, Transaction};
use super::{Correspondent, Matching};
use crate::dma::{Span, Stream};
use crate::halt::{Halt, Step};
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::Outbound;
use crate::queues::Outcome;

const _: () = assert!(size_of::<Message>() <= MAX_HEADER);

#[cfg_attr(not(target_os = "none"), inline(always))]
fn header(kind: MessageKind, head: &Head, immediate: u64, bytes: usize) -> Message {
    let (port, untagged) = (head.class, head.who.is_untagged().into());
    Message {
        kind: kind as u8,
        port,
        untagged,
        queries: 0,
        bytes: bytes as u32,
        length: head.length,
        tag: head.tag,
        immediate,
    }
}

#[cfg_attr(not(target_os = "none"), inline(always))]
fn copy_inline(head: &Head, payload: &mut [u8]) -> Result<(), Halt> {
    let local = head.local;
    match <&mut [u8; 8]>::try_from(&mut *payload) {
        Ok(word) => *word = local[0].to_le_bytes(),
        Err(_) => payload.iter_mut().zip(local.as_bytes()).for_each(|(to, &from)| *to = from),
    }
    Ok(())
}

/// A send's record, before it has a number.
#[inline(always)]
fn sending(descriptor: &Descriptor) -> Operation {
    let who = Who::new(descriptor.peer, descriptor.flags.contains(Flags::UNTAGGED)).outgoing();
    let mut send = operation(descriptor, Label { tag: descriptor.key.0, who });
    (send.head.class, send.detail.immediate) = (descriptor.notification as u8, descriptor.offset);
    send
}

/// The header of a message that is all in one record.
#[inline(always)]
pub fn whole(descriptor: &Descriptor) -> Message {
    let Operation { head, detail, .. } = sending(descriptor);
    header(MessageKind::Eager, &head, detail.immediate, head.length as usize)
}

/// Sends a message whose payload, if it has any, is in its descriptor.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn send_inline(out: &mut impl Outbound, descriptor: &Descriptor) -> Result<(), Halt> {
    const HEADER: usize = size_of::<Message>();
    let &Descriptor { peer, length, local, .. } = descriptor;
    let room = out.room(peer, Lane::Message, HEADER + INLINE_BYTES).ok_or(Halt::Room)?;
    room[..HEADER].copy_from_slice(whole(descriptor).as_bytes());
    room[HEADER..][..8].copy_from_slice(local[0].as_bytes());
    // What is not needed may lie in another cache line.
    if length > 8 {
        room[HEADER + 8..].copy_from_slice(local[1].as_bytes());
    }
    out.commit(peer, Lane::Message, HEADER + padded(length as usize));
    Ok(())
}

fn eager_limit(advice: Advice) -> u64 {
    if advice == Advice::Open { EAGER_BYTES } else { INLINE_BYTES as u64 }
}

impl<P: Platform> Matching<P> {
    #[inline(never)]
    pub fn send(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<Step, Halt> {
        let (port, peer, stream) =
            (self.port_for(host, id, descriptor)?, descriptor.peer, Stream::Payload(id));
        if usize::from(descriptor.notification) >= PORTS {
            return Err(Status::NoPort.into());
        }
        let assurance = Assurance::decode(descriptor.atomic_op).ok_or(Status::BadDescriptor)?;
        let mut send = sending(descriptor);
        send.head.order = assurance as u64;
        if self.must_resume(stream) {
            return self.queue_send(host, stream, port, send);
        }

        if descriptor.flags.contains(Flags::SIGNAL) {
            host.check_completion_room(id)?;
        }
        host.peers.check_present(peer)?;
        let Correspondent { lists, advice, .. } = self.state.peers[ByPeer(peer)];
        if advice == Advice::Closing {
            return Err(Status::Unreachable.into());
        }
        let is_paused = |out: &Out<P>| advice == Advice::Paused || out.is_stalled(peer);
        let must_wait = if lists.queued.first.is_none() {
            let fits = assurance == Assurance::Sent
                && descriptor.length <= eager_limit(advice).min(out.max_payload(peer) as u64);
            match fits.then(|| Self::send_whole(host, id, descriptor, out)) {
                Some(Ok(())) => {
                    host.counters.messages_sent += 1;
                    host.report(id, &Outcome::of(descriptor, Status::Success));
                    return Ok(Step::Consumed);
                }
                Some(Err(Halt::Room)) => !is_paused(out),
                Some(Err(halt)) => return Err(halt),
                None => false,
            }
        } else {
            !is_paused(out) || lists.queued_port != port
        };
        if must_wait {
            host.counters.link_full += 1;
            return Err(Halt::Room);
        }
        let step = self.queue_send(host, stream, port, send)?;
        // Otherwise the next descriptor would wait for the next pass, and get a frame of its own.
        if !Self::IS_JOURNALLED && assurance != Assurance::Sent {
            self.send_queued(host, out);
        }
        Ok(step)
    }

    #[inline(always)]
    fn send_whole(
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let &Descriptor { flags, peer, length, local: [key, offset], .. } = descriptor;
        if flags.contains(Flags::INLINE) || length == 0 {
            return send_inline(out, descriptor);
        }
        let (domain, local) = (host.queues[id].domain, Segment { key: Key(key), offset, length });
        let from = host.regions.local(&mut host.memory, domain, local, false)?;
        emit(out, (peer, Lane::Message), whole(descriptor), length as usize, |payload| {
            host.memory.read(Stream::Payload(id), from, payload)
        })
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        host: &mut Host<P>,
        stream: Stream,
        port: u8,
        mut send: Operation,
    ) -> Result<Step, Halt> {
        let peer = send.head.who.peer();
        host.memory.forget(stream);
        self.transact(host, stream, port, peer, |it| {
            it.check_operation(&send.head)?;
            send.index = it.allocate_operation()?;
            it.save(&send, kind::QUEUED);
            it.port.add_send(send.head.length);
            let queued = it.lists(peer).queued;
            let queued = it.appended(queued, send.index);
            (it.lists(peer).queued, it.lists(peer).queued_port) = (queued, port);
            Ok(())
        })?;
        self.state.update(peer, |to| to.sends += 1);
        self.list_as_sending(peer);
        Ok(Step::Consumed)
    }

    pub(super) fn list_as_sending(&mut self, peer: Peer) {
        let to = &mut self.state.peers[ByPeer(peer)];
        if !core::mem::replace(&mut to.listed, true) {
            to.next_sending = self.state.sending.replace(peer);
        }
        self.state.busy = true;
    }

    /// Sends one record for each peer that has queued sends and room for it.
    pub(super) fn send_queued(&mut self, host: &mut Host<P>, out: &mut Out<P>) {
        let mut next = self.state.sending.take();
        while let Some(peer) = next {
            let (stream, to) = (Stream::Queued(peer), &self.state.peers[ByPeer(peer)]);
            let port = to.lists.queued_port;
            next = to.next_sending;
            if !to.lists.queued.first.is_none()
                && (self.must_resume(stream)
                    || self.state.has_left(host, peer)
                    || out.room(peer, Lane::Message, MAX_HEADER + out.max_payload(peer)).is_some())
            {
                match self.transact(host, stream, port, peer, |it| it.send_next(peer, out)) {
                    Ok(()) => host.advanced = true,
                    Err(Halt::Memory) => {}
                    Err(_) => host.memory.forget(stream),
                }
            } else {
                host.memory.forget(stream);
            }
            if self.state.peers[ByPeer(peer)].owes_farewell {
                self.bid_farewell(peer, out);
            }
            let to = &mut self.state.peers[ByPeer(peer)];
            to.listed = !to.lists.queued.first.is_none() || to.owes_farewell;
            if to.listed {
                to.next_sending = self.state.sending.replace(peer);
            }
        }
    }

    pub fn take_advice(&mut self, host: &mut Host<P>, peer: Peer, advice: Advice) {
        self.state.update(peer, |to| to.advice = advice);
        self.state.busy = true;
        if advice == Advice::Closing {
            self.state.note_loss();
            host.publish_presence(peer, Presence::Left);
        }
    }
}

impl<P: Platform> Transaction<'_, P> {
    fn send_next(&mut self, peer: Peer, out: &mut impl Outbound) -> Result<(), Halt> {
        let queued = self.lists(peer).queued;
        let mut send = self.operation(queued.first)?;
        let (head, immediate, done) = (send.head, send.detail.immediate, send.detail.done);
        let lane = (peer, Lane::Message);
        let mut announced = false;
        if self.is_closed(peer)? {
            send.fail(if head.assurance() == UNASKED {
                Status::PeerLost
            } else {
                Status::Unreachable
            });
        } else if send.detail.status != 0 {
            self.attempt(|_| {
                emit(out, lane, header(MessageKind::Abandoned, &head, 0, 0), 0, |_| Ok(()))
            })?;
        } else if head.assurance() >= Assurance::Flushed as u8 {
            // There is only the query.
        } else if done == 0
            && self.decide(|it| {
                // A send that has lost its memory fails at its receive, and so leaves no silent gap.
                let is_lost = head.flags.contains(ORPHAN)
                    && !head.flags.contains(Flags::INLINE)
                    && head.length != 0
                    && head.local[1] == 0;
                is_lost || head.length > eager_limit(it.state.peers[ByPeer(peer)].advice)
            })?
        {
            announced = true;
        } else {
            // The start of a message may have to wait for memory, and so is never streamed.
            let leads_stream = Out::<P>::STREAMS && done == 0 && out.streams(peer, head.length);
            let rest = if leads_stream { RECORDED as u64 } else { head.length - done };
            let bytes = self.piece_bytes((peer, Lane::Message), rest, out)?;
            let kind = if done == 0 { MessageKind::Eager } else { MessageKind::More };
            let piece = |bytes: usize| Message {
                queries: if done + bytes as u64 == head.length { head.assurance() } else { 0 },
                ..header(kind, &head, immediate, bytes)
            };
            let more = |bytes| streamed_more(piece(bytes as usize));
            let (bytes, status) = match self.stream_piece((&send, done + rest), lane, more, out)? {
                Some(bytes) => (bytes as usize, Status::Success),
                None => {
                    (bytes, self.send_piece(&send, head.length, lane, piece(bytes), bytes, out)?)
                }
            };
            send.fail(status);
            send.detail.done += if status == Status::Success { bytes as u64 } else { 0 };
            // A message that failed half way stays, until its receiver has been told.
            if (1..head.length).contains(&send.detail.done) {
                self.store(self.port.second_line(send.index), send.detail);
                return Ok(());
            }
        }

        let is_sent = send.detail.status == 0;
        let waits = announced || (is_sent && head.is_assured());
        if waits {
            let handle = Handle { record: send.index.0, port: self.number.into() };
            let (kind, immediate) = match announced {
                true => (MessageKind::Announcement, immediate),
                false => (MessageKind::Query, self.state.peers[ByPeer(peer)].pushed.into()),
            };
            // Nothing from here on waits for memory, so this is never run again.
            let lends = Out::<P>::READS_PEERS && announced;
            let sent = match lends.then(|| self.lend(&head, out)).flatten() {
                Some(loan) => {
                    let payload = [transmute!(handle), loan.address.0, loan.ticket];
                    let header = header(kind, &head, immediate, size_of_val(&payload));
                    emit_record(out, lane, header, &payload)
                }
                None => {
                    let header = header(kind, &head, immediate, size_of::<Handle>());
                    emit_record(out, lane, header, &handle)
                }
            };
            if let Err(halt) = sent {
                if announced || head.assurance() != Assurance::Delivered as u8 {
                    return Err(halt);
                }
                self.store(self.port.record(send.index) + offset_of!(Head, order) as u64, UNASKED);
                return Ok(());
            }
        }

        self.lists(peer).queued = self.without(queued, Place::default(), head.next);
        self.effect(|it| {
            it.host.memory.forget(it.stream);
            if is_sent && head.assurance() != Assurance::Flushed as u8 {
                it.host.counters.messages_sent += 1;
            }
            it.host.counters.rendezvous += u64::from(announced);
        });
        if waits {
            send.detail.done = 0;
            self.save(&send, kind::ANNOUNCED);
            return Ok(());
        }
        self.finish(&send)
    }

    /// How much of the `rest` of a payload goes in the next record.
    #[inline(always)]
    pub fn piece_bytes<O: Outbound>(
        &mut self,
        (peer, lane): (Peer, Lane),
        rest: u64,
        out: &O,
    ) -> Result<usize, Halt> {
        let bytes = rest.min(out.lane_payload(peer, lane) as u64) as u32;
        Ok(if O::IS_ADAPTIVE { self.once(|_| Ok(bytes))? } else { bytes } as usize)
    }

    /// Sends the next `bytes` of a send, of which `total` are to go.
    pub fn send_piece<H: IntoBytes + Immutable>(
        &mut self,
        send: &Operation,
        total: u64,
        lane: (Peer, Lane),
        header: H,
        bytes: usize,
        out: &mut impl Outbound,
    ) -> Result<Status, Halt> {
        let (head, done) = (&send.head, send.detail.done);
        let status = self.attempt(|it| {
            if head.flags.contains(Flags::INLINE) || bytes == 0 {
                return emit(out, lane, header, bytes, |payload| copy_inline(head, payload));
            }
            let from = it.resolve(head, done, total - done)?;
            let sent = emit(out, lane, header, bytes, |payload| {
                it.host.memory.read(it.stream, from, payload)
            });
            // A stream that waits for room forgets its reads, and would start them again each pass.
            if sent != Err(Halt::Room) {
                let rest = Span { start: from, length: total - done };
                it.host.memory.expect_pieces(it.stream, rest, bytes as u64);
            }
            sent
        })?;
        self.port.moves = self.port.moves.wrapping_add(1);
        Ok(status)
    }
}
