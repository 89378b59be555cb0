//! The crate's rules of order and of pairing, applied with whole sets of events and no clocks.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_profile::Settings;
use ferrule_profile::trace::Kind::*;
use ferrule_profile::trace::{Event, Source};

use crate::{PHASE, access, analyse};

const THREADS: usize = 4;
const LINE: u64 = 16;
/// How many stretches of a thread on a line the analysis keeps apart.
const STRETCHES: usize = 4;

/// The events that come before: in any way, and without reads under plain locks.
type Before = [BTreeSet<usize>; 2];

fn add(into: &mut Before, from: &Before, is_firm: bool) {
    (0..=usize::from(is_firm)).for_each(|way| into[way].extend(&from[way]));
}

#[derive(Default)]
struct Thread {
    before: Before,
    /// Reads that a write may yet take back, and whether each is atomic.
    open: Vec<(u64, Before, bool)>,
    pending: Before,
    held: Vec<(u64, bool)>,
    releases: usize,
}

impl Thread {
    fn before(&self) -> Before {
        let mut all = self.before.clone();
        self.open.iter().for_each(|(_, left, is_atomic)| add(&mut all, left, *is_atomic));
        all
    }

    fn settle(&mut self) {
        self.before = self.before();
        self.open.clear();
    }
}

#[derive(Clone)]
struct Made {
    index: usize,
    event: Event,
    held: Vec<(u64, bool)>,
    releases: usize,
    is_paired: bool,
}

impl Made {
    fn writes(&self) -> bool {
        self.event.kind != Load
    }

    fn stretch(&self) -> impl Ord + Clone + use<> {
        let Event { actor, address, kind, .. } = self.event;
        (actor, address / LINE, self.releases, self.held.clone(), kind == Lock)
    }

    fn covers(&self, byte: u64) -> bool {
        (self.event.address..self.event.address + self.event.length).contains(&byte)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.covers(other.event.address) || other.covers(self.event.address)
    }
}

#[derive(Default)]
struct Oracle {
    events: Vec<Event>,
    threads: [Thread; THREADS],
    /// By address: what all writes and releases left, and what plain stores did.
    left: BTreeMap<u64, [Before; 2]>,
    monitors: BTreeSet<u64>,
    made: Vec<Made>,
    /// False sharing, contention and lock contention, by site.
    pairs: [[u64; 3]; 3],
    /// The accesses that could run beside any of another thread's on their line.
    unordered: u64,
}

impl Oracle {
    fn made(&self, event: Event) -> Made {
        let Thread { ref held, releases, .. } = self.threads[event.actor as usize];
        Made { index: self.events.len(), event, held: held.clone(), releases, is_paired: false }
    }

    fn has_room_for(&self, event: Event) -> bool {
        let line = |event: Event| (event.actor, event.address / LINE);
        let own = self.made.iter().filter(|made| line(made.event) == line(event));
        let stretches = own.map(Made::stretch).chain([self.made(event).stretch()]);
        BTreeSet::from_iter(stretches).len() <= STRETCHES
    }

    fn add(&mut self, event: Event) {
        let Event { kind, actor, address, awaited, .. } = event;
        let (thread, left) =
            (&mut self.threads[actor as usize], self.left.entry(address).or_default());
        thread.before.iter_mut().for_each(|way| _ = way.insert(self.events.len()));
        let is_atomic = awaited || kind == Update;
        let in_monitor =
            !is_atomic && thread.held.iter().any(|held| self.monitors.contains(&held.0));
        let synchronises = is_atomic || !thread.held.is_empty();
        let mut updates = kind == Update;
        if matches!(kind, Release | Acquire | Lock | Unlock) {
            thread.settle();
        }
        match kind {
            Acquire | Lock => add(&mut thread.before, &left[0], true),
            Load if in_monitor => add(&mut thread.before, &left[0], true),
            Load if synchronises => {
                if thread.open.len() == 8 {
                    thread.settle();
                }
                thread.open.push((address, left[0].clone(), is_atomic));
            }
            Store | Update if synchronises && !in_monitor => {
                updates |= !is_atomic && thread.open.iter().any(|read| read.0 == address);
                if updates {
                    thread.open.retain(|read| read.0 != address);
                    add(&mut thread.before, &left[1], is_atomic);
                }
                match kind {
                    Update => add(&mut thread.pending, &left[0], true),
                    _ if is_atomic => add(&mut thread.before, &thread.pending, true),
                    _ => {}
                }
            }
            Unlock => thread.held.retain(|held| held.0 != address),
            Monitor => _ = self.monitors.insert(address),
            _ => {}
        }
        if matches!(kind, Load | Store | Update | Lock) {
            self.pair(self.made(event));
        }
        let (thread, left) =
            (&mut self.threads[actor as usize], self.left.entry(address).or_default());
        if kind == Release || matches!(kind, Store | Update) && synchronises {
            let ways = if kind == Release || updates { 1 } else { 2 };
            left[..ways].iter_mut().for_each(|left| add(left, &thread.before(), true));
            thread.releases += 1;
        }
        thread.held.extend((kind == Lock).then_some((address, awaited)));
        for thread in self.threads.iter_mut().filter(|_| kind == Phase) {
            thread.before.iter_mut().for_each(|way| way.extend(0..self.events.len()));
            thread.releases += 1;
        }
        self.events.push(event);
    }

