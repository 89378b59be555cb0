//! A producer-consumer pipeline: blocks flow from rank 0 through every rank, each of which adds one
//! to every byte. Messages carry the blocks, and a last one with another tag ends the stream.
//!
//! `ferrule run -n 4 -- target/debug/examples/pipeline`

use ferrule::{Job, Match, QueueOptions, Result, To};

const BLOCK: u64 = 0;
const END: u64 = 1;
const BLOCKS: u64 = 200;
const LONGEST: usize = 200_000;

/// Some blocks are short enough to be sent eagerly, and some wait for their receive.
fn block_length(number: u64) -> usize {
    (number * number * 37) as usize % LONGEST
}

fn main() -> Result<()> {
    let job = Job::join()?;
    let (rank, last) = (job.rank(), job.ranks() - 1);
    let mut queue = job.domain().queue_with(QueueOptions::new().port(0))?;
    let mut space = vec![0_u8; LONGEST];
    let mut bytes = 0;

    for number in 0.. {
        let block = if rank == 0 {
            if number == BLOCKS {
                break;
            }
            space.fill(number as u8);
            &mut space[..block_length(number)]
        } else {
            let message = queue.receive(Match::rank(rank - 1).any_tag(), &mut space)?;
            if message.tag == END {
                break;
            }
            assert_eq!((message.immediate, message.length), (number, block_length(number) as u64));
            &mut space[..message.length as usize]
        };
        block.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        if rank == last {
            let expected = (number + u64::from(job.ranks())) as u8;
            assert!(block.iter().all(|&byte| byte == expected), "block {number} is damaged");
            bytes += block.len();
        } else {
            queue.send(To::rank(rank + 1).tag(BLOCK).immediate(number), block)?;
        }
    }

    if rank == last {
        println!("{BLOCKS} blocks with {bytes} bytes passed through {} ranks", job.ranks());
        return Ok(());
    }
    queue.send(To::rank(rank + 1).tag(END), &[])
}
