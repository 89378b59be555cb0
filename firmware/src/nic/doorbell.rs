//! A descriptor that rides in the doorbell. Its host waits for it, so starting it is all that is done.

use ferrule_abi::{ContextId, Descriptor, Opcode};

use super::Nic;
use crate::host::{Host, Platform};
use crate::memory::Memory;
use crate::platform::{Links, Outbound};
use crate::queues::Run;

/// A host that only posts lone operations gets a whole pass with every this many.
const LONE_PER_PASS: u64 = 32;

const PUT: u8 = Opcode::Put as u8;
const GET: u8 = Opcode::Get as u8;
const ATOMIC: u8 = Opcode::Atomic as u8;
const FETCH: u8 = Opcode::FetchAtomic as u8;
const SEND: u8 = Opcode::Send as u8;
const RECEIVE: u8 = Opcode::Receive as u8;

impl<P: Platform> Nic<P> {
    /// Like [`poll`](Self::poll), for a doorbell of context `id` that carries its `newest` descriptor.
    #[inline(always)]
    pub fn ring(&mut self, id: ContextId, newest: &Descriptor) {
        match newest.opcode {
            SEND => self.ring_for::<SEND>(id, newest),
            RECEIVE => self.ring_for::<RECEIVE>(id, newest),
            FETCH => self.ring_for::<FETCH>(id, newest),
            PUT => self.ring_for::<PUT>(id, newest),
            GET => self.ring_for::<GET>(id, newest),
            ATOMIC => self.ring_for::<ATOMIC>(id, newest),
            _ => self.poll_apart(),
        }
    }

    /// Each opcode has code of its own, which keeps its few values in registers.
    #[inline(never)]
    fn ring_for<const OPCODE: u8>(&mut self, id: ContextId, newest: &Descriptor) {
        if newest.opcode != OPCODE
            || self.start_lone(id, newest).is_none()
            || self.host.counters.descriptors.is_multiple_of(LONE_PER_PASS)
            || self.matching.has_chores()
        {
            self.poll_apart();
        }
    }

    /// Starts `descriptor` as a run of one, if nothing else waits.
    #[inline(always)]
    fn start_lone(&mut self, id: ContextId, descriptor: &Descriptor) -> Option<()> {
        let Host { queues, memory, .. } = &mut self.host;
        queues.get(id).filter(|context| context.has_lone(id, memory.bus()))?;
        self.start_run(Run { id, waiting: core::slice::from_ref(descriptor) })?;
        self.links.outbound().transmit();
        let Host { queues, memory, counters, .. } = &mut self.host;
        let context = &mut queues[id];
        counters.descriptors += 1;
        context.consume(1);
        context.announce(id, memory, counters);
        Some(())
    }

    #[inline(never)]
    fn poll_apart(&mut self) {
        self.poll();
    }
}
