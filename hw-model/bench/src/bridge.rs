//! Joins a card's Ethernet port to the loopback interface, where software NICs listen.
//!
//! It holds the card's UDP port on the card's behalf, and answers ARP for everyone else.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice,
};
use ferrule_abi::card::ethernet::MAX_FRAME;

use crate::wire::Wire;

const MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0xbb];

pub struct Bridge {
    socket: UdpSocket,
    pub card: SocketAddrV4,
    card_mac: [u8; 6],
}

impl Bridge {
    pub fn new(card_ip: Ipv4Addr, card_mac: [u8; 6]) -> io::Result<Self> {
        let socket = UdpSocket::bind((card_ip, 0))?;
        socket.set_nonblocking(true)?;
        let card = SocketAddrV4::new(card_ip, socket.local_addr()?.port());
        Ok(Self { socket, card, card_mac })
    }

    /// Passes on one of the card's frames, or answers it on `wire`.
    pub fn forward(&self, frame: &[u8], wire: &mut Wire) {
        let packet = SlicedPacket::from_ethernet(frame).expect("the card's frames parse");
        match (packet.net, packet.transport) {
            (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Udp(udp))) => {
                let header = ip.header().to_header();
                assert_eq!(header.header_checksum, header.calc_header_checksum());
                assert_eq!(frame[..6], MAC, "the card did not use the address that ARP gave");
                assert_eq!(SocketAddrV4::new(header.source.into(), udp.source_port()), self.card);
                let to = SocketAddrV4::new(header.destination.into(), udp.destination_port());
                assert!(to.ip().is_loopback(), "the card sent to {to}");
                self.socket.send_to(udp.payload(), to).expect("loopback takes a datagram");
            }
            (Some(NetSlice::Arp(arp)), _) => {
                let (wanted, asker) = (arp.target_protocol_addr(), arp.sender_protocol_addr());
                if arp.operation() == ArpOperation::REQUEST && wanted != asker {
                    let (kind, protocol) = (ArpHardwareId::ETHERNET, EtherType::IPV4);
                    let (reply, to) = (ArpOperation::REPLY, arp.sender_hw_addr());
                    let reply = ArpPacket::new(kind, protocol, reply, &MAC, wanted, to, asker);
                    let mut frame = Vec::new();
                    let builder = PacketBuilder::ethernet2(MAC, self.card_mac);
                    builder.arp(reply.unwrap()).write(&mut frame).unwrap();
                    wire.deliver(&frame);
                }
            }
            _ => panic!("the card sent neither UDP nor ARP: {frame:02x?}"),
        }
    }

    /// The next frame for the card.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let (mut datagram, mut frame) = ([0; MAX_FRAME as usize], Vec::new());
        let (length, SocketAddr::V4(from)) = self.socket.recv_from(&mut datagram).ok()? else {
            return None;
        };
        PacketBuilder::ethernet2(MAC, self.card_mac)
            .ipv4(from.ip().octets(), self.card.ip().octets(), 64)
            .udp(from.port(), self.card.port())
            .write(&mut frame, &datagram[..length])
            .unwrap();
        Some(frame)
    }
}
