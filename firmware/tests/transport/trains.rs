//! Trains, and when a path has them.

use ferrule_abi::Counters;
use ferrule_abi::datagram::{Header, TRAIN_PAYLOAD};
use ferrule_abi::wire::Lane;
use ferrule_firmware::platform::{Links, Outbound};
use zerocopy::FromBytes;

use crate::cluster::{Cluster, MILLISECOND};
use crate::format::reseal;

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

/// A receiver that has met its senders, of which the last stays alive.
fn fan_in(senders: usize) -> Cluster {
    let mut cluster = Cluster::new(1, senders as u32 + 1, |it| it.trains = 8);
    cluster.full_frames = true;
    (1..=senders).for_each(|from| cluster.want(from, 0, Lane::Bulk, 1));
    cluster.wait(MILLISECOND);
    cluster.log.clear();
    cluster
}

fn hears_the_last_sender(cluster: &mut Cluster) -> bool {
    let last = cluster.nodes.len() - 1;
    cluster.nodes[1..last].iter_mut().for_each(|node| node.running = false);
    cluster.want(last, 0, Lane::Request, 100);
    cluster.run(200 * MILLISECOND, |it| it.nodes[0].streams[last][1].received == 100)
}

#[test]
fn senders_that_stop_within_their_trains_hold_up_no_other() {
    let mut cluster = fan_in(9);
    for from in 1..9 {
        cluster.cuts.push((from as u32, 0));
        cluster.want(from, 0, Lane::Response, 1);
        cluster.wait(MILLISECOND);
        cluster.nodes[from].running = false;
        let (_, lead) = cluster.log.drain(..).find(|(to, _)| *to == 0).unwrap();
        assert!(cluster.nodes[0].transport.accept_lead(None, &lead, &mut Counters::default()));
    }
    assert!(hears_the_last_sender(&mut cluster));
}

#[test]
fn a_train_that_follows_a_long_rest_is_not_taken_for_a_stopped_one() {
    let mut cluster = fan_in(9);
    cluster.wait(100 * MILLISECOND);
    cluster.log.clear();
    cluster.cuts.extend((1..=9).map(|from| (from, 0)));
    (1..=9).for_each(|from| cluster.want(from, 0, Lane::Response, 1));
    cluster.wait(20_000);
    // Each sender's first piece, and then all the rest. The ninth finds no buffer.
    let mut pieces: Vec<_> = cluster.log.drain(..).map(|(_, it)| it).collect();
    pieces.sort_by_key(|it| it[74..76] != [0; 2]);
    let (now, node) = (cluster.now, &mut cluster.nodes[0]);
    for piece in pieces {
        if !node.transport.accept_lead(None, &piece, &mut node.counters) {
            node.transport.accept(now, &piece, &mut node.counters);
        }
    }
    let arrived = (1..=9).filter(|&from| node.transport.receive(from, Lane::Response).is_some());
    assert_eq!(arrived.count(), 8);
}

#[test]
fn trains_behind_a_request_that_waits_hold_up_no_other_sender() {
    let mut cluster = fan_in(2);
    cluster.end(1, 0, Lane::Request).stalled = true;
    cluster.want(1, 0, Lane::Request, 100);
    cluster.wait(10 * MILLISECOND);
    assert!(hears_the_last_sender(&mut cluster));
}

#[test]
fn a_request_that_needs_an_answer_joins_no_train() {
    let mut cluster = pair([8, 8]);
    let out = cluster.nodes[0].transport.outbound();
    for (bytes, is_answered) in [(TRAIN_PAYLOAD, false), (32, false), (24, true)] {
        out.request_room(1, bytes, is_answered).unwrap();
        out.commit(1, Lane::Request, bytes);
    }
    cluster.end(0, 1, Lane::Request).stalled = true;
    cluster.wait(MILLISECOND);
    let length = |places| cluster.nodes[1].transport.later_frame(0, Lane::Request, places);
    assert_eq!([0, 1].map(|it| length(it).unwrap().len()), [TRAIN_PAYLOAD + 32, 24]);
}

#[test]
fn a_bare_response_waits_for_a_promised_train_but_not_for_ever() {
    for is_promised in [false, true] {
        let mut cluster = pair([8, 8]);
        (cluster.bare_responses, cluster.latency) = (true, 1000);
        cluster.want(0, 1, Lane::Request, 2);
        cluster.nodes[0].transport.outbound().expect_more(1, is_promised);
        assert!(cluster.run(MILLISECOND, Cluster::has_delivered));
        cluster.want(1, 0, Lane::Response, 1);
        let ack_delay = cluster.nodes[1].settings.ack_delay;
        assert_eq!(cluster.run(ack_delay / 2, Cluster::has_delivered), !is_promised);
        assert!(cluster.run(ack_delay, Cluster::has_delivered));
    }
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
                reseal(&mut damaged);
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
