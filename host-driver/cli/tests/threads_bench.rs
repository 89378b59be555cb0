//! `ferrule bench threads`, at small sizes.

mod common;

use common::{fails_saying, ferrule, json};
use serde_json::Value;

#[track_caller]
fn verified(arguments: &str) -> Value {
    let report = json(&mut ferrule(&format!("bench threads {arguments} --json")));
    assert_eq!(report["verified"], true, "{arguments}");
    assert_eq!(report["modelled"], arguments.contains("model"), "{arguments}");
    report
}

#[test]
fn every_kind_of_caller_verifies_on_every_path() {
    let paths = [("", "shared window"), ("--heap", "heap window"), ("--link udp", "heap window")];
    for callers in
        ["", "--mutex", "--tasks 8 --os-threads --own-lines", "--tasks 8 --os-threads --mutex"]
    {
        for (flags, path) in paths {
            let report = verified(&format!("{callers} {flags} --seconds 0.01"));
            assert_eq!([&report["unit"], &report["path"]], ["Mop/s", path], "{report}");
            assert!(report["value"].as_f64().unwrap().is_normal(), "{report}");
        }
    }
    for ranks in [1, 3] {
        assert_eq!(verified(&format!("--ranks {ranks} --seconds 0.01"))["ranks"], ranks);
    }
}

/// The process's growth has some slack in it, which `cargo xtask compare` does not allow.
#[test]
fn a_waiting_task_takes_about_256_bytes() {
    let report = verified("--tasks 100000 --heap --seconds 0.01");
    assert!((100..320).contains(&report["bytes_per_task"].as_u64().unwrap()), "{report}");
}

#[test]
fn idle_tasks_get_their_messages() {
    assert_eq!(verified("--idle --seconds 0.01")["unit"], "% of a core");
}

#[test]
fn a_second_modelled_endpoint_nearly_doubles_the_rate() {
    let report = verified("--device model --ranks 9 --endpoints 2 --cost-ns 200 --seconds 0.002");
    let one = report["by_endpoints"][0]["value"].as_f64().unwrap();
    assert!((4.5..=5.0).contains(&one) && report["gain"].as_f64().unwrap() > 1.7, "{report}");
}

#[test]
fn bad_flags_are_refused_by_name() {
    for (flags, cause) in [
        ("--tasks 0", "--tasks"),
        ("--tasks 20000 --os-threads", "at most 10000"),
        ("--endpoints 17", "--endpoints"),
        ("--cost-ns 50", "--device model"),
        ("--mutex --device model", "--device soft"),
        ("--idle --ranks 3", "--ranks 2"),
    ] {
        fails_saying(&mut ferrule(&format!("bench threads {flags}")), &[cause]);
    }
}
