//! An open NIC.

use std::fmt;
use std::time::Duration;

use ferrule_abi::{Counters, Features, Identity};
use ferrule_core::Backend;

use crate::{Rank, Result};

/// One rank's NIC. Clones share it, and it closes when they and all that was made from them are
/// dropped.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// let device = job.device();
/// let before = device.counters()?.descriptors;
/// let word = job.domain().window(8)?;
/// job.domain().queue()?.put_value(word.remote().at(0), 1_u64)?;
/// assert!(device.counters()?.descriptors > before);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) ferrule_core::Device);

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The version of its host interface.
    pub interface_version: u32,
    /// The version of the wire protocol.
    pub wire_version: u32,
    /// The queues that it can have at once. A [`Job`](crate::Job) takes one.
    pub queues: u32,
    /// Whether its clock is simulated, so that every time measured on it is modelled.
    pub modelled: bool,
    /// Whether it is an emulated or simulated card, whose speed is not a real one's.
    pub emulated: bool,
    /// Whether it works through the CPU's caches, so that cache policies make no difference.
    pub coherent: bool,
}

impl Device {
    pub(crate) fn open(backend: Backend) -> Result<Self> {
        ferrule_core::Device::open(backend).map(Self)
    }

    /// This NIC's rank.
    pub fn rank(&self) -> Rank {
        self.0.identity().rank
    }

    /// How many ranks it can reach, its own included.
    pub fn ranks(&self) -> u32 {
        self.0.identity().peers
    }

    /// What it is.
    pub fn info(&self) -> DeviceInfo {
        let &Identity { version, features, .. } = self.0.identity();
        DeviceInfo {
            interface_version: version,
            wire_version: ferrule_abi::wire::VERSION,
            queues: self.0.queues(),
            modelled: features.contains(Features::MODELLED),
            emulated: features.contains(Features::EMULATED),
            coherent: self.0.is_coherent(),
        }
    }

    /// The NIC's counters.
    pub fn counters(&self) -> Result<Counters> {
        self.0.counters()
    }

    /// The time on the device's clock, which is virtual on a model. Only differences mean anything.
    pub fn now(&self) -> Duration {
        self.backend().now()
    }

    /// Lets a software NIC do some work, or a model's time pass. Every call on a queue does too.
    pub fn progress(&self) {
        self.backend().progress();
    }

    /// Fails with [`Error::Device`](crate::Error::Device) once a card has stopped. Every wait does
    /// too, and a poll gets [`Status::DeviceFailed`](crate::Status::DeviceFailed) for each pending
    /// operation.
    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    /// Whether `rank` has neither left nor died, as far as this NIC has heard.
    pub fn is_reachable(&self, rank: Rank) -> bool {
        self.0.is_reachable(rank)
    }

    pub(crate) fn backend(&self) -> &Backend {
        self.0.backend()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device(rank {} of {})", self.rank(), self.ranks())
    }
}
