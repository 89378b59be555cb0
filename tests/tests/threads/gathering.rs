//! Many callers' operations on single words, which travel as indexed operations.

use ferrule::soft::{self, Progress};
use ferrule::{AtomicOp, Device, Pending, RemoteWindow, Result, SharedQueue, Status};
use ferrule::{Window, WindowOptions};

use crate::poll_once;

const WORDS: u64 = 8;

fn heap(device: &Device) -> Result<Window> {
    device.domain().window_with(8 * WORDS as usize, WindowOptions::new().heap(true))
}

/// While it lasts, the queue has a carrier, and so others leave the doorbell to that.
fn carrier<'a>(queue: &'a SharedQueue, window: &Window) -> Pending<'a, u64> {
    let mut carrier = queue.get_value(window.remote().at(0));
    // With fewer passes, the standby thread would take its place at once.
    assert!((0..12).all(|_| poll_once(&mut carrier).is_pending()));
    carrier
}

fn finish<T>(mut pending: Pending<'_, T>, targets: &[Device]) -> Result<T> {
    loop {
        match poll_once(&mut pending) {
            std::task::Poll::Ready(result) => return result,
            std::task::Poll::Pending => targets.iter().for_each(Device::progress),
        }
    }
}

/// Plain arrays are the oracle. One window's length is a lie, and some places are bad.
#[test]
fn gathered_operations_end_as_they_would_one_by_one() -> Result<()> {
    let devices = soft::devices(3, Progress::Manual)?;
    let (queue, windows) =
        (devices[0].domain().shared_queue()?, [heap(&devices[1])?, heap(&devices[2])?]);
    let exact = windows.each_ref().map(Window::remote);
    let names = [exact[0], exact[1], RemoteWindow::new(2, exact[1].key(), 1 << 20)];
    let (mut random, mut memory) = (fastrand::Rng::with_seed(17), [[0_u64; WORDS as usize]; 2]);
    for _ in 0..40 {
        let (carrier, mut fetches, mut puts, mut kind) =
            (carrier(&queue, &windows[0]), vec![], vec![], 0);
        for _ in 0..random.usize(1..700) {
            kind = if random.u8(..40) == 0 { random.u8(..5) } else { kind };
            let name = if random.u8(..60) == 0 { 2 } else { random.usize(..2) };
            let may_be_outside = name == 2 || random.u8(..) < 16;
            let index = random.u64(..WORDS + u64::from(may_be_outside));
            let (at, operand) = (names[name].at(8 * index), random.u64(..4));
            let word = memory[name.min(1)].get_mut(index as usize);
            let old = word.as_deref().copied().ok_or(Some(Status::RemoteBounds));
            let (fetch, new) = match (kind, old.unwrap_or(0)) {
                (0, old) => (Some(queue.fetch(at, AtomicOp::Sum, operand)), old + operand),
                (1, old) => (Some(queue.fetch(at, AtomicOp::Min, operand)), old.min(operand)),
                (2, old) => {
                    (Some(queue.compare_swap(at, 1, operand)), if old == 1 { operand } else { old })
                }
                (3, old) => (Some(queue.get_value(at)), old),
                _ => (None, operand),
            };
            word.into_iter().for_each(|word| *word = new);
            match fetch {
                Some(fetch) if old.is_ok() && random.u8(..50) == 0 => drop(fetch),
                Some(fetch) => fetches.push((fetch, old)),
                None => puts.push((queue.put_value(at, operand), old.map(drop))),
            }
        }
        finish(carrier, &devices)?;
        for (fetch, expected) in fetches {
            assert_eq!(finish(fetch, &devices).map_err(|it| it.status()), expected);
        }
        for (put, expected) in puts {
            assert_eq!(finish(put, &devices).map_err(|it| it.status()), expected);
        }
        finish(queue.flush(), &devices)?;
        for (window, words) in windows.iter().zip(memory) {
            assert_eq!(std::array::from_fn(|it| window.load::<u64>(8 * it).unwrap()), words);
        }
    }
    let counters = devices[0].counters()?;
    assert!(counters.descriptors < counters.requests_sent, "nothing was gathered: {counters:?}");
    Ok(())
}

#[test]
fn each_operation_of_a_run_hears_of_a_revoked_window_or_a_lost_rank() -> Result<()> {
    let mut devices = soft::devices(3, Progress::Manual)?;
    let (queue, windows) =
        (devices[0].domain().shared_queue()?, [heap(&devices[1])?, heap(&devices[2])?]);
    let carrier = carrier(&queue, &windows[0]);
    let add = |index: usize| queue.fetch(windows[index % 2].remote().at(8), AtomicOp::Sum, 1_u64);
    let adds: Vec<_> = (0..200).map(add).collect();
    let [revoked, lost] = windows;
    revoked.revoke()?;
    drop((lost, devices.pop()));
    drop(finish(carrier, &devices));
    let outcomes = adds.into_iter().map(|add| finish(add, &devices)).collect::<Vec<_>>();
    // Revoking and leaving both run their NIC, which may have had the first adds by then.
    for rank in 0..2 {
        let of_rank = || outcomes.iter().skip(rank).step_by(2);
        let tickets: Vec<_> = of_rank().map_while(|it| it.as_ref().ok().copied()).collect();
        assert!(tickets.iter().copied().eq(0..tickets.len() as u64));
        assert!(rank == 1 || revoked.load::<u64>(8)? == tickets.len() as u64);
        for failure in of_rank().skip(tickets.len()) {
            let causes = [
                &[Status::RemoteKey][..],
                &[Status::PeerLost, Status::Unreachable, Status::RemoteKey],
            ];
            assert!(causes[rank].contains(&failure.as_ref().unwrap_err().status().unwrap()));
        }
    }
    Ok(())
}
