//! A context's two rings in host memory.

use core::mem::offset_of;

use ferrule_abi::{Completion, ContextId, ContextLayout, HostAddress};
use zerocopy::transmute;

use crate::memory::Memory;
use crate::platform::Bus;

pub const ENTRY_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Ring {
    base: HostAddress,
    /// Zero while the context is not in use.
    pub depth: u32,
}

impl Ring {
    pub fn new(base: HostAddress, log2: u8) -> Option<Self> {
        (log2 <= ContextLayout::MAX_DEPTH_LOG2 && base.0.is_multiple_of(ENTRY_BYTES))
            .then(|| Self { base, depth: 1 << log2 })
    }

    #[inline(always)]
    pub fn entry(self, count: u32) -> HostAddress {
        self.base + u64::from(count & self.depth.wrapping_sub(1)) * ENTRY_BYTES
    }

    /// The entries from that one to the ring's end.
    #[inline(always)]
    pub fn until_wrap(self, count: u32) -> u32 {
        self.depth - (count & self.depth.wrapping_sub(1))
    }
}

/// The writing end of a completion queue. A loop works on a copy, which stays in registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completions {
    ring: Ring,
    produced: u32,
    /// `produced` may reach this before the host's doorbell is looked at again.
    room_until: u32,
}

impl Completions {
    pub fn new(ring: Ring) -> Self {
        Self { ring, ..Self::default() }
    }

    #[inline(always)]
    pub fn has_room(&mut self, id: ContextId, bus: &impl Bus) -> bool {
        self.produced != self.room_until || {
            let unread = self.produced.wrapping_sub(bus.reaped(id));
            let free = self.ring.depth.saturating_sub(unread);
            self.room_until = self.produced.wrapping_add(free);
            free != 0
        }
    }

    /// Makes it one entry at `sink`, with room for as many completions as can be counted.
    pub fn discard(&mut self, sink: HostAddress) -> Option<()> {
        (self.ring, self.room_until) = (Ring::new(sink, 0)?, self.produced.wrapping_sub(1));
        Some(())
    }

    pub fn has_unread(&self, id: ContextId, bus: &impl Bus) -> bool {
        self.produced != bus.reaped(id)
    }

    /// `has_room` must just have said yes.
    #[inline(always)]
    pub fn push(&mut self, memory: &mut impl Memory, mut completion: Completion) {
        let entry = self.ring.entry(self.produced);
        self.produced = self.produced.wrapping_add(1);
        completion.seal.count = self.produced;
        let [body @ .., seal]: [u64; 8] = transmute!(completion);
        memory.store(entry, body);
        memory.publish(entry + offset_of!(Completion, seal) as u64, seal);
    }
}
