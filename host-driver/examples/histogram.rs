//! A histogram spread over all ranks, filled by batched, unsignalled atomic adds.
//!
//! `ferrule run -n 4 -- target/debug/examples/histogram`

use ferrule::{AtomicOp, Job, Policy, WindowOptions, Work};

/// A word has 0 to 64 bits set.
const BINS: u32 = 65;
const SAMPLES_EACH: u64 = 100_000;

fn main() -> ferrule::Result<()> {
    let mut job = Job::join()?;
    let (rank, ranks) = (job.rank(), job.ranks());
    // A few hot words: on a card, they stay in the NIC's cache until the owner asks for them.
    let options = WindowOptions::new().policy(Policy::WriteBack);
    let window = job.domain().window_with(8 * BINS.div_ceil(ranks) as usize, options)?;
    let windows = job.exchange(&window)?;
    let mut queue = job.domain().queue()?;

    for sample in (0..SAMPLES_EACH).map(|index| index * u64::from(ranks) + u64::from(rank)) {
        let bin = sample.wrapping_mul(0x9e37_79b9_7f4a_7c15).count_ones();
        let place = windows[(bin % ranks) as usize].at(8 * u64::from(bin / ranks));
        queue.post(Work::atomic(place, AtomicOp::Sum, 1_u64).more())?;
    }
    queue.flush()?;
    job.barrier()?;

    let mut counts = [0_u64; BINS as usize];
    let own = window.acquire()?;
    for bin in (rank..BINS).step_by(ranks as usize) {
        counts[bin as usize] = own.load(8 * (bin / ranks) as usize)?;
    }
    job.all_reduce(&mut counts, |left, right| left + right)?;
    assert_eq!(counts.iter().sum::<u64>(), SAMPLES_EACH * u64::from(ranks), "a sample was lost");
    if rank == 0 {
        let tallest = counts.iter().max().unwrap_or(&1);
        for (bits, count) in counts.iter().enumerate().filter(|(_, count)| **count != 0) {
            println!("{bits:2} bits {count:8} {}", "#".repeat((50 * count / tallest) as usize));
        }
    }
    Ok(())
}
