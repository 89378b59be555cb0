//! `threads`: rank 0's tasks each add one to a word of another rank, and wait for the old value.

mod adders;
mod executor;
mod idle;
mod locked;
mod scaling;

use anyhow::{Result, ensure};
use ferrule::{Job, Pending, Remote, RemoteWindow, SharedOptions, limits};
use serde_json::json;

use self::adders::{Adders, Tally};
use self::locked::Locked;
use super::measure::measure;
use super::options::{Device, Timed};
use super::report::Details;
use super::{Options, Report, memory, pair};

const MAX_TASKS: i64 = 1 << 21;
const MAX_OS_THREADS: u32 = 10_000;
/// Processors fetch cache lines in pairs.
const LINE_BYTES: usize = 128;

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    timed: Timed,
    /// How many tasks, which all run on one thread.
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=MAX_TASKS))]
    tasks: u32,
    /// Make each task a thread of the operating system instead, which blocks.
    #[arg(long)]
    os_threads: bool,
    /// Give each task a cache line of its own to add to, instead of one word on each rank for all.
    #[arg(long, conflicts_with = "idle")]
    own_lines: bool,
    /// Let each task post and ring for itself, on one locked queue.
    #[arg(long)]
    mutex: bool,
    /// Let the tasks wait for messages that do not come, and report the CPU time in percent.
    #[arg(long, conflicts_with_all = ["os_threads", "mutex"])]
    idle: bool,
    /// The most endpoints [default: one for each CPU]. The model tries 1, 2, 4 and so on up to
    /// this [default: 16].
    #[arg(long, value_name = "N", conflicts_with = "mutex", value_parser = clap::value_parser!(u32).range(1..=limits::ENDPOINTS as i64))]
    endpoints: Option<u32>,
    /// A modelled core's time for each operation [default: measured on this machine].
    #[arg(long, value_name = "NS", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    cost_ns: Option<u64>,
}

impl Flags {
    fn queue_options(&self) -> SharedOptions {
        let options = SharedOptions::new();
        self.endpoints.map_or(options, |most| options.endpoints(most as usize))
    }
}

pub fn check(options: &Options, flags: Flags, ranks: usize) -> Result<()> {
    let is_modelled = options.device == Device::Model;
    ensure!(
        !is_modelled || !(flags.os_threads || flags.mutex || flags.idle),
        "the model has no time for --os-threads, --mutex or --idle to take; use --device soft"
    );
    ensure!(
        is_modelled || flags.cost_ns.is_none(),
        "--cost-ns is for the model; add --device model"
    );
    ensure!(
        !flags.os_threads || flags.tasks <= MAX_OS_THREADS,
        "--os-threads starts at most {MAX_OS_THREADS} threads; use fewer --tasks"
    );
    if flags.idle {
        pair::check(ranks)?;
    }
    memory::ensure_available(2048 * u64::from(flags.tasks), "--tasks")
}

pub fn run(job: &mut Job, options: &Options, flags: Flags) -> Result<Option<Report>> {
    if flags.idle {
        return idle::run(job, flags);
    }
    let lines = if flags.own_lines { flags.tasks as usize } else { 1 };
    let offsets = || (0..lines).map(|line| line * LINE_BYTES);
    let window = job.domain().window_with(lines * LINE_BYTES, options.window())?;
    let mut targets = job.exchange(&window)?;
    targets.drain(..usize::from(job.ranks() > 1));
    let word = |(offset, target): (usize, &RemoteWindow)| target.at(offset as u64);
    let offsets_for_all = offsets().cycle().take(lines.max(targets.len()));
    let words: Vec<Remote> = offsets_for_all.zip(targets.iter().cycle()).map(word).collect();
    let (domain, is_initiator) = (job.domain().clone(), job.rank() == 0);
    let adders = Adders { tasks: flags.tasks, words: &words, time: flags.timed.seconds };

    let mut outcome = None;
    let touched = if is_initiator { &targets[..] } else { &[] };
    let measurement = measure(job, &mut domain.queue()?, touched, |_| {
        if !is_initiator {
            return Ok(0);
        }
        let (tally, ..) = outcome.insert(match options.device {
            Device::Model => scaling::run(&domain, &adders, flags)?,
            _ => on_this_host(&domain, &adders, flags)?,
        });
        Ok(tally.adds)
    })?;

    let acquired = window.acquire()?;
    let counts = offsets().map(|offset| acquired.load::<u64>(offset));
    let counts = job.all_gather(&counts.collect::<Result<Vec<_>, _>>()?)?;
    let Some((tally, value, details)) = outcome else { return Ok(None) };
    tally.verify(&counts)?;
    Ok(Some(Report {
        benchmark: "threads",
        value,
        unit: "Mop/s",
        bytes: 8,
        measurement,
        own_operations: 0,
        verified: "the counters equal the number of adds, and the fetched values rise and add up"
            .into(),
        details,
    }))
}

fn on_this_host(
    domain: &ferrule::Domain,
    adders: &Adders<'_>,
    flags: Flags,
) -> Result<(Tally, f64, Details)> {
    let (device, tasks) = (domain.device(), flags.tasks);
    let kind = if flags.os_threads { "threads" } else { "tasks on one thread" };
    let mut details = vec![("tasks", json!(tasks), format!("callers   {tasks} {kind}"))];
    let tally = if flags.mutex {
        let locked = Locked::new(domain, tasks)?;
        details.push(("mutex", json!(true), "queue     one, behind a mutex".into()));
        match flags.os_threads {
            true => adders.on_threads(device, |task, word| locked.add_blocking(task, word))?,
            false => adders.as_tasks(device, &locked)?,
        }
    } else {
        let queue = domain.shared_queue_with(flags.queue_options())?;
        let tally = match flags.os_threads {
            true => adders.on_threads(device, |_, word| adders::add(&queue, word).wait())?,
            false => adders.as_tasks(device, &queue)?,
        };
        let endpoints = queue.endpoints();
        details.push((
            "endpoints",
            json!(endpoints),
            format!("queue     shared, with {endpoints} endpoint(s)"),
        ));
        if !flags.os_threads {
            let bytes = tally.grown_bytes / u64::from(tasks) + size_of::<Pending<u64>>() as u64;
            let line = format!("memory    {bytes} bytes for each task, beside the task's own");
            details.push(("bytes_per_task", json!(bytes), line));
        }
        tally
    };
    let wait_us = f64::from(tasks) / tally.mops();
    details.push(("wait_us", json!(wait_us), format!("wait      {wait_us:.3} us for each add")));
    Ok((tally, tally.mops(), details))
}
