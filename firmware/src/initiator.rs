//! Takes descriptors from a work queue, in order, and starts their operations.

use ferrule_abi::wire::{Lane, Request, RequestFlags, padded};
use ferrule_abi::{
    COMPLETION_COUNTERS, ContextId, Descriptor, Flags, HostAddress, INLINE_BYTES, Opcode, Presence,
    Status,
};
use zerocopy::IntoBytes;

use crate::action::Action;
use crate::halt::Halt;
use crate::in_flight::{Entry, Link, Outcome};
use crate::memory::Memory;
use crate::nic::{Core, Out};
use crate::platform::{Bus, Effort, Outbound, Platform};
use crate::shortcut::Scout;

/// How far a descriptor has come when nothing halted it.
pub enum Step {
    /// The work queue is done with it.
    Consumed,
    /// It is long, and the others get their turn before it goes on.
    Yielded,
}

impl<P: Platform> Core<P> {
    #[inline(always)]
    pub fn serve_context(&mut self, id: ContextId, out: &mut Out<P>) {
        let context = &self.contexts[usize::from(id)];
        let waiting = context.waiting(id, self.memory.bus());
        if !context.backlog.is_empty() {
            self.drain_backlog(id);
        }
        if waiting != 0 {
            self.start_operations(id, waiting, out);
        }
    }

    #[inline(never)]
    fn start_operations(&mut self, id: ContextId, waiting: u32, out: &mut Out<P>) {
        let burst = waiting.min(self.capacities.burst);
        let mut scout = Scout::new(burst);
        for started in 0..burst {
            let context = &mut self.contexts[usize::from(id)];
            let descriptor = match context.held {
                Some(held) => {
                    context.held = None;
                    held
                }
                None => match context.fetch(id, &mut self.memory, waiting - started) {
                    Ok(descriptor) => descriptor,
                    // An unreadable descriptor is as good as a malformed one.
                    Err(Halt::Failed(_)) => Descriptor::default(),
                    Err(_) => return,
                },
            };
            match self.start(id, &descriptor, &mut scout, started, out) {
                Ok(Step::Consumed) => {}
                Err(Halt::Failed(status)) => self.report(id, &Outcome::of(&descriptor, status)),
                stopped => return self.hold(id, descriptor, stopped.err()),
            }
            self.memory.bus().spend(Effort::Descriptor);
            self.contexts[usize::from(id)].consume();
            self.counters.descriptors += 1;
            self.advanced = true;
        }
    }

    #[inline(always)]
    fn hold(&mut self, id: ContextId, descriptor: Descriptor, halt: Option<Halt>) {
        let context = &mut self.contexts[usize::from(id)];
        context.held = Some(descriptor);
        if halt == Some(Halt::Room) {
            context.forget_reads(id, &mut self.memory);
        }
    }

    /// Reports an operation that never went in flight, for which `start` found room.
    #[inline(always)]
    pub fn report(&mut self, id: ContextId, outcome: &Outcome) {
        self.contexts[usize::from(id)].report(&mut self.memory, &mut self.counters, outcome);
    }

    #[inline(always)]
    fn start(
        &mut self,
        id: ContextId,
        descriptor: &Descriptor,
        scout: &mut Scout,
        started: u32,
        out: &mut Out<P>,
    ) -> Result<Step, Halt> {
        let context = &mut self.contexts[usize::from(id)];
        if !context.backlog.is_empty() || !context.has_room(id, self.memory.bus()) {
            self.counters.completion_queue_full += 1;
            return Err(Halt::Room);
        }
        // Most operations are inline, with no option that needs a closer look.
        if descriptor.flags.difference(Flags::SIGNAL | Flags::NOTIFY) != Flags::INLINE {
            let copy = *descriptor;
            if let Some(step) = self.start_unusual(id, &copy, out)? {
                return Ok(step);
            }
        }

        let &Descriptor { opcode, atomic_op, datatype, length, peer, .. } = descriptor;
        let action = Action::decode(opcode, atomic_op, datatype, length)?;
        if length > INLINE_BYTES as u64
            || length as usize * action.sends() > INLINE_BYTES
            || descriptor.segments != 0
        {
            return Err(Status::BadDescriptor.into());
        }
        let flow = self.flows.get(peer as usize).ok_or(Status::BadPeer)?;
        if flow.presence != Presence::Present {
            return Err(Status::Unreachable.into());
        }
        if let Some(region) = self.shortcut(descriptor, action, out) {
            self.look_ahead(id, scout, started, out);
            self.apply_inline(id, descriptor, action, &region)?;
        } else {
            self.send_inline(id, descriptor, action, out)?;
        }
        Ok(Step::Consumed)
    }

