//! Names from the program stay text, and large runs give small pages.

use ferrule_profile::trace::{Event, Kind, Recording, Source};
use ferrule_profile::{Baseline, Report, Settings, write_timeline};
use serde_json::Value;

use crate::{access, analyse, analyse_named, operation, record};

#[test]
fn names_stay_text() {
    let report = |name| {
        let events = [operation(Kind::Atomic, [0, 1], 0, 0, 8); 100];
        let run = || analyse_named(Source::Nic, &[name], &[&events], Settings::default());
        let mut report = Report::across_sizes(vec![(1.0, run()), (2.0, run())]).unwrap();
        report.warnings.push(name.into());
        report.command = Some(name.into());
        report.compare(&Baseline::of(&report));
        report
    };
    let (plain, hostile) = (report("plain"), report("</td><script>&amp;\x1b[2J\n\u{202e}"));
    let shown = r"&lt;/td&gt;&lt;script&gt;&amp;amp;\u{1b}[2J\n\u{202e}";
    assert_eq!(plain.html().matches("plain").count(), 9);
    assert_eq!(hostile.html(), plain.html().replace("plain", shown));
    let terminal = hostile.warning_lines().collect::<String>() + &hostile.text();
    assert!(
        terminal.contains(r"<script>&amp;\u{1b}[2J\n") && !terminal.contains(['\x1b', '\u{202e}'])
    );
}

#[test]
fn many_ranks_are_drawn_in_blocks() {
    let ring = (0..1000).map(|rank| operation(Kind::Send, [rank, (rank + 1) % 1000], 0, 0, 1024));
    let page = analyse(Source::Nic, &ring.collect::<Vec<_>>(), Settings::default()).html();
    assert!(page.contains("<title>992–999 to 992–999: 7 KiB</title>"));
    assert!(page.len() < 100_000);
}

/// Two threads store to words that are `stride` apart, and one region does next to nothing.
fn counters(stride: u64) -> Report {
    let stores = [0, 1].map(|thread| access(Kind::Store, thread, 0, stride * u64::from(thread), 8));
    let events = [&stores.repeat(1000)[..], &[access(Kind::Load, 0, 1, 4096, 8)]].concat();
    analyse_named(Source::Threads, &["count", "idle"], &[&events], Settings::default())
}

#[test]
fn the_page_shows_false_sharing_and_its_source_and_folds_the_rest() {
    let (mut report, file) = (counters(8), tempfile::NamedTempFile::new().unwrap());
    let lines = (1..=20).map(|number| format!("\tx{number} = a<b && \"</pre><script>\";\r\n"));
    std::fs::write(&file, String::from_iter(lines)).unwrap();
    let place = &mut report.suggestions[0].place;
    (place.file, place.line) = (Some(file.path().display().to_string()), Some(10));
    let page = report.html();
    let marked = "<mark>   10      x10 = a&lt;b &amp;&amp; \"&lt;/pre&gt;&lt;script&gt;\";</mark>";
    for part in [marked, "x6 ", "x14 ", "<title>0 to 1: 1 k</title>", "<dt>Evenness<dd>"] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    assert!(!["x5 ", "x15 ", "<script", "Reuse ratio"].iter().any(|part| page.contains(part)));
    let (shown, folded) = page.split_once("<details>").unwrap();
    assert!(!shown.contains("<td>idle") && folded.contains("<td>idle"));
    drop(file);
    assert!(!report.html().contains("<pre>"));
}

#[test]
fn a_comparison_shows_what_a_cure_saved() {
    let (earlier, mut later) = (serde_json::to_vec(&counters(8)).unwrap(), counters(64));
    later.compare(&Baseline::from_json(&earlier).unwrap());
    let comparison = later.comparison.as_ref().unwrap();
    assert_eq!((&comparison.cured[..], comparison.new.len()), (&["pad in count".into()][..], 0));
    let changes = comparison.changes.iter().map(|it| (it.region.as_deref(), it.conflicts));
    let expected = [(None, [1000, 0]), (Some("count"), [1000, 0]), (Some("idle"), [0, 0])];
    assert_eq!(Vec::from_iter(changes), expected);
    assert!(later.text().contains("22 k → 2 k") && later.html().contains("22 k → 2 k"));
}

/// Each slice's name, thread or rank, and start and end in ns.
fn slices(source: Source, events: &[Event]) -> Vec<(String, u64, [f64; 2])> {
    let (folder, mut json) = (record(source, &["\"first\"", "second"], &[events]), Vec::new());
    assert_eq!(write_timeline(&Recording::open(folder.path()).unwrap(), &mut json).unwrap(), None);
    let timeline: Value = serde_json::from_slice(&json).unwrap();
    let slice = |it: &Value| {
        let [start, length] = ["ts", "dur"].map(|key| (it[key].as_f64().unwrap() * 1000.0).round());
        let actor = it["tid"].as_u64().unwrap() % 100_000;
        (it["name"].as_str().unwrap().into(), actor, [start, start + length])
    };
    timeline["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["ph"] == "X")
        .map(slice)
        .collect()
}

#[test]
fn the_timeline_has_a_slice_for_each_stretch_in_a_region() {
    let expected =
        |all: [(&str, u64, [f64; 2]); 3]| all.map(|(name, actor, span)| (name.into(), actor, span));
    let parts = [(0, 0), (1, 0), (1, 1)]
        .map(|(thread, site)| vec![access(Kind::Load, thread, site, 0, 8); 512]);
    assert_eq!(
        slices(Source::Threads, &parts.concat()),
        expected([
            ("\"first\"", 0, [0.0, 512.0]),
            ("\"first\"", 1, [512.0, 1024.0]),
            ("second", 1, [1024.0, 1536.0])
        ])
    );
    let puts = [(1, 1000), (1, 2000), (1, 900_000), (0, 901_000)].map(|(site, time_ns)| {
        let mut put = operation(Kind::Put, [2, 0], site, 0, 8);
        put.time_ns = time_ns;
        put
    });
    assert_eq!(
        slices(Source::Nic, &puts),
        expected([
            ("second", 2, [0.0, 1001.0]),
            ("second", 2, [899_000.0, 899_001.0]),
            ("\"first\"", 2, [900_000.0, 900_001.0])
        ])
    );
}
