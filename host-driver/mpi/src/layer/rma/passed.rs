//! Counts what the NIC's own operations cannot serve, for `ferrule stats`.

use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::layer::PROVIDER;
use crate::nic::driver::keep_counts;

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
    if PROVIDER.get().is_some() {
        COUNTS[count as usize].fetch_add(1, Relaxed);
        let read = || NAMES.into_iter().zip(COUNTS.iter().map(|it| it.load(Relaxed))).collect();
        ONCE.call_once(|| keep_counts(read));
    }
}
