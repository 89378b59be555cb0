//! What the environment says about a job's device and links.

use ferrule_card::vfio::{self, Address};
use ferrule_card::{Card, Network};

use crate::soft::UdpOptions;
use crate::variables::{self, Device, Link};
use crate::{Error, Result};

pub(crate) struct Settings {
    /// Without one, shared memory within a host, and UDP between hosts.
    pub link: Option<Link>,
    pub udp: UdpOptions,
    pub card: Option<Address>,
    network: Option<Network>,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let device = variables::DEVICE.get()?.unwrap_or_default();
        if device == Device::Model {
            return Err(Error::Invalid(
                "FERRULE_DEVICE is model, which joins no processes; set it to soft, or to a card"
                    .into(),
            ));
        }
        let mut network = variables::CARD_ADDRESS.get()?.map(|(subnet, router)| Network {
            ip: subnet.addr().octets(),
            gateway: router.octets(),
            prefix: subnet.prefix_len().into(),
            ..Network::default()
        });
        let mut udp = UdpOptions::new();
        if let Some(interface) = variables::INTERFACE.get() {
            udp = udp.interface(interface.to_string_lossy());
        }
        if let Some(ports) = variables::PORTS.get()? {
            network.iter_mut().for_each(|network| network.port = *ports.start());
            udp = udp.ports(ports);
        }
        if let Some(mtu) = variables::MTU.get()? {
            udp = udp.mtu(mtu);
        }
        if let Some(streams) = variables::STREAMS.get()? {
            udp = udp.streams(streams);
        }
        if let Some(timeout) = variables::TIMEOUT.get()? {
            udp = udp.timeout(timeout);
        }
        Ok(Self { link: variables::LINK.get()?, udp, card: device.card(), network })
    }

    /// The card that the rank is to run on, if any, at its place on the network.
    pub fn open_card(&self) -> Result<Option<Card>> {
        self.card.map(|address| self.open_card_at(address)).transpose()
    }

    pub fn open_card_at(&self, address: Address) -> Result<Card> {
        let card = vfio::open(address, 1)?;
        if let Some(wanted) = self.network
            && let Err(refusal) = card.set_network(wanted)
        {
            // Another rank may have set it, and be running already.
            let set = card.describe()?.network;
            if (set.ip, set.prefix, set.gateway) != (wanted.ip, wanted.prefix, wanted.gateway) {
                return Err(refusal);
            }
        }
        Ok(card)
    }
}
