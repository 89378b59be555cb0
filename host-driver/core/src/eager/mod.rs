//! Decides which borrowed buffers are copied, and which are registered and sent from where they
//! are.
//!
//! A buffer is pinned only once its copies have cost as much as that will, and a pin is handed out
//! only while it still stands for the pages at its address.

mod costs;
mod pin;
mod table;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use ferrule_abi::message::EAGER_BYTES;
use ferrule_device::HostWork;

pub(crate) use self::costs::Costs;
pub use self::pin::Pin;
use self::pin::Span;
use self::table::{Table, Usage};
use self::watch::Mapping;
use crate::{Domain, limits};

/// What a queue has done with borrowed buffers of over 512 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EagerStats {
    /// Sends and puts that were copied, or registered for one call.
    pub copied: u64,
    /// Those that went straight from a pinned buffer.
    pub direct: u64,
    /// Buffers that were pinned.
    pub registrations: u64,
    /// Pins that made way for a busier buffer, or for a lower limit.
    pub evictions: u64,
    /// Pins that were dropped because their memory was unmapped, discarded or moved.
    pub invalidations: u64,
    /// Direct sends that were held up, and so moved to a copy after all.
    pub recalls: u64,
    /// The bytes of the buffers that are pinned now.
    pub pinned_bytes: usize,
}

/// Whether the caller would wait for the NIC even if its bytes were copied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    /// It would.
    Anyway,
    /// It would not.
    OnlyIfDirect,
}

/// How to send from a buffer.
pub enum Plan {
    /// Copy it.
    Copy,
    /// Copy, and report what that took to [`Eager::timed`].
    TimeCopy,
    /// Through this pin, where a copy would take so long.
    Direct(Arc<Pin>, Timing),
}

/// What copying one buffer takes.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// The copy alone.
    pub copy: Duration,
    /// The whole post, with whatever a software NIC does in it.
    pub post: Duration,
}

/// The copies of a buffer that are timed. The quickest counts, since a first one may fault.
const SAMPLES: u8 = 3;

/// An endpoint's frequently used buffers.
pub struct Eager {
    table: Table,
    costs: Costs,
    stats: EagerStats,
    limit: usize,
}

impl Eager {
    pub(crate) fn new(costs: Costs) -> Self {
        let (table, stats) = Default::default();
        Self { table, costs, stats, limit: limits::PINNED_BYTES }
    }

    /// What it has done so far.
    pub fn stats(&self) -> EagerStats {
        EagerStats { pinned_bytes: self.table.pinned_bytes(), ..self.stats }
    }

    /// Sets how many bytes it keeps pinned.
    pub fn set_limit(&mut self, bytes: usize) {
        self.limit = bytes;
        self.stats.evictions += self.table.shrink_to(bytes);
    }

    /// Counts a send from `bytes`, and says how to make it.
    pub fn plan(&mut self, domain: &Domain, bytes: &[u8], waits: Waits) -> Plan {
        // Miri has no way to say that a pointer outlives its borrow and serves the next one.
        let is_off = cfg!(miri) || bytes.len() > self.limit;
        let plan = if is_off { Plan::Copy } else { self.choose(domain, bytes, waits) };
        match plan {
            Plan::Direct(..) => self.stats.direct += 1,
            _ => self.stats.copied += 1,
        }
        plan
    }

    fn choose(&mut self, domain: &Domain, bytes: &[u8], waits: Waits) -> Plan {
        if waits == Waits::OnlyIfDirect && self.costs.waiting_loses(bytes.len()) {
            return Plan::Copy;
        }
        let (span, device) = (Span::of(bytes), &domain.device);
        device.backend().charge(HostWork::Lookup);
        let Some(usage) = self.table.count(span) else { return Plan::Copy };
        if let Some(pin) = &usage.pin {
            match pin.mapping() {
                Mapping::Same => return Plan::Direct(Arc::clone(pin), usage.timing),
                Mapping::Changing => {}
                Mapping::Changed => self.stats.invalidations += self.table.drop_stale(),
            }
            return Plan::Copy;
        }
        if usage.is_unwatchable {
            return Plan::Copy;
        }
        // A longer one is not copied but registered for each call, so its second use has paid.
        if bytes.len() as u64 <= EAGER_BYTES {
            if usage.samples < SAMPLES {
                return Plan::TimeCopy;
            }
            let saving = usage.timing.copy.saturating_sub(self.costs.mapping_check(device));
            usage.unpaid += 1;
            if saving.saturating_mul(usage.unpaid) < self.costs.registration(bytes.len()) {
                return Plan::Copy;
            }
        }
        usage.unpaid = 0;
        let Usage { sends, timing, .. } = *usage;
        self.pin(domain, bytes, sends).map_or(Plan::Copy, |pin| Plan::Direct(pin, timing))
    }

    /// A failure only means that the buffer goes on being copied.
    fn pin(&mut self, domain: &Domain, bytes: &[u8], sends: u32) -> Option<Arc<Pin>> {
        self.stats.invalidations += self.table.drop_stale();
        self.stats.evictions += self.table.make_room(self.limit - bytes.len(), sends)?;
        let start = domain.device.backend().now();
        let Some(pin) = Pin::new(domain, bytes).map(Arc::new) else {
            self.table.usage(Span::of(bytes))?.is_unwatchable = true;
            return None;
        };
        self.costs.registered(bytes.len(), domain.device.backend().now() - start);
        self.stats.registrations += 1;
        self.table.pin(Span::of(bytes), Arc::clone(&pin));
        Some(pin)
    }

    /// Takes the times that [`Plan::TimeCopy`] asked for.
    pub fn timed(&mut self, bytes: &[u8], Timing { copy, post }: Timing) {
        let Some(usage) = self.table.usage(Span::of(bytes)) else { return };
        let least = if usage.samples == 0 { Timing { copy, post } } else { usage.timing };
        usage.timing = Timing { copy: least.copy.min(copy), post: least.post.min(post) };
        usage.samples += 1;
        usage.unpaid += 1;
    }

    /// A post that waited for the NIC took `direct`, where one that copied took `copied`.
    pub fn waited(&mut self, bytes: usize, direct: Duration, copied: Duration) {
        self.costs.waited(bytes, direct, copied);
    }

    /// Makes the work that names `pin` go on from a copy of `bytes`, which are its own.
    pub fn recall(&mut self, pin: &Pin, bytes: &[u8]) {
        self.stats.recalls += u64::from(pin.move_to_copy(bytes));
        self.forget(pin);
    }

    /// Stops using a pin that no longer stands for its buffer.
    pub fn forget(&mut self, pin: &Pin) {
        self.table.unpin(pin.span);
    }
}
