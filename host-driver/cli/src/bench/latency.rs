//! `latency`: a tagged message goes back and forth, behind any number of receives that never match.

use anyhow::{Result, ensure};
use ferrule::{Buffer, Job, Match, Queue, Rank, Status, Work};
use indicatif::HumanCount;

use super::measure::{Pace, TARGET, measure};
use super::options::Timed;
use super::pair::{self, Countdown, LEADER};
use super::payload::{self, Payload, TAG};
use super::{Options, Report, matching};

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    timed: Timed,
    /// Each rank first posts this many receives with other tags, which never match.
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=matching::MAX_ENTRIES))]
    posted: u64,
    /// Every receive takes messages from any rank.
    #[arg(long)]
    any_source: bool,
    /// Both ranks send two messages at once, as in a halo exchange. The figure is a round's time.
    #[arg(long)]
    exchange: bool,
}

/// Messages that each rank sends in a round of an exchange.
const EXCHANGED: u64 = 2;

pub fn check(options: &Options, flags: Flags, ranks: usize) -> Result<()> {
    payload::check(options.small_size(), ranks)?;
    matching::check_memory(2 * flags.posted, "--posted")
}

struct Player {
    payload: Payload,
    peer: Rank,
    wanted: Match,
    /// Of the next round trip.
    number: u64,
    exchanges: bool,
}

impl Player {
    /// Plays until the leader stops, and returns the buffer. A receive is posted only after the send
    /// that it answers, while that message is under way.
    fn rally(
        &mut self,
        queue: &mut Queue,
        mut buffer: Buffer,
        mut countdown: Countdown,
    ) -> Result<Buffer> {
        let leads = self.peer != LEADER;
        if self.exchanges {
            return self.exchange(queue, buffer, || leads && countdown.is_last());
        }
        loop {
            if leads {
                let label = pair::label(self.number, countdown.is_last());
                self.payload.send(queue, self.peer, label, |work| work)?;
            }
            queue.post(Work::receive(self.wanted, buffer)).map_err(|no| no.error)?;
            let is_last;
            (buffer, is_last) = self.payload.accept(queue.wait()?, self.number)?;
            if !leads {
                let label = pair::label(self.number, is_last);
                self.payload.send(queue, self.peer, label, |work| work)?;
            }
            self.number += 1;
            if is_last {
                return Ok(buffer);
            }
        }
    }

    fn exchange(
        &mut self,
        queue: &mut Queue,
        mut buffer: Buffer,
        mut stops: impl FnMut() -> bool,
    ) -> Result<Buffer> {
        loop {
            let (round, is_last) = (self.number..self.number + EXCHANGED, stops());
            let mut is_over = is_last;
            for number in round.clone() {
                self.payload.send(queue, self.peer, pair::label(number, is_last), |work| work)?;
            }
            for number in round {
                queue.post(Work::receive(self.wanted, buffer)).map_err(|no| no.error)?;
                let is_last;
                (buffer, is_last) = self.payload.accept(queue.wait()?, number)?;
                is_over |= is_last;
            }
            self.number += EXCHANGED;
            if is_over {
                return Ok(buffer);
            }
        }
    }
}

pub fn run(job: &mut Job, options: &Options, flags: Flags) -> Result<Option<Report>> {
    let Flags { timed, posted, any_source, exchange } = flags;
    let (size, peer, device) = (options.small_size(), pair::other(job), job.device().clone());
    let source = if any_source { Match::any_rank() } else { Match::rank(peer) };
    let mut queue = matching::queue_for(job, posted)?;
    let other_tags = TAG + 1..=TAG + posted;
    for (tag, buffer) in other_tags.clone().zip(payload::buffers(job.domain(), posted as usize, 8)?)
    {
        queue.post(Work::receive(source.tag(tag), buffer).id(tag).more()).map_err(|no| no.error)?;
    }
    queue.flush()?;
    job.barrier()?;

    let payload = Payload::new(job.domain(), size)?;
    let mut player =
        Player { payload, peer, wanted: source.tag(TAG), number: 0, exchanges: exchange };
    let pace = Pace {
        time: timed.seconds,
        batch: ((4 << 20) / size).clamp(1, 1 << 8),
        modelled_operations: ((32 << 20) / size).clamp(1, 1 << 11),
    };
    let buffer = job.domain().register(vec![0; size as usize])?;
    let buffer = player.rally(&mut queue, buffer, Countdown::warm_up(&device, &pace))?;
    let measurement = measure(job, &mut queue, &[], |queue| {
        let first = player.number;
        player.rally(queue, buffer, Countdown::start(&device, &pace))?;
        Ok(player.number - first)
    })?;

    for tag in other_tags {
        queue.cancel(source.tag(tag), tag)?;
        let ended = queue.wait()?;
        ensure!(
            (ended.id(), ended.status()) == (tag, Status::Cancelled),
            "verification failed: the receive for tag {tag} was not still waiting: {ended:?}"
        );
    }
    // A rank that left would fail the other's receives before they are checked.
    job.barrier()?;
    let pattern = if exchange { "two messages each way at once" } else { "ping-pong" };
    let from = if any_source { "any rank" } else { "the other rank" };
    Ok((job.rank() == TARGET).then(|| Report {
        benchmark: "latency",
        value: pair::one_way_us(&measurement) * if exchange { 2.0 * EXCHANGED as f64 } else { 1.0 },
        unit: "us",
        bytes: size,
        measurement,
        own_operations: 0,
        verified: payload::VERIFIED.into(),
        details: vec![
            ("posted", posted.into(), format!("posted    {} other receives", HumanCount(posted))),
            ("any_source", any_source.into(), format!("source    {from}")),
            ("exchange", exchange.into(), format!("pattern   {pattern}")),
        ],
    }))
}
