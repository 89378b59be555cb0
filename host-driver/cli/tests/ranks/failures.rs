//! Windows and ranks that go away.

use std::fmt::Debug;
use std::process;

use ferrule::{AtomicOp, Error, Job, QueueOptions, Result, Status, WindowOptions, Work};
use rustix::process::Signal;

use crate::common::{fails_saying, signal};
use crate::{PASSED, compute_until, job, on_ranks, windows};

#[track_caller]
fn status(result: Result<impl Debug>) -> Status {
    result.unwrap_err().status().unwrap()
}

#[test]
fn a_revoked_shared_window_is_refused_to_a_peer_that_has_it_mapped() {
    on_ranks(2, || {
        let mut job = Job::join()?;
        let mut queue = job.domain().queue()?;
        let (window, old) = windows(&mut job, 64, false)?;
        let peer = 1 - job.rank() as usize;
        // Nothing goes directly while the collective's requests are still in flight.
        while job.device().counters()?.direct_operations == 0 {
            queue.fetch(old[peer].at(0), AtomicOp::Write, 5_u64)?;
        }
        job.barrier()?;

        window.revoke()?;
        // The second time, another window has taken the revoked one's slot.
        let mut successor = None;
        for _ in 0..2 {
            job.barrier()?;
            let at = old[peer].at(0);
            assert_eq!(status(queue.fetch(at, AtomicOp::Sum, 1_u64)), Status::RemoteKey);
            assert_eq!(status(queue.put(at, &[1; 64])), Status::RemoteKey);
            assert_eq!(status(queue.get_value::<u64>(at)), Status::RemoteKey);
            if successor.is_none() {
                successor = Some(windows(&mut job, 64, false)?);
            }
        }
        let (_successor, new) = successor.unwrap();
        assert_eq!(new[peer].key() as u16, old[peer].key() as u16, "the slot is reused");
        assert_eq!(queue.fetch(new[peer].at(0), AtomicOp::Sum, 1_u64)?, 0);
        job.barrier()?;
        assert_eq!(window.load::<u64>(0)?, 5);
        Ok(())
    });
}

#[test]
fn a_revocation_under_load_keeps_exactly_the_atomics_that_succeeded() {
    on_ranks(2, || {
        let mut job = Job::join()?;
        let mut queue = job.domain().queue()?;
        let (window, all) = windows(&mut job, 8, false)?;
        let count = if job.rank() == 0 {
            compute_until(&window, 0, 10_000)?;
            window.revoke()?;
            window.load(0)?
        } else {
            let counter = queue.counter()?;
            while queue.count(counter).failed == 0 {
                for _ in 0..100 {
                    let add = Work::atomic(all[0].at(0), AtomicOp::Sum, 1_u64);
                    queue.post(add.count(counter).more())?;
                }
            }
            assert_eq!(status(queue.flush()), Status::RemoteKey);
            queue.count(counter).succeeded
        };
        assert_eq!(job.all_gather(&[count])?, [count; 2]);
        Ok(())
    });
}

/// Runs a job whose last rank is killed, and whose others must pass.
fn with_a_killed_rank(ranks: usize, program: impl FnOnce() -> Result<()>) {
    let Some(mut command) = job(ranks, program) else { return };
    let output = fails_saying(&mut command, &[&format!("rank {}", ranks - 1), "SIGKILL"]);
    let passed = String::from_utf8_lossy(&output.stdout).matches(PASSED).count();
    assert_eq!(passed, ranks - 1, "{output:?}");
}

#[test]
fn a_rank_killed_in_mid_transfer_fails_operations_waits_and_barriers() {
    const BYTES: usize = 8 << 20;
    with_a_killed_rank(3, || {
        let mut job = Job::join()?;
        let mut queue = job.domain().queue()?;
        let inbox = job.domain().window_with(0, WindowOptions::new().notifications(1, &queue))?;
        let (_shared, all_shared) = windows(&mut job, 8, false)?;
        let (window, all) = windows(&mut job, 8 + BYTES, true)?;
        let victim = all[2];
        match job.rank() {
            0 => {
                queue.fetch(all_shared[2].at(0), AtomicOp::Sum, 1_u64)?;
                let mut buffer = job.domain().register(vec![1; BYTES])?;
                let failure = loop {
                    queue.post(Work::put(victim.at(8), buffer))?;
                    let completion = queue.wait()?;
                    let status = completion.status();
                    buffer = completion.into_buffer().expect("it comes back either way");
                    if status != Status::Success {
                        break status;
                    }
                };
                assert!(matches!(failure, Status::PeerLost | Status::Unreachable), "{failure:?}");
            }
            1 => {
                queue.post(Work::put_value(victim.at(0), 1_u64))?;
                let waited = queue.wait_notified(&inbox, 0, 1, None);
                assert!(matches!(waited, Err(Error::RankLost { rank: 2, .. })), "{waited:?}");
            }
            _ => {
                compute_until(&window, 0, 1)?;
                compute_until(&window, 8, 1)?;
                signal(process::id(), Signal::KILL);
            }
        }
        assert!(!job.device().is_reachable(2));
        for window in [victim, all_shared[2]] {
            assert_eq!(status(queue.get_value::<u64>(window.at(0))), Status::Unreachable);
        }
        let met = job.barrier();
        assert!(matches!(met, Err(Error::RankLost { rank: 2, .. })), "{met:?}");
        Ok(())
    });
}

#[test]
fn a_nic_that_is_never_idle_still_notices_a_death() {
    const BYTES: usize = 16 << 20;
    /// Far more than the test waits for.
    const COPIES: u64 = 1 << 14;
    with_a_killed_rank(2, || {
        let mut job = Job::join()?;
        let (window, all) = windows(&mut job, 8, false)?;
        if job.rank() == 1 {
            compute_until(&window, 0, 16)?;
            signal(process::id(), Signal::KILL);
        }
        let mut queue = job.domain().queue_with(QueueOptions::new().depth(2 * COPIES as usize))?;
        let (own, copies) = (job.domain().window(2 * BYTES)?, queue.counter()?);
        for _ in 0..COPIES / 8 {
            for _ in 0..8 {
                let copy = Work::put(own.remote().at(BYTES as u64), own.slice(0..BYTES));
                queue.post(copy.count(copies).more())?;
            }
            queue.post(Work::atomic(all[1].at(0), AtomicOp::Sum, 4_u64).more())?;
        }
        queue.ring();
        let met = job.barrier();
        assert!(matches!(met, Err(Error::RankLost { rank: 1, .. })), "{met:?}");
        assert!(queue.count(copies).succeeded < COPIES, "it noticed only once it was idle");
        // The rest of the copies then fail at once.
        own.revoke()
    });
}
