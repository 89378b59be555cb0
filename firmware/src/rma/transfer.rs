//! Operations on local memory, which go piece by piece: no piece is longer than a frame can hold,
//! or crosses a segment of the scatter list.
//!
//! No element of an indexed operation may follow one that failed. So its pieces form a chain, which
//! the target breaks off. A flow has one chain at a time, and other pieces wait for each answer.

use core::mem::take;

use ferrule_abi::wire::{Lane, RequestFlags, padded};
use ferrule_abi::{
    ContextId, Descriptor, Flags, HostAddress, Key, MAX_SEGMENTS, Peer, Segment, Status,
};
use zerocopy::IntoBytes;

use super::Rma;
use super::action::Action;
use super::indexed::Indexing;
use super::initiator::Results;
use super::request::{HEADER, request};
use crate::dma::{Span, Stream};
use crate::halt::{Halt, Step};
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort, Outbound};
use crate::queues::Outcome;

/// The most that one poll copies directly for one context.
const DIRECT_PIECE: u64 = 1 << 20;

/// How far a context's current descriptor has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    /// Bytes at the target that have been asked for.
    done: u64,
    /// The rest of the local range being worked on.
    segment: Segment,
    /// Segments that have been started.
    started: u8,
    /// How many of those are known to be mapped.
    mapped: u8,
    /// Segments of the scatter list that have been checked, and their bytes.
    checked: u8,
    checked_bytes: u64,
    /// How an earlier piece failed, and at which element.
    failure: Status,
    failed_at: u64,
    /// The peer whose flow has its chain.
    chained_to: Option<Peer>,
}

impl Transfer {
    pub fn has_begun(&self) -> bool {
        self.done != 0
    }

    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn fail(&mut self, status: Status, element: u64) {
        if self.failure == Status::Success {
            (self.failure, self.failed_at) = (status, element);
        }
    }
}

/// How an operation's local memory relates to its bytes at the target. Both count in units: bytes,
/// or the elements of an indexed operation.
#[derive(Clone, Copy)]
struct Plan {
    action: Action,
    indexing: Option<Indexing>,
    unit_log2: u8,
    /// The local bytes of a unit, and how many of those travel to the target.
    stride: usize,
    sent: usize,
}

impl Plan {
    fn of(descriptor: &Descriptor) -> Result<Self, Status> {
        let &Descriptor { opcode, atomic_op, datatype, length, flags, .. } = descriptor;
        let action = Action::decode(opcode, atomic_op, datatype, length)?;
        let indexing =
            flags.contains(Flags::INDEXED).then(|| Indexing::new(action, datatype, length));
        let indexing = indexing.transpose()?;
        let (unit_log2, sent) =
            indexing.map_or((0, action.sends()), |it| (it.width_log2, it.stride()));
        Ok(Self { action, indexing, unit_log2, stride: sent.max(1), sent })
    }

    /// The local bytes for `length` at the target.
    fn local_bytes(self, length: u64) -> u64 {
        (length >> self.unit_log2).saturating_mul(self.stride as u64)
    }

    /// The index of the element after `done` bytes, where that means something.
    fn element(self, done: u64) -> u64 {
        self.indexing.map_or(0, |_| done >> self.unit_log2)
    }

    /// Results are packed from the start, over arguments that have already been read.
    fn destination(self, local: Span, done: u64) -> HostAddress {
        local.start + done.wrapping_sub(self.local_bytes(done))
    }
}

