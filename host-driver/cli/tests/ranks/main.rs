//! The software NIC between real processes.
//!
//! A test starts this same binary under `ferrule run`, where that test alone runs, as each rank.

mod allocation;
mod closing;
#[path = "../common/mod.rs"]
mod common;
mod environment;
mod examples;
mod exits;
mod failures;
mod forks;
mod guest;
mod progress;
mod scale;

use std::process::Command;
use std::time::Duration;
use std::{env, fs, process, thread};

use ferrule::{Job, RemoteWindow, Result, Window, WindowOptions};
use serde_json::Value;

/// What a rank prints once its checks have passed.
const PASSED: &str = "<rank passed>";

/// In a rank, runs `program` and gives nothing. Otherwise gives the command that starts the ranks.
fn job(ranks: usize, program: impl FnOnce() -> Result<()>) -> Option<Command> {
    if env::var_os("PMI_FD").is_some() {
        // This only keeps a broken test from hanging.
        thread::spawn(|| {
            thread::sleep(Duration::from_secs(120));
            eprintln!("the rank hangs");
            process::abort();
        });
        program().unwrap();
        println!("{PASSED}");
        return None;
    }
    let mut command = common::ferrule(&format!("run -n {ranks} --"));
    command.arg(env::current_exe().unwrap());
    // Each test runs on a thread that has its name.
    command.args([
        "--exact",
        thread::current().name().unwrap(),
        "--nocapture",
        "--include-ignored",
    ]);
    Some(command)
}

/// Runs `program` as each of `ranks` processes, which must all pass.
#[track_caller]
fn on_ranks(ranks: usize, program: impl FnOnce() -> Result<()>) {
    if let Some(mut command) = job(ranks, program) {
        let said = common::succeeds(&mut command);
        assert_eq!(said.matches(PASSED).count(), ranks, "{said}");
    }
}

/// The same on both links. Gives the number of devices that were closed, for each.
#[track_caller]
fn on_each_link(ranks: usize, program: impl FnOnce() -> Result<()>) -> Vec<usize> {
    let Some(mut command) = job(ranks, program) else { return Vec::new() };
    let run = |link| {
        let counters = tempfile::tempdir().unwrap();
        command.env("FERRULE_LINK", link).env("FERRULE_STATS", counters.path());
        let said = common::succeeds(&mut command);
        assert_eq!(said.matches(PASSED).count(), ranks, "{link}: {said}");
        let reports = counters.path().read_dir().unwrap().map(|it| fs::read(it.unwrap().path()));
        let reports = reports.filter_map(|it| serde_json::from_slice::<Value>(&it.unwrap()).ok());
        reports.filter(|report| report["unfinished"] == false).count()
    };
    ["shm", "udp"].map(run).into()
}

/// A window on this rank, and every rank's.
fn windows(job: &mut Job, length: usize, heap: bool) -> Result<(Window, Vec<RemoteWindow>)> {
    let window = job.domain().window_with(length, WindowOptions::new().heap(heap))?;
    let all = job.exchange(&window)?;
    Ok((window, all))
}

/// Waits for a word to reach `least`, with no call into the device.
fn compute_until(window: &Window, offset: usize, least: u64) -> Result<()> {
    while window.load::<u64>(offset)? < least {
        thread::yield_now();
    }
    Ok(())
}
