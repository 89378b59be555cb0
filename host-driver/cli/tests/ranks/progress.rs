//! Who runs the firmware, and that nobody does while there is no work.

use std::time::Duration;
use std::{fs, process, thread};

use ferrule::soft::{self, Progress};
use ferrule::{AtomicOp, Error, Job, QueueOptions, Result, Window, WindowOptions, Work};

use crate::common::eventually;
use crate::{compute_until, on_ranks, windows};

const ADDS: u64 = 200;

/// Rank 1 adds to a heap window of rank 0, which waits for that in `serve`.
fn add_to_heap(progress: Progress, serve: impl Fn(&Job, &Window) -> Result<()>) {
    on_ranks(2, || {
        let mut job = Job::join_with(progress)?;
        let (window, all) = windows(&mut job, 8, true)?;
        if job.rank() == 0 {
            serve(&job, &window)?;
            assert_eq!(job.device().counters()?.atomics_served, ADDS);
        } else {
            let mut queue = job.domain().queue()?;
            for earlier in 0..ADDS {
                assert_eq!(queue.fetch(all[0].at(0), AtomicOp::Sum, 1_u64)?, earlier);
            }
        }
        let threads = thread_states(process::id());
        let has_nic_thread = threads.iter().any(|state| state.contains("ferrule-nic"));
        assert!(!has_nic_thread || progress != Progress::Manual, "{threads:?}");
        job.barrier()
    });
}

#[test]
fn the_standby_thread_serves_a_target_that_computes() {
    add_to_heap(Progress::Standby, |_, window| compute_until(window, 0, ADDS));
}

#[test]
fn a_dedicated_thread_serves_a_target_that_computes() {
    add_to_heap(Progress::Dedicated, |_, window| compute_until(window, 0, ADDS));
}

#[test]
fn a_manual_target_serves_when_it_calls() {
    add_to_heap(Progress::Manual, |job, window| {
        while window.load::<u64>(0)? < ADDS {
            job.device().progress();
            thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn a_manual_target_serves_nothing_until_it_calls() -> Result<()> {
    let devices = soft::devices(2, Progress::Manual)?;
    let window = devices[1].domain().window_with(8, WindowOptions::new().heap(true))?;
    let mut queue = devices[0].domain().queue()?;
    queue.post(Work::fetch(window.remote().at(0), AtomicOp::Sum, 1_u64))?;
    assert!(matches!(queue.wait_timeout(Duration::from_millis(30)), Err(Error::TimedOut)));
    assert_eq!(window.load::<u64>(0)?, 0);
    devices[1].progress();
    assert_eq!(window.load::<u64>(0)?, 1);
    queue.wait()?.result()
}

/// Each thread's name, state and context switches.
fn thread_states(process: u32) -> Vec<String> {
    let wanted =
        |line: &&str| ["Name:", "State:", "ctxt_switches"].iter().any(|f| line.contains(f));
    fs::read_dir(format!("/proc/{process}/task"))
        .unwrap()
        .map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap())
        .map(|status| status.lines().filter(wanted).collect())
        .collect()
}

#[test]
fn a_waiting_process_sleeps_and_is_woken() {
    on_ranks(2, || {
        let mut job = Job::join()?;
        let waiter = job.all_gather(&[process::id()])?[0];
        if job.rank() == 1 {
            let states = eventually("no thread of the waiting rank runs", || {
                let before = thread_states(waiter);
                // Many of the standby thread's ticks.
                thread::sleep(Duration::from_millis(300));
                let asleep = before.iter().all(|state| state.contains("(sleeping)"));
                (asleep && thread_states(waiter) == before).then_some(before)
            });
            assert!(states.iter().any(|state| state.contains("ferrule-nic")), "{states:?}");
        }
        job.barrier()
    });
}

/// With no polling before a sleep, each round trip needs several wake-ups, and none may be lost.
#[test]
fn sleepers_play_ping_pong() {
    on_ranks(2, || {
        let mut job = Job::join()?;
        let options = QueueOptions::new().spin(Duration::ZERO);
        let mut queue = job.domain().queue_with(options)?;
        let inbox = job.domain().window_with(8, WindowOptions::new().notifications(1, &queue))?;
        let peer = job.exchange(&inbox)?[1 - job.rank() as usize];
        for turn in 0..4000_u64 {
            if turn % 2 == u64::from(job.rank()) {
                queue.post(Work::put_value(peer.at(0), turn).notify(0))?;
            } else {
                queue.wait_notified(&inbox, 0, 1, None)?;
                assert_eq!(inbox.load::<u64>(0)?, turn);
            }
        }
        queue.flush()?;
        job.barrier()
    });
}
