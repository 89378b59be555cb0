//! One run of the program, with recording switched on.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::{fs, path};

use anyhow::{Context, Result, bail, ensure};
use ferrule::variables::{PROFILE, PROFILE_EVENTS, PROFILE_PAUSED, PROFILE_SAMPLE};
use ferrule_profile::trace::{Error, FileError, Recording};
use tempfile::TempDir;

use super::{Options, PLACEHOLDER, Size};
use crate::shell;

/// Beside the traces, it holds the command that made them.
pub const COMMAND_FILE: &str = "ferrule-command.txt";

pub struct Run {
    pub status: ExitStatus,
    pub recording: Recording,
    pub folder: PathBuf,
    _temporary: Option<TempDir>,
}

impl Run {
    pub fn warning(&self) -> Option<String> {
        let status = self.status;
        (!status.success())
            .then(|| format!("the program failed ({status}); this is what it did until then"))
    }
}

pub fn run(options: &Options, size: Option<&Size>) -> Result<Run> {
    let (folder, temporary) = match &options.keep {
        Some(kept) => (size.map_or(kept.clone(), |size| size.folder_in(kept)), None),
        None => {
            let made =
                tempfile::tempdir().context("cannot make a folder for the traces; check TMPDIR")?;
            (made.path().into(), Some(made))
        }
    };
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let is_empty =
        |found: &Result<_, _>| matches!(found, Err(FileError { error: Error::NoTraces, .. }));
    ensure!(
        is_empty(&Recording::open(&folder)),
        "{} has traces already; remove them, or analyse them with --trace",
        folder.display()
    );

    let sized = |word: &OsString| match (word.to_str(), size) {
        (Some(word), Some(Size(size, _))) => word.replace(PLACEHOLDER, size).into(),
        _ => word.clone(),
    };
    let words: Vec<_> = options.program.iter().map(sized).collect();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(PROFILE.name(), path::absolute(&folder)?);
    let events = PROFILE_EVENTS.unless(options.max_events)?;
    command.envs(events.map(|events| (PROFILE_EVENTS.name(), events.to_string())));
    let sample = PROFILE_SAMPLE.unless(options.sample)?;
    command.envs(sample.map(|sample| (PROFILE_SAMPLE.name(), sample.to_string())));
    command.envs(options.paused.then_some((PROFILE_PAUSED.name(), "1")));
    let name = words[0].display();
    let mut program = command.spawn().with_context(|| format!("cannot start {name}"))?;
    let status = despite_interrupts(|| program.wait())?;

    let recording = Recording::open(&folder);
    if is_empty(&recording) {
        bail!(
            "{name} recorded nothing ({status}); build a threaded program with `ferrule cc` or \
             `ferrule c++`, and start an MPI program with `ferrule mpirun`"
        );
    }
    let file = folder.join(COMMAND_FILE);
    let line =
        Vec::from_iter(words.iter().map(|word| shell::quoted(&word.to_string_lossy()))).join(" ");
    fs::write(&file, line).with_context(|| super::cannot_write(&file))?;
    Ok(Run { status, recording: recording?, folder, _temporary: temporary })
}

/// Ctrl-C ends the program alone, so that a long run can be stopped and still be reported.
fn despite_interrupts<T>(wait: impl FnOnce() -> T) -> T {
    // SAFETY: ignoring a signal runs no code.
    let before = unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    let result = wait();
    // SAFETY: that was the signal's action until just now.
    unsafe { libc::signal(libc::SIGINT, before) };
    result
}
