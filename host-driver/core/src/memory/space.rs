//! A process's own addresses as a NIC's memory, and the windows that its endpoints open in them.

use std::ops::Range;
use std::ptr::{NonNull, slice_from_raw_parts_mut, with_exposed_provenance_mut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ferrule_abi::{Access, CommandCode, ContextId, HostAddress, Key, Region, Registration};
use ferrule_device::HostWork;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::random_word;
use crate::dma::{Backend, Dma, check_size};
use crate::process::PerProcess;
use crate::{Device, Domain, Error, Result, limits};

/// The lowest slots are the driver's own. It needs many only where it pins and copies.
const OWN_SLOTS: usize = 16;
const OWN_SLOTS_IF_PINNING: usize = limits::REGIONS / 2;

/// A window's key. A drawn one has a secret, and a slot that no other drawn one of the process has,
/// since endpoints may share a NIC.
pub struct WindowKey {
    key: Key,
    is_drawn: bool,
}

/// The slots that windows have, counted from the last.
fn slots() -> MutexGuard<'static, Slab<()>> {
    static SLOTS: PerProcess<Mutex<Slab<()>>> = PerProcess::new();
    SLOTS.get().lock().unwrap_or_else(PoisonError::into_inner)
}

fn secret() -> Result<u64> {
    Ok((random_word()? >> 16).max(1))
}

impl WindowKey {
    /// How many a process can have at once.
    pub const MOST: usize = limits::REGIONS - OWN_SLOTS;
    /// How many of those a device that pins memory takes.
    pub const MOST_PINNED: usize = limits::REGIONS - OWN_SLOTS_IF_PINNING;

    /// A new one, unless there are [`MOST`](Self::MOST).
    pub fn new() -> Result<Option<Self>> {
        let (secret, mut slots) = (secret()?, slots());
        let slot = (slots.len() < Self::MOST).then(|| u16::MAX - slots.insert(()) as u16);
        Ok(slot.map(|slot| Self { key: Key::new(slot, secret), is_drawn: true }))
    }

    /// The one that a program has chosen to call `number`. It is no secret, and its slot is also
    /// that of the number [`MOST_PINNED`](Self::MOST_PINNED) away.
    pub fn chosen(number: u16) -> Self {
        Self { key: Self::meant_by(number.into()), is_drawn: false }
    }

    /// The key that a program means by `number`: a drawn one as it is, or else a chosen one.
    #[inline(always)]
    pub fn meant_by(number: u64) -> Key {
        const SLOTS: u64 = WindowKey::MOST_PINNED as u64;
        match u16::try_from(number) {
            Ok(_) => {
                Key::new((OWN_SLOTS_IF_PINNING as u64 + number % SLOTS) as u16, 1 + number / SLOTS)
            }
            Err(_) => Key(number),
        }
    }

    /// What a peer presents.
    #[inline]
    pub fn get(&self) -> Key {
        self.key
    }
}

impl Drop for WindowKey {
    fn drop(&mut self) {
        if self.is_drawn {
            slots().remove((u16::MAX - self.key.slot()).into());
        }
    }
}

/// The regions of a NIC whose descriptors name the process's addresses.
pub struct Space {
    /// The domain of its endpoints.
    pub domain: Domain,
    /// Opens all of the NIC's addresses to its own queues. Unless it `pins`, those are the process's.
    pub(crate) everything: Key,
    pub(crate) pins: bool,
    open: Mutex<FxHashMap<u16, Weak<Exposed>>>,
}

/// No peer touches its memory once it is dropped.
pub(crate) struct Exposed {
    key: Key,
    pub span: Range<usize>,
    access: Access,
    device: Device,
    _pages: Option<Dma>,
    pub counters: Option<Dma>,
}

impl Space {
    /// For a device that has no regions yet.
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        device.be_patient();
        let pins = !device.is_coherent();
        let mut admin = device.admin();
        admin.most_regions = if pins { OWN_SLOTS_IF_PINNING } else { OWN_SLOTS };
        let everything = Key::new(admin.regions.insert(()) as u16, secret()?);
        drop(admin);
        let space = Self { domain: device.domain(), everything, pins, open: Mutex::default() };
        let (length, access) = (u64::MAX, Access::LOCAL_WRITE);
        space.register(Region { key: everything, length, access, ..Region::default() })?;
        Ok(Arc::new(space))
    }

    fn register(&self, region: Region) -> Result<()> {
        let region = Region { domain: self.domain.id, ..region };
        self.domain.device.admin().run(CommandCode::Register, Registration { region, share: 0 })
    }

    /// Opens a window, unless another endpoint of the NIC has. Its notifications wake `context`.
    ///
    /// # Safety
    /// As for [`Endpoint::expose`](crate::Endpoint::expose), for as long as the window lives.
    pub(crate) unsafe fn expose(
        &self,
        key: Key,
        address: usize,
        length: usize,
        access: Access,
        (ids, context): (usize, ContextId),
    ) -> Result<Arc<Exposed>> {
        let span = address..address.saturating_add(length);
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(window) = open.get(&key.slot()).and_then(Weak::upgrade) {
            let cure = "another domain on this card's share has that key; choose another";
            let is_same = (window.key, &window.span, window.access) == (key, &span, access);
            return is_same.then_some(window).ok_or_else(|| Error::Invalid(cure.into()));
        }
        let device = self.domain.device.clone();
        let room = limits::REGIONS - device.admin().most_regions;
        Error::check_limit("regions", limits::REGIONS - usize::from(key.slot()), room)?;
        let is_written = access.intersects(Access::WRITE | Access::ATOMIC);
        // SAFETY: the caller's promise.
        let pages =
            self.pins.then(|| unsafe { pin(device.backend(), address, length, is_written) });
        let pages = pages.transpose()?;
        let base = pages.as_ref().map_or(HostAddress(address as u64), Dma::address);
        let counters = (ids != 0).then(|| Dma::zeroed(device.backend(), 8 * ids)).transpose()?;
        self.register(Region {
            key,
            base,
            length: length as u64,
            counters: counters.as_ref().map(Dma::address).unwrap_or_default(),
            notifications: ids as u32,
            context,
            access,
            ..Region::default()
        })?;
        let window = Arc::new(Exposed { key, span, access, device, _pages: pages, counters });
        open.insert(key.slot(), Arc::downgrade(&window));
        Ok(window)
    }
}

impl Drop for Exposed {
    fn drop(&mut self) {
        // A failure has stopped the device, which then touches nothing either.
        let _ = self.device.admin().run(CommandCode::Deregister, self.key);
    }
}

/// Lets the device reach `length` of the program's bytes at `address`.
///
/// # Safety
/// What the device touches of them stays valid for that until the result is dropped.
pub(crate) unsafe fn pin(
    backend: &Backend,
    address: usize,
    length: usize,
    is_written: bool,
) -> Result<Dma> {
    check_size(length)?;
    let start = if length == 0 { address.max(1) } else { address };
    let bytes = NonNull::new(slice_from_raw_parts_mut(with_exposed_provenance_mut(start), length));
    let bytes = bytes.ok_or_else(|| {
        Error::Invalid("cannot pin the memory at address 0; register only what is allocated".into())
    })?;
    backend.charge(HostWork::Register(length));
    // SAFETY: the caller's promise.
    unsafe { Dma::borrowed(backend, bytes, is_written) }
}
