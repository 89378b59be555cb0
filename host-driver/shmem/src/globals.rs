//! The program's global variables, as windows.
//!
//! Within a host their pages are swapped for those of a shared window, so that other PEs reach them
//! directly. A forked child gets private ones back.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};
use std::sync::Mutex;

use ferrule::Result;
use ferrule_core::Hosted;
use ferrule_device::Pages;
use rustix::param::page_size;

use crate::channel::Channel;

/// A shared window has all of its memory at once, and a program may never touch a huge array.
const MOST_SHARED: usize = 256 << 20;

/// The ranges whose pages are shared.
static SHARED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

thread_local! {
    /// During a fork: the child's pages for each of those.
    static COPIES: RefCell<Vec<(Option<Pages>, Range<usize>)>> = const { RefCell::new(Vec::new()) };
}

/// Another thread could write a page between its copying and its swap.
pub fn has_one_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

/// The pages of the main program that stay writable.
pub fn ranges() -> Vec<Range<usize>> {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `to` is the vector below.
        let (base, headers, ranges) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info.dlpi_addr, headers, &mut *to.cast::<Vec<Range<usize>>>())
        };
        let span = |it: &libc::Elf64_Phdr| {
            (base + it.p_vaddr) as usize..(base + it.p_vaddr + it.p_memsz) as usize
        };
        let sealed = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO).map_or(0..0, span);
        let is_writable =
            |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0;
        for Range { start, end } in headers.iter().filter(is_writable).map(span) {
            let start = if sealed.contains(&start) { sealed.end } else { start };
            if start < end {
                ranges.push(start / page_size() * page_size()..end.next_multiple_of(page_size()));
            }
        }
        1
    }
    let mut ranges = Vec::new();
    // SAFETY: the callback has its type, and the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut ranges).cast()) };
    ranges
}

/// Copies the pages of `from` to zeroed ones, but for those that would stay so.
///
/// # Safety
/// Both are mapped, and are apart.
unsafe fn copy_pages(from: &Range<usize>, to: usize) {
    let mut page = vec![0; page_size()];
    for offset in (0..from.len()).step_by(page.len()) {
        // SAFETY: the caller's promise.
        unsafe {
            ferrule_device::racy::read(with_exposed_provenance_mut(from.start + offset), &mut page);
            if page.iter().fold(0, |bits, byte| bits | byte) != 0 {
                ferrule_device::racy::write(with_exposed_provenance_mut(to + offset), &page);
            }
        }
    }
}

/// Puts the pages at `from` in place of `range`. With `keeps`, they are shared ones, and stay at `from` too.
///
/// # Safety
/// They hold what `range` does, which nothing writes meanwhile.
unsafe fn swap_in(from: usize, keeps: bool, range: &Range<usize>) -> bool {
    let (from, to) =
        (with_exposed_provenance_mut(from), with_exposed_provenance_mut::<c_void>(range.start));
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: the caller's promise.
    unsafe { libc::mremap(from, if keeps { 0 } else { range.len() }, range.len(), flags, to) == to }
}

pub fn expose(channel: &Channel, range: &Range<usize>, is_alone: bool) -> Result<Hosted> {
    if is_alone
        && range.len() <= MOST_SHARED
        && let Some(window) = channel.host(None, range.len()).ok().filter(Hosted::is_shared)
    {
        // SAFETY: the window is new and as long, and only this thread runs the program.
        if unsafe {
            copy_pages(range, window.address());
            swap_in(window.address(), true, range)
        } {
            SHARED.lock().iter_mut().for_each(|all| all.push(range.clone()));
            return Ok(window);
        }
    }
    channel.host(NonNull::new(with_exposed_provenance_mut(range.start)), range.len())
}

/// It runs as the library is loaded, so the program's own fork handlers come later, and see the
/// child's pages in the child.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = unshare_at_forks;

extern "C" fn unshare_at_forks() {
    /// The parent goes on writing as soon as it has forked, so the copy comes before.
    extern "C" fn before() {
        let copy = |range: &Range<usize>| {
            let pages = Pages::private(range.len()).ok();
            // SAFETY: the pages are new, and as long.
            pages
                .iter()
                .for_each(|it| unsafe { copy_pages(range, it.start().expose_provenance()) });
            (pages, range.clone())
        };
        COPIES.set(SHARED.lock().iter().flat_map(|all| all.iter()).map(copy).collect());
    }
    extern "C" fn in_parent() {
        COPIES.take();
    }
    extern "C" fn in_child() {
        SHARED.try_lock().iter_mut().for_each(|all| all.clear());
        for (pages, range) in COPIES.take() {
            // SAFETY: they are the copy, and the child has one thread.
            let swap =
                |it: &Pages| unsafe { swap_in(it.start().expose_provenance(), false, &range) };
            if !pages.as_ref().is_some_and(swap) {
                ferrule::process::say("a forked child has no memory for its global variables");
                std::process::abort();
            }
            std::mem::forget(pages);
        }
    }
    // SAFETY: the handlers have their type, and the library is never unloaded.
    let code = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    assert_eq!(code, 0, "there is no memory for fork handlers");
}
