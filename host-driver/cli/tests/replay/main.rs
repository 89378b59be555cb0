//! `ferrule replay`, and the waits of `ferrule profile`. What needs an MPI is a system test.

#[path = "../common/mod.rs"]
mod common;
mod script;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{fails_saying, ferrule, json, succeeds};
use ferrule_abi::Opcode;
use ferrule_profile::trace::{Act, Header, Step};
use script::{ANY, Rank, ranks};
use serde_json::Value;
use tempfile::tempdir;

const MS: u64 = 1_000_000;

/// On a link of 1 ms, beside which the rest of a NIC takes next to no time.
fn replay(folder: &Path, options: &str) -> Command {
    let slow = "link.latency_ns = 1e6\nlink.credit_frames = 1000";
    fs::write(folder.join("slow.toml"), slow).unwrap();
    let mut command = ferrule(&format!("replay . --config slow.toml {options}"));
    command.current_dir(folder);
    command
}

fn pair(folder: &Path) -> [Rank; 2] {
    ranks(folder, 2).collect::<Vec<_>>().try_into().ok().unwrap()
}

#[track_caller]
fn assert_near(seconds: &Value, expected_ns: u64) {
    let (found, expected) = (seconds.as_f64().unwrap() * 1e9, expected_ns as f64);
    assert!((found - expected).abs() <= 0.01 * expected + 5e4, "{found} ns, not {expected}");
}

#[test]
fn a_seeded_job_takes_as_long_as_its_longest_path() {
    for seed in 0..8 {
        let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let mut all: Vec<_> = ranks(folder.path(), random.u16(2..7)).collect();
        let (mut clocks, mut under_way) = (vec![0; all.len()], Vec::new());
        for tag in 0..200 {
            let (from, work) = (random.usize(..all.len()), random.u64(..MS));
            let to = (from + random.usize(1..all.len())) % all.len();
            all[from].now_ns += work;
            clocks[from] += work;
            all[from].send(to as u32, tag, random.u64(..2000));
            let ticket = all[to].post_receive(if random.bool() { ANY } else { from as u32 }, tag);
            under_way.push((ticket, from, to, tag, all[from].now_ns, clocks[from] + MS));
            while !under_way.is_empty() && (tag == 199 || random.bool()) {
                let (ticket, from, to, tag, sent, due) =
                    under_way.swap_remove(random.usize(..under_way.len()));
                all[to].wait(ticket, from as u32, tag, sent);
                clocks[to] = clocks[to].max(due);
            }
        }
        all.into_iter().for_each(Rank::finish);
        let report = json(&mut replay(folder.path(), "--json"));
        assert_near(&report["seconds"], *clocks.iter().max().unwrap());
        assert!(report["modelled"] == true && report["runs"][0]["messages"] == 200, "seed {seed}");
        for rank in report["runs"][0]["by_rank"].as_array().unwrap() {
            let sum: f64 = rank.as_object().unwrap().values().filter_map(Value::as_f64).sum();
            assert!(
                (sum - report["seconds"].as_f64().unwrap()).abs() < 1e-9,
                "seed {seed}: {rank}"
            );
        }
    }
}

#[test]
fn waits_are_worked_out_anew_for_each_value_of_a_sweep() {
    let folder = tempdir().unwrap();
    let [mut first, mut second] = pair(folder.path());
    first.now_ns += 5 * MS;
    first.send(1, 0, 8);
    second.receive(0, 0, first.now_ns + 900 * MS);
    [first, second].into_iter().for_each(Rank::finish);
    let sweep = "--sweep link.latency_ns=1e6,20000000 --plot times.svg";
    let report = json(&mut replay(folder.path(), &format!("{sweep} --json")));
    assert_near(&report["recorded_seconds"], 905 * MS);
    for (run, latency) in report["runs"].as_array().unwrap().iter().zip([MS, 20 * MS]) {
        assert_near(&run["seconds"], 5 * MS + latency);
        assert_near(&run["by_rank"][0]["computing_seconds"], 5 * MS);
        assert_near(&run["by_rank"][1]["waiting_seconds"], 5 * MS);
        assert_near(&run["by_rank"][1]["network_seconds"], latency);
    }
    let label = "slow.toml, link.latency_ns = 20000000";
    let text = succeeds(&mut replay(folder.path(), sweep));
    assert!(
        text.contains(label) && text.contains("25.00ms") && text.contains("cannot know"),
        "{text}"
    );
    assert!(fs::read_to_string(folder.path().join("times.svg")).unwrap().contains(label));
}

