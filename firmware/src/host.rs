//! What every unit that does operations is handed: the host's memory and queues, and the peers.

use ferrule_abi::wire::Lane;
use ferrule_abi::{ContextId, Counters, Peer, Presence};

use crate::halt::Halt;
use crate::memory::{Memory, Regions};
use crate::notify::Notifier;
use crate::peers::Peers;
use crate::platform::{Links, Outbound, Span, Sram};
use crate::queues::{Outcome, Queues};

/// One home of the firmware.
pub trait Platform {
    /// [`Direct`](crate::Direct) or [`Cached`](crate::Cached) access to host memory.
    type Memory: Memory;
    /// The way to other NICs.
    type Links: Links;
    /// Where the firmware's own tables live.
    type Sram: Sram;
}

pub type Table<P, T> = <<P as Platform>::Sram as Sram>::Table<T>;
pub type Out<P> = <<P as Platform>::Links as Links>::Outbound;

pub struct Host<P: Platform> {
    pub memory: P::Memory,
    pub regions: Regions,
    pub queues: Queues<P::Sram>,
    pub peers: Peers<P::Sram>,
    pub notifier: Notifier,
    pub counters: Counters,
    /// Whether this pass has moved anything on.
    pub advanced: bool,
}

impl<P: Platform> Host<P> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn check_completion_room(&mut self, id: ContextId) -> Result<(), Halt> {
        let context = &mut self.queues[id];
        if !context.is_backlogged && context.has_room(id, self.memory.bus()) {
            return Ok(());
        }
        self.counters.completion_queue_full += 1;
        Err(Halt::Room)
    }

    /// Reports an operation that never went in flight, right after `check_completion_room`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn report(&mut self, id: ContextId, outcome: &Outcome) {
        self.queues[id].report(&mut self.memory, &mut self.counters, outcome);
    }

    /// As [`Outbound::read_stream`]. It halts until all has come.
    pub fn read_stream(
        &mut self,
        (peer, lane): (Peer, Lane),
        to: Span,
        bytes: u64,
        out: &mut impl Outbound,
    ) -> Result<(), Halt> {
        if !out.read_stream(peer, lane, to, bytes) {
            return Err(Halt::Memory);
        }
        self.counters.bytes_streamed += bytes;
        Ok(())
    }

    /// Tells the host whether `peer` is there, and wakes whoever may wait for it.
    #[cold]
    pub fn publish_presence(&mut self, peer: Peer, presence: Presence) {
        self.memory.publish(self.peers.presence_word(peer), presence as u64);
        self.queues.stir_all();
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.counters;
        counters.notifications = self.notifier.delivered();
        self.memory.report(&mut counters);
        counters
    }
}
