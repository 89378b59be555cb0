//! `ferrule replay`: all ranks of a recorded job, through the firmware on the timed model.
//!
//! | File | Has |
//! |---|---|
//! | `survey`, `windows`, `notes` | a first pass: is the recording whole, what memory does it need, and how did its races end |
//! | `script` | one rank's steps, as what it does next |
//! | `host` | that rank's driver, and where its time goes |
//! | `stage`, `shared` | the fabric, the loop over its ranks, and what they all see |
//! | `report`, `plot` | the results |
//!
//! A rank waits where it took a completion or a notification, saw a counter reach a value, found a
//! message with a probe, flushed a window, or saw a word change. It waits for the same operations
//! as it did then, and polls meanwhile. All of its NICs become one, and each window is private
//! memory with its recorded policy. A doorbell that starts more than receives costs `host.poll_ns`,
//! and data of up to 64 KiB is copied at `host.copy_gbyte_per_s`.

mod host;
mod notes;
mod plot;
mod report;
mod script;
mod shared;
mod stage;
mod survey;
mod windows;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ferrule::model::Config;

use self::report::{Report, Run};
use self::survey::Job;
use crate::{configs, progress};

const MAX_RUNS: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    /// The folder that `ferrule profile --keep` made.
    trace: PathBuf,
    /// A TOML file, or a preset such as pcie5. Repeat it to compare several.
    #[arg(long = "config", value_name = "FILE|PRESET", default_value = "pcie3")]
    configs: Vec<PathBuf>,
    /// Replay each configuration with each of these values of one key, as in link.latency_ns=500,5000.
    #[arg(long, value_name = "KEY=VALUE,VALUE...")]
    sweep: Option<String>,
    /// Also draw where the time went, in this SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

/// A configuration, its name, and what a sweep has set in it.
struct Design {
    config: Config,
    name: String,
    setting: Option<(String, String)>,
}

impl Design {
    fn label(&self) -> String {
        let setting = self.setting.as_ref().map(|(key, value)| format!(", {key} = {value}"));
        format!("{}{}", self.name, setting.unwrap_or_default())
    }
}

impl Options {
    fn designs(&self) -> Result<Vec<Design>> {
        let mut designs = Vec::new();
        for name in &self.configs {
            let (config, name) = (configs::load(name)?, name.display().to_string());
            let Some(sweep) = &self.sweep else {
                designs.push(Design { config, name, setting: None });
                continue;
            };
            let (key, values) = sweep
                .split_once('=')
                .context("--sweep takes a key and its values, as in link.latency_ns=500,5000")?;
            for (key, value) in values.split(',').map(|value| (key.trim(), value.trim())) {
                let config =
                    configs::timed(config.with(key, value).context("--sweep")?, "--sweep")?;
                let setting = Some((key.into(), value.into()));
                designs.push(Design { config, name: name.clone(), setting });
            }
        }
        ensure!(designs.len() <= MAX_RUNS, "that is over {MAX_RUNS} replays; give fewer values");
        Ok(designs)
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let designs = options.designs()?;
    let job = Job::survey(&options.trace)
        .with_context(|| format!("cannot replay {}", options.trace.display()))?;
    let mut runs = Vec::new();
    let played = designs.iter().try_for_each(|design| {
        let outcome = stage::play(&job, &design.config, &progress::bar(design.label(), job.steps));
        outcome.map(|it| runs.push(Run::new(design, it))).with_context(|| design.label())
    });
    // Those before a failure are still shown.
    if runs.is_empty() {
        return played.map(|()| ExitCode::FAILURE);
    }
    let report = Report::new(&job, runs);
    let text = if options.json { serde_json::to_string_pretty(&report)? } else { report.text() };
    let code = crate::print(&text)?;
    if let Some(path) = &options.plot {
        fs::write(path, plot::svg(&report.runs)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    played.map(|()| code)
}
