//! `ferrule study`.

mod common;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use common::{fails_saying, ferrule, stderr, succeeds};
use ferrule_profile::trace::{Event, Kind, Site, Source, Writer};
use tempfile::tempdir;

type Row = BTreeMap<String, String>;

/// A quick study in `folder`, which gets its files in `out`.
fn study(folder: &Path, arguments: &str) -> Command {
    let mut command = ferrule(&format!("study {arguments} --quick --out out"));
    command.current_dir(folder);
    command
}

fn rows(folder: &Path, name: &str) -> Vec<Row> {
    let reader = csv::Reader::from_path(folder.join(format!("out/{name}.csv")));
    reader.unwrap().deserialize().map(Result::unwrap).collect()
}

/// `column` of the first row in which each of `values` is some column's.
#[track_caller]
fn figure(rows: &[Row], values: &[&str], column: &str) -> f64 {
    let has = |row: &Row, value: &&str| row.values().any(|own| own == value);
    let row = rows.iter().find(|row| values.iter().all(|value| has(row, value)));
    row.unwrap_or_else(|| panic!("no row has {values:?}"))[column].parse().unwrap()
}

/// Each event is an atomic's target, window, offset and length.
fn write_trace(path: &Path, atomics: impl IntoIterator<Item = (u32, u64, u64, u64)>) {
    let mut writer = Writer::new(File::create(path).unwrap(), Source::Nic).unwrap();
    let mut event = Event::new(Kind::Atomic, 0, writer.site(&Site::default()).unwrap());
    for atomic in atomics {
        (event.peer, event.window, event.address, event.length) = atomic;
        writer.event(&event).unwrap();
    }
    writer.finish().unwrap();
}

#[test]
fn every_study_runs_and_shows_what_it_is_for() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let said = succeeds(&mut study(folder, "--config PCIe3"));
    assert_eq!(said.matches("modelled").count(), 6, "{said}");
    let plots = "cache-policy cache-ways cache-replacement cache-nics misses matching message-rate \
                 notify eager reuse";
    for name in plots.split_whitespace() {
        let svg = fs::read_to_string(folder.join(format!("out/{name}.svg"))).unwrap();
        assert!(svg.contains("(modelled)") && svg.contains("<circle"), "{name}");
    }

    let cache = rows(folder, "cache");
    let rate = |values: &[&str]| figure(&cache, values, "modelled_mops");
    assert!(rate(&["hot counter", "write-back", "16384"]) > 50.0 * rate(&["hot counter", "0"]));
    let strides = |ways| rate(&["conflicting strides", "write-back", "16384", ways]);
    assert!(strides("16") > 5.0 * strides("4") && strides("full") == strides("16"));

    let matching = rows(folder, "matching");
    let time = |list, depth| figure(&matching, &[list, depth], "modelled_us");
    assert!(time("posted", "256") < 2.0 * time("posted", "1"));
    assert!(time("posted, with a ninth mask", "256") > 20.0 * time("posted", "256"));

    let notify = rows(folder, "notify");
    let word = |column| figure(&notify, &["8"], column);
    assert!(2.0 * word("notified_modelled_us") < word("flush_then_flag_modelled_us"));

    // Copying at 7.34 GB/s loses to 16 us and 246 ns a page, and the NIC's command, from about here.
    let kib = |line: &str| line.strip_prefix("| PCIe3 | ")?.split_once(" KiB")?.0.parse().ok();
    let threshold: f64 = said.lines().find_map(kib).unwrap();
    assert!((205.0..260.0).contains(&threshold), "{said}");
    assert!(figure(&rows(folder, "reuse"), &["eager"], "gain_percent") > 10.0);
}

#[test]
fn saturation_and_plateau_follow_littles_law() {
    let folder = tempdir().unwrap();
    succeeds(&mut study(folder.path(), "misses --config host-2008 --config pcie3 --config pcie5"));
    let rows = rows(folder.path(), "misses");
    // Worked out on paper: bandwidth over a line's bytes on the wire, and that times the latency.
    for (name, plateau, saturation) in
        [("host-2008", 44.4, 12.7), ("pcie3", 179.0, 185.0), ("pcie5", 716.0, 442.0)]
    {
        let number = |row: &Row, column: &str| row[column].parse::<f64>().unwrap();
        let point =
            |row| (number(row, "misses_in_flight"), number(row, "ideal_firmware_modelled_mops"));
        let curve: Vec<_> = rows.iter().filter(|row| row["config"] == name).map(point).collect();
        let assert_near = |found: f64, expected: f64| {
            assert!(
                (found / expected - 1.0).abs() < 0.05,
                "{name}: {found}, not {expected}: {curve:?}"
            );
        };
        let ((few, low), (many, high)) = (curve[0], curve[curve.len() - 1]);
        assert!(many >= 2.0 * saturation, "{name} stops at {many} misses");
        assert_near(high, plateau);
        assert_near(high / (low / few), saturation);
        for &(misses, rate) in &curve {
            assert_near(rate, plateau * (misses / saturation).min(1.0));
        }
    }
}

