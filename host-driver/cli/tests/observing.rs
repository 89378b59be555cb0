//! `ferrule info` and `ferrule stats`, and what is seen of a job whose rank is killed.

mod common;

use std::fs;
use std::process::{Child, Stdio};

use common::{eventually, fails_saying, ferrule, is_running, json, signal, stderr, succeeds};
use rustix::process::Signal;
use serde_json::Value;

fn nics(stats: &Value) -> &[Value] {
    stats["nics"].as_array().unwrap()
}

#[test]
fn info_lists_both_devices_as_working() {
    let info = json(&mut ferrule("info --json"));
    for (device, name) in [0, 1].map(|index| &info["devices"][index]).iter().zip(["soft", "model"])
    {
        assert_eq!(device["name"], name);
        assert_eq!(device["available"], true, "{device}");
        assert_eq!(device["modelled"], name == "model");
    }
    assert_eq!(info["limits"]["ranks_per_host"], 256);
    assert_eq!(succeeds(&mut ferrule("info")).matches("works here").count(), 2);
}

#[test]
fn stats_shows_what_a_job_left() {
    for device in ["soft", "model"] {
        let folder = tempfile::tempdir().unwrap();
        let bench = format!("bench atomic-rate --heap --seconds 1e-4 --device {device} --json");
        let report = json(ferrule(&bench).env("FERRULE_STATS", folder.path()));
        fs::write(folder.path().join("notes.json"), "not a report").unwrap();

        let stats = json(ferrule("stats --json").arg(folder.path()));
        assert_eq!(nics(&stats).len(), 2);
        let target = nics(&stats).iter().find(|nic| nic["rank"] == 0).unwrap();
        assert_eq!(target["counters"]["atomics_served"], report["operations"]);
        let text = succeeds(ferrule("stats").arg(folder.path()));
        assert!(text.contains("rank 1 of 2") && text.contains("atomics_served"), "{text}");
        assert_eq!(text.contains("modelled"), device == "model");
    }
}

#[test]
fn stats_adds_up_each_ranks_nics_and_shows_what_bypassed_them() {
    for (ranks, row) in
        [(2, "descriptors 22 10 12"), (20, "descriptors 580 10 (rank 0) 48 (rank 19)")]
    {
        let folder = tempfile::tempdir().unwrap();
        let leave = |rank: u32, number: u32, counters: Value| {
            let report = serde_json::json!({
                "version": 1, "process": 7, "rank": rank, "ranks": ranks, "modelled": false,
                "counters": counters,
            });
            let name = format!("rank-{rank}-7-{number}.json");
            fs::write(folder.path().join(name), report.to_string()).unwrap();
        };
        for (rank, number) in (0..ranks).flat_map(|rank| [(rank, 0), (rank, 1)]) {
            leave(rank, number, serde_json::json!({ "descriptors": 5 + rank }));
        }
        leave(1, 2, serde_json::json!({ "mpi_calls_passed": 3 }));
        fs::write(folder.path().join("rank-0-7-3.json"), "").unwrap();

        let text = succeeds(ferrule("stats").arg(folder.path()));
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(text.matches(&format!(" of {ranks} (")).count(), ranks as usize, "{text}");
        let (served, bypassed) = text.split_once("Bypassed the NIC").unwrap();
        assert!(served.contains(row) && bypassed.contains("mpi_calls_passed 3 "), "{text}");
    }
}

#[test]
fn a_job_that_is_killed_leaves_its_counters() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = ferrule("bench atomic-latency --heap --seconds 120");
    command.env("FERRULE_STATS", folder.path()).stderr(Stdio::null());
    let mut launcher = command.spawn().unwrap();
    let served = |stats: &Value| stats["totals"]["atomics_served"].as_u64();
    let before = eventually("both ranks have left counters", || {
        let output = ferrule("stats --json").arg(folder.path()).output().unwrap();
        let stats: Value = serde_json::from_slice(&output.stdout).ok()?;
        (nics(&stats).len() == 2 && served(&stats) > Some(0)).then_some(stats)
    });
    // Its ranks then get the same signal.
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
    let is_over = |nic: &Value| !is_running(nic["process"].as_u64().unwrap() as u32);
    eventually("the ranks have ended", || nics(&before).iter().all(is_over).then_some(()));

    assert!(served(&json(ferrule("stats --json").arg(folder.path()))) >= served(&before));
    let text = succeeds(ferrule("stats").arg(folder.path()));
    assert!(text.contains("rank 1 of 2") && text.contains("killed"), "{text}");
}

#[test]
fn stats_names_what_it_cannot_read() {
    let folder = tempfile::tempdir().unwrap();
    fails_saying(ferrule("stats").arg(folder.path().join("absent")), &["absent"]);
    fails_saying(ferrule("stats").arg(folder.path()), &["no counters", "FERRULE_STATS="]);
    for (text, cause) in [("{", "line 1"), (r#"{"version": 2}"#, "version 2")] {
        fs::write(folder.path().join("rank-0-1-0.json"), text).unwrap();
        fails_saying(ferrule("stats").arg(folder.path()), &["rank-0-1-0.json", cause]);
    }
}

/// The process of each rank of `launcher`'s job, once `ferrule stats` shows them all at work.
fn busy_ranks(launcher: &Child, ranks: usize) -> Vec<u32> {
    let parent = |pid: u32| -> Option<u32> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let pid = |nic: &Value| nic["process"].as_u64().unwrap() as u32;
    eventually("the job is at work", || {
        let stats = json(&mut ferrule("stats --json"));
        let is_ours = |nic: &&Value| parent(pid(nic)).and_then(parent) == Some(launcher.id());
        let mut ours: Vec<_> = nics(&stats).iter().filter(is_ours).collect();
        ours.sort_by_key(|nic| nic["rank"].as_u64());
        let is_busy = ours.iter().any(|nic| nic["counters"]["descriptors"].as_u64() > Some(1000));
        (ours.len() == ranks && is_busy).then(|| ours.into_iter().map(pid).collect())
    })
}

/// Shared memory that a process maps is anonymous, so it cannot outlive the job.
fn assert_maps_no_named_memory(pid: u32) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let is_shared = |line: &&str| line.split(' ').nth(1).unwrap().ends_with('s');
    let shared: Vec<_> = maps.lines().filter(is_shared).collect();
    assert!(!shared.is_empty() && shared.iter().all(|line| line.contains("/memfd:")), "{maps}");
}

#[test]
fn a_killed_rank_gives_the_others_an_error_and_leaves_nothing() {
    for (benchmark, victim) in [
        ("atomic-rate", 0),
        ("atomic-rate --heap", 0),
        ("atomic-latency --heap", 1),
        ("put-bandwidth", 2),
    ] {
        let mut command = ferrule(&format!("bench {benchmark} --ranks 3 --seconds 120"));
        let launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let ranks = busy_ranks(&launcher, 3);
        ranks.iter().copied().for_each(assert_maps_no_named_memory);
        signal(ranks[victim], Signal::KILL);

        let output = launcher.wait_with_output().unwrap();
        let said = stderr(&output);
        assert!(!output.status.success() && output.stdout.is_empty(), "{benchmark}: {said}");
        assert!(
            said.contains(&format!("rank {victim} (pid {}) was killed", ranks[victim])),
            "{said}"
        );
        for other in (0..3).filter(|&rank| rank != victim) {
            assert!(said.contains(&format!("ferrule: rank {other}: ")), "{benchmark}: {said}");
        }
        assert!(!ranks.into_iter().any(is_running), "{benchmark}");
    }
}
