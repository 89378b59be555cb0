//! Takes a target's responses, and reports the operations that they finish.
//!
//! It never waits for room: results go out as posted writes, and an operation whose completion queue is
//! full moves to its context's backlog. So responses always drain, and two NICs cannot deadlock.

use ferrule_abi::message::Advice;
use ferrule_abi::wire::{Response, ResponseKind, Sequence, padded};
use ferrule_abi::{ADMIN_CONTEXT, ContextId, Flags, Peer, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::in_flight::{Entry, Link};
use super::{Rma, streams};
use crate::dma::Stream;
use crate::halt::{Halt, Served};
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort, Outbound};

impl<P: Platform> Rma<P> {
    /// Advice about messages shares the lane, and goes to `advised`.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn take_responses(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        whole: &[u8],
        out: &mut Out<P>,
        mut advised: impl FnMut(&mut Host<P>, &mut Out<P>, Advice),
    ) -> Served {
        let mut frame = whole;
        if Out::<P>::STREAMS {
            let place = core::mem::take(&mut self.flows[ByPeer(peer)].response);
            frame = whole.get(place.into()..).unwrap_or_default();
        }
        while !frame.is_empty() {
            let rest = match Out::<P>::STREAMS && frame[0] == ResponseKind::Streamed as u8 {
                true => self.take_streamed(host, peer, frame, out),
                false => {
                    Ok(self.take_response(host, peer, frame, |host, it| advised(host, out, it)))
                }
            };
            match rest {
                Ok(Some(rest)) => frame = rest,
                Ok(None) | Err(Halt::Failed(_)) => return Served::Malformed,
                Err(_) => {
                    self.flows[ByPeer(peer)].response = (whole.len() - frame.len()) as u16;
                    return Served::Part;
                }
            }
        }
        Served::Whole
    }

    /// The same as `take_response`, for one whose results may not have come yet.
    #[inline(never)]
    fn take_streamed<'a>(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &'a [u8],
        out: &mut Out<P>,
    ) -> Result<Option<&'a [u8]>, Halt> {
        let Ok((response, rest)) = Response::read_from_prefix(frame) else { return Ok(None) };
        let Some(entry) = self.answered(peer, response.sequence) else { return Ok(None) };
        streams::take_results(host, (peer, entry), response.length, out).map(|()| Some(rest))
    }

    /// Takes the first response of `frame` and returns the rest, unless it breaks the protocol.
    #[inline(always)]
    fn take_response<'a>(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &'a [u8],
        advised: impl FnOnce(&mut Host<P>, Advice),
    ) -> Option<&'a [u8]> {
        let (Response { kind, status, length, sequence }, rest) =
            Response::read_from_prefix(frame).ok()?;
        let (data, rest) = rest.split_at_checked(padded(length.into()))?;
        let (data, kind) = (&data[..length.into()], ResponseKind::decode(kind)?);
        match kind {
            ResponseKind::Data | ResponseKind::Answer => {
                take_results(&mut host.memory, self.answered(peer, sequence)?, data)?;
            }
            ResponseKind::Refusal => take_refusal(self.answered(peer, sequence)?, status, data)?,
            ResponseKind::Advice => advised(host, Advice::decode(status)?),
            ResponseKind::Acknowledgement => {}
            ResponseKind::Streamed => return None,
        }
        if matches!(kind, ResponseKind::Answer | ResponseKind::Acknowledgement) {
            if self.flows[ByPeer(peer)].sent.precedes(sequence) {
                return None;
            }
            self.retire_through(host, peer, sequence);
        }
        Some(rest)
    }

    /// The entry of request `sequence`. Answers come in order.
    #[inline(always)]
    fn answered(&mut self, peer: Peer, sequence: Sequence) -> Option<&mut Entry> {
        let flow = &mut self.flows[ByPeer(peer)];
        let first =
            if flow.answered == Link::NONE { flow.unacknowledged.head } else { flow.answered };
        flow.answered = self.in_flight.find(first, |entry| !entry.sequence.precedes(sequence))?;
        Some(&mut self.in_flight[flow.answered])
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn retire_through(&mut self, host: &mut Host<P>, peer: Peer, sequence: Sequence) {
        loop {
            let flow = &mut self.flows[ByPeer(peer)];
            let link = flow.unacknowledged.head;
            let Some(entry) = self.in_flight.get(link) else { return };
            if sequence.precedes(entry.sequence) {
                return;
            }
            flow.unacknowledged.head = entry.next;
            if flow.answered == link {
                flow.answered = Link::NONE;
            }
            if entry.received != entry.expected {
                self.in_flight[link].outcome.fail(Status::PeerLost);
            }
            self.retire(host, link);
        }
    }

    /// Ends a request that has just left its flow's list.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn retire(&mut self, host: &mut Host<P>, link: Link) {
        host.memory.bus().spend(Effort::Retirement);
        let entry = &self.in_flight[link];
        let id = entry.context;
        if id == ADMIN_CONTEXT {
            return self.in_flight.release(link);
        }
        let (context, outstanding) = (&mut host.queues[id], &mut self.outstanding[usize::from(id)]);
        outstanding.retired = outstanding.retired.wrapping_add(1);
        if entry.partial {
            outstanding.entries -= 1;
            if entry.outcome.status != Status::Success {
                self.pass_on_failure(link);
            }
        } else if !entry.outcome.needs_completion()
            || (entry.more_failures == 0
                && !context.is_backlogged
                && context.has_room(id, host.memory.bus()))
        {
            outstanding.entries -= 1;
            context.report(&mut host.memory, &mut host.counters, &entry.outcome);
        } else {
            host.counters.completion_queue_full += 1;
            context.is_backlogged = true;
            return self.in_flight.append(&mut outstanding.backlog, link);
        }
        self.in_flight.release(link);
    }

    /// Hands a piece's failure to the next piece of its operation, sent or not.
    #[cold]
    fn pass_on_failure(&mut self, link: Link) {
        let failed = self.in_flight[link];
        let (status, index) = (failed.outcome.status, failed.outcome.value[0]);
        match self.in_flight.find(failed.next, |entry| entry.context == failed.context) {
            Some(next) => {
                let outcome = &mut self.in_flight[next].outcome;
                (outcome.status, outcome.value[0]) = (status, index);
            }
            None => self.of(failed.context).transfer.fail(status, index),
        }
    }

    #[inline(never)]
    pub fn drain_backlog(&mut self, host: &mut Host<P>, id: ContextId) {
        let (context, outstanding) = (&mut host.queues[id], &mut self.outstanding[usize::from(id)]);
        while context.has_room(id, host.memory.bus())
            && let Some(entry) = self.in_flight.get(outstanding.backlog.head)
        {
            context.report(&mut host.memory, &mut host.counters, &entry.outcome);
            host.advanced = true;
            if entry.more_failures != 0 {
                self.in_flight[outstanding.backlog.head].more_failures -= 1;
            } else if let Some(link) = self.in_flight.pop(&mut outstanding.backlog) {
                outstanding.entries -= 1;
                self.in_flight.release(link);
            }
        }
        context.is_backlogged = !outstanding.backlog.is_empty();
    }

    /// Fails all that is in flight to a peer that is gone.
    #[cold]
    pub fn lose(&mut self, host: &mut Host<P>, peer: Peer) {
        let flow = &mut self.flows[ByPeer(peer)];
        flow.answered = Link::NONE;
        let mut lost = core::mem::take(&mut flow.unacknowledged);
        while let Some(link) = self.in_flight.pop(&mut lost) {
            let entry = &mut self.in_flight[link];
            entry.outcome.fail(Status::PeerLost);
            entry.more_failures = entry.repeats;
            self.retire(host, link);
        }
        host.memory.forget(Stream::Requests(peer));
        host.memory.settle();
    }
}

