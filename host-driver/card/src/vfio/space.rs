//! One process's range of a card's addresses, and what is pinned in it.
//!
//! Every mapping pins anew, so none can lead to pages that have since been replaced. Addresses are
//! handed out in a circle and with gaps, so the IOMMU refuses a late or overlong access.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::container::Container;
use super::huge::Withheld;
use super::survey::System;
use crate::Error;

/// What every IOMMU translates, above the hole where interrupts go.
pub const ADDRESSES: Range<u64> = 1 << 32..1 << 39;

const HUGE_PAGE: u64 = 2 << 20;

pub struct Space {
    range: Range<u64>,
    next: u64,
    /// The kernel pins whole pages of its own size, which on Arm may be 16 or 64 KiB.
    page: u64,
    /// The start and the end of each mapping.
    taken: BTreeMap<u64, u64>,
    /// Only on a kernel that needs them. By the same starts.
    smaps: Option<PathBuf>,
    withheld: BTreeMap<u64, Withheld>,
}

impl Space {
    pub fn new(range: Range<u64>, system: &System) -> Self {
        let (page, smaps) = (page_size() as u64, system.smaps_for_forks());
        let (taken, withheld) = Default::default();
        Self { next: range.start, range, page, taken, smaps, withheld }
    }

    /// Takes addresses for the pages of `length` bytes at `start` in this process.
    fn take(&mut self, start: u64, length: u64) -> Option<Range<u64>> {
        let bytes = (start % self.page + length).next_multiple_of(self.page);
        // The IOMMU can use a huge page only if both addresses have the same offset in it.
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { self.page };
        let skew = start % alignment / self.page * self.page;
        let search = |mut from: u64| loop {
            let first = from.next_multiple_of(alignment) + skew;
            let end = first.checked_add(bytes).filter(|&end| end < self.range.end)?;
            match self.taken.range(..=end).next_back() {
                Some((_, &other_end)) if other_end >= first => from = other_end + self.page,
                _ => return Some(first..end),
            }
        };
        let found = search(self.next).or_else(|| search(self.range.start))?;
        self.taken.insert(found.start, found.end);
        self.next = found.end + self.page;
        Some(found)
    }

    /// # Safety
    /// As for [`Hardware::map`](crate::Hardware::map).
    pub unsafe fn map(
        &mut self,
        container: &impl Container,
        start: u64,
        length: u64,
        is_written: bool,
    ) -> io::Result<u64> {
        let first_page = start / self.page * self.page;
        let pages = self.take(start, length).ok_or_else(|| {
            let gib = (self.range.end - self.range.start) >> 30;
            io::Error::other(format!("this process's {gib} GiB of card addresses are used up"))
        })?;
        let withheld = self.smaps.as_ref().map(|it| Withheld::new(it, start..start + length));
        // SAFETY: the caller's promise.
        let pin = |is_written| unsafe { container.map(pages.clone(), first_page, is_written) };
        // For writing wherever that works, or the process's next write might go to a copy.
        let pinned = match pin(true) {
            Err(Errno::FAULT) if !is_written => pin(false),
            other => other,
        };
        if let Err(cause) = pinned {
            self.taken.remove(&pages.start);
            return Err(explain(cause));
        }
        self.withheld.extend(withheld.map(|it| (pages.start, it)));
        Ok(pages.start + start % self.page)
    }

    pub fn unmap(&mut self, container: &impl Container, address: u64) {
        let start = address / self.page * self.page;
        // Addresses that could not be unmapped stay taken.
        if self.taken.get(&start).is_some_and(|&end| container.unmap(start..end).is_ok()) {
            self.taken.remove(&start);
            self.withheld.remove(&start);
        }
    }
}

