//! A card's client that belongs to no job, and is told of its peers one at a time.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use ferrule_abi::mailbox::{Introduction, Opening, Socket};
use ferrule_card::{Card, Client};
use ferrule_core::Device;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ranks::open_client;
use crate::soft::UdpOptions;
use crate::{Error, Rank, Result};

/// The NICs that the image lets a client reach, itself included: alone on its card, and sharing it.
const PEERS_ALONE: u32 = 32;
const PEERS_SHARING: u32 = 8;

/// Where a client is, with the secrets that open it.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Location {
    introduction: Introduction,
    /// Tells cards apart that have no address.
    session: u64,
}
const _: () = assert!(std::mem::offset_of!(Location, session) == 24, "it is part of a name");

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.introduction.socket {
            Socket { ip: [0, 0, 0, 0], port } => write!(formatter, "a card's port {port}"),
            Socket { ip, port } => {
                write!(formatter, "the card {}, port {port}", Ipv4Addr::from(ip))
            }
        }
    }
}

pub(crate) struct OpenClient {
    pub device: Device,
    pub card: Card,
    pub location: Location,
    client: Arc<Client>,
    /// By the NIC's numbers for them. It is itself the first.
    peers: Mutex<Vec<Location>>,
}

impl OpenClient {
    pub fn new(card: Card, options: &UdpOptions) -> Result<Self> {
        let open = |peers| open_client(&card, Opening::NO_JOB, peers, options);
        let client = open(PEERS_ALONE).or_else(|_| open(PEERS_SHARING))?;
        let introduction = client.introduction();
        let client = Arc::new(client.with_peers(vec![introduction]));
        let location = Location { introduction, session: card.session().into() };
        let device = Device::open_of_no_job(client.clone())?;
        Ok(Self { device, card, location, client, peers: Mutex::new(vec![location]) })
    }

    /// Its number for the client at `location`, which stays the same. Datagrams pass between the
    /// two once each has met the other.
    pub fn meet(&self, location: &Location) -> Result<Rank> {
        let mut peers = self.peers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = peers.iter().position(|peer| peer == location) {
            return Ok(known as Rank);
        }
        self.check_newcomer(&peers, location).map_err(|(cause, cure)| {
            Error::system("reach a peer", io::Error::other(cause), cure)
        })?;
        let peer = peers.len() as Rank;
        self.client.introduce(peer, location.introduction)?;
        peers.push(*location);
        Ok(peer)
    }

    /// Fails with a cause and its cure.
    fn check_newcomer(
        &self,
        peers: &[Location],
        new: &Location,
    ) -> Result<(), (String, &'static str)> {
        let is_off_network = |it: &Location| it.introduction.socket.ip == [0; 4];
        let incarnation = |it: &Location| it.introduction.contact.incarnation;
        let own = &self.location;
        if new.session != own.session && (is_off_network(new) || is_off_network(own)) {
            let cause = "it is on another card, and one of the two has no address";
            Err((cause.into(), "set FERRULE_CARD_ADDRESS on both hosts"))
        } else if peers.len() == self.device.identity().peers as usize {
            let cause = format!("this share of the card has met {} peers", peers.len() - 1);
            Err((cause, "use fewer, or a card for each rank"))
        } else if peers.iter().any(|peer| incarnation(peer) == incarnation(new)) {
            Err(("it has drawn the same incarnation as another".into(), "open it again"))
        } else {
            Ok(())
        }
    }
}
