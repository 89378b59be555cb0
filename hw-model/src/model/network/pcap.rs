//! Datagrams as a pcap file of IPv4 packets. Rank `r` has the address 10.0.0.1 + `r`.

use ferrule_abi::Peer;

use crate::model::time::Picoseconds;

/// A capture stops growing here.
const MAX_BYTES: usize = 256 << 20;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const VERSION_2_4: u32 = 2 | 4 << 16;
const RAW_IP: u32 = 101;
const FIRST_ADDRESS: u32 = 0x0a00_0001;
const PORT: u16 = 50_000;

pub struct Capture(pub Vec<u8>);

impl Capture {
    pub fn new() -> Self {
        let header = [NANOSECOND_MAGIC, VERSION_2_4, 0, 0, u16::MAX.into(), RAW_IP];
        Self(header.map(u32::to_le_bytes).concat())
    }

    pub fn add(&mut self, now: Picoseconds, sender: Peer, receiver: Peer, datagram: &[u8]) {
        let address = |rank: Peer| (FIRST_ADDRESS + rank).to_be_bytes();
        let packet =
            etherparse::PacketBuilder::ipv4(address(sender), address(receiver), 64).udp(PORT, PORT);
        let length = packet.size(datagram.len());
        if self.0.len() + length > MAX_BYTES {
            return;
        }
        let (seconds, nanoseconds) = (now / 10_u64.pow(12), now / 1000 % 10_u64.pow(9));
        let record = [seconds as u32, nanoseconds as u32, length as u32, length as u32];
        self.0.extend(record.map(u32::to_le_bytes).as_flattened());
        packet.write(&mut self.0, datagram).expect("a datagram fits an IP packet");
    }
}
