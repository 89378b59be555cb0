//! `cargo xtask fuzz` and `cargo xtask simulate`: the searches that are too long for every commit.

use anyhow::Result;
use clap::builder::PossibleValuesParser;

use crate::suites::NIGHTLY;
use crate::tools::{self, command};

const TARGETS: [&str; 3] = ["datagram", "frame", "descriptor"];

#[derive(clap::Args)]
pub struct Fuzzing {
    /// All of them, if none is named.
    #[arg(value_name = "TARGET", value_parser = PossibleValuesParser::new(TARGETS))]
    targets: Vec<String>,
    /// How long each target runs.
    #[arg(long, default_value_t = 1800, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    seconds: u32,
}

#[derive(clap::Args)]
pub struct Simulation {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    first: u32,
    /// How many seeds to run.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
}

pub fn fuzz(Fuzzing { targets, seconds }: &Fuzzing) -> Result<()> {
    // Installing always needs the network, so look first.
    if tools::read(&mut command(&format!("rustup run {NIGHTLY} cargo fuzz --version"))).is_err() {
        let options = "--profile minimal --no-self-update";
        tools::run(&mut command(&format!("rustup toolchain install {NIGHTLY} {options}")))?;
        tools::run(&mut command("cargo install cargo-fuzz --locked"))?;
    }
    let is_chosen = |target: &&str| targets.is_empty() || targets.iter().any(|name| name == target);
    TARGETS.into_iter().filter(is_chosen).try_for_each(|target| {
        // The firmware has no unsafe code, and the model checks each DMA, so a sanitizer only slows it.
        tools::run(&mut command(&format!(
            "rustup run {NIGHTLY} cargo fuzz run --fuzz-dir tests/fuzz --sanitizer none {target} \
             -- -max_total_time={seconds} -timeout=20"
        )))
    })
}

pub fn simulate(&Simulation { first, seeds }: &Simulation) -> Result<()> {
    // On real sockets a seed takes about a hundred times as long.
    const STREAMS: &str = "simulation::streams";
    let range = |seeds| format!("{first}..{}", u64::from(first) + u64::from(seeds));
    let test = "cargo test --workspace --test network -- --include-ignored --nocapture";
    tools::run(command(test).args(["--skip", STREAMS]).env("FERRULE_SEEDS", range(seeds)))?;
    tools::run(command(test).arg(STREAMS).env("FERRULE_SEEDS", range(seeds.div_ceil(100))))
}
