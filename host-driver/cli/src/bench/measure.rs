//! The measured phase of a benchmark: its time on the device's clock, and the path that the NICs'
//! counters say it took.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrule::{Device, Job, Queue, Rank, RemoteWindow, Work};

use crate::progress;

/// The rank that the point-to-point benchmarks aim at.
pub const TARGET: Rank = 0;

/// The length of a progress bar that shows a share of the time.
pub const STEPS: f64 = 1000.0;

/// The ranks that aim at [`TARGET`]: all the others, or itself when it is alone.
pub fn initiators(ranks: u32) -> Range<Rank> {
    1.min(ranks - 1)..ranks
}

/// Whether the device is a model or an emulated card.
pub fn is_modelled(device: &Device) -> bool {
    device.info().modelled || device.info().emulated
}

/// What all ranks did together.
pub struct Measurement {
    pub ranks: u32,
    pub is_modelled: bool,
    pub operations_by_rank: Vec<u64>,
    /// From the opening barrier to the closing one, on the slowest rank.
    pub elapsed: Duration,
    /// The time that ranks spent on their operations, added up.
    pub busy: Duration,
    pub direct_operations: u64,
    pub requests_sent: u64,
}

impl Measurement {
    pub fn operations(&self) -> u64 {
        self.operations_by_rank.iter().sum()
    }

    pub fn per_second(&self) -> f64 {
        self.operations() as f64 / self.elapsed.as_secs_f64()
    }
}

/// One round trip to each of `windows`.
fn touch(queue: &mut Queue, windows: &[RemoteWindow]) -> ferrule::Result<()> {
    for window in windows {
        queue.post(Work::get_value::<u8>(window.at(0)))?;
    }
    windows.iter().try_for_each(|_| queue.wait()?.result())
}

/// Times `work`, which returns how many operations on `windows` it posted, until all are complete.
pub fn measure(
    job: &mut Job,
    queue: &mut Queue,
    windows: &[RemoteWindow],
    work: impl FnOnce(&mut Queue) -> Result<u64>,
) -> Result<Measurement> {
    let device = job.device().clone();
    // First contact maps memory, which is not what is being measured.
    touch(queue, windows)?;
    job.barrier()?;
    let opened = device.now();
    // Work may not overtake the barrier's messages, so until those are acknowledged it would follow
    // them through the target's NIC even on a shared window.
    touch(queue, windows)?;
    // The counters are read inside the barriers, which use the NIC too.
    let before = device.counters()?;
    let started = device.now();
    let operations = work(queue)?;
    queue.flush()?;
    let busy = if operations == 0 { Duration::ZERO } else { device.now() - started };
    let after = device.counters()?;
    job.barrier()?;
    let elapsed = device.now() - opened;

    let direct = after.direct_operations - before.direct_operations;
    let sent = after.requests_sent - before.requests_sent;
    // A receiver that falls behind holds messages at their sender, until at most that barrier.
    let counted = direct + sent + (device.counters()?.messages_sent - before.messages_sent);
    ensure!(
        counted >= operations,
        "verification failed: {operations} operations were posted, and the NIC counted {counted}"
    );
    let own = [operations, elapsed.as_nanos() as u64, busy.as_nanos() as u64, direct, sent];
    let all = job.all_gather(&own)?;
    let column = |index| all.iter().copied().skip(index).step_by(own.len());
    Ok(Measurement {
        ranks: job.ranks(),
        is_modelled: is_modelled(&device),
        operations_by_rank: column(0).collect(),
        elapsed: Duration::from_nanos(column(1).max().unwrap_or_default()),
        busy: Duration::from_nanos(column(2).sum()),
        direct_operations: column(3).sum(),
        requests_sent: column(4).sum(),
    })
}

/// How long the initiators go on.
pub struct Pace {
    pub time: Duration,
    /// Operations between two readings of the clock.
    pub batch: u64,
    /// The operations of all ranks after which a model stops, since its second can take hours.
    pub modelled_operations: u64,
}

/// Measures `batch`, which the initiators call with consecutive ranges of operation numbers.
pub fn measure_batches(
    job: &mut Job,
    queue: &mut Queue,
    window: RemoteWindow,
    pace: &Pace,
    mut batch: impl FnMut(&mut Queue, Range<u64>) -> Result<()>,
) -> Result<Measurement> {
    let device = job.device().clone();
    let initiators = initiators(job.ranks());
    let most = match initiators.contains(&job.rank()) {
        false => 0,
        true if device.info().modelled => {
            pace.modelled_operations.div_ceil(initiators.len() as u64)
        }
        true => u64::MAX,
    };
    let progress = progress::bar_if(job.rank() == initiators.start, "measuring", STEPS as u64);
    let windows = if most == 0 { &[][..] } else { &[window] };
    measure(job, queue, windows, |queue| {
        let (start, mut posted) = (device.now(), 0);
        while posted < most {
            let end = most.min(posted + pace.batch);
            batch(queue, posted..end)?;
            posted = end;
            // Only a failure has a completion that is left for us.
            queue.poll().map_or(Ok(()), |failure| failure.result())?;
            let share = (device.now() - start).div_duration_f64(pace.time);
            if share >= 1.0 {
                break;
            }
            progress.set_position((share.max(posted as f64 / most as f64) * STEPS) as u64);
        }
        Ok(posted)
    })
}
