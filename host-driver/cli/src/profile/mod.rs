//! `ferrule profile`: records a program, analyses its traces and reports.

pub mod compile;
mod record;

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::BufWriter;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use ferrule::process::say;
use ferrule::variables::{self, PROFILE_EVENTS, PROFILE_SAMPLE};
use ferrule_profile::trace::{EXTENSION, Recording};
use ferrule_profile::{Baseline, Report, Settings, write_timeline};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// What a size replaces in the program's arguments.
const PLACEHOLDER: &str = "{}";

#[derive(clap::Args)]
pub struct Options {
    /// Also write every figure to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write a page with heat maps and histograms to this file.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a timeline to this file, which opens in Perfetto.
    #[arg(long, value_name = "FILE", conflicts_with = "sizes")]
    timeline: Option<PathBuf>,
    /// Show what has changed since an earlier run: give its --json file, or its --keep folder.
    #[arg(long, value_name = "PATH")]
    compare: Option<PathBuf>,
    /// Record only one in N bursts of the threads' accesses, each of about 2 million
    /// [default: FERRULE_PROFILE_SAMPLE, or 1].
    #[arg(long, value_name = "N", value_parser = |text: &str| PROFILE_SAMPLE.parse(text))]
    sample: Option<u32>,
    /// Record no accesses until the program calls `ferrule_profile_start`.
    #[arg(long, conflicts_with = "trace")]
    paused: bool,
    /// Run once for each of these input sizes, which replace `{}` in the arguments, and show how
    /// each region grows.
    #[arg(long, value_name = "N,N...", value_delimiter = ',', value_parser = Size::parse)]
    sizes: Vec<Size>,
    /// Keep the traces in this folder, which must have none yet.
    #[arg(long, value_name = "DIR", conflicts_with = "trace")]
    keep: Option<PathBuf>,
    /// Analyse a kept folder or one trace, and run nothing. With --sizes, give the folder that
    /// --keep made, or this option once for each size.
    #[arg(long, value_name = "PATH", conflicts_with = "program")]
    trace: Vec<PathBuf>,
    /// The size of a cache line: a power of two up to 64.
    #[arg(long, value_name = "BYTES", default_value = "64", value_parser = variables::bytes)]
    line: u64,
    /// The size of the cache that each thread's data should fit.
    #[arg(long, value_name = "BYTES", default_value = "256KiB", value_parser = variables::bytes)]
    cache: u64,
    /// The size of each NIC's cache.
    #[arg(long, value_name = "BYTES", default_value = "32KiB", value_parser = variables::bytes)]
    nic_cache: u64,
    /// Each process stops recording after this many events, of about 5 bytes each
    /// [default: FERRULE_PROFILE_EVENTS, or 500000000].
    #[arg(long, value_name = "N", value_parser = |text: &str| PROFILE_EVENTS.parse(text))]
    max_events: Option<u64>,
    /// The program and its arguments. It may be a launcher, such as `ferrule run`.
    #[arg(required_unless_present = "trace", trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// An input size, as the user wrote it and as a number.
#[derive(Clone)]
struct Size(String, f64);

impl Size {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let number = text.trim().parse().ok().filter(|size: &f64| size.is_finite() && *size > 0.0);
        number.map(|number| Self(text.trim().into(), number)).ok_or("a size is a number above 0")
    }

