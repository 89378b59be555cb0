//! `ferrule bench eager` and `broadcast`.

mod common;

use common::{fails_saying, ferrule, json};

#[test]
fn reused_buffers_gain_and_others_lose_little() {
    for name in ["eager", "broadcast -n 3"] {
        let [direct, copied, fresh, fresh_copied] =
            ["", "--always-copy", "--no-reuse", "--no-reuse --always-copy"].map(|flags| {
                let line = format!("bench {name} {flags} --device model --json");
                let report = json(&mut ferrule(&line));
                assert_eq!(report["direct"] != 0, flags.is_empty(), "{line}: {report}");
                report["value"].as_f64().unwrap()
            });
        assert!(direct < 0.95 * copied, "{name}: {direct} against {copied}");
        assert!(fresh < 1.02 * fresh_copied, "{name}: {fresh} against {fresh_copied}");
    }
}

#[test]
fn they_verify_on_software_nics() {
    for name in ["eager", "broadcast -n 3"] {
        for flags in ["--size 5", "--size 70000", "--no-reuse"] {
            let report =
                json(&mut ferrule(&format!("bench {name} {flags} --seconds 0.001 --json")));
            assert_eq!(report["verified"], true, "{name} {flags}");
        }
    }
}

#[test]
fn what_cannot_work_is_refused() {
    fails_saying(&mut ferrule("bench eager -n 3"), &["--ranks 2"]);
    fails_saying(&mut ferrule("bench broadcast --size 0"), &["out of range"]);
}
