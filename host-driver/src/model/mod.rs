//! The timed hardware model: many NICs in one process, on a virtual clock.
//!
//! They run the real firmware behind a simulated PCIe bus, and the same [`Config`] and program
//! always give the same counters and times. One thread can drive every rank:
//!
//! ```
//! use ferrule::AtomicOp;
//! use ferrule::model::{Config, Fabric};
//!
//! let fabric = Fabric::new(&Config::default().pcie_read_latency_ns(800.0), 2)?;
//! let mut queue = fabric.devices()[0].domain().queue()?;
//! let counter = fabric.devices()[1].domain().window(8)?;
//!
//! let start = fabric.now();
//! queue.fetch(counter.remote().at(0), AtomicOp::Sum, 5_u64)?;
//! assert_eq!(counter.load::<u64>(0)?, 5);
//! println!("a modelled fetch-add took {:?}", fabric.now() - start);
//! # Ok::<(), ferrule::Error>(())
//! ```
//!
//! A program that blocks in barriers gets a thread for each rank from [`Fabric::run`].
//!
//! This module is the default feature `model`.

mod endpoints;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrule_hw_model::model::Fabric as Model;
pub use ferrule_hw_model::model::{
    CacheConfig, Config, ConfigError, FaultConfig, FirmwareConfig, HostConfig, LinkConfig,
    PcieConfig, Replacement, Traffic, TransportConfig,
};

pub(crate) use self::endpoints::ModelledNic;
use crate::{Counters, Device, Job, Rank, Result};

/// Modelled NICs with their hosts' buses and the links between them.
#[derive(Debug)]
pub struct Fabric {
    monitor: Monitor,
    devices: Vec<Device>,
}

impl Fabric {
    /// A fabric of `ranks` NICs, from 1 to [`Config::MAX_RANKS`].
    pub fn new(config: &Config, ranks: u32) -> Result<Self> {
        Self::open(Model::new(config, ranks)?)
    }

    /// A fabric with a NIC for each of `configs`, which may differ in `pcie`, `firmware` and `cache`.
    pub fn mixed(configs: &[Config]) -> Result<Self> {
        Self::open(Model::mixed(configs)?)
    }

    fn open(model: Model) -> Result<Self> {
        let model = Arc::new(model);
        let devices = (0..model.ranks())
            .map(|rank| Device::open(model.backend(rank)))
            .collect::<Result<_>>()?;
        Ok(Self { monitor: Monitor(model), devices })
    }

    /// Every rank's device, for one thread to drive. A wait on one of them runs them all.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.monitor.now()
    }

    /// Cuts the power of the NIC of `rank`, and opens a new incarnation in its place. Every wait on
    /// the old device fails from then on.
    ///
    /// The new one knows the others' addresses, and they know only its predecessor's. Unlike a real one it
    /// keeps the key, so that nothing but the incarnation tells the two apart.
    ///
    /// # Panics
    /// Unless the fabric has that rank, and is [`unreliable`](Config::unreliable).
    pub fn restart(&mut self, rank: Rank) -> Result<()> {
        let Monitor(model) = &self.monitor;
        model.restart(rank);
        self.devices[rank as usize] = Device::open(model.backend(rank))?;
        Ok(())
    }

    /// A view of the fabric that stays usable during and after a [`run`](Self::run).
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Runs `program` on a thread for each rank, and returns the results in order of rank.
    ///
    /// One rank runs at a time, chosen by virtual time. So a rank may wait for its device, but not
    /// for a lock or channel that only another rank can open.
    ///
    /// ```
    /// use ferrule::model::{Config, Fabric};
    ///
    /// let gathered = Fabric::new(&Config::default(), 3)?.run(|mut job| {
    ///     job.all_gather(&[10 * job.rank()])
    /// })?;
    /// for values in gathered {
    ///     assert_eq!(values?, [0, 10, 20]);
    /// }
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    ///
    /// # Panics
    /// With the first panic of a rank, once all have finished. The others see that rank crash.
    pub fn run<T: Send>(self, program: impl Fn(Job) -> T + Sync) -> Result<Vec<T>> {
        let jobs: Vec<_> =
            Job::of_devices(self.devices)?.into_iter().map(Some).map(Mutex::new).collect();
        let take = |rank: Rank| jobs[rank as usize].lock().ok()?.take();
        let results = self.monitor.0.run(|rank| take(rank).map(&program));
        Ok(results.into_iter().flatten().collect())
    }
}

/// Looks at a [`Fabric`] from outside, which takes no virtual time and disturbs nothing.
///
/// A method that takes a rank panics if the fabric has no such rank.
///
/// ```
/// use ferrule::AtomicOp;
/// use ferrule::model::{Config, Fabric};
///
/// let fabric = Fabric::new(&Config::preset("pcie5")?, 2)?;
/// let mut queue = fabric.devices()[0].domain().queue()?;
/// let counter = fabric.devices()[1].domain().window(8)?;
/// queue.fetch(counter.remote().at(0), AtomicOp::Sum, 1_u64)?;
/// assert_eq!(fabric.monitor().counters(1).cache_misses, 1);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Model>);

impl Monitor {
    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.0.now()
    }

    /// Lets `duration` pass, as if the caller computed for that long. The NICs work meanwhile, and
    /// in a [`Fabric::run`] so do the other ranks.
    ///
    /// # Panics
    /// If that takes the clock past 106 days.
    pub fn advance(&self, duration: Duration) {
        self.0.advance(duration);
    }

    /// The counters of a NIC, open or closed.
    pub fn counters(&self, rank: Rank) -> Counters {
        self.0.counters(rank)
    }

    /// What has crossed the host interface of a NIC.
    pub fn traffic(&self, rank: Rank) -> Traffic {
        self.0.traffic(rank)
    }

    /// The bytes of its own memory that a NIC uses for data, with this machine's pointers.
    pub fn sram_bytes(&self, rank: Rank) -> usize {
        self.0.sram_bytes(rank)
    }

    /// DMA reads and writes outside mapped memory, over all NICs. It should stay zero.
    pub fn faults(&self) -> u64 {
        self.0.faults()
    }
}

/// The network. These methods panic unless the fabric is [`unreliable`](Config::unreliable).
impl Monitor {
    /// Drops every datagram from `sender` to `receiver` from now on, or stops doing so. A rank that
    /// is cut off from all others looks to them as if it had lost power.
    pub fn partition(&self, sender: Rank, receiver: Rank, cut: bool) {
        self.0.partition(sender, receiver, cut);
    }

    /// Drops every datagram of more than `bytes` from `sender` to `receiver` from now on, as a path
    /// does whose routers send no ICMP.
    pub fn narrow(&self, sender: Rank, receiver: Rank, bytes: usize) {
        self.0.narrow(sender, receiver, bytes);
    }

    /// Stops a rank's NIC for `duration`, as a debugger stops a software NIC.
    pub fn pause(&self, rank: Rank, duration: Duration) {
        self.0.pause(rank, duration);
    }

    /// Puts any bytes on the wire to `receiver`, past the switch and its faults.
    pub fn inject(&self, receiver: Rank, datagram: &[u8]) {
        self.0.inject(receiver, datagram);
    }

    /// Ends the configured faults. Partitions stay.
    pub fn heal(&self) {
        self.0.heal();
    }

    /// Records every datagram that reaches the switch from now on, up to 256 MiB.
    pub fn start_capture(&self) {
        self.0.start_capture();
    }

    /// Ends the capture, if one was started, and returns it as a pcap file.
    pub fn finish_capture(&self) -> Option<Vec<u8>> {
        self.0.finish_capture()
    }
}
