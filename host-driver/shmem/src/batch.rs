//! Small operations on one PE that are alike, gathered into an indexed one.

use ferrule_abi::{Descriptor, Opcode};
use ferrule_core::gather::{ELEMENTS, deliver, indexed};
use zerocopy::IntoBytes;

#[derive(Default)]
pub struct Batch {
    /// Its first operation, which is inline.
    leader: Descriptor,
    /// An offset for each element, followed by its operand unless it is a get.
    entries: Vec<u64>,
    /// Where each result goes.
    sinks: Vec<usize>,
    count: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether `next` can be its next element.
    #[inline(always)]
    pub fn takes(&self, next: &Descriptor) -> bool {
        let kind = |it: &Descriptor| (it.opcode, it.atomic_op, it.datatype, it.key);
        self.count.wrapping_sub(1) < ELEMENTS - 1 && kind(&self.leader) == kind(next)
    }

    /// Empties it, for elements like `leader`.
    pub fn begin(&mut self, leader: &Descriptor) {
        self.entries.clear();
        self.sinks.clear();
        (self.leader, self.count) = (*leader, 0);
    }

    /// A result goes to `sink`, which is zero if there is none.
    #[inline(always)]
    pub fn push(&mut self, next: &Descriptor, sink: usize) {
        match next.opcode == Opcode::Get as u8 {
            true => self.entries.push(next.offset),
            false => self.entries.extend_from_slice(&[next.offset, next.local[0]]),
        }
        if sink != 0 {
            self.sinks.push(sink);
        }
        self.count += 1;
    }

    /// Its descriptor, given how one names an address.
    pub fn descriptor(&mut self, local: impl FnOnce(usize) -> [u64; 2]) -> Descriptor {
        let local = local(self.entries.as_mut_ptr().expose_provenance());
        indexed(&self.leader, self.count, local)
    }

    /// Its only operation and that one's sink, if it has no other.
    pub fn lone(&self) -> Option<(Descriptor, usize)> {
        (self.count == 1).then(|| (self.leader, self.sinks.first().copied().unwrap_or(0)))
    }

    /// Hands out the results, which have replaced its entries.
    ///
    /// # Safety
    /// Each sink has room for an element.
    pub unsafe fn scatter(&self) {
        let width = self.leader.length as usize;
        for (&sink, result) in self.sinks.iter().zip(self.entries.as_bytes().chunks_exact(width)) {
            // SAFETY: the caller's promise.
            unsafe { deliver(result, sink) };
        }
    }
}
