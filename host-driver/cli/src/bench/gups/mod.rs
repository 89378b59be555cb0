//! HPC Challenge RandomAccess. Every update is one element of an indexed XOR through the NIC, those
//! to a rank's own words too, and no error is tolerated.

mod layout;
mod stream;
mod table;

use std::ops::Range;

use anyhow::{Result, ensure};
use ferrule::{AtomicOp, Buffer, Job, Queue, QueueOptions, RemoteWindow, Work, entry};
use indicatif::{HumanBytes, ProgressBar};

use super::measure::measure;
use super::options::Device;
use super::{Options, Report, memory};
use crate::progress;
use layout::Layout;
pub use layout::MAX_TABLE_LOG2;
pub use stream::Stream;
use table::Block;

/// The rules' limit on a rank's updates that are generated and not yet applied.
const LOOK_AHEAD: u64 = 1024;

/// The look-ahead is cut into this many batches, so that waiting for the oldest leaves work in flight.
const BATCHES: usize = 2;
const BATCH: u64 = LOOK_AHEAD / BATCHES as u64;
const ENTRY_BYTES: usize = 16;

fn table_log2(options: &Options, asked: Option<u32>) -> u32 {
    asked.unwrap_or(if options.device == Device::Model { 16 } else { 24 })
}

pub fn check(options: &Options, asked: Option<u32>, ranks: usize) -> Result<()> {
    let table_log2 = table_log2(options, asked);
    ensure!(
        1 << table_log2 >= ranks as u64,
        "{ranks} ranks cannot share 2^{table_log2} words; use a larger --table-log2"
    );
    memory::ensure_available(8 << table_log2, "--table-log2")
}

pub fn run(job: &mut Job, options: &Options, asked: Option<u32>) -> Result<Option<Report>> {
    let (table_log2, rank) = (table_log2(options, asked), job.rank() as usize);
    let layout = Layout::new(table_log2, job.ranks() as usize);
    let bar = |phase| progress::bar_if(rank == 0, phase, 0);
    let mut queue = job.domain().queue_with(QueueOptions::new().depth(LOOK_AHEAD as usize))?;
    let block = Block::new(job.domain(), layout.block(rank), options.window(), &bar("filling"))?;
    let windows = job.exchange(&block.window)?;

    // As in the reference code, a batch is sorted by owner.
    let room = BATCH as usize * ENTRY_BYTES;
    let buckets = job.domain().buffer(BATCHES * windows.len() * room)?.into_chunks(room);
    let mut buckets: Vec<_> = buckets.map(Some).collect();

    let mut own_updates = 0;
    let measurement = measure(job, &mut queue, &windows, |queue| {
        own_updates = update(queue, &layout, rank, &windows, &mut buckets, &bar("updating"))?;
        Ok(layout.updates_of(rank).count() as u64)
    })?;

    let wrong_words = block.count_wrong_words(&layout, &bar("verifying"))?;
    // Every rank still maps all that it ever did, until the reduction ends.
    let mut totals = [wrong_words, own_updates, memory::peak_bytes()?];
    job.all_reduce(&mut totals, |left, right| left + right)?;
    let [wrong_words, own_operations, peak_bytes] = totals;
    if rank != 0 {
        return Ok(None);
    }
    ensure!(
        wrong_words == 0,
        "verification failed: {wrong_words} of 2^{table_log2} words are wrong"
    );

    let table_bytes = 8 * layout.words();
    let table = format!("table     2^{table_log2} words, {}", HumanBytes(table_bytes));
    let mut details = vec![("table_log2", table_log2.into(), table)];
    // A model's memory is the simulator's, and says nothing of a rank.
    if options.device != Device::Model {
        let beside = peak_bytes.saturating_sub(table_bytes) / u64::from(job.ranks());
        let line =
            format!("memory    {} per rank beside the table, at the peak", HumanBytes(beside));
        details.push(("peak_mib_beside_table", (beside as f64 / f64::from(1 << 20)).into(), line));
    }
    Ok(Some(Report {
        benchmark: "gups",
        value: measurement.per_second() / 1e9,
        unit: "GUP/s",
        bytes: 8,
        measurement,
        own_operations,
        verified: "0 errors, replaying every update on the CPU".into(),
        details,
    }))
}

/// Makes this rank's updates, and returns how many of them fell in its own block. Each batch has a
/// bucket for each rank, which is away while it is posted.
fn update(
    queue: &mut Queue,
    layout: &Layout,
    rank: usize,
    windows: &[RemoteWindow],
    buckets: &mut [Option<Buffer>],
    progress: &ProgressBar,
) -> Result<u64> {
    let positions = layout.updates_of(rank);
    let (mut stream, total) = (Stream::skipping(positions.start), positions.end - positions.start);
    let (mut own, mut counts) = (0, vec![0; windows.len()]);
    progress.set_length(total);
    for posted in (0..total).step_by(BATCH as usize) {
        let first = (posted / BATCH) as usize % BATCHES * windows.len();
        let batch = first..first + windows.len();
        await_buckets(queue, buckets, batch.clone())?;
        let mut entries: Vec<_> =
            buckets[batch].iter_mut().flatten().map(|it| it.as_chunks_mut().0).collect();
        for _ in 0..BATCH.min(total - posted) {
            let update = stream.draw();
            let (owner, index) = layout.locate(update);
            entries[owner][counts[owner]] = entry(8 * index, update);
            counts[owner] += 1;
        }
        own += counts[rank] as u64;
        // Its own come last, so that the others can work meanwhile.
        for owner in (rank + 1..windows.len()).chain(0..=rank) {
            let (place, bytes) = (first + owner, ENTRY_BYTES * std::mem::take(&mut counts[owner]));
            if let Some(bucket) = buckets[place].take_if(|_| bytes != 0) {
                let (table, entries) = (windows[owner].at(0), bucket.slice(0..bytes));
                let work = Work::atomic_indexed::<u64>(table, AtomicOp::Xor, entries);
                queue.post(work.id(place as u64).more()).map_err(|no| no.error)?;
            }
        }
        queue.ring();
        if posted % (64 * BATCH) == 0 {
            progress.set_position(posted);
        }
    }
    await_buckets(queue, buckets, 0..BATCHES * windows.len())?;
    Ok(own)
}

fn await_buckets(
    queue: &mut Queue,
    buckets: &mut [Option<Buffer>],
    wanted: Range<usize>,
) -> ferrule::Result<()> {
    for place in wanted {
        while buckets[place].is_none() {
            let completion = queue.wait()?;
            completion.result()?;
            let returned = completion.id() as usize;
            buckets[returned] = completion.into_buffer();
        }
    }
    Ok(())
}
