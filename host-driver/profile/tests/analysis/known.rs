//! Patterns whose figures and cures are known.

use ferrule_profile::trace::Kind::{self, *};
use ferrule_profile::trace::{Event, Source};
use ferrule_profile::{Cure, Metrics, Report, Settings};

use crate::{PHASE, access, analyse, analyse_named, operation};

fn threads(events: &[Event]) -> Report {
    analyse(Source::Threads, events, Settings::default())
}

fn nics(events: &[Event]) -> Report {
    analyse(Source::Nic, events, Settings::default())
}

fn total(report: &Report) -> &Metrics {
    &report.analyses[0].total
}

fn matrix(report: &Report) -> Vec<(u32, u32, u64, u64)> {
    total(report)
        .pairs
        .iter()
        .map(|p| (p.from, p.to, p.communication_bytes, p.reuse_bytes))
        .collect()
}

fn cures(report: &Report) -> Vec<(Cure, &str)> {
    report.suggestions.iter().map(|found| (found.cure, found.region.as_str())).collect()
}

/// A thread's pass over the first `words` of the block of `owner`.
fn sweep(kind: Kind, thread: u32, owner: u32, words: u64) -> impl Iterator<Item = Event> {
    let site = u32::from(kind == Load);
    (0..words).map(move |word| access(kind, thread, site, (u64::from(owner) << 32) + 8 * word, 8))
}

/// Each of four threads writes 64 lines, and then reads those of `sources`, `passes` times over.
fn exchange(rounds: usize, passes: usize, sources: fn(u32) -> Vec<u32>) -> Report {
    let mut round: Vec<_> = (0..4).flat_map(|thread| sweep(Store, thread, thread, 512)).collect();
    round.push(PHASE);
    for thread in 0..4 {
        round.extend(
            sources(thread)
                .repeat(passes)
                .into_iter()
                .flat_map(|from| sweep(Load, thread, from, 512)),
        );
    }
    round.push(PHASE);
    threads(&round.repeat(rounds))
}

#[test]
fn a_ring() {
    let report = exchange(5, 3, |thread| vec![(thread + 3) % 4]);
    assert_eq!(
        matrix(&report),
        [0, 1, 2, 3].map(|from| (from, (from + 1) % 4, 5 * 4096, 10 * 4096))
    );
    let ring = total(&report);
    assert_eq!((ring.reuse_ratio, ring.evenness), (Some(2.0), Some(1.0)));
    // A line's other seven words follow at once, and 63 lines lie between two passes.
    assert_eq!(ring.distances.buckets, [4 * 15 * 64 * 7, 0, 0, 0, 0, 0, 4 * 14 * 64]);
    assert_eq!((ring.distances.first_uses, ring.working_set_bytes), (4 * 64, Some(4096)));
    assert_eq!(cures(&report), []);
}

#[test]
fn all_to_all() {
    let report = exchange(2, 1, |_| vec![0, 1, 2, 3]);
    let all = (0..16).map(|cell| (cell / 4, cell % 4, 2 * 4096, 0)).filter(|cell| cell.0 != cell.1);
    assert_eq!(matrix(&report), all.collect::<Vec<_>>());
    let all = total(&report);
    assert_eq!((all.reuse_ratio, all.evenness), (Some(0.0), Some(1.0)));
    assert_eq!(all.distances.buckets[8], 4 * 192, "191 lines lie between two rounds");
    assert_eq!(cures(&report), []);
}

#[test]
fn a_stencil() {
    // Four threads have eight rows of 64 cells each, and a cell is made from the nine around it.
    let mut events = Vec::new();
    for step in 0..11_u64 {
        let cell =
            |grid: u64, row: u64, column: u64| (grid % 2) << 32 | (8 * (64 * row + column % 64));
        for (row, column) in (0..32_u64).flat_map(|row| (0..64).map(move |column| (row, column))) {
            let thread = row as u32 / 8;
            for near in row.saturating_sub(1)..(row + 2).min(32) {
                events.extend(
                    (63..66).map(|by| access(Load, thread, 0, cell(step, near, column + by), 8)),
                );
            }
            events.push(access(Store, thread, 0, cell(step + 1, row, column), 8));
        }
        events.push(PHASE);
    }
    let report = threads(&events);
    let neighbours = [(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)];
    assert_eq!(matrix(&report), neighbours.map(|(from, to)| (from, to, 10 * 512, 20 * 512)));
    assert_eq!((total(&report).evenness, total(&report).faults.false_sharing), (Some(0.75), 0));
    assert_eq!(cures(&report), []);
}

