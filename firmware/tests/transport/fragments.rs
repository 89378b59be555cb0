//! Long datagrams, and when a path has them.

use ferrule_abi::datagram::{FRAGMENT_SIGNATURE, Fragment, column_sums, fletcher};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Counters, Presence};
use ferrule_firmware::platform::Links;
use ferrule_firmware::transport::Reassembly;
use zerocopy::IntoBytes;

use crate::cluster::{Cluster, Heap, MILLISECOND, TIMEOUT};
use crate::format::golden;

/// Two ends that have met, and fill their frames.
fn pair(seed: u64, reassembles: [bool; 2]) -> Cluster {
    let mut cluster = Cluster::new(seed, 2, |it| it.reassembles = reassembles[it.rank as usize]);
    cluster.full_frames = true;
    send(&mut cluster, 1);
    cluster
}

/// Delivers `records`, and returns the share of their bytes that went in fragments.
fn send(cluster: &mut Cluster, records: u64) -> f64 {
    cluster.log.clear();
    cluster.want(0, 1, Lane::Bulk, records);
    cluster.deliver();
    cluster.wait(MILLISECOND);
    assert!(cluster.log.iter().all(|(_, packet)| packet.len() <= 1472));
    let bytes = |start: &[u8]| {
        let packets = cluster.log.iter().filter(|(to, it)| *to == 1 && it.starts_with(start));
        packets.map(|(_, it)| it.len()).sum::<usize>() as f64
    };
    bytes(&FRAGMENT_SIGNATURE) / bytes(&[])
}

#[test]
fn only_two_ends_that_reassemble_have_long_datagrams() {
    assert!(send(&mut pair(1, [true, true]), 100) > 0.99);
    for ends in [[true, false], [false, true]] {
        assert_eq!(send(&mut pair(1, ends), 100), 0.0);
    }
}

#[test]
fn a_path_has_short_datagrams_while_it_loses_packets() {
    let mut cluster = pair(1, [true; 2]);
    cluster.faults.loss = 0.02;
    send(&mut cluster, 50);
    assert_eq!(send(&mut cluster, 3000), 0.0);
    cluster.faults.loss = 0.0;
    send(&mut cluster, 1100);
    assert!(send(&mut cluster, 100) > 0.99);
}

#[test]
fn a_lone_long_frame_that_is_lost_counts_as_a_loss() {
    let mut cluster = pair(1, [true; 2]);
    cluster.cuts.push((0, 1));
    cluster.want(0, 1, Lane::Bulk, 1);
    cluster.wait(MILLISECOND);
    cluster.cuts.clear();
    send(&mut cluster, 0);
    assert_eq!(send(&mut cluster, 10), 0.0);
}

#[test]
fn fragments_may_be_mingled_and_repeated() {
    for seed in 0..20 {
        let mut cluster = pair(seed, [true; 2]);
        (cluster.faults.jitter, cluster.faults.duplication) = (1000, 0.3);
        assert!(send(&mut cluster, 1) > 0.95, "seed {seed}");
        assert_eq!(cluster.total(|counters| counters.frames_resent), 0, "seed {seed}");
    }
}

#[test]
fn a_receiver_that_dies_under_long_datagrams_is_given_up() {
    let mut cluster = pair(1, [true; 2]);
    cluster.want(0, 1, Lane::Bulk, 1000);
    cluster.wait(MILLISECOND / 20);
    cluster.nodes[1].running = false;
    cluster.wait(2 * TIMEOUT);
    assert!(matches!(cluster.nodes[0].departures[..], [(1, Presence::Crashed, _)]));
}

#[test]
fn the_golden_fragments_make_a_datagram_and_any_damage_drops_one() {
    let mut node = Cluster::new(1, 2, |_| {}).nodes.remove(1);
    let mut reassembly = Reassembly::new(&mut Heap, node.settings.contact.key, 1);
    let (first, counters) = (golden("first-fragment"), &mut node.counters);
    assert_eq!(reassembly.take(&golden("last-fragment"), counters), None);
    let bits = 8 * FRAGMENT_SIGNATURE.len()..8 * first.len();
    for (one, other) in bits.clone().flat_map(|one| (one..bits.end).map(move |it| (one, it))) {
        let mut damaged = first.clone();
        damaged[one / 8] ^= 1 << (one % 8);
        damaged[other / 8] ^= u8::from(one != other) << (other % 8);
        assert_eq!(reassembly.take(&damaged, counters), None, "bits {one} and {other}");
    }
    assert!(counters.datagrams_unkeyed != 0 && counters.datagrams_corrupt != 0);
    assert_eq!(counters.datagrams_malformed, 0);
    let datagram = reassembly.take(&first, counters).unwrap();
    node.transport.accept(0, datagram, counters);
    assert_eq!(node.transport.receive(0, Lane::Request).unwrap().0, &golden("put")[72..]);
}

#[test]
fn no_fragment_reaches_outside_its_datagram() {
    let (mut random, mut counters) = (fastrand::Rng::with_seed(1), Counters::default());
    let (mut reassembly, mut completed) = (Reassembly::new(&mut Heap, 0, 2), 0);
    for _ in 0..20_000 {
        let fragment = Fragment {
            signature: FRAGMENT_SIGNATURE,
            length: random.u16(..) >> random.u32(..16) & !7,
            index: random.u8(..) >> random.u32(..8),
            count: random.u8(..) >> random.u32(..8),
            ..Fragment::default()
        };
        let mut packet = [fragment.as_bytes(), &vec![7; 8 * random.usize(..250)]].concat();
        let checksum = fletcher(&packet[8..], column_sums);
        packet[4..8].copy_from_slice(checksum.as_bytes());
        if let Some(datagram) = reassembly.take(&packet, &mut counters) {
            assert_eq!(datagram.len(), usize::from(fragment.length));
            completed += 1;
        }
    }
    assert!(completed > 10 && counters.datagrams_malformed > 10);
}
