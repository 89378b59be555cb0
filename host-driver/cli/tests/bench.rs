//! `ferrule bench`, at small sizes.

mod common;

use std::fs;

use common::{fails_saying, ferrule, json, succeeds};
use serde_json::Value;

const BENCHMARKS: [(&str, &str); 5] = [
    ("gups --table-log2 10", "GUP/s"),
    ("atomic-rate --seconds 0.0001", "Mop/s"),
    ("atomic-latency --seconds 0.0001", "us"),
    ("put-rate --seconds 0.0001", "Mop/s"),
    ("put-bandwidth --seconds 0.0001 --size 1001", "GB/s"),
];

#[track_caller]
fn verified(arguments: &str) -> Value {
    let report = json(&mut ferrule(&format!("bench {arguments} --json")));
    assert_eq!(report["verified"], true, "{arguments}");
    assert!(report["value"].as_f64().unwrap() > 0.0, "{arguments}");
    assert_eq!(report["modelled"], arguments.contains("model"), "{arguments}");
    report
}

#[test]
fn every_benchmark_verifies_on_every_path() {
    for (benchmark, unit) in BENCHMARKS {
        for (flags, path) in [
            ("", "shared window"),
            ("--heap", "heap window"),
            ("--heap --ranks 3", "heap window"),
            ("--ranks 1", "own window"),
            ("--device model", "heap window"),
            ("--device model --ranks 1 --policy write-through", "own window"),
            ("--device model --ranks 3 --policy write-back", "heap window"),
        ] {
            let report = verified(&format!("{benchmark} {flags}"));
            assert_eq!([&report["unit"], &report["path"]], [unit, path], "{flags}: {report}");
        }
    }
}

#[test]
fn gups_makes_four_updates_a_word_with_any_number_of_ranks() {
    for flags in ["", "--heap", "--device model"] {
        for (ranks, table_log2) in [(1, 12), (3, 12), (8, 12), (7, 3)] {
            let report = verified(&format!("gups --table-log2 {table_log2} -n {ranks} {flags}"));
            assert_eq!([&report["ranks"], &report["operations"]], [ranks, 4 << table_log2]);
        }
    }
}

#[test]
fn gups_counts_a_shared_table_once() {
    // Counted by both ranks, this table alone would add 16 MiB to each.
    let beside = verified("gups --table-log2 22")["peak_mib_beside_table"].as_f64().unwrap();
    assert!(beside > 0.0 && beside < 16.0, "{beside}");
}

#[test]
fn puts_of_awkward_sizes_verify() {
    for (size, bytes) in [("1", 1), ("7", 7), ("17", 17), ("4099", 4099), ("64kib", 65_536)] {
        for benchmark in ["put-rate", "put-rate --heap", "put-bandwidth", "put-bandwidth --heap"] {
            let report = verified(&format!("{benchmark} --size {size} --seconds 0.0001"));
            assert_eq!(report["size"], bytes);
        }
    }
}

#[test]
fn it_runs_as_the_ranks_of_a_launcher() {
    let launched = |arguments: &str| {
        let mut command = ferrule("run -n 3 --");
        command.arg(env!("CARGO_BIN_EXE_ferrule")).args(["bench", "gups", "--table-log2", "8"]);
        command.args(arguments.split(' '));
        command
    };
    assert_eq!(json(&mut launched("--json"))["ranks"], 3);
    fails_saying(&mut launched("--ranks 2"), &["started 3 ranks"]);
    fails_saying(&mut launched("--device model"), &["no launcher"]);
}

#[test]
fn the_flag_overrides_the_environment() {
    let gups = |flags| {
        let mut command = ferrule(&format!("bench gups --table-log2 8 {flags}"));
        succeeds(command.env("FERRULE_DEVICE", "Model"))
    };
    assert!(gups("").contains("GUP/s (modelled)"));
    let soft = gups("--device soft");
    assert!(soft.contains("shared window") && !soft.contains("modelled"), "{soft}");
}

#[test]
fn the_model_follows_its_configuration_and_repeats_itself() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let round_trip = |text: &str| {
        fs::write(&file, text).unwrap();
        let mut command = ferrule("bench atomic-latency --device model --seconds 1e-4 --json");
        json(command.arg("--config").arg(file.path()))["value"].as_f64().unwrap()
    };
    let near = round_trip("[link]\nlatency_ns = 500");
    assert_eq!(near, round_trip("[link]\nlatency_ns = 500"));
    // One microsecond more, each way.
    let far = round_trip("[link]\nlatency_ns = 1500");
    assert!((far - near - 2.0).abs() < 0.1, "{near} us, then {far} us");
}

#[test]
fn a_mistyped_configuration_names_its_key_and_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "[cache]\nways = 2\nsize_byts = 4096\n").unwrap();
    let mut command = ferrule("bench gups --device model --config");
    fails_saying(command.arg(file.path()), &["size_byts", "line 3", "size_bytes"]);
}

#[test]
fn bad_flags_get_a_cause_and_a_cure() {
    for (arguments, phrases) in [
        ("gup", ["gup", "gups"]),
        ("gups --table-log2 41", ["--table-log2", "1..=40"]),
        ("gups --table-log2 40", ["8.00 TiB", "smaller --table-log2"]),
        ("gups --table-log2 2 --ranks 5", ["5 ranks", "larger --table-log2"]),
        ("gups --ranks 0", ["--ranks", "1..=256"]),
        ("gups --device card", ["card", "soft, model"]),
        ("gups --policy lazy", ["lazy", "write-back"]),
        ("gups --config model.toml", ["--config", "--device model"]),
        ("gups --device model --config absent.toml", ["absent.toml", "cannot read"]),
        ("atomic-rate --size 4", ["8-byte", "--size"]),
        ("atomic-rate --seconds 0", ["--seconds", "above 0"]),
        ("atomic-rate --seconds nan", ["--seconds", "above 0"]),
        ("put-rate --size 0", ["--size 0", "64.00 KiB"]),
        ("put-rate --size lots", ["--size", "lots"]),
        ("put-bandwidth --size 2GiB", ["out of range", "1.00 GiB"]),
    ] {
        fails_saying(&mut ferrule(&format!("bench {arguments}")), &phrases);
    }
}
