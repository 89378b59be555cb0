//! The model's front: a set of NICs on one switch and one clock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ferrule_abi::{Counters, Peer};
use ferrule_device::Backend;

use super::backend::ModelBackend;
use super::config::{Config, ConfigError, FaultConfig};
use super::hosts::{Caller, Wait};
use super::network::Switch;
use super::pcie::Traffic;
use super::time::{from_duration, to_duration};
use super::turns::Turns;

/// Modelled NICs on one switch, with a virtual clock that starts at zero.
///
/// Either one thread drives every rank, or [`Fabric::run`] gives each its own. Both are
/// deterministic. Other threads may call in safely, but their order is not the model's to choose,
/// and each is told of a deadlock as if it were alone.
///
/// A method that takes a rank panics if the fabric has no such rank.
pub struct Fabric {
    pub(super) turns: Arc<Turns>,
}

impl Fabric {
    /// A fabric of `ranks` NICs, from 1 to [`Config::MAX_RANKS`].
    pub fn new(config: &Config, ranks: u32) -> Result<Self, ConfigError> {
        config.check()?;
        config.check_ranks(ranks)?;
        Ok(Self { turns: Arc::new(Turns::new(vec![config.clone(); ranks as usize])) })
    }

    /// A fabric with a NIC for each of `configs`, which may differ in `pcie`, `firmware` and `cache`.
    pub fn mixed(configs: &[Config]) -> Result<Self, ConfigError> {
        let ranks = configs.len().try_into().unwrap_or(u32::MAX);
        ConfigError::unless_within("ranks", ranks, 1..=Config::MAX_RANKS)?;
        for config in configs {
            config.check()?;
            config.check_ranks(ranks)?;
            config.check_beside(&configs[0])?;
        }
        Ok(Self { turns: Arc::new(Turns::new(configs.to_vec())) })
    }

    /// How many NICs it has.
    pub fn ranks(&self) -> u32 {
        self.turns.ranks()
    }

    /// The NIC of `rank`, for a driver. It can be started once, and keeps the fabric alive.
    pub fn backend(&self, rank: Peer) -> Arc<dyn Backend> {
        self.check_rank(rank);
        Arc::new(ModelBackend::new(Arc::clone(&self.turns), rank))
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        to_duration(self.turns.lock().world.now)
    }

    /// Lets `duration` pass, as if the caller computed for that long. The NICs work meanwhile, and
    /// in a [`run`](Self::run) so do the other ranks.
    ///
    /// # Panics
    /// If that takes the clock past 106 days.
    pub fn advance(&self, duration: Duration) {
        let mut state = self.turns.lock();
        let now = state.world.now;
        let end = from_duration(to_duration(now).saturating_add(duration));
        let end = end.expect("the model's clock ends after 106 days") + now % 1000;
        let caller = state.caller();
        match caller {
            Caller::Rank(rank) => state.world.snoop(rank),
            Caller::Outsider => state.world.snoop_all(),
        }
        // A wait with an end cannot deadlock.
        let _ = self.turns.wait(state, caller, Wait::until(end));
    }

    /// Runs `program` on a thread for each rank, and returns the results in order of rank.
    ///
    /// One rank runs at a time, chosen by virtual time. So a rank may block on its device, but not
    /// on a lock or channel that only another rank can open.
    ///
    /// # Panics
    /// With the first panic of a rank, once all have finished. That rank's NIC counts as crashed.
    pub fn run<T: Send>(&self, program: impl Fn(Peer) -> T + Sync) -> Vec<T> {
        self.turns.run(program)
    }

    /// The counters of a NIC, running or stopped. Reading them takes no virtual time.
    pub fn counters(&self, rank: Peer) -> Counters {
        self.counts(rank).0
    }

    /// What has crossed the host interface of a NIC.
    pub fn traffic(&self, rank: Peer) -> Traffic {
        self.counts(rank).1
    }

    /// The bytes of its own memory that a started NIC uses for data.
    pub fn sram_bytes(&self, rank: Peer) -> usize {
        self.check_rank(rank);
        self.turns.lock().world.nodes[rank as usize].sram_bytes
    }

    /// DMA reads and writes outside mapped memory, over all NICs. It should stay zero.
    pub fn faults(&self) -> u64 {
        (0..self.ranks()).map(|rank| self.traffic(rank).faults).sum()
    }

    /// Drops every datagram from `sender` to `receiver` from now on, or stops doing so.
    pub fn partition(&self, sender: Peer, receiver: Peer, cut: bool) {
        self.check_rank(sender.max(receiver));
        let pair = (sender, receiver);
        self.switch(
            |switch| if cut { switch.cuts.insert(pair) } else { switch.cuts.remove(&pair) },
        );
    }

    /// Drops every datagram of more than `bytes` from `sender` to `receiver` from now on.
    pub fn narrow(&self, sender: Peer, receiver: Peer, bytes: usize) {
        self.check_rank(sender.max(receiver));
        self.switch(|switch| switch.narrows.insert((sender, receiver), bytes));
    }

    /// Keeps a NIC's firmware from running for `duration`.
    pub fn pause(&self, rank: Peer, duration: Duration) {
        self.check_rank(rank);
        self.switch(|_| ());
        let world = &mut self.turns.lock().world;
        let time = from_duration(duration).unwrap_or(u64::MAX / 2);
        world.nodes[rank as usize].resumes_at = world.now.saturating_add(time);
    }

    /// Cuts the power of a NIC, and readies a new incarnation for `backend`.
    pub fn restart(&self, rank: Peer) {
        self.check_rank(rank);
        self.switch(|_| ());
        self.turns.lock().world.restart(rank, &self.turns.configs[rank as usize]);
    }

    /// Ends the configured faults. Partitions stay.
    pub fn heal(&self) {
        self.switch(|switch| switch.faults = FaultConfig::default());
    }

    /// Records every datagram that reaches the switch from now on, up to 256 MiB.
    pub fn start_capture(&self) {
        self.switch(Switch::start_capture);
    }

    /// Ends the capture, and returns it as a pcap file.
    pub fn finish_capture(&self) -> Option<Vec<u8>> {
        self.switch(|switch| Some(switch.capture.take()?.0))
    }

    /// Puts any bytes on the wire to `receiver`, past the switch and its faults.
    pub fn inject(&self, receiver: Peer, datagram: &[u8]) {
        self.check_rank(receiver);
        self.switch(|_| ());
        self.turns.lock().world.inject(receiver, datagram);
    }

    fn switch<T>(&self, change: impl FnOnce(&mut Switch) -> T) -> T {
        let result = self.turns.lock().world.switch.as_mut().map(change);
        result.expect("lossless links have no datagrams; set `unreliable` in the configuration")
    }

    fn counts(&self, rank: Peer) -> (Counters, Traffic) {
        self.check_rank(rank);
        self.turns.lock().world.nodes[rank as usize].counts()
    }

    fn check_rank(&self, rank: Peer) {
        let ranks = self.ranks();
        assert!(rank < ranks, "there is no rank {rank} in a fabric of {ranks}");
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Fabric");
        fields.field("ranks", &self.ranks()).field("now", &self.now()).finish_non_exhaustive()
    }
}
