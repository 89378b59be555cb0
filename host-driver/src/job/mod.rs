//! The ranks of a program, and what they do together.

mod channels;
mod clashes;
mod collectives;
mod gather;
mod launch;
mod launcher;
mod neighbours;
mod pmi;
mod pmix;
mod settings;
mod store;

use self::channels::Channels;
use self::gather::Gather;
pub use self::launcher::Launcher;
pub(crate) use self::settings::Settings;
use crate::soft::Progress;
use crate::{Device, Domain, EagerStats, Rank, Result};

/// One rank's place in a program of several.
///
/// Its collective calls must be made by every rank, in the same order. They fail when a rank has
/// crashed, or has left without making them.
///
/// ```
/// let mut job = ferrule::Job::join()?;
/// println!("rank {} of {}", job.rank(), job.ranks());
/// job.barrier()?;
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Debug)]
pub struct Job {
    domain: Domain,
    channels: Channels,
}

impl Job {
    /// Finds the other ranks that the launcher started, and opens this one's NIC. A program that no
    /// launcher started is a job of one rank.
    ///
    /// `FERRULE_DEVICE` and `FERRULE_LINK` choose the device and the link. For UDP there are
    /// `FERRULE_INTERFACE`, `FERRULE_PORTS`, `FERRULE_MTU` and `FERRULE_TIMEOUT`, as in
    /// [`UdpOptions`](crate::soft::UdpOptions).
    pub fn join() -> Result<Self> {
        Self::join_with(Progress::default())
    }

    /// Like [`join`](Self::join), with a choice of who runs a software NIC.
    pub fn join_with(progress: Progress) -> Result<Self> {
        launch::join(progress).inspect(|job| job.device().0.serve_other_processes())
    }

    /// Like [`join`](Self::join), for ranks that can already talk, through MPI for example. A
    /// process may join any number of jobs this way.
    ///
    /// Every rank calls `all_gather` equally often, unless it fails. Each call must fill its second
    /// argument with the first arguments of all ranks, in order.
    ///
    /// ```
    /// // With MPI, the closure would call `MPI_Allgather`.
    /// let job = ferrule::Job::join_through(0, 1, |own, all| {
    ///     all.copy_from_slice(own);
    ///     Ok(())
    /// })?;
    /// assert_eq!(job.ranks(), 1);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn join_through(
        rank: Rank,
        ranks: u32,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> std::io::Result<()>,
    ) -> Result<Self> {
        let store = Gather { place: (rank, ranks), all_gather, values: Vec::new() };
        let launcher = Launcher::over(Box::new(store))?;
        launch::meet(launcher, &Settings::from_environment()?, Progress::default())
            .inspect(|job| job.device().0.serve_other_processes())
    }

    /// The jobs of all ranks, when their devices are all in this process, in order.
    pub(crate) fn of_devices(devices: Vec<Device>) -> Result<Vec<Self>> {
        let mut jobs = devices.iter().map(Self::unconnected).collect::<Result<Vec<_>>>()?;
        let mailboxes: std::sync::Arc<[_]> =
            jobs.iter().map(|job| job.channels.mailbox()).collect();
        jobs.iter_mut().for_each(|job| job.channels.connect(mailboxes.clone()));
        Ok(jobs)
    }

    fn unconnected(device: &Device) -> Result<Self> {
        Ok(Self { channels: Channels::new(&device.domain())?, domain: device.domain() })
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.device().rank()
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> u32 {
        self.device().ranks()
    }

    /// This rank's NIC.
    pub fn device(&self) -> &Device {
        self.domain.device()
    }

    /// [`Queue::set_pinned_limit`](crate::Queue::set_pinned_limit), for the collectives.
    pub fn set_pinned_limit(&mut self, bytes: usize) {
        self.channels.queue.set_pinned_limit(bytes);
    }

    /// [`Queue::eager_stats`](crate::Queue::eager_stats), for the collectives.
    pub fn eager_stats(&self) -> EagerStats {
        self.channels.queue.eager_stats()
    }

    /// A protection domain for the program.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }
}