impl<P: Platform> Rma<P> {
    /// Moves a descriptor that is not inline on by one piece, or by two that share a frame.
    #[inline(never)]
    pub(super) fn transfer(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<Step, Halt> {
        let (plan, mut transfer) = (Plan::of(descriptor)?, self.of(id).transfer);
        let mut is_first = true;
        let mut step = loop {
            let step = self.advance(host, id, descriptor, plan, &mut transfer, out);
            let goes_on = matches!(step, Ok(Step::Yielded) | Err(Halt::Memory));
            if !(out.expect_more(descriptor.peer, goes_on) && step.is_ok() && take(&mut is_first)) {
                break step;
            }
        };
        if let Err(Halt::Failed(status)) = step {
            transfer.fail(status, plan.element(transfer.done));
            let failure = Outcome::of(descriptor, transfer.failure);
            let failure = Outcome { value: [transfer.failed_at, 0], ..failure };
            // Earlier pieces may still be using the local memory that a completion hands back.
            step = self.report_in_order(host, id, failure).map(|()| Step::Consumed);
        }
        if matches!(step, Ok(Step::Consumed)) {
            host.memory.forget(Stream::Payload(id));
            transfer = Transfer::default();
        }
        self.of(id).transfer = transfer;
        step
    }

    fn advance(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        plan: Plan,
        transfer: &mut Transfer,
        out: &mut Out<P>,
    ) -> Result<Step, Halt> {
        if transfer.failure != Status::Success {
            return Err(transfer.failure.into());
        }
        host.peers
            .check_present(descriptor.peer)
            .map_err(|status| if transfer.has_begun() { Status::PeerLost } else { status })?;
        let local = Self::local_range(host, id, descriptor, plan, transfer)?;
        if plan.sent == 0 && transfer.mapped != transfer.started {
            host.memory.check_mapped(Stream::Payload(id), transfer.segment.key, local.start)?;
            transfer.mapped = transfer.started;
        }

        let Plan { action, indexing, .. } = plan;
        let is_copy = !matches!(action, Action::Atomic { .. });
        let window = match is_copy || (indexing.is_some() && action.suits_any_nic(descriptor)) {
            true => self.reachable(host, descriptor, out)?,
            false => None,
        };
        let (units, result) = match (&window, indexing) {
            (None, _) => {
                (self.send_piece(host, (id, descriptor), plan, transfer, local, out)?, Ok(()))
            }
            (Some(window), None) => {
                let piece = Span { length: local.length.min(DIRECT_PIECE), ..local };
                Self::copy_directly(host, descriptor, action, window, transfer.done, piece)?;
                (piece.length as usize, Ok(()))
            }
            (Some(window), Some(indexing)) => {
                let results = plan.destination(local, transfer.done);
                self.apply_entries(
                    host,
                    (id, descriptor),
                    (action, indexing, window),
                    local,
                    results,
                )
            }
        };

        transfer.segment.offset += (units * plan.stride) as u64;
        transfer.segment.length -= (units * plan.stride) as u64;
        transfer.done += (units << plan.unit_log2) as u64;
        result?;
        if transfer.done < descriptor.length {
            host.memory.bus().spend(Effort::Descriptor);
            host.advanced = true;
            return Ok(Step::Yielded);
        }
        if window.is_some() {
            if indexing.is_none() {
                host.counters.direct_operations += 1;
            }
            host.report(id, &Outcome::of(descriptor, Status::Success));
        }
        Ok(Step::Consumed)
    }

    /// The rest of the current local range. Its key is checked each time, as it may be revoked.
    fn local_range(
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        plan: Plan,
        transfer: &mut Transfer,
    ) -> Result<Span, Halt> {
        if descriptor.segments != 0 {
            Self::check_list(host, id, descriptor, plan, transfer)?;
        }
        if descriptor.length == 0 {
            return Ok(Span::default());
        }
        while transfer.segment.length == 0 {
            transfer.segment = if descriptor.segments == 0 {
                let [key, offset] = descriptor.local;
                Segment { key: Key(key), offset, length: plan.local_bytes(descriptor.length) }
            } else {
                Self::segment(host, id, descriptor, transfer.started)?
            };
            transfer.started += 1;
        }
        let start = Self::resolve(host, id, transfer.segment, plan.action.returns())?;
        // The host may have changed the list since it was checked.
        let rest = plan.local_bytes(descriptor.length - transfer.done);
        Ok(Span { start, length: transfer.segment.length.min(rest) })
    }

    /// Checks a whole scatter list before any of it is used, so that a bad one changes nothing.
    fn check_list(
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        plan: Plan,
        transfer: &mut Transfer,
    ) -> Result<(), Halt> {
        if usize::from(descriptor.segments) > MAX_SEGMENTS
            || plan.indexing.is_some()
            || matches!(plan.action, Action::Atomic { .. })
        {
            return Err(Status::BadDescriptor.into());
        }
        while transfer.checked < descriptor.segments {
            // Kept, so that a rerun that waits for the region does not read the list again.
            if transfer.segment.length == 0 {
                transfer.segment = Self::segment(host, id, descriptor, transfer.checked)?;
            }
            // An empty one names no memory. It is not kept either, so waiting for its region could
            // push the list's own out of the tables on every rerun.
            if transfer.segment.length != 0 {
                Self::resolve(host, id, transfer.segment, plan.action.returns())?;
            }
            let length = take(&mut transfer.segment).length;
            transfer.checked_bytes = transfer.checked_bytes.saturating_add(length);
            transfer.checked += 1;
        }
        if transfer.checked_bytes != descriptor.length {
            return Err(Status::BadDescriptor.into());
        }
        Ok(())
    }

    fn segment(
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        index: u8,
    ) -> Result<Segment, Halt> {
        const BYTES: u64 = size_of::<Segment>() as u64;
        if index >= descriptor.segments {
            return Err(Status::BadDescriptor.into());
        }
        let [key, offset] = descriptor.local;
        let length = u64::from(descriptor.segments) * BYTES;
        let list = Self::resolve(host, id, Segment { key: Key(key), offset, length }, false)?;
        let mut segment = Segment::default();
        let at = list + u64::from(index) * BYTES;
        host.memory.read(Stream::Payload(id), at, segment.as_mut_bytes())?;
        Ok(segment)
    }

    fn resolve(
        host: &mut Host<P>,
        id: ContextId,
        segment: Segment,
        writes: bool,
    ) -> Result<HostAddress, Halt> {
        host.regions.local(&mut host.memory, host.queues[id].domain, segment, writes)
    }

    /// How a piece of an indexed operation joins the others, if it may go yet.
    fn link(
        &mut self,
        id: ContextId,
        peer: Peer,
        transfer: &Transfer,
    ) -> Result<RequestFlags, Halt> {
        if transfer.chained_to.is_some() {
            return Ok(RequestFlags::FOLLOWS);
        }
        if transfer.has_begun() && self.of(id).entries != 0 {
            return Err(Halt::Room);
        }
        let owner = self.flows[ByPeer(peer)].chain;
        let is_taken = self.of(owner).transfer.chained_to == Some(peer);
        Ok(if is_taken { RequestFlags::empty() } else { RequestFlags::LEADS })
    }

    /// Sends one request for the start of `local`, and returns its units.
    fn send_piece(
        &mut self,
        host: &mut Host<P>,
        (id, descriptor): (ContextId, &Descriptor),
        plan: Plan,
        transfer: &mut Transfer,
        local: Span,
        out: &mut Out<P>,
    ) -> Result<usize, Halt> {
        self.check_entry(host, id)?;
        let (peer, done, stream) = (descriptor.peer, transfer.done, Stream::Payload(id));
        let is_answered = plan.action.returns();
        let most = match Out::<P>::HAS_TRAINS && is_answered && plan.sent != 0 {
            true => out.max_payload(peer),
            false => out.lane_payload(peer, Lane::Request),
        };
        // A soft core takes 34 cycles to divide.
        let units_in = |bytes: usize| if plan.stride < 2 { bytes } else { bytes / plan.stride };
        let most = units_in(most) * plan.stride;
        let long = match Out::<P>::STREAMS && plan.indexing.is_none() {
            true => Self::start_long(plan.action, peer, local, out)?,
            false => None,
        };
        let is_streamed = long.is_some() && plan.sent != 0;
        let units = long.unwrap_or(units_in(local.length.min(most as u64) as usize));
        let length = (units << plan.unit_log2) as u16;
        let beyond = descriptor.length - done - u64::from(length);
        let mut header = request(descriptor, plan.indexing.map_or(done, |_| 0), length);
        header.flags.set(RequestFlags::PARTIAL, beyond != 0);
        if is_streamed {
            header.flags |= RequestFlags::STREAMED;
        }
        if plan.indexing.is_some() && beyond | done != 0 {
            header.flags |= self.link(id, peer, transfer)?;
        }
        let header_bytes = HEADER + if beyond != 0 { size_of::<u64>() } else { 0 };
        let payload_bytes = if is_streamed { 0 } else { units * plan.sent };

        let record_bytes = header_bytes + padded(payload_bytes);
        let Some(room) = out.request_room(peer, record_bytes, is_answered) else {
            host.counters.link_full += 1;
            return Err(Halt::Room);
        };
        let (head, body) = room.split_at_mut(header_bytes);
        let (payload, padding) = body.split_at_mut(payload_bytes);
        let read = host.memory.read(stream, local.start, payload);
        if payload_bytes != 0 {
            host.memory.expect_pieces(stream, local, most as u64);
        }
        read?;
        padding.fill(0);
        let (fixed, extension) = head.split_at_mut(HEADER);
        fixed.copy_from_slice(header.as_bytes());
        extension.copy_from_slice(&beyond.to_le_bytes()[..extension.len()]);
        out.commit(peer, Lane::Request, record_bytes);

        if header.flags.contains(RequestFlags::LEADS) {
            (self.flows[ByPeer(peer)].chain, transfer.chained_to) = (id, Some(peer));
        }
        if plan.indexing.is_some() {
            host.counters.requests_sent += (units as u64).saturating_sub(1);
        }
        let outcome = Outcome::of(descriptor, Status::Success);
        let results = Results {
            destination: plan.destination(local, done),
            length: length * u16::from(is_answered),
            partial: beyond != 0,
        };
        self.track_requests(
            host,
            id,
            Outcome { value: [plan.element(done), 0], ..outcome },
            results,
            1,
        );
        Ok(units)
    }
}
