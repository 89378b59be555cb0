//! One NIC through its life: the firmware, with its bus and its port.

use std::io;
use std::sync::Arc;

use ferrule_abi::{Boot, Counters, DoorbellPage, Peer, Presence};
use ferrule_firmware::{Cached, Nic};

use super::agenda::Agenda;
use super::config::Config;
use super::event::{Appointment, Event};
use super::link::Port;
use super::network::{Directory, Interface, Station};
use super::pcie::{Pcie, Traffic};
use super::platform::Modelled;
use super::sram::Counted;
use super::time::{Clock, Picoseconds, from_ns};

enum Stage {
    /// Memory can be mapped, and frames wait for the firmware.
    Off(Box<(Pcie, Port)>),
    Running(Box<Nic<Modelled<Port>>>),
    /// Running on the unreliable network.
    Networked(Box<Station>),
    Stopped,
}

pub struct Node {
    pub doorbells: Arc<[DoorbellPage]>,
    /// Its port, if the network is unreliable.
    pub interface: Option<Interface>,
    /// What the firmware's state takes, once it has started.
    pub sram_bytes: usize,
    /// The firmware does not run before this.
    pub resumes_at: Picoseconds,
    rank: Peer,
    stage: Stage,
    clock: Clock,
    /// What a pass of the firmware costs beside its work.
    pass_overhead: Picoseconds,
    poll_is_scheduled: bool,
    /// What it had counted when it stopped.
    last_counts: (Counters, Traffic),
}

impl Node {
    pub fn new(
        config: &Config,
        rank: Peer,
        directory: Option<Directory>,
        random: &mut fastrand::Rng,
    ) -> Self {
        let clock = Clock::default();
        let bus = Pcie::new(config, rank, clock.clone(), random);
        let port = Port::new(config, rank, clock.clone(), random);
        Self {
            doorbells: (0..config.firmware.contexts).map(|_| DoorbellPage::default()).collect(),
            interface: directory
                .map(|all| Interface::new(config, rank, all, clock.clone(), random)),
            sram_bytes: 0,
            resumes_at: 0,
            rank,
            stage: Stage::Off(Box::new((bus, port))),
            clock,
            pass_overhead: from_ns(config.firmware.pass_ns),
            poll_is_scheduled: false,
            last_counts: Default::default(),
        }
    }

    pub fn bus(&mut self) -> Option<&mut Pcie> {
        match &mut self.stage {
            Stage::Off(parts) => Some(&mut parts.0),
            Stage::Running(nic) => Some(nic.bus()),
            Stage::Networked(station) => station.bus(),
            Stage::Stopped => None,
        }
    }

    pub fn port(&mut self) -> Option<&mut Port> {
        match &mut self.stage {
            Stage::Off(parts) => Some(&mut parts.1),
            Stage::Running(nic) => Some(nic.links()),
            _ => None,
        }
    }

    pub fn counts(&mut self) -> (Counters, Traffic) {
        match &mut self.stage {
            Stage::Running(nic) => (nic.counters(), nic.bus().traffic),
            Stage::Networked(station) => (station.nic.counters(), station.nic.bus().traffic),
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
        let sram = &mut Counted::default();
        let memory = Cached::new(bus, sram, config.memory_capacities());
        let own_bytes;
        (self.stage, own_bytes) = match &self.interface {
            None => {
                let nic = Nic::new(memory, port, sram, config.capacities(self.rank, peers), boot);
                (Stage::Running(Box::new(nic)), size_of::<Nic<Modelled<Port>>>())
            }
            Some(interface) => {
                let station = Station::start(config, interface, memory, sram, boot)?;
                (Stage::Networked(Box::new(station)), size_of::<Station>())
            }
        };
        self.sram_bytes = sram.bytes + own_bytes;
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
        if let Stage::Networked(station) = &mut self.stage {
            station.close(self.clock.now() / 1000, presence);
            self.wake(now, agenda);
        } else {
            self.stage = Stage::Stopped;
        }
    }

    pub fn snoop(&mut self, now: Picoseconds, agenda: &mut Agenda) {
        let bus = match &mut self.stage {
            Stage::Running(nic) => nic.bus(),
            Stage::Networked(station) if !station.is_lingering => station.nic.bus(),
            _ => return,
        };
        bus.snoop(now, &self.doorbells);
        agenda.take_from(&mut bus.outbox);
    }

    /// Has the firmware polled as soon as its current pass is over.
    pub fn wake(&mut self, now: Picoseconds, agenda: &mut Agenda) {
        if !std::mem::replace(&mut self.poll_is_scheduled, true) {
            let time = self.clock.now().max(now);
            agenda.add(Appointment { time, rank: self.rank, event: Event::Poll });
        }
    }

    /// Runs one pass of the firmware.
    /// Returns whether one on the unreliable network got anything done.
    pub fn poll(&mut self, now: Picoseconds, agenda: &mut Agenda) -> bool {
        self.poll_is_scheduled = false;
        if now < self.resumes_at {
            self.wake(self.resumes_at, agenda);
            return false;
        }
        // Should the firmware panic, the NIC stays stopped and the hosts can unwind past it.
        let mut stage = std::mem::replace(&mut self.stage, Stage::Stopped);
        if let Stage::Running(nic) = &mut stage {
            self.clock.set(now + self.pass_overhead);
            nic.links().admit(now);
            let again = nic.poll();
            agenda.take_from(&mut nic.bus().outbox);
            agenda.take_from(&mut nic.links().egress.outbox);
            if again {
                self.wake(now, agenda);
            }
        }
        let mut has_worked = false;
        if let Stage::Networked(station) = &mut stage
            && let Some(interface) = &mut self.interface
        {
            self.clock.set(now + self.pass_overhead);
            let pass = station.pass(interface);
            has_worked = pass.has_worked;
            self.sram_bytes += pass.added_bytes;
            agenda.take_from(&mut interface.outbox);
            agenda.take_from(&mut station.nic.bus().outbox);
            if pass.again {
                self.wake(now, agenda);
            }
        }
        self.stage = stage;
        has_worked
    }
}
