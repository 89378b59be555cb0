//! One replay: a fabric with the recording's windows, whose ranks take turns by virtual time.

use std::mem::ManuallyDrop;

use anyhow::{Context, Error, Result, anyhow, ensure};
use ferrule::model::Config;
use ferrule_core::Device;
use ferrule_hw_model::model::Fabric;
use indicatif::ProgressBar;
use rustc_hash::FxHashMap;

use super::host::{Host, Pause, Times};
use super::shared::{Picoseconds, Shared, Window};
use super::survey::{Job, named};

const SECOND: Picoseconds = 1_000_000_000_000;
/// Ranks that poll give up once no rank has got on for this long.
const PATIENCE: Picoseconds = 1000 * SECOND;
const LONGEST_DAYS: u64 = 100;

pub struct Outcome {
    pub length: Picoseconds,
    /// Each rank's, whose sum is the length.
    pub times: Vec<Times>,
    /// As the NICs have counted them.
    pub messages: u64,
    pub requests: u64,
    /// Completions that ranks have taken while they seemed to compute.
    pub untimed: u64,
}

pub fn play(job: &Job, config: &Config, progress: &ProgressBar) -> Result<Outcome> {
    let ranks = job.ranks.len() as u32;
    // Idle contexts take no modelled time, but every doorbell would look at them.
    let needed = job.ranks.iter().map(|rank| rank.ports.len() as u32 + 2).fold(4, u32::max);
    let contexts = needed.min(config.firmware.contexts);
    let fabric = Fabric::new(&config.clone().firmware_contexts(contexts), ranks)?;
    let (last_receives, windows) = (vec![0; ranks as usize], FxHashMap::default());
    let shared = Shared { job, host: &config.host, now: 0, last_receives, windows };
    // After a failure, their ends would wait for work that stands still. The process exits instead.
    let mut cast = ManuallyDrop::new((Vec::new(), shared));
    let (hosts, shared) = &mut *cast;
    for (rank, plan) in (0..).zip(&job.ranks) {
        let cannot =
            || format!("cannot give rank {rank} its queues and its {} windows", plan.windows.len());
        let host =
            Host::new(job, rank, &Device::open(fabric.backend(rank))?).with_context(cannot)?;
        for (&key, window) in &plan.windows {
            let (extent, ids) = (window.extent(), window.ids() as usize);
            let length = (extent.end - extent.start).max(1) as usize;
            // SAFETY: the memory is its own.
            let memory = unsafe { host.endpoints[0].1.host(None, length, window.policy, ids) };
            let window =
                Window { memory: memory.with_context(cannot)?, start: extent.start, notified: 0 };
            shared.windows.insert((rank, key), window);
        }
        hosts.push(host);
    }
    let ends = take_turns(&fabric, hosts, shared, progress)?;
    let length = ends.iter().copied().max().unwrap_or(0);
    let mut outcome = Outcome { length, times: Vec::new(), messages: 0, requests: 0, untimed: 0 };
    for ((rank, host), end) in (0..).zip(&*hosts).zip(ends) {
        outcome.times.push(Times { waiting: host.times.waiting + length - end, ..host.times });
        outcome.untimed += if job.ranks[rank as usize].has_calls { host.script.untimed } else { 0 };
        outcome.messages += fabric.counters(rank).messages_sent;
        outcome.requests += fabric.counters(rank).requests_sent;
    }
    for (_, endpoint) in hosts.iter_mut().flat_map(|host| &mut host.endpoints) {
        // What the programs have not waited for takes nothing from the result.
        (endpoint.is_muted, endpoint.is_unflushed) = (true, false);
        _ = endpoint.close(false, std::iter::empty());
    }
    drop(ManuallyDrop::into_inner(cast));
    Ok(outcome)
}

fn stuck(ends: &[Option<Picoseconds>]) -> Error {
    let ranks: Vec<_> = (0..).zip(ends).filter(|it| it.1.is_none()).map(|it| it.0).collect();
    let why = "a trace is incomplete, or its hosts' clocks disagree";
    anyhow!("{} would wait for ever; {why}", named(&ranks))
}

/// Returns how long each rank has taken.
fn take_turns(
    fabric: &Fabric,
    hosts: &mut [Host<'_>],
    shared: &mut Shared<'_>,
    progress: &ProgressBar,
) -> Result<Vec<Picoseconds>> {
    let start = (fabric.now().as_nanos() as u64 + 1) * 1000;
    (0..hosts.len() as u32).for_each(|rank| fabric.suspend(rank, Some(start)));
    let (mut ends, mut running) = (vec![None; hosts.len()], hosts.len());
    let (mut steps, mut busy_until) = (0, start);
    while running != 0 {
        let (rank, now) = fabric.resume().map_err(|_| stuck(&ends))?;
        shared.now = now;
        let host = &mut hosts[rank as usize];
        let pause = host.advance(shared)?;
        let read = std::mem::take(&mut host.script.steps_read);
        let until = if let Pause::Busy(time) = pause { now.saturating_add(time) } else { now };
        ensure!(until < LONGEST_DAYS * 86_400 * SECOND, "it would take over {LONGEST_DAYS} days");
        if read != 0 {
            busy_until = busy_until.max(until);
            steps += read;
        }
        if steps >= 1 << 12 {
            progress.inc(std::mem::take(&mut steps));
        }
        match pause {
            Pause::Polling(_) if now > busy_until + PATIENCE => return Err(stuck(&ends)),
            Pause::Busy(time) | Pause::Polling(time) => fabric.suspend(rank, Some(now + time)),
            Pause::Blocked => fabric.suspend(rank, None),
            Pause::Finished => {
                fabric.snoop(rank);
                (ends[rank as usize], running) = (Some(now - start), running - 1);
            }
        }
    }
    Ok(ends.into_iter().flatten().collect())
}
