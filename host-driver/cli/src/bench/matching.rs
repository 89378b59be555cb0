//! `matching`: a long list of posted receives or of unexpected messages is filled, and then matched
//! from its far end, which is the worst order for a list that is searched.

use anyhow::{Context, Result, ensure};
use ferrule::{Buffer, Job, Match, PortOptions, Queue, QueueOptions, To, Work};

use super::measure::{TARGET, measure};
use super::pair::{self, LEADER};
use super::{Options, Report, memory, payload};

pub const MAX_ENTRIES: u64 = 1 << 24;

/// Receives posted at a time for unexpected messages.
const BATCH: usize = 128;

#[derive(Clone, Copy, clap::Args)]
pub struct Flags {
    /// How long the list gets [default: 1000000, or 10000 on the model].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_ENTRIES))]
    entries: Option<u64>,
    /// The messages wait for their receives, and not the receives for their messages.
    #[arg(long)]
    unexpected: bool,
}

impl Flags {
    fn entries(self, options: &Options) -> u64 {
        let is_modelled = options.device == super::Device::Model;
        self.entries.unwrap_or(if is_modelled { 10_000 } else { 1_000_000 })
    }
}

pub fn check(options: &Options, flags: Flags, ranks: usize) -> Result<()> {
    pair::check(ranks)?;
    check_memory(flags.entries(options), "--entries")
}

pub fn check_memory(entries: u64, flag: &str) -> Result<()> {
    memory::ensure_available(320 * entries, flag)
}

/// A queue whose port has the default limits, or more if a list of `entries` needs that.
pub fn queue_for(job: &Job, entries: u64) -> ferrule::Result<Queue> {
    let (mut port, room) = (PortOptions::new(0), 2 * entries as usize);
    if room > 1 << 21 {
        port = port.operations(room).unexpected_bytes(128 * room);
    }
    job.domain().queue_with(QueueOptions::new().port(port))
}

pub fn run(job: &mut Job, options: &Options, flags: Flags) -> Result<Option<Report>> {
    let (entries, unexpected) = (flags.entries(options), flags.unexpected);
    let mut queue = queue_for(job, entries)?;
    if job.rank() == LEADER {
        measure(job, &mut queue, &[], |queue| send(queue, entries, unexpected).map(|()| entries))?;
        return Ok(None);
    }

    // Their bytes are the payload. Their handles are made later, and count towards the entries.
    let buffers = payload::buffers(job.domain(), entries as usize, 8)?;
    let (empty, mut full) = (memory::resident_bytes()?, 0);
    let measurement = measure(job, &mut queue, &[], |queue| {
        full = match unexpected {
            true => receive_late(queue, entries, buffers)?,
            false => receive_early(queue, entries, buffers)?,
        };
        Ok(0)
    })?;

    let list = if unexpected { "unexpected messages" } else { "posted receives" };
    let mut details = vec![("unexpected", unexpected.into(), format!("list      {list}"))];
    // A model's process holds both ranks, and the model itself.
    if !job.device().info().modelled {
        let each = full.saturating_sub(empty) as f64 / entries as f64;
        let line = format!("memory    {each:.0} resident bytes for each entry");
        details.push(("bytes_per_entry", each.into(), line));
    }
    Ok(Some(Report {
        benchmark: "matching",
        value: 1e6 / measurement.per_second(),
        unit: "us",
        bytes: 8,
        measurement,
        own_operations: 0,
        verified: "every receive got the message with its tag".into(),
        details,
    }))
}

/// An untagged message says that the list is full.
fn send(queue: &mut Queue, entries: u64, unexpected: bool) -> Result<()> {
    if !unexpected {
        queue.receive(Match::rank(TARGET), &mut [])?;
    }
    for index in 0..entries {
        let tag = if unexpected { index } else { entries - 1 - index };
        let work = Work::send_value(To::rank(TARGET).tag(tag), (!tag).to_le());
        queue.post(work.more()).map_err(|no| no.error)?;
    }
    if unexpected {
        queue.send(To::rank(TARGET), &[])?;
    }
    Ok(())
}

/// Returns the resident bytes while the list was full.
fn receive_early(
    queue: &mut Queue,
    entries: u64,
    buffers: impl Iterator<Item = Buffer>,
) -> Result<u64> {
    (0..entries).zip(buffers).try_for_each(|(tag, buffer)| post(queue, tag, buffer))?;
    queue.flush()?;
    let resident = memory::resident_bytes()?;
    queue.post(Work::send_bytes(To::rank(LEADER), &[])).map_err(|no| no.error)?;
    (0..entries).rev().try_for_each(|tag| expect(queue, tag))?;
    Ok(resident)
}

/// Returns the resident bytes while the list was full.
fn receive_late(
    queue: &mut Queue,
    entries: u64,
    mut buffers: impl Iterator<Item = Buffer>,
) -> Result<u64> {
    queue.receive(Match::rank(LEADER), &mut [])?;
    let resident = memory::resident_bytes()?;
    for top in (0..entries).rev().step_by(BATCH) {
        let mut tags = (0..top + 1).rev().take(BATCH);
        tags.clone().zip(&mut buffers).try_for_each(|(tag, buffer)| post(queue, tag, buffer))?;
        tags.try_for_each(|tag| expect(queue, tag))?;
    }
    Ok(resident)
}

fn post(queue: &mut Queue, tag: u64, buffer: Buffer) -> ferrule::Result<()> {
    Ok(queue.post(Work::receive(Match::rank(LEADER).tag(tag), buffer).id(tag).more())?)
}

fn expect(queue: &mut Queue, tag: u64) -> Result<()> {
    let receive = queue.wait()?;
    let (id, message) = (receive.id(), receive.message()?);
    let buffer = receive.into_buffer().context("a receive kept its buffer")?;
    ensure!(
        (id, message.tag) == (tag, tag) && buffer[..] == (!tag).to_le_bytes(),
        "verification failed: tag {tag} was due, and receive {id} got {message:?}"
    );
    Ok(())
}
