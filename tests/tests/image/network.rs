//! Jobs that mix cards and software NICs.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::mpsc;
use std::thread;

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacketSlice, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice,
};
use ferrule::card::{self, Home};
use ferrule::soft::{self, UdpOptions};
use ferrule::{AtomicOp, Device, Match, QueueOptions, Result, To};
use ferrule_card::{Card, Network};
use ferrule_tests::qemu::{Machine, Setup};
use ferrule_tests::{Guard, assert_same, contents, pattern};

pub const CARD: ([u8; 6], [u8; 4]) = ([2, 0, 0, 0, 0, 2], [127, 0, 0, 2]);
pub const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// The frame that says that the address in `question` is the host's.
pub fn arp_answer(question: &ArpPacketSlice<'_>) -> Vec<u8> {
    let question = question.to_packet().try_eth_ipv4().unwrap();
    let answer = ArpEthIpv4Packet {
        operation: ArpOperation::REPLY,
        sender_mac: HOST_MAC,
        sender_ipv4: question.target_ipv4,
        target_mac: question.sender_mac,
        target_ipv4: question.sender_ipv4,
    };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(HOST_MAC, CARD.0).arp(answer.into()).write(&mut frame).unwrap();
    frame
}

/// A card whose cable leads to the loopback interface, where a socket stands for its first rank.
/// etherparse speaks for the host.
fn bridged_card(ranks: u32) -> Result<Card> {
    let socket = UdpSocket::bind((Ipv4Addr::from(CARD.1), 0)).unwrap();
    let (outward, port) = (socket.try_clone().unwrap(), socket.local_addr().unwrap().port());
    let (inward, frames) = mpsc::channel();
    let answers = inward.clone();
    let machine = Machine::new(Setup::built(), move |frame| {
        match SlicedPacket::from_ethernet(frame).unwrap() {
            SlicedPacket { net: Some(NetSlice::Arp(arp)), .. } => {
                answers.send(arp_answer(&arp)).unwrap();
            }
            SlicedPacket { transport: Some(TransportSlice::Udp(udp)), .. } => {
                assert_eq!(frame[..6], HOST_MAC);
                _ = outward.send_to(udp.payload(), (Ipv4Addr::LOCALHOST, udp.destination_port()));
            }
            other => panic!("the card sent {other:?}"),
        }
    });
    thread::spawn(move || {
        let mut datagram = [0; 9000];
        while let Ok((length, SocketAddr::V4(from))) = socket.recv_from(&mut datagram) {
            let packet = PacketBuilder::ethernet2(HOST_MAC, CARD.0);
            let packet = packet.ipv4(from.ip().octets(), CARD.1, 64).udp(from.port(), port);
            let mut frame = Vec::new();
            packet.write(&mut frame, &datagram[..length]).unwrap();
            _ = inward.send(frame);
        }
    });
    let receiver = machine.clone();
    thread::spawn(move || frames.iter().for_each(|frame| receiver.deliver(&frame)));

    let card = Card::open(machine, ranks)?;
    card.set_network(Network { ip: CARD.1, mac: CARD.0, port, prefix: 8, gateway: [0; 4] })?;
    Ok(card)
}

/// Has `from` put, get, add and send to `to`.
fn exercise(from: &Device, to: &Device) -> Result<()> {
    let open = |device: &Device| device.domain().queue_with(QueueOptions::new().port(0));
    let (mut queue, mut receiver) = (open(from)?, open(to)?);
    let (window, bytes) = (to.domain().window(20_008)?, pattern(from.rank().into(), 20_000));
    queue.put(window.remote().at(8), &bytes)?;
    assert_same(&contents(&window)[8..], &bytes, "what was put");
    let mut found = vec![0; bytes.len()];
    queue.get(window.remote().at(8), &mut found)?;
    assert_same(&found, &bytes, "what was got");
    for ticket in 0..5_u64 {
        assert_eq!(queue.fetch(window.remote().at(0), AtomicOp::Sum, 1_u64)?, ticket);
    }
    queue.send(To::rank(to.rank()).tag(7), &bytes[..5000])?;
    let message = receiver.receive(Match::rank(from.rank()).tag(7), &mut found[1..])?;
    assert_same(&found[1..][..message.length as usize], &bytes[..5000], "the message");
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn a_card_and_software_nics_make_a_job_too_large_for_its_sram() -> Result<()> {
    let (_guard, card) = (Guard::start(), bridged_card(1)?);
    let mut homes = vec![Home::Soft; 34];
    homes[32] = Home::Card(&card);
    let devices = card::devices(&homes, &UdpOptions::new())?;
    // Ranks 1 and 32 share an entry, and so do 2 and 33.
    for (from, to) in [(32, 33), (2, 32), (32, 1), (33, 32)] {
        exercise(&devices[from], &devices[to])?;
    }
    let own = devices[32].domain().window(1)?;
    devices[32].domain().queue()?.put(own.remote().at(0), &[7])?;
    assert_eq!(contents(&own), [7]);
    drop(own);
    assert!(devices[32].counters()?.peers_paged_in >= 4);
    soft::run_on(devices, |mut job| job.barrier())?.into_iter().collect()
}

#[test]
#[ignore = "needs QEMU"]
fn a_card_and_a_software_nic_exchange_jumbo_frames() -> Result<()> {
    let (_guard, card) = (Guard::start(), bridged_card(1)?);
    let devices = card::devices(&[Home::Card(&card), Home::Soft], &UdpOptions::new().mtu(9000))?;
    exercise(&devices[0], &devices[1])?;
    exercise(&devices[1], &devices[0])?;
    // A put and a get of 20,000 bytes, in three pieces each and not in fifteen.
    let counters = devices[0].counters()?;
    assert_eq!(counters.requests_sent, 2 * 3 + 5);
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn two_ranks_share_a_card_but_not_three() -> Result<()> {
    let (_guard, card) = (Guard::start(), bridged_card(2)?);
    let devices = card::devices(&[Home::Card(&card); 2], &UdpOptions::new())?;
    exercise(&devices[0], &devices[1])?;
    exercise(&devices[1], &devices[0])?;
    drop(devices);
    assert!(matches!(Card::open(card.hardware(), 3), Err(ferrule_card::Error::Limit { .. })));
    Ok(())
}
