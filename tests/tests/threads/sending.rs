//! Threads that send at once, each on the lane to its own peer.

use ferrule::soft::{self, Progress};
use ferrule::{Match, Result, Status, To, Work};
use ferrule_tests::{assert_same, pattern};

use crate::{poll_once, run_threads, with_port};

#[test]
fn short_messages_to_different_ranks_need_no_endpoint() -> Result<()> {
    let devices = soft::devices(4, Progress::Manual)?;
    let queues = devices.iter().map(|it| with_port(&it.domain())).collect::<Result<Vec<_>>>()?;
    let message = |number: u64| pattern(number, number as usize);
    for rank in 1..4 {
        queues[0].send(To::rank(rank), b"first").wait()?;
    }
    run_threads(3, |thread| {
        (0..200).try_for_each(|it| queues[0].send(To::rank(thread as u32 + 1), &message(it)).wait())
    })?;
    let counters = devices[0].counters()?;
    assert_eq!((counters.messages_sent, counters.completions), (3 * 201, 0));
    for queue in &queues[1..] {
        let receive = || queue.receive(Match::rank(0), queue.domain().buffer(200).unwrap()).wait();
        assert_eq!(receive()?.1[..5], *b"first");
        for number in 0..200 {
            let (found, bytes) = receive()?;
            assert_same(&bytes[..found.length as usize], &message(number), "in order");
        }
    }
    Ok(())
}

/// Long messages and full rings take the lanes back all the time, and a private queue does too.
#[test]
fn each_threads_messages_stay_whole_and_in_order_while_lanes_change_hands() -> Result<()> {
    const SENDERS: u64 = 4;
    let devices = soft::devices(3, Progress::Standby)?;
    let queues = devices.iter().map(|it| with_port(&it.domain())).collect::<Result<Vec<_>>>()?;
    let messages = |sender: u64| {
        let mut random = fastrand::Rng::with_seed(sender);
        let lengths = [0, 8, 16, 17, 300, 300, 9_000, 16_384, 16_385, 70_000];
        (0..300).map(move |it| pattern(sender << 32 | it, lengths[random.usize(..lengths.len())]))
    };
    run_threads(2 * SENDERS, |thread| {
        let (sender, rank) = (thread % SENDERS, 1 + thread as usize % 2);
        let (to, queue) = (To::rank(rank as u32).tag(sender), &queues[rank]);
        if thread == 0 {
            let mut own = devices[0].domain().queue_with(ferrule::QueueOptions::new().port(1))?;
            return messages(sender).try_for_each(|bytes| own.send(to, &bytes));
        } else if thread < SENDERS {
            let post = |bytes: Vec<u8>| queues[0].post(Work::send_bytes(to, &bytes)).wait();
            return messages(sender).try_for_each(post);
        }
        let mut buffer = queue.domain().buffer(70_000)?;
        for expected in messages(sender) {
            let found;
            (found, buffer) = queue.receive(Match::rank(0).tag(sender), buffer).wait()?;
            assert_same(&buffer[..found.length as usize], &expected, "the next of its sender");
        }
        Ok(())
    })?;
    assert_eq!(devices[0].counters()?.messages_sent, SENDERS * 300);
    queues[0].flush().wait()
}

/// Rank 1 runs only when it is called, so the put stays unfinished.
#[test]
fn a_fenced_send_holds_back_later_ones_to_any_rank() -> Result<()> {
    let devices = soft::devices(3, Progress::Manual)?;
    let queues = devices.iter().map(|it| with_port(&it.domain())).collect::<Result<Vec<_>>>()?;
    let heap = devices[1].domain().window_with(8, ferrule::WindowOptions::new().heap(true))?;
    queues[0].post(Work::put_value(heap.remote().at(0), 1_u64)).wait()?;
    queues[0].post(Work::send_bytes(To::rank(1), b"fenced").fence()).wait()?;
    let mut later = queues[0].send(To::rank(2), b"later");
    devices[2].progress();
    assert_eq!(queues[2].peek(Match::rank(0))?, None);
    while poll_once(&mut later).is_pending() {
        devices[1].progress();
    }
    assert_eq!(heap.load::<u64>(0)?, 1);
    devices[2].progress();
    assert!(queues[2].peek(Match::rank(0))?.is_some());
    Ok(())
}

#[test]
fn a_lane_is_closed_when_its_peer_goes_and_to_a_queue_with_no_port() -> Result<()> {
    let mut devices = soft::devices(2, Progress::Manual)?;
    let (queue, portless) = (with_port(&devices[0].domain())?, devices[0].domain().shared_queue()?);
    let receiver = with_port(&devices[1].domain())?;
    queue.send(To::rank(1), b"heard").wait()?;
    let refusal = |result: Result<()>| result.unwrap_err().status();
    assert_eq!(refusal(portless.send(To::rank(1), b"no").wait()), Some(Status::NoPort));
    devices[1].progress();
    assert!(receiver.peek(Match::rank(0))?.is_some());
    drop((receiver, devices.pop()));
    devices[0].progress();
    assert_eq!(refusal(queue.send(To::rank(1), b"no").wait()), Some(Status::Unreachable));
    Ok(())
}
