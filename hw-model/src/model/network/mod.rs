//! An unreliable network, on which NICs run the firmware's transport.
//!
//! A datagram takes its turn on the sender's wire, meets its faults in the switch, and queues for
//! the receiver's wire. A full queue drops it. A NIC's datagrams to itself meet none of this.

mod interface;
mod pcap;
mod peers;
mod station;

use std::collections::{BTreeMap, BTreeSet};

use ferrule_abi::Peer;

pub use self::interface::Interface;
use self::pcap::Capture;
pub use self::peers::Directory;
pub use self::station::Station;
use super::agenda::Agenda;
use super::config::{Config, FaultConfig};
use super::event::{Appointment, Datagram, Event};
use super::time::{Picoseconds, from_ns};

pub struct Switch {
    pub directory: Directory,
    pub faults: FaultConfig,
    /// Senders and receivers between which nothing passes.
    pub cuts: BTreeSet<(Peer, Peer)>,
    /// The longest datagram that passes from a sender to a receiver, where there is a limit.
    pub narrows: BTreeMap<(Peer, Peer), usize>,
    pub capture: Option<Capture>,
    random: fastrand::Rng,
}

impl Switch {
    pub fn new(config: &Config, ranks: u32) -> Self {
        let random = fastrand::Rng::with_seed(!config.seed);
        Self {
            directory: peers::directory(config, ranks),
            faults: config.faults.clone(),
            cuts: BTreeSet::new(),
            narrows: BTreeMap::new(),
            capture: None,
            random,
        }
    }

    pub fn start_capture(&mut self) {
        self.capture = Some(Capture::new());
    }

    /// Sends none, one or two copies of `datagram` on to `receiver`.
    pub fn route(
        &mut self,
        now: Picoseconds,
        receiver: Peer,
        datagram: Box<Datagram>,
        agenda: &mut Agenda,
    ) {
        if let Some(capture) = &mut self.capture {
            capture.add(now, datagram.sender, receiver, &datagram.bytes);
        }
        let pair = (datagram.sender, receiver);
        let is_too_long = self.narrows.get(&pair).is_some_and(|&most| datagram.bytes.len() > most);
        if is_too_long || self.cuts.contains(&pair) {
            return;
        }
        let FaultConfig { loss, duplication, corruption, jitter_ns } = self.faults;
        let copy = (self.random.f64() < duplication).then(|| datagram.clone());
        for mut datagram in copy.into_iter().chain([datagram]) {
            if self.random.f64() < loss {
                continue;
            }
            if self.random.f64() < corruption {
                let at = self.random.usize(..datagram.bytes.len());
                datagram.bytes[at] ^= self.random.u8(1..);
            }
            let time = now + self.random.u64(..=from_ns(jitter_ns));
            agenda.add(Appointment { time, rank: receiver, event: Event::Arrival(datagram) });
        }
    }
}
