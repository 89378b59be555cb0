//! What is still open when the process exits is finished and closed, as a drop would do.
//!
//! That comes after all of the program's exit handlers and destructors, which may use it yet.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::PerProcess;

/// How long an exit tries for a lock. A signal handler that exits may have interrupted its holder.
const PATIENCE: Duration = Duration::from_secs(2);

/// Something that has a part to play in an exit. Other threads may still be using it.
pub trait Departing: Send + Sync {
    /// Whether it can be worked on, found out [`with_patience`].
    fn is_free(&self) -> bool {
        true
    }

    /// Waits for its work, unless the exit's status is a failure. Nothing has been closed yet.
    fn finish(&self);

    /// Whether its `close` will wait for peers, which may be in this process. If so it closes after
    /// the others, and has now told its peers not to wait for it.
    fn stays(&self) -> bool {
        false
    }

    /// Tells its peers.
    fn close(&self, _crashed: bool) {}
}

static IS_USED: AtomicBool = AtomicBool::new(false);
static ALL: PerProcess<Mutex<Vec<Weak<dyn Departing>>>> = PerProcess::new();

/// Includes `it` in this process's exit, unless it is dropped before.
pub fn at_exit(it: Weak<dyn Departing>) {
    IS_USED.store(true, Relaxed);
    let mut all = ALL.get().lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|other| other.strong_count() != 0);
    all.push(it);
}

/// Repeats an `attempt` to take a lock, for as long as an exit should.
pub fn with_patience<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < PATIENCE => std::thread::yield_now(),
            outcome => return outcome,
        }
    }
}

/// What is open, the newest first.
fn remaining() -> Vec<Arc<dyn Departing>> {
    let all = IS_USED.load(Relaxed).then(|| with_patience(|| ALL.get().try_lock().ok()));
    all.flatten().map_or(Vec::new(), |all| all.iter().rev().filter_map(Weak::upgrade).collect())
}

extern "C" fn depart(status: c_int, _: *mut c_void) {
    let (mut all, crashed) = (remaining(), status as u8 != 0);
    all.retain(|it| it.is_free());
    if !crashed {
        all.iter().for_each(|it| it.finish());
        let staying: Vec<_> = all.extract_if(.., |it| it.stays()).collect();
        all.extend(staying);
    }
    all.iter().for_each(|it| it.close(crashed));
    // A last reference would run a drop.
    std::mem::forget(all);
}

/// Libraries' destructors run after the exit handlers, and a handler that one of them registers
/// runs after all of those. Only glibc tells a handler the status.
#[cfg(all(target_env = "gnu", not(miri)))]
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn destructor() {
        // It also runs when this code is unloaded, but nothing is open then.
        if !remaining().is_empty() {
            // SAFETY: the handler has its type, and uses no argument.
            unsafe { on_exit(depart, std::ptr::null_mut()) };
        }
    }
    destructor
};
