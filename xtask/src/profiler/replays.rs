//! How well a replay predicts runs over UDP, how fast it is, and what recording costs an application.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

use super::Installed;
use super::calls::{Jobs, MPIRUN};
use super::ratio::{Row, ratio};
use crate::mpi::{Installation, STENCIL};
use crate::{figures, tools};

const LAMMPS: &str = "lmp -log none -screen none -in liquid.lammps";

pub fn measure(installed: &Installed, dev: bool, rounds: u64) -> Result<Vec<Row>> {
    let jobs = Jobs::new(installed, dev)?;
    tools::install([("lmp", "lammps"), ("time", "time")])?;
    jobs.run("mpicc.openmpi -shared -fPIC stopwatch.c -o stopwatch.so")?;
    Installation::open_mpi().compile(STENCIL, &installed.path("stencil"))?;
    let seconds = |line: &str, folder: &str| -> Result<f64> {
        _ = fs::remove_dir_all(installed.path("job"));
        let mut command = jobs.command(line);
        command.env("LD_PRELOAD", "./stopwatch.so").env("FERRULE_PROFILE", folder);
        let printed = tools::read(&mut command)?;
        let time = printed.lines().find_map(|line| line.strip_prefix("seconds "));
        Ok(time.with_context(|| format!("`{line}` has printed no time"))?.parse()?)
    };

    let mut rows = Vec::new();
    for (name, launcher, program) in [
        ("LAMMPS", MPIRUN, LAMMPS),
        ("the stencil, by messages", MPIRUN, "./stencil messages 128 8 20000"),
        ("the stencil, by fences", MPIRUN, "./stencil fence 128 8 20000"),
        ("the stencil, by notified puts", MPIRUN, "./stencil native 128 8 20000"),
        ("the OpenSHMEM histogram", "./ferrule run", "./bins 10000000"),
    ] {
        let (ratio, words) = ratio(rounds, || {
            fs::write(installed.path("udp.toml"), jobs.run("./ferrule fit --link udp")?)?;
            let measured = seconds(&format!("{launcher} -n 2 --link udp {program}"), "")?;
            seconds(&format!("{launcher} -n 2 {program}"), "job")?;
            Ok([figures::figure(&jobs.replay("--config udp.toml")?, "seconds")?, measured])
        })?;
        let what = format!("{name}: predicted over measured seconds");
        rows.push((what, words, "0.75 to 1.25", (0.75..=1.25).contains(&ratio)));
    }

    let lammps = format!("{MPIRUN} -n 2 {LAMMPS}");
    let (slowed, words) = ratio(rounds, || Ok([seconds(&lammps, "job")?, seconds(&lammps, "")?]))?;
    rows.push(("LAMMPS while recording, seconds".into(), words, "< 1.15", slowed < 1.15));

    let mut peaks = Vec::new();
    for steps in [50_000, 500_000] {
        jobs.profile(&format!("{MPIRUN} -n 2 ./stencil messages 128 1 {steps}"))?;
        let start = Instant::now();
        let report = jobs.run("time -f %M -o peak ./ferrule replay job --json")?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let messages = figures::figure(&report["runs"][0], "messages")?;
        let rate = messages / start.elapsed().as_secs_f64() / 1e3;
        rows.push((
            format!("replay of {messages} messages"),
            format!("{rate:.0} k/s"),
            "≥ 200",
            rate >= 200.0,
        ));
        peaks.push(fs::read_to_string(installed.path("peak"))?.trim().parse::<f64>()? / 1024.0);
    }
    let found = format!("{:.1} and {:.1} MiB", peaks[0], peaks[1]);
    rows.push(("their memory".into(), found, "the same", peaks[1] <= 1.1 * peaks[0]));
    Ok(rows)
}
