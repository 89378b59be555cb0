//! Starts a descriptor's put, get, atomic or flush, and remembers the requests that it sends.

mod runs;

use ferrule_abi::wire::{Lane, padded};
use ferrule_abi::{ContextId, Descriptor, Flags, HostAddress, INLINE_BYTES, Opcode, Status};
use zerocopy::IntoBytes;

use super::Rma;
use super::action::Action;
use super::in_flight::Entry;
use super::request::{HEADER, request};
use crate::halt::{Halt, Step};
use crate::host::{Host, Out, Platform};
use crate::peers::ByPeer;
use crate::platform::Outbound;
use crate::queues::Outcome;

/// What a request brings back, and whether its operation has later requests.
#[derive(Clone, Copy, Default)]
pub struct Results {
    pub destination: HostAddress,
    pub length: u16,
    pub partial: bool,
}

impl<P: Platform> Rma<P> {
    #[inline(never)]
    pub fn start(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<Step, Halt> {
        host.check_completion_room(id)?;
        let success = Outcome::of(descriptor, Status::Success);
        match Opcode::decode(descriptor.opcode) {
            _ if descriptor.flags.contains(Flags::INLINE) => {
                self.start_inline(host, id, descriptor, out)?;
            }
            Some(Opcode::FlushAll) => host.report(id, &success),
            Some(Opcode::Flush) => {
                host.peers.check_present(descriptor.peer)?;
                self.report_in_order(host, id, success)?;
            }
            _ => return self.transfer(host, id, descriptor, out),
        }
        Ok(Step::Consumed)
    }

    #[inline(always)]
    fn start_inline(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let &Descriptor { opcode, atomic_op, datatype, length, peer, .. } = descriptor;
        let action = Action::decode(opcode, atomic_op, datatype, length)?;
        if length > INLINE_BYTES as u64
            || length as usize * action.sends() > INLINE_BYTES
            || descriptor.segments != 0
            || descriptor.flags.contains(Flags::INDEXED)
        {
            return Err(Status::BadDescriptor.into());
        }
        host.peers.check_present(peer)?;
        if action.suits_any_nic(descriptor)
            && let Some(window) = self.reachable(host, descriptor, out)?
        {
            return Self::apply_inline(host, id, descriptor, action, &window);
        }
        self.send_inline(host, id, descriptor, action, out)
    }

    /// Reports an operation that sends nothing more, once the requests before it are over.
    pub(super) fn report_in_order(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        outcome: Outcome,
    ) -> Result<(), Halt> {
        let peer = outcome.peer;
        if !host.peers.is_resident(peer) || self.flows[ByPeer(peer)].unacknowledged.is_empty() {
            host.report(id, &outcome);
        } else {
            self.check_entry(host, id)?;
            self.track_requests(host, id, outcome, Results::default(), 0);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn send_inline(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
        action: Action,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        self.check_entry(host, id)?;
        let (peer, length) = (descriptor.peer, descriptor.length as u16);
        let Some(room) = out.request_room(peer, HEADER + INLINE_BYTES, action.returns()) else {
            host.counters.link_full += 1;
            return Err(Halt::Room);
        };
        room[..HEADER].copy_from_slice(request(descriptor, 0, length).as_bytes());
        room[HEADER..].copy_from_slice(descriptor.local.as_bytes());
        out.commit(peer, Lane::Request, HEADER + padded(usize::from(length) * action.sends()));
        let results =
            Results { length: length * u16::from(action.returns()), ..Results::default() };
        self.track_requests(host, id, Outcome::of(descriptor, Status::Success), results, 1);
        Ok(())
    }

    /// Checks that the context may take an entry. It gets at most half of what the others have
    /// left, so one whose host stops polling cannot stop the rest.
    #[inline(always)]
    pub(super) fn check_entry(&mut self, host: &mut Host<P>, id: ContextId) -> Result<(), Halt> {
        if self.of(id).entries < self.in_flight.available() {
            return Ok(());
        }
        host.counters.in_flight_full += 1;
        Err(Halt::Room)
    }

    /// Remembers the `count` like requests that were just committed, under one entry. With none,
    /// the entry is over when the earlier ones are.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn track_requests(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        outcome: Outcome,
        Results { destination, length, partial }: Results,
        count: u16,
    ) {
        let flow = &mut self.flows[ByPeer(outcome.peer)];
        flow.sent = flow.sent.after(count.into());
        let entry = Entry {
            outcome,
            destination,
            sequence: flow.sent,
            context: id,
            expected: length,
            repeats: count.saturating_sub(1),
            partial,
            ..Entry::default()
        };
        self.in_flight.insert(&mut flow.unacknowledged, entry);
        self.of(id).entries += 1;
        host.counters.requests_sent += u64::from(count);
    }
}
