//! A software NIC before it has met its peers.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ferrule_abi::Peer;
use ferrule_abi::datagram::Contact;
use ferrule_device::process::cores;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::engine::Engine;
use super::neighbour::{self, Link, Neighbour};
use super::obstacle::Obstacle;
use super::udp::{Endpoint, Listener, Offer, UdpOptions};
use super::watch::Watch;
use super::windows::Windows;
use super::{MAX_JOB_RANKS, MAX_RANKS, Progress, SoftNic};

/// Where a software NIC is, with the secrets that open it. It travels as its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    on_host: neighbour::Address,
    on_network: Endpoint,
}

impl Address {
    /// The address of a NIC that shares memory with no other, such as a card's.
    pub fn on_network(contact: Contact, ip: Ipv4Addr, port: u16) -> Self {
        Self {
            on_network: Endpoint::new(contact, Offer::new([ip.into()]), port),
            ..Self::new_zeroed()
        }
    }

    /// How the network reaches it, by the first address that it offers.
    pub fn network(&self) -> (Contact, SocketAddr) {
        (self.on_network.contact, self.on_network.socket_address())
    }
}

/// A software NIC that its peers can find, but that has not met them yet.
pub struct Unconnected {
    rank: Peer,
    own: Arc<Neighbour>,
    listener: Option<Box<Listener>>,
    attached: HashMap<Peer, Neighbour>,
}

impl Unconnected {
    /// Makes the NIC of `rank`, one of `ranks`, of which there are at most [`MAX_JOB_RANKS`].
    pub fn new(rank: Peer, ranks: u32) -> io::Result<Self> {
        if rank >= ranks || ranks > MAX_JOB_RANKS {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let own = Arc::new(Neighbour::create(rank, ranks)?);
        Ok(Self { rank, own, listener: None, attached: HashMap::new() })
    }

    /// Opens its socket, which only this host can reach if `loopback` is set.
    pub fn listen(&mut self, options: &UdpOptions, loopback: bool) -> io::Result<()> {
        self.listener = Some(Listener::bind(options, loopback)?.into());
        Ok(())
    }

    /// Puts first the address that leads to a card at `ip`, which tries no other.
    pub fn face(&mut self, ip: IpAddr) {
        self.listener.iter_mut().for_each(|listener| listener.face(ip));
    }

    /// What the peers need to find it.
    pub fn address(&self) -> Address {
        let on_network = self.listener.as_ref().map(|listener| listener.endpoint);
        Address { on_host: self.own.address(), on_network: on_network.unwrap_or_default() }
    }

    /// Tries to attach to each of `peers`, ahead of [`connect`](Self::connect).
    pub fn attach(&mut self, addresses: &[Address], peers: &[Peer]) -> Vec<Result<(), Obstacle>> {
        let attach = |&peer: &Peer| {
            if peer != self.rank {
                let address = &addresses[peer as usize].on_host;
                let nic = Neighbour::attach(address, peer, addresses.len() as u32)?;
                self.attached.insert(peer, nic);
            }
            Ok(())
        };
        let mut outcomes: Vec<_> = peers.iter().map(attach).collect();
        if outcomes.contains(&Err(Obstacle::NO_DESCRIPTOR)) {
            // The socket and the program need some too.
            self.attached.clear();
            let others = peers.iter().zip(&mut outcomes).filter(|(peer, _)| **peer != self.rank);
            others.for_each(|(_, outcome)| *outcome = Err(Obstacle::NO_DESCRIPTOR));
        }
        outcomes
    }

    /// Attaches to the NICs of its neighbours, which are at most [`MAX_RANKS`] and must all agree
    /// on who they are. The other ranks are reached through the socket. A failure comes with the
    /// rank that it concerns.
    pub fn connect(
        self,
        addresses: &[Address],
        is_neighbour: impl Fn(Peer) -> bool,
        progress: Progress,
    ) -> Result<SoftNic, (Peer, io::Error)> {
        let Self { rank, own, listener, mut attached } = self;
        attached.retain(|&peer, _| is_neighbour(peer));
        let ranks = addresses.len() as u32;
        let (near, far): (Vec<_>, Vec<_>) =
            (0..ranks).partition(|&peer| peer == rank || is_neighbour(peer));
        if near.len() > MAX_RANKS as usize || (listener.is_none() && !far.is_empty()) {
            return Err((rank, io::ErrorKind::InvalidInput.into()));
        }
        let listener = listener.filter(|_| !far.is_empty()).map(|listener| *listener);
        let endpoints: Vec<_> = addresses.iter().map(|address| address.on_network).collect();
        if let Some(listener) = &listener {
            far.iter().try_for_each(|&peer| {
                listener
                    .endpoint
                    .check_peer(&endpoints[peer as usize])
                    .map_err(|error| (peer, error))
            })?;
        }

        let socket = listener.as_ref().map(Listener::waitable).transpose();
        let watch = socket.and_then(|socket| Watch::new(Arc::clone(&own), socket));
        let watch = Arc::new(watch.map_err(|error| (rank, error))?);
        let own_place = near.partition_point(|&peer| peer < rank) as Peer;
        let mut attach = |place, peer| -> io::Result<_> {
            if peer == rank {
                return Link::new(&own, place, Arc::clone(&own), place);
            }
            let address = &addresses[peer as usize].on_host;
            let nic = attached.remove(&peer);
            let nic = nic.map_or_else(|| Neighbour::attach(address, peer, ranks), Ok)?;
            watch.add(place, &nic.process)?;
            Link::new(&own, place, nic.into(), own_place)
        };
        let neighbours = (0..)
            .zip(&near)
            .map(|(place, &peer)| attach(place, peer).map_err(|error| (peer, error)))
            .collect::<Result<_, _>>()?;

        let ips = |peer: Peer| endpoints[peer as usize].offer;
        let on_this_host = near.iter().chain(far.iter().filter(|&&peer| ips(peer) == ips(rank)));
        let processes = on_this_host.map(|&peer| addresses[peer as usize].on_host.process);
        let is_crowded = processes.clone().count() > cores::allowed_to(processes);
        Ok(SoftNic {
            windows: Windows::new(Arc::clone(&own)),
            engine: Arc::new(Engine::new(own, watch, is_crowded)),
            registers: Arc::default(),
            visitors: Default::default(),
            progress,
            rank,
            ranks,
            neighbours,
            place: own_place,
            neighbour_ranks: near,
            network: Mutex::new(listener.map(|listener| (listener, endpoints))),
            berths: Mutex::default(),
            thread: Mutex::default(),
            epoch: Instant::now(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden;

    #[test]
    fn an_address_is_the_golden_one() {
        let (on_host, on_network) = (golden::read("neighbour"), golden::read("endpoint"));
        assert_eq!(Address { on_host, on_network }, golden::read("address"));
    }
}
