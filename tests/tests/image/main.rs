//! What only the real ROM and firmware can show, under QEMU: `cargo xtask system-test image`.

mod boot;
mod costs;
mod crowd;
mod faults;
mod log;
mod network;
mod patch;
mod trains;

use std::sync::{Arc, OnceLock};

use ferrule::card::{self, Home};
use ferrule::soft::UdpOptions;
use ferrule::{Device, Queue, QueueOptions, Result};
use ferrule_card::{Card, Network};
use ferrule_tests::qemu::{Machine, Setup};

/// A card with no cable, and this image file in its flash.
fn unplugged(image: Option<Vec<u8>>) -> Arc<Machine> {
    Machine::new(Setup { image, ..Setup::built() }, |_| {})
}

/// A job of one rank on `card`.
fn only_rank(card: &Card) -> Result<Device> {
    Ok(card::devices(&[Home::Card(card)], &UdpOptions::new())?.remove(0))
}

/// Two cards with a cable between them.
struct Cabled {
    machines: [Arc<Machine>; 2],
    cards: [Card; 2],
}

impl Cabled {
    /// `passes` is shown each frame after its sender, and says whether it arrives.
    fn new(
        counts: bool,
        passes: impl Fn(usize, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let cable = Arc::new((OnceLock::<[Arc<Machine>; 2]>::new(), passes));
        let machines = [0, 1].map(|own| {
            let cable = Arc::clone(&cable);
            Machine::new(Setup { counts, ..Setup::built() }, move |frame| {
                let (ends, passes) = &*cable;
                if passes(own, frame) {
                    ends.get().unwrap()[1 - own].deliver(frame);
                }
            })
        });
        cable.0.get_or_init(|| machines.clone());
        let cards = [Card::open(machines[0].clone(), 1)?, Card::open(machines[1].clone(), 1)?];
        for (card, host) in cards.iter().zip(1..) {
            card.set_network(Network { ip: [10, 0, 0, host], prefix: 24, ..Network::default() })?;
        }
        Ok(Self { machines, cards })
    }

    /// A new job with a rank on each card, and a queue with a port for each rank.
    fn job(&self) -> Result<(Vec<Device>, [Queue; 2])> {
        let devices = card::devices(&self.cards.each_ref().map(Home::Card), &UdpOptions::new())?;
        let open = |rank: usize| devices[rank].domain().queue_with(QueueOptions::new().port(0));
        let queues = [open(0)?, open(1)?];
        Ok((devices, queues))
    }
}
