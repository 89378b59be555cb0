//! Jobs of the C programs in `programs`, whose ranks reach the supervisor through a socket.

use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

const RANKS: usize = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(20);

/// A C program, and the words that start it.
#[derive(Clone, Deserialize)]
pub struct Program {
    pub name: String,
    /// The `ferrule` command, and then what goes before `-n`.
    launcher: Vec<String>,
    path: String,
}

impl Program {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// The start of the command that [`Launcher::start`] takes.
    pub fn command(&self) -> Result<Command> {
        let (command, arguments) = self.launcher.split_first().context("no launcher")?;
        let mut command = Command::new(command);
        command.args(arguments).args(["-n", &RANKS.to_string(), &self.path]);
        Ok(command)
    }
}

/// Dropping it ends its job.
pub struct Launcher(Child);

impl Launcher {
    /// Starts a job, and returns a connection to each of its ranks.
    pub fn start(command: &mut Command) -> Result<(Self, Vec<UnixStream>)> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("supervisor");
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        let mut launcher = Self(command.arg(path).stdin(Stdio::null()).spawn()?);
        let (start, mut ranks) = (Instant::now(), Vec::new());
        while ranks.len() < RANKS {
            match listener.accept() {
                Ok((rank, _)) => ranks.push(rank),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => bail!(error),
                Err(_) => thread::sleep(GLANCE),
            }
            ensure!(launcher.0.try_wait()?.is_none(), "its launcher has ended");
            ensure!(start.elapsed() < LONGEST_WAIT, "hang: not started in {LONGEST_WAIT:?}");
        }
        Ok((launcher, ranks))
    }

    /// Waits for a job whose ranks have left, and which must end well.
    pub fn finish(&mut self, patience: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.0.try_wait()? {
                ensure!(status.success(), "a job failed as it ended ({status})");
                return Ok(());
            }
            ensure!(start.elapsed() < patience, "hang: a job has not ended in {patience:?}");
            thread::sleep(GLANCE);
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // A launcher that is killed outright may leave its ranks.
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.finish(LONGEST_WAIT);
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}
