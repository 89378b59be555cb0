//! Ranks on cards, and how they meet each other and software NICs.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ferrule_abi::mailbox::{Introduction, Opening, Socket};
use ferrule_card::{Card, Client};
use ferrule_core::random_word;
use ferrule_device::Backend;
use ferrule_soft::Address;

use crate::soft::{Progress, UdpOptions};
use crate::soft_devices;
use crate::{Device, Error, Rank, Result};

/// Where a rank's NIC is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Home<'a> {
    /// On a share of this card.
    Card(&'a Card),
    /// On a software NIC that listens on the loopback interface.
    Soft,
    /// On a NIC that a test has opened for this rank.
    #[doc(hidden)]
    Foreign(&'a Arc<dyn Foreign>),
}

/// A NIC that this driver cannot open itself. Not part of the stable interface.
#[doc(hidden)]
pub trait Foreign: std::fmt::Debug {
    /// What its peers need to find it.
    fn address(&self) -> Address;
    /// Tells it where every rank is.
    fn connect(self: Arc<Self>, addresses: &[Address]) -> std::io::Result<Arc<dyn Backend>>;
}

/// The connected devices of a job with a rank in each of `homes`, all in this process. Cards take
/// only the time-out and the MTU from `options`. [`soft::run_on`](crate::soft::run_on) runs a program on them.
pub fn devices(homes: &[Home<'_>], options: &UdpOptions) -> Result<Vec<Device>> {
    let ranks = homes.len() as u32;
    let open = |(rank, home): (Rank, &Home<'_>)| match home {
        Home::Card(card) => Unconnected::on_card(card, rank, ranks, options),
        Home::Foreign(nic) => Ok(Unconnected::Foreign(Arc::clone(nic))),
        Home::Soft => {
            let mut nic = soft_devices::create(rank, ranks)?;
            soft_devices::listen(&mut nic, options, true).map(|()| Unconnected::Soft(nic))
        }
    };
    let nics = (0..).zip(homes).map(open).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = nics.iter().map(Unconnected::address).collect();
    nics.into_iter().map(|nic| nic.connect(&addresses, |_| false, Progress::Standby)).collect()
}

/// A NIC of either kind that its peers can find, but that has not met them yet.
pub(crate) enum Unconnected {
    Card(Client),
    Soft(ferrule_soft::Unconnected),
    Foreign(Arc<dyn Foreign>),
}

/// A share of `card` for a new incarnation of `rank`.
pub(super) fn open_client(
    card: &Card,
    rank: Rank,
    ranks: u32,
    options: &UdpOptions,
) -> Result<Client> {
    let timeout = options.checked_timeout().map_err(|cause| {
        Error::system("open a rank on the card", cause, "check FERRULE_TIMEOUT")
    })?;
    let opening = Opening {
        key: random_word()?,
        incarnation: random_word()? as u32,
        rank,
        peers: ranks,
        timeout_ms: timeout.as_millis() as u32,
        mtu: options.card_mtu(),
        reserved: 0,
    };
    Client::open(card, opening)
}

impl Unconnected {
    pub fn on_card(card: &Card, rank: Rank, ranks: u32, options: &UdpOptions) -> Result<Self> {
        open_client(card, rank, ranks, options).map(Self::Card)
    }

    pub fn address(&self) -> Address {
        match self {
            Self::Soft(nic) => nic.address(),
            Self::Foreign(nic) => nic.address(),
            Self::Card(client) => {
                let Introduction { contact, socket, .. } = client.introduction();
                Address::on_network(contact, Ipv4Addr::from(socket.ip), socket.port)
            }
        }
    }

    /// Only a software NIC has neighbours, or a choice of `progress`.
    pub fn connect(
        self,
        addresses: &[Address],
        is_neighbour: impl Fn(Rank) -> bool,
        progress: Progress,
    ) -> Result<Device> {
        let client = match self {
            Self::Soft(nic) => {
                return soft_devices::connect(nic, addresses, is_neighbour, progress);
            }
            Self::Foreign(nic) => {
                let failed = |cause| Error::system("connect a NIC", cause, "see its output");
                return Device::open(nic.connect(addresses).map_err(failed)?);
            }
            Self::Card(client) => client,
        };
        let introduce = |(rank, address): (usize, &Address)| match address.network() {
            (contact, SocketAddr::V4(socket)) => {
                let socket = Socket { ip: socket.ip().octets(), port: socket.port() };
                Ok(Introduction { contact, socket, reserved: 0 })
            }
            (_, socket) => Err(Error::Invalid(format!(
                "rank {rank} listens on {}, and a card has only IPv4; \
                 choose an IPv4 subnet with FERRULE_INTERFACE",
                socket.ip()
            ))),
        };
        let peers = addresses.iter().enumerate().map(introduce).collect::<Result<_>>()?;
        Device::open(Arc::new(client.with_peers(peers)))
    }
}
