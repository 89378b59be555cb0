//! MPICH 5 gives its core away after every poll of a wait, even the one that ends it, and has no
//! setting against that. The system call takes longer than a short message. The provider already
//! yields when a rank waits for long or shares its core, so most of MPICH's calls are dropped.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use ferrule::process::cores;

use super::abi::Abi;
use super::rebind;

/// One call in so many still yields, for a thread that waits for MPICH's lock.
const CALLS_PER_YIELD: u32 = 256;

pub fn thin_out() {
    if Abi::get().is_mpich() && !cores::is_crowded() {
        let address = yield_seldom as *const () as usize;
        rebind::divert(c"PMPI_Get_library_version", c"sched_yield", address);
    }
}

extern "C" fn yield_seldom() -> c_int {
    static CALLER: AtomicUsize = AtomicUsize::new(0);
    static IS_THREADED: AtomicBool = AtomicBool::new(false);
    static CALLS: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the call has no argument, and cannot fail.
    let own = unsafe { libc::pthread_self() } as usize;
    // Several threads pass MPICH's lock on by yielding.
    if !IS_THREADED.load(Relaxed) {
        if CALLER.load(Relaxed) != own && CALLER.swap(own, Relaxed) != 0 {
            IS_THREADED.store(true, Relaxed);
        }
        let calls = CALLS.load(Relaxed).wrapping_add(1);
        CALLS.store(calls, Relaxed);
        if !calls.is_multiple_of(CALLS_PER_YIELD) {
            return 0;
        }
    }
    std::thread::yield_now();
    0
}
