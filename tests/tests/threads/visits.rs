//! Threads that work on shared windows at once, each on an engine of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::soft::{self, Progress};
use ferrule::{AtomicOp, Result, Status, WindowOptions, Work};
use ferrule_tests::{assert_same, pattern};

use crate::run_threads;

#[test]
fn each_visit_is_applied_and_counted_once() -> Result<()> {
    let devices = soft::devices(2, Progress::Standby)?;
    let (queue, window) =
        (devices[0].domain().shared_queue()?, devices[1].domain().window(1 << 16)?);
    let tickets = run_threads(6, |thread| {
        let (own, bytes) = (window.remote().at(1000 + thread * 5000), pattern(thread, 5000));
        queue.put(own, &bytes).wait()?;
        assert_same(&queue.get(own, queue.domain().buffer(5000)?).wait()?, &bytes, "its own part");
        let draw = |_| queue.fetch(window.remote().at(0), AtomicOp::Sum, 1_u64).wait();
        (0..2000).map(draw).collect::<Result<Vec<_>>>()
    })?;
    let mut tickets = tickets.concat();
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..6 * 2000));
    let counters = devices[0].counters()?;
    assert_eq!((counters.direct_operations, counters.requests_sent), (6 * 2002, 0));
    // Only an engine that finds the NIC busy as it first asks for the window leaves one to a queue.
    assert!(counters.completions < counters.direct_operations, "{counters:?}");
    Ok(())
}

/// The target's NIC runs only when it is called, so work on its heap window stays unfinished.
#[test]
fn a_visit_waits_for_another_callers_work_on_its_rank_and_for_a_flush() -> Result<()> {
    let devices = soft::devices(3, Progress::Manual)?;
    let queue = devices[0].domain().shared_queue()?;
    let heap = devices[1].domain().window_with(8, WindowOptions::new().heap(true))?;
    let (same, other) = (devices[1].domain().window(8)?, devices[2].domain().window(8)?);
    let put = |window: &ferrule::Window, value: u64| {
        run_threads(1, |_| queue.post(Work::put_value(window.remote().at(0), value)).wait())
    };
    let words = || [&heap, &same, &other].map(|window| window.load::<u64>(0).unwrap());
    [&heap, &same, &other].into_iter().try_for_each(|window| put(window, 1).map(drop))?;
    assert_eq!(words(), [0, 0, 1]);
    let mut flush = queue.flush();
    put(&other, 2)?;
    assert_eq!(words(), [0, 0, 1]);
    while crate::poll_once(&mut flush).is_pending() {
        devices[1].progress();
    }
    assert_eq!(queue.get_value::<u64>(other.remote().at(0)).wait()?, 2);
    assert_eq!(words(), [1, 1, 2]);
    Ok(())
}

#[test]
fn no_thread_touches_a_window_once_it_is_revoked() -> Result<()> {
    let devices = soft::devices(2, Progress::Standby)?;
    let queue = devices[0].domain().shared_queue()?;
    for _ in 0..20 {
        let (window, added) = (devices[1].domain().window(8)?, AtomicU64::new(0));
        let at_revocation = run_threads(4, |thread| {
            if thread == 0 {
                while added.load(Relaxed) < 100 {
                    std::thread::yield_now();
                }
                return window.revoke().and_then(|()| window.load::<u64>(0));
            }
            loop {
                match queue.fetch(window.remote().at(0), AtomicOp::Sum, 1_u64).wait() {
                    Ok(_) => _ = added.fetch_add(1, Relaxed),
                    Err(error) if error.status() == Some(Status::RemoteKey) => return Ok(0),
                    Err(error) => return Err(error),
                }
            }
        })?[0];
        assert_eq!([window.load::<u64>(0)?, added.into_inner()], [at_revocation; 2]);
    }
    Ok(())
}
