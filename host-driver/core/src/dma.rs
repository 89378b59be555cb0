//! Host memory that is mapped for a device, and only ever copied in and out.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use ferrule_abi::HostAddress;
use ferrule_device::barrier::heard_from_device;
use ferrule_device::{Pages, racy};

use crate::process::{INHERITED, is_forked};
use crate::{Error, Result};

/// Any device.
pub type Backend = Arc<dyn ferrule_device::Backend>;

/// What keeps the memory alive.
enum Storage {
    Pages(#[expect(dead_code, reason = "only dropped")] Pages),
    Vec(#[expect(dead_code, reason = "only dropped")] Vec<u8>),
    Borrowed { is_written: bool },
}

impl Storage {
    fn is_written(&self) -> bool {
        !matches!(self, Self::Borrowed { is_written: false })
    }
}

/// Whoever names it to the device takes it back, by an admin command, before dropping it.
pub struct Dma {
    start: NonNull<u8>,
    length: usize,
    address: HostAddress,
    backend: Backend,
    storage: Storage,
}

// SAFETY: it owns or borrows its bytes, and its own accesses tolerate races.
unsafe impl Send for Dma {}
// SAFETY: as above.
unsafe impl Sync for Dma {}

/// Refuses what the machine cannot hold, which would otherwise end at the out-of-memory killer.
pub fn check_size(length: usize) -> Result<()> {
    if length < 64 << 20 {
        return Ok(());
    }
    let machine = rustix::system::sysinfo();
    let bytes = (machine.totalram + machine.totalswap) as usize * machine.mem_unit as usize;
    Error::check_limit("bytes of this machine's memory", length, bytes)
}

/// The error for memory that the system has refused.
pub fn allocation_error(length: usize, cause: std::io::Error) -> Error {
    Error::system(format!("allocate {length} bytes"), cause, "free memory, or check `ulimit -a`")
}

impl Dma {
    /// Private, page-aligned memory.
    pub fn zeroed(backend: &Backend, length: usize) -> Result<Self> {
        let pages = Pages::private(length).map_err(|cause| allocation_error(length, cause))?;
        Self::of_pages(backend, pages)
    }

    /// A new window's memory and its `Registration::share`, which is zero unless that is shared.
    pub fn for_window(backend: &Backend, length: usize, may_share: bool) -> Result<(Self, u64)> {
        check_size(length)?;
        let private =
            || Pages::private(length).inspect(Pages::prefer_huge_pages).map(|pages| (pages, 0));
        let shared = if may_share { backend.allocate_shared(length) } else { None };
        let (pages, share) =
            shared.unwrap_or_else(private).map_err(|cause| allocation_error(length, cause))?;
        Ok((Self::of_pages(backend, pages)?, share))
    }

    /// Maps `pages`.
    pub fn of_pages(backend: &Backend, pages: Pages) -> Result<Self> {
        // SAFETY: the storage owns the range.
        unsafe { Self::new(backend, pages.non_null(), pages.length(), Storage::Pages(pages)) }
    }

    pub(crate) fn of_vec(backend: &Backend, mut bytes: Vec<u8>) -> Result<Self> {
        let start = NonNull::new(bytes.as_mut_ptr()).unwrap_or(NonNull::dangling());
        // SAFETY: the storage owns the range, and moving a vector leaves its bytes in place.
        unsafe { Self::new(backend, start, bytes.len(), Storage::Vec(bytes)) }
    }

    /// Maps the program's own memory.
    ///
    /// # Safety
    /// `bytes` stay valid until this is dropped, and are written only if the pointer allows it and
    /// `is_written` says so.
    pub unsafe fn borrowed(
        backend: &Backend,
        bytes: NonNull<[u8]>,
        is_written: bool,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(backend, bytes.cast(), bytes.len(), Storage::Borrowed { is_written }) }
    }

    /// # Safety
    /// The range stays valid for as long as `storage`.
    unsafe fn new(
        backend: &Backend,
        start: NonNull<u8>,
        length: usize,
        storage: Storage,
    ) -> Result<Self> {
        let is_written = storage.is_written();
        if is_inherited(backend) {
            return Err(Error::Inherited);
        }
        // SAFETY: `drop` unmaps the range before its storage goes.
        let mapped = unsafe {
            if is_written { backend.map(start, length) } else { backend.map_source(start, length) }
        };
        let address = mapped.map_err(|cause| {
            let cure = match cause.raw_os_error() {
                Some(libc::EFAULT) if is_written => {
                    "Linux lets a card write neither read-only memory nor a shared mapping of a \
                     file on disk, so use ordinary memory, or a file in /dev/shm"
                }
                Some(libc::EFAULT) => "use memory that is mapped and readable",
                _ => "register less at once, or raise the limit with `ulimit -l`",
            };
            Error::system(format!("pin {length} bytes for the device"), cause, cure)
        })?;
        Ok(Self { start, length, address, backend: Arc::clone(backend), storage })
    }

    /// Whether the device may write it.
    pub fn is_written(&self) -> bool {
        self.storage.is_written()
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Its bytes.
    #[inline(always)]
    pub fn length(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> HostAddress {
        self.address
    }

    #[inline(always)]
    pub(crate) fn backend(&self) -> &Backend {
        &self.backend
    }

    #[inline(always)]
    fn at(&self, offset: usize, length: usize) -> Result<*mut u8> {
        if offset.checked_add(length).is_none_or(|end| end > self.length) {
            return Err(Error::out_of_bounds(offset, length, self.length));
        }
        Ok(self.start().wrapping_add(offset))
    }

    /// A word of page-aligned memory that the NIC publishes, and with it all that came before.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> u64 {
        assert!(offset.is_multiple_of(8) && offset / 8 < self.length / 8);
        debug_assert!(self.start.cast::<u64>().is_aligned());
        // SAFETY: the word is aligned and inside the memory.
        heard_from_device(unsafe { racy::word(self.start().add(offset)) }.load(Acquire))
    }

    /// Copies bytes out.
    #[inline(always)]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the range is inside the memory.
        self.at(offset, into.len()).map(|from| unsafe { racy::read(from, into) })
    }

    /// Copies bytes in. Not for memory that hands out slices.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is inside the memory, to which no reference exists.
        self.at(offset, bytes.len()).map(|to| unsafe { racy::write(to, bytes) })
    }
}

impl Drop for Dma {
    fn drop(&mut self) {
        if !is_inherited(&self.backend) {
            self.backend.unmap(self.address);
        }
    }
}

/// Whether an ancestor of this process opened it. Its locks may then be held for good.
#[inline]
pub(crate) fn is_inherited(backend: &Backend) -> bool {
    is_forked() && backend.fault() == Some(INHERITED)
}
