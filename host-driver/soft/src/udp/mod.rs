//! The software NIC's way to other hosts: the firmware's transport on a UDP socket, with TCP
//! streams beside it for long payloads.

mod interface;
mod links;
mod offer;
mod one_host;
mod options;
mod pump;
mod routes;
mod socket;
mod strangers;
mod streams;

use std::hash::Hasher;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use ferrule_abi::datagram::{self, Contact};
use ferrule_device::process::Kept;
use ferrule_device::random_word;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::offer::Offer;
pub use self::options::UdpOptions;
pub use self::pump::{LostPeer, Networked, Path};
use self::routes::{Routes, source_towards};
pub use self::socket::SOCKET_BYTES;
use self::socket::Socket;
pub use self::streams::Dialling;
use self::streams::Streams;

/// Where a NIC listens, with its key. All zero if it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Endpoint {
    pub contact: Contact,
    /// What it calls itself if it is of no job. That is too high to be a rank.
    name: u32,
    pub port: u16,
    pub offer: Offer,
}

/// A digest of `bytes` that takes `key` to make, and does not give it away.
#[expect(deprecated, reason = "its successor takes no key, and may change its algorithm")]
fn sign(key: u64, bytes: &[u8]) -> u64 {
    let mut hasher = std::hash::SipHasher::new_with_keys(key, 0);
    hasher.write(bytes);
    hasher.finish()
}

impl Endpoint {
    pub fn new(contact: Contact, offer: Offer, port: u16) -> Self {
        Self { contact, name: sign(contact.key, &[]) as u32 | 1 << 31, port, offer }
    }

    /// The first address that it offers.
    pub fn socket_address(&self) -> SocketAddr {
        SocketAddr::new(self.offer.ips().next().unwrap_or(IpAddr::from([0; 4])), self.port)
    }

    /// Checks that a socket here can send to `peer`.
    pub fn check_peer(&self, peer: &Endpoint) -> io::Result<()> {
        if peer.offer.ips().any(|ip| self.offer.speaks(ip)) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it listens on {} and this rank on {}; \
             unset FERRULE_INTERFACE, or choose one IP version for all with a subnet in it",
            peer.offer, self.offer
        )))
    }
}

/// What IP and UDP add to a datagram.
fn header_bytes(ip: IpAddr) -> u32 {
    if ip.is_ipv4() { 28 } else { 48 }
}

/// The first free port for UDP, and a listener on TCP's of the same number. If none of several
/// ports has both free, the NIC takes no streams.
fn bind(
    ip: IpAddr,
    options: &UdpOptions,
) -> io::Result<(Kept<UdpSocket>, Option<Kept<TcpListener>>)> {
    const ATTEMPTS: usize = 16;
    let (mut first, last) = options.ports.clone().into_inner();
    for _ in 0..if options.streams == 0 { 0 } else { ATTEMPTS } {
        let Ok(socket) = socket::bind(ip, first..=last) else { break };
        let address = socket.local_addr()?;
        if let Ok(listener) = streams::listen(address, options.mtu) {
            return Ok((socket, Some(listener)));
        }
        // Zero stands for whichever the kernel likes.
        first = if first == 0 { 0 } else { address.port().saturating_add(1) };
    }
    Ok((socket::bind(ip, options.ports.clone())?, None))
}

/// Bound sockets that know no peer yet.
pub struct Listener {
    socket: Socket,
    streams: Streams,
    options: UdpOptions,
    pub endpoint: Endpoint,
}

impl Listener {
    pub fn bind(options: &UdpOptions, loopback: bool) -> io::Result<Self> {
        options.check()?;
        let choice = interface::choose(options.interface.as_deref(), loopback)?;
        let (name, ip) = (&choice.name, choice.bound());
        let (socket, listener) = bind(ip, options)?;
        let mtu = socket::interface_mtu(&socket, name)?.min(options.mtu.unwrap_or(u32::MAX));
        let payload = datagram::payload_for(mtu.saturating_sub(header_bytes(ip)) as usize);
        let payload = payload.ok_or_else(|| {
            io::Error::other(format!("{name} has an MTU of {mtu}, below {}", UdpOptions::MIN_MTU))
        })?;
        let (key, incarnation) = (random_word()?, random_word()? as u32);
        let contact = Contact { key, incarnation, payload: payload as u32 };
        let endpoint = Endpoint::new(contact, choice.offer, socket.local_addr()?.port());
        let socket = Socket::new(socket, Routes::new(endpoint, ip, choice.local))?;
        let streams = Streams::new(listener, (ip, contact), options)?;
        Ok(Self { socket, streams, options: options.clone(), endpoint })
    }

    /// Offers first the address that leads to `ip`, for a peer there that takes only the first.
    pub fn face(&mut self, ip: IpAddr) {
        let source = source_towards(ip);
        let mut ips: Vec<_> = self.endpoint.offer.ips().collect();
        ips.sort_by_key(|&ip| Some(ip) != source);
        self.endpoint.offer = Offer::new(ips);
    }

    /// A socket for peers that may be anywhere. Unless the options name an interface, it is on
    /// loopback if they cannot be: the launcher has just this host, or the host no other interface.
    pub fn bind_for_strangers(options: &UdpOptions) -> io::Result<Self> {
        let is_alone = || one_host::is_certain() || interface::choose(None, false).is_err();
        Self::bind(
            options,
            options.interface.as_deref().map_or_else(is_alone, interface::is_loopback),
        )
    }

    /// Further descriptors for the socket and the streams, to wait on.
    pub fn waitable(&self) -> io::Result<[OwnedFd; 2]> {
        Ok([self.socket.duplicate()?, self.streams.waitable()?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden;

    #[test]
    fn an_endpoint_is_the_golden_one() {
        let contact = Contact { key: 0x1111, incarnation: 7, payload: 1408 };
        let offer = Offer::new(["10.0.0.2", "fd77::102"].map(|ip| ip.parse().unwrap()));
        assert_eq!(Endpoint::new(contact, offer, 50_000), golden::read("endpoint"));
    }
}
