//! `ferrule bench`. Each benchmark is one function that every rank runs, on any device. It counts
//! an operation only once that is complete at its target, and gives no figure unless its data is
//! right.

mod atomics;
mod command;
mod eager;
mod gups;
mod latency;
mod matching;
mod measure;
mod memory;
mod notify;
mod options;
mod pair;
mod pattern;
mod payload;
mod puts;
mod report;
mod stream;
mod threads;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, FromArgMatches};
use ferrule::Job;
use ferrule::model::{Config, Fabric};
use ferrule::variables::{DEVICE, LINK};

use crate::launch;
use command::Benchmark;
pub use command::Command;
pub use gups::Stream as RandomAccessStream;
use options::{Device, Options};
use report::Report;

const DEFAULT_RANKS: usize = 2;

pub fn run(command: Command) -> Result<ExitCode> {
    let command = &command.with_device()?;
    let options = &command.options;
    let is_rank = ["PMI_FD", "PMIX_RANK"].iter().any(|name| env::var_os(name).is_some());
    let ranks = options.ranks.unwrap_or(DEFAULT_RANKS);
    ensure!(
        options.config.is_none() || options.device == Device::Model,
        "--config sets the model's parameters; add --device model"
    );
    let report = match options.device {
        Device::Soft | Device::Vfio(_) if !is_rank => {
            check(command, ranks)?;
            return start_ranks(options, ranks);
        }
        Device::Soft | Device::Vfio(_) => {
            // SAFETY: this process has one thread so far.
            unsafe {
                env::set_var(DEVICE.name(), options.device.name());
                options.link.inspect(|link| env::set_var(LINK.name(), link.name()));
            }
            as_rank(command)?
        }
        Device::Model => {
            ensure!(!is_rank, "the model holds all its ranks; start it with no launcher");
            check(command, ranks)?;
            let config = options.config.as_deref().map(crate::configs::load).transpose()?;
            on_model(&config.unwrap_or_default(), command, ranks)?
        }
    };
    report.map_or(Ok(ExitCode::SUCCESS), |report| crate::print(&report.render(options)))
}

/// Refuses what cannot work, before any memory is taken.
fn check(Command { benchmark, options }: &Command, ranks: usize) -> Result<()> {
    let only_words = || {
        let is_word = options.size.is_none_or(|size| size == 8);
        ensure!(is_word, "this benchmark works on 8-byte words; leave out --size");
        Ok(())
    };
    match *benchmark {
        Benchmark::Gups { table_log2 } => only_words().and(gups::check(options, table_log2, ranks)),
        Benchmark::AtomicRate(_) | Benchmark::AtomicLatency(_) => only_words(),
        Benchmark::PutRate(_) => puts::check_rate(options, ranks),
        Benchmark::PutBandwidth(_) => puts::check_bandwidth(options, ranks),
        Benchmark::Eager(_) => pair::check(ranks).and(eager::check(options, ranks)),
        Benchmark::Broadcast(_) => eager::check(options, ranks),
        Benchmark::Latency(flags) => latency::check(options, flags, ranks),
        Benchmark::MessageRate(_) => payload::check(options.small_size(), ranks),
        Benchmark::Bandwidth(_) => payload::check(options.large_size(), ranks),
        Benchmark::Matching(flags) => only_words().and(matching::check(options, flags, ranks)),
        Benchmark::Notify(_) => only_words().and(pair::check(ranks)),
        Benchmark::Threads(flags) => only_words().and(threads::check(options, flags, ranks)),
    }
}

/// One rank's part. Rank 0 has the report.
fn take_part(job: &mut Job, Command { benchmark, options }: &Command) -> Result<Option<Report>> {
    match *benchmark {
        Benchmark::Gups { table_log2 } => gups::run(job, options, table_log2),
        Benchmark::AtomicRate(timed) => atomics::rate(job, options, timed.seconds),
        Benchmark::AtomicLatency(timed) => atomics::latency(job, options, timed.seconds),
        Benchmark::PutRate(timed) => puts::rate(job, options, timed.seconds),
        Benchmark::PutBandwidth(timed) => puts::bandwidth(job, options, timed.seconds),
        Benchmark::Eager(flags) => eager::ping_pong(job, options, flags),
        Benchmark::Broadcast(flags) => eager::broadcast(job, options, flags),
        Benchmark::Latency(flags) => latency::run(job, options, flags),
        Benchmark::MessageRate(timed) => stream::rate(job, options, timed.seconds),
        Benchmark::Bandwidth(timed) => stream::bandwidth(job, options, timed.seconds),
        Benchmark::Matching(flags) => matching::run(job, options, flags),
        Benchmark::Notify(flags) => notify::run(job, options, flags),
        Benchmark::Threads(flags) => threads::run(job, options, flags),
    }
}

fn start_ranks(options: &Options, ranks: usize) -> Result<ExitCode> {
    launch::run(&launch::Job {
        link: options.link,
        no_bind: options.no_bind,
        device: Some(options.device),
        ..launch::Job::of_this_command(ranks)?
    })
}

fn as_rank(command: &Command) -> Result<Option<Report>> {
    let mut job = Job::join()?;
    let (rank, ranks) = (job.rank(), job.ranks() as usize);
    ensure!(
        command.options.ranks.is_none_or(|asked| asked == ranks),
        "the launcher started {ranks} ranks; leave out --ranks"
    );
    check(command, ranks)?;
    // Nobody takes memory while another rank is still checking how much is free.
    job.barrier()?;
    take_part(&mut job, command).with_context(|| format!("rank {rank}"))
}

/// The figure that `ferrule bench ARGUMENTS` gives on this model.
pub fn modelled(config: &Config, arguments: &str) -> Result<f64> {
    let line = format!("bench {arguments} --device model --link shm");
    let parser = Command::augment_args(clap::Command::new("bench"));
    let command =
        Command::from_arg_matches(&parser.try_get_matches_from(line.split_whitespace())?)?
            .with_device()?;
    let report = on_model(config, &command, command.options.ranks.unwrap_or(DEFAULT_RANKS))?;
    Ok(report.context("rank 0 has no figure")?.value)
}

fn on_model(config: &Config, command: &Command, ranks: usize) -> Result<Option<Report>> {
    let fabric = Fabric::new(config, ranks as u32)?;
    let mut outcomes = fabric.run(|mut job| take_part(&mut job, command))?;
    // One rank's failure makes the others lose it, so look past those for the cause.
    outcomes.sort_by_key(|outcome| match outcome.as_ref().map_err(|error| error.downcast_ref()) {
        Err(Some(ferrule::Error::RankLost { .. })) => 1,
        Err(_) => 0,
        Ok(_) => 2,
    });
    outcomes.swap_remove(0)
}
