//! `cargo xtask compare`. A machine's speed drifts, so each run of Ferrule is paired with a run of
//! the peer just before it, and a row is judged by the median of the pairs' ratios.

mod hpcc;
mod mpi;
mod mpi_runs;
mod peers;
mod pingpong;
mod placement;
mod rows;
mod server;
mod shmem;
mod sweep;
mod tcp;
mod threads;
mod ucx;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::Value;

use crate::figures::{figure, median, middle_pair, spread, table, verified_report};
use crate::mpi::Built;
use crate::tools;
use placement::Placement;
use rows::{Row, Target};

/// What goes before each command of a peer.
const TIME_LIMIT: &str = "timeout --foreground --kill-after 5 300";

#[derive(clap::Args)]
pub struct Options {
    /// All of them, if none is named.
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(rows::all().map(|row| row.name).chain([sweep::NAME, shmem::NAME])))]
    rows: Vec<String>,
    /// Pairs of runs for each row, from 1 to 1000.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=1000))]
    rounds: u64,
    #[command(flatten)]
    sweep: sweep::Options,
}

pub fn run(options: &Options) -> Result<()> {
    let is_chosen = |name: &str| options.rows.is_empty() || options.rows.contains(&name.into());
    let rows: Vec<_> = rows::all().filter(|row| is_chosen(row.name)).collect();
    if !rows.is_empty() {
        compare(&rows, options)?;
    }
    if is_chosen(sweep::NAME) {
        let built = Built::new(false)?;
        keep_to_two_cpus()?;
        sweep::run(&options.sweep, options.rounds, &built)?;
    }
    if is_chosen(shmem::NAME) {
        let built = Built::new(false)?;
        keep_to_two_cpus()?;
        shmem::run(options.rounds, &built)?;
    }
    Ok(())
}

