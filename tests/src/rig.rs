//! The devices that a case can run on. On a model, every case also checks that no DMA faulted.

use std::sync::{Arc, LazyLock};

use ferrule::card::{self, Foreign, Home};
use ferrule::model::{Config, Fabric};
use ferrule::soft::{self, Progress, UdpOptions};
use ferrule::{Device, Job, Result, WindowOptions};
use ferrule_card::{Card, Hardware, vfio};

use crate::guard::Guard;
use crate::outside::StandIn;
use crate::queue::{SHARING, Sharing};
use crate::{Cluster, Pair};

/// A kind of device, with a way to place its windows.
#[derive(Clone, Debug)]
pub struct Rig {
    platform: Platform,
    heap: bool,
    sharing: Sharing,
}

#[derive(Clone, Debug)]
enum Platform {
    Soft,
    Udp,
    /// Opens the devices of this many ranks.
    Cards(fn(u32) -> Result<Vec<Device>>),
    Model(Box<Config>),
}

impl Rig {
    /// Software NICs that work on each other's windows directly.
    pub fn soft_shared() -> Self {
        Self { platform: Platform::Soft, heap: false, sharing: Sharing::Private }
    }

    /// Software NICs that each serve their own windows.
    pub fn soft_heap() -> Self {
        Self { platform: Platform::Soft, heap: true, sharing: Sharing::Private }
    }

    /// Software NICs on UDP with Ethernet's MTU. With more than two, pairs of them share memory.
    pub fn udp() -> Self {
        Self { platform: Platform::Udp, heap: false, sharing: Sharing::Private }
    }

    /// The rv32 image under QEMU, on a card for each rank.
    pub fn image() -> Self {
        Self {
            platform: Platform::Cards(crate::qemu::devices),
            heap: false,
            sharing: Sharing::Private,
        }
    }

    /// The model on a network with every fault, and with sequence numbers that soon wrap.
    pub fn lossy() -> Self {
        let config = Config::default()
            .seed(3)
            .unreliable(true)
            .link_payload_bytes(1024)
            .transport_buffers(32)
            .transport_wrap_after(3)
            .faults_loss(0.05)
            .faults_duplication(0.05)
            .faults_corruption(0.02)
            .faults_jitter_ns(1000.0);
        Self::model(config)
    }

    /// The model on a network that loses a little, with room in SRAM for one peer at a time.
    pub fn paged() -> Self {
        let config = Config::default()
            .seed(4)
            .unreliable(true)
            .transport_resident_peers(1)
            .transport_buffers(32)
            .firmware_table_lines(4)
            .faults_loss(0.01);
        Self::model(config)
    }

    /// The model as it comes.
    pub fn timed() -> Self {
        Self::model(Config::default())
    }

    /// The model with a bus and links that refuse, delay and hurry at random.
    pub fn stalling() -> Self {
        Self::model(Config::default().stalling(true).seed(1).firmware_checks_writes(true))
    }

    /// The stalling model with the least of everything, and hosts that sleep in every wait.
    pub fn cramped() -> Self {
        let config = Config::default()
            .stalling(true)
            .seed(2)
            .host_spin_ns(0.0)
            .pcie_reads_in_flight(2)
            .link_payload_bytes(32)
            .link_credit_frames(1)
            .firmware_requests_in_flight(4)
            .firmware_burst_descriptors(1)
            .firmware_transfers_in_flight(1)
            .firmware_table_lines(1)
            .firmware_checks_writes(true)
            .cache_size_bytes(16)
            .cache_line_bytes(16)
            .cache_misses_in_flight(1);
        Self::model(config)
    }

    /// Ranks that share a modelled card in this process.
    pub fn card() -> Self {
        let open = |ranks| all_on(&Card::open(crate::Plugged::new(), ranks)?, ranks);
        Self { platform: Platform::Cards(open), heap: false, sharing: Sharing::Private }
    }

    /// Ranks that share the card which `FERRULE_DEVICE` names.
    pub fn vfio() -> Self {
        let open = |ranks| all_on(&restarted_card(ranks)?, ranks);
        Self { platform: Platform::Cards(open), heap: false, sharing: Sharing::Private }
    }

    /// Even ranks on that card, and odd ones on software NICs [outside](crate::outside) the guest.
    pub fn outward() -> Self {
        Self { platform: Platform::Cards(|ranks| across(ranks, 1)), ..Self::vfio() }
    }

    /// The other way round, so that the card is the target of a pair.
    pub fn inward() -> Self {
        Self { platform: Platform::Cards(|ranks| across(ranks, 0)), ..Self::vfio() }
    }

    /// Shared queues on software NICs with shared windows.
    pub fn handle_soft() -> Self {
        Self { sharing: Sharing::Shared, ..Self::soft_shared() }
    }

