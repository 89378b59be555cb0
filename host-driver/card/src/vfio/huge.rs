//! Keeps pinned hugetlbfs pages from forked children, where the kernel would not copy them.
//!
//! Before Linux 5.12 a fork shares a private mapping's huge pages, pinned or not. The parent's next
//! store then goes to a copy, which its card knows nothing of. All the work is done at a fork, so
//! pinning costs no more, and a child lacks only the pages that were pinned just then.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io, ptr};

use ferrule_device::process::say;
use rustix::mm::{Advice, madvise};

struct Pins {
    /// The file that lists this process's mappings.
    smaps: PathBuf,
    added: u64,
    all: BTreeMap<u64, Range<u64>>,
    /// During a fork.
    withheld: Vec<Range<u64>>,
}

fn pins() -> MutexGuard<'static, Pins> {
    static PINS: Mutex<Pins> = Mutex::new(Pins {
        smaps: PathBuf::new(),
        added: 0,
        all: BTreeMap::new(),
        withheld: Vec::new(),
    });
    PINS.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// Held across a fork, so that nothing is pinned unseen.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Pins>>>> = const { Cell::new(None) };
}

/// While this lives, children do not get the private huge pages in a range of this process.
pub struct Withheld(u64);

impl Withheld {
    /// Comes before the pinning.
    pub fn new(smaps: &Path, bytes: Range<u64>) -> Self {
        extern "C" fn watch_forks() {
            // SAFETY: the handlers take no arguments, and last as long as this code is loaded.
            unsafe { libc::pthread_atfork(Some(hide), Some(show), Some(forget)) };
        }
        // Unlike Rust's, this one survives a fork that interrupts it.
        static mut ONCE: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
        // SAFETY: only this call uses the variable.
        unsafe { libc::pthread_once(&raw mut ONCE, watch_forks) };
        let mut pins = pins();
        smaps.clone_into(&mut pins.smaps);
        pins.added += 1;
        let number = pins.added;
        pins.all.insert(number, bytes);
        Self(number)
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        pins().all.remove(&self.0);
    }
}

impl Pins {
    fn withhold(&mut self) -> io::Result<()> {
        if self.all.is_empty() {
            return Ok(());
        }
        for (mapping, page) in private_huge(&String::from_utf8_lossy(&fs::read(&self.smaps)?)) {
            for pin in self.all.values() {
                let (start, end) = (pin.start.max(mapping.start), pin.end.min(mapping.end));
                if start < end {
                    let pages = start / page * page..end.next_multiple_of(page);
                    self.withheld.push(pages.clone());
                    advise(pages, Advice::LinuxDontFork)?;
                }
            }
        }
        Ok(())
    }
}

extern "C" fn hide() {
    let mut pins = pins();
    if let Err(error) = pins.withhold() {
        say(format_args!(
            "this fork may part the program from huge pages that its card uses: {error}; \
             use Linux 5.12 or later"
        ));
    }
    FORKING.set(Some(ManuallyDrop::new(pins)));
}

extern "C" fn show() {
    if let Some(mut pins) = FORKING.take().map(ManuallyDrop::into_inner) {
        pins.withheld.drain(..).for_each(|pages| _ = advise(pages, Advice::LinuxDoFork));
    }
}

/// A child has no pins. Its heap may be among the missing pages, so nothing there is read or freed.
extern "C" fn forget() {
    if let Some(mut pins) = FORKING.take().map(ManuallyDrop::into_inner) {
        mem::forget((mem::take(&mut pins.all), mem::take(&mut pins.withheld)));
    }
}

fn advise(pages: Range<u64>, advice: Advice) -> rustix::io::Result<()> {
    let start = ptr::without_provenance_mut(pages.start as usize);
    // SAFETY: advice about forks changes no memory of this process.
    unsafe { madvise(start, (pages.end - pages.start) as usize, advice) }
}

/// The private hugetlbfs mappings that a child would get, each with the size of its pages.
fn private_huge(smaps: &str) -> Vec<(Range<u64>, u64)> {
    let (mut found, mut mapping, mut page) = (Vec::new(), 0..0, 1);
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        let has = |flag| line.split_whitespace().any(|word| word == flag);
        match words.next().unwrap_or_default() {
            "KernelPageSize:" => {
                page = words.next().and_then(|it| it.parse().ok()).map_or(1, |kib: u64| kib << 10);
            }
            "VmFlags:" if has("ht") && !has("ms") && !has("dc") => {
                found.push((mapping.clone(), page));
            }
            first => {
                let ends = first.split_once('-').map(<[&str; 2]>::from);
                let ends = ends.map(|ends| ends.map(|end| u64::from_str_radix(end, 16)));
                if let Some([Ok(start), Ok(end)]) = ends {
                    mapping = start..end;
                }
            }
        }
    }
    found
}
