//! Counts what the NIC's own operations cannot serve, for `ferrule stats`.

use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::layer::PROVIDER;
use crate::nic::driver::leave_counts;

#[derive(Clone, Copy)]
pub enum Count {
    /// Windows that the MPI has made in the layer's place, and calls on those.
    Windows,
    Calls,
    LockedAccumulates,
}

const NAMES: [&str; 3] = ["mpi_windows_passed", "mpi_calls_passed", "mpi_locked_accumulates"];
static COUNTS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

pub fn count(count: Count) {
    static ONCE: Once = Once::new();
    extern "C" fn leave() {
        let counts = COUNTS.iter().map(|it| it.swap(0, Relaxed));
        let counts: Vec<_> = NAMES.into_iter().zip(counts).collect();
        if counts.iter().any(|it| it.1 != 0) {
            leave_counts(&counts);
        }
    }
    extern "C" fn forget() {
        COUNTS.iter().for_each(|it| it.store(0, Relaxed));
    }
    if PROVIDER.get().is_some() {
        COUNTS[count as usize].fetch_add(1, Relaxed);
        // SAFETY: this library is never unloaded, and a forked child may store.
        ONCE.call_once(|| unsafe {
            libc::atexit(leave);
            libc::pthread_atfork(None, None, Some(forget));
        });
    }
}
