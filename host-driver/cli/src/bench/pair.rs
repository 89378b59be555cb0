//! What the benchmarks between two ranks share. One rank leads: it decides when to stop, and says so
//! in its last message.

use std::time::Duration;

use anyhow::{Result, ensure};
use ferrule::{Device, Job, Rank};
use indicatif::ProgressBar;

use super::measure::{Measurement, Pace, STEPS, TARGET};
use crate::progress;

pub const LEADER: Rank = 1;

pub fn check(ranks: usize) -> Result<()> {
    ensure!(ranks == 2, "this benchmark runs between two ranks, not {ranks}; use --ranks 2");
    Ok(())
}

pub fn other(job: &Job) -> Rank {
    if job.rank() == LEADER { TARGET } else { LEADER }
}

/// A message's number, and whether it is the last. It is never zero, as untouched memory is.
#[inline(always)]
pub fn label(number: u64, is_last: bool) -> u64 {
    (number + 1) << 1 | u64::from(is_last)
}

/// Checks that `label` is that of message `number`, and returns whether that is the last.
#[inline(always)]
pub fn read_label(label: u64, number: u64) -> Result<bool> {
    ensure!(label >> 1 == number + 1, "verification failed: message {number} has another's label");
    Ok(label & 1 == 1)
}

/// Half the mean round trip. Both ranks were busy throughout.
pub fn one_way_us(measurement: &Measurement) -> f64 {
    measurement.busy.as_secs_f64() * 1e6 / 2.0 / measurement.operations() as f64
}

/// Tells the leader which message is its last, reading the clock once in a batch.
pub struct Countdown {
    device: Device,
    start: Duration,
    time: Duration,
    batch: u64,
    most: u64,
    asked: u64,
    next_reading: u64,
    progress: ProgressBar,
}

impl Countdown {
    pub fn start(device: &Device, pace: &Pace) -> Self {
        let most = if device.info().modelled { pace.modelled_operations } else { u64::MAX };
        Self {
            progress: progress::bar_if(device.rank() == LEADER, "measuring", STEPS as u64),
            device: device.clone(),
            start: device.now(),
            time: pace.time,
            batch: pace.batch,
            most,
            asked: 0,
            next_reading: pace.batch.min(most),
        }
    }

    /// For one batch, which brings in the pages and opens the path before the clock starts.
    pub fn warm_up(device: &Device, pace: &Pace) -> Self {
        Self::start(device, &Pace { time: Duration::ZERO, ..*pace })
    }

    /// Call it once for each message.
    #[inline(always)]
    pub fn is_last(&mut self) -> bool {
        self.asked += 1;
        self.asked == self.next_reading && self.is_over()
    }

    #[cold]
    fn is_over(&mut self) -> bool {
        let elapsed = self.device.now() - self.start;
        if elapsed >= self.time || self.asked == self.most {
            return true;
        }
        let share = elapsed.div_duration_f64(self.time).max(self.asked as f64 / self.most as f64);
        self.progress.set_position((share * STEPS) as u64);
        self.next_reading = self.most.min(self.asked + self.batch);
        false
    }
}
