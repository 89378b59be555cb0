//! `cargo xtask profiler`: how fast the analysis is, what recording costs, and what advice gains.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ferrule_trace::{Event, Kind, Site, Source, Writer};

use super::ratio::{Row, ratio};
use super::{Installed, KERNELS};
use crate::{figures, tools};

#[derive(clap::Args)]
pub struct Options {
    /// All of them, if none is named.
    #[arg(ignore_case = true)]
    figures: Vec<Figure>,
    /// Pairs of alternating runs for each ratio, from 1 to 1000.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=1000))]
    rounds: u64,
    /// Measure the development build, which is quicker to make and slower to run.
    #[arg(long)]
    dev: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Figure {
    /// Events per second and peak memory, at 10^7 and 10^8 events of either source.
    Analysis,
    /// `ferrule bench latency` with recording, over the same without.
    Recording,
    /// Each OpenMP kernel's time, over its time after following the best suggestion.
    Cures,
    /// What a replay predicts over what UDP takes, its speed, and what recording costs LAMMPS.
    Replay,
}

pub fn measure(options: &Options) -> Result<()> {
    let installed = Installed::new(if options.dev { "dev" } else { "release" })?;
    let mut table = figures::table(["Figure", "Measured", "Target", "Result"]);
    for figure in
        if options.figures.is_empty() { Figure::value_variants() } else { &options.figures }
    {
        let rows = match figure {
            Figure::Analysis => analysis(&installed),
            Figure::Recording => recording(&installed, options.rounds),
            Figure::Cures => cures(&installed, options.rounds),
            Figure::Replay => super::replays::measure(&installed, options.dev, options.rounds),
        };
        for (what, found, target, is_met) in rows? {
            table.add_row([what.as_str(), &found, target, if is_met { "met" } else { "short" }]);
        }
    }
    println!("{table}");
    Ok(())
}

/// The words that a synthetic trace works on: 8 MiB.
const WORDS: u64 = 1 << 20;

/// Four actors' 8-byte accesses. Half walk the words in order and half are at random. Threads write
/// their own quarter and read the next thread's, and ranks add to a table that they share.
fn write_trace(file: File, source: Source, events: u64) -> Result<()> {
    let (mut writer, mut random) = (Writer::new(file, source)?, fastrand::Rng::with_seed(1));
    for site in 0..2 {
        writer.site(&Site { region: site.to_string(), frames: Vec::new() })?;
    }
    for index in 0..events {
        let (actor, site) = (index / 64 % 4, index % 2);
        let word = if site == 0 { index / 256 * 32 + index % 64 / 2 } else { random.u64(..) };
        let (kind, owner) = match source {
            Source::Threads if index < WORDS * 2 || random.u8(..) < 32 => (Kind::Store, actor),
            Source::Threads => (Kind::Load, (actor + 1) % 4),
            _ => (Kind::Atomic, random.u64(..4)),
        };
        let mut event = Event::new(kind, actor as u32, site as u32);
        (event.address, event.length) = (8 * (owner * WORDS / 4 + word % (WORDS / 4)), 8);
        if source == Source::Nic {
            (event.peer, event.time_ns) = (owner as u32, index);
        }
        writer.event(&event)?;
    }
    Ok(writer.finish().map(drop)?)
}

fn analysis(installed: &Installed) -> Result<Vec<Row>> {
    tools::install([("time", "time")])?;
    let mut rows = Vec::new();
    for (source, name) in [(Source::Threads, "accesses"), (Source::Nic, "operations")] {
        let mut peaks = Vec::new();
        for power in [7, 8] {
            let events = 10_u64.pow(power);
            write_trace(File::create(installed.path("synthetic.trace"))?, source, events)?;
            let start = Instant::now();
            installed.run(
                "time -f %M -o peak ./ferrule profile --json report.json --trace synthetic.trace",
            )?;
            let rate = events as f64 / start.elapsed().as_secs_f64() / 1e6;
            let total = &installed.report()?["analyses"][0]["total"];
            ensure!(
                total["events"] == events && total["reuse_bytes"] != 0,
                "events were lost: {total}"
            );
            rows.push((
                format!("analysis of 10^{power} {name}"),
                format!("{rate:.1} M/s"),
                "≥ 5",
                rate >= 5.0,
            ));
            peaks.push(fs::read_to_string(installed.path("peak"))?.trim().parse::<f64>()? / 1024.0);
        }
        let found = format!("{:.2} ({:.0} and {:.0} MiB)", peaks[1] / peaks[0], peaks[1], peaks[0]);
        rows.push((
            format!("memory for 10^8 {name} over 10^7"),
            found,
            "≤ 1.1",
            peaks[1] <= 1.1 * peaks[0],
        ));
    }
    Ok(rows)
}

fn recording(installed: &Installed, rounds: u64) -> Result<Vec<Row>> {
    let latency = |folder: &str| {
        let mut bench = installed.command("./ferrule bench latency --seconds 0.5 --json");
        let report = figures::verified_report(bench.env("FERRULE_PROFILE", folder))?;
        figures::figure(&report, "value")
    };
    let (ratio, words) = ratio(rounds, || {
        let pair = [latency("traces")?, latency("")?];
        let recorded = &installed.profile("--trace traces")?["analyses"][0]["total"]["events"];
        ensure!(
            recorded.as_f64() > Some(0.4e6 / pair[0]),
            "only {recorded} messages were recorded"
        );
        fs::remove_dir_all(installed.path("traces"))?;
        Ok(pair)
    })?;
    Ok(vec![("latency while recording, µs".into(), words, "< 1.25", ratio < 1.25)])
}

fn cures(installed: &Installed, rounds: u64) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for kernel in KERNELS {
        installed.run(&format!("gcc -O2 -fopenmp {} -o faulty", kernel.file))?;
        installed.run(&format!("gcc -O2 -fopenmp -DCURED {} -o cured", kernel.file))?;
        let run = |name: &str| -> Result<(String, f64)> {
            let mut command = installed.command(&format!("./{name} {}", kernel.timed_size));
            let printed = tools::read(command.env("OMP_PROC_BIND", "true"))?;
            let (checksum, seconds) =
                printed.trim().split_once(' ').context("no time was printed")?;
            Ok((checksum.into(), seconds.parse()?))
        };
        let (ratio, words) = ratio(rounds, || {
            let (faulty, cured) = (run("faulty")?, run("cured")?);
            ensure!(faulty.0 == cured.0, "curing {} changed its result", kernel.file);
            Ok([faulty.1, cured.1])
        })?;
        rows.push((
            format!("{} after `{}`, seconds", kernel.file, kernel.cure),
            words,
            "≥ 1.5",
            ratio >= 1.5,
        ));
    }
    Ok(rows)
}
