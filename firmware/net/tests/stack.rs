//! The stack against etherparse, which builds all that it receives and reads all that it sends.

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, IcmpEchoHeader, Icmpv4Type, IpHeaders, IpNumber, Ipv4Header,
    LinkSlice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice,
};
use ferrule_net::{Config, Datagram, Mac, NEIGHBOURS, PAYLOAD, Stack, Wire};

const MS: u64 = 1_000_000;
const MAX_PAYLOAD: usize = 1472;
const EVERYONE: Mac = [0xff; 6];

#[derive(Clone, Copy)]
struct Host(Mac, [u8; 4]);

const CARD: Host = Host([2, 0, 0, 0, 0, 1], [10, 1, 0, 1]);
const PEER: Host = Host([2, 0, 0, 0, 0, 2], [10, 1, 7, 2]);
const ROUTER: Host = Host([2, 0, 0, 0, 0, 3], [10, 1, 0, 254]);

/// The frames that have left, and room for the next.
struct Sent(Vec<Vec<u8>>, [u8; PAYLOAD + MAX_PAYLOAD]);

impl Sent {
    fn new() -> Self {
        Self(Vec::new(), [0xee; _])
    }
}

impl Wire for Sent {
    fn room(&mut self) -> &mut [u8] {
        &mut self.1
    }

    fn send(&mut self, bytes: usize) {
        // The next frame gets another buffer.
        self.0.push(std::mem::replace(&mut self.1, [0xee; _])[..bytes].into());
    }
}

fn card() -> Stack {
    Stack::new(Config { mac: CARD.0, address: CARD.1.into(), prefix: 16, gateway: ROUTER.1.into() })
}

/// What the card sends in answer to a frame that is no datagram for it.
fn answers(stack: &mut Stack, now: u64, frame: &[u8]) -> Vec<Vec<u8>> {
    let mut sent = Sent::new();
    assert_eq!(stack.receive(now, frame, &mut sent), None);
    sent.0
}

fn send(stack: &mut Stack, now: u64, to: [u8; 4], payload: &[u8]) -> Vec<Vec<u8>> {
    let mut sent = Sent::new();
    sent.room()[PAYLOAD..][..payload.len()].copy_from_slice(payload);
    stack.send(now, 70, SocketAddrV4::new(to.into(), 80), payload.len(), &mut sent);
    sent.0
}

fn arp(operation: ArpOperation, from: Host, to: Host) -> Vec<u8> {
    let packet = ArpEthIpv4Packet {
        operation,
        sender_mac: from.0,
        sender_ipv4: from.1,
        target_mac: if to.0 == EVERYONE { [0; 6] } else { to.0 },
        target_ipv4: to.1,
    };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(from.0, to.0).arp(packet.into()).write(&mut frame).unwrap();
    frame
}

fn question(from: Host, about: Host) -> Vec<u8> {
    arp(ArpOperation::REQUEST, from, Host(EVERYONE, about.1))
}

fn udp(to: Host, change: impl FnOnce(&mut Ipv4Header), payload: &[u8]) -> Vec<u8> {
    let mut header = Ipv4Header::new(0, 9, IpNumber::UDP, PEER.1, to.1).unwrap();
    change(&mut header);
    let packet = PacketBuilder::ethernet2(PEER.0, to.0).ip(IpHeaders::Ipv4(header, <_>::default()));
    let mut frame = Vec::new();
    packet.udp(80, 70).write(&mut frame, payload).unwrap();
    frame
}

fn ping(payload: &[u8]) -> Vec<u8> {
    let packet = PacketBuilder::ethernet2(PEER.0, CARD.0).ipv4(PEER.1, CARD.1, 9);
    let mut frame = Vec::new();
    packet.icmpv4_echo_request(0xfffe, 7).write(&mut frame, payload).unwrap();
    frame
}

