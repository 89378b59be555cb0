//! An endpoint's operations, as events of a trace.

use std::ptr::with_exposed_provenance;

use ferrule_abi::wire::padded;
use ferrule_abi::{AtomicOp, Datatype, Descriptor, Features, Flags, Opcode};
use ferrule_trace::{Act, Event, Step};
use zerocopy::IntoBytes;

use super::{Endpoint, Record};
use crate::Rank;
use crate::record::Posting;
use crate::token;

/// The bytes of an indexed operation's entry, for elements of `width`.
pub fn entry_bytes(opcode: Opcode, op: AtomicOp, width: usize) -> usize {
    let operands = if opcode == Opcode::Get { 0 } else { 1 + usize::from(op.compares()) };
    (8 + padded(operands * width)).max(width)
}

impl<T: Record> Endpoint<T> {
    /// Tells the trace that the NIC's `peer` is the endpoint called `name`.
    pub fn note_peer(&mut self, peer: Rank, name: &[u8]) {
        self.tracer.iter_mut().for_each(|tracer| tracer.met(peer, name));
    }

    /// Tells it that the program does not wait for a completion that the front takes, unless that has
    /// [`token::AWAITED`].
    pub fn note_early_reaping(&mut self) {
        self.tracer.iter_mut().for_each(|tracer| tracer.reap_early());
    }

    /// Tells it that the program has seen a completion counter reach `total`.
    #[inline]
    pub fn note_count(&self, counter: u8, total: u64) {
        if let Some(tracer) = &self.tracer {
            tracer.write(Act::Counted, |it| Step { detail: counter.into(), length: total, ..it });
        }
    }

    pub(super) fn introduce(&mut self, name: Option<&[u8]>) {
        let (Some(tracer), identity) = (&mut self.tracer, self.domain.device.identity()) else {
            return;
        };
        name.into_iter().for_each(|name| tracer.go_by(name));
        if !identity.features.contains(Features::MODELLED) {
            tracer.open(identity.peers, self.port.map(|port| port.number));
        }
    }

    /// # Safety
    /// As for `post`.
    pub(super) unsafe fn trace_newest(&mut self) -> Option<Posting> {
        let (mut tracer, descriptor) = (self.tracer.take()?, *self.rings.newest());
        // SAFETY: the caller's promise.
        let elements = |whole| unsafe { self.element_events(&descriptor, whole) };
        let posting = tracer.posting(&descriptor, elements);
        self.tracer = Some(tracer);
        Some(posting)
    }

    /// An event for each element, if `whole` is an indexed operation.
    ///
    /// # Safety
    /// As for `post`.
    unsafe fn element_events(
        &mut self,
        descriptor: &Descriptor,
        whole: Event,
    ) -> Option<Vec<Event>> {
        let &Descriptor { opcode, flags, atomic_op, datatype, token, local, .. } = descriptor;
        let width = Datatype::decode(datatype).filter(|_| flags.contains(Flags::INDEXED))?.width();
        let stride = entry_bytes(Opcode::decode(opcode)?, AtomicOp::decode(atomic_op)?, width);
        let region = self.table.get_mut(token::place(token))?.region();
        if region.is_none() && (local[0] != self.everything.0 || local[0] == 0) {
            return None;
        }
        let count = whole.length as usize / width;
        let event = |index: usize| {
            let (mut event, mut offset) = (whole, 0_u64);
            let at = local[1] as usize + index * stride;
            match region {
                Some(region) => region.memory.read(at, offset.as_mut_bytes()).ok()?,
                // SAFETY: the caller's promise, for the process's own memory.
                None => offset = unsafe { with_exposed_provenance::<u64>(at).read_unaligned() },
            }
            (event.address, event.length) = (whole.address.saturating_add(offset), width as u64);
            let is_last = index + 1 == count;
            (event.notifies, event.awaited) = (whole.notifies && is_last, whole.awaited && is_last);
            Some(event)
        };
        (0..count).map(event).collect()
    }
}
