//! Long payloads between two hosts, on TCP streams and without them.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::figures::verified_report;
use crate::system::hosts::{Hosts, Launcher};
use crate::tools::{self, command};

/// The packets that one host sends to another, and so none of the launcher's.
const BETWEEN_HOSTS: &str = "ip saddr 10.77.0.1-10.77.0.4";
/// More than handshakes take.
const STREAMED_BYTES: u64 = 4 << 20;

pub fn check(hosts: &Hosts, built: &Path) -> Result<()> {
    let job = |benchmark: &str| {
        let mut job = hosts.launch(Launcher::Mpich, 2, 1);
        job.arg(built.join("ferrule")).args(["bench", benchmark, "--json"]);
        job
    };
    for benchmark in ["bandwidth", "put-bandwidth"] {
        check_loss_and_cuts(hosts, job(benchmark))?;
    }
    let tcp = format!("{BETWEEN_HOSTS} meta l4proto tcp counter");
    for verdict in ["drop", "reject with tcp reset", "meta length > 1000 drop"] {
        hosts.filter([format!("{tcp} {verdict}")])?;
        verified_report(&mut job("bandwidth"))?;
        let bytes = counted_bytes()?;
        ensure!((1..STREAMED_BYTES).contains(&bytes), "{bytes} bytes of TCP met `{verdict}`");
    }
    // The kernel may still be repeating what an earlier job left on its connections.
    hosts.filter([format!("{BETWEEN_HOSTS} tcp flags == syn counter")])?;
    verified_report(job("bandwidth").env("FERRULE_STREAMS", "0"))?;
    ensure!(counted_bytes()? == 0, "a job with no streams has used TCP");

    // These begin once a stream is in use.
    for verdict in ["drop", "reject with tcp reset"] {
        hosts.filter([format!("{tcp} quota over {STREAMED_BYTES} bytes {verdict}")])?;
        let start = Instant::now();
        let output = job("put-bandwidth").env("FERRULE_TIMEOUT", "1").output()?;
        let (complaint, time) = (String::from_utf8_lossy(&output.stderr), start.elapsed());
        ensure!(
            !output.status.success()
                && complaint.contains("lost with its TCP stream")
                && !complaint.contains("panicked")
                && time.as_secs() < 60,
            "after `{verdict}` and {time:?} it said: {complaint}"
        );
    }
    eprintln!("long payloads under loss, cuts and firewalls: ok");
    Ok(())
}

/// Payloads must arrive whole while the network is clean, lossy and cut by turns, and so while they
/// change between streams and long and short datagrams.
fn check_loss_and_cuts(hosts: &Hosts, mut job: Command) -> Result<()> {
    let job = thread::spawn(move || verified_report(&mut job));
    let (counter, mut streamed) = (format!("{BETWEEN_HOSTS} meta l4proto tcp counter"), 0);
    for (per_mille, ms) in [(0, 100), (20, 30), (0, 100), (1000, 30)].into_iter().cycle() {
        if job.is_finished() {
            break;
        }
        hosts.filter([counter.clone()].into_iter().chain(Hosts::loss(BETWEEN_HOSTS, per_mille)))?;
        thread::sleep(Duration::from_millis(ms));
        streamed += counted_bytes()?;
    }
    job.join().expect("the job's thread only runs a command")?;
    ensure!(streamed > STREAMED_BYTES / 4, "only {streamed} bytes were streamed");
    Ok(())
}

/// What the first counter of both hosts' rules has seen.
fn counted_bytes() -> Result<u64> {
    let count = |host| {
        let rules =
            tools::read(&mut command(&format!("ip netns exec host{host} nft list ruleset")))?;
        let bytes = rules.split_whitespace().skip_while(|&word| word != "bytes").nth(1);
        bytes.and_then(|it| it.parse::<u64>().ok()).context("nft has shown no counter")
    };
    Ok(count(1)? + count(2)?)
}
