//! Opens software NICs as devices, with errors that name their cures.

use std::io;
use std::sync::Arc;

use ferrule_soft::{Address, Progress, UdpOptions, Unconnected};

use crate::{Device, Error, Rank, Result, limits};

/// The connected devices of `ranks` ranks, all in this process.
pub fn devices(ranks: u32, progress: Progress) -> Result<Vec<Device>> {
    check_neighbours(ranks as usize)?;
    let nics = (0..ranks.max(1)).map(|rank| create(rank, ranks)).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = nics.iter().map(Unconnected::address).collect();
    nics.into_iter().map(|nic| connect(nic, &addresses, |_| true, progress)).collect()
}

/// Like [`devices`], as if each run of `ranks_per_host` ranks had a host of its own: those share
/// memory, and reach the others over UDP on the loopback interface.
///
/// ```
/// use ferrule::soft::{self, Progress, UdpOptions};
///
/// let devices = soft::udp_devices(2, 1, Progress::Standby, &UdpOptions::new())?;
/// for sent in soft::run_on(devices, |mut job| job.barrier().and(job.device().counters()))? {
///     assert!(sent?.datagrams_sent > 0);
/// }
/// # Ok::<(), ferrule::Error>(())
/// ```
pub fn udp_devices(
    ranks: u32,
    ranks_per_host: u32,
    progress: Progress,
    options: &UdpOptions,
) -> Result<Vec<Device>> {
    check_neighbours(ranks as usize)?;
    let mut nics = (0..ranks.max(1)).map(|rank| create(rank, ranks)).collect::<Result<Vec<_>>>()?;
    nics.iter_mut().try_for_each(|nic| listen(nic, options, true))?;
    let addresses: Vec<_> = nics.iter().map(Unconnected::address).collect();
    let host = |rank: Rank| rank / ranks_per_host.max(1);
    (0..)
        .zip(nics)
        .map(|(rank, nic)| connect(nic, &addresses, |peer| host(peer) == host(rank), progress))
        .collect()
}

/// As `Error::system`, for a step that maps a segment.
pub(crate) fn failure(action: impl Into<String>, cause: io::Error, cure: &'static str) -> Error {
    let is_full = cause.kind() == io::ErrorKind::OutOfMemory;
    Error::system(
        action,
        cause,
        if is_full { "raise `ulimit -v` or vm.max_map_count" } else { cure },
    )
}

pub(crate) fn check_neighbours(ranks: usize) -> Result<()> {
    Error::check_limit("ranks on one host", ranks, limits::SOFT_RANKS as usize)
}

pub(crate) fn listen(nic: &mut Unconnected, options: &UdpOptions, loopback: bool) -> Result<()> {
    nic.listen(options, loopback).map_err(|cause| {
        let cure = "check FERRULE_INTERFACE, FERRULE_PORTS, FERRULE_MTU and FERRULE_TIMEOUT";
        Error::system("listen for other ranks", cause, cure)
    })
}

pub(crate) fn create(rank: Rank, ranks: u32) -> Result<Unconnected> {
    Error::check_limit("ranks", ranks as usize, limits::JOB_RANKS as usize)?;
    if rank >= ranks {
        return Err(Error::Invalid(format!(
            "a job of {ranks} ranks has no rank {rank}; use more ranks"
        )));
    }
    Unconnected::new(rank, ranks).map_err(|cause| {
        failure("create a software NIC", cause, "mount /proc, and check `ulimit -n`")
    })
}

/// The device of `nic`, whose peers are at `addresses`.
pub fn connect(
    nic: Unconnected,
    addresses: &[Address],
    is_neighbour: impl Fn(Rank) -> bool,
    progress: Progress,
) -> Result<Device> {
    let nic = nic.connect(addresses, is_neighbour, progress).map_err(|(rank, cause)| {
        let cure = "all ranks must be alive, and run by one user";
        failure(format!("attach to rank {rank}"), cause, cure)
    })?;
    Device::open(Arc::new(nic))
}
