//! The crate's definitions, applied by searching the whole past for each byte of each event.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_profile::trace::{Event, Kind, Source};
use ferrule_profile::{Metrics, Report, Settings};

use crate::{PHASE, access, analyse, analyse_named, operation};

const CACHE_LINES: usize = 4;

#[derive(Debug, Default, PartialEq)]
struct Expected {
    events: u64,
    /// Communication and reuse.
    pairs: BTreeMap<(u32, u32), [u64; 2]>,
    /// By bucket, with `None` for first uses.
    distances: BTreeMap<Option<usize>, u64>,
    transfers: u64,
    far_uses: u64,
    cacheable_atomics: u64,
}

impl Expected {
    fn of(metrics: &Metrics) -> Self {
        let buckets = metrics.distances.buckets.iter().enumerate().map(|(at, &n)| (Some(at), n));
        let buckets = buckets.chain([(None, metrics.distances.first_uses)]);
        let pairs = metrics.pairs.iter();
        Self {
            events: metrics.events,
            pairs: pairs
                .map(|p| ((p.from, p.to), [p.communication_bytes, p.reuse_bytes]))
                .collect(),
            distances: buckets.filter(|bucket| bucket.1 != 0).collect(),
            transfers: metrics.faults.transfers,
            far_uses: metrics.faults.far_uses,
            cacheable_atomics: metrics.faults.cacheable_atomics,
        }
    }

    /// Adds a use to `uses`, and returns its distance.
    fn add_use<T: Ord + Copy>(&mut self, uses: &mut Vec<T>, line: T) -> Option<usize> {
        let last = uses.iter().rposition(|&other| other == line);
        let distance = last.map(|last| BTreeSet::from_iter(&uses[last + 1..]).len());
        let bucket = distance.and_then(|distance| (0..).find(|bucket| distance < 1 << bucket));
        *self.distances.entry(bucket).or_default() += 1;
        uses.push(line);
        distance
    }
}

fn bytes(event: &Event) -> std::ops::Range<u64> {
    event.address..event.address + event.length
}

fn by_line(event: &Event, line_bytes: u64) -> BTreeMap<u64, BTreeSet<u64>> {
    let mut lines = BTreeMap::<_, BTreeSet<_>>::new();
    bytes(event).for_each(|byte| _ = lines.entry(byte / line_bytes).or_default().insert(byte));
    lines
}

fn writes(event: &Event) -> bool {
    matches!(event.kind, Kind::Store | Kind::Update)
}

fn reads(event: &Event) -> bool {
    matches!(event.kind, Kind::Load | Kind::Update)
}

fn threads(events: &[Event], line_bytes: u64) -> [Expected; 3] {
    let mut regions = <[Expected; 3]>::default();
    let mut uses = BTreeMap::<u32, Vec<u64>>::new();
    let mut last_uses = BTreeMap::new();
    let mut fetches = BTreeMap::<u32, Vec<(u64, u32)>>::new();
    for (now, event) in events.iter().enumerate() {
        if event.kind == Kind::Phase {
            continue;
        }
        let (region, thread, past) =
            (&mut regions[event.site as usize], event.actor, &events[..now]);
        region.events += 1;
        for (line, touched) in by_line(event, line_bytes) {
            let fetches = fetches.entry(thread).or_default();
            if !fetches.iter().rev().take(CACHE_LINES).any(|held| held.0 == line) {
                let before = Vec::from_iter(fetches.iter().filter(|fetch| fetch.0 == line));
                let free = if before.last() == Some(&&(line, event.site)) { 2 } else { 8 };
                region.far_uses += u64::from(before.len() >= free && event.length <= 64);
                fetches.push((line, event.site));
            }
            let mut is_use = false;
            for byte in touched.iter().filter(|_| reads(event)) {
                let write = past.iter().rposition(|one| writes(one) && bytes(one).contains(byte));
                let Some(write) = write.filter(|&write| past[write].actor != thread) else {
                    continue;
                };
                let has_read =
                    |one: &Event| one.actor == thread && reads(one) && bytes(one).contains(byte);
                let is_reuse = past[write + 1..].iter().any(has_read);
                region.pairs.entry((past[write].actor, thread)).or_default()
                    [usize::from(is_reuse)] += 1;
                is_use = true;
            }
            if is_use {
                region.add_use(uses.entry(thread).or_default(), line);
                let changes = |one: &Event| {
                    one.actor != thread
                        && writes(one)
                        && bytes(one).any(|byte| byte / line_bytes == line)
                };
                if last_uses
                    .insert((thread, line), now)
                    .is_none_or(|last| past[last..].iter().any(changes))
                {
                    region.transfers += 1;
                }
            }
        }
    }
    regions
}

