//! What the environment says about a job's device and links.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferrule_card::vfio::{self, Address};
use ferrule_card::{Card, Network};
use ipnet::Ipv4Net;

use crate::soft::UdpOptions;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// Shared memory within a host, and UDP between hosts.
    Either,
    Shm,
    Udp,
}

pub(crate) struct Settings {
    pub link: Link,
    pub udp: UdpOptions,
    pub card: Option<Address>,
    network: Option<Network>,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let device = |text: &str| match Address::of_device(text) {
            Some(card) => card.ok().map(Some),
            None => text.eq_ignore_ascii_case("soft").then_some(None),
        };
        let card = read("FERRULE_DEVICE", "soft, or to a card such as vfio:3b:00.0", device)?;
        let example = "an address such as 10.0.0.2/24, or 10.0.0.2/24,10.0.0.1 with a router";
        let mut network = read("FERRULE_CARD_ADDRESS", example, network)?;
        let link = read("FERRULE_LINK", "shm or udp", |text| {
            let links = [("shm", Link::Shm), ("udp", Link::Udp)];
            links
                .into_iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|(_, link)| link)
        })?;

        let mut udp = UdpOptions::new();
        if let Some(interface) = read("FERRULE_INTERFACE", "", |text| Some(text.to_owned()))? {
            udp = udp.interface(interface);
        }
        let ports = |text: &str| -> Option<std::ops::RangeInclusive<u16>> {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
        };
        if let Some(ports) = read("FERRULE_PORTS", "a range such as 50000-50255", ports)? {
            network.iter_mut().for_each(|network| network.port = *ports.start());
            udp = udp.ports(ports);
        }
        if let Some(mtu) = read("FERRULE_MTU", "a number of bytes", |text| text.parse().ok())? {
            udp = udp.mtu(mtu);
        }
        let count = |text: &str| text.parse().ok();
        if let Some(streams) = read("FERRULE_STREAMS", "a number from 0 to 65535", count)? {
            udp = udp.streams(streams);
        }
        let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
        if let Some(timeout) = read("FERRULE_TIMEOUT", "a number of seconds", seconds)? {
            udp = udp.timeout(timeout);
        }
        Ok(Self { link: link.unwrap_or(Link::Either), udp, card: card.flatten(), network })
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

fn network(text: &str) -> Option<Network> {
    let (subnet, router) = text.split_once(',').unwrap_or((text, "0.0.0.0"));
    let (subnet, router): (Ipv4Net, Ipv4Addr) =
        (subnet.trim().parse().ok()?, router.trim().parse().ok()?);
    let (ip, gateway, prefix) =
        (subnet.addr().octets(), router.octets(), subnet.prefix_len().into());
    let is_sound = router.is_unspecified() || subnet.contains(&router);
    is_sound.then_some(Network { ip, gateway, prefix, ..Network::default() })
}

/// The value of an environment variable, unless it is unset or empty.
fn read<T>(variable: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let value = std::env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let refusal = || Error::Invalid(format!("{variable} is {value:?}; set it to {wanted}"));
    let text = Some(value.trim()).filter(|text| !text.is_empty());
    text.map(|text| parse(text).ok_or_else(refusal)).transpose()
}
