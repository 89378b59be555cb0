//! The headers as they are on the wire. Any bytes are a value, at any alignment.

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Mac;

macro_rules! header {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        $item
    )*};
}

header! {
    pub struct Ethernet {
        pub target: Mac,
        pub source: Mac,
        pub kind: U16,
    }

    pub struct Arp {
        pub format: [u8; 6],
        pub operation: U16,
        pub sender_mac: Mac,
        pub sender: [u8; 4],
        pub target_mac: Mac,
        pub target: [u8; 4],
    }

    pub struct Ipv4 {
        pub version_and_words: u8,
        pub service: u8,
        pub length: U16,
        pub id: U16,
        pub fragment: U16,
        pub hops: u8,
        pub protocol: u8,
        pub checksum: U16,
        pub source: [u8; 4],
        pub target: [u8; 4],
    }

    pub struct Udp {
        pub source: U16,
        pub target: U16,
        pub length: U16,
        pub checksum: U16,
    }

    pub struct Headers {
        pub ethernet: Ethernet,
        pub ip: Ipv4,
        pub udp: Udp,
    }
}

impl Ethernet {
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const BROADCAST: Mac = [0xff; 6];
}

impl Arp {
    /// Ethernet and IPv4, and the lengths of their addresses.
    pub const FORMAT: [u8; 6] = [0, 1, 8, 0, 6, 4];
    pub const REQUEST: u16 = 1;
    pub const REPLY: u16 = 2;
}

impl Ipv4 {
    pub const ICMP: u8 = 1;
    pub const UDP: u8 = 17;
    const DO_NOT_FRAGMENT: u16 = 0x4000;

    #[inline]
    pub fn new(source: [u8; 4], target: [u8; 4], protocol: u8, payload_bytes: usize) -> Self {
        let mut header = Self {
            version_and_words: 0x45,
            service: 0,
            length: U16::new((size_of::<Self>() + payload_bytes) as u16),
            id: U16::ZERO,
            fragment: U16::new(Self::DO_NOT_FRAGMENT),
            hops: 64,
            protocol,
            checksum: U16::ZERO,
            source,
            target,
        };
        header.checksum.set(checksum(header.as_bytes()));
        header
    }

    /// The header and the payload of an intact packet that is no fragment.
    #[inline]
    pub fn parse(packet: &[u8]) -> Option<(&Self, &[u8])> {
        let (header, _) = Self::ref_from_prefix(packet).ok()?;
        let (whole_header, payload) = packet
            .get(..header.length.get().into())?
            .split_at_checked(4 * usize::from(header.version_and_words & 0xf))?;
        let is_sound = (0x45..=0x4f).contains(&header.version_and_words)
            && header.fragment.get() & !Self::DO_NOT_FRAGMENT == 0
            // With no options its length is known, and the loop is unrolled.
            && match whole_header.len() == size_of::<Self>() {
                true => checksum(header.as_bytes()),
                false => checksum(whole_header),
            } == 0;
        is_sound.then_some((header, payload))
    }
}

/// The Internet checksum of at most 64 KiB. It is zero for bytes that include their own.
#[inline]
pub fn checksum(bytes: &[u8]) -> u16 {
    // The sum is the same in either order of bytes, and a little-endian core need not swap each pair.
    let (pairs, odd) = bytes.as_chunks();
    let mut sum = odd.first().map_or(0, |&byte| u32::from(byte));
    for &pair in pairs {
        sum += u32::from(u16::from_le_bytes(pair));
    }
    let sum = (sum & 0xffff) + (sum >> 16);
    !((sum + (sum >> 16)) as u16).swap_bytes()
}
