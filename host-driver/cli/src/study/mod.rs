//! `ferrule study`. Each study runs the real firmware on the timed model at many points, and verifies
//! the data of every run. All but `speed` write the same files on every machine.

mod atomics;
mod cache;
mod design;
mod eager;
mod findings;
mod lab;
mod matching;
mod misses;
mod notify;
mod pair;
mod plot;
mod recorded;
mod reuse;
mod scale;
mod speed;
mod trace;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::lab::Lab;
pub use self::plot::{COLOURS, FONT};
use self::recorded::Recorded;

#[derive(clap::Args)]
pub struct Options {
    /// If none is named: all but `speed`, and `trace` only with --trace.
    #[arg(value_name = "NAME", ignore_case = true)]
    studies: Vec<Study>,
    /// The folder for the CSV files and the plots. It is made if it is missing.
    #[arg(long, value_name = "DIR", default_value = "studies")]
    out: PathBuf,
    /// A TOML file, or a preset such as pcie5, in place of each study's own. Repeat it for up to 8.
    #[arg(long = "config", value_name = "FILE|PRESET")]
    configs: Vec<PathBuf>,
    /// Measure fewer points, with shorter runs.
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    recorded: recorded::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Study {
    /// Atomic rate against the cache's size, associativity and policies.
    Cache,
    /// Atomic rate against misses in flight, beside Little's law.
    Misses,
    /// Match time and message rate against the depth of the list.
    Matching,
    /// A notified put against put, flush and flag.
    Notify,
    /// The size from which registering a buffer beats copying it.
    Eager,
    /// What the driver gains by pinning buffers that are sent often.
    Reuse,
    /// The smallest cache that gets within 5% of the best rate for --trace.
    Trace,
    /// How many atomics this machine simulates in a second.
    Speed,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        options.recorded.trace.is_some() || !options.studies.contains(&Study::Trace),
        "the trace study needs --trace PATH; record one with `ferrule profile --keep DIR`"
    );
    let recorded = Recorded::load(&options.recorded)?;
    let mut lab = Lab::new(options)?;
    let is_chosen = |&study: &&Study| match &options.studies[..] {
        [] => *study != Study::Speed,
        named => named.contains(study),
    };
    for study in Study::value_variants().iter().filter(is_chosen) {
        let value = study.to_possible_value().expect("no study is hidden");
        let (name, start) = (value.get_name(), Instant::now());
        lab.begin(name);
        let findings = match study {
            Study::Cache => cache::run(&lab, recorded.as_ref()),
            Study::Misses => misses::run(&lab),
            Study::Matching => matching::run(&lab),
            Study::Notify => notify::run(&lab),
            Study::Eager => eager::run(&lab),
            Study::Reuse => reuse::run(&lab),
            Study::Trace => match &recorded {
                Some(recorded) => trace::run(&lab, recorded),
                None => continue,
            },
            Study::Speed => speed::run(&lab),
        };
        let findings = findings.with_context(|| format!("the {name} study"))?;
        crate::print(&format!("\n{name}, in {:.1?}: {findings}", start.elapsed()))?;
    }
    crate::print(&format!("\nThe CSV files and plots are in {}", options.out.display()))
}