#[test]
fn reuse_distances_predict_the_hits_of_a_fully_associative_cache() {
    for (seed, line_bytes) in [(0, 16), (1, 32), (2, 64)] {
        let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let folder = folder.path();
        fs::write(folder.join("nic.toml"), format!("cache.line_bytes = {line_bytes}")).unwrap();
        // Distances of every order of magnitude, in three windows.
        let draw = |_| (1, random.u64(1..=3), 8 * (random.u64(..1 << 14) >> random.u32(..14)), 8);
        write_trace(&folder.join("a.trace"), (0..4000).map(draw));
        succeeds(&mut study(folder, "trace --trace a.trace --config nic.toml"));
        let hits = |row: &Row| {
            ["predicted_hit_percent", "fully_associative_hit_percent"]
                .map(|it| row[it].parse().unwrap())
        };
        let hits: Vec<[f64; 2]> = rows(folder, "trace").iter().map(hits).collect();
        assert!(hits.iter().filter(|[it, _]| (10.0..70.0).contains(it)).count() >= 2, "{hits:?}");
        assert!(
            hits.iter().all(|[said, found]| (said - found).abs() < 0.1),
            "seed {seed}: {hits:?}"
        );
    }
}

#[test]
fn a_trace_gets_the_smallest_cache_that_holds_its_loop() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    // Two windows with the same offsets, far from zero, make 200 lines. Rank 0 gets little.
    let turn = |turn: u64| (3, 7 + turn % 2, (1 << 40) + turn / 2 % 100 * 64, 16);
    write_trace(&folder.join("a.trace"), (0..3000).map(turn).chain([(0, 7, u64::MAX, 8)]));
    let said = succeeds(&mut study(folder, "trace --trace ."));
    assert!(said.contains("6,000 atomics on 200 lines of rank 3"), "{said}");
    assert!(said.contains("| pcie3 | 16.00 KiB "), "{said}");
    let rows = rows(folder, "trace");
    for (size, hits) in [("4096", 50.0), ("16384", 96.67)] {
        assert_eq!(figure(&rows, &[size], "predicted_hit_percent"), hits);
        assert_eq!(figure(&rows, &[size], "fully_associative_hit_percent"), hits);
    }

    let said = succeeds(&mut study(folder, "trace --trace a.trace --target 0"));
    assert!(said.contains("1 atomics on 1 lines of rank 0"), "{said}");
    let output = study(folder, "trace --trace . --atomics 10").output().unwrap();
    assert!(output.status.success() && stderr(&output).contains("only the start"));
    fails_saying(&mut study(folder, "trace --trace . --target 1"), &["no atomics for rank 1"]);
}

#[test]
fn no_cache_helps_a_trace_that_uses_each_line_once() {
    let folder = tempdir().unwrap();
    write_trace(&folder.path().join("a.trace"), (0..500).map(|line| (1, 7, 64 * line, 8)));
    let said = succeeds(&mut study(folder.path(), "trace --trace ."));
    assert!(said.contains("| pcie3 | none: no cache helps "), "{said}");
}

#[test]
fn a_files_name_stays_text_and_its_study_repeats() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("<b>,&.toml"), "preset = 'host-2008'").unwrap();
    let [first, second] = [(); 2].map(|()| {
        succeeds(&mut study(folder, "notify --config <b>,&.toml"));
        fs::read_to_string(folder.join("out/notify.svg")).unwrap()
    });
    assert!(first == second && first.contains("&lt;b&gt;,&amp;.toml") && !first.contains("<b>"));
    assert_eq!(rows(folder, "notify")[0]["config"], "<b>,&.toml");
}

#[test]
fn what_cannot_work_is_refused() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("stalling.toml"), "stalling = true").unwrap();
    write_trace(&folder.join("empty.trace"), []);
    write_trace(&folder.join("strides.trace"), (0..2000).map(|turn| (0, 1, turn << 30, 8)));
    for (arguments, phrase) in [
        ("caches", "cache, misses"),
        ("--config pcie4", "pcie3, pcie5"),
        ("--config ideal --config ideal", "twice"),
        (&"--config ideal ".repeat(9), "room for 8"),
        ("--config stalling.toml", "set it to false"),
        ("trace", "needs --trace"),
        ("--target 1", "--trace"),
        ("--trace stalling.toml", "not a Ferrule trace"),
        ("--trace empty.trace", "no NIC atomics"),
        ("--trace strides.trace", "fewer --atomics"),
    ] {
        fails_saying(&mut study(folder, arguments), &[phrase]);
    }
    assert!(!folder.join("out").exists());
    fs::write(folder.join("out"), "").unwrap();
    fails_saying(&mut study(folder, ""), &["change --out"]);
}
