//! The software NIC's view of its host: a device address is a pointer, and a doorbell is a word.
//!
//! Every access rests on the promise made to `Backend::start`, and on the firmware passing only
//! addresses that it has checked against a granted ring, table or region.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ferrule_abi::{Arm, ContextId, Descriptor, DoorbellPage, HostAddress};
use ferrule_device::process::Kept;
use ferrule_device::racy;
use ferrule_firmware::platform::{Bus, Coherent};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::MAX_RANKS;
use super::area::Area;
use super::segment::{Apart, CONTEXTS};
use super::sender::LentLane;
use super::stores::{LONG_BYTES, Stores};

pub struct Registers {
    pub doorbells: [DoorbellPage; CONTEXTS],
    /// Each context's event descriptor.
    pub interrupts: [OnceLock<Kept>; CONTEXTS],
    /// By a neighbour's place.
    pub lanes: [OnceLock<Arc<LentLane>>; MAX_RANKS as usize],
    /// What each engine for visits has applied.
    pub visits: Mutex<Vec<Arc<Apart<AtomicU64>>>>,
}

impl Default for Registers {
    fn default() -> Self {
        Self {
            doorbells: std::array::from_fn(|_| DoorbellPage::default()),
            interrupts: std::array::from_fn(|_| OnceLock::new()),
            lanes: std::array::from_fn(|_| OnceLock::new()),
            visits: Mutex::default(),
        }
    }
}

pub struct Cpu {
    registers: Arc<Registers>,
    /// The memory that the firmware has taken for itself.
    areas: Vec<Area>,
    stores: Box<Stores>,
}

impl Cpu {
    pub fn new(registers: Arc<Registers>) -> Self {
        Self { registers, areas: Vec::new(), stores: Stores::new().into() }
    }

    #[inline(always)]
    fn page(&self, context: ContextId) -> &DoorbellPage {
        &self.registers.doorbells[usize::from(context) % CONTEXTS]
    }
}

#[inline(always)]
fn pointer(address: HostAddress) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address.0 as usize)
}

// Each acquire pairs with the driver's release of that register.
impl Bus for Cpu {
    #[inline(always)]
    fn posted(&self, context: ContextId) -> u32 {
        self.page(context).posted.load(Acquire)
    }

    #[inline(always)]
    fn reaped(&self, context: ContextId) -> u32 {
        self.page(context).reaped.load(Acquire)
    }

    #[inline(always)]
    fn arm(&self, context: ContextId) -> Arm {
        transmute!(self.page(context).arm.load(Acquire))
    }

    #[cold]
    fn interrupt(&mut self, context: ContextId) {
        if let Some(event) = self.registers.interrupts[usize::from(context)].get() {
            // It fails only when the count is full, and then it is readable anyway.
            let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
        }
    }
}

impl Coherent for Cpu {
    #[inline(always)]
    fn load<T: FromBytes>(&mut self, from: HostAddress) -> T {
        // SAFETY: the NIC owns this granted memory, and any bytes are a `T`.
        unsafe { pointer(from).cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    fn with_descriptors<R>(
        first: HostAddress,
        count: u32,
        work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        // SAFETY: they are aligned entries of a granted ring, which the host leaves alone until they
        // are consumed, and which no region covers.
        work(unsafe { std::slice::from_raw_parts(pointer(first).cast(), count as usize) })
    }

    #[inline(always)]
    fn store<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T) {
        // SAFETY: the NIC owns this granted memory.
        unsafe { pointer(to).cast::<T>().write_unaligned(value) }
    }

    #[inline(always)]
    fn publish(&mut self, to: HostAddress, word: u64) {
        // SAFETY: it is an aligned word of granted memory.
        unsafe { racy::word(pointer(to)) }.store(word, Release);
    }

    #[inline(always)]
    fn read(&mut self, from: HostAddress, into: &mut [u8]) {
        // SAFETY: the range is inside a registered region.
        unsafe {
            match into.len() {
                LONG_BYTES.. => self.stores.read(pointer(from), into),
                _ => racy::read(pointer(from), into),
            }
        }
    }

    #[inline(always)]
    fn write(&mut self, to: HostAddress, bytes: &[u8]) {
        // SAFETY: the range is inside a registered region that may be written.
        unsafe { racy::write(pointer(to), bytes) }
    }

    #[inline(always)]
    fn copy(&mut self, to: HostAddress, from: HostAddress, length: usize) {
        // SAFETY: as for `read` and `write`.
        unsafe { racy::copy(pointer(to), pointer(from), length) }
    }

    #[inline(always)]
    fn add_word(&mut self, at: HostAddress, addend: u64) -> u64 {
        // SAFETY: it is an aligned word of a registered region.
        unsafe { racy::word(pointer(at)) }.fetch_add(addend, AcqRel)
    }

    #[inline(always)]
    fn xor_word(&mut self, at: HostAddress, bits: u64) -> u64 {
        // SAFETY: it is an aligned word of a registered region.
        unsafe { racy::word(pointer(at)) }.fetch_xor(bits, AcqRel)
    }

    #[inline(always)]
    fn update_word(&mut self, at: HostAddress, change: impl Fn(u64) -> u64) -> u64 {
        // SAFETY: it is an aligned word of a registered region.
        unsafe { racy::update_word(pointer(at), change) }
    }

    #[inline(always)]
    fn update(&mut self, at: HostAddress, width: usize, change: impl Fn(u128) -> u128) -> u128 {
        // SAFETY: it is an element of a registered region.
        unsafe { racy::update(pointer(at), width, change) }
    }

    fn sends_beside(&self) -> u64 {
        self.registers.lanes.iter().filter_map(OnceLock::get).map(|it| it.sent.load(Relaxed)).sum()
    }

    fn grow(&mut self, area: HostAddress, bytes: u64) -> Option<HostAddress> {
        let start = match self.areas.iter_mut().find(|it| it.start() == pointer(area)) {
            Some(area) => area.grow(bytes as usize).ok()?,
            None => self.areas.push_mut(Area::new(bytes as usize).ok()?).start(),
        };
        Some(HostAddress(start.expose_provenance() as u64))
    }

    #[inline(always)]
    fn prefetch(&mut self, at: HostAddress) {
        racy::prefetch(pointer(at));
    }

    #[inline(always)]
    fn prefetch_for_reading(&mut self, at: HostAddress) {
        racy::prefetch_for_reading(pointer(at));
    }

    fn visits(&self) -> u64 {
        let counts = self.registers.visits.lock().unwrap_or_else(PoisonError::into_inner);
        counts.iter().map(|count| count.0.load(Relaxed)).sum()
    }
}
