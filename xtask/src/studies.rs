//! Tasks around `ferrule study`. Their figures are modelled, and the same on every machine.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use indicatif::ProgressIterator;

use crate::provider::COMMAND;
use crate::tools::{self, command};

const HOSTS: [&str; 2] = ["infiniband-2009", "today"];
const SIZES_KIB: [u64; 7] = [1, 2, 4, 8, 16, 32, 64];
/// The most that buffers which are never reused may lose, in percent.
const LOSS_LIMIT: f64 = 2.0;

/// The folder of a release build.
struct Built(PathBuf);

impl Built {
    fn new(targets: &str) -> Result<Self> {
        tools::build(targets, false).map(Self)
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = command("env");
        command.arg(self.0.join(program)).args(arguments.split_whitespace());
        command
    }
}

/// Writes the plots and CSV files of docs/studies.md.
pub fn redraw() -> Result<()> {
    let built = Built::new(COMMAND)?;
    tools::run(&mut built.command("ferrule", "study --out docs/studies"))
}

/// Prints the tables of docs/eager.md: the `reuse` study's, and the halo example's.
pub fn eager() -> Result<()> {
    let built = Built::new(&format!("{COMMAND} -p ferrule --bin ferrule --example halo"))?;
    let out = built.0.with_file_name("studies");
    tools::run(built.command("ferrule", "study reuse --out").arg(&out))?;

    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(["KiB", HOSTS[0], HOSTS[1]]);
    for kib in SIZES_KIB.into_iter().progress() {
        let [old, new] = HOSTS.map(|host| halo_step(&built, kib, host));
        table.add_row([kib.to_string(), old?, new?]);
    }
    println!("\nA step of the halo example on 4 ranks, in the same way\n\n{table}\n");
    println!("Published for InfiniBand in 2009: up to 14% for latency, and 19% for broadcast.");

    let rows = fs::read_to_string(out.join("reuse.csv"))?;
    let fresh: Vec<_> = rows.lines().filter(|row| row.contains("no reuse")).collect();
    ensure!(!fresh.is_empty(), "reuse.csv has no rows for buffers that are never reused");
    for row in fresh {
        let gain: f64 = row.rsplit(',').next().context("an empty row")?.parse()?;
        ensure!(-gain < LOSS_LIMIT, "buffers that are never reused lose too much: {row}");
    }
    Ok(())
}

fn halo_step(built: &Built, kib: u64, host: &str) -> Result<String> {
    let said = tools::read(&mut built.command("examples/halo", &format!("{} {host}", kib << 10)))?;
    let times: Vec<f64> = said.split_whitespace().flat_map(str::parse).collect();
    let [copied, direct] = times.try_into().ok().with_context(|| format!("halo said: {said}"))?;
    Ok(format!("{copied:.2} to {direct:.2} ({:+.1}%)", 100.0 * (copied - direct) / copied))
}