#[test]
fn false_sharing_shows_however_the_threads_are_scheduled() {
    let add = |thread: u32, stride: u64| access(Update, thread, 1, stride * u64::from(thread), 4);
    let in_step = |stride| [add(0, stride), add(1, stride)].repeat(1000);
    let [first, second] = [0, 1].map(|thread| vec![add(thread, 4); 1000]);
    for events in [in_step(4), [&first[..], &second].concat()] {
        let report = threads(&events);
        assert_eq!((total(&report).faults.false_sharing, matrix(&report)), (1000, vec![]));
        assert_eq!(cures(&report), [(Cure::Pad, "1")]);
    }
    assert_eq!(cures(&threads(&in_step(64))), []);
    assert_eq!(cures(&threads(&[&first[..], &[PHASE], &second].concat())), []);
    assert_eq!(cures(&threads(&in_step(0))), [(Cure::Reduce, "1")]);
}

#[test]
fn processes_share_no_memory() {
    let [writer, reader] =
        [(Store, 0), (Load, 1)].map(|(kind, thread)| [access(kind, thread, 0, 0, 8)]);
    let both = [writer[0], reader[0]];
    let report =
        analyse_named(Source::Threads, &["0"], &[&writer, &reader, &both], Settings::default());
    assert_eq!((report.analyses[0].actors, matrix(&report)), (5, vec![(3, 4, 8, 0)]));
}

/// Thread 1 reads a square matrix of thread 0's by columns.
fn by_columns(side: u64) -> Report {
    let mut events: Vec<_> = sweep(Store, 0, 0, side * side).chain([PHASE]).collect();
    events.extend(
        (0..side * side).map(|at| access(Load, 1, 1, 8 * (at % side * side + at / side), 8)),
    );
    analyse(Source::Threads, &events, Settings::new(64, 4096, 4096).unwrap())
}

#[test]
fn columns_want_swapping_once_they_outgrow_the_cache() {
    assert_eq!(cures(&by_columns(64)), []);
    assert_eq!(cures(&by_columns(128)), [(Cure::Interchange, "1")]);

    let growth = |sides: [u64; 3]| {
        let runs = sides.map(|side| (side as f64, by_columns(side)));
        Report::across_sizes(runs.into())
            .unwrap()
            .scaling
            .into_iter()
            .find(|one| one.region == "1")
            .unwrap()
    };
    let (seen, expected) = (growth([128, 32, 64]), growth([8, 16, 32]));
    assert!((seen.communication_exponent.unwrap() - 2.0).abs() < 1e-9);
    assert!((seen.working_set_exponent.unwrap() - 1.0).abs() < 1e-9);
    assert_eq!((seen.outgrows_cache_at, seen.extrapolated), (Some(128.0), false));
    assert_eq!(
        (expected.outgrows_cache_at.map(f64::round), expected.extrapolated),
        (Some(64.0), true)
    );
}

#[test]
fn a_loop_over_its_own_data_gets_one_cure_for_all_its_lines() {
    let passes = |passes| {
        let step = |at: u64| {
            [0, 1].map(|site| access(Store, 0, site, u64::from(site) << 32 | (8 * at), 8))
        };
        let events = Vec::from_iter((0..2048).flat_map(step)).repeat(passes);
        analyse(Source::Threads, &events, Settings::new(64, 4096, 4096).unwrap())
    };
    assert_eq!(cures(&passes(2)), []);
    let report = passes(10);
    assert_eq!(
        (cures(&report), total(&report).faults.far_uses),
        (vec![(Cure::Tile, "0")], 8 * 512)
    );
}