    /// Shared queues over UDP, whose peers keep moving between endpoints.
    pub fn handle_udp() -> Self {
        Self { sharing: Sharing::Restless, ..Self::udp() }
    }

    /// The same on the stalling model.
    pub fn handle_model() -> Self {
        Self { sharing: Sharing::Restless, ..Self::stalling() }
    }

    /// Any model.
    pub fn model(config: Config) -> Self {
        Self { platform: Platform::Model(Box::new(config)), heap: false, sharing: Sharing::Private }
    }

    /// The most data in one frame.
    pub fn frame_bytes(&self) -> usize {
        match &self.platform {
            Platform::Soft => ferrule_abi::wire::MAX_PAYLOAD,
            Platform::Udp | Platform::Cards(_) => ferrule_abi::datagram::payload_for(1472).unwrap(),
            Platform::Model(config) => config.link.payload_bytes as usize,
        }
    }

    /// A length that overruns every ring and table: some MiB, unless frames are tiny.
    pub fn long_bytes(&self) -> usize {
        (1000 * self.frame_bytes()).min(3 << 20)
    }

    /// What every window on this rig starts from.
    pub fn window_options(&self) -> WindowOptions<'static> {
        WindowOptions::new().heap(self.heap)
    }

    /// The devices of `ranks` ranks, for the calling thread to drive.
    pub fn open(&self, ranks: u32) -> Result<Cluster> {
        SHARING.set(self.sharing);
        let mut guard = Guard::start();
        let devices = match &self.platform {
            Platform::Soft => soft::devices(ranks, Progress::Standby)?,
            Platform::Udp => udp_devices(ranks)?,
            Platform::Cards(open) => open(ranks)?,
            Platform::Model(config) => guard.watch(Fabric::new(config, ranks)?).devices().to_vec(),
        };
        Ok(Cluster::new(&devices, self.window_options(), guard))
    }

    /// Runs `case` with another rank as the target, and then with the initiator's own.
    pub fn pairs(&self, case: impl Fn(&mut Pair<'_>) -> Result<()>) -> Result<()> {
        let cluster = self.open(2)?;
        [1, 0].into_iter().try_for_each(|target| {
            println!("rank 0 works on rank {target}");
            case(&mut cluster.pair(0, target)?)
        })
    }

    /// Runs `program` as a job of `ranks` ranks, each on its own thread.
    pub fn run<T: Send>(
        &self,
        ranks: u32,
        program: impl Fn(Job) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let program = |job| {
            SHARING.set(self.sharing);
            program(job)
        };
        let mut guard = Guard::start();
        let results = match &self.platform {
            Platform::Soft => soft::run(ranks, program)?,
            Platform::Udp => soft::run_on(udp_devices(ranks)?, program)?,
            Platform::Cards(open) => soft::run_on(open(ranks)?, program)?,
            Platform::Model(config) => guard.watch(Fabric::new(config, ranks)?).run(program)?,
        };
        results.into_iter().collect()
    }
}

/// The card that `FERRULE_DEVICE` names.
pub fn card_address() -> ferrule_card::Result<vfio::Address> {
    let name = std::env::var("FERRULE_DEVICE").unwrap_or_default();
    vfio::Address::of_device(&name).expect("FERRULE_DEVICE must be vfio:ADDRESS")
}

fn restarted_card(ranks: u32) -> Result<Card> {
    // Each case restarts the card, but the kernel's slower reset is needed only once.
    static OWNED: LazyLock<Arc<dyn Hardware>> =
        LazyLock::new(|| card_address().and_then(vfio::own).unwrap());
    Card::open(OWNED.clone(), ranks)
}

/// Every second rank is outside the guest, from `first` on. The card's own take its lowest shares.
fn across(ranks: u32, first: u32) -> Result<Vec<Device>> {
    let card = restarted_card(ranks)?;
    let open = |rank: u32| -> Arc<dyn Foreign> {
        Arc::new(StandIn::open(card.hardware(), ranks - 1 - rank / 2, rank, ranks).unwrap())
    };
    let nics: Vec<_> = (0..ranks).map(|rank| (rank % 2 == first).then(|| open(rank))).collect();
    let homes = nics.iter().map(|nic| nic.as_ref().map_or(Home::Card(&card), Home::Foreign));
    card::devices(&homes.collect::<Vec<_>>(), &UdpOptions::new())
}

fn all_on(card: &Card, ranks: u32) -> Result<Vec<Device>> {
    card::devices(&vec![Home::Card(card); ranks as usize], &UdpOptions::new())
}

fn udp_devices(ranks: u32) -> Result<Vec<Device>> {
    let ranks_per_host = if ranks > 2 { 2 } else { 1 };
    soft::udp_devices(ranks, ranks_per_host, Progress::Standby, &UdpOptions::new().mtu(1500))
}
