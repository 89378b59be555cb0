//! Windows that belong to one endpoint: shared ones, and those with a policy or notifications.

use std::ptr::NonNull;

use ferrule_abi::{Access, Key, MAX_NOTIFICATIONS, Policy, Registration};

use super::Endpoint;
use crate::{Dma, Error, Region, Result, limits, record};

/// A window with every right. No peer touches its memory once it is dropped.
pub struct Hosted {
    region: Region,
    is_shared: bool,
}

impl Hosted {
    /// What a peer presents.
    pub fn key(&self) -> Key {
        self.region.key
    }

    /// Its first byte.
    pub fn address(&self) -> usize {
        self.region.memory.start().expose_provenance()
    }

    /// Whether the NICs of this host work on it directly.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// How many notifications have come with `id`, which it has.
    pub fn notifications(&self, id: u16) -> u64 {
        self.region.counters.as_ref().map_or(0, |counters| counters.word(8 * usize::from(id)))
    }

    /// Makes the NIC write back and forget what it caches of it.
    pub fn synchronize(&self) -> Result<()> {
        self.region.synchronize()
    }
}

impl<T> Endpoint<T> {
    /// Whether a trace must see its operations, so that none may be a visit beside it.
    pub fn is_traced(&self) -> bool {
        self.tracer.is_some()
    }

    /// Opens `length` bytes at `start`, or else new zeroed ones, with `ids` notification counters.
    ///
    /// # Safety
    /// The bytes at `start` stay valid until the window is dropped, and no other NIC applies atomics
    /// to them meanwhile. No [`WindowKey`](crate::WindowKey) is ever exposed on this NIC.
    pub unsafe fn host(
        &self,
        start: Option<NonNull<u8>>,
        length: usize,
        policy: Policy,
        ids: usize,
    ) -> Result<Hosted> {
        Error::check_limit("notification ids", ids, MAX_NOTIFICATIONS as usize)?;
        self.domain.device.admin().most_regions = limits::REGIONS;
        let (backend, mut settings) = (self.backend(), Registration::default());
        let memory = if let Some(start) = start {
            // SAFETY: the caller's promise.
            unsafe { Dma::borrowed(backend, NonNull::slice_from_raw_parts(start, length), true) }?
        } else {
            let memory;
            (memory, settings.share) = Dma::for_window(backend, length, true)?;
            memory
        };
        let is_shared = settings.share != 0;
        settings.region.is_exclusive = (!is_shared).into();
        settings.region.access = Access::all();
        settings.region.policy = policy as u8;
        settings.region.context = self.context();
        let counters = (ids != 0).then(|| Dma::zeroed(backend, 8 * ids)).transpose()?;
        let region = Region::new(&self.domain, memory, counters, settings)?;
        if policy != Policy::Transient {
            record::cached_window(self.domain.device.identity().rank, region.key, policy);
        }
        Ok(Hosted { region, is_shared })
    }
}