    /// Deals with a descriptor's rarer options. Returns `None` if an inline operation is left.
    #[inline(never)]
    fn start_unusual(
        &mut self,
        id: ContextId,
        descriptor: &Descriptor,
        out: &mut Out<P>,
    ) -> Result<Option<Step>, Halt> {
        let flags = descriptor.flags;
        if !Flags::all().contains(flags)
            || (flags.contains(Flags::COUNT)
                && usize::from(descriptor.counter) >= COMPLETION_COUNTERS)
        {
            return Err(Status::BadDescriptor.into());
        }
        let opcode = Opcode::decode(descriptor.opcode);
        let context = &self.contexts[usize::from(id)];
        if (flags.contains(Flags::FENCE) || opcode == Some(Opcode::FlushAll))
            && context.entries != 0
            && !context.transfer.has_begun()
        {
            return Err(Halt::Room);
        }
        match opcode {
            _ if flags.contains(Flags::INLINE) => return Ok(None),
            Some(Opcode::FlushAll) => self.report(id, &Outcome::of(descriptor, Status::Success)),
            Some(Opcode::Flush) => self.flush(id, descriptor)?,
            _ => return self.transfer(id, descriptor, out).map(Some),
        }
        Ok(Some(Step::Consumed))
    }

    fn flush(&mut self, id: ContextId, descriptor: &Descriptor) -> Result<(), Halt> {
        let flow = self.flows.get(descriptor.peer as usize).ok_or(Status::BadPeer)?;
        if flow.presence != Presence::Present {
            return Err(Status::Unreachable.into());
        }
        self.report_in_order(id, descriptor, Status::Success)
    }

    /// Reports an operation that sends nothing more, once the requests before it are over.
    pub fn report_in_order(
        &mut self,
        id: ContextId,
        descriptor: &Descriptor,
        status: Status,
    ) -> Result<(), Halt> {
        let outcome = Outcome::of(descriptor, status);
        if self
            .flows
            .get(descriptor.peer as usize)
            .is_none_or(|flow| flow.unacknowledged.is_empty())
        {
            self.report(id, &outcome);
        } else {
            self.check_entry(id)?;
            self.track(id, outcome, Results::default(), false);
        }
        Ok(())
    }

    #[inline(always)]
    fn send_inline(
        &mut self,
        id: ContextId,
        descriptor: &Descriptor,
        action: Action,
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        const HEADER: usize = size_of::<Request>();
        self.check_entry(id)?;
        let (peer, length) = (descriptor.peer, descriptor.length as u16);
        let Some(room) = out.room(peer, Lane::Request, HEADER + INLINE_BYTES) else {
            self.counters.link_full += 1;
            return Err(Halt::Room);
        };
        room[..HEADER].copy_from_slice(request(descriptor, 0, length).as_bytes());
        room[HEADER..].copy_from_slice(descriptor.local.as_bytes());
        out.commit(peer, Lane::Request, HEADER + padded(usize::from(length) * action.sends()));
        let results =
            Results { length: length * u16::from(action.returns()), ..Results::default() };
        self.track_request(id, Outcome::of(descriptor, Status::Success), results, false);
        Ok(())
    }

    /// Checks that the context may take an entry. It gets at most half of what the others have
    /// left, so one whose host stops polling cannot stop the rest.
    #[inline(always)]
    pub fn check_entry(&mut self, id: ContextId) -> Result<(), Halt> {
        if self.contexts[usize::from(id)].entries < self.in_flight.available() {
            return Ok(());
        }
        self.counters.in_flight_full += 1;
        Err(Halt::Room)
    }

    /// Remembers the request that was just committed.
    #[inline(always)]
    pub fn track_request(
        &mut self,
        id: ContextId,
        outcome: Outcome,
        results: Results,
        partial: bool,
    ) {
        let flow = &mut self.flows[outcome.peer as usize];
        flow.sent = flow.sent.next();
        self.counters.requests_sent += 1;
        self.track(id, outcome, results, partial);
    }

    #[inline(always)]
    fn track(&mut self, id: ContextId, outcome: Outcome, results: Results, partial: bool) {
        let flow = &mut self.flows[outcome.peer as usize];
        let entry = Entry {
            outcome,
            destination: results.destination,
            sequence: flow.sent,
            next: Link::NONE,
            context: id,
            expected: results.length,
            received: 0,
            partial,
        };
        self.in_flight.insert(&mut flow.unacknowledged, entry);
        self.contexts[usize::from(id)].entries += 1;
    }
}

/// What a request brings back.
#[derive(Clone, Copy, Default)]
pub struct Results {
    pub destination: HostAddress,
    pub length: u16,
}

/// The header that asks for `length` bytes of an operation, after the first `done`.
#[inline(always)]
pub fn request(descriptor: &Descriptor, done: u64, length: u16) -> Request {
    let &Descriptor { opcode, atomic_op, datatype, notification, key, offset, .. } = descriptor;
    let flags = RequestFlags::from_bits_retain((descriptor.flags & Flags::NOTIFY).bits());
    // An offset that overflows must stay out of bounds.
    let offset = offset.saturating_add(done);
    Request { opcode, flags, atomic_op, datatype, length, notification, key, offset }
}
