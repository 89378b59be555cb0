//! What the worker of a shared queue needs of its endpoint. Nothing here blocks.
//!
//! A worker signals all that it posts and makes no blocking call, so no entry is ever set aside.

use ferrule_abi::{Completion as Entry, Flags, Opcode};
use ferrule_core::{Device, Visitor};

use super::reap::is_signalled;
use super::{Completion, Local, Queue, Work};
use crate::memory::Holder;

impl Work<'_> {
    /// Sends it or applies it to a shared window at once, if it can be, and returns its completion's value.
    #[inline(always)]
    pub(crate) fn visit(&self, visitor: &Visitor, device: &Device) -> Option<(u64, u64)> {
        let bytes = match &self.local {
            Local::Inline if self.descriptor.flags.contains(Flags::INLINE) => &[],
            Local::Borrowed(bytes) => *bytes,
            // A window might be revoked meanwhile.
            Local::Registered(Holder::Buffer(it)) if it.0.region().device.is(device) => &[],
            _ => return None,
        };
        if self.descriptor.opcode == Opcode::Send as u8 {
            return visitor.send(&self.descriptor, bytes).then_some((0, 0));
        }
        // SAFETY: the only memory that it names is a buffer which it owns.
        let value = unsafe { visitor.visit(&self.descriptor, bytes) };
        // Word by word: a wider load would wait for the stores to drain.
        value.as_ref().map(|value| (value[0], value[1]))
    }

    /// Its completion, after a visit that gave `value`.
    #[inline(always)]
    pub(crate) fn visited(self, value: (u64, u64)) -> Completion {
        let ferrule_abi::Descriptor { id, peer: rank, length, .. } = self.descriptor;
        let memory = self.local.into_buffer();
        Completion { id, rank, length, value, memory, ..Completion::blank() }
    }
}

impl Local<'_> {
    /// What the completion of work that never reaches a queue hands back.
    #[inline(always)]
    pub(crate) fn into_buffer(self) -> Option<Holder> {
        if let Self::Registered(buffer @ Holder::Buffer(_)) = self { Some(buffer) } else { None }
    }

    /// Itself, or a copy of the bytes that it has borrowed.
    #[inline(always)]
    pub(crate) fn into_owned(self) -> Result<Local<'static>, Box<[u8]>> {
        match self {
            Self::Borrowed(bytes) => Err(bytes.into()),
            Self::Inline => Ok(Local::Inline),
            Self::Wide(compare) => Ok(Local::Wide(compare)),
            Self::Registered(holder) => Ok(Local::Registered(holder)),
        }
    }
}

impl Queue {
    #[inline(always)]
    pub(crate) fn ring_if_unrung(&mut self) {
        if self.core.unrung() != 0 {
            self.ring();
        }
    }

    /// Runs the NIC a few times, or until a completion has come.
    #[inline(always)]
    pub(crate) fn linger(&mut self) {
        for _ in 0..8 {
            if self.core.has_completions(1) {
                return;
            }
            self.ring();
        }
    }

    /// The next completion, with its id as a key. Only a cancel is not signalled, and one that
    /// fails has nothing to cancel: its receive has failed in the same way.
    #[inline(always)]
    pub(crate) fn next_signalled(&mut self) -> Option<Entry> {
        std::iter::from_fn(|| self.core.pop()).find(is_signalled)
    }

    /// The same for all that a failed device has left unfinished.
    pub(crate) fn lost_signalled(&mut self) -> Vec<Entry> {
        self.core.lost_completions().into_iter().filter(is_signalled).collect()
    }
}
