//! All that this library asks of the driver.

use std::ptr::{NonNull, with_exposed_provenance_mut};

use ferrule::limits;
pub use ferrule::process::{say, spawn};
pub use ferrule::raw::Name;
use ferrule::raw::{self, Endpoint, Needs};
use ferrule_abi::{Completion, Descriptor, Policy};
use ferrule_core::{Backend, Visitor, token};
pub use ferrule_core::{Hosted, Record, keep_counts};

/// A cause and its cure.
pub type Result<T = ()> = std::result::Result<T, String>;

/// Descriptors that may be unfinished at once.
const DEPTH: usize = 1024;

/// Whether the environment chooses a card, whose share this process's provider has taken.
pub fn is_on_card() -> bool {
    raw::pins_memory() && !raw::is_modelled()
}

/// It keeps a `T` for each operation.
pub struct Driver<T>(Endpoint<T>);

/// Runs the firmware, from any thread.
pub struct Crank(Backend);

impl Crank {
    pub fn turn(&self) {
        self.0.progress();
    }

    /// Whether the last turns have found work.
    pub fn was_busy(&self) -> bool {
        self.0.was_served()
    }
}

impl<T: Record> Driver<T> {
    pub fn open() -> Result<Self> {
        let needs = Needs {
            depth: DEPTH,
            operations: 0,
            cap: None,
            far_peers: raw::far_peers().map_err(|error| error.to_string())?,
            has_messages: false,
            is_notified: false,
        };
        let mut endpoint = Endpoint::open(needs).map_err(|error| error.to_string())?;
        endpoint.note_early_reaping();
        Ok(Self(endpoint))
    }

    pub fn name(&self) -> Name {
        self.0.name()
    }

    pub fn crank(&self) -> Crank {
        Crank(self.0.backend().clone())
    }

    pub fn visitor(&self) -> Option<Visitor> {
        self.0.visitor()
    }

    /// Only that kind sees the CPU's caches, and works on the process's own addresses.
    pub fn is_software(&self) -> bool {
        self.0.domain().device.is_coherent()
    }

    /// The NIC's number for a peer.
    pub fn meet(&mut self, name: &Name) -> Result<u32> {
        self.0.meet(name).map_err(|error| format!("{}: {error}", self.0.identify(name)))
    }

    pub fn shares_memory(&self, peer: u32) -> bool {
        self.is_software() && peer < limits::SOFT_RANKS
    }

    pub fn may_visit(&self, peer: u32) -> bool {
        self.shares_memory(peer) && !self.is_traced()
    }

    #[inline]
    pub fn is_traced(&self) -> bool {
        self.0.is_traced()
    }

    pub fn has_crashed(&self, peer: u32) -> bool {
        !self.0.may_have_left(peer)
    }

    pub fn explain_loss(&self, name: &Name, peer: u32) -> String {
        format!("{} is lost: {}", self.0.identify(name), self.0.explain_loss(peer))
    }

    /// Opens `length` bytes at `address`, or else new ones, with `ids` notification counters.
    ///
    /// # Safety
    /// The bytes stay valid until the window is dropped.
    pub unsafe fn host(
        &self,
        address: Option<usize>,
        length: usize,
        policy: Policy,
        ids: usize,
    ) -> Result<Hosted> {
        // C may give null for no bytes.
        let start =
            |it| NonNull::new(with_exposed_provenance_mut(it)).unwrap_or(NonNull::dangling());
        // SAFETY: the caller's promise. MPI orders no atomics between two windows.
        unsafe { self.0.host(address.map(start), length, policy, ids) }.map_err(|it| it.to_string())
    }

    /// A descriptor's `local` for the bytes at `address`.
    #[inline]
    pub fn local(&self, address: usize) -> [u64; 2] {
        self.0.local(address)
    }

    #[inline]
    pub fn has_room(&mut self) -> bool {
        self.0.table.count() < DEPTH && self.0.vacancy().is_some()
    }

    /// # Safety
    /// There is room. Its memory stays until it completes.
    #[inline]
    pub unsafe fn push(&mut self, descriptor: Descriptor, record: T) {
        // SAFETY: the caller's promise.
        unsafe { self.0.post(descriptor, Some(record), false) }
    }

    #[inline]
    pub fn ring(&mut self) {
        self.0.ring();
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Completion, T)> {
        let completion = self.0.pop()?;
        Some((completion, self.0.table.remove(token::place(completion.token))?))
    }
}