#[inline(always)]
fn take_results(memory: &mut impl Memory, entry: &mut Entry, data: &[u8]) -> Option<()> {
    let offset = entry.received;
    entry.received = offset.checked_add(data.len() as u16).filter(|&all| all <= entry.expected)?;
    if entry.outcome.flags.contains(Flags::INLINE) {
        match <[u8; 8]>::try_from(data) {
            Ok(word) if offset == 0 => entry.outcome.value[0] = u64::from_le_bytes(word),
            _ => entry.outcome.value.as_mut_bytes()[offset.into()..][..data.len()]
                .copy_from_slice(data),
        }
    } else if entry.outcome.status == Status::Success {
        memory.write(entry.destination + offset.into(), data);
    }
    Some(())
}

/// `applied` counts the elements of an indexed request that came before the one that failed.
#[cold]
fn take_refusal(entry: &mut Entry, status: u8, applied: &[u8]) -> Option<()> {
    if entry.outcome.status != Status::Success {
        entry.more_failures = entry.repeats.min(entry.more_failures + 1);
    } else if let Ok(applied) = u64::read_from_bytes(applied) {
        entry.outcome.value[0] = entry.outcome.value[0].wrapping_add(applied);
    }
    entry.outcome.fail(Status::decode(status).filter(|&status| status != Status::Success)?);
    Some(())
}
