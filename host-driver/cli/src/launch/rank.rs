//! One rank's process: how it starts, where it runs, and how it ended.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Result, anyhow};
use ferrule::variables::{DEVICE, LINK};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Signal, WaitStatus};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::Job;
use super::signals::Mask;

/// Starts `rank`, and returns our end of its PMI socket.
pub fn spawn(job: &Job, rank: usize, mask: Mask) -> Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let program = &job.program[0];
    let mut command = Command::new(program);
    command
        .args(&job.program[1..])
        .env("PMI_FD", theirs.as_raw_fd().to_string())
        .env("PMI_RANK", rank.to_string())
        .env("PMI_SIZE", job.ranks.to_string())
        .envs(job.device.map(|device| (DEVICE.name(), device.name())))
        .envs(job.link.map(|link| (LINK.name(), link.name())));
    if rank != 0 {
        command.stdin(Stdio::null());
    }

    let cpus = if job.no_bind { None } else { own_cpus(rank, job.ranks)? };
    let supervisor = process::getpid();
    let prepare = move || {
        tie_to_parent(supervisor, Signal::KILL)?;
        mask.restore();
        if let Some(cpus) = &cpus {
            sched_setaffinity(None, cpus)?;
        }
        Ok(fcntl_setfd(&theirs, FdFlags::empty())?)
    };
    // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };

    let child = command.spawn().map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::NotFound => "; check the name, and write ./NAME for one in this folder",
            io::ErrorKind::PermissionDenied => "; check that it is an executable file",
            _ => "",
        };
        anyhow!("cannot start `{}`: {error}{cure}", program.display())
    })?;
    Ok((Pid::from_child(&child), ours))
}

/// Asks for `signal` when `parent` ends, and fails if it already has.
pub fn tie_to_parent(parent: Pid, signal: Signal) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(signal))?;
    if process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}

/// `None` when there are too few to go round.
fn own_cpus(rank: usize, ranks: usize) -> io::Result<Option<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    Ok((ranks <= allowed.len()).then(|| {
        let mut own = CpuSet::new();
        let share = rank * allowed.len() / ranks..(rank + 1) * allowed.len() / ranks;
        allowed[share].iter().for_each(|&cpu| own.set(cpu));
        own
    }))
}

pub fn describe(status: WaitStatus) -> String {
    match status.exit_status() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was killed by {}", ExitStatus::from_raw(status.as_raw())),
    }
}

/// As a shell would report it.
pub fn exit_code(status: WaitStatus) -> ExitCode {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}
