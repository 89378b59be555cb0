//! An endpoint's operations, as events of a trace.

use std::ptr::with_exposed_provenance;

use ferrule_abi::wire::padded;
use ferrule_abi::{AtomicOp, Datatype, Descriptor, Flags, Opcode};
use ferrule_trace::Event;
use zerocopy::IntoBytes;

use super::{Endpoint, Record, token};
use crate::Rank;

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

    /// # Safety
    /// As for `post`.
    pub(super) unsafe fn events_of_newest(&mut self) -> Vec<Event> {
        let descriptor = *self.rings.newest();
        let is_awaited = descriptor.token & token::AWAITED != 0;
        let Some(whole) = self.tracer.as_ref().and_then(|it| it.event(&descriptor, is_awaited))
        else {
            return Vec::new();
        };
        // SAFETY: the caller's promise.
        unsafe { self.element_events(&descriptor, whole) }.unwrap_or_else(|| vec![whole])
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