#[test]
fn a_transposition_wants_tiling() {
    let step = |at: u64| {
        [
            access(Load, 0, 0, 8 * at, 8),
            access(Store, 0, 1, (1 << 32) + 8 * (at % 128 * 128 + at / 128), 8),
        ]
    };
    let (events, small) =
        (Vec::from_iter((0..128 * 128).flat_map(step)), Settings::new(64, 4096, 4096));
    let report = analyse_named(Source::Threads, &["copy", "copy"], &[&events], small.unwrap());
    assert_eq!(cures(&report), [(Cure::Tile, "copy")]);
}

#[test]
fn neighbouring_columns_want_swapping_and_no_padding() {
    let cell =
        |column: u64, row: u64| access(Store, column as u32 / 4, 1, 64 * row + 8 * column, 8);
    let events =
        Vec::from_iter((0..8).flat_map(|column| (0..1000).map(move |row| cell(column, row))));
    let report =
        analyse(Source::Threads, &events.repeat(10), Settings::new(64, 4096, 4096).unwrap());
    assert_eq!(total(&report).faults.false_sharing, 40_000);
    assert_eq!(cures(&report), [(Cure::Interchange, "1")]);
}

#[test]
fn uneven_work_wants_rebalancing() {
    let work = |thread, words| sweep(Load, thread, thread, words);
    let mut events: Vec<_> = work(1, 1000).chain(work(2, 5000)).collect();
    // Thread 0 only starts the others.
    events.push(access(Store, 0, 2, 0, 8));
    let report = threads(&events);
    assert_eq!(
        (total(&report).faults.idle_accesses, cures(&report)),
        (4000, vec![(Cure::Rebalance, "1")])
    );
    events.push(Event::new(OnDemand, 0, 0));
    assert_eq!(cures(&threads(&events)), []);
}

#[test]
fn partners_want_placing_together() {
    let report = exchange(5, 1, |thread| vec![thread ^ 2]);
    assert_eq!(cures(&report), [(Cure::Place, "1")]);
    assert!(report.suggestions[0].advice.ends_with("0 with 2, 1 with 3."));
}

#[test]
fn a_hot_counter_wants_the_cache_and_another_home() {
    let round = [1, 2, 3].map(|rank| operation(FetchAtomic, [rank, 0], 1, 0, 8));
    let mut events = round.repeat(100);
    let report = nics(&events);
    assert_eq!(matrix(&report), [1, 2, 3].map(|rank| (rank, 0, 8, 99 * 8)));
    assert_eq!(total(&report).evenness, Some(0.5));
    assert_eq!(cures(&report), [(Cure::Cache, "1"), (Cure::Rebalance, "1")]);
    events.insert(0, Event::new(CachedWindow, 0, 0));
    assert_eq!(cures(&nics(&events)), [(Cure::Rebalance, "1")]);
}

#[test]
fn a_flag_wants_a_notified_put() {
    let (mut data, flag) = (operation(Put, [0, 1], 0, 0, 8), operation(Put, [0, 1], 1, 64, 8));
    assert_eq!(cures(&nics(&[data, flag].repeat(100))), [], "these may both be data");
    for flush in [Flush, FlushAll] {
        let report = nics(&[data, operation(flush, [0, 1], 2, 0, 0), flag].repeat(100));
        assert_eq!(
            (total(&report).faults.flag_writes, cures(&report)),
            (99, vec![(Cure::Notify, "1")])
        );
    }
    (data.length, data.notifies) = (64, true);
    assert_eq!(cures(&nics(&[data, flag].repeat(100))), []);
}

#[test]
fn huge_and_impossible_operations_take_no_time() {
    let put = |peer, offset, length| operation(Put, [0, peer], 0, offset, length);
    let report =
        nics(&[put(1, 0, 1 << 50), put(1, 0, 1 << 50), put(1, 8, u64::MAX), put(u32::MAX, 0, 8)]);
    assert_eq!(matrix(&report), [(0, 1, 1 << 50, 1 << 50)]);
    assert!(report.warnings[0].starts_with("2 operations are left out"));
}
