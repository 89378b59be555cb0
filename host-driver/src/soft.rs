//! The software NIC: the firmware on the host's own CPU, between processes or threads.
//!
//! [`Job::join`](crate::Job::join) opens one for each process. This module puts all the ranks of a
//! job in one process, which suits tests.

use std::sync::Arc;

use ferrule_hw_model::soft::{Address, Unconnected};
pub use ferrule_hw_model::soft::{LiveNic, Progress, live};

use crate::{Device, Error, Job, Rank, Result, limits};

/// The connected devices of `ranks` ranks, all in this process.
pub fn devices(ranks: u32, progress: Progress) -> Result<Vec<Device>> {
    let nics = (0..ranks.max(1)).map(|rank| create(rank, ranks)).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = nics.iter().map(Unconnected::address).collect();
    nics.into_iter().map(|nic| connect(nic, &addresses, progress)).collect()
}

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
    let jobs = Job::of_devices(devices(ranks, Progress::Standby)?)?;
    Ok(std::thread::scope(|scope| {
        let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(|| program(job))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    }))
}

pub(crate) fn create(rank: Rank, ranks: u32) -> Result<Unconnected> {
    Error::check_limit("ranks on one host", ranks as usize, limits::SOFT_RANKS as usize)?;
    if rank >= ranks {
        return Err(Error::Invalid(format!(
            "a job of {ranks} ranks has no rank {rank}; use more ranks"
        )));
    }
    Unconnected::new(rank, ranks).map_err(|cause| {
        Error::system("create a software NIC", cause, "it needs Linux 5.3 with /proc mounted")
    })
}

pub(crate) fn connect(
    nic: Unconnected,
    addresses: &[Address],
    progress: Progress,
) -> Result<Device> {
    let nic = nic.connect(addresses, progress).map_err(|(rank, cause)| {
        let cure = "all ranks must be alive, on one host, and run by one user";
        Error::system(format!("attach to rank {rank}"), cause, cure)
    })?;
    Device::open(Arc::new(nic))
}
