//! The transport alone, on virtual time.

mod cluster;
mod format;
mod fragments;
mod lone;
mod paths;
mod peers;
mod trains;

use cluster::{Cluster, Faults, MILLISECOND, STALLING, TIMEOUT};
use ferrule_abi::datagram::MIN_BYTES;
use ferrule_abi::wire::{LANES, Lane};

/// Later ones give trains to all that do not reassemble.
const PLAIN_SEEDS: u64 = 120;
/// In the first three, frames beyond gaps ask for the last of four buffers. In the other, one that
/// finds none follows a frame that is too long for its path.
const CROWDED_SEEDS: [u64; 4] = [991, 1487, 1741, 6424];

fn simulate(seed: u64) -> Cluster {
    let mut random = fastrand::Rng::with_seed(seed);
    let peers = random.usize(1..=4);
    let mut cluster = Cluster::new(seed, peers as u32, |settings| {
        settings.buffers = 4 << random.u32(..8);
        settings.window = 1 << random.u32(..9);
        settings.contact.payload = 32 << random.u32(..7);
        settings.reassembles = seed % 2 == 1 && random.u8(..4) != 0;
        if seed >= PLAIN_SEEDS && !settings.reassembles {
            settings.trains = random.u8(2..=8);
        }
        settings.contact.incarnation = 0_u32.wrapping_sub(random.u32(..200));
    });
    cluster.knows_leads = !seed.is_multiple_of(3);
    cluster.knows_lone_frames = seed % 5 < 3;
    let mut chance = |most: f64| if random.bool() { 0.0 } else { most * random.f64() };
    let (loss, duplication, corruption) = (chance(0.3), chance(0.3), chance(0.1));
    cluster.faults = Faults { loss, duplication, corruption, jitter: chance(1e5) as u64 };
    for _ in 0..20 {
        let (from, to) = (random.usize(..peers), random.usize(..peers));
        cluster.want(from, to, Lane::ALL[random.usize(..LANES)], random.u64(..200));
        cluster.end(to, from, STALLING).stalled = random.bool();
        cluster.cuts = Vec::from_iter((random.u32(..4) == 0).then_some((to as u32, from as u32)));
        if random.u32(..4) == 0 {
            cluster.narrows.insert((from as u32, to as u32), MIN_BYTES + random.usize(..1000));
        }
        cluster.nodes[from].running = random.u32(..8) != 0;
        cluster.wait(random.u64(..MILLISECOND) >> random.u32(..8));
        cluster.nodes[from].running = true;
    }
    cluster.cuts.clear();
    for ends in cluster.nodes.iter_mut().flat_map(|node| &mut node.streams) {
        ends[STALLING as usize].stalled = false;
    }
    if random.bool() {
        cluster.faults = Faults::default();
    }
    cluster.deliver();
    assert!(cluster.nodes.iter().all(|node| node.departures.is_empty()));
    cluster
}

#[test]
fn records_arrive_once_and_in_order_under_every_fault() {
    let mut seen = [0; 6];
    for seed in (0..PLAIN_SEEDS + 60).chain(CROWDED_SEEDS) {
        let cluster =
            std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
        seen[0] += cluster.total(|counters| counters.frames_resent);
        seen[1] += cluster.total(|counters| counters.frames_duplicate);
        seen[2] += cluster.total(|counters| counters.frames_deferred);
        seen[3] += cluster.total(|counters| counters.datagrams_corrupt);
        seen[4] += cluster.lone_frames()[0];
        seen[5] += cluster.lone_frames()[1];
    }
    assert!(seen.iter().all(|&count| count > 100), "some case is hardly tested: {seen:?}");
}

#[test]
fn ten_sends_from_just_below_the_wrap_each_arrive_once() {
    for seed in 0..50 {
        let mut cluster =
            Cluster::new(seed, 2, |settings| settings.contact.incarnation = u32::MAX - 2);
        cluster.faults = Faults { loss: 0.2, duplication: 0.5, corruption: 0.0, jitter: 20_000 };
        cluster.full_frames = true;
        cluster.want(0, 1, Lane::Request, 10);
        cluster.wait(1000 * MILLISECOND);
        assert_eq!(cluster.end(0, 1, Lane::Request).received, 10, "seed {seed}");
    }
}

