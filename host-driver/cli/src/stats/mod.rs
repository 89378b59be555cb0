//! `ferrule stats`: the counters that NICs left in a folder, or those of the NICs running now.

mod ranks;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ferrule::Counters;
use ferrule::soft::{self, LiveNic};
use ferrule_card::vfio;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT_VERSION: u32 = 1;
const MAX_REPORT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Where a job run with FERRULE_STATS=DIR left its counters. Without it, your software NICs
    /// and your ranks on shared cards that are running now.
    dir: Option<PathBuf>,
    /// Print one JSON object, with the counters that are zero too.
    #[arg(long)]
    json: bool,
}

type Counts = BTreeMap<String, u64>;

#[derive(Default, Deserialize, Serialize)]
struct Nic {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    process: u32,
    rank: u32,
    ranks: u32,
    modelled: bool,
    /// Whether it had not closed when its file was last written.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished: Option<bool>,
    counters: Counts,
}

fn by_name(counters: &Counters) -> Counts {
    counters.named().map(|(name, count)| (name.into(), count)).collect()
}

impl From<LiveNic> for Nic {
    fn from(LiveNic { process, rank, ranks, counters, .. }: LiveNic) -> Self {
        Self { process, rank, ranks, counters: by_name(&counters), ..Self::default() }
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut nics = match &options.dir {
        Some(folder) => read_folder(folder)?,
        None => soft::live().into_iter().map(Nic::from).chain(on_cards()).collect(),
    };
    nics.sort_by_key(|nic| (nic.process, nic.rank));
    let ranks = ranks::of(&nics);
    if options.json {
        let totals = ranks::totals(&ranks);
        let all =
            json!({ "version": FORMAT_VERSION, "nics": nics, "ranks": ranks, "totals": totals });
        return crate::print(&all.to_string());
    }
    if nics.is_empty() {
        return crate::print(
            "No software NIC of yours is running. To keep a job's counters, run it with \
             FERRULE_STATS=DIR, then `ferrule stats DIR`.",
        );
    }
    crate::print(&ranks::as_text(&ranks, options.dir.is_some()))
}

/// The ranks on the cards that this user's brokers share. Their processes are not known here.
fn on_cards() -> impl Iterator<Item = Nic> {
    let shared = |found: vfio::Found| vfio::shared(found.address).ok()??.counters().ok();
    vfio::survey().into_iter().filter_map(shared).flatten().map(|rank| Nic {
        rank: rank.rank,
        ranks: rank.ranks,
        counters: by_name(&rank.counters),
        ..Nic::default()
    })
}

fn read_folder(folder: &Path) -> Result<Vec<Nic>> {
    let cure = format!("run a job with FERRULE_STATS={} first", folder.display());
    let entries = fs::read_dir(folder)
        .with_context(|| format!("cannot list the folder {}", folder.display()))?;
    let mut nics = Vec::new();
    for entry in entries {
        let entry = entry?;
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        // A process that was killed as it opened its NIC leaves an empty one.
        let has_text = || path.metadata().is_ok_and(|it| it.is_file() && it.len() != 0);
        if name.starts_with("rank-") && name.ends_with(".json") && has_text() {
            // A running rank may be rewriting it.
            let nic = read_report(&path).or_else(|_| read_report(&path));
            nics.push(nic.with_context(|| format!("cannot read the report {}", path.display()))?);
        }
    }
    ensure!(!nics.is_empty(), "{} holds no counters; {cure}", folder.display());
    Ok(nics)
}

fn read_report(path: &Path) -> Result<Nic> {
    let file = File::open(path)?.take(MAX_REPORT_BYTES);
    let report: Value = serde_json::from_reader(BufReader::new(file))?;
    ensure!(
        report["version"] == FORMAT_VERSION,
        "it has version {}, and this release reads version {FORMAT_VERSION}; use the release that \
         wrote it",
        report["version"]
    );
    Ok(serde_json::from_value(report)?)
}
