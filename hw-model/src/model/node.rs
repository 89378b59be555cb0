//! One NIC through its life: the firmware, with its bus and its port.

use std::io;
use std::sync::Arc;

use ferrule_abi::{Boot, Counters, DoorbellPage, Peer, Presence};
use ferrule_firmware::platform::Platform;
use ferrule_firmware::{Cached, Nic};

use super::agenda::{Agenda, Appointment, Event};
use super::config::Config;
use super::link::Port;
use super::pcie::{Pcie, Traffic};
use super::time::{Clock, Picoseconds};
use crate::heap::Heap;

struct Modelled;

impl Platform for Modelled {
    type Memory = Cached<Pcie, Heap>;
    type Links = Port;
    type Sram = Heap;
}

enum Stage {
    /// Memory can be mapped, and frames wait for the firmware.
    Off(Box<(Pcie, Port)>),
    Running(Box<Nic<Modelled>>),
    Stopped,
}

pub struct Node {
    pub doorbells: Arc<[DoorbellPage]>,
    rank: Peer,
    stage: Stage,
    clock: Clock,
    poll_is_scheduled: bool,
    /// What it had counted when it stopped.
    last_counts: (Counters, Traffic),
}

impl Node {
    pub fn new(config: &Config, rank: Peer, random: &mut fastrand::Rng) -> Self {
        let clock = Clock::default();
        let bus = Pcie::new(config, rank, clock.clone(), random);
        let port = Port::new(config, rank, clock.clone(), random);
        Self {
            doorbells: (0..config.firmware.contexts).map(|_| DoorbellPage::default()).collect(),
            rank,
            stage: Stage::Off(Box::new((bus, port))),
            clock,
            poll_is_scheduled: false,
            last_counts: Default::default(),
        }
    }

    pub fn bus(&mut self) -> Option<&mut Pcie> {
        match &mut self.stage {
            Stage::Off(parts) => Some(&mut parts.0),
            Stage::Running(nic) => Some(nic.bus()),
            Stage::Stopped => None,
        }
    }

    pub fn port(&mut self) -> Option<&mut Port> {
        match &mut self.stage {
            Stage::Off(parts) => Some(&mut parts.1),
            Stage::Running(nic) => Some(nic.links()),
            Stage::Stopped => None,
        }
    }

    pub fn counts(&mut self) -> (Counters, Traffic) {
        match &mut self.stage {
            Stage::Running(nic) => (nic.counters(), nic.bus().traffic),
            _ => self.last_counts,
        }
    }

    pub fn start(&mut self, config: &Config, peers: u32, boot: Boot) -> io::Result<()> {
        let (bus, port) = match std::mem::replace(&mut self.stage, Stage::Stopped) {
            Stage::Off(parts) => *parts,
            used => {
                self.stage = used;
                let rank = self.rank;
                let message = format!("rank {rank} was opened before; make a new fabric");
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
            }
        };
        let memory = Cached::new(bus, &mut Heap, config.memory_capacities());
        let capacities = config.capacities(self.rank, peers);
        self.stage = Stage::Running(Box::new(Nic::new(memory, port, &mut Heap, capacities, boot)));
        Ok(())
    }

    /// DMA that is under way is lost, as when a device is reset.
    pub fn stop(&mut self, now: Picoseconds, presence: Presence, agenda: &mut Agenda) {
        self.last_counts = self.counts();
        self.clock.set(self.clock.now().max(now));
        if let Some(port) = self.port() {
            port.close(presence);
            agenda.take_from(&mut port.egress.outbox);
        }
        self.stage = Stage::Stopped;
    }

    pub fn snoop(&mut self, now: Picoseconds, agenda: &mut Agenda) {
        if let Stage::Running(nic) = &mut self.stage {
            nic.bus().snoop(now, &self.doorbells);
            agenda.take_from(&mut nic.bus().outbox);
        }
    }

    /// Has the firmware polled as soon as its current pass is over.
    pub fn wake(&mut self, now: Picoseconds, agenda: &mut Agenda) {
        if !std::mem::replace(&mut self.poll_is_scheduled, true) {
            let time = self.clock.now().max(now);
            agenda.add(Appointment { time, rank: self.rank, event: Event::Poll });
        }
    }

    /// Runs one pass of the firmware, which costs `overhead` beside its work.
    pub fn poll(&mut self, now: Picoseconds, overhead: Picoseconds, agenda: &mut Agenda) {
        self.poll_is_scheduled = false;
        // Should the firmware panic, the NIC stays stopped and the hosts can unwind past it.
        let mut stage = std::mem::replace(&mut self.stage, Stage::Stopped);
        if let Stage::Running(nic) = &mut stage {
            self.clock.set(now + overhead);
            nic.links().admit(now);
            let again = nic.poll();
            agenda.take_from(&mut nic.bus().outbox);
            agenda.take_from(&mut nic.links().egress.outbox);
            if again {
                self.wake(now, agenda);
            }
        }
        self.stage = stage;
    }
}
