//! The two builds of the firmware that a software NIC may run. A job on shared memory alone never
//! pays for a clock or a socket.

use std::time::Duration;

use ferrule_abi::{ContextId, Counters, Descriptor, Peer};
use ferrule_device::Heap;
use ferrule_firmware::{Direct, Nic, Platform};

use super::cpu::Cpu;
use super::links::ShmLinks;
use super::udp::Networked;

pub struct OnOneHost;

impl Platform for OnOneHost {
    type Memory = Direct<Cpu>;
    type Links = ShmLinks;
    type Sram = Heap;
}

#[expect(clippy::large_enum_variant, reason = "the hot path should follow no pointer")]
#[repr(u8)]
pub enum Firmware {
    /// Before the start and after the stop.
    Off,
    Local(Nic<OnOneHost>),
    Networked(Box<Networked>),
}

impl Firmware {
    /// Does a bounded amount of work, and says whether there may be more.
    #[inline(never)]
    pub fn step(&mut self) -> bool {
        match self {
            Self::Local(nic) => nic.poll(),
            Self::Networked(nic) => nic.step(),
            Self::Off => false,
        }
    }

    /// The same, right after the doorbell of `context`.
    #[inline(always)]
    pub fn ring(&mut self, context: ContextId, newest: &Descriptor) -> bool {
        match self {
            Self::Local(nic) => {
                nic.ring(context, newest);
                true
            }
            Self::Networked(nic) => nic.ring(context, newest),
            Self::Off => false,
        }
    }

    pub fn near(&mut self) -> Option<&mut ShmLinks> {
        match self {
            Self::Local(nic) => Some(nic.links()),
            Self::Networked(nic) => Some(nic.near()),
            Self::Off => None,
        }
    }

    pub fn may_lend_lane(&self, peer: Peer) -> bool {
        match self {
            Self::Local(nic) => nic.may_lend_lane(peer),
            Self::Networked(nic) => nic.may_lend_lane(peer),
            Self::Off => false,
        }
    }

    /// Frees the numbers and the berths of peers that are gone, unless something still names them.
    pub fn free_berths(&mut self) {
        for peer in self.near().map(ShmLinks::leavers).unwrap_or_default() {
            let is_forgotten = match self {
                Self::Local(nic) => nic.forget(peer),
                Self::Networked(nic) => nic.forget(peer),
                Self::Off => false,
            };
            if let Some(links) = self.near().filter(|_| is_forgotten) {
                links.vacate(peer);
            }
        }
    }

    pub fn counters(&self) -> Option<Counters> {
        match self {
            Self::Local(nic) => Some(nic.counters()),
            Self::Networked(nic) => Some(nic.counters()),
            Self::Off => None,
        }
    }

    /// How long it may sleep, if there is a limit.
    pub fn prepare_sleep(&mut self) -> Option<Duration> {
        match self {
            Self::Networked(nic) => nic.prepare_sleep(),
            _ => None,
        }
    }
}
