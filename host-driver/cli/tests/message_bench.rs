//! The benchmarks of messages and notifications, at small sizes.

mod common;

use common::{fails_saying, ferrule, json};
use serde_json::Value;

const DEVICES: [&str; 3] = ["--link shm", "--link udp", "--device model"];

#[track_caller]
fn verified(arguments: &str) -> Value {
    let brief = if arguments.starts_with("matching") { "" } else { "--seconds 0.0001" };
    let report = json(&mut ferrule(&format!("bench {arguments} {brief} --json")));
    assert_eq!(report["verified"], true, "{arguments}");
    assert!(report["value"].as_f64().unwrap().is_normal(), "{arguments}");
    assert_eq!(report["modelled"], arguments.contains("model"), "{arguments}");
    report
}

fn modelled(arguments: &str) -> f64 {
    verified(&format!("{arguments} --device model"))["value"].as_f64().unwrap()
}

#[test]
fn every_message_benchmark_verifies_on_every_device() {
    for (benchmark, unit) in [
        ("latency", "us"),
        ("latency --posted 10000", "us"),
        ("latency --posted 300 --any-source", "us"),
        ("message-rate", "Mop/s"),
        ("bandwidth", "GB/s"),
        ("matching --entries 1001", "us"),
        ("matching --entries 1001 --unexpected", "us"),
    ] {
        for device in DEVICES {
            let report = verified(&format!("{benchmark} {device}"));
            assert_eq!([&report["unit"], &report["path"]], [unit, "messages"], "{report}");
        }
    }
}

#[test]
fn notify_verifies_on_every_path() {
    for method in ["", "--flag"] {
        for device in DEVICES.into_iter().chain(["--heap"]) {
            let report = verified(&format!("notify {method} {device}"));
            assert_eq!(report["flag"], !method.is_empty());
        }
    }
}

#[test]
fn messages_of_awkward_sizes_verify() {
    for size in [1, 17, 65_537] {
        for benchmark in ["latency", "bandwidth"] {
            assert_eq!(verified(&format!("{benchmark} --size {size}"))["size"], size);
        }
    }
}

#[test]
fn each_of_a_million_entries_takes_at_most_256_bytes() {
    for list in ["", "--unexpected"] {
        let report = verified(&format!("matching {list}"));
        let bytes = report["bytes_per_entry"].as_f64().unwrap();
        assert!((32.0..=256.0).contains(&bytes), "{report}");
    }
}

#[test]
fn on_the_model_a_notification_takes_at_most_half_the_time_of_a_flag() {
    let (notified, flagged) = (modelled("notify"), modelled("notify --flag"));
    assert!(notified <= flagged / 2.0, "{notified} us against {flagged} us");
}

#[test]
fn bad_flags_get_a_cause_and_a_cure() {
    for (arguments, phrases) in [
        ("latency --ranks 3", ["not 3", "--ranks 2"]),
        ("notify --ranks 1", ["not 1", "--ranks 2"]),
        ("notify --size 4", ["8-byte", "--size"]),
        ("latency --posted 16777217", ["--posted", "16777216"]),
        ("matching --entries 0", ["--entries", "1..=16777216"]),
        ("message-rate --size 0", ["--size 0", "1.00 GiB"]),
        ("bandwidth --size 2GiB", ["out of range", "1.00 GiB"]),
    ] {
        fails_saying(&mut ferrule(&format!("bench {arguments}")), &phrases);
    }
}