/// The contents of a packet from the card to `to`, whose header is sound.
fn open(frame: &[u8], to: Host) -> TransportSlice<'_> {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let (Some(LinkSlice::Ethernet2(link)), Some(NetSlice::Ipv4(ip))) = (packet.link, packet.net)
    else {
        panic!("no IPv4 in {frame:02x?}");
    };
    let ip = ip.header().to_header();
    assert_eq!((link.source(), ip.source), (CARD.0, CARD.1));
    assert_eq!((link.destination(), ip.destination), (to.0, to.1));
    assert_eq!(ip.header_checksum, ip.calc_header_checksum());
    assert_eq!(usize::from(ip.total_len), frame.len() - 14);
    packet.transport.unwrap()
}

fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn arp_is_answered_for_its_own_address_only() {
    let mut stack = card();
    assert_eq!(
        answers(&mut stack, 0, &question(PEER, CARD)),
        [arp(ArpOperation::REPLY, CARD, PEER)]
    );
    assert!(answers(&mut stack, 0, &question(PEER, ROUTER)).is_empty());
    assert!(answers(&mut stack, 0, &arp(ArpOperation::REPLY, PEER, CARD)).is_empty());
}

#[test]
fn datagrams_of_every_length_go_both_ways() {
    let mut stack = card();
    answers(&mut stack, 0, &question(PEER, CARD));
    for payload in (0..=MAX_PAYLOAD).map(pattern) {
        let sent = send(&mut stack, 0, PEER.1, &payload);
        let TransportSlice::Udp(udp_out) = open(&sent[0], PEER) else { panic!("no UDP") };
        assert_eq!((udp_out.source_port(), udp_out.destination_port()), (70, 80));
        assert_eq!((sent.len(), udp_out.checksum(), udp_out.payload()), (1, 0, &payload[..]));

        let options = vec![1; payload.len() % 11 * 4];
        let mut frame = udp(CARD, |ip| ip.options = options[..].try_into().unwrap(), &payload);
        frame.resize(frame.len().max(60), 0);
        let received = stack.receive(0, &frame, &mut Sent::new());
        assert_eq!(received, Some(Datagram { port: 70, payload: &payload }));
    }
}

#[test]
fn pings_of_every_length_are_echoed() {
    let mut stack = card();
    for payload in (0..=MAX_PAYLOAD).map(pattern) {
        let sent = answers(&mut stack, 0, &ping(&payload));
        let TransportSlice::Icmpv4(icmp) = open(&sent[0], PEER) else { panic!("no ICMP") };
        let reply = Icmpv4Type::EchoReply(IcmpEchoHeader { id: 0xfffe, seq: 7 });
        assert_eq!(icmp.checksum(), reply.calc_checksum(&payload));
        assert_eq!((icmp.icmp_type(), icmp.payload()), (reply, &payload[..]));
    }
    assert!(answers(&mut stack, 0, &ping(&pattern(MAX_PAYLOAD + 1))).is_empty());
}

#[test]
fn a_neighbour_is_asked_for_sparingly_and_followed_when_it_moves() {
    let mut stack = card();
    assert_eq!(send(&mut stack, 0, PEER.1, b"lost"), [question(CARD, PEER)]);
    assert!(send(&mut stack, 50 * MS, PEER.1, b"lost").is_empty());
    assert_eq!(send(&mut stack, 200 * MS, PEER.1, b"lost"), [question(CARD, PEER)]);
    answers(&mut stack, 200 * MS, &arp(ArpOperation::REPLY, PEER, CARD));
    open(&send(&mut stack, 20_000 * MS, PEER.1, b"known")[0], PEER);

    let sent = send(&mut stack, 40_000 * MS, PEER.1, b"old");
    open(&sent[0], PEER);
    assert_eq!(sent[1], question(CARD, PEER));
    let moved = Host([2, 9, 9, 9, 9, 9], PEER.1);
    answers(&mut stack, 40_000 * MS, &question(moved, moved));
    open(&send(&mut stack, 41_000 * MS, PEER.1, b"moved")[0], moved);
}

