//! Virtual time, and the things that are measured in it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A moment since the fabric was made, or a length of time.
pub type Picoseconds = u64;

/// The last moment that a host can wait for, 106 days in. Delays added to it cannot overflow.
pub const HORIZON: Picoseconds = 1 << 63;

pub fn from_ns(nanoseconds: f64) -> Picoseconds {
    (nanoseconds * 1e3).round() as Picoseconds
}

/// `None` if it lies beyond the horizon.
pub fn from_duration(duration: Duration) -> Option<Picoseconds> {
    Picoseconds::try_from(duration.as_nanos() * 1000).ok().filter(|&time| time <= HORIZON)
}

pub fn to_duration(time: Picoseconds) -> Duration {
    Duration::from_nanos(time / 1000)
}

/// A NIC's own time, which runs ahead of the world's during a poll. Its bus and its port share it,
/// always under the world's lock.
#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicU64>);

impl Clock {
    pub fn now(&self) -> Picoseconds {
        self.0.load(Relaxed)
    }

    pub fn set(&self, time: Picoseconds) {
        self.0.store(time, Relaxed);
    }
}

/// One direction of a connection, which carries one thing at a time.
pub struct Wire {
    picoseconds_per_byte: f64,
    free_at: Picoseconds,
}

impl Wire {
    pub fn new(gbyte_per_s: f64) -> Self {
        Self { picoseconds_per_byte: 1e3 / gbyte_per_s, free_at: 0 }
    }

    pub fn duration(&self, bytes: usize) -> Picoseconds {
        (bytes as f64 * self.picoseconds_per_byte) as Picoseconds
    }

    pub fn free_at(&self) -> Picoseconds {
        self.free_at
    }

    /// Queues `bytes` that are `ready` then, and returns when the last of them is through.
    pub fn carry(&mut self, ready: Picoseconds, bytes: usize) -> Picoseconds {
        self.free_at = self.free_at.max(ready) + self.duration(bytes);
        self.free_at
    }
}

/// The whims of the randomly stalling platform. With that switched off, it has none.
pub struct Stalls(Option<fastrand::Rng>);

impl Stalls {
    pub fn new(stalling: bool, random: fastrand::Rng) -> Self {
        Self(stalling.then_some(random))
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.0.as_mut().is_some_and(|random| random.u32(..times) == 0)
    }

    /// Up to 4 µs, spread over all orders of magnitude so that both near and far races occur.
    pub fn delay(&mut self) -> Picoseconds {
        self.0.as_mut().map_or(0, |random| random.u64(..4_000_000) >> random.u32(..12))
    }
}
