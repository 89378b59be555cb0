//! `ferrule check` on one host. `cargo xtask system-test network` has it between hosts.

mod common;

use std::process::Command;

use common::{fails_saying, ferrule, json, succeeds};
use serde_json::Value;

const FERRULE: &str = env!("CARGO_BIN_EXE_ferrule");

/// Under `ferrule run`, where each rank's shell runs `setup` first.
fn check_after(setup: &str, ranks: u32) -> Command {
    let mut command = ferrule(&format!("run -n {ranks} -- bash -c"));
    command.arg(format!("{setup}; exec \"$0\" check --json --timeout 30")).arg(FERRULE);
    command
}

fn has_cure(report: &Value, words: &str) -> bool {
    let findings = report["findings"].as_array().unwrap();
    findings.iter().any(|finding| finding["cure"].as_str().unwrap().contains(words))
}

#[test]
fn alone_it_measures_this_host_on_either_link() {
    for link in ["shm", "udp"] {
        let report = json(ferrule("check --json --timeout 30").env("FERRULE_LINK", link));
        let [path] = &report["paths"].as_array().unwrap()[..] else { panic!("{report}") };
        assert!(report["passed"] == true && path["works"] == true && path["link"] == link);
        assert!(["latency_us", "gbyte_per_s"].iter().all(|it| path[it].as_f64() > Some(0.0)));
        assert_eq!(path["address"] == "127.0.0.1", link == "udp", "{report}");
        assert_eq!(path["single_copy"].is_boolean(), link == "shm", "{report}");
    }
    let text = succeeds(&mut ferrule("check --timeout 30"));
    assert!(text.contains(" shm ") && text.contains("Passed: 1 host"), "{text}");
    fails_saying(ferrule("check").env("FERRULE_DEVICE", "model"), &["unset FERRULE_DEVICE"]);
}

#[test]
fn low_limits_get_their_cures_and_further_ranks_only_wait() {
    let report = json(&mut check_after("ulimit -n 200 -f 5000", 5));
    let host = &report["hosts"][0];
    assert!(host["ranks"] == 5 && host["limits"]["descriptors"] == 200, "{report}");
    assert!(has_cure(&report, "ulimit -n") && has_cure(&report, "ulimit -f"), "{report}");
    assert!(!has_cure(&report, "ulimit -v"), "{report}");
    assert_eq!(json(&mut check_after("true", 1))["paths"], Value::Array(Vec::new()));
}

#[test]
fn a_rank_with_no_nic_or_no_link_in_common_fails_the_check() {
    for (setup, words) in [
        ("[ $PMI_RANK = 0 ] || export FERRULE_MTU=big", "FERRULE_MTU is \"big\""),
        ("links=(shm udp); export FERRULE_LINK=${links[PMI_RANK]}", "one has no socket"),
    ] {
        let output = check_after(setup, 2).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &report["passed"]), (Some(1), &false.into()));
        assert!(has_cure(&report, words), "{report}");
    }
}
