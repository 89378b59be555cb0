//! `cargo xtask hot-paths`: the host's instructions for each operation, against those on record.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::figures::table;
use crate::tools::{self, command};

/// A run of twice this many, less a run of this many, leaves out the set-up.
const OPERATIONS: u64 = 1 << 15;
/// How far a count may rise over its record.
const TOLERANCE: f64 = 1.03;

/// With the tests selected, it shares their optimised build of the driver.
const TARGET: &str = "-p ferrule-tests -p ferrule-hot-paths --bin ferrule-hot-paths";

pub fn run() -> Result<()> {
    tools::install([("valgrind", "valgrind")])?;
    let program = tools::build(TARGET, false)?.join("ferrule-hot-paths");
    let manual = fs::read_to_string(tools::checkout()?.join("docs/costs.md"))?;
    let (mut table, mut risen) = (table(["Path", "Instructions", "On record"]), Vec::new());
    for (path, recorded) in records(&manual)? {
        let [short, long] = [1, 2].map(|times| instructions(&program, path, times * OPERATIONS));
        let each = (long? - short?) / OPERATIONS as f64;
        table.add_row([path.into(), format!("{each:.0}"), recorded.to_string()]);
        risen.extend((each > recorded * TOLERANCE).then_some(path));
    }
    println!("{table}");
    ensure!(risen.is_empty(), "{risen:?} rose; find out why, or correct docs/costs.md");
    Ok(())
}

/// Each path in the manual's table, with the number that ends its row.
fn records(manual: &str) -> Result<Vec<(&str, f64)>> {
    let section = manual.split("\n## ").find(|it| it.starts_with("Instructions on the host"));
    let rows = section.unwrap_or_default().lines().filter_map(|line| line.strip_prefix("| `"));
    let records = rows.map(|row| {
        let count = row.rsplit('|').nth(1)?.trim().replace(',', "").parse().ok()?;
        Some((row.split('`').next()?, count))
    });
    let records = records.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    records.context("docs/costs.md has no sound table of instructions on the host")
}

fn instructions(program: &Path, path: &str, operations: u64) -> Result<f64> {
    let profile = tempfile::NamedTempFile::new()?;
    let mut callgrind = command("valgrind --tool=callgrind");
    callgrind.arg(format!("--callgrind-out-file={}", profile.path().display()));
    tools::read(callgrind.arg(program).args([path, &operations.to_string()]))?;
    let profile = fs::read_to_string(&profile)?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok());
    total.context("callgrind gave no total")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_records_are_those_of_their_own_section() {
        let manual = "# A\n\n## Instructions on the host\n| Path | N |\n|---|---|\n\
                      | `one` | a `word` | 1,250 |\n\n## Next\n| `two` | 3 |\n";
        assert_eq!(super::records(manual).unwrap(), [("one", 1250.0)]);
        assert!(super::records(&manual.replace("1,250", "many")).is_err());
        assert!(super::records(include_str!("../../docs/costs.md")).is_ok());
    }
}
