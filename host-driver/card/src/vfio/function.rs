//! A card's PCI function, through the descriptors that vfio gives. Its owner opens them, and may
//! hand them on.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrule_abi::card::{CONTEXTS, bar};
use ferrule_abi::{ContextId, DoorbellPage, HostAddress};
use ferrule_device::Pages;
use ferrule_device::barrier::{before_telling_device, heard_from_device};
use ferrule_device::process::{InChild, Kept, above_streams, withhold};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vfio_bindings::bindings::vfio::{VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX};
use vfio_ioctls::{VfioContainer, VfioDevice, VfioError};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};
use volatile::VolatilePtr;

use super::Address;
use super::space::{ADDRESSES, Space};
use super::survey::System;
use crate::{Error, Hardware, Result};

/// The device, its container, and an eventfd for each vector.
pub const DESCRIPTORS: usize = 2 + CONTEXTS as usize;

pub struct Function {
    bar: Pages,
    /// Where the BAR is in the device's descriptor.
    pub bar_offset: u64,
    pub descriptors: Vec<Kept>,
    space: Mutex<Space>,
    /// For the descriptors inside `_owned`.
    _withheld: Vec<InChild>,
    /// Last: the group can be closed only once nothing else leads to the device.
    _owned: Option<VfioDevice>,
}

impl Function {
    /// Takes the card, which no one else can then open.
    pub fn own(address: Address) -> Result<Self> {
        above_streams(|| Self::open(address))
    }

    fn open(address: Address) -> Result<Self> {
        let system = System::real();
        super::refuse(address, system.faults(address))?;
        let failed = |cause, cure| Error::system(format!("open the card {address}"), cause, cure);
        let refused = |error| match error {
            VfioError::OpenGroup(cause, _) if cause.kind() == io::ErrorKind::ResourceBusy => {
                failed(
                    io::Error::other("another process has it"),
                    "wait for that to end, or share the card through `ferrule broker`",
                )
            }
            VfioError::ContainerSetIOMMU(cause) => failed(
                cause.into(),
                "turn on interrupt remapping in the host's firmware, and load vfio_iommu_type1",
            ),
            other => failed(io::Error::other(other.to_string()), "see `dmesg`"),
        };
        let container = Arc::new(VfioContainer::new(None).map_err(refused)?);
        let device =
            VfioDevice::new(&system.device(address), container.clone(), false).map_err(refused)?;
        if device.get_region_size(VFIO_PCI_BAR0_REGION_INDEX) < bar::BYTES.into() {
            return Err(failed(io::Error::other("its BAR is too small"), "reload its bitstream"));
        }

        let events = (0..CONTEXTS).map(|_| EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC));
        let plain = |cause| failed(cause, "see `dmesg`");
        let events = events.collect::<io::Result<Vec<_>>>().map_err(plain)?;
        let raw = [device.as_raw_fd(), container.as_raw_fd()];
        let raw = raw.into_iter().chain(events.iter().map(AsRawFd::as_raw_fd));
        // SAFETY: each is open, and only duplicated.
        let descriptors = raw.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned());
        let descriptors = descriptors.collect::<io::Result<Vec<_>>>().map_err(plain)?;
        let config = device.get_region_offset(VFIO_PCI_CONFIG_REGION_INDEX);
        enable(&descriptors[0], config).map_err(plain)?;
        device.enable_msix(events.iter().collect()).map_err(refused)?;

        let bar_offset = device.get_region_offset(VFIO_PCI_BAR0_REGION_INDEX);
        let mut function =
            Self::of_descriptors(descriptors, bar_offset, ADDRESSES).map_err(plain)?;
        let group = system.group_file(address).and_then(|file| descriptor_of(&file));
        let inside = [device.as_raw_fd(), container.as_raw_fd()].into_iter().chain(group);
        function._withheld = inside.map(withhold).collect();
        function._owned = Some(device);
        Ok(function)
    }

    /// Uses an owner's descriptors, and maps memory at `addresses` only.
    pub fn of_descriptors(
        descriptors: Vec<OwnedFd>,
        bar_offset: u64,
        addresses: Range<u64>,
    ) -> io::Result<Self> {
        if descriptors.len() != DESCRIPTORS {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let bar = Pages::shared(descriptors[0].as_fd(), bar_offset, bar::BYTES as usize)?;
        Ok(Self {
            bar,
            bar_offset,
            descriptors: descriptors.into_iter().map(Kept::new).collect(),
            space: Mutex::new(Space::new(addresses, &System::real())),
            _withheld: Vec::new(),
            _owned: None,
        })
    }

    pub fn container(&self) -> BorrowedFd<'_> {
        self.descriptors[1].as_fd()
    }

    fn event(&self, context: ContextId) -> BorrowedFd<'_> {
        self.descriptors[2 + usize::from(context)].as_fd()
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    /// As for [`Hardware::map`].
    unsafe fn pin(
        &self,
        start: NonNull<u8>,
        length: usize,
        is_written: bool,
    ) -> io::Result<HostAddress> {
        let (start, length) = (start.as_ptr().expose_provenance() as u64, length as u64);
        // SAFETY: the caller's promise.
        unsafe { self.space().map(&self.container(), start, length, is_written) }.map(HostAddress)
    }

    fn at<T>(&self, offset: u32) -> NonNull<T> {
        let offset = offset as usize;
        assert!(
            offset.is_multiple_of(align_of::<T>()) && offset + size_of::<T>() <= self.bar.length()
        );
        // SAFETY: the offset is inside the mapping.
        unsafe { self.bar.non_null().add(offset) }.cast()
    }

    fn register(&self, offset: u32) -> VolatilePtr<'_, u32> {
        // SAFETY: the word is aligned and inside the BAR, which `self` keeps mapped.
        unsafe { VolatilePtr::new(self.at(offset)) }
    }
}

