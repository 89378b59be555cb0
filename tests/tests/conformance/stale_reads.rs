//! What a NIC has read ahead never answers a later operation, or outlives its memory.
//!
//! These need reads that linger, which only a model can be made to have.

use ferrule::model::Config;
use ferrule::{AtomicOp, Policy, Result, Status, Work};
use ferrule_tests::{Pair, Rig, assert_same, contents, for_each_seed, pattern};

const LINES: u64 = 64;

/// With few requests in flight, the refusal reaches the put before it has sent everything.
#[test]
fn a_refused_put_leaves_no_payload_behind() -> Result<()> {
    let rig = Rig::cramped();
    let cluster = rig.open(2)?;
    let (mut pair, data) = (cluster.pair(0, 1)?, pattern(1, rig.long_bytes()));
    let zeros = vec![0; data.len()];
    let (window, buffer) = (pair.window(&zeros)?, pair.buffer(&zeros)?);
    let refused = pair.complete(Work::put(window.remote().at(1), buffer))?;
    assert_eq!(refused.status(), Status::RemoteBounds);
    let requests = pair.local.device().counters()?.requests_sent as usize;
    assert!(requests < data.len() / rig.frame_bytes(), "all {requests} pieces were sent");

    let mut buffer = refused.into_buffer().unwrap();
    buffer.copy_from_slice(&data);
    // This starts where the refused put stopped.
    let start = requests * rig.frame_bytes();
    pair.complete(Work::put(window.remote().at(0), buffer.slice(start..data.len())))?.result()?;
    assert_same(&contents(&window)[..data.len() - start], &data[start..], "the second put");
    Ok(())
}

/// Runs `case` with two initiators and their target, whose reads overtake each other by far.
fn with_lingering_reads(case: impl Fn(&mut [Pair<'_>; 2], u32) -> Result<()>) {
    for_each_seed(20, |random| {
        let config = Config::default()
            .seed(random.u64(..))
            .host_poll_ns(500.0)
            .pcie_read_jitter_ns(20_000.0)
            .cache_misses_in_flight(random.u32(2..=32));
        let cluster = Rig::model(config).open(3)?;
        case(&mut [cluster.pair(0, 2)?, cluster.pair(1, 2)?], random.u32(0..150))
    });
}

/// Posts `work` for each line, with one doorbell, and lets `polls` pass.
fn sweep(pair: &mut Pair<'_>, polls: u32, work: impl Fn(u64) -> Work<'static>) -> Result<()> {
    for line in 0..LINES {
        pair.queue.post(work(64 * line).more())?;
    }
    (0..=polls).for_each(|_| pair.queue.ring());
    Ok(())
}

#[test]
fn a_release_outdates_the_fills_under_way() {
    with_lingering_reads(|[pair, _], polls| {
        let options = pair.options.policy(Policy::WriteBack);
        let window = pair.window_with(&[0; 64 * LINES as usize], options)?;
        let (held, remote) = (window.acquire()?, window.remote());
        sweep(pair, polls, |line| Work::atomic(remote.at(line), AtomicOp::Sum, 1_u64))?;
        (0..LINES as usize).try_for_each(|line| held.store(64 * line + 8, 7_u64))?;
        drop(held);
        sweep(pair, 0, |line| Work::fetch(remote.at(line + 8), AtomicOp::Read, 0_u64))?;
        for _ in 0..LINES {
            assert_eq!(pair.queue.wait()?.value::<u64>()?, 7);
        }
        Ok(())
    });
}

/// The rig fails the case if a read lands after the window's memory has gone.
#[test]
fn dropping_a_window_ends_the_reads_under_way() {
    with_lingering_reads(|[pair, _], polls| {
        let window = pair.window(&[7; 64 * LINES as usize])?;
        let remote = window.remote();
        sweep(pair, polls, |line| match line % 128 {
            0 => Work::get_value::<u8>(remote.at(line)),
            _ => Work::fetch(remote.at(line), AtomicOp::Read, 0_u8),
        })?;
        drop(window);
        for _ in 0..LINES {
            match pair.queue.wait()?.value::<u8>() {
                Ok(value) => assert_eq!(value, 7),
                Err(error) => assert_eq!(error.status(), Some(Status::RemoteKey)),
            }
        }
        Ok(())
    });
}

#[test]
fn a_transient_words_neighbour_stays_the_hosts() {
    with_lingering_reads(|[busy, other], polls| {
        let window = busy.window(&[0; 64 * LINES as usize])?;
        let remote = window.remote();
        sweep(busy, polls, |line| Work::atomic(remote.at(line), AtomicOp::Sum, 1_u64))?;
        (0..LINES as usize).try_for_each(|line| window.store(64 * line + 8, 7_u64))?;
        sweep(other, 0, |line| Work::fetch(remote.at(line + 8), AtomicOp::Read, 0_u64))?;
        for _ in 0..LINES {
            assert_eq!(other.queue.wait()?.value::<u64>()?, 7);
        }
        busy.queue.flush()
    });
}

/// One rank's fill serves the other too, whose own is then left over.
#[test]
fn a_fill_that_was_not_needed_is_not_kept() {
    with_lingering_reads(|pairs, _| {
        let window = pairs[0].window(&[0; 64 * LINES as usize])?;
        let remote = window.remote();
        for round in 0..4_u64 {
            (0..LINES as usize).try_for_each(|line| window.store(64 * line, round))?;
            for pair in &mut *pairs {
                sweep(pair, 0, |line| Work::fetch(remote.at(line), AtomicOp::Read, 0_u64))?;
            }
            for pair in &mut *pairs {
                for _ in 0..LINES {
                    assert_eq!(pair.queue.wait()?.value::<u64>()?, round);
                }
            }
        }
        Ok(())
    });
}
