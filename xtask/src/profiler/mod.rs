//! The profiler's system test and its speed figures.

mod browser;
mod calls;
mod checks;
mod ratio;
mod replays;
mod speed;
mod threads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::checks::check;
pub use self::speed::{Options, measure};
use crate::provider::COMMAND;
use crate::tools::{self, Workspace, command};

/// An OpenMP program of `tests/profile`, and what is wrong with it.
struct Kernel {
    file: &'static str,
    cure: &'static str,
    profiled_size: &'static str,
    timed_size: &'static str,
}

const KERNELS: [Kernel; 3] = [
    Kernel { file: "histogram.c", cure: "pad", profiled_size: "500000", timed_size: "100000000" },
    Kernel { file: "product.c", cure: "tile", profiled_size: "192", timed_size: "800" },
    Kernel { file: "triples.c", cure: "rebalance", profiled_size: "200", timed_size: "1800" },
];

/// A folder outside the checkout, with a copy of the `ferrule` binary and of the test programs.
struct Installed(TempDir);

impl Installed {
    /// Builds the command with Cargo's profile `dev` or `release`.
    fn new(profile: &str) -> Result<Self> {
        tools::install([("gcc", "gcc"), ("g++", "g++")])?;
        // The command profiles itself, so it needs source lines whatever Cargo's settings are.
        let lines = "--config profile.dev.package.ferrule-cli.debug='line-tables-only'";
        tools::run(&mut command(&format!("cargo build {COMMAND} --profile {profile} {lines}")))?;
        let built = Workspace::load()?.target_directory()?.join(profile.replace("dev", "debug"));
        let installed = Self(tempfile::Builder::new().prefix("a profile").tempdir()?);
        fs::copy(built.join("ferrule"), installed.path("ferrule"))?;
        for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/profile").read_dir()? {
            let entry = entry?;
            fs::copy(entry.path(), installed.0.path().join(entry.file_name()))?;
        }
        Ok(installed)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command to run in the folder, with a time limit.
    fn command(&self, line: &str) -> Command {
        let mut command = command(&format!("timeout --kill-after 5 300 {line}"));
        command.current_dir(self.0.path()).env("OMP_NUM_THREADS", "2");
        command
    }

    fn run(&self, line: &str) -> Result<String> {
        tools::read(&mut self.command(line))
    }

    /// `ferrule profile`, whose JSON [`report`](Self::report) returns afterwards.
    fn profiler(&self, arguments: &str) -> Command {
        _ = fs::remove_file(self.path("report.json"));
        self.command(&format!("./ferrule profile --json report.json {arguments}"))
    }

    fn report(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.path("report.json"))?)?)
    }

    fn profile(&self, arguments: &str) -> Result<Value> {
        tools::read(&mut self.profiler(arguments))?;
        self.report()
    }

    /// The number of the line of `file` that has the comment `mark`.
    fn line_of(&self, file: &str, mark: &str) -> Result<usize> {
        let index =
            fs::read_to_string(self.path(file))?.lines().position(|line| line.contains(mark));
        Ok(index.with_context(|| format!("{file} has no `{mark}`"))? + 1)
    }
}

fn names_the_fault(installed: &Installed, report: &Value, cure: &str, file: &str) -> Result<()> {
    let (best, line) = (&report["suggestions"][0], installed.line_of(file, "The fault.")?);
    let is_in_file = best["file"].as_str().is_some_and(|path| path.ends_with(file));
    ensure!(
        best["cure"] == cure
            && is_in_file
            && best["line"] == line
            && report["warnings"] == json!([]),
        "expected {cure} at {file}:{line}, not {:#} with warnings {}",
        report["suggestions"],
        report["warnings"]
    );
    eprintln!("{file}:{line}: {cure}: {}", best["evidence"].as_str().unwrap_or_default());
    Ok(())
}