/// The virtual time and the counters of a long stream of full frames.
fn stream(loss: f64) -> (u64, Cluster) {
    let mut cluster = Cluster::new(1, 2, |_| {});
    (cluster.faults.loss, cluster.full_frames) = (loss, true);
    cluster.want(0, 1, Lane::Request, 20_000);
    cluster.deliver();
    (cluster.now, cluster)
}

#[test]
fn only_lost_frames_are_sent_again() {
    assert_eq!(stream(0.0).1.total(|counters| counters.frames_resent), 0);
    let resent = stream(0.05).1.total(|counters| counters.frames_resent);
    assert!((800..1400).contains(&resent), "{resent} frames resent for about 1,050 lost");
}

#[test]
fn light_loss_leaves_the_window_wide() {
    // With no limit on bandwidth, each repair costs a whole round trip of the lane's window.
    let (clean, lossy) = (stream(0.0).0, stream(0.01).0);
    assert!(lossy < 5 * clean, "{lossy} ns against {clean} ns");
}

#[test]
fn timers_follow_a_long_round_trip() {
    let mut cluster = Cluster::new(1, 2, |_| {});
    cluster.latency = 20 * MILLISECOND;
    let mut probes = Vec::new();
    for _ in 0..20 {
        cluster.want(0, 1, Lane::Request, 1);
        cluster.wait(100 * MILLISECOND);
        probes.push(cluster.nodes[0].counters.probes);
    }
    assert!(probes[0] > 0 && probes[5] == probes[19], "{probes:?}");
}

#[test]
fn a_ping_pong_costs_one_datagram_each_way() {
    let mut cluster = Cluster::new(1, 2, |_| {});
    cluster.bare_responses = true;
    let mut warm = 0;
    for round in 0..100 {
        let (from, to) = (round % 2, 1 - round % 2);
        if round == 10 {
            warm = cluster.total(|counters| counters.datagrams_sent);
        }
        cluster.want(from, to, Lane::Request, 1);
        cluster.run(TIMEOUT, Cluster::has_delivered);
        // The firmware answers at once, and the host's own request comes a pass later.
        cluster.want(to, from, Lane::Response, 1);
        cluster.run(0, |_| true);
    }
    assert_eq!(cluster.total(|counters| counters.datagrams_sent) - warm, 90);
}

#[test]
fn a_stalled_lane_holds_up_nothing_else_and_loses_nothing() {
    for buffers in [4, 16, 1024] {
        let mut cluster = Cluster::new(2, 4, |settings| settings.buffers = buffers);
        cluster.faults.loss = 0.05;
        for (from, to) in [(1, 0), (2, 0), (1, 2)] {
            cluster.end(from, to, STALLING).stalled = true;
            cluster.want(from, to, STALLING, 3000);
        }
        cluster.wait(3 * TIMEOUT);
        assert!(cluster.nodes[1].streams[0][STALLING as usize].sent < 3000, "nothing held it back");
        assert!(cluster.log.len() < 10_000, "{} datagrams while stalled", cluster.log.len());
        for &lane in &Lane::ALL[..LANES - 1] {
            cluster.want(1, 0, lane, 500);
        }
        if buffers == 1024 {
            cluster.want(3, 0, STALLING, 500);
            cluster.want(1, 3, STALLING, 500);
        }
        cluster.deliver();
        for (from, to) in [(1, 0), (2, 0), (1, 2)] {
            cluster.end(from, to, STALLING).stalled = false;
        }
        cluster.deliver();
        assert!(cluster.nodes.iter().all(|node| node.departures.is_empty()));
    }
}

#[test]
fn two_ends_that_stall_each_other_fall_quiet() {
    let mut cluster = Cluster::new(2, 2, |settings| settings.buffers = 4);
    for (from, to) in [(0, 1), (1, 0)] {
        cluster.end(from, to, STALLING).stalled = true;
        cluster.want(from, to, STALLING, 3000);
    }
    cluster.wait(TIMEOUT / 10);
    assert!(cluster.log.len() < 200, "{} datagrams while stalled", cluster.log.len());
}