#[test]
fn other_subnets_are_reached_through_the_gateway() {
    let (mut stack, far) = (card(), [10, 2, 0, 1]);
    assert_eq!(send(&mut stack, 0, far, b"lost"), [question(CARD, ROUTER)]);
    answers(&mut stack, 0, &arp(ArpOperation::REPLY, ROUTER, CARD));
    open(&send(&mut stack, 0, far, b"routed")[0], Host(ROUTER.0, far));

    let gateway = Ipv4Addr::UNSPECIFIED;
    let mut stack = Stack::new(Config { mac: CARD.0, address: CARD.1.into(), prefix: 32, gateway });
    assert!(send(&mut stack, 0, PEER.1, b"no route").is_empty());
}

#[test]
fn the_latest_neighbours_are_kept_whatever_strangers_say() {
    let mut stack = card();
    let host = |number: usize| {
        let [high, low] = (0x100 + number as u16).to_be_bytes();
        Host([2, 1, 0, 0, high, low], [10, 1, high, low])
    };
    for newest in 0..3 * NEIGHBOURS {
        answers(&mut stack, 0, &question(host(newest), CARD));
        answers(&mut stack, 0, &question(Host(PEER.0, [10, 1, 200, 2]), ROUTER));
        if newest % 500 == 0 {
            for kept in (0..=newest).rev().take(NEIGHBOURS).map(host) {
                open(&send(&mut stack, 0, kept.1, b"kept")[0], kept);
            }
        }
    }
    assert_eq!(send(&mut stack, 0, host(0).1, b"forgotten"), [question(CARD, host(0))]);
}

#[test]
fn what_is_damaged_cut_up_or_for_others_is_dropped() {
    let mut stack = card();
    let mut frames = vec![
        udp(Host(ROUTER.0, CARD.1), |_| {}, b"other port"),
        udp(Host(CARD.0, ROUTER.1), |_| {}, b"other host"),
        udp(CARD, |ip| ip.more_fragments = true, b"first part"),
        udp(CARD, |ip| ip.fragment_offset = 1.try_into().unwrap(), b"last part"),
    ];
    for (frame, checked) in [(udp(CARD, |_| {}, b"data"), 14..34), (ping(b"data"), 14..46)] {
        frames.extend((0..frame.len()).map(|length| frame[..length].to_vec()));
        frames
            .extend(checked.map(|at| [&frame[..at], &[frame[at] ^ 4], &frame[at + 1..]].concat()));
    }
    for frame in frames {
        assert!(answers(&mut stack, 0, &frame).is_empty(), "{frame:02x?}");
    }
}

#[test]
fn a_card_with_no_address_is_silent() {
    let (mut stack, nobody) = (Stack::new(Config::NONE), Host([0; 6], [0; 4]));
    assert!(answers(&mut stack, 0, &question(PEER, nobody)).is_empty());
    assert!(answers(&mut stack, 0, &udp(nobody, |_| {}, b"data")).is_empty());
    assert!(send(&mut stack, 0, PEER.1, b"data").is_empty());
}

#[test]
fn of_mutated_frames_only_those_that_etherparse_takes_get_through() {
    let samples = [udp(CARD, |_| {}, &pattern(40)), ping(&pattern(9)), question(PEER, CARD)];
    let (mut stack, mut delivered) = (card(), 0);
    for seed in 0..30_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut frame = random.choice(&samples).unwrap().clone();
        for _ in 0..random.u8(1..4) {
            frame[random.usize(..42)] = random.u8(..) >> random.u8(..8);
        }
        let mut sent = Sent::new();
        if let Some(Datagram { port, payload }) = stack.receive(seed, &frame, &mut sent) {
            let parsed = SlicedPacket::from_ethernet(&frame).ok().and_then(|it| it.transport);
            let Some(TransportSlice::Udp(udp)) = parsed else { panic!("seed {seed}") };
            assert_eq!((port, payload), (udp.destination_port(), udp.payload()), "seed {seed}");
            delivered += 1;
        }
        let is_sound = |frame: &Vec<u8>| SlicedPacket::from_ethernet(frame).is_ok();
        assert!(sent.0.iter().all(is_sound), "seed {seed}");
    }
    assert!(delivered > 100);
}
