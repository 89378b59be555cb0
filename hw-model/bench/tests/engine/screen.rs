//! The port's check of a frame's headers, against the firmware's, and the news that ends a rest.

use etherparse::{Ethernet2Header, PacketBuilder};
use ferrule_abi::card::{bar, dma, register};
use ferrule_rtl::wire::MIN_FRAME;
use ferrule_tests::screened_port;

use crate::rig::{Rig, random};

cases! {
    the_port_passes_exactly_the_datagrams_that_the_firmware_would: 2,
    a_card_with_no_address_passes_nothing: 1,
    each_kind_of_news_lasts_until_the_watchdog_is_fed: 2,
}

const IP_HEADER: std::ops::Range<usize> = Ethernet2Header::LEN..Ethernet2Header::LEN + 20;
const HEADERS: usize = IP_HEADER.end + 8;

/// Gives the card random addresses.
fn name(rig: &mut Rig) -> ([u8; 6], [u8; 4]) {
    let (low, high, ip) = (rig.rng.u32(..), rig.rng.u32(..1 << 16), rig.rng.u32(1..));
    rig.set(register::MAC_LOW, low);
    rig.set(register::MAC_HIGH, high);
    rig.set(register::IP, ip);
    let [mac @ .., _, _] = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    (mac, ip.to_le_bytes())
}

fn datagram(rig: &mut Rig, (mac, ip): ([u8; 6], [u8; 4])) -> Vec<u8> {
    let (length, mut frame) = (rig.length(300) as usize, Vec::new());
    let headers = PacketBuilder::ethernet2([2, 0, 0, 0, 0, rig.rng.u8(..)], mac)
        .ipv4(rig.rng.u32(..).to_be_bytes(), ip, rig.rng.u8(..))
        .udp(rig.rng.u16(..), rig.rng.u16(1..));
    headers.write(&mut frame, &random(&mut rig.rng, MIN_FRAME - HEADERS + length)).unwrap();
    frame
}

/// Delivers `frames` with no pause, and returns what the port says of each.
fn ports(rig: &mut Rig, frames: &[Vec<u8>]) -> Vec<u16> {
    frames.iter().for_each(|frame| rig.wire.deliver(frame));
    rig.run_until(|board| board.wire.is_idle());
    rig.run(50);
    let take = |_| {
        assert_ne!(rig.get(register::FRAME), 0);
        let port = rig.get(register::FRAME_PORT);
        rig.set(register::FRAME, 0);
        u16::try_from(port).unwrap()
    };
    frames.iter().map(take).collect()
}

fn the_port_passes_exactly_the_datagrams_that_the_firmware_would(rig: &mut Rig) {
    let (addresses, mut passed) = (name(rig), 0);
    for at in 0..HEADERS {
        let mut frames = vec![datagram(rig, addresses); 12];
        for (bit, frame) in frames[..9].iter_mut().enumerate() {
            frame[at] ^= 1 << (bit % 8);
            // Otherwise the checksum would give every change of the IP header away.
            if bit < 8 && ![24, 25].contains(&at) {
                frame[24..26].fill(0);
                let words =
                    frame[IP_HEADER].chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1]));
                let sum = 0xffff - words.sum::<u32>() % 0xffff;
                frame[24..26].copy_from_slice(&(sum as u16).to_be_bytes());
            }
        }
        frames[9].push(0);
        let shorter = (frames[10].len() - 1).max(MIN_FRAME);
        frames[10].truncate(shorter);
        let expected: Vec<_> =
            frames.iter().map(|it| screened_port(it, addresses.0, addresses.1)).collect();
        assert_eq!(ports(rig, &frames), expected, "byte {at}");
        assert!(expected[9] == 0 && expected[11] != 0);
        passed += expected[..8].iter().filter(|&&port| port != 0).count();
    }
    // The sender's addresses and ports, and what else the firmware does not read.
    assert!((140..170).contains(&passed), "{passed}");
}

fn a_card_with_no_address_passes_nothing(rig: &mut Rig) {
    let (mac, ip) = name(rig);
    let frames = [datagram(rig, (mac, ip)), datagram(rig, (mac, [0; 4]))];
    assert_ne!(ports(rig, &frames)[0], 0);
    rig.reset();
    assert_eq!(ports(rig, &frames), [0, 0]);
}

fn each_kind_of_news_lasts_until_the_watchdog_is_fed(rig: &mut Rig) {
    let has_news_once = |rig: &mut Rig| {
        rig.settle();
        assert_ne!(rig.get(register::NEWS), 0);
        rig.set(register::WATCHDOG, 0);
        rig.run(10);
        assert_eq!(rig.get(register::NEWS), 0);
    };
    for place in [bar::DOORBELLS, bar::MAILBOX] {
        rig.write(place, 1);
        has_news_once(rig);
    }

    let at = rig.host_address(64);
    let ticket = rig.request(at, 64);
    rig.set(register::WATCHDOG, 0);
    assert_eq!(rig.outcome(ticket), dma::DONE);
    has_news_once(rig);

    rig.wire.deliver(&[7; 100]);
    rig.run_until(|board| board.wire.is_idle());
    rig.run(50);
    rig.set(register::WATCHDOG, 0);
    assert_ne!(rig.get(register::NEWS), 0);
    rig.set(register::FRAME, 0);
    rig.run(10);
    assert_eq!(rig.get(register::NEWS), 0);
}
