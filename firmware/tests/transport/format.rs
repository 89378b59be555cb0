//! The bytes on the wire. The golden datagrams were assembled apart from this code, with zlib's CRC.

use ferrule_abi::wire::Lane;
use ferrule_abi::{Counters, Presence};
use ferrule_firmware::platform::{Links, Outbound};

use crate::cluster::{Cluster, MILLISECOND, Node, Outbox};

pub fn golden(name: &str) -> Vec<u8> {
    let mut lines = include_str!("golden.txt").lines();
    hex::decode(lines.find_map(|line| line.strip_prefix(name)).unwrap().trim()).unwrap()
}

fn pair() -> [Node; 2] {
    Cluster::new(0, 2, |_| {}).nodes.try_into().ok().unwrap()
}

fn emit(node: &mut Node) -> Vec<Vec<u8>> {
    let mut outbox = Outbox::default();
    node.transport.emit(0, &mut outbox, &mut node.counters);
    outbox.sent.into_iter().map(|(_, datagram)| datagram).collect()
}

fn send(node: &mut Node, lane: Lane, record: &[u8]) -> Vec<Vec<u8>> {
    let (peer, out) = (1 - node.settings.rank, node.transport.outbound());
    out.room(peer, lane, record.len()).unwrap().copy_from_slice(record);
    out.commit(peer, lane, record.len());
    emit(node)
}

#[test]
fn datagrams_match_the_golden_ones() {
    let [mut first, mut second] = pair();
    let (put, receipt) = (golden("put"), golden("receipt"));
    assert_eq!(send(&mut first, Lane::Request, &put[72..]), std::slice::from_ref(&put));
    let overtaking = send(&mut first, Lane::Request, &put[72..]);
    second.transport.accept(0, &overtaking[0], &mut second.counters);
    assert_eq!(send(&mut second, Lane::Response, &receipt[88..]), [receipt]);

    let [mut first, _] = pair();
    first.transport.close(0, Presence::Left);
    assert_eq!(emit(&mut first), [golden("goodbye")]);
}

#[test]
fn the_golden_pieces_make_a_frame_and_padding_is_answered() {
    let [_, mut node] = pair();
    node.transport.accept(0, &golden("pieces"), &mut node.counters);
    assert_eq!(node.transport.receive(0, Lane::Request).unwrap().0, &golden("put")[72..]);

    let [_, mut node] = pair();
    node.transport.accept(0, &golden("padding"), &mut node.counters);
    assert!(matches!(&emit(&mut node)[..], [answer] if answer.len() == 64 && answer[36] == 32));
}

pub fn reseal(datagram: &mut [u8]) {
    let checksum = crc32fast::hash(&datagram[8..]);
    datagram[4..8].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn a_bad_datagram_is_counted_and_gets_no_reply() {
    type Counter = fn(&Counters) -> u64;
    let malformed: Counter = |counters| counters.datagrams_malformed;
    let stale: Counter = |counters| counters.datagrams_stale;
    let cases: [(&str, usize, u8, Counter); 13] = [
        ("version", 3, 1, malformed),
        ("key", 8, 0, |counters| counters.datagrams_unkeyed),
        ("source", 16, 9, malformed),
        ("source incarnation", 20, 9, stale),
        ("target incarnation", 24, 9, stale),
        ("echo of nothing", 32, 8, malformed),
        ("acknowledgement of nothing", 40, 9, malformed),
        ("window", 57, 0xff, malformed),
        ("chunk kind", 64, 9, malformed),
        ("lane", 65, 9, malformed),
        ("long chunk", 66, 40, malformed),
        ("odd chunk", 66, 31, malformed),
        ("empty chunk", 66, 0, malformed),
    ];
    let check = |what: &str, datagram: &[u8], counter: Counter| {
        let [_, mut node] = pair();
        node.transport.accept(0, datagram, &mut node.counters);
        assert_eq!(counter(&node.counters), 1, "{what}");
        assert_eq!((node.transport.next_sender(&mut 0), node.transport.deadline()), (None, None));
        assert!(emit(&mut node).is_empty(), "{what}");
    };
    for (what, offset, byte, counter) in cases {
        let mut datagram = golden("put");
        datagram[offset] = byte;
        reseal(&mut datagram);
        check(what, &datagram, counter);
    }
    for (what, offset, byte) in [
        ("empty frame", 72, 0),
        ("odd frame", 72, 33),
        ("long frame", 73, 0x80),
        ("piece past the end", 74, 16),
        ("piece between grains", 74, 4),
    ] {
        let mut datagram = golden("pieces");
        datagram[offset] = byte;
        reseal(&mut datagram);
        check(what, &datagram, malformed);
    }
    let (put, corrupt): (_, Counter) = (golden("put"), |counters| counters.datagrams_corrupt);
    for length in 0..put.len() {
        check("truncated", &put[..length], if length < 64 { malformed } else { corrupt });
    }
}

#[test]
fn a_peer_with_the_key_cannot_cause_a_panic() {
    let mut accepted = 0;
    for seed in 0..200 {
        let mut cluster = Cluster::new(seed, 2, |settings| settings.buffers = 64);
        cluster.narrows.extend(seed.is_multiple_of(2).then_some(((0, 1), 700)));
        cluster.faults.loss = 0.2;
        cluster.want(0, 1, Lane::Request, 300);
        cluster.want(1, 0, Lane::Response, 300);
        cluster.wait(MILLISECOND / 20 + seed % 4 * MILLISECOND);
        for step in 0..300 {
            let (to, mut datagram) = cluster.random.choice(&cluster.log).unwrap().clone();
            datagram[28] = datagram[28].wrapping_add(step as u8);
            let at = cluster.random.usize(28..datagram.len().min(88));
            datagram[at] = datagram[at].wrapping_add_signed(cluster.random.i8(-4..4));
            reseal(&mut datagram);
            let node = &mut cluster.nodes[to as usize];
            let (now, before) = (cluster.now + step * 10_000, node.counters.datagrams_received);
            node.transport.accept(now, &datagram, &mut node.counters);
            node.transport.emit(now, &mut Outbox::default(), &mut node.counters);
            accepted += node.counters.datagrams_received - before;
        }
    }
    assert!(accepted > 10_000, "only {accepted} got past the checks");
}
