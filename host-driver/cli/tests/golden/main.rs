//! The JSON that scripts read, and what ranks say as they join. Each `.keys` file lists a format's
//! keys with their types.

#[path = "../common/mod.rs"]
mod common;
#[path = "../replay/script.rs"]
#[expect(dead_code, reason = "the replay's tests use the rest")]
mod script;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use common::{ferrule, json};
use ferrule::Job;
use ferrule_profile::trace::{Event, Kind, Recording, Site, Source, Writer};
use ferrule_profile::{Report, Settings};
use serde_json::{Value, json};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");

fn keys(path: &str, value: &Value) -> BTreeSet<String> {
    let kind = match value {
        Value::Object(map) => {
            return map
                .iter()
                .flat_map(|(key, value)| keys(&format!("{path}.{key}"), value))
                .collect();
        }
        Value::Array(list) => {
            return list.iter().flat_map(|value| keys(&format!("{path}[]"), value)).collect();
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    [format!("{path} {kind}")].into()
}

#[track_caller]
fn assert_pinned(format: &str, found: &BTreeSet<String>) {
    let golden = fs::read_to_string(Path::new(FOLDER).join(format!("{format}.keys"))).unwrap();
    let golden: BTreeSet<_> = golden.lines().map(String::from).collect();
    let [lost, new] =
        [&golden - found, found - &golden].map(|keys| Vec::from_iter(keys).join("\n"));
    assert!(lost.is_empty(), "{format} needs a new version, since it has lost\n{lost}");
    assert!(new.is_empty(), "add these to {format}.keys:\n{new}");
}

#[track_caller]
fn keys_of_version_1(value: &Value) -> BTreeSet<String> {
    assert_eq!(value["version"], 1);
    keys("", value)
}

#[test]
fn info() {
    let mut info = json(&mut ferrule("info --json"));
    // The rest are this host's cards.
    info["devices"].as_array_mut().unwrap().truncate(2);
    assert_pinned("info", &keys_of_version_1(&info));
}

#[test]
fn stats() {
    let folder = tempfile::tempdir().unwrap();
    json(ferrule("bench gups --table-log2 4 -n 1 --json").env("FERRULE_STATS", folder.path()));
    let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let mut report: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    // The counters' names are pinned with the host interface.
    report["counters"] = json!({ "descriptors": report["counters"]["descriptors"] });
    let mut golden: Value = serde_json::from_str(include_str!("rank-1-1234-0.json")).unwrap();
    assert!(keys_of_version_1(&report).is_superset(&keys_of_version_1(&golden)));

    golden.as_object_mut().unwrap().remove("version");
    let released = json(ferrule("stats --json").arg(FOLDER));
    assert_eq!((&released["nics"], &released["totals"]), (&json!([golden]), &golden["counters"]));

    let keys = keys_of_version_1(&json(ferrule("stats --json").arg(folder.path())));
    let is_pinned = |key: &String| !key.contains("counters.") && !key.starts_with(".totals.");
    assert_pinned("stats", &keys.into_iter().filter(is_pinned).collect());
}

#[test]
fn check() {
    // A low limit makes sure of a finding.
    let line = r#"ulimit -n 200; exec "$0" check --json --timeout 30"#;
    let report = json(ferrule("run -n 2 -- sh -c").args([line, env!("CARGO_BIN_EXE_ferrule")]));
    // Which are null, and the interfaces, depend on the host.
    let keys = keys_of_version_1(&report).into_iter().filter(|key| !key.contains("interfaces"));
    assert_pinned("check", &keys.map(|key| key.split(' ').next().unwrap().into()).collect());
}

#[test]
fn bench() {
    let timed = "atomic-rate, atomic-latency, put-rate, put-bandwidth, latency, message-rate, \
        bandwidth, notify, eager, broadcast, threads, threads --tasks 8, threads --idle, \
        threads --device model --endpoints 2";
    let timed = timed.split(", ").map(|name| format!("{name} --seconds 0.001"));
    let sized = ["gups --table-log2 4", "matching --entries 10"].map(String::from);
    let report = |arguments: &str| json(&mut ferrule(&format!("bench {arguments} --json")));

    let shared = keys_of_version_1(&report("put-rate --seconds 0.0001"));
    let mut found: BTreeSet<_> = shared.iter().map(|key| format!("all: {key}")).collect();
    for arguments in timed.chain(sized) {
        let report = report(&arguments);
        let (name, own) = (report["benchmark"].as_str().unwrap(), keys_of_version_1(&report));
        assert!(own.is_superset(&shared), "{report}");
        found.extend(own.difference(&shared).map(|key| format!("{name}: {key}")));
    }
    assert_pinned("bench", &found);
}

#[test]
fn profile() {
    let run = |atomics| {
        let folder = tempfile::tempdir().unwrap();
        let file = File::create(folder.path().join("0.trace")).unwrap();
        let mut writer = Writer::new(file, Source::Nic).unwrap();
        writer.site(&Site { region: "halo".into(), frames: Vec::new() }).unwrap();
        for _ in 0..atomics {
            let mut event = Event::new(Kind::Atomic, 0, 0);
            (event.peer, event.address, event.length) = (1, 0, 8);
            writer.event(&event).unwrap();
        }
        writer.finish().unwrap();
        let recording = Recording::open(folder.path()).unwrap();
        (atomics as f64, Report::new(&recording, Settings::default(), |_| {}).unwrap())
    };
    let report = Report::across_sizes(vec![run(1000), run(2000)]).unwrap();
    assert_pinned("profile", &keys_of_version_1(&json!(report)));
}

#[test]
fn calls_and_replay() {
    let folder = tempfile::tempdir().unwrap();
    for (number, mut rank) in (0..).zip(script::ranks(folder.path(), 2)) {
        rank.now_ns += 1000 * u64::from(number);
        rank.send(1 - number, 0, 8);
        rank.receive(1 - number, 0, 2000);
        rank.finish();
    }
    let report = Report::new(&Recording::open(folder.path()).unwrap(), Settings::default(), |_| {});
    assert_pinned("calls", &keys(".calls", &json!(report.unwrap().calls)));
    let replay = json(ferrule("replay --json --sweep seed=1").arg(folder.path()));
    assert_pinned("replay", &keys_of_version_1(&replay));
}

/// The layouts of the host and the address in it are pinned with the software NIC.
#[test]
fn joining() {
    let mut said = Vec::new();
    let alone = Job::join_through(0, 1, |own, all| {
        said.push(String::from_utf8(own.into()).unwrap());
        all.copy_from_slice(own);
        Ok(())
    });
    alone.unwrap();
    assert_eq!(said.iter().map(|digits| digits.len() / 2).collect::<Vec<_>>(), [80, 64, 33, 8]);
    assert!(said[0].starts_with("46524a0200000000"), "{}", said[0]);

    let newer = said[0].replacen("46524a02", "46524a03", 1);
    let refused = Job::join_through(0, 2, |own, all| {
        all.copy_from_slice(&[own, newer.as_bytes()].concat());
        Ok(())
    });
    assert!(refused.unwrap_err().to_string().contains("rank 1 runs another version"));
}
