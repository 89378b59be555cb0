//! Ethernet, ARP, ICMP echo and IPv4/UDP: what a card needs to talk to any host's socket.
//!
//! A [`Stack`] has no clock, heap or queue, and no frame makes it panic. It neither computes nor
//! checks UDP checksums, since Ferrule's datagrams carry a CRC of their own.

#![no_std]
#![forbid(unsafe_code)]

mod headers;
mod neighbours;

use core::net::{Ipv4Addr, SocketAddrV4};

use zerocopy::{FromBytes, IntoBytes};

use self::headers::{Arp, Ethernet, Headers, Ipv4, Udp, checksum};
use self::neighbours::{Neighbours, tick};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// The neighbours whose Ethernet addresses are remembered, if their IP addresses are consecutive.
pub const NEIGHBOURS: usize = neighbours::SETS * neighbours::WAYS;

const PACKET: usize = size_of::<Ethernet>();
const SEGMENT: usize = PACKET + size_of::<Ipv4>();
/// Where in a frame a UDP payload starts.
pub const PAYLOAD: usize = SEGMENT + size_of::<Udp>();

const ECHO_REQUEST: [u8; 2] = [8, 0];
const ECHO_HEADER: usize = 8;

/// Who a card is on its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its IP address. While that is unspecified, it neither sends nor answers.
    pub address: Ipv4Addr,
    /// The length of its subnet's prefix.
    pub prefix: u8,
    /// The router for all other subnets, or unspecified.
    pub gateway: Ipv4Addr,
}

impl Config {
    /// Off the network.
    pub const NONE: Self = Self {
        mac: [0; 6],
        address: Ipv4Addr::UNSPECIFIED,
        prefix: 0,
        gateway: Ipv4Addr::UNSPECIFIED,
    };

    fn is_on_link(&self, other: Ipv4Addr) -> bool {
        (self.address.to_bits() ^ other.to_bits()) & !u32::MAX.unbounded_shr(self.prefix.into())
            == 0
    }
}

/// An Ethernet port. It pads short frames and adds the check sequence.
pub trait Wire {
    /// Room for the longest frame. It stays the same until that is sent.
    fn room(&mut self) -> &mut [u8];
    /// Sends the first `bytes` of that room, or drops them.
    fn send(&mut self, bytes: usize);
    /// The same for a frame that holds a UDP datagram.
    fn send_datagram(&mut self, bytes: usize) {
        self.send(bytes);
    }
}

/// A UDP datagram that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// The port that it was sent to.
    pub port: u16,
    /// Its bytes.
    pub payload: &'a [u8],
}

/// One card's end of an Ethernet.
pub struct Stack {
    config: Config,
    neighbours: Neighbours,
    latest: Option<Flow>,
}

/// The headers of the latest datagram. The next to the same socket needs other lengths at most.
struct Flow {
    /// Its port, its target, and the tick in which its neighbour was looked up.
    name: (u16, SocketAddrV4, u32),
    headers: Headers,
    bytes: usize,
}

impl Stack {
    /// A stack that knows no neighbour yet.
    pub const fn new(config: Config) -> Self {
        Self { config, neighbours: Neighbours::new(), latest: None }
    }

    /// Takes another address, and forgets its neighbours.
    pub fn configure(&mut self, config: Config) {
        (self.config, self.latest) = (config, None);
        self.neighbours.clear();
    }

