//! Visits to windows that last as long as their owners, such as OpenSHMEM's.
//!
//! Nobody waits to revoke those, so a visit announces itself to nobody, and a thread that has an
//! engine of its own takes no lock. What is left is the firmware's work, inlined into its caller.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{Descriptor, Key, Peer, Region};
use ferrule_device::{Backend, Pages};
use ferrule_firmware::Visitor;

use super::SoftNic;
use super::cpu::Cpu;
use super::neighbour::Neighbour;
use super::segment::Apart;

fn software(backend: &Arc<dyn Backend>) -> Option<Arc<SoftNic>> {
    let any: Arc<dyn Any + Send + Sync> = Arc::<dyn Backend>::clone(backend);
    any.downcast().ok()
}

/// A peer's shared window, which stays mapped while this lives.
pub struct LastingWindow {
    region: Region,
    /// The NIC that visits, and the owner's place there.
    own: Arc<Neighbour>,
    place: usize,
    _pages: Arc<Pages>,
}

impl LastingWindow {
    /// None unless `backend` is a software NIC that can map it.
    pub fn open(backend: &Arc<dyn Backend>, peer: Peer, key: Key) -> Option<Self> {
        let nic = software(backend)?;
        let place = nic.check_own().ok().and(nic.neighbour_ranks.binary_search(&peer).ok())?;
        let pass = nic.engine.nic.lock().near()?.visits().pass(place, key)?;
        Some(Self {
            region: pass.region,
            own: Arc::clone(&nic.engine.own),
            place,
            _pages: pass.pages,
        })
    }

    /// Its first byte in this process.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.region.base.0 as usize
    }
}

/// One thread's engine.
pub struct LastingVisitor {
    nic: Arc<SoftNic>,
    firmware: Visitor<Cpu>,
    applied: Arc<Apart<AtomicU64>>,
    domain: u32,
}

impl LastingVisitor {
    /// One whose local memory is of `domain`, if `backend` is a software NIC.
    pub fn new(backend: &Arc<dyn Backend>, domain: u32) -> Option<Self> {
        let nic = software(backend)?;
        let (firmware, applied) = nic.new_visitor()?;
        Some(Self { nic, firmware, applied, domain })
    }

    /// As [`Backend::visit`].
    ///
    /// # Safety
    /// The window is never revoked, and the descriptor's local memory is valid through the call.
    #[inline(always)]
    pub unsafe fn visit(
        &mut self,
        window: &LastingWindow,
        descriptor: &Descriptor,
        bytes: &[u8],
    ) -> Option<u64> {
        if !window.own.segment.header().is_present(window.place) {
            return None;
        }
        let (value, _) = self.firmware.apply(descriptor, (self.domain, bytes), &window.region)?;
        let count = self.applied.0.load(Relaxed) + 1;
        self.applied.0.store(count, Relaxed);
        self.nic.give_turn_if_due(count);
        Some(value)
    }
}