    fn pair(&mut self, mut new: Made) {
        let Event { kind, actor, address, site, .. } = new.event;
        let before = self.threads[actor as usize].before();
        let on_line = self.made.iter().filter(|old| old.event.address / LINE == address / LINE);
        let repeats = new.writes()
            && on_line
                .clone()
                .any(|old| old.event.actor == actor && old.writes() && old.overlaps(&new));
        let may_meet = |old: &&Made| {
            let excludes = |&(lock, shared): &(u64, bool)| {
                new.held.iter().any(|held| held.0 == lock && !(shared && held.1))
            };
            let way = usize::from(kind == Lock || old.event.kind == Lock);
            !before[way].contains(&old.index) && !old.held.iter().any(excludes)
        };
        let mut stretches = BTreeMap::<_, Vec<_>>::new();
        on_line
            .filter(may_meet)
            .for_each(|old| stretches.entry(old.stretch()).or_default().push(old));
        let mut stretches = Vec::from_iter(stretches.into_values());
        stretches.sort_by_key(|all| (all[0].event.actor, std::cmp::Reverse(all[0].index)));
        self.unordered += u64::from(!stretches.is_empty());

        let guards = |data: &Made, lock: &Made| {
            lock.event.kind == Lock && data.held.iter().any(|held| lock.covers(held.0))
        };
        let found = stretches.iter().find_map(|all| {
            let touches =
                |writes| all.iter().any(|old| old.writes() == writes && old.overlaps(&new));
            let unpaired = |writes| all.iter().find(|old| old.writes() == writes && !old.is_paired);
            let (fault, old) = match (touches(true), kind == Lock, all[0].event.kind == Lock) {
                (true, false, false) if repeats => (1, unpaired(true)),
                (true, true, true) if repeats && !self.monitors.contains(&address) => {
                    (2, unpaired(true))
                }
                (true, ..) => return None,
                _ if new.writes() && touches(false) => return None,
                _ if all.iter().any(|old| guards(old, &new) || guards(&new, old)) => return None,
                _ => (0, unpaired(false).filter(|_| new.writes()).or(unpaired(true))),
            };
            Some((fault, old?.index))
        });
        if let Some((fault, index)) = found {
            self.pairs[site as usize][fault] += 1;
            self.made.iter_mut().for_each(|old| old.is_paired |= old.index == index);
        }
        new.is_paired = found.is_some();
        self.made.push(new);
    }
}

