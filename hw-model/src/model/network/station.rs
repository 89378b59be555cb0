//! The firmware on the unreliable network, with its transport and perhaps a pager.

use std::io;

use ferrule_abi::{Boot, Presence};
use ferrule_firmware::transport::{Nanoseconds, Reassembly, Transport};
use ferrule_firmware::{Cached, Memory, Nic, Pager};

use super::Interface;
use super::peers::PeerMemory;
use crate::model::config::Config;
use crate::model::pcie::Pcie;
use crate::model::platform::Modelled;
use crate::model::sram::Counted;

type Platform = Modelled<Transport<Counted>>;

pub struct Station {
    pub nic: Nic<Platform>,
    reassembly: Option<Reassembly<Counted>>,
    paging: Option<(Pager<Platform, Pcie>, PeerMemory)>,
    /// Whether only the transport still runs, to get its last frames and its goodbye out.
    pub is_lingering: bool,
}

/// What a pass has done.
pub struct Pass {
    pub has_worked: bool,
    pub again: bool,
    /// What the transport has added to its buffers.
    pub added_bytes: usize,
}

impl Station {
    pub fn start(
        config: &Config,
        interface: &Interface,
        mut memory: Cached<Pcie, Counted>,
        sram: &mut Counted,
        boot: Boot,
    ) -> io::Result<Self> {
        let settings = interface.settings(config);
        let (rank, peers, residents) =
            (settings.rank, settings.peers, config.residents(settings.peers));
        let directory = interface.directory.clone();
        let mut transport = Transport::with_residents(sram, settings, residents);
        for (peer, &contact) in (0..residents).zip(&*directory) {
            transport.introduce(peer, if peer == rank { settings.contact } else { contact });
        }
        // SAFETY: the station holds the bus and this memory, and drops them together.
        let map = || unsafe { PeerMemory::map(config, directory, &mut memory.bus().iommu) };
        let peer_memory = (residents < peers).then(map).transpose()?;
        let capacities = config.capacities(rank, peers);
        let nic = Nic::with_residents(memory, transport, sram, capacities, boot, residents);
        let paging = peer_memory.map(|memory| (Pager::new(sram, &nic, memory.paging), memory));
        let datagrams = config.transport.long_datagrams as usize;
        let reassembly =
            settings.reassembles.then(|| Reassembly::new(sram, settings.contact.key, datagrams));
        Ok(Self { nic, reassembly, paging, is_lingering: false })
    }

    /// Its bus, unless it has no more use for it.
    pub fn bus(&mut self) -> Option<&mut Pcie> {
        (!self.is_lingering || self.paging.is_some()).then(|| self.nic.bus())
    }

    pub fn close(&mut self, now: Nanoseconds, presence: Presence) {
        if !std::mem::replace(&mut self.is_lingering, true) {
            self.nic.links().close(now, presence);
            self.nic.bus().confined_to = self.paging.as_ref().map(|(_, memory)| memory.ranges());
        }
    }

    pub fn pass(&mut self, interface: &mut Interface) -> Pass {
        let Self { nic, reassembly, paging, .. } = self;
        paging.iter_mut().for_each(|(pager, _)| pager.fetch(nic));
        interface.deliver(|now, datagram| {
            let is_admitted = paging.as_mut().is_none_or(|(pager, _)| pager.admits(nic, datagram));
            if is_admitted {
                let (transport, counters) = nic.links_and_counters();
                let whole =
                    reassembly.as_mut().map_or(Some(datagram), |it| it.take(datagram, counters));
                whole.inspect(|whole| transport.accept(now, whole, counters));
            }
            is_admitted
        });
        let has_worked = !self.is_lingering && nic.poll();
        let (transport, counters) = nic.links_and_counters();
        let added_bytes = transport.relieve(interface.now(), &mut Counted::default());
        let mut again = has_worked | (added_bytes != 0) | interface.emit(transport, counters);
        if let Some((pager, _)) = paging {
            again |= pager.turn(interface.now(), nic);
            again |= pager.deadline().is_some_and(|time| interface.set_timer(time));
        }
        Pass { has_worked, again, added_bytes }
    }
}
