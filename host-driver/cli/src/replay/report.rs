//! What the replays have found. These types are also the JSON.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;
use serde::Serialize;

use super::Design;
use super::host::Times;
use super::stage::Outcome;
use super::survey::Job;

pub const PARTS: [&str; 4] = ["Computing", "Driver", "Late ranks", "Network"];

#[derive(Serialize)]
pub struct Report {
    version: u32,
    modelled: bool,
    /// That of the first run.
    seconds: f64,
    recorded_seconds: f64,
    ranks: usize,
    pub runs: Vec<Run>,
    caveats: Vec<String>,
}

#[derive(Serialize)]
pub struct Run {
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    untimed: u64,
    config: String,
    key: Option<String>,
    value: Option<String>,
    modelled: bool,
    pub seconds: f64,
    messages: u64,
    requests: u64,
    /// The mean rank's.
    #[serde(flatten)]
    pub parts: Parts,
    by_rank: Vec<Parts>,
}

#[derive(Serialize)]
pub struct Parts {
    computing_seconds: f64,
    driver_seconds: f64,
    waiting_seconds: f64,
    network_seconds: f64,
}

impl Parts {
    fn mean(all: &[Times]) -> Self {
        let mean = |part: fn(&Times) -> u64| {
            all.iter().map(|times| part(times) as f64 / 1e12).sum::<f64>() / all.len() as f64
        };
        Self {
            computing_seconds: mean(|it| it.computing),
            driver_seconds: mean(|it| it.driver),
            waiting_seconds: mean(|it| it.waiting),
            network_seconds: mean(|it| it.network),
        }
    }

    /// In the order of [`PARTS`].
    pub fn seconds(&self) -> [f64; 4] {
        [self.computing_seconds, self.driver_seconds, self.waiting_seconds, self.network_seconds]
    }
}

impl Run {
    pub fn new(design: &Design, outcome: Outcome) -> Self {
        let Outcome { length, times, messages, requests, untimed } = outcome;
        let (key, value) = design.setting.clone().unzip();
        Self {
            label: design.label(),
            untimed,
            config: design.name.clone(),
            key,
            value,
            modelled: true,
            seconds: length as f64 / 1e12,
            messages,
            requests,
            parts: Parts::mean(&times),
            by_rank: times.chunks(1).map(Parts::mean).collect(),
        }
    }
}

pub fn time(seconds: f64) -> String {
    format!("{:.2?}", Duration::from_secs_f64(seconds))
}

impl Report {
    pub fn new(job: &Job, runs: Vec<Run>) -> Self {
        let mut caveats = vec![
            "A loop that spins on memory or on a remote word makes as many turns as it did, and a test \
             succeeds where it did."
                .to_owned(),
            "Computing takes as long as it did. A library's own work in a call, such as packing, is left out."
                .to_owned(),
        ];
        for (count, caveat) in [
            (
                runs[0].untimed,
                "completions were taken outside any timed call; a wait for one counts as computing",
            ),
            (
                job.wildcards,
                "receives from any rank keep their senders; another NIC might change those",
            ),
            (job.races, "waits for a value keep the writes that came before them; fewer might do"),
        ] {
            caveats.extend((count != 0).then(|| format!("{} {caveat}.", HumanCount(count))));
        }
        let (seconds, recorded_seconds) = (runs[0].seconds, job.recorded_ns() as f64 / 1e9);
        let ranks = job.ranks.len();
        Self { version: 1, modelled: true, seconds, recorded_seconds, ranks, runs, caveats }
    }

    pub fn text(&self) -> String {
        let mut table = Table::new();
        let header = ["Configuration", "Modelled time", "Speed-up"].into_iter().chain(PARTS);
        table.load_preset(presets::NOTHING).set_header(header);
        for run in &self.runs {
            let whole = run.seconds.max(1e-12);
            let parts = run.parts.seconds().map(|part| format!("{:.0}%", 100.0 * part / whole));
            let first =
                [run.label.clone(), time(run.seconds), format!("{:.2}", self.seconds / whole)];
            table.add_row(first.into_iter().chain(parts));
        }
        table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
        format!(
            "{} rank{}, {} messages and {} one-sided requests; the recorded run took {}\n\n{}\n\n\
             What a replay cannot know:\n- {}",
            HumanCount(self.ranks as u64),
            if self.ranks == 1 { "" } else { "s" },
            HumanCount(self.runs[0].messages),
            HumanCount(self.runs[0].requests),
            time(self.recorded_seconds),
            table.trim_fmt(),
            self.caveats.join("\n- ")
        )
    }
}
