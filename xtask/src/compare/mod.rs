//! `cargo xtask compare`. A machine's speed drifts, so each run of Ferrule is paired with a run of
//! the peer just before it, and a row is judged by the median of the pairs' ratios.

mod peers;
mod rows;
mod tcp;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::Value;

use crate::tools::{self, Workspace, command};
use peers::Peer;
use rows::{ROWS, Row, Target};

#[derive(clap::Args)]
pub struct Options {
    /// All of them, if none is named.
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Pairs of runs for each row, from 1 to 1000.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=1000))]
    rounds: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let is_chosen = |row: &&Row| options.rows.is_empty() || options.rows.contains(&row.name.into());
    let rows: Vec<_> = ROWS.iter().filter(is_chosen).collect();
    tools::install(rows.iter().flat_map(|row| row.peer.programs()).copied())?;
    tools::run(&mut command("cargo build --release --package ferrule-cli"))?;
    let ferrule = Workspace::load()?.target_directory()?.join("release/ferrule");
    let cpus = keep_to_two_cpus()?;

    // Memory use does not drift as speed does.
    let rounds = |row: &Row| if let Peer::BudgetMib(_) = row.peer { 1 } else { options.rounds };
    let progress = ProgressBar::new(rows.iter().map(|row| rounds(row)).sum())
        .with_style(ProgressStyle::with_template("{msg:20} {wide_bar} {pos}/{len} pairs")?);
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header([
        "Row", "Path", "Ferrule", "Peer", "Unit", "Peer is", "Ratio", "Range", "Target", "Result",
    ]);
    for row in rows {
        progress.set_message(row.name);
        let pair = |_| {
            let peer = row.peer.measure(cpus)?;
            let ferrule = measure_ferrule(&ferrule, row)?;
            progress.inc(1);
            Ok(Pair { ferrule, peer })
        };
        let pairs: Result<Vec<_>> = (0..rounds(row)).map(pair).collect();
        table.add_row(summarise(row, &pairs.with_context(|| format!("row {}", row.name))?));
    }
    progress.finish_and_clear();
    println!("{table}");
    println!(
        "\nTwo ranks, on shared memory but for the udp rows; medians of {} alternating runs.",
        options.rounds
    );
    Ok(())
}

/// Confines what we start to the two CPUs that UCX is pinned to.
fn keep_to_two_cpus() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let mut allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (Some(first), Some(second)) = (allowed.next(), allowed.next()) else {
        bail!("the comparison needs two CPUs, and only one is allowed here");
    };
    let mut two = CpuSet::new();
    two.set(first);
    two.set(second);
    sched_setaffinity(None, &two)?;
    Ok([first, second])
}

fn measure_ferrule(ferrule: &Path, row: &Row) -> Result<f64> {
    let arguments = format!("bench {} --device soft --ranks 2 --json", row.bench);
    let mut bench = Command::new(ferrule);
    bench.args(arguments.split_whitespace()).env("FERRULE_MTU", row.mtu.to_string());
    let printed = tools::read(&mut bench)?;
    let report: Value = serde_json::from_str(&printed)?;
    ensure!(report["verified"] == true, "the run was not verified: {report}");
    ensure!(report["path"] == row.path, "the run did not use a {}: {report}", row.path);
    report[row.key].as_f64().with_context(|| format!("no `{}` in {report}", row.key))
}

struct Pair {
    ferrule: f64,
    peer: f64,
}

fn summarise(row: &Row, pairs: &[Pair]) -> [String; 10] {
    let sorted = |figure: fn(&Pair) -> f64| {
        let mut figures: Vec<_> = pairs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let median = |sorted: &[f64]| sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
    let ratios = sorted(|pair| pair.ferrule / pair.peer);
    let ratio = median(&ratios);
    let (target, met) = match row.target {
        Target::AtLeast(floor) => (format!("≥ {floor}"), ratio >= floor),
        Target::AtMost(ceiling) => (format!("≤ {ceiling}"), ratio <= ceiling),
    };
    [
        row.name.into(),
        row.path.into(),
        format!("{:.4}", median(&sorted(|pair| pair.ferrule))),
        format!("{:.4}", median(&sorted(|pair| pair.peer))),
        row.peer.unit().into(),
        row.peer.name(),
        format!("{ratio:.2}"),
        format!("{:.2}–{:.2}", ratios[0], ratios[ratios.len() - 1]),
        target,
        if met { "met" } else { "short" }.into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_judged_by_the_median_of_its_ratios() {
        // The ratio of the medians would be 2.
        let pairs =
            [(1.0, 2.0), (4.0, 8.0), (9.0, 1.0)].map(|(ferrule, peer)| Pair { ferrule, peer });
        let judged = |target, pairs| summarise(&Row { target, ..ROWS[0] }, pairs)[6..].join("|");
        assert_eq!(judged(Target::AtLeast(1.0), &pairs), "0.50|0.50–9.00|≥ 1|short");
        assert_eq!(judged(Target::AtMost(1.0), &pairs), "0.50|0.50–9.00|≤ 1|met");
        assert_eq!(judged(Target::AtLeast(1.0), &pairs[1..]), "4.75|0.50–9.00|≥ 1|met");
    }
}
