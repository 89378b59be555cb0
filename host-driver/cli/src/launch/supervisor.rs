//! The ranks' parent: serves PMI, and ends the job when a rank fails or the user asks.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use ferrule::process::say;
use ferrule::variables::{DEVICE, Device};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, WaitOptions};

use super::pmi::{Server, Trouble};
use super::signals::{Received, Signals};
use super::{Job, ORPHANED, descendants, rank};

/// How long the remaining ranks get to report their own errors and clean up.
const GRACE: Duration = Duration::from_secs(3);

pub fn run(job: &Job, signals: &Signals) -> Result<ExitCode> {
    descendants::adopt_orphans()?;
    // A wrong name is for the ranks to report.
    let card = DEVICE.unless(job.device).ok().flatten().and_then(Device::card);
    card.map(|card| crate::card::start_broker(card, job.ranks)).transpose()?;
    let outcome = Supervisor::start(job, signals).and_then(Supervisor::watch);
    descendants::kill_all(&[])?;
    outcome
}

/// The first thing to go wrong.
struct Failure {
    code: ExitCode,
    deadline: Instant,
}

struct Supervisor<'a> {
    signals: &'a Signals,
    /// `None` for a rank that has ended.
    ranks: Vec<Option<Pid>>,
    pmi: Server,
    failure: Option<Failure>,
    /// The user asked for the end, so the ranks' deaths are no news.
    stopping: bool,
}

impl<'a> Supervisor<'a> {
    fn start(job: &Job, signals: &'a Signals) -> Result<Self> {
        let spawned = (0..job.ranks).map(|rank| rank::spawn(job, rank, signals.original_mask));
        let (pids, sockets): (Vec<_>, _) = spawned.collect::<Result<_>>()?;
        let ranks = pids.into_iter().map(Some).collect();
        Ok(Self { signals, ranks, pmi: Server::new(sockets)?, failure: None, stopping: false })
    }

    fn watch(mut self) -> Result<ExitCode> {
        while self.ranks.iter().any(Option::is_some) {
            let now = Instant::now();
            let left = self.failure.as_ref().map(|failure| failure.deadline - now);
            if left == Some(Duration::ZERO) {
                let running = self.ranks.iter().flatten().count();
                say(format_args!("killing {running} rank(s) still running after {GRACE:?}"));
                break;
            }
            let (signalled, talking) = self.wait(left)?;
            talking.into_iter().for_each(|rank| self.serve(rank));
            if signalled {
                match self.signals.next()? {
                    received if received.signal == ORPHANED => return Ok(ExitCode::FAILURE),
                    received if received.is_stop_request() => self.stop(&received),
                    _ => self.reap()?,
                }
            }
        }
        Ok(self.failure.map_or(ExitCode::SUCCESS, |failure| failure.code))
    }

    /// Whether a signal came, and which ranks have something to say.
    fn wait(&self, timeout: Option<Duration>) -> Result<(bool, Vec<usize>)> {
        let (ranks, mut fds): (Vec<_>, Vec<_>) =
            self.pmi.sockets().map(|(rank, fd)| (rank, PollFd::new(fd, PollFlags::IN))).unzip();
        fds.push(PollFd::new(self.signals, PollFlags::IN));
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
        let ready = |fd: &PollFd| !fd.revents().is_empty();
        let talking = ranks.into_iter().zip(&fds).filter(|(_, fd)| ready(fd));
        Ok((fds.last().is_some_and(ready), talking.map(|(rank, _)| rank).collect()))
    }

    fn serve(&mut self, rank: usize) {
        match self.pmi.serve(rank) {
            Ok(()) => {}
            Err(Trouble::Abort { status }) => {
                say(format_args!("rank {rank} aborted the job with status {status}"));
                self.fail(status.into());
            }
            Err(Trouble::Protocol(what)) => {
                say(format_args!("rank {rank} sent {what}; this launcher speaks basic PMI-1"));
                self.fail(ExitCode::FAILURE);
            }
        }
    }

    fn stop(&mut self, request: &Received) {
        self.stopping = true;
        self.fail(ExitCode::from(128 + request.signal.as_raw() as u8));
        if !request.from_terminal {
            for &pid in self.ranks.iter().flatten() {
                // One that refuses the signal meets the deadline instead.
                _ = process::kill_process(pid, request.signal);
            }
        }
    }

    fn reap(&mut self) -> Result<()> {
        let mut failed = Vec::new();
        loop {
            let (pid, status) = match process::wait(WaitOptions::NOHANG) {
                Ok(Some(ended)) => ended,
                Ok(None) | Err(Errno::CHILD) => break,
                Err(error) => return Err(error.into()),
            };
            // Anything else is an adopted orphan.
            if let Some(rank) = self.ranks.iter().position(|&rank| rank == Some(pid)) {
                self.ranks[rank] = None;
                // It may have aborted as it went.
                self.serve(rank);
                self.pmi.disconnect(rank);
                if status.exit_status() != Some(0) && !self.stopping {
                    failed.push((rank, pid, status));
                }
            }
        }
        // Of those that ended together, a killed rank is the likely cause of the others' errors.
        failed.sort_by_key(|(_, _, status)| !status.signaled());
        for (rank, pid, status) in failed {
            say(format_args!("rank {rank} (pid {pid}) {}", rank::describe(status)));
            self.fail(rank::exit_code(status));
        }
        Ok(())
    }

    fn fail(&mut self, code: ExitCode) {
        self.failure.get_or_insert(Failure { code, deadline: Instant::now() + GRACE });
    }
}
