//! Measured figures: read from `ferrule bench`, summed up and tabulated.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use serde_json::Value;

use crate::tools;

/// Runs `ferrule bench --json`, however it is launched, and returns its report if it was verified.
pub fn verified_report(bench: &mut Command) -> Result<Value> {
    let report: Value = serde_json::from_str(&tools::read(bench)?)?;
    ensure!(report["verified"] == true, "the run was not verified: {report}");
    Ok(report)
}

pub fn figure(report: &Value, key: &str) -> Result<f64> {
    report[key].as_f64().with_context(|| format!("no `{key}` in {report}"))
}

/// The least, the median and the most of one figure or more.
pub fn spread(figures: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [sorted[0], sorted[last / 2].midpoint(sorted[sorted.len() / 2]), sorted[last]]
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    spread(figures)[1]
}

/// The pair with the median ratio, so that a row's two figures give its ratio. Of an even number,
/// the higher of the middle two.
pub fn middle_pair(pairs: impl IntoIterator<Item = (f64, f64)>) -> (f64, f64) {
    let mut sorted = Vec::from_iter(pairs);
    sorted.sort_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    sorted[sorted.len() / 2]
}

/// An empty table, to print as Markdown.
pub fn table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    table
}
