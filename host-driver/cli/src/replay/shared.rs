//! What all ranks of a replay see: the time, and each other's windows.

use ferrule::model::HostConfig;
use ferrule_abi::{Descriptor, Flags};
use ferrule_core::Hosted;
use rustc_hash::FxHashMap;

use super::script::Counter;
use super::survey::Job;

pub type Picoseconds = u64;

pub struct Window {
    pub memory: Hosted,
    /// The recorded offset of its first byte.
    pub start: u64,
    /// When an operation that notifies it was last posted.
    pub notified: Picoseconds,
}

/// What all ranks see.
pub struct Shared<'a> {
    pub job: &'a Job,
    pub host: &'a HostConfig,
    pub now: Picoseconds,
    /// When each rank last posted a receive.
    pub last_receives: Vec<Picoseconds>,
    /// By rank and recorded key.
    pub windows: FxHashMap<(u32, u64), Window>,
}

impl Shared<'_> {
    /// Turns a descriptor's recorded key and offset into the replay's. Returns its window's start.
    pub fn aim(&mut self, descriptor: &mut Descriptor) -> u64 {
        let Some(window) = self.windows.get_mut(&(descriptor.peer, descriptor.key.0)) else {
            return 0;
        };
        descriptor.key = window.memory.key();
        descriptor.offset = descriptor.offset.wrapping_sub(window.start);
        if descriptor.flags.contains(Flags::NOTIFY) {
            window.notified = self.now;
        }
        window.start
    }

    /// A counter's value, and when its window's last notification was posted.
    pub fn count(&self, (rank, key, id): Counter) -> (u64, Picoseconds) {
        let window = self.windows.get(&(rank, key));
        window.map_or((0, 0), |it| (it.memory.notifications(id), it.notified))
    }
}
