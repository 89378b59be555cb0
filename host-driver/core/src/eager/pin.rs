//! A registration of the program's own memory, which outlasts the borrow that it was made from.
//!
//! Its key goes only into work whose bytes are borrowed anew, and that borrow lasts until the NIC
//! has read them, or the pin has been moved or revoked.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use ferrule_device::HostWork;

use super::watch::{Mapping, Watch};
use crate::Domain;
use crate::dma::Dma;
use crate::memory::Region;

/// A buffer's address and length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Span(pub usize, pub usize);

impl Span {
    pub fn of(bytes: &[u8]) -> Self {
        // A software NIC reads this borrow's bytes through an address that an earlier one gave it.
        Self(bytes.as_ptr().expose_provenance(), bytes.len())
    }
}

/// A frequently used buffer's registration.
pub struct Pin {
    /// The buffer, or its copy.
    pub region: Region,
    /// What the region stands for once it has been moved. It is dropped after the region.
    copy: OnceLock<Option<Dma>>,
    /// Absent on a device that goes by address, and so always reads what is there now.
    watch: Option<Watch>,
    /// Messages from it that are not complete.
    pub messages: AtomicU32,
    pub(super) span: Span,
}

impl Pin {
    pub(super) fn new(domain: &Domain, bytes: &[u8]) -> Option<Self> {
        let backend = domain.device.backend();
        // The watch comes first, so that no change after the pinning is missed.
        let watch = if backend.pins_pages() { Some(Watch::new(bytes)?) } else { None };
        // SAFETY: the NIC reads a local region only for work that names it, which the module's rule
        // confines to times when these addresses are borrowed. Nothing writes through it.
        let memory = unsafe { Dma::borrowed(backend, bytes.into(), false) }.ok()?;
        let region = Region::local(domain, memory, false).ok()?;
        let (copy, messages) = Default::default();
        Some(Self { region, copy, watch, messages, span: Span::of(bytes) })
    }

    /// Whether it stands for the pages that the caller has borrowed at its address.
    pub(super) fn mapping(&self) -> Mapping {
        let Some(watch) = &self.watch else { return Mapping::Same };
        self.region.device.backend().charge(HostWork::MappingCheck);
        watch.mapping()
    }

    pub(super) fn is_stale(&self) -> bool {
        self.watch.as_ref().is_some_and(Watch::is_stale)
    }

    /// Makes the work that names it go on from a copy of `bytes`, which are its own. The NIC does
    /// not read those again: if no copy can be pinned, that work fails. Returns whether it had not
    /// been moved before.
    pub(super) fn move_to_copy(&self, bytes: &[u8]) -> bool {
        if self.copy.get().is_some() {
            return false;
        }
        let backend = self.region.device.backend();
        backend.charge(HostWork::Copy(bytes.len()));
        backend.charge(HostWork::Register(bytes.len()));
        // A failed command has stopped the device, which then reads nothing either.
        let _ = match self.copy.get_or_init(|| Dma::of_vec(backend, bytes.to_vec()).ok()) {
            Some(copy) => self.region.relocate(copy),
            None => self.region.revoke(),
        };
        true
    }
}
