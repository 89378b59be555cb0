//! Zeroed, page-aligned memory that is only reached through raw pointers.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// A mapping of its own, which the kernel fills as it is touched.
#[derive(Debug)]
pub struct Pages {
    start: NonNull<u8>,
    length: usize,
    /// The whole mapping, with the slack that aligning it took.
    mapping: (*mut u8, usize),
    /// Whether dropping it also frees the pages of the file behind it.
    owns_file_pages: bool,
}

// SAFETY: it only hands out raw pointers, whose users answer for their accesses.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Memory private to this process.
    pub fn private(length: usize) -> io::Result<Self> {
        Self::reserve(length, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// A view of `length` bytes of `file`, from the page-aligned `offset`.
    pub fn shared(file: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Self> {
        let pages = Self::reserve(length, ProtFlags::empty())?;
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces only part of the reservation that was just made.
        unsafe { mm::mmap(pages.start().cast(), length.max(1), access, flags, file, offset) }?;
        Ok(pages)
    }

    /// Address space, aligned so that huge pages can back it if it is large enough for one.
    fn reserve(length: usize, access: ProtFlags) -> io::Result<Self> {
        let alignment = if length >= HUGE_PAGE && !cfg!(miri) { HUGE_PAGE } else { 1 };
        let size = length.checked_add(alignment).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the kernel picks an unused address.
        let mapping =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE) }?;
        let mapping = mapping.cast::<u8>();
        let start = mapping.map_addr(|address| address.next_multiple_of(alignment));
        let start = NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, length, mapping: (mapping, size), owns_file_pages: false })
    }

    /// Makes dropping this view free the file's pages, which peers may keep mapped for longer.
    pub(crate) fn owning_file_pages(mut self) -> Self {
        self.owns_file_pages = true;
        self
    }

    /// Asks for huge pages, which spare random accesses most of their TLB misses. The kernel may
    /// decline, and the memory works either way.
    pub fn prefer_huge_pages(&self) {
        if self.length >= HUGE_PAGE && !cfg!(miri) {
            // SAFETY: the range is ours, and this advice keeps its contents.
            let _ = unsafe { mm::madvise(self.start().cast(), self.length, Advice::LinuxHugepage) };
        }
    }

    /// Moves the touched parts of a shared view to huge pages now. Kernels often give shared memory
    /// none on their own. This too may be declined.
    pub(crate) fn collapse(&self) {
        const MADV_COLLAPSE: libc::c_int = 25;
        let whole_pages = self.length / HUGE_PAGE * HUGE_PAGE;
        if whole_pages != 0 {
            // SAFETY: the range is ours, and this advice keeps its contents.
            unsafe { libc::madvise(self.start().cast(), whole_pages, MADV_COLLAPSE) };
        }
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The first byte, which is never null.
    pub fn non_null(&self) -> NonNull<u8> {
        self.start
    }

    /// Its size in bytes.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and pointers into it may not outlive `self`.
        unsafe {
            if self.owns_file_pages {
                let _ = mm::madvise(self.start().cast(), self.length, Advice::LinuxRemove);
            }
            let _ = mm::munmap(self.mapping.0.cast(), self.mapping.1);
        }
    }
}
