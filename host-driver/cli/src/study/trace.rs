//! The smallest cache that serves a recorded trace nearly as well as any.
//!
//! Beside the NIC's own associativity it tries a fully associative cache, whose hit rate the trace's
//! reuse distances predict.

use anyhow::Result;
use ferrule::model::{Config, Replacement};
use ferrule_profile::ReuseDistances;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::atomics::{self, RATE, SIZE};
use super::design::Design;
use super::findings::{findings, near_best, rounded};
use super::lab::{Lab, pairs};
use super::plot::Figure;
use super::recorded::Recorded;
use super::scale::Spacing;

const SMALLEST_CACHE_BYTES: u32 = 64;
/// A cache that hits less often is quick only since it puts off its writes until the run is over.
const LEAST_HIT_PERCENT: f64 = 5.0;

/// The percentage of `words` that hit in a fully associative LRU cache of each of `sizes`.
fn predict(words: &[u32], line_bytes: u32, sizes: &[u32]) -> Vec<f64> {
    let mut counter = ReuseDistances::default();
    let distances: Vec<_> =
        words.iter().filter_map(|word| counter.touch(word / (line_bytes / 8))).collect();
    let hits = |lines: u32| distances.iter().filter(|&&distance| distance < lines.into()).count();
    let percent = |size| rounded(100.0 * hits(size / line_bytes) as f64 / words.len() as f64);
    sizes.iter().map(percent).collect()
}

fn fully_associative(config: &Config) -> Design {
    let (ways, replacement) = (Config::FULLY_ASSOCIATIVE, Replacement::LeastRecentlyUsed);
    Design { ways, replacement, ..Design::of(config) }
}

#[derive(Serialize)]
struct Row<'a> {
    config: &'a str,
    cache_bytes: u32,
    modelled_mops: f64,
    hit_percent: f64,
    fully_associative_modelled_mops: f64,
    fully_associative_hit_percent: f64,
    predicted_hit_percent: f64,
}

pub fn run(lab: &Lab, recorded: &Recorded) -> Result<String> {
    let (nics, workload) = (lab.nics(&["pcie3"])?, &recorded.workload);
    let powers = SMALLEST_CACHE_BYTES.ilog2()..=recorded.largest_cache_bytes.ilog2();
    let sizes = powers.step_by(lab.unless_quick(1, 2)).map(|power| 1 << power);
    let sizes: Vec<u32> = [0].into_iter().chain(sizes).collect();
    let predictions: Vec<_> = nics
        .iter()
        .map(|nic| predict(&workload.words, nic.config.cache.line_bytes, &sizes))
        .collect();

    let points = pairs(nics.iter().zip(&predictions), sizes.iter().enumerate());
    let rows = lab.sweep(&points, |&((nic, predicted), (index, &cache_bytes))| {
        let replay = |design: Design| {
            atomics::run(&design.applied(&nic.config, cache_bytes), design.policy, workload)
        };
        let (own, full) =
            (replay(Design::of(&nic.config))?, replay(fully_associative(&nic.config))?);
        Ok(Row {
            config: &nic.name,
            cache_bytes,
            modelled_mops: own.mops,
            hit_percent: own.hit_percent,
            fully_associative_modelled_mops: full.mops,
            fully_associative_hit_percent: full.hit_percent,
            predicted_hit_percent: predicted[index],
        })
    })?;
    lab.save_rows("trace", &rows)?;

    let mut rates = Figure::new("Atomic rate of the recorded trace", SIZE, RATE);
    let mut hits = Figure::new("Hit rate of the recorded trace", SIZE, ("percent", Spacing::Even));
    for row in &rows {
        let &Row { config, cache_bytes, .. } = row;
        rates.add(config, "its own ways", cache_bytes, row.modelled_mops);
        rates.add(config, "fully associative", cache_bytes, row.fully_associative_modelled_mops);
        hits.add(config, "its own ways", cache_bytes, row.hit_percent);
        hits.add(config, "fully associative", cache_bytes, row.fully_associative_hit_percent);
        hits.add(config, "predicted by reuse distances", cache_bytes, row.predicted_hit_percent);
    }
    let mut summary = Vec::new();
    for rows in rows.chunks(sizes.len()) {
        let helps = |row: &Row| row.cache_bytes == 0 || row.hit_percent >= LEAST_HIT_PERCENT;
        let (best, enough) =
            near_best(rows, |row| if helps(row) { row.modelled_mops } else { 0.0 });
        let size = match enough.cache_bytes {
            0 => "none: no cache helps".into(),
            bytes => HumanBytes(bytes.into()).to_string(),
        };
        rates.mark(enough.config, enough.cache_bytes.into(), size.clone());
        let errors =
            rows.iter().map(|row| row.fully_associative_hit_percent - row.predicted_hit_percent);
        let worst = format!("{:.2} points", errors.map(f64::abs).fold(0.0, f64::max));
        summary.push([
            enough.config.into(),
            size,
            enough.modelled_mops.to_string(),
            best.to_string(),
            worst,
        ]);
    }
    lab.save_figure("trace-rate", &rates)?;
    lab.save_figure("trace-hits", &hits)?;

    let line = format!(
        "modelled, for {} atomics on {} lines of rank {}, on a write-back window",
        HumanCount(workload.words.len() as u64),
        HumanCount(recorded.lines),
        recorded.target
    );
    let header =
        ["NIC", "Smallest cache within 5%", "Its Mop/s", "Best", "Predicted hits are off by"];
    Ok(findings(&line, header, summary))
}
