//! The paths that a NIC takes only if its bus lingers, as a card's does: batches of misses,
//! answers from the cache, and lone descriptors. The rig checks every response, and what the host sees
//! as it leaves.

mod bus;
mod descriptors;
mod lanes;
mod rig;

use std::iter::repeat_with;
use std::panic::catch_unwind;

use bus::Mishaps;
use fastrand::Rng;
use ferrule_abi::Policy;
use ferrule_abi::wire::ResponseKind::{Acknowledgement, Answer, Data, Refusal};
use lanes::PEERS;
use rig::Deed::{Add, CompareSwap, FetchAdd, Get, Max, NarrowAdd, NarrowPut, Put, Xor};
use rig::{FIRST_WORD, Rig, Setup};

const POLICIES: [Policy; 3] = [Policy::WriteBack, Policy::Transient, Policy::WriteThrough];

fn for_seeds(count: u64, test: fn(u64)) {
    for seed in 0..count {
        assert!(catch_unwind(|| test(seed)).is_ok(), "seed {seed}");
    }
}

/// The seed alone decides the requests. Returns the host's memory at their end.
fn simulate<const LINGERS: bool>(seed: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(!seed);
    let mut chance = |most: u8| if random.bool() { 0 } else { random.u8(..most) };
    let mishaps = Mishaps { late_read: chance(60), late_write: chance(100), busy: chance(30) };
    // Neighbours share lines with each other, and with words that are the host's.
    let mut end = FIRST_WORD;
    let windows = [0, 1, 2, random.usize(..2)].map(|policy| {
        let start = end + random.usize(..3);
        end = start + random.usize(20..500);
        (POLICIES[policy], start..end)
    });
    let (sets, reads) = (1 << random.u8(..5), random.usize(1..8));
    let spare_tickets = random.usize(..3);
    let setup = Setup { sets, reads, spare_tickets, mishaps, windows: windows.to_vec() };
    let mut rig = Rig::<LINGERS>::new(seed, setup);
    let refused = Vec::from_iter((0..seed % 4).map(|_| random.usize(FIRST_WORD..end) / 8));
    rig.nic.bus().refused.clone_from(&refused);

    for _ in 0..20 {
        // Each word is one peer's for a round, so that its requests have one order.
        let (peers, skew) = (random.usize(1..=PEERS), random.usize(..PEERS));
        for _ in 0..random.usize(1..10) {
            let (peer, window) = (random.usize(..peers), &windows[random.usize(..4)].1);
            let deeds =
                [Add, Add, Add, Xor, Max, NarrowAdd, FetchAdd, CompareSwap, Get, Put, NarrowPut];
            let deed = random.choice(deeds).unwrap();
            // All over, in a few lines, or in a few more than one set has.
            let (stride, lines) = random.choice([(1, 64), (1, 2), (sets, 6)]).unwrap();
            let count = if random.bool() { 2 } else { random.usize(..40) };
            let offset = || 8 * stride * random.usize(..lines) + random.usize(..8);
            let words = repeat_with(offset).map(|it| window.start + it % window.len()).take(count);
            let mut words = Vec::from_iter(words.filter(|word| (word + skew) % peers == peer));
            // Only a read hears of a refusal, and not every put makes one.
            words
                .retain(|word| !(matches!(deed, Put | NarrowPut) && refused.contains(&(word / 8))));
            if matches!(deed, Add | Xor | Max) && !words.is_empty() && random.bool() {
                rig.ask_indexed(peer, deed, &words);
            } else {
                rig.ask(peer, deed, &words);
            }
            if random.bool() {
                rig.end_frame(peer);
            }
        }
        rig.serve();
        for word in FIRST_WORD..end + 8 {
            let is_kept =
                windows.iter().any(|it| it.0 != Policy::Transient && it.1.contains(&word));
            if !is_kept && random.u8(..8) == 0 {
                rig.store(word);
            }
        }
    }
    rig.finish().0
}

#[test]
fn a_bus_that_lingers_and_one_that_does_not_both_act_as_plain_memory() {
    for_seeds(300, |seed| assert!(simulate::<true>(seed) == simulate::<false>(seed)));
}