    /// Takes a frame. Answers it if it is an ARP or echo request, and returns it if it is a datagram
    /// for this address. An answer takes the wire's room.
    #[inline(never)]
    pub fn receive<'a>(
        &mut self,
        now_ns: u64,
        frame: &'a [u8],
        wire: &mut impl Wire,
    ) -> Option<Datagram<'a>> {
        let (ethernet, packet) = Ethernet::ref_from_prefix(frame).ok()?;
        let is_ours = ethernet.target == self.config.mac;
        if self.config.address.is_unspecified() || is_group(ethernet.source) {
            return None;
        }
        match ethernet.kind.get() {
            Ethernet::IPV4 if is_ours => {}
            Ethernet::ARP if is_ours || ethernet.target == Ethernet::BROADCAST => {
                self.take_arp(now_ns, Arp::ref_from_prefix(packet).ok()?.0, wire);
                return None;
            }
            _ => return None,
        }
        let (ip, segment) = Ipv4::parse(packet)?;
        match ip.protocol {
            _ if ip.target != self.config.address.octets() => None,
            Ipv4::UDP => {
                let (udp, _) = Udp::ref_from_prefix(segment).ok()?;
                let payload = segment.get(size_of::<Udp>()..udp.length.get().into())?;
                Some(Datagram { port: udp.target.get(), payload })
            }
            Ipv4::ICMP => {
                self.echo(ethernet.source, ip.source, segment, wire);
                None
            }
            _ => None,
        }
    }

    /// Sends the `bytes` from [`PAYLOAD`] on in the wire's room, from `port`. The datagram is dropped
    /// if it has no route, or while ARP has not found its next hop.
    #[inline(never)]
    pub fn send(
        &mut self,
        now_ns: u64,
        port: u16,
        to: SocketAddrV4,
        bytes: usize,
        wire: &mut impl Wire,
    ) {
        match &mut self.latest {
            Some(flow) if flow.name == (port, to, tick(now_ns)) => flow.send(bytes, wire),
            _ => self.send_first(now_ns, port, to, bytes, wire),
        }
    }

    #[inline(never)]
    fn send_first(
        &mut self,
        now_ns: u64,
        port: u16,
        to: SocketAddrV4,
        bytes: usize,
        wire: &mut impl Wire,
    ) {
        let hop = if self.config.is_on_link(*to.ip()) { *to.ip() } else { self.config.gateway };
        if hop.is_unspecified() || self.config.address.is_unspecified() {
            return;
        }
        let (mac, ask) = self.neighbours.look_up(now_ns, hop);
        if let Some(mac) = mac {
            let length = size_of::<Udp>() + bytes;
            let (ethernet, ip) = self.address(mac, to.ip().octets(), Ipv4::UDP, length);
            let (source, target) = (port.into(), to.port().into());
            let udp = Udp { source, target, length: (length as u16).into(), checksum: 0.into() };
            let (name, headers) = ((port, to, tick(now_ns)), Headers { ethernet, ip, udp });
            self.latest.insert(Flow { name, headers, bytes }).send(bytes, wire);
        }
        if ask {
            self.send_arp(Arp::REQUEST, None, hop.octets(), wire);
        }
    }

    /// The headers of a packet with `bytes` of payload.
    #[inline]
    fn address(&self, mac: Mac, to: [u8; 4], protocol: u8, bytes: usize) -> (Ethernet, Ipv4) {
        let ethernet =
            Ethernet { target: mac, source: self.config.mac, kind: Ethernet::IPV4.into() };
        (ethernet, Ipv4::new(self.config.address.octets(), to, protocol, bytes))
    }

    #[cold]
    fn take_arp(&mut self, now_ns: u64, arp: &Arp, wire: &mut impl Wire) {
        if arp.format != Arp::FORMAT || is_group(arp.sender_mac) {
            return;
        }
        let (sender, is_for_us) = (arp.sender.into(), arp.target == self.config.address.octets());
        if self.config.is_on_link(sender) || sender == self.config.gateway {
            self.neighbours.learn(now_ns, sender, arp.sender_mac, is_for_us);
            self.latest = None;
        }
        if is_for_us && arp.operation == Arp::REQUEST {
            self.send_arp(Arp::REPLY, Some(arp.sender_mac), arp.sender, wire);
        }
    }

    #[cold]
    fn send_arp(&self, operation: u16, mac: Option<Mac>, target: [u8; 4], wire: &mut impl Wire) {
        let ethernet = Ethernet {
            target: mac.unwrap_or(Ethernet::BROADCAST),
            source: self.config.mac,
            kind: Ethernet::ARP.into(),
        };
        let arp = Arp {
            format: Arp::FORMAT,
            operation: operation.into(),
            sender_mac: self.config.mac,
            sender: self.config.address.octets(),
            target_mac: mac.unwrap_or_default(),
            target,
        };
        const BYTES: usize = PACKET + size_of::<Arp>();
        let frame = &mut wire.room()[..BYTES];
        frame[..PACKET].copy_from_slice(ethernet.as_bytes());
        frame[PACKET..].copy_from_slice(arp.as_bytes());
        wire.send(BYTES);
    }

    #[cold]
    fn echo(&mut self, mac: Mac, to: [u8; 4], request: &[u8], wire: &mut impl Wire) {
        let asker = Ipv4Addr::from(to);
        if request.len() >= ECHO_HEADER
            && request.starts_with(&ECHO_REQUEST)
            && checksum(request) == 0
            && !(asker.is_multicast() || asker.is_broadcast() || asker.is_unspecified())
            && let Some(frame) = wire.room().get_mut(..SEGMENT + request.len())
        {
            let reply = &mut frame[SEGMENT..];
            reply.copy_from_slice(request);
            reply[..4].fill(0);
            let sum = checksum(reply);
            reply[2..4].copy_from_slice(&sum.to_be_bytes());
            let (ethernet, ip) = self.address(mac, to, Ipv4::ICMP, request.len());
            frame[..PACKET].copy_from_slice(ethernet.as_bytes());
            frame[PACKET..SEGMENT].copy_from_slice(ip.as_bytes());
            wire.send(SEGMENT + request.len());
        }
    }
}

impl Flow {
    #[inline(always)]
    fn send(&mut self, bytes: usize, wire: &mut impl Wire) {
        let Some(frame) = wire.room().get_mut(..PAYLOAD + bytes) else { return };
        if core::mem::replace(&mut self.bytes, bytes) != bytes {
            let (Headers { ip, udp, .. }, length) = (&mut self.headers, size_of::<Udp>() + bytes);
            *ip = Ipv4::new(ip.source, ip.target, Ipv4::UDP, length);
            udp.length.set(length as u16);
        }
        frame[..PAYLOAD].copy_from_slice(self.headers.as_bytes());
        wire.send_datagram(PAYLOAD + bytes);
    }
}

#[inline]
fn is_group(mac: Mac) -> bool {
    mac[0] & 1 != 0
}
