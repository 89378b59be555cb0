//! A shared counter: every rank draws tickets from rank 0 with fetch-adds.
//!
//! `ferrule run -n 4 -- target/debug/examples/counter`

use ferrule::{AtomicOp, Job};

const TICKETS_EACH: u64 = 1000;

fn main() -> ferrule::Result<()> {
    let mut job = Job::join()?;
    let window = job.domain().window(8)?;
    let counter = job.exchange(&window)?[0].at(0);
    let mut queue = job.domain().queue()?;

    let draw = |_| queue.fetch(counter, AtomicOp::Sum, 1_u64);
    let tickets = (0..TICKETS_EACH).map(draw).collect::<Result<Vec<_>, _>>()?;

    let mut all = job.all_gather(&tickets)?;
    all.sort_unstable();
    let total = TICKETS_EACH * u64::from(job.ranks());
    assert!(all.into_iter().eq(0..total), "a ticket was lost or drawn twice");
    if job.rank() == 0 {
        println!("{} ranks drew {total} different tickets", job.ranks());
    }
    Ok(())
}
