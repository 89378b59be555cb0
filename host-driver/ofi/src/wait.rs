//! Waiting: what a thread sleeps on, and when one that polls lets others run.

use std::cell::Cell;
use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use ferrule::process::{Kept, cores};
use ferrule_ofi_abi::*;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};

use crate::error::{Errno, Result, require};

/// How long a wait polls an idle NIC before it sleeps.
const SPIN: Duration = Duration::from_micros(200);
/// The longest sleep. Of several threads on one bell, one may silence it before another has woken.
const NAP: Duration = Duration::from_millis(100);

/// A descriptor that is readable once it has been rung, or a NIC that it watches has interrupted.
pub struct Bell {
    epoll: Kept,
    event: Kept,
    /// A timer, once one has been needed.
    alarm: OnceLock<Kept>,
    is_signalled: AtomicBool,
}

fn create_timer() -> Result<OwnedFd> {
    let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
    // SAFETY: the call takes no pointer, and the descriptor that it returns is nobody else's.
    unsafe {
        let timer = libc::timerfd_create(libc::CLOCK_MONOTONIC, flags);
        require(timer >= 0, libc::EMFILE).map(|()| OwnedFd::from_raw_fd(timer))
    }
}

impl Bell {
    /// The bell for one of libfabric's kinds of wait object.
    pub fn for_kind(kind: c_int) -> Result<Option<Self>> {
        match kind {
            FI_WAIT_NONE => Ok(None),
            FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_YIELD => {
                let epoll = Kept::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
                let event =
                    Kept::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
                epoll::add(&epoll, &event, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
                Ok(Some(Self { epoll, event, alarm: OnceLock::new(), is_signalled: false.into() }))
            }
            _ => Err(Errno(FI_ENOSYS)),
        }
    }

    pub fn fd(&self) -> c_int {
        self.epoll.as_raw_fd()
    }

    pub fn watch(&self, interrupt: BorrowedFd<'_>) -> Result {
        Ok(epoll::add(&self.epoll, interrupt, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }

    pub fn ignore(&self, interrupt: BorrowedFd<'_>) {
        // It fails only if the descriptor is not watched.
        let _ = epoll::delete(&self.epoll, interrupt);
    }

    #[cold]
    pub fn ring(&self) {
        // It fails only when the count is full, and then it is readable anyway.
        let _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
    }

    #[cold]
    pub fn ring_after(&self, time: Duration) -> Result {
        let alarm = match self.alarm.get() {
            Some(alarm) => alarm,
            None => {
                let timer = Kept::open(create_timer)?;
                self.watch(timer.as_fd())?;
                self.alarm.get_or_init(|| timer)
            }
        };
        let [it_interval, it_value] = [Duration::ZERO, time].map(|it| libc::timespec {
            tv_sec: it.as_secs() as _,
            tv_nsec: it.subsec_nanos().into(),
        });
        let once = libc::itimerspec { it_interval, it_value };
        // SAFETY: it only reads `once`.
        let outcome = unsafe { libc::timerfd_settime(alarm.as_raw_fd(), 0, &once, null_mut()) };
        require(outcome == 0, FI_EINVAL)
    }

    pub fn silence(&self) {
        for source in [Some(&self.event), self.alarm.get()].into_iter().flatten() {
            // It fails only if it was silent.
            let _ = rustix::io::read(source, &mut [0; 8]);
        }
    }

    /// Ends one wait, which may not have begun yet.
    pub fn signal(&self) {
        self.is_signalled.store(true, SeqCst);
        self.ring();
    }

    /// Calls `check` until it finds something, the bell is signalled, or the time is up. A negative
    /// time never is. `check` is told when a sleep would follow, and must then arm the bell first.
    /// It also says whether the NIC has had work, which peers that use RMA give it unseen.
    pub fn wait<T>(
        &self,
        milliseconds: c_int,
        mut check: impl FnMut(bool) -> Result<(Option<T>, bool)>,
    ) -> Result<Option<T>> {
        let limit = u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis);
        let (start, mut waited, mut busy) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        loop {
            let sleeps = waited - busy > SPIN;
            let (found, mut is_busy) = check(sleeps)?;
            if found.is_some() {
                return Ok(found);
            }
            if waited >= limit || self.is_signalled.swap(false, SeqCst) {
                return Ok(None);
            }
            if sleeps {
                let nap = Timespec::try_from(NAP.min(limit - waited)).ok();
                // A signal only ends the sleep early.
                is_busy =
                    poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], nap.as_ref()) == Ok(1);
            }
            waited = start.elapsed();
            if is_busy {
                busy = waited;
                note_activity();
            }
        }
    }
}

/// Empty polls in the whole process, of which some may be missed, since anything last happened.
static IDLE_POLLS: AtomicU32 = AtomicU32::new(0);
/// Whether the core was last taken by someone who soon gave it back, as a rank that waits does.
static IS_SHARED: AtomicBool = AtomicBool::new(false);
/// Empty polls between two offers of a shared core, and between two looks at the clock otherwise.
const POLLS_IF_SHARED: u32 = 8;
const POLLS_PER_CLOCK: u32 = 128;
/// Longer than a round trip, since whoever else takes the core may keep it for milliseconds.
const PATIENCE: Duration = Duration::from_micros(50);
/// A shorter yield has found nobody, and a longer one somebody who does not yield.
const TURN: Range<Duration> = Duration::from_micros(2)..Duration::from_micros(200);

#[inline(always)]
pub fn note_activity() {
    if IDLE_POLLS.load(Relaxed) != 0 {
        IDLE_POLLS.store(0, Relaxed);
    }
}

/// MPI libraries poll without end. With more ranks than cores, the one that they wait for needs
/// this core.
#[inline(always)]
pub fn note_empty_poll() {
    let polls = IDLE_POLLS.load(Relaxed).wrapping_add(1);
    IDLE_POLLS.store(polls, Relaxed);
    if polls.is_multiple_of(POLLS_IF_SHARED)
        && (IS_SHARED.load(Relaxed) || polls.is_multiple_of(POLLS_PER_CLOCK) || cores::is_crowded())
    {
        consider_yielding(polls);
    }
}

/// The same for a wait of our own, in which no MPI yields.
#[inline(always)]
pub fn note_empty_wait() {
    if cores::is_crowded() { std::thread::yield_now() } else { note_empty_poll() }
}

/// Whether another thread has had this one's core since the last call. On a slow or virtual CPU,
/// even a yield that finds nobody takes as long as a turn.
fn has_lost_core() -> bool {
    thread_local!(static SWITCHES: Cell<libc::c_long> = const { Cell::new(0) });
    // SAFETY: the call fills in a plain C structure.
    let switches = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nivcsw
    };
    SWITCHES.replace(switches) != switches
}

#[cold]
fn consider_yielding(polls: u32) {
    thread_local!(static IDLE_SINCE: Cell<Instant> = Cell::new(Instant::now()));
    if cores::is_crowded() {
        return std::thread::yield_now();
    }
    let now = Instant::now();
    if polls == POLLS_PER_CLOCK {
        IDLE_SINCE.set(now);
    }
    if IS_SHARED.load(Relaxed) || now.saturating_duration_since(IDLE_SINCE.get()) > PATIENCE {
        std::thread::yield_now();
        IS_SHARED.store(TURN.contains(&now.elapsed()) && has_lost_core(), Relaxed);
        IDLE_POLLS.store(0, Relaxed);
    }
}
