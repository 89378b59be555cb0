//! Learns from userfaultfd when memory is unmapped, discarded or moved.
//!
//! Mappings are registered for write-protection faults and never protected, so no access of the
//! program ever faults to us. They are registered whole, since `mremap` fails across a split one.
//!
//! The kernel holds a thread that changes such a mapping until the event has been read, perhaps
//! inside `malloc` with its locks taken. So the reader neither allocates nor locks.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, thread};

use linux_raw_sys::general as uffd;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

use crate::process::{Kept, PerProcess, spawn};

/// Buffers that a process can watch at once.
const WATCHES: usize = 4096;

/// How often a check gives way to a change that is under way, before it gives up.
const YIELDS: u32 = 1000;

/// The pages of one watch. It is free while `end` is zero.
struct Slot {
    start: AtomicUsize,
    end: AtomicUsize,
    is_stale: AtomicBool,
}

static SLOTS: [Slot; WATCHES] = [const {
    Slot { start: AtomicUsize::new(0), end: AtomicUsize::new(0), is_stale: AtomicBool::new(false) }
}; WATCHES];

/// Set from before the reader takes an event until it has marked the slots, and while it starts.
static IS_READING: AtomicBool = AtomicBool::new(true);

/// What has become of a watched buffer's pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mapping {
    Same,
    Changed,
    /// Some watched memory is being changed, and it is too early to say which.
    Changing,
}

pub(super) struct Watch(&'static Slot);

impl Watch {
    /// `None` unless the kernel will report every way in which `bytes` can lose their pages.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let watcher = watcher()?;
        let Range { start, end } = bytes.as_ptr_range();
        let (start, end) = (start.addr(), end.addr());
        let mappings = private_mappings(start..end)?;
        let claim = |slot: &&Slot| slot.end.compare_exchange(0, end, SeqCst, SeqCst).is_ok();
        let watch = Self(SLOTS.iter().find(claim)?);
        watch.0.start.store(start, SeqCst);
        watch.0.is_stale.store(false, SeqCst);
        let mut request = uffd::uffdio_register {
            range: uffd::uffdio_range { start: mappings.start as u64, len: mappings.len() as u64 },
            mode: uffd::UFFDIO_REGISTER_MODE_WP.into(),
            ioctls: 0,
        };
        // SAFETY: the request has its type, and this mode leaves every access as it was.
        unsafe { control::<{ UFFDIO_REGISTER as Opcode }, _>(&watcher.events, &mut request) }
            .ok()?;
        Some(watch)
    }

    pub fn is_stale(&self) -> bool {
        self.0.is_stale.load(SeqCst)
    }

    /// Takes account of every change that began before this call.
    pub fn mapping(&self) -> Mapping {
        for _ in 0..YIELDS {
            if is_settled() {
                return if self.is_stale() { Mapping::Changed } else { Mapping::Same };
            }
            thread::yield_now();
        }
        Mapping::Changing
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.end.store(0, SeqCst);
    }
}

/// Whether every change so far has been marked in the slots.
///
/// An address is free for reuse before its event is read, so another thread can have new memory
/// there already. The kernel knows: until then it answers any request with `EAGAIN`.
pub(super) fn is_settled() -> bool {
    let Some(watcher) = watcher() else { return false };
    let nothing = uffd::uffdio_range { start: 0, len: 0 };
    let mut request = uffd::uffdio_writeprotect { range: nothing, mode: 0 };
    // SAFETY: the request has its type, and names no memory.
    let answer =
        unsafe { control::<{ UFFDIO_WRITEPROTECT as Opcode }, _>(&watcher.events, &mut request) };
    answer == Err(Errno::INVAL) && !IS_READING.load(SeqCst)
}

/// The mappings that hold `bytes`, if they are all private and anonymous. Any other kind can lose
/// its pages through a file, with no event.
fn private_mappings(bytes: Range<usize>) -> Option<Range<usize>> {
    let mut first = None;
    for line in BufReader::new(fs::File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        if end? <= bytes.start {
            continue;
        }
        let (access, inode) = (fields.next()?, fields.nth(2)?);
        if !access.ends_with('p') || inode != "0" {
            return None;
        }
        first = first.or(start);
        if end? >= bytes.end {
            return Some(first?..end?);
        }
    }
    None
}

struct Watcher {
    events: Kept,
}

/// The process's one watcher, which lasts as long as the process.
fn watcher() -> Option<&'static Watcher> {
    static WATCHER: PerProcess<OnceLock<Option<&'static Watcher>>> = PerProcess::new();
    *WATCHER.get().get_or_init(|| {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(uffd::UFFD_USER_MODE_ONLY);
        // SAFETY: the descriptor is never used to fill or protect memory.
        let events = Kept::open(|| unsafe { userfaultfd(flags) }).ok()?;
        let features = uffd::UFFD_FEATURE_EVENT_UNMAP
            | uffd::UFFD_FEATURE_EVENT_REMOVE
            | uffd::UFFD_FEATURE_EVENT_REMAP;
        let mut request = uffd::uffdio_api { api: 0xAA, features: features.into(), ioctls: 0 };
        // SAFETY: the request has its type.
        unsafe { control::<{ UFFDIO_API as Opcode }, _>(&events, &mut request) }.ok()?;
        let watcher = &*Box::leak(Box::new(Watcher { events }));
        IS_READING.store(true, SeqCst);
        spawn("ferrule-unmaps", || read_events(&watcher.events)).ok()?;
        // A thread allocates as it starts, so nothing is watched until it has.
        while IS_READING.load(SeqCst) {
            thread::yield_now();
        }
        Some(watcher)
    })
}

fn read_events(events: &OwnedFd) {
    loop {
        IS_READING.store(false, SeqCst);
        let _ = poll(&mut [PollFd::new(events, PollFlags::IN)], None);
        IS_READING.store(true, SeqCst);
        let mut message = [0_u8; size_of::<uffd::uffd_msg>()];
        match rustix::io::read(events, &mut message) {
            Ok(_) => {}
            Err(Errno::AGAIN | Errno::INTR) => continue,
            // The program has closed the descriptor. Nothing counts as settled from now on.
            Err(_) => return,
        }
        let [_, first, second, third]: [u64; 4] = zerocopy::transmute!(message);
        let is_move = u32::from(message[0]) == uffd::UFFD_EVENT_REMAP;
        let (start, end) = (first as usize, if is_move { first + third } else { second } as usize);
        for slot in &SLOTS {
            if start < slot.end.load(SeqCst) && slot.start.load(SeqCst) < end {
                slot.is_stale.store(true, SeqCst);
            }
        }
    }
}

/// # Safety
/// `T` is the argument of `REQUEST`, which does no harm to the program's memory.
unsafe fn control<const REQUEST: Opcode, T>(
    events: &OwnedFd,
    argument: &mut T,
) -> Result<(), Errno> {
    // SAFETY: the caller's promise.
    unsafe { ioctl(events, Updater::<REQUEST, T>::new(argument)) }
}