    fn folder_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("size-{}", self.0))
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let settings = Settings::new(options.line, options.cache, options.nic_cache)?;
    options.check()?;
    let baseline = options.compare.as_deref().map(|path| baseline(path, settings)).transpose()?;
    let analyse = |recording: &Recording, path: &Path| {
        let mut report = analyse(recording, path, settings)?;
        if let Some(path) = &options.timeline {
            let write = |file| write_timeline(recording, BufWriter::new(file));
            let warning = fs::File::create(path).and_then(write);
            report.warnings.extend(warning.with_context(|| cannot_write(path))?);
        }
        anyhow::Ok(report)
    };
    let kept = |path: &Path| analyse(&Recording::open(path)?, path);
    let mut failure = None;
    let mut report_of = |index: usize, size: Option<&Size>| match (&options.trace[..], size) {
        ([], _) => {
            let run = record::run(options, size)?;
            failure = failure.or(Some(run.status).filter(|status| !status.success()));
            let mut report = analyse(&run.recording, &run.folder)?;
            report.warnings.extend(run.warning());
            Ok(report)
        }
        ([folder], Some(size)) => kept(&size.folder_in(folder)),
        (paths, _) => kept(&paths[index]),
    };
    let runs = options.sizes.iter().enumerate();
    let runs = runs.map(|(index, size)| Ok((size.1, report_of(index, Some(size))?)));
    let mut report = match Report::across_sizes(runs.collect::<Result<_>>()?) {
        Some(report) => report,
        None => report_of(0, None)?,
    };
    baseline.inspect(|baseline| report.compare(baseline));

    report.warning_lines().for_each(|warning| say(format_args!("warning: {warning}")));
    if let Some(path) = &options.json {
        let json = serde_json::to_string_pretty(&report)? + "\n";
        fs::write(path, json).with_context(|| cannot_write(path))?;
    }
    if let Some(path) = &options.html {
        fs::write(path, report.html()).with_context(|| cannot_write(path))?;
    }
    let success = crate::print(&report.text())?;
    Ok(failure.map_or(success, exit_code))
}

impl Options {
    /// Finds what is wrong before a long run, not after it.
    fn check(&self) -> Result<()> {
        let (sizes, traces) = (self.sizes.len(), self.trace.len());
        let is_new = |(index, size): (usize, &Size)| {
            self.sizes[..index].iter().all(|other| other.1 != size.1)
        };
        ensure!(
            sizes != 1 && self.sizes.iter().enumerate().all(is_new),
            "--sizes needs at least two sizes, all different, such as 100,200,400"
        );
        ensure!(
            traces <= 1 || traces == sizes,
            "there are {traces} of --trace and {sizes} sizes; give --sizes one for each"
        );
        let has_placeholder =
            |word: &OsString| word.to_str().is_some_and(|word| word.contains(PLACEHOLDER));
        ensure!(
            sizes == 0 || traces != 0 || self.program.iter().any(has_placeholder),
            "--sizes needs `{PLACEHOLDER}` in the program's arguments, where the size goes"
        );
        let outputs =
            Vec::from_iter([&self.json, &self.html, &self.timeline].into_iter().flatten());
        for (index, &path) in outputs.iter().enumerate() {
            ensure!(
                !outputs[..index].contains(&path),
                "two of --json, --html and --timeline name the same file; give each its own"
            );
            let writable = match path.exists() {
                true if path.is_file() || path.is_dir() => {
                    OpenOptions::new().append(true).open(path).map(drop)
                }
                true => Ok(()),
                false => fs::File::create_new(path).and_then(|_| fs::remove_file(path)),
            };
            writable.with_context(|| cannot_write(path))?;
        }
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn baseline(path: &Path, settings: Settings) -> Result<Baseline> {
    if path.is_dir() || path.extension().is_some_and(|end| end == EXTENSION) {
        return Ok(Baseline::of(&analyse(&Recording::open(path)?, path, settings)?));
    }
    let json = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Baseline::from_json(&json).with_context(|| {
        format!("{} is no profile; give --compare what --json or --keep wrote", path.display())
    })
}

fn analyse(recording: &Recording, path: &Path, settings: Settings) -> Result<Report> {
    let bar = ProgressBar::new(recording.bytes())
        .with_style(ProgressStyle::with_template("analysing {wide_bar} {bytes}/{total_bytes}")?)
        .with_finish(ProgressFinish::AndClear);
    let mut report = Report::new(recording, settings, |bytes| bar.inc(bytes))?;
    report.command = fs::read_to_string(path.join(record::COMMAND_FILE)).ok();
    Ok(report)
}

/// As a shell reports it.
fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
