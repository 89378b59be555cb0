//! Neighbouring descriptors of one kind, which share one decoding and one set of checks.

use ferrule_abi::{ContextId, Descriptor};
use zerocopy::transmute_ref;

/// Descriptors that wait in a work queue, read where they are. There is at least one.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub id: ContextId,
    pub waiting: &'a [Descriptor],
}

/// The first word: the opcode, the flags, the atomic and the peer.
#[inline(always)]
fn kind(descriptor: &Descriptor) -> u64 {
    let &[kind, ..]: &[u64; 8] = transmute_ref!(descriptor);
    kind
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub fn leader(&self) -> Option<&'a Descriptor> {
        self.member(0)
    }

    /// Descriptor `index`, if it is of the first one's kind and has no scatter list.
    #[inline(always)]
    pub fn member(&self, index: usize) -> Option<&'a Descriptor> {
        let next = self.waiting.get(index)?;
        (kind(next) == kind(self.waiting.first()?) && next.segments == 0).then_some(next)
    }
}