fn nics(events: &[Event], line_bytes: u64) -> [Expected; 3] {
    let mut regions = <[Expected; 3]>::default();
    let mut uses = BTreeMap::<u32, Vec<(u64, u64)>>::new();
    for (now, event @ &Event { kind, actor, peer, window, .. }) in events.iter().enumerate() {
        let region = &mut regions[event.site as usize];
        region.events += 1;
        let is_alike = |one: &&Event| {
            (one.actor, one.peer, one.window) == (actor, peer, window) && one.kind != Kind::Send
        };
        let alike: Vec<_> = events[..now].iter().filter(is_alike).collect();
        for byte in bytes(event) {
            let is_reuse = kind != Kind::Send && alike.iter().any(|one| bytes(one).contains(&byte));
            let pair = if kind == Kind::Get { (peer, actor) } else { (actor, peer) };
            region.pairs.entry(pair).or_default()[usize::from(is_reuse)] += 1;
        }
        let lines = by_line(event, line_bytes).into_keys().filter(|_| kind != Kind::Send);
        let distances =
            lines.filter_map(|line| region.add_use(uses.entry(peer).or_default(), (window, line)));
        match distances.max().filter(|_| kind.is_atomic()) {
            Some(CACHE_LINES..) => region.far_uses += 1,
            Some(_) => region.cacheable_atomics += 1,
            None => {}
        }
    }
    regions
}

fn settings(line_bytes: u64) -> Settings {
    let cache = CACHE_LINES as u64 * line_bytes;
    Settings::new(line_bytes, cache, cache).unwrap()
}

#[track_caller]
fn compare(report: &Report, expected: [Expected; 3], seed: u64) {
    let analysis = &report.analyses[0];
    assert_eq!(analysis.regions.len(), 3, "seed {seed}");
    for region in &analysis.regions {
        let (metrics, expected) =
            (&region.metrics, &expected[region.name.parse::<usize>().unwrap()]);
        assert_eq!(&Expected::of(metrics), expected, "region {}, seed {seed}", region.name);
        let sum =
            |which: usize| expected.pairs.values().map(|pair| pair[which]).sum::<u64>() as f64;
        assert_eq!(metrics.reuse_ratio, (sum(0) > 0.0).then(|| sum(1) / sum(0)), "seed {seed}");
        let involved = |actor: u32| -> u64 {
            let ends = |(from, to): (u32, u32)| u64::from(from == actor) + u64::from(to == actor);
            expected.pairs.iter().map(|(&pair, bytes)| ends(pair) * bytes[0]).sum()
        };
        let loads: Vec<_> = (0..analysis.actors).map(involved).collect();
        let mean = loads.iter().sum::<u64>() as f64 / loads.len() as f64;
        let most = loads.into_iter().max().filter(|&most| most != 0);
        assert_eq!(metrics.evenness, most.map(|most| mean / most as f64), "seed {seed}");
    }
}

#[test]
fn threads_agree_with_the_definitions() {
    let mut totals = [0; 2];
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (line_bytes, count, span) =
            (1 << random.u32(..7), random.u32(2..6), 16 << random.u32(..7));
        let draw = |_| {
            let kind = random.choice([Kind::Load, Kind::Load, Kind::Store, Kind::Update]).unwrap();
            let length = if random.u8(..) < 8 { random.u64(..150) } else { 1 << random.u32(..4) };
            let event =
                access(kind, random.u32(..count), random.u32(..3), random.u64(..span), length);
            if random.u8(..) < 3 { PHASE } else { event }
        };
        let events: Vec<_> = (0..600).map(draw).collect();
        let report = analyse(Source::Threads, &events, settings(line_bytes));
        compare(&report, threads(&events, line_bytes), seed);
        let faults = report.analyses[0].total.faults;
        let found = [faults.transfers, faults.far_uses];
        totals.iter_mut().zip(found).for_each(|(total, found)| *total += found);
    }
    assert!(totals.iter().all(|&total| total > 1000), "the traces miss a case: {totals:?}");
}

#[test]
fn operations_of_several_processes_agree_with_the_definitions() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (line_bytes, count, span) =
            (1 << random.u32(..7), random.u32(1..5), 16 << random.u32(..7));
        let draw = |time_ns| {
            let kinds = [Kind::Put, Kind::Get, Kind::Atomic, Kind::FetchAtomic, Kind::Send];
            let ranks = [random.u32(..count), random.u32(..count)];
            let length = if random.u8(..) < 8 { random.u64(..150) } else { 8 };
            let kind = random.choice(kinds).unwrap();
            let mut event = operation(kind, ranks, random.u32(..3), random.u64(..span), length);
            (event.window, event.time_ns) = (random.u64(..2), time_ns);
            event
        };
        let events: Vec<_> = (0..600).map(draw).collect();
        let of = |rank| events.iter().copied().filter(|event| event.actor == rank).collect();
        let traces: Vec<Vec<_>> = (0..count).map(of).collect();
        let traces: Vec<_> = traces.iter().map(Vec::as_slice).collect();
        let report = analyse_named(Source::Nic, &["0", "1", "2"], &traces, settings(line_bytes));
        compare(&report, nics(&events, line_bytes), seed);
    }
}