#[test]
fn a_receive_from_any_rank_keeps_its_sender_and_a_cancelled_one_takes_nothing() {
    let folder = tempdir().unwrap();
    let mut all: Vec<_> = ranks(folder.path(), 3).collect();
    all[1].now_ns += 10 * MS;
    (1..3).for_each(|rank| all[rank].send(0, 7, 8));
    let (cancelled, _forgotten) = (all[0].post_receive(2, 7), all[0].post_receive(ANY, 7));
    let detail = ferrule_abi::Status::Cancelled as u64;
    all[0].step(Act::Completed, |step| Step { ticket: cancelled, detail, ..step });
    let ticket = all[0].post_receive(ANY, 7);
    all[0].wait(ticket, 1, 7, 0);
    all[0].now_ns += 20 * MS;
    all[0].receive(2, 7, 0);
    all.into_iter().for_each(Rank::finish);
    let report = json(&mut replay(folder.path(), "--json"));
    assert_near(&report["seconds"], 31 * MS);
    assert!(report["caveats"].to_string().contains("1 receives from any rank"), "{report}");
}

#[test]
fn a_probe_waits_for_its_message() {
    let folder = tempdir().unwrap();
    let [mut first, mut second] = pair(folder.path());
    first.now_ns += 4 * MS;
    first.send(1, 3, 8);
    let detail = Header { opcode: Opcode::Peek as u8, is_heard: true, ..Header::default() }.into();
    second.call("MPI_Probe", |it| it.step(Act::Found, |step| Step { key: 3, detail, ..step }));
    second.now_ns += 100 * MS;
    second.receive(0, 3, 0);
    [first, second].into_iter().for_each(Rank::finish);
    assert_near(&json(&mut replay(folder.path(), "--json"))["seconds"], 105 * MS);
}

#[test]
fn a_wait_for_a_word_needs_the_writes_that_came_before_it() {
    let folder = tempdir().unwrap();
    let ([mut first, mut second], far) = (pair(folder.path()), 1 << 44);
    for pause in [2 * MS, 3 * MS, 30 * MS] {
        first.now_ns += pause;
        first.add(1, 9, &[far + 8, far + 64, far + 4096]);
    }
    for offset in [far + 8, far + 4096] {
        second.call("shmem_long_wait_until", |it| {
            it.now_ns = 6 * MS;
            it.step(Act::Saw, |step| Step { key: 9, offset, length: 8, ..step });
        });
    }
    second.now_ns += 50 * MS;
    [first, second].into_iter().for_each(Rank::finish);
    assert_near(&json(&mut replay(folder.path(), "--json"))["seconds"], 56 * MS);
}

#[test]
fn the_cache_serves_the_recorded_offsets() {
    let folder = tempdir().unwrap();
    let [mut first, mut second] = pair(folder.path());
    second.step(Act::Cached, |step| Step { key: 9, detail: 2, ..step });
    let offsets: Vec<_> = (0..256).map(|line| 64 * line).collect();
    (0..40).for_each(|_| first.add(1, 9, &offsets));
    first.call("MPI_Win_flush", |it| it.step(Act::Settled, |step| step));
    [first, second].into_iter().for_each(Rank::finish);
    let mut command = ferrule("replay --json --sweep cache.size_bytes=4096,16384");
    let runs = &json(command.arg(folder.path()))["runs"];
    assert!(
        runs[0]["seconds"].as_f64().unwrap() > 2.0 * runs[1]["seconds"].as_f64().unwrap(),
        "{runs}"
    );
}

#[test]
fn a_token_goes_round_1024_ranks() {
    let (folder, mut sent) = (tempdir().unwrap(), 0);
    for (number, mut rank) in (0_u32..).zip(ranks(folder.path(), 1024)) {
        number.checked_sub(1).into_iter().for_each(|previous| rank.receive(previous, 0, sent));
        rank.send((number + 1) % 1024, 0, 8);
        sent = rank.now_ns;
        (number == 0).then(|| rank.receive(1023, 0, 5000));
        rank.finish();
    }
    assert_near(&json(&mut replay(folder.path(), "--json"))["seconds"], 1024 * MS);
}

#[test]
fn recorded_benchmarks_replay_and_repeat() {
    for (benchmark, counted) in [
        ("latency --any-source --posted 3 --seconds 0.002", "messages"),
        ("bandwidth --seconds 0.002", "messages"),
        ("matching --entries 200 --unexpected", "messages"),
        ("eager --seconds 0.002", "messages"),
        ("notify --seconds 0.002", "requests"),
        ("atomic-latency --seconds 0.002", "requests"),
        ("gups --table-log2 10 -n 3", "requests"),
    ] {
        let folder = tempdir().unwrap();
        succeeds(ferrule(&format!("bench {benchmark}")).env("FERRULE_PROFILE", folder.path()));
        fs::write(folder.path().join("lossy.toml"), "unreliable = true\nfaults.loss = 0.01")
            .unwrap();
        let [first, again] =
            [(); 2].map(|()| json(&mut replay(folder.path(), "--config lossy.toml --json")));
        let [slow, lossy] = [0, 1].map(|run| &first["runs"][run]);
        assert!(first == again && slow[counted].as_u64() > Some(0), "{benchmark}: {first}");
        assert!(slow["network_seconds"].as_f64() > Some(1e-3), "{benchmark}: {first}");
        assert_eq!(slow["messages"], lossy["messages"], "{benchmark}");
    }
}