/// This process's descriptor for `file`. The crate keeps that of a group to itself.
fn descriptor_of(file: &Path) -> Option<RawFd> {
    let mut open = std::fs::read_dir("/proc/self/fd").ok()?.flatten();
    let found = open.find(|entry| entry.path().read_link().is_ok_and(|to| to == file))?;
    found.file_name().to_str()?.parse().ok()
}

/// Lets the function decode its BAR and start DMA. The crate's own accessors hide errors.
fn enable(device: &OwnedFd, config: u64) -> io::Result<()> {
    const COMMAND: u64 = 4;
    const MEMORY_AND_BUS_MASTER: u8 = 6;
    let (device, mut command) = (File::from(device.try_clone()?), [0; 2]);
    device.read_exact_at(&mut command, config + COMMAND)?;
    command[0] |= MEMORY_AND_BUS_MASTER;
    device.write_all_at(&command, config + COMMAND)
}

// SAFETY: the IOMMU confines the card to the pages that `map` has pinned.
unsafe impl Hardware for Function {
    fn read(&self, offset: u32) -> u32 {
        heard_from_device(self.register(offset).read())
    }

    fn write(&self, offset: u32, value: u32) {
        before_telling_device();
        self.register(offset).write(value);
    }

    fn doorbell(&self, context: ContextId) -> &DoorbellPage {
        // SAFETY: the page is inside the BAR, and takes the plain stores that atomics become.
        unsafe { self.at(bar::DOORBELLS + u32::from(context) * bar::DOORBELL_STRIDE).as_ref() }
    }

    unsafe fn map(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        // SAFETY: the caller's promise.
        unsafe { self.pin(start, length, true) }
    }

    unsafe fn map_source(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        // SAFETY: the caller's promise.
        unsafe { self.pin(start, length, false) }
    }

    fn unmap(&self, address: HostAddress) {
        self.space().unmap(&self.container(), address.0);
    }

    fn sleep(&self, context: ContextId, timeout: Duration) {
        let (event, timeout) = (self.event(context), Timespec::try_from(timeout).ok());
        if poll(&mut [PollFd::new(&event, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            let _ = rustix::io::read(event, &mut [0; 8]);
        }
    }

    fn interrupt_fd(&self, context: ContextId) -> Option<BorrowedFd<'_>> {
        Some(self.event(context))
    }
}
