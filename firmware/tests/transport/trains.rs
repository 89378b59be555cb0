//! Trains, and when a path has them.

use ferrule_abi::Counters;
use ferrule_abi::datagram::{CHECKED_FROM, Header};
use ferrule_abi::wire::Lane;
use zerocopy::FromBytes;

use crate::cluster::{Cluster, MILLISECOND};

/// Two ends that have met, and fill their frames.
fn pair(trains: [u8; 2]) -> Cluster {
    let mut cluster =
        Cluster::new(1, 2, |it| (it.buffers, it.trains) = (32, trains[it.rank as usize]));
    cluster.full_frames = true;
    leads(&mut cluster, Lane::Bulk, 1);
    cluster
}

/// Delivers `records`, and returns the packets that went to the receiver and offered no window.
fn leads(cluster: &mut Cluster, lane: Lane, records: u64) -> Vec<Vec<u8>> {
    cluster.log.clear();
    cluster.want(0, 1, lane, records);
    cluster.deliver();
    cluster.wait(MILLISECOND);
    assert!(cluster.log.iter().all(|(_, packet)| packet.len() <= 1472));
    let is_lead = |it: &[u8]| Header::read_from_prefix(it).unwrap().0.window == [0; 4];
    cluster.log.drain(..).filter(|(to, it)| *to == 1 && is_lead(it)).map(|it| it.1).collect()
}

#[test]
fn only_two_ends_that_take_trains_have_them_and_never_for_messages() {
    let mut cluster = pair([8, 8]);
    assert!(leads(&mut cluster, Lane::Request, 100).len() >= 450);
    assert_eq!(cluster.total(|counters| counters.frames_resent), 0);
    assert!(leads(&mut cluster, Lane::Message, 100).is_empty());
    for ends in [[8, 0], [0, 8]] {
        assert!(leads(&mut pair(ends), Lane::Request, 100).is_empty());
    }
}

#[test]
fn a_path_has_no_trains_while_it_loses_packets() {
    let mut cluster = pair([8, 8]);
    cluster.faults.loss = 0.02;
    leads(&mut cluster, Lane::Bulk, 100);
    assert!(leads(&mut cluster, Lane::Bulk, 2000).is_empty());
    cluster.faults.loss = 0.0;
    leads(&mut cluster, Lane::Bulk, 1100);
    assert!(!leads(&mut cluster, Lane::Bulk, 10).is_empty());
}

#[test]
fn trains_for_a_silent_peer_hold_up_no_other() {
    let mut cluster = Cluster::new(1, 5, |it| it.trains = 8);
    cluster.full_frames = true;
    (1..5).for_each(|to| cluster.want(0, to, Lane::Request, 1));
    cluster.wait(MILLISECOND);
    for to in 1..5 {
        cluster.nodes[to].running = to == 4;
        cluster.want(0, to, Lane::Request, 100);
    }
    assert!(cluster.run(100 * MILLISECOND, |it| it.nodes[4].streams[0][1].received == 101));
}

#[test]
fn no_damaged_lead_is_taken_that_the_general_way_would_drop() {
    let lead = leads(&mut pair([8, 8]), Lane::Request, 2).remove(0);
    let mut taken = 0;
    // The bytes between the flags and the chunk only tell of the opposite direction.
    for (at, is_sealed) in
        (0..32).chain([36]).chain(64..88).flat_map(|it| [(it, true), (it, false)])
    {
        for bit in [1, 8, 128] {
            let mut damaged = lead.clone();
            damaged[at] ^= bit;
            if is_sealed {
                let checksum = crc32fast::hash(&damaged[CHECKED_FROM..]);
                damaged[4..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
            }
            let (mut cluster, mut counters) = (pair([8, 8]), [Counters::default(); 2]);
            let transport = &mut cluster.nodes[1].transport;
            if transport.accept_lead(None, &damaged, &mut counters[0]) {
                transport.accept(0, &damaged, &mut counters[1]);
                assert!(is_sealed && counters[1].datagrams_received == 1, "byte {at}, bit {bit}");
                taken += 1;
            }
        }
    }
    assert!((1..80).contains(&taken), "{taken}");
}