/// Threads that take locks only when those are free. With `is_exact`, within the analysis's limit.
fn random_run(seed: u64, is_exact: bool) -> Oracle {
    let (mut random, mut oracle) = (fastrand::Rng::with_seed(seed), Oracle::default());
    let (threads, span) = (random.u32(2..=THREADS as u32), 32 << random.u32(..3));
    let (plain, atomics) = (random.u8(10..60), random.u8(..4));
    for _ in 0..500 {
        let (actor, site, length) = (random.u32(..threads), random.u32(..3), 1 << random.u32(1..4));
        let (word, lock) = (random.u64(..span) / length * length, span - 8 + 4 * random.u64(..4));
        let mut event = match random.u8(..plain + 12) {
            0 => access(Release, actor, site, 1000 + random.u64(..3), 0),
            1 => access(Acquire, actor, site, 1000 + random.u64(..3), 0),
            2 if random.u8(..) < 30 => PHASE,
            2 if random.u8(..) < 30 => access(Monitor, actor, site, lock, 0),
            3..7 => access(Lock, actor, site, lock, 4),
            7..12 => match random.choice(&oracle.threads[actor as usize].held) {
                Some(held) => access(Unlock, actor, site, held.0, 0),
                None => continue,
            },
            _ if random.u8(..16) < atomics => {
                let kind = random.choice([Load, Store, Update]).unwrap();
                let mut event = access(kind, actor, site, 8 * random.u64(..3), 8);
                event.awaited = kind != Update;
                event
            }
            _ => access(random.choice([Load, Store]).unwrap(), actor, site, word, length),
        };
        event.awaited |= event.kind == Lock && random.u8(..) < 64;
        let blocks = |(holder, thread): (u32, &Thread)| {
            let is_shared = |held: &(u64, bool)| held.1 && event.awaited && holder != actor;
            thread.held.iter().any(|held| held.0 == lock && !is_shared(held))
        };
        let must_wait = event.kind == Lock && (0..).zip(&oracle.threads).any(blocks);
        if !must_wait && (!is_exact || event.length == 0 || oracle.has_room_for(event)) {
            oracle.add(event);
        }
    }
    oracle
}

fn pairs(events: &[Event]) -> [[u64; 3]; 3] {
    let report = analyse(Source::Threads, events, Settings::new(LINE, 4096, 4096).unwrap());
    let mut pairs = [[0; 3]; 3];
    for region in &report.analyses[0].regions {
        let (faults, site) = (region.metrics.faults, region.name.parse::<usize>().unwrap());
        pairs[site] = [faults.false_sharing, faults.contention, faults.lock_contention];
        let drawn = region.metrics.conflicts.iter().map(|conflict| conflict.count);
        assert_eq!(drawn.sum::<u64>(), pairs[site].iter().sum::<u64>());
    }
    pairs
}

#[test]
fn sharing_agrees_with_the_definitions() {
    let mut totals = [0; 3];
    for seed in 0..300 {
        let oracle = random_run(seed, true);
        assert_eq!(pairs(&oracle.events), oracle.pairs, "seed {seed}");
        totals =
            [0, 1, 2].map(|at| totals[at] + oracle.pairs.iter().map(|site| site[at]).sum::<u64>());
    }
    assert!(totals.iter().all(|&total| total > 100), "the traces miss a case: {totals:?}");
}

#[test]
fn merging_stretches_invents_no_pairs_and_loses_few() {
    let [mut found, mut expected] = [0; 2];
    for seed in 0..50 {
        let oracle = random_run(seed, false);
        let count: u64 = pairs(&oracle.events).as_flattened().iter().sum();
        assert!(count <= oracle.unordered, "seed {seed}");
        found += count;
        expected += oracle.pairs.as_flattened().iter().sum::<u64>();
    }
    assert!(4 * found > 3 * expected, "{found} of {expected}");
}

/// Each thread counts in its own word, and now and then in one for all, between barriers.
#[test]
fn every_schedule_gives_the_same_count() {
    let part = |thread: u32| {
        let own = [access(Store, thread, 0, 8 * u64::from(thread), 8); 10];
        [&own[..], &[access(Update, thread, 1, 64, 8)]].concat().repeat(10)
    };
    for seed in 0..30 {
        let (mut random, mut events) = (fastrand::Rng::with_seed(seed), Vec::new());
        for round in 0..10 {
            let mut parts = [0, 1].map(|thread| part(thread).into_iter());
            while parts.iter().any(|part| part.len() != 0) {
                events.extend(parts[random.usize(..2)].by_ref().take(1 << (seed % 8)));
            }
            let meet = |kind| [0, 1].map(|thread| access(kind, thread, 2, 1000 + round % 2, 0));
            events.extend([Release, Acquire].map(meet).as_flattened());
        }
        assert_eq!(pairs(&events)[0], [1000, 0, 0], "seed {seed}");
    }
}