#[test]
fn a_fitted_configuration_loads() {
    let fitted = succeeds(&mut ferrule("fit --link udp"));
    let config = ferrule::model::Config::from_toml(&fitted).unwrap();
    assert!(config.pcie.read_latency_ns == 0.0 && config.firmware.match_ns > 0.0, "{fitted}");
}

#[test]
fn what_cannot_be_replayed_is_refused_with_the_reason() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let refuses =
        |options: &str, phrases: &[&str]| _ = fails_saying(&mut replay(folder, options), phrases);
    refuses("", &["no .trace file"]);
    let mut all: Vec<_> = ranks(folder, 4).collect();
    all[3].receive(0, 1, 0);
    let detail = Header { opcode: Opcode::Peek as u8, is_heard: true, ..Header::default() }.into();
    all[1].step(Act::Found, |step| Step { detail, ..step });
    all.into_iter().for_each(Rank::finish);
    refuses("", &["ranks 1, 3 would wait for ever"]);
    refuses("--sweep unreliable=true", &["ranks 1, 3 would wait for ever"]);
    refuses("--sweep stalling=true", &["times mean nothing"]);
    refuses("--sweep link.latency=1", &["link.latency", "latency_ns"]);
    refuses("--sweep cache.ways=0", &["cache.ways", "out of range"]);
    refuses("--sweep 5", &["a key and its values"]);
    fs::write(folder.join("stalling.toml"), "stalling = true").unwrap();
    refuses("--config stalling.toml", &["times mean nothing"]);
    let mut bench = ferrule("bench latency --device model --config stalling.toml");
    fails_saying(bench.current_dir(folder), &["times mean nothing"]);

    let (last, bytes) = (folder.join("3.trace"), fs::read(folder.join("3.trace")).unwrap());
    fs::remove_file(&last).unwrap();
    refuses("", &["rank 3 of 4 is missing"]);
    fs::write(&last, &bytes[..bytes.len() - 1]).unwrap();
    refuses("", &["rank 3 of 4 is missing", "3.trace is cut short"]);
    fs::write(&last, [&bytes[..8], &[1], &bytes[9..]].concat()).unwrap();
    refuses("", &["3.trace has format 1", "record the job again"]);
    let mut all: Vec<_> = ranks(folder, 4).collect();
    (0..20_000).for_each(|tag| all[2].send(0, tag, 8));
    drop(all.remove(2));
    all.into_iter().for_each(Rank::finish);
    refuses("", &["rank 2 ends early", "2.trace is cut short"]);
}

#[test]
fn a_profile_blames_the_rank_that_held_up_a_chain() {
    let folder = tempdir().unwrap();
    let mut all: Vec<_> = ranks(folder.path(), 3).collect();
    for _ in 0..10 {
        all[2].now_ns += 30 * MS;
        for (from, to) in [(2, 1), (1, 0)] {
            all[from].send(to as u32, 0, 8);
            let sent = all[from].now_ns;
            all[to].receive(from as u32, 0, sent);
        }
    }
    all.into_iter().for_each(Rank::finish);
    let text = succeeds(ferrule("profile --json report.json --trace .").current_dir(&folder));
    assert!(text.contains("2 ranks each wait 300.0ms for rank 2 in MPI_Wait"), "{text}");
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    let (waits, best) = (&report["calls"]["rows"][0], &report["suggestions"][0]);
    assert!(
        waits["name"] == "MPI_Wait" && waits["count"] == 20 && waits["bytes"] == 160,
        "{waits}"
    );
    assert!(waits["waited_for"][0]["rank"] == 2 && best["cure"] == "rebalance", "{report}");
    assert_near(&waits["waited_for"][0]["seconds"], 600 * MS);
    assert!((best["benefit"].as_f64().unwrap() - 2.0 / 3.0).abs() < 0.01, "{best}");

    fs::remove_file(folder.path().join("0.trace")).unwrap();
    let output = ferrule("profile --trace").arg(folder.path()).output().unwrap();
    assert!(common::stderr(&output).contains("rank 0 has left no trace"), "{output:?}");
    assert!(!String::from_utf8_lossy(&output.stdout).contains("rebalance at"), "{output:?}");
}
