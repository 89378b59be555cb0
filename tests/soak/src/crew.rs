//! The supervisor's hold on its processes. No wait for one is without an end.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rustix::net::sockopt::socket_peercred;

use crate::programs::{Launcher, Program};
use crate::protocol::{self, Order, Report};

/// Seconds until a silent peer counts as dead. It must outlast a busy machine's stalls.
const UDP_TIMEOUT: &str = "3";

/// Each process's name and `FERRULE_LINK`. The near ones share memory with each other.
const MEMBERS: [(&str, &str); 5] = [
    ("near survivor A", ""),
    ("near survivor B", ""),
    ("far survivor", "udp"),
    ("near mortal", ""),
    ("far mortal", "udp"),
];
pub const SURVIVORS: [usize; 3] = [0, 1, 2];
pub const NEAR: [usize; 3] = [0, 1, NEAR_MORTAL];
pub const EVERYONE: [usize; 5] = [0, 1, 2, NEAR_MORTAL, FAR_MORTAL];
pub const NEAR_MORTAL: usize = 3;
pub const FAR_MORTAL: usize = 4;

struct Process {
    name: String,
    id: u32,
    /// None for the rank of a C program, which is its launcher's child.
    child: Option<Child>,
    orders: Box<dyn Write>,
    reports: Receiver<Report>,
}

fn set_environment<'a>(command: &'a mut Command, link: &str) -> &'a mut Command {
    // Left to move this, glibc keeps a closed NIC's 10 MiB in some rounds and not in others.
    command.env("MALLOC_MMAP_THRESHOLD_", "131072");
    command.env("FERRULE_LINK", link).env("FERRULE_MTU", "1500")
}

fn read_reports(output: impl Read + Send + 'static) -> Receiver<Report> {
    let (sender, reports) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(output).lines();
        let mut reports = lines.map_while(|line| serde_json::from_str(&line.ok()?).ok());
        reports.try_for_each(|report| sender.send(report))
    });
    reports
}

impl Process {
    fn start(member: usize) -> Result<Self> {
        let (name, link) = MEMBERS[member];
        let mut command = Command::new(env::current_exe()?);
        command.arg("--member").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            set_environment(&mut command, link).env("FERRULE_TIMEOUT", UDP_TIMEOUT).spawn()?;
        let (orders, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (orders, reports) = (Box::new(orders), read_reports(output));
        Ok(Self { name: name.into(), id: child.id(), child: Some(child), orders, reports })
    }

    /// Kills it with `SIGKILL`, unless it has ended or is not our child.
    fn end(&mut self) -> Option<ExitStatus> {
        let child = self.child.as_mut()?;
        child.kill().and_then(|()| child.wait()).ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

pub struct Crew {
    /// They go first, so that no rank sees its supervisor go.
    launchers: Vec<Launcher>,
    processes: Vec<Process>,
    patience: Duration,
}

impl Crew {
    pub fn start(patience: Duration) -> Result<Self> {
        let processes = EVERYONE.into_iter().map(Process::start).collect::<Result<_>>()?;
        Ok(Self { launchers: Vec::new(), processes, patience })
    }

    /// Starts a job of `program`, and returns its members.
    pub fn launch(&mut self, program: &Program, link: &str) -> Result<Vec<usize>> {
        let name = format!("{} rank on {link}", program.name);
        let (launcher, ranks) = Launcher::start(set_environment(&mut program.command()?, link))
            .with_context(|| format!("cannot start an {name}"))?;
        self.launchers.push(launcher);
        let first = self.processes.len();
        for rank in ranks {
            let id = socket_peercred(&rank)?.pid.as_raw_pid().cast_unsigned();
            let (reports, orders) = (read_reports(rank.try_clone()?), Box::new(rank));
            self.processes.push(Process { name: name.clone(), id, child: None, orders, reports });
        }
        Ok((first..self.processes.len()).collect())
    }

    /// Lets each launcher end by itself. Open MPI's may crash if it gets a signal as it does.
    pub fn finish(&mut self) -> Result<()> {
        self.launchers.iter_mut().try_for_each(|launcher| launcher.finish(self.patience))
    }

    /// A member's name, and its process's id.
    pub fn identity(&self, member: usize) -> (String, u32) {
        (self.processes[member].name.clone(), self.processes[member].id)
    }

    /// Kills a process, and starts another in its place.
    pub fn restart(&mut self, member: usize) -> Result<()> {
        let process = &mut self.processes[member];
        process.end();
        if let Some(Report::Failed(error)) = process.reports.iter().last() {
            bail!("the {} failed: {error}", process.name);
        }
        *process = Process::start(member)?;
        Ok(())
    }

    pub fn tell(&mut self, members: &[usize], order: &Order) -> Result<()> {
        members.iter().try_for_each(|&member| {
            let Process { name, orders, .. } = &mut self.processes[member];
            protocol::write(orders, order).with_context(|| format!("the {name} has ended"))
        })
    }

    /// The next report of each. One that fails may leave others waiting, so it looks at all in turn.
    pub fn hear(&mut self, members: &[usize]) -> Result<Vec<Report>> {
        let start = Instant::now();
        let mut reports: Vec<_> = members.iter().map(|_| None).collect();
        while let Some(silent) = reports.iter().position(Option::is_none) {
            if start.elapsed() > self.patience {
                let name = &self.processes[members[silent]].name;
                bail!("hang: the {name} has not answered in {:?}", self.patience);
            }
            for (&member, report) in members.iter().zip(&mut reports).filter(|it| it.1.is_none()) {
                let process = &mut self.processes[member];
                match process.reports.recv_timeout(Duration::from_millis(100)) {
                    Ok(Report::Failed(error)) => bail!("the {} failed: {error}", process.name),
                    Ok(heard) => *report = Some(heard),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => {
                        let status = process.end().map(|it| format!(" ({it})")).unwrap_or_default();
                        bail!("the {} has ended{status}", process.name)
                    }
                }
            }
        }
        Ok(reports.into_iter().flatten().collect())
    }
}
