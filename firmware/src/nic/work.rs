//! Takes descriptors from a work queue, in order, and gives each to its unit.

use ferrule_abi::{COMPLETION_COUNTERS, ContextId, Descriptor, Flags, Opcode, Status};

use super::Nic;
use crate::dma::Stream;
use crate::halt::{Halt, Step};
use crate::host::Platform;
use crate::memory::Memory;
use crate::platform::{Bus, Effort, Links, Outbound};
use crate::queues::{Outcome, Run};

impl<P: Platform> Nic<P> {
    #[inline(never)]
    pub(super) fn serve_context(&mut self, id: ContextId) {
        let context = &self.host.queues[id];
        let mut waiting = context.waiting(id, self.host.memory.bus());
        if context.is_backlogged {
            self.rma.drain_backlog(&mut self.host, id);
        }
        let mut burst = waiting.min(self.burst);
        while burst != 0 {
            let run = self.start_in_place(id, burst, waiting);
            if run.is_none() && !self.start_next(id, waiting) {
                return;
            }
            let started = run.unwrap_or(1) as u32;
            self.host.queues[id].consume(started);
            self.host.counters.descriptors += u64::from(started);
            self.host.advanced = true;
            (waiting, burst) = (waiting - started, burst - started);
        }
    }

    /// Starts a run of up to `burst` of the `waiting` descriptors, and returns its length.
    #[inline(always)]
    fn start_in_place(&mut self, id: ContextId, burst: u32, waiting: u32) -> Option<usize> {
        let (context, memory) = (&mut self.host.queues[id], &mut self.host.memory);
        let (first, count) = context.run(burst).filter(|_| P::Memory::LENDS)?;
        if P::Memory::LINGERS
            && waiting == 1
            && let Some(place) = memory.borrow_descriptor(first)
        {
            let started = P::Memory::with_descriptors(place, 1, |lone| {
                self.start_many(id, lone).or_else(|| {
                    // A pager that rests must hear of it, even if it cannot start.
                    (self.host.queues[id].held, self.host.advanced) = (lone.first().copied(), true);
                    None
                })
            });
            self.host.memory.return_descriptor(place);
            return started;
        }
        context.expect_work(id, memory, waiting);
        let (place, count) = memory.find_descriptors(Stream::Descriptors(id), first, count)?;
        let started = P::Memory::with_descriptors(place, count, |run| self.start_many(id, run))?;
        self.host.memory.pass_descriptors(Stream::Descriptors(id), first, started as u32);
        Some(started)
    }

    #[inline(never)]
    fn start_many(&mut self, id: ContextId, waiting: &[Descriptor]) -> Option<usize> {
        self.start_run(Run { id, waiting })
    }

    /// Starts several of the descriptors at once if they are of a common kind, and returns how many.
    #[inline(always)]
    pub(super) fn start_run(&mut self, run: Run<'_>) -> Option<usize> {
        let (host, out, leader) = (&mut self.host, self.links.outbound(), run.leader()?);
        match leader.opcode {
            opcode if opcode < Opcode::Send as u8 => self.rma.start_run(host, run, out),
            opcode if opcode == Opcode::Send as u8 => self.matching.send_run(host, run, out),
            opcode if opcode == Opcode::Receive as u8 => {
                out.expect(leader.peer);
                self.matching.receive_run(host, run)
            }
            _ => None,
        }
    }

    /// Returns whether the work queue is done with its oldest descriptor.
    #[inline(never)]
    fn start_next(&mut self, id: ContextId, waiting: u32) -> bool {
        let context = &mut self.host.queues[id];
        let descriptor = match context.held.take() {
            Some(held) => held,
            None => match context.fetch(id, &mut self.host.memory, waiting) {
                Ok(descriptor) => {
                    // A pager that rests must hear of it, even if it cannot start.
                    self.host.advanced = true;
                    descriptor
                }
                // An unreadable descriptor is as good as a malformed one.
                Err(Halt::Failed(_)) => Descriptor::default(),
                Err(_) => return false,
            },
        };
        let step = self.start(id, &descriptor);
        let host = &mut self.host;
        match step {
            Ok(Step::Consumed) => {}
            Err(Halt::Failed(status)) if host.check_completion_room(id).is_ok() => {
                // A read that it had started would keep its slot for ever.
                host.memory.forget(Stream::Payload(id));
                // A multi-receive that never began has no parts to count.
                let flags = descriptor.flags.difference(Flags::MULTI);
                host.report(id, &Outcome { flags, ..Outcome::of(&descriptor, status) });
            }
            _ => {
                let context = &mut host.queues[id];
                context.held = Some(descriptor);
                if matches!(step, Err(Halt::Room | Halt::Failed(_))) {
                    context.forget_reads(id, &mut host.memory);
                }
                return false;
            }
        }
        host.memory.bus().spend(Effort::Descriptor);
        true
    }

    #[inline(always)]
    fn start(&mut self, id: ContextId, descriptor: &Descriptor) -> Result<Step, Halt> {
        let opcode = Opcode::decode(descriptor.opcode).ok_or(Status::BadDescriptor)?;
        if !(Flags::SIGNAL | Flags::INLINE).contains(descriptor.flags) || opcode == Opcode::FlushAll
        {
            self.check_options(id, descriptor, opcode)?;
        }
        let (host, out) = (&mut self.host, self.links.outbound());
        if opcode.is_for_messages() && opcode != Opcode::Send {
            out.expect(descriptor.peer);
            return self.matching.receive(host, id, descriptor);
        }
        host.peers.fetch(descriptor.peer)?;
        match opcode {
            Opcode::Send => self.matching.send(host, id, descriptor, out),
            _ => self.rma.start(host, id, descriptor, out),
        }
    }

    fn check_options(
        &mut self,
        id: ContextId,
        &Descriptor { flags, counter, .. }: &Descriptor,
        opcode: Opcode,
    ) -> Result<(), Halt> {
        let foreign = match opcode.is_for_messages() {
            true => Flags::NOTIFY | Flags::INDEXED,
            false => Flags::UNTAGGED | Flags::MULTI,
        };
        if flags.intersects(foreign)
            || (flags.contains(Flags::COUNT) && usize::from(counter) >= COMPLETION_COUNTERS)
        {
            return Err(Status::BadDescriptor.into());
        }
        if (flags.contains(Flags::FENCE) || opcode == Opcode::FlushAll) && self.rma.is_fenced(id) {
            return Err(Halt::Room);
        }
        Ok(())
    }
}
