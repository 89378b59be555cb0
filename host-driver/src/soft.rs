//! The software NIC: the firmware on the host's own CPU, between processes or threads.
//!
//! [`Job::join`](crate::Job::join) opens one for each process. This module puts all the ranks of a
//! job in one process, which suits tests.

#[doc(hidden)]
pub use ferrule_soft::{LiveNic, live};
pub use ferrule_soft::{Progress, UdpOptions};

#[doc(hidden)]
pub use crate::soft_devices::connect;
pub use crate::soft_devices::{devices, udp_devices};
use crate::{Device, Error, Job, Rank, Result};

/// Runs `program` as `ranks` ranks, each on a thread of its own, and returns their results.
///
/// ```
/// let sums = ferrule::soft::run(3, |mut job| {
///     let mut sum = [job.rank()];
///     job.all_reduce(&mut sum, |left, right| left + right).map(|()| sum[0])
/// })?;
/// assert!(sums.into_iter().all(|sum| sum.unwrap() == 3));
/// # Ok::<(), ferrule::Error>(())
/// ```
///
/// # Panics
/// If a rank does.
pub fn run<T: Send>(ranks: u32, program: impl Fn(Job) -> T + Sync) -> Result<Vec<T>> {
    run_on(devices(ranks, Progress::Standby)?, program)
}

/// Like [`run`], on all the `devices` that one call of [`devices`] or [`udp_devices`] gave.
///
/// # Panics
/// If a rank does.
pub fn run_on<T: Send>(devices: Vec<Device>, program: impl Fn(Job) -> T + Sync) -> Result<Vec<T>> {
    let in_place = |(rank, device): (Rank, &Device)| {
        (device.rank(), device.ranks() as usize) == (rank, devices.len())
    };
    if !(0..).zip(&devices).all(in_place) {
        return Err(Error::Invalid("these are not one job's devices; pass all, in order".into()));
    }
    let jobs = Job::of_devices(devices)?;
    Ok(std::thread::scope(|scope| {
        let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(|| program(job))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    }))
}
