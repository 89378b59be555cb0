//! The kernel's table of what a card may reach, which all of the card's processes share.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use linux_raw_sys::ioctl::{VFIO_IOMMU_MAP_DMA, VFIO_IOMMU_UNMAP_DMA};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::ioctl::{Opcode, Updater, ioctl};
use vfio_bindings::bindings::vfio::{
    VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, vfio_iommu_type1_dma_map,
    vfio_iommu_type1_dma_unmap,
};

pub trait Container {
    /// Pins this process's pages from `start` on, and maps them at `addresses`. A failure leaves
    /// nothing behind. It is `EXIST` if some of the addresses are mapped, and otherwise `FAULT` if
    /// the pages do not allow it.
    ///
    /// # Safety
    /// As for [`Hardware::map`](crate::Hardware::map).
    unsafe fn map(&self, addresses: Range<u64>, start: u64, is_written: bool) -> Result<()>;

    /// Ends the mappings in `addresses`. Before Linux 6.0 it stops at the first of another process,
    /// even of a dead one, and still succeeds.
    fn unmap(&self, addresses: Range<u64>) -> Result<()>;

    /// Runs `work`, which only makes system calls, in a child, and waits until that has ended.
    fn in_child(&self, work: impl FnOnce()) -> Result<()>;

    /// Whether this process can unpin what a dead one has left. Distributions give older kernels
    /// newer drivers, so only a trial tells. `free` is a page of addresses, which a failure uses up.
    fn frees_the_dead(&self, free: Range<u64>) -> Result<bool> {
        let page = (&raw const free).addr() as u64 & !(free.end - free.start - 1);
        // SAFETY: the card may only read the page, and is never told of it.
        self.in_child(|| _ = unsafe { self.map(free.clone(), page, false) })?;
        Ok(self.clear(free))
    }

    /// Unmaps `addresses`, and returns whether no mapping is left there.
    fn clear(&self, addresses: Range<u64>) -> bool {
        // SAFETY: the process has no page at zero, so nothing gets mapped.
        self.unmap(addresses.clone()).is_ok()
            && unsafe { self.map(addresses, 0, false) } != Err(Errno::EXIST)
    }
}

impl Container for BorrowedFd<'_> {
    unsafe fn map(&self, addresses: Range<u64>, start: u64, is_written: bool) -> Result<()> {
        let mut request = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags: VFIO_DMA_MAP_FLAG_READ | if is_written { VFIO_DMA_MAP_FLAG_WRITE } else { 0 },
            vaddr: start,
            iova: addresses.start,
            size: addresses.end - addresses.start,
        };
        // SAFETY: the request has its type, and the caller answers for what the card does.
        unsafe { ioctl(self, Updater::<{ VFIO_IOMMU_MAP_DMA as Opcode }, _>::new(&mut request)) }
    }

    fn unmap(&self, addresses: Range<u64>) -> Result<()> {
        let mut request = vfio_iommu_type1_dma_unmap {
            argsz: size_of::<vfio_iommu_type1_dma_unmap>() as u32,
            iova: addresses.start,
            size: addresses.end - addresses.start,
            ..Default::default()
        };
        // SAFETY: the request has its type, and only takes memory away from the card.
        unsafe { ioctl(self, Updater::<{ VFIO_IOMMU_UNMAP_DMA as Opcode }, _>::new(&mut request)) }
    }

    fn in_child(&self, work: impl FnOnce()) -> Result<()> {
        let checked = |result: i32| match result {
            0.. => Ok(result),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        };
        // SAFETY: the child has a copy of the memory, and takes no lock. Unlike `fork` this runs
        // no handler, which would close the container, and the child's end raises no signal.
        unsafe {
            let child =
                checked(libc::syscall(libc::SYS_clone, 0_u64, 0_u64, 0_u64, 0_u64, 0_u64) as i32)?;
            if child == 0 {
                work();
                libc::_exit(0);
            }
            retry_on_intr(|| checked(libc::waitpid(child, null_mut(), libc::__WALL))).map(drop)
        }
    }
}
