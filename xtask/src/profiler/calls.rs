//! MPI and OpenSHMEM programs: their calls, their cures and their replays.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Installed;
use crate::mpi::{self, OPEN_MPI_PROGRAMS};
use crate::tools;

pub const MPIRUN: &str = "./ferrule mpirun --mpirun mpirun.openmpi";

/// An installed command with the libraries that its jobs load.
pub struct Jobs<'a> {
    pub installed: &'a Installed,
    provider: PathBuf,
}

impl<'a> Jobs<'a> {
    pub fn new(installed: &'a Installed, dev: bool) -> Result<Self> {
        tools::install(OPEN_MPI_PROGRAMS.iter().copied())?;
        let jobs = Self { installed, provider: crate::provider::build(dev)? };
        jobs.run("./ferrule oshcc -O2 -g -Wall -Wextra -Werror bins.c -o bins")?;
        Ok(jobs)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.installed.command(line);
        mpi::set_environment(&mut command, &self.provider);
        command
    }

    pub fn run(&self, line: &str) -> Result<String> {
        tools::read(&mut self.command(line))
    }

    /// Its report. The folder `job` keeps its traces.
    pub fn profile(&self, program: &str) -> Result<Value> {
        _ = fs::remove_dir_all(self.installed.path("job"));
        self.run(&format!("./ferrule profile --json report.json --keep job -- {program}"))?;
        self.installed.report()
    }

    pub fn replay(&self, options: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("./ferrule replay job --json {options}"))?)?)
    }

    /// What 1 ms more of latency adds to the job, in milliseconds.
    fn trips(&self) -> Result<f64> {
        let runs = &self.replay("--sweep link.latency_ns=1e8,1.01e8")?["runs"];
        let seconds = |run: usize| runs[run]["seconds"].as_f64().context("a replay has no time");
        Ok((seconds(1)? - seconds(0)?) * 1e3)
    }

    /// Checks that the report has `cure` at the line of `file` with `mark`.
    fn has_cure(&self, report: &Value, cure: &str, file: &str, mark: &str) -> Result<()> {
        let line = self.installed.line_of(file, mark)?;
        ensure!(
            suggestions(report).any(|it| it["cure"] == cure && it["line"] == line),
            "expected {cure} at {file}:{line}, not {:#}",
            report["suggestions"]
        );
        Ok(())
    }
}

fn suggestions(report: &Value) -> impl Iterator<Item = &Value> {
    report["suggestions"].as_array().into_iter().flatten()
}

/// The row of `name`, which must have so many calls of so many bytes.
fn call<'a>(report: &'a Value, name: &str, count: u64, bytes: u64) -> Result<&'a Value> {
    let rows = &report["calls"]["rows"];
    let is_it =
        |row: &&Value| row["name"] == name && row["count"] == count && row["bytes"] == bytes;
    let found = rows.as_array().into_iter().flatten().find(is_it);
    found.with_context(|| format!("no {count} of {name} with {bytes} bytes are in {rows:#}"))
}

pub fn check(jobs: &Jobs<'_>) -> Result<()> {
    mpi(jobs)?;
    openshmem(jobs)
}

fn mpi(jobs: &Jobs<'_>) -> Result<()> {
    jobs.run("mpicc.openmpi -O2 -g -Wall -Wextra -Werror calls.c -o calls")?;
    let profile = |habit| jobs.profile(&format!("{MPIRUN} -n 4 ./calls {habit}"));
    let has_none = |report: &Value, cures: &[&str]| {
        let wrong = suggestions(report).find(|it| cures.iter().any(|cure| it["cure"] == *cure));
        wrong.map_or(Ok(()), |wrong| Err(anyhow::anyhow!("this is no cure here: {wrong:#}")))
    };

    let report = profile("cells")?;
    jobs.has_cure(&report, "combine", "calls.c", "Cell by cell.")?;
    call(&report, "MPI_Sendrecv_replace", 6000, 48_000)?;
    let trips = jobs.trips()?;
    ensure!((1499.0..1520.0).contains(&trips), "1,500 shifts take {trips} trips");

    // A tool of the program's own keeps its place.
    jobs.run("mpicc.openmpi -O2 -g calls.c stopwatch.c -o with-tool")?;
    let said = jobs.run(&format!("./ferrule profile -- {MPIRUN} -n 2 ./with-tool cells"))?;
    ensure!(
        said.contains("seconds ") && said.contains("MPI_Sendrecv_replace at calls.c"),
        "{said}"
    );

    let report = profile("token")?;
    has_none(&report, &["combine"])?;
    let line = jobs.installed.line_of("calls.c", "The token.")?;
    ensure!(call(&report, "MPI_Send", 6000, 48_000)?["line"] == line, "{report:#}");

    let report = profile("straggler")?;
    jobs.has_cure(&report, "rebalance", "calls.c", "The meeting.")?;
    let late = &call(&report, "MPI_Allreduce", 24, 192)?["waited_for"][0];
    ensure!(
        late["rank"] == 2 && late["seconds"].as_f64() > Some(1.0),
        "three wait for rank 2, not {late}"
    );

    let report = profile("collectives")?;
    has_none(&report, &["combine", "place", "cache", "notify"])?;
    ensure!(!report["suggestions"].to_string().contains("data over the ranks"), "{report:#}");
    for (name, bytes) in [("MPI_Bcast", 160 * 5600), ("MPI_Alltoall", 160 * 1600)] {
        call(&report, name, 160, bytes)?;
    }

    let report = profile("windows")?;
    has_none(&report, &["cache", "notify", "combine"])?;
    call(&report, "MPI_Fetch_and_op", 2000, 16_000)?;
    let trips = jobs.trips()?;
    ensure!((1000.0..1100.0).contains(&trips), "500 fetches and their epochs take {trips} trips");
    let said = jobs.run("./ferrule study trace --quick --trace job")?;
    ensure!(said.contains("no cache helps"), "each line is used once, and yet: {said}");
    Ok(())
}

fn openshmem(jobs: &Jobs<'_>) -> Result<()> {
    let report = jobs.profile("./ferrule run -n 3 ./bins 50000 flag")?;
    call(&report, "shmem_long_atomic_add", 150_000, 1_200_000)?;
    jobs.has_cure(&report, "rebalance", "bins.c", "The flag.")?;
    let seconds = jobs.replay("")?["runs"][0]["by_rank"][1]["waiting_seconds"].as_f64();
    ensure!(seconds > Some(0.3), "PE 1 waits for the flag for {seconds:?} s");

    let report = jobs.profile("./ferrule run -n 2 ./bins 100 read")?;
    jobs.has_cure(&report, "combine", "bins.c", "Bin by bin.")?;
    let trips = jobs.trips()?;
    ensure!((119_999.0..120_200.0).contains(&trips), "60,000 gets take {trips} trips");
    Ok(())
}
