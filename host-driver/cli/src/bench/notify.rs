//! `notify`: each rank in turn writes a word to the other, and lets it know.

use anyhow::{Result, ensure};
use ferrule::{Job, Queue, Rank, RemoteWindow, Window, Work};

use super::measure::{Pace, TARGET, measure};
use super::options::Timed;
use super::pair::{self, Countdown, LEADER};
use super::{Options, Report};

const DATA: usize = 0;
/// On a cache line of its own, so that polling does not disturb the data.
const FLAG: usize = 128;
const ID: u16 = 0;

/// Looks at the flag before asking whether its writer is still there.
const POLLS: u32 = 1 << 10;

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    timed: Timed,
    /// Put, flush, and then put a flag that the target polls, in place of a notified put.
    #[arg(long)]
    flag: bool,
}

struct Player {
    window: Window,
    remote: RemoteWindow,
    peer: Rank,
    flag: bool,
    /// Of the next round trip.
    number: u64,
}

impl Player {
    fn rally(&mut self, queue: &mut Queue, mut countdown: Countdown) -> Result<()> {
        let (leads, mut is_last) = (self.peer != LEADER, false);
        while !is_last {
            if leads {
                self.write(queue, countdown.is_last())?;
            }
            self.wait(queue)?;
            is_last = pair::read_label(self.window.load(DATA)?, self.number)?;
            if !leads {
                self.write(queue, is_last)?;
            }
            self.number += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn write(&self, queue: &mut Queue, is_last: bool) -> ferrule::Result<()> {
        let put = Work::put_value(self.remote.at(DATA as u64), pair::label(self.number, is_last));
        if !self.flag {
            return Ok(queue.post(put.notify(ID))?);
        }
        queue.post(put.more())?;
        queue.flush()?;
        Ok(queue.post(Work::put_value(self.remote.at(FLAG as u64), self.number + 1))?)
    }

    #[inline(always)]
    fn wait(&self, queue: &mut Queue) -> Result<()> {
        if !self.flag {
            return Ok(queue.wait_notified(&self.window, ID, 1, None)?);
        }
        loop {
            for _ in 0..POLLS {
                if self.window.load::<u64>(FLAG)? > self.number {
                    return Ok(());
                }
                queue.poll().map_or(Ok(()), |failure| failure.result())?;
            }
            ensure!(queue.domain().device().is_reachable(self.peer), "rank {} is gone", self.peer);
            // The writer may be waiting for this very CPU.
            std::thread::yield_now();
        }
    }
}

pub fn run(job: &mut Job, options: &Options, flags: Flags) -> Result<Option<Report>> {
    let (Flags { timed, flag }, peer, device) = (flags, pair::other(job), job.device().clone());
    let mut queue = job.domain().queue()?;
    let window = job.domain().window_with(2 * FLAG, options.window().notifications(1, &queue))?;
    let remote = job.exchange(&window)?[peer as usize];
    let mut player = Player { window, remote, peer, flag, number: 0 };

    let pace = Pace { time: timed.seconds, batch: 1 << 8, modelled_operations: 1 << 11 };
    player.rally(&mut queue, Countdown::warm_up(&device, &pace))?;
    let measurement = measure(job, &mut queue, &[remote], |queue| {
        let first = player.number;
        player.rally(queue, Countdown::start(&device, &pace))?;
        Ok(player.number - first)
    })?;
    let is_doubled = queue.test_notified(&player.window, ID, 1)?;
    ensure!(!is_doubled, "verification failed: a notification is left over");

    let method = if flag { "put, flush and flag" } else { "notified put" };
    Ok((job.rank() == TARGET).then(|| Report {
        benchmark: "notify",
        value: pair::one_way_us(&measurement),
        unit: "us",
        bytes: 8,
        measurement,
        own_operations: 0,
        verified: "every word was there when its target was told".into(),
        details: vec![("flag", flag.into(), format!("method    {method}"))],
    }))
}