/// A cache of one set, and a window of 16 lines whose table entry the NIC has read.
fn one_set(seed: u64, policy: Policy, mishaps: Mishaps) -> Rig<true> {
    let windows = vec![(policy, line(0)..line(16))];
    let mut rig = Rig::new(seed, Setup { sets: 1, reads: 2, spare_tickets: 0, mishaps, windows });
    rig.ask(0, Get, &[line(0)]);
    rig.serve();
    rig
}

fn line(number: usize) -> usize {
    FIRST_WORD + 8 * number
}

#[test]
fn an_entry_gets_the_line_that_its_own_batch_has_evicted() {
    for_seeds(20, |seed| {
        for policy in [Policy::WriteBack, Policy::Transient] {
            let mut rig = one_set(seed, policy, Mishaps { late_write: 100, ..Mishaps::default() });
            // The first line has two dirty words, and each miss evicts the line that is wanted next.
            rig.ask(0, Add, &[line(0), line(0) + 1, line(1), line(2), line(3)]);
            rig.ask(0, Add, &[line(4), line(0) + 1, line(1), line(2), line(3), line(4), line(0)]);
            rig.serve();
            assert_eq!(rig.finish().1.cache_evictions, 7, "{policy:?}");
        }
    });
}

#[test]
fn a_batch_outdates_an_early_read_of_the_word_that_it_evicts() {
    for_seeds(500, |seed| {
        let mishaps = Mishaps { busy: 20, ..Mishaps::default() };
        let mut rig = one_set(seed, Policy::WriteBack, mishaps);
        rig.ask(0, Add, &[line(1)]);
        rig.serve();
        // While the first get waits for a ticket, the NIC looks ahead and reads for the second.
        rig.ask(0, Get, &[line(0)]);
        rig.ask(0, Add, &[line(2), line(3), line(4), line(5)]);
        rig.ask(0, Get, &[line(1)]);
        rig.serve();
        rig.finish();
    });
}

#[test]
fn a_cached_fetch_add_acknowledges_only_when_the_host_sees_the_put_before_it() {
    for_seeds(20, |seed| {
        let mishaps = Mishaps { late_read: 50, late_write: 100, busy: 0 };
        let mut rig = one_set(seed, Policy::WriteBack, mishaps);
        rig.ask(0, Add, &[line(1)]);
        rig.serve();
        rig.ask(0, Put, &[line(2)]);
        rig.ask(0, FetchAdd, &[line(1)]);
        assert_eq!(rig.serve(), [Data, Acknowledgement]);
        rig.ask(0, FetchAdd, &[line(1)]);
        assert_eq!(rig.serve(), [Answer]);
        rig.finish();
    });
}

#[test]
fn a_lone_fetch_add_on_a_transient_word_takes_no_line_and_waits_for_its_write() {
    for_seeds(20, |seed| {
        let mishaps = Mishaps { late_write: 100, ..Mishaps::default() };
        let mut rig = one_set(seed, Policy::Transient, mishaps);
        for _ in 0..20 {
            rig.ask(0, FetchAdd, &[line(1)]);
            assert_eq!(rig.serve(), [Data, Acknowledgement]);
            rig.store(line(1));
        }
        let counters = rig.finish().1;
        // After a slow read, it goes through the cache.
        assert!(counters.cache_misses == 20 && counters.cache_write_backs < 15, "{counters:?}");
    });
}

#[test]
fn a_read_that_is_refused_late_ends_as_one_error() {
    for_seeds(20, |seed| {
        for (policy, deed) in POLICIES.into_iter().flat_map(|it| [(it, Add), (it, FetchAdd)]) {
            let mut rig = one_set(seed, policy, Mishaps { late_read: 100, ..Mishaps::default() });
            rig.nic.bus().refused.push(line(2) / 8);
            rig.ask(0, deed, &[line(2)]);
            assert_eq!(rig.serve(), [Refusal, Acknowledgement]);
            // One is given up after lingering, and the next is waited for.
            assert!(rig.nic.bus().refused_reads <= 2, "{deed:?}, {policy:?}");
            rig.finish();
        }
    });
}
