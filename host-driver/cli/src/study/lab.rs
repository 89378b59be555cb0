//! What every study works with: the chosen configurations, the CPUs, and the output folder.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Context, Result, ensure};
use ferrule::model::Config;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::Options;
use super::plot::Figure;

const MAX_CONFIGS: usize = 8;

/// The presets that most studies compare.
pub const USUAL_PRESETS: [&str; 4] = ["host-2008", "pcie3", "pcie5", "soft-core"];

/// A configuration, and what the user calls it.
#[derive(Clone)]
pub struct Nic {
    pub name: String,
    pub config: Config,
}

impl Nic {
    fn load(name: &Path) -> Result<Self> {
        Ok(Self { config: crate::configs::load(name)?, name: name.display().to_string() })
    }
}

pub struct Lab {
    chosen: Vec<Nic>,
    out: PathBuf,
    is_quick: bool,
    study: String,
}

impl Lab {
    pub fn new(options: &Options) -> Result<Self> {
        let Options { configs, out, quick, .. } = options;
        ensure!(configs.len() <= MAX_CONFIGS, "a plot has room for {MAX_CONFIGS} of --config");
        let mut chosen: Vec<Nic> = Vec::new();
        for nic in configs.iter().map(|name| Nic::load(name)) {
            let nic = nic?;
            ensure!(chosen.iter().all(|it| it.name != nic.name), "{} is named twice", nic.name);
            chosen.push(nic);
        }
        // Before any study has run in vain.
        fs::create_dir_all(out)
            .with_context(|| format!("cannot make the folder {}; change --out", out.display()))?;
        Ok(Self { chosen, out: out.clone(), is_quick: *quick, study: String::new() })
    }

    pub fn begin(&mut self, study: &str) {
        self.study = study.into();
    }

    /// The user's configurations, or else these presets.
    pub fn nics(&self, presets: &[&str]) -> Result<Vec<Nic>> {
        if !self.chosen.is_empty() {
            return Ok(self.chosen.clone());
        }
        presets
            .iter()
            .map(|&name| Ok(Nic { name: name.into(), config: Config::preset(name)? }))
            .collect()
    }

    /// `full`, unless the user is in a hurry.
    pub fn unless_quick<T>(&self, full: T, quick: T) -> T {
        if self.is_quick { quick } else { full }
    }

    fn progress(&self, points: usize) -> ProgressBar {
        let style =
            ProgressStyle::with_template("{msg:9} {wide_bar} {pos}/{len} runs {eta:>4} left");
        let bar = ProgressBar::new(points as u64)
            .with_style(style.expect("the template is valid"))
            .with_message(self.study.clone())
            .with_finish(ProgressFinish::AndClear);
        bar.tick();
        bar
    }

    /// Measures one point after another.
    pub fn in_turn<P, R>(&self, points: &[P], measure: impl Fn(&P) -> Result<R>) -> Result<Vec<R>> {
        self.progress(points.len()).wrap_iter(points.iter().map(measure)).collect()
    }

    /// Measures the points on all CPUs, and keeps their order.
    pub fn sweep<P: Sync, R: Send>(
        &self,
        points: &[P],
        measure: impl Fn(&P) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (next, progress) = (AtomicUsize::new(0), self.progress(points.len()));
        let take = || {
            let index = next.fetch_add(1, Relaxed);
            let result =
                measure(points.get(index)?).inspect_err(|_| next.store(points.len(), Relaxed));
            progress.inc(1);
            Some((index, result))
        };
        let cpus = thread::available_parallelism().map_or(1, NonZero::get);
        let mut results: Vec<_> = thread::scope(|scope| {
            let work = || std::iter::from_fn(take).collect::<Vec<_>>();
            let workers: Vec<_> = (0..cpus.min(points.len())).map(|_| scope.spawn(work)).collect();
            workers.into_iter().flat_map(|worker| worker.join().expect("a run panicked")).collect()
        });
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    pub fn save_rows(&self, name: &str, rows: &[impl Serialize]) -> Result<()> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        rows.iter().try_for_each(|row| writer.serialize(row))?;
        self.save(&format!("{name}.csv"), &writer.into_inner()?)
    }

    pub fn save_figure(&self, name: &str, figure: &Figure) -> Result<()> {
        self.save(&format!("{name}.svg"), figure.svg()?.as_bytes())
    }

    fn save(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let path = self.out.join(file);
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Every pair of one from each, with the second changing faster.
pub fn pairs<A: Clone, B>(
    slow: impl IntoIterator<Item = A>,
    fast: impl IntoIterator<Item = B> + Clone,
) -> Vec<(A, B)> {
    slow.into_iter()
        .flat_map(|one| fast.clone().into_iter().map(move |it| (one.clone(), it)))
        .collect()
}