fn compare(rows: &[&Row], options: &Options) -> Result<()> {
    tools::install(rows.iter().flat_map(|row| row.peer.programs()).copied())?;
    let ferrule = Ferrule(tools::build(crate::provider::COMMAND, false)?.join("ferrule"));
    let cpus = keep_to_two_cpus()?;

    let rounds = |row: &Row| if row.drifts() { options.rounds } else { 1 };
    let progress = ProgressBar::new(rows.iter().map(|row| rounds(row)).sum())
        .with_style(ProgressStyle::with_template("{msg:26} {wide_bar} {pos}/{len} pairs")?);
    let mut table = table([
        "Row", "Path", "Ferrule", "Peer", "Unit", "Peer is", "Ratio", "Range", "Near", "Far",
        "Target", "Result",
    ]);
    // Neighbours with the same peer share its runs.
    for group in rows.chunk_by(|one, next| one.peer == next.peer) {
        let mut pairs = vec![Vec::new(); group.len()];
        for _ in 0..rounds(group[0]) {
            progress.set_message(group[0].name);
            let before = placement::measure(cpus)?;
            let peer = group[0].peer.measure(cpus, &ferrule);
            let peer = peer.with_context(|| format!("the peer of row {}", group[0].name))?;
            let mut latest = placement::measure(cpus)?;
            let of_peer = (latest == before).then_some(before);
            for (row, pairs) in group.iter().zip(&mut pairs) {
                let ferrule =
                    ferrule.measure(row, cpus).with_context(|| format!("row {}", row.name))?;
                let before = std::mem::replace(&mut latest, placement::measure(cpus)?);
                let placement = of_peer.filter(|&it| it == before && it == latest);
                pairs.push(Pair { ferrule, peer, placement });
                progress.inc(1);
            }
        }
        table.add_rows(group.iter().zip(&pairs).map(|(row, pairs)| summarise(row, pairs)));
    }
    progress.finish_and_clear();
    println!("{table}");
    println!(
        "\nTwo ranks, on shared memory unless a row says udp; of {} alternating runs, the pair with the median ratio.\n\
         Near and Far have the ratio and the number of the pairs whose cores stayed so.",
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

/// The built command.
struct Ferrule(PathBuf);

impl Ferrule {
    fn report(&self, bench: &str, mtu: u32) -> Result<Value> {
        let mut command = Command::new(&self.0);
        command.args(format!("bench {bench} --ranks 2 --json").split_whitespace());
        command.env("FERRULE_DEVICE", "soft").env("FERRULE_MTU", mtu.to_string());
        verified_report(command.env_remove("FERRULE_LINK"))
    }

    fn value(&self, bench: &str) -> Result<f64> {
        figure(&self.report(bench, rows::ETHERNET_MTU)?, "value")
    }

    fn measure(&self, row: &Row, cpus: [usize; 2]) -> Result<f64> {
        if let peers::Peer::PingPong(theirs) = row.peer {
            return theirs.measure_ours(cpus);
        }
        if let peers::Peer::UnderOpenMpi(_) = row.peer {
            return mpi_runs::Run { line: row.bench, path: row.path }.measure();
        }
        let report = self.report(row.bench, row.mtu)?;
        ensure!(report["path"] == row.path, "the run's path was not `{}`: {report}", row.path);
        figure(&report, row.key)
    }
}

#[derive(Clone)]
struct Pair {
    ferrule: f64,
    peer: f64,
    /// None if the cores moved meanwhile.
    placement: Option<Placement>,
}

fn summarise(row: &Row, pairs: &[Pair]) -> [String; 12] {
    let [least, _, most] = spread(pairs.iter().map(|pair| pair.ferrule / pair.peer));
    let (ferrule, peer) = middle_pair(pairs.iter().map(|pair| (pair.ferrule, pair.peer)));
    let ratio = ferrule / peer;
    let decimals = if ratio < 0.1 { 4 } else { 2 };
    let [near, far] = [Placement::Near, Placement::Far].map(|placement| {
        let placed = pairs.iter().filter(|pair| pair.placement == Some(placement));
        let ratios: Vec<_> = placed.map(|pair| pair.ferrule / pair.peer).collect();
        (!ratios.is_empty()).then(|| (median(ratios.iter().copied()), ratios.len()))
    });
    let placed = |it: Option<(f64, usize)>| {
        it.map(|(ratio, count)| format!("{ratio:.decimals$} ({count})")).unwrap_or_default()
    };
    let (target, met) = match row.target {
        Target::AtLeast(floor) => (format!("≥ {floor}"), ratio >= floor),
        Target::AtMost(ceiling) => (format!("≤ {ceiling}"), ratio <= ceiling),
        Target::ByPlacement { near: if_near, far: if_far } => {
            let verdicts = [near.map(|it| it.0 <= if_near), far.map(|it| it.0 <= if_far)];
            let met = verdicts.into_iter().flatten().reduce(|near, far| near && far);
            (format!("≤ {if_near} near, {if_far} far"), met.unwrap_or(ratio <= if_far))
        }
    };
    [
        row.name.into(),
        row.path.into(),
        format!("{ferrule:.4}"),
        format!("{peer:.4}"),
        format!("{}{}", row.peer.unit(), if row.is_modelled() { " (modelled)" } else { "" }),
        row.peer.name(),
        format!("{ratio:.decimals$}"),
        format!("{least:.decimals$}–{most:.decimals$}"),
        placed(near),
        placed(far),
        target,
        if met { "met" } else { "short" }.into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::rows::ROWS;
    use super::*;

    #[test]
    fn a_row_is_judged_by_the_median_of_its_ratios() {
        // The ratio of the medians would be 2.
        let pairs = [(1.0, 2.0), (4.0, 8.0), (9.0, 1.0)].map(|(ferrule, peer)| Pair {
            ferrule,
            peer,
            placement: None,
        });
        let judged = |target, pairs| summarise(&Row { target, ..ROWS[0] }, pairs)[6..].join("|");
        assert_eq!(judged(Target::AtLeast(1.0), &pairs), "0.50|0.50–9.00|||≥ 1|short");
        assert_eq!(judged(Target::AtMost(1.0), &pairs), "0.50|0.50–9.00|||≤ 1|met");
        assert_eq!(judged(Target::AtLeast(1.0), &pairs[1..]), "9.00|0.50–9.00|||≥ 1|met");
        assert_eq!(summarise(&ROWS[0], &pairs)[2..4], ["4.0000", "8.0000"]);
    }

    #[test]
    fn near_and_far_cores_are_judged_apart() {
        let pairs = [(0.9, Some(Placement::Near)), (0.8, Some(Placement::Far)), (5.0, None)]
            .map(|(ferrule, placement)| Pair { ferrule, peer: 1.0, placement });
        let judged = |far| {
            let target = Target::ByPlacement { near: 1.0, far };
            summarise(&Row { target, ..ROWS[0] }, &pairs)[8..].join("|")
        };
        assert_eq!(judged(0.7), "0.90 (1)|0.80 (1)|≤ 1 near, 0.7 far|short");
        assert_eq!(judged(0.8), "0.90 (1)|0.80 (1)|≤ 1 near, 0.8 far|met");
    }
}
