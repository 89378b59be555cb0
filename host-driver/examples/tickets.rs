//! Many fetch-adds in flight: the ranks share out a million tickets from one word of rank 0.
//!
//! `ferrule run -n 4 --link udp -- target/debug/examples/tickets`

use ferrule::{AtomicOp, Job, Work};

const TICKETS: usize = 1_000_000;
const IN_FLIGHT: usize = 256;

fn main() -> ferrule::Result<()> {
    let mut job = Job::join()?;
    let window = job.domain().window(8)?;
    let counter = job.exchange(&window)?[0].at(0);
    let mut queue = job.domain().queue()?;

    let share = TICKETS.div_ceil(job.ranks() as usize);
    let mut tickets = Vec::with_capacity(share);
    while tickets.len() < share {
        let batch = IN_FLIGHT.min(share - tickets.len());
        for _ in 0..batch {
            queue.post(Work::fetch(counter, AtomicOp::Sum, 1_u64).signal(0).more())?;
        }
        for _ in 0..batch {
            tickets.push(queue.wait()?.value::<u64>()?);
        }
    }
    assert!(tickets.is_sorted(), "one rank's operations were applied out of order");

    let resent: u64 = job.all_gather(&[job.device().counters()?.frames_resent])?.iter().sum();
    let mut all = job.all_gather(&tickets)?;
    all.sort_unstable();
    let total = all.len() as u64;
    assert!(all.into_iter().eq(0..total), "a ticket was lost or drawn twice");
    if job.rank() == 0 {
        println!("{} ranks drew {total} different tickets; frames resent: {resent}", job.ranks());
    }
    Ok(())
}
