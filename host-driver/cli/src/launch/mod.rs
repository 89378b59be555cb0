//! Starts a job's ranks on this host. However the job or the launcher ends, no process of the job
//! outlives it.
//!
//! A killed process cannot clean up, so the launcher is two processes that watch each other: the
//! one the user started, and its child the supervisor, whose children are the ranks. All stay in
//! one process group, so the terminal's input, Ctrl-C and Ctrl-Z work as for a single program.

mod descendants;
mod pmi;
mod rank;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;
use std::{env, io, iter};

use anyhow::{Context, Result, bail};
use clap::builder::RangedU64ValueParser;
use ferrule::variables::{Device, LINK, Link};
use rustix::process::{self, Pid, Signal, WaitOptions};

pub use rank::tie_to_parent;
use signals::Signals;

/// The most ranks on one host.
pub const MAX_RANKS: usize = ferrule::limits::SOFT_RANKS as usize;

/// Tells the supervisor that its parent is gone.
const ORPHANED: Signal = Signal::USR1;

#[derive(clap::Args)]
pub struct Job {
    /// How many ranks to start, from 1 to 256.
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count())]
    pub ranks: usize,
    /// What carries frames between ranks: shm, or udp as between hosts [default: FERRULE_LINK].
    #[arg(long, value_parser = |text: &str| LINK.parse(text))]
    pub link: Option<Link>,
    /// Do not pin each rank to its own share of the CPUs.
    #[arg(long)]
    pub no_bind: bool,
    /// Overrides the ranks' `FERRULE_DEVICE`.
    #[arg(skip)]
    pub device: Option<Device>,
    /// The program that every rank runs, and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    pub program: Vec<OsString>,
}

impl Job {
    /// Runs this same command line as each rank.
    pub fn of_this_command(ranks: usize) -> Result<Self> {
        let program = iter::once(env::current_exe()?.into()).chain(env::args_os().skip(1));
        Ok(Self { ranks, link: None, no_bind: false, device: None, program: program.collect() })
    }
}

pub fn rank_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MAX_RANKS as u64)
}

/// Runs `job` to its end. This forks, so call it before starting any thread.
pub fn run(job: &Job) -> Result<ExitCode> {
    // Ranks would inherit a wrong value.
    LINK.unless(job.link)?;
    let signals = Signals::take_over(&[Signal::CHILD, Signal::INT, Signal::TERM, ORPHANED])?;
    let launcher = process::getpid();
    // A shell that `exec`s us leaves us its children, which are not the job's.
    let inherited = descendants::children()?;
    descendants::adopt_orphans()?;

    // SAFETY: this process has one thread, so the child inherits no lock that another holds.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error()).context("cannot start the job's supervisor");
    }
    let Some(supervisor) = Pid::from_raw(forked) else {
        // These reach the whole group and end our parent, and we must be there to clean up.
        signals::block(&[Signal::HUP, Signal::QUIT]);
        rank::tie_to_parent(launcher, ORPHANED)?;
        return supervisor::run(job, &signals);
    };

    let status = loop {
        let received = signals.next()?;
        if received.is_stop_request() && !received.from_terminal {
            process::kill_process(supervisor, received.signal)?;
        }
        if let Some((_, status)) = process::waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            break status;
        }
    };
    if status.signaled() {
        descendants::kill_all(&inherited)?;
        bail!("the job's supervisor {}, so the ranks were killed", rank::describe(status));
    }
    Ok(rank::exit_code(status))
}
