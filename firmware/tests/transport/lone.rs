//! The short way for lone frames, against the general one.

use ferrule_abi::Counters;
use ferrule_abi::datagram::TRAIN_PAYLOAD;
use ferrule_abi::wire::{LANES, Lane};
use ferrule_firmware::platform::Links;

use crate::cluster::{Cluster, MILLISECOND, TIMEOUT};
use crate::format::reseal;

const TURNS: u64 = 200;

/// Two ends that take turns at sending a record on any lane.
fn converse(seed: u64, turns: u64, knows_lone_frames: bool) -> Cluster {
    let mut cluster = Cluster::new(seed, 2, |it| it.buffers = 32);
    (cluster.knows_lone_frames, cluster.bare_responses) = (knows_lone_frames, seed % 2 == 1);
    let mut random = fastrand::Rng::with_seed(seed);
    for turn in 0..turns as usize {
        cluster.want(turn % 2, 1 - turn % 2, Lane::ALL[random.usize(..LANES)], 1);
        assert!(cluster.run(TIMEOUT, Cluster::has_delivered));
        cluster.wait(if random.u8(..10) == 0 { MILLISECOND } else { 0 });
    }
    cluster
}

#[test]
fn a_conversation_has_the_same_datagrams_either_way() {
    for seed in 0..10 {
        let (short, general) = (converse(seed, TURNS, true), converse(seed, TURNS, false));
        assert!(short.log == general.log, "seed {seed}");
        assert_eq!(short.nodes[0].counters, general.nodes[0].counters);
        assert!(short.lone_frames().iter().all(|&it| it > TURNS / 2), "{:?}", short.lone_frames());
    }
}

#[test]
fn a_damaged_lone_frame_is_taken_only_as_the_general_way_would() {
    let met = || converse(0, 4, false);
    let mut cluster = met();
    cluster.want(0, 1, Lane::Request, 1);
    cluster.wait(0);
    let (_, sound) = cluster.log.pop().unwrap();
    let mut taken = 0;
    for (at, bit, is_sealed) in
        (0..80).flat_map(|it| [(it, 1, false), (it, 1, true), (it, 2, true), (it, 128, true)])
    {
        let mut damaged = sound.clone();
        damaged[at] ^= bit;
        if is_sealed {
            reseal(&mut damaged);
        }
        let (mut short, mut counters) = (met(), Counters::default());
        let now = short.now;
        let transport = &mut short.nodes[1].transport;
        let Some(lone) = transport.accept_lone(now, None, &damaged, &mut counters) else {
            continue;
        };
        let (mut general, mut general_counters) = (met(), Counters::default());
        let transport = &mut general.nodes[1].transport;
        transport.accept(now, &damaged, &mut general_counters);
        assert_eq!(counters, general_counters, "byte {at}, bit {bit}");
        assert_eq!(transport.receive(lone.peer, lone.lane).unwrap().0, lone.frame);
        taken += 1;
    }
    assert!((30..120).contains(&taken), "{taken}");
}

#[test]
fn a_first_frame_may_already_ask_for_a_long_answer() {
    for (trains, reassembles) in [(8, false), (0, true)] {
        let mut cluster =
            Cluster::new(1, 2, |it| (it.trains, it.reassembles) = (trains, reassembles));
        cluster.want(0, 1, Lane::Request, 1);
        cluster.wait(0);
        let (node, (_, first)) = (&mut cluster.nodes[1], cluster.log.pop().unwrap());
        if node.transport.accept_lone(0, None, &first, &mut node.counters).is_none() {
            node.transport.accept(0, &first, &mut node.counters);
        }
        assert!(node.transport.payload_limit(0) >= TRAIN_PAYLOAD);
    }
}
