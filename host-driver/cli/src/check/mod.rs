//! `ferrule check`: what a job would find on its hosts and between them, and the cure for what is poor.
//!
//! The ranks talk through their launcher alone, so no blocked pair can hold them up. The first of
//! each host tries every other host, and the second is its partner within the host.

mod findings;
mod host;
mod probe;
mod report;
mod text;

use std::collections::HashMap;
use std::net::IpAddr;
use std::process::{self, ExitCode};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrule::Rank;
use ferrule::process::say;
use ferrule::raw::Launcher;
use ferrule::variables::{DEVICE, Device, TIMEOUT};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::probe::{Contact, Probe};
use self::report::{Account, Report};
use crate::launch;

/// Each host is timed with at most this many others, so the time does not grow with the hosts.
const ROUNDS: usize = 7;
/// The first rank holds a path for each pair of them.
const MOST_HOSTS: usize = 2048;
/// What one step may take beside its time-outs.
const STEP_TIME: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// How long a host may be silent before it counts as unreachable.
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = |text: &str| TIMEOUT.parse(text))]
    timeout: Duration,
    /// Print one JSON object, with every pair of hosts.
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        DEVICE.get()?.unwrap_or_default() == Device::Soft,
        "this checks software NICs; unset FERRULE_DEVICE, or try that device with `ferrule bench`"
    );
    let Some(launcher) = Launcher::find()? else {
        return launch::run(&launch::Job::of_this_command(2)?);
    };
    let steps = watch(launcher.rank, STEP_TIME + 4 * options.timeout)?;
    let Some(mut report) = survey(Meeting { launcher, steps }, options.timeout)? else {
        return Ok(ExitCode::SUCCESS);
    };
    report.findings = findings::of(&report);
    report.passed = !report.findings.iter().any(|it| it.is_failure());
    crate::print(&if options.json { serde_json::to_string(&report)? } else { text::of(&report) })?;
    Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Ends this rank if it does not finish a step in time. A launcher may wait for ever for a dead one.
fn watch(rank: Rank, limit: Duration) -> Result<Sender<()>> {
    let (steps, finished) = mpsc::channel();
    ferrule::process::spawn("ferrule-check", move || {
        if std::iter::repeat_with(|| finished.recv_timeout(limit)).find_map(Result::err)
            == Some(RecvTimeoutError::Timeout)
        {
            say(format_args!(
                "rank {rank} has waited {limit:?} for the other ranks; check that the launcher \
                 reaches every host, and has started `ferrule check` there"
            ));
            process::exit(1);
        }
    })?;
    Ok(steps)
}

struct Meeting {
    launcher: Launcher<'static>,
    steps: Sender<()>,
}

impl Meeting {
    /// Waits until all ranks have called it, and returns the values of those `from`.
    fn share<T: Serialize + DeserializeOwned>(&mut self, own: &T, from: &[Rank]) -> Result<Vec<T>> {
        let values = self.launcher.share(&serde_json::to_vec(own)?, from)?;
        self.steps.send(())?;
        let read = |(value, rank): (&Vec<u8>, &Rank)| {
            serde_json::from_slice(value).with_context(|| {
                format!("rank {rank} runs another version of Ferrule; install one")
            })
        };
        values.iter().zip(from).map(read).collect()
    }
}

/// The partner of `host` in a round of a tournament in which all would meet all, if it has one.
fn partner(host: usize, hosts: usize, round: usize) -> Option<usize> {
    // With an even number, the last takes whoever would sit out.
    let circle = (hosts - 1) | 1;
    let round = round * circle / circle.min(ROUNDS);
    let partner = match (round + circle - host % circle) % circle {
        _ if host == circle => round * circle.div_ceil(2) % circle,
        other if other == host => circle,
        other => other,
    };
    (partner < hosts).then_some(partner)
}

/// One rank's part. Rank 0 has the report.
fn survey(mut meeting: Meeting, timeout: Duration) -> Result<Option<Report>> {
    let Launcher { rank, ranks, .. } = meeting.launcher;
    let place = ferrule_soft::Host::current().context("cannot identify this host; mount /proc")?;
    let (mut numbers, mut hosts) = (HashMap::new(), Vec::<Vec<Rank>>::new());
    for (rank, place) in (0..).zip(meeting.share(&place.loopback(), &Vec::from_iter(0..ranks))?) {
        let number = *numbers.entry(place).or_insert(hosts.len());
        hosts.resize(hosts.len().max(number + 1), Vec::new());
        hosts[number].push(rank);
    }
    ensure!(hosts.len() <= MOST_HOSTS, "there are over {MOST_HOSTS} hosts; check a part at a time");
    let own = numbers[&place.loopback()];
    let (seat, count) = (hosts[own].partition_point(|&other| other < rank), hosts.len());

    // By host, with the partner within this host in that host's place.
    let peers: Vec<(usize, Rank)> = (0..count)
        .filter_map(|host| match (seat, host == own) {
            (0 | 1, true) => Some((host, *hosts[host].get(1 - seat)?)),
            (0, false) => Some((host, hosts[host][0])),
            _ => None,
        })
        .collect();
    let opened = (seat < 2).then(|| Probe::open(count, timeout)).transpose();
    let failure = opened.as_ref().err().map(|error| format!("{error:#}"));
    let mut probe = opened.ok().flatten();
    let contact = probe.as_ref().map(Probe::contact);
    let offered: Vec<IpAddr> = contact.iter().flat_map(Contact::addresses).collect();
    let contacts = meeting.share(&contact, &Vec::from_iter(peers.iter().map(|it| it.1)))?;
    if let Some(probe) = &mut probe {
        probe.reach(peers.iter().zip(contacts).filter_map(|(&(host, _), it)| Some((host, it?))));
    }

    let rounds = if count == 1 { 0 } else { ROUNDS.min((count - 1) | 1) };
    for partner in [Some(own)].into_iter().chain((0..rounds).map(|it| partner(own, count, it))) {
        meeting.share(&(), &[])?;
        if let (Some(probe), Some(partner)) = (&mut probe, partner) {
            probe.measure(partner, (own, seat) < (partner, 1));
        }
    }

    let paths = probe.as_ref().map_or_else(Vec::new, |probe| probe.paths(count));
    let account = Account::new(host::Facts::here(), offered, failure, paths);
    let speakers = hosts.iter().flat_map(|ranks| ranks.iter().take(2)).filter(|_| rank == 0);
    let accounts =
        meeting.share(&(seat < 2).then_some(account), &Vec::from_iter(speakers.copied()))?;
    meeting.launcher.finish()?;
    Ok((rank == 0).then(|| Report::new(&hosts, accounts.into_iter().flatten())))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn partners_agree_and_never_meet_twice_and_up_to_eight_hosts_all_meet() {
        for hosts in (2..40).chain([255, 1000]) {
            for host in 0..hosts {
                let mut met = BTreeSet::from([host]);
                for round in 0..ROUNDS.min((hosts - 1) | 1) {
                    if let Some(other) = partner(host, hosts, round) {
                        assert_eq!(partner(other, hosts, round), Some(host));
                        assert!(met.insert(other), "{host} and {other} of {hosts}");
                    }
                }
                assert!(met.len() >= if hosts <= 8 { hosts } else { ROUNDS }, "{host} of {hosts}");
            }
        }
    }
}