/// Refuses a kernel on which a broker could never unpin the memory of a rank that has ended.
pub fn check_sharing(container: &impl Container) -> crate::Result<()> {
    let failed = |cause, cure| Error::system("share the card", cause, cure);
    match container.frees_the_dead(ADDRESSES.start..ADDRESSES.start + page_size() as u64) {
        Ok(true) => Ok(()),
        Ok(false) => Err(failed(
            io::Error::other("this kernel would keep the memory of every rank that ends pinned"),
            "use Linux 6.0 or later, or start each job with `ferrule run` or `ferrule mpirun`",
        )),
        Err(cause) => Err(failed(cause.into(), "check `ulimit -u`")),
    }
}

fn explain(cause: Errno) -> io::Error {
    let reason = match (cause, getrlimit(Resource::Memlock).current) {
        (Errno::NOMEM, Some(limit)) => format!("the locked-memory limit is {} KiB", limit >> 10),
        (Errno::NOSPC, _) => "the card has as many mappings as vfio's dma_entry_limit".into(),
        _ => return cause.into(),
    };
    io::Error::new(io::ErrorKind::OutOfMemory, reason)
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::fs;
    use std::os::fd::AsFd;

    use ferrule_device::Pages;
    use ferrule_device::process::Kept;

    use super::*;

    /// Pages that Linux pins only for reading, as those of a shared mapping of a file.
    const FILE: Range<u64> = 1 << 30..2 << 30;

    #[derive(Default)]
    struct Kernel {
        is_before_6: bool,
        caller: Cell<u32>,
        /// Each with its process, and whether the card may write it.
        mappings: RefCell<Vec<(Range<u64>, u32, bool)>>,
    }

    impl Container for Kernel {
        unsafe fn map(&self, at: Range<u64>, start: u64, is_written: bool) -> Result<(), Errno> {
            let mut mappings = self.mappings.borrow_mut();
            if mappings.iter().any(|(old, ..)| old.start < at.end && at.start < old.end) {
                return Err(Errno::EXIST);
            }
            if start == 0 || (is_written && FILE.contains(&start)) {
                return Err(Errno::FAULT);
            }
            mappings.push((at, self.caller.get(), is_written));
            Ok(())
        }

        fn unmap(&self, at: Range<u64>) -> Result<(), Errno> {
            let is_allowed = |process| !self.is_before_6 || process == self.caller.get();
            let mut mappings = self.mappings.borrow_mut();
            mappings.retain(|(old, process, _)| !(at.contains(&old.start) && is_allowed(*process)));
            Ok(())
        }

        fn in_child(&self, work: impl FnOnce()) -> Result<(), Errno> {
            self.caller.set(1);
            work();
            self.caller.set(0);
            Ok(())
        }
    }

    /// On a system that does not name its kernel.
    fn space(range: Range<u64>) -> Space {
        Space::new(range, &System("/dev/null".into()))
    }

    fn map(space: &mut Space, kernel: &Kernel, bytes: Range<u64>, writes: bool) -> io::Result<u64> {
        // SAFETY: this kernel has no card.
        unsafe { space.map(kernel, bytes.start, bytes.end - bytes.start, writes) }
    }

    #[test]
    fn memory_that_the_card_writes_is_never_mapped_read_only() {
        let (mut space, kernel) = (space(ADDRESSES), Kernel::default());
        let refusal = map(&mut space, &kernel, FILE, true).unwrap_err();
        assert_eq!(Errno::from_io_error(&refusal), Some(Errno::FAULT));
        assert!(kernel.mappings.borrow().is_empty() && space.taken.is_empty());

        map(&mut space, &kernel, FILE, false).unwrap();
        map(&mut space, &kernel, FILE.end..FILE.end + 1, false).unwrap();
        assert!(kernel.mappings.borrow().iter().map(|it| it.2).eq([false, true]));
    }

    /// Which of three huge pages a forked child has, one bit for each.
    fn inherited(first: u64) -> i32 {
        let mut status = 0;
        // SAFETY: the child makes only system calls, which change no memory.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let has = |page: u64| libc::msync((first + page * HUGE_PAGE) as _, 1, 0) == 0;
                libc::_exit((0..3).map(|page| i32::from(has(page)) << page).sum());
            }
            assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
        }
        libc::WEXITSTATUS(status)
    }

    #[test]
    fn before_linux_5_12_a_child_lacks_only_the_private_huge_pages_that_are_pinned()
    -> io::Result<()> {
        let (root, pages) = (tempfile::tempdir()?, Pages::private(4 * HUGE_PAGE as usize)?);
        let (proc, first) = (root.path().join("proc"), pages.start().addr() as u64);
        let (first, kernel) = (first.next_multiple_of(HUGE_PAGE), Kernel::default());
        ["self", "sys/kernel"].iter().try_for_each(|it| fs::create_dir_all(proc.join(it)))?;
        for (release, flags, expected) in [
            ("5.10.0-28", "rd wr mr mw me de ht", 0b101),
            ("5.10.0-28", "rd wr sh mr mw me ms de ht", 0b111),
            ("5.10.0-28", "rd wr mr mw me ac hg", 0b111),
            ("5.12.0", "rd wr mr mw me de ht", 0b111),
        ] {
            let end = first + 3 * HUGE_PAGE;
            let smaps = format!(
                "{first:x}-{end:x} rw-p 00000000 00:0f 7 /anon_hugepage (deleted)\n\
                 Size:  6144 kB\nKernelPageSize:  2048 kB\nVmFlags: {flags} \n"
            );
            fs::write(proc.join("self/smaps"), smaps)?;
            fs::write(proc.join("sys/kernel/osrelease"), release)?;
            let mut space = Space::new(ADDRESSES, &System(root.path().into()));
            let middle = first + HUGE_PAGE * 3 / 2;
            let address = map(&mut space, &kernel, middle..middle + 8, true)?;
            assert_eq!(inherited(first), expected, "{flags} on {release}");
            space.unmap(&kernel, address);
            assert_eq!(inherited(first), 0b111);
        }
        Ok(())
    }

    #[test]
    fn a_kernel_that_keeps_a_dead_ranks_pages_is_refused() {
        let refusal = check_sharing(&Kernel { is_before_6: true, ..Kernel::default() });
        assert!(refusal.unwrap_err().to_string().contains("use Linux 6.0 or later"));
        let kernel = Kernel::default();
        check_sharing(&kernel).unwrap();
        assert!(kernel.mappings.borrow().is_empty());
    }

    #[test]
    fn a_child_has_the_descriptors_and_is_waited_for() {
        let file = Kept::new(tempfile::tempfile().unwrap());
        file.as_fd().in_child(|| _ = rustix::io::write(&file, b"child")).unwrap();
        assert_eq!(file.metadata().unwrap().len(), 5);
    }

    #[test]
    fn ranges_keep_apart_and_aligned_round_the_circle() {
        [4 << 10, 16 << 10, 64 << 10].into_iter().for_each(go_round_the_circle);
    }

    fn go_round_the_circle(page: u64) {
        let mut space = Space { page, ..space(ADDRESSES.start..ADDRESSES.start + (64 << 20)) };
        let mut live = std::collections::VecDeque::<Range<u64>>::new();
        for step in 1..2000_u64 {
            let (start, length) = (step * 0x12_3457, 1 + step * step * 977 % (5 << 20));
            let range = space.take(start, length).unwrap();
            assert!(range.end - range.start >= start % page + length, "step {step}");
            assert_eq!([range.start % page, range.end % page], [0, 0]);
            assert!(space.range.contains(&range.start) && space.range.contains(&range.end));
            assert!(live.iter().all(|old| old.end < range.start || range.end < old.start));
            assert!(
                length < HUGE_PAGE || (range.start + start % page) % HUGE_PAGE == start % HUGE_PAGE
            );
            live.push_back(range);
            if live.len() > 4 {
                space.taken.remove(&live.pop_front().unwrap().start);
            }
        }
        assert_eq!(space.take(0, 64 << 20), None);
    }
}
