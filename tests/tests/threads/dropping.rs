//! A caller that gives up takes nothing with it.

use std::time::Duration;

use ferrule::{
    Buffer, Error, Match, Message, PortOptions, QueueOptions, Result, SharedQueue, Status, To, Work,
};
use ferrule_tests::{Rig, assert_same, contents, for_each_seed, pattern};

use crate::{on_rigs, poll_once, with_port};

on_rigs!(
    a_dropped_operation_keeps_its_memory_and_goes_on,
    a_dropped_receive_takes_no_later_message,
    a_dropped_receive_passes_its_message_on,
    a_waiting_receive_gets_the_message_of_a_dropped_one,
    a_passed_on_message_can_be_peeked_and_claimed,
    a_short_receive_cuts_its_message_only_once_it_is_taken,
    a_message_at_the_cap_is_kept_whole_too,
    the_next_flush_returns_a_failure_that_no_caller_took,
    messages_stay_in_order_whichever_receives_are_dropped,
    a_dropped_wait_takes_no_notification_or_completion,
    a_wait_for_a_completion_hides_no_failure_from_a_flush,
    a_forgotten_carrier_stalls_nobody,
    dropping_the_queue_finishes_its_work,
    dropping_the_queue_finishes_sends_that_a_flush_holds_back,
);

const LONG: usize = 70_000;

fn buffer(queue: &SharedQueue, length: usize) -> Buffer {
    queue.domain().buffer(length).unwrap()
}

#[track_caller]
fn assert_holds((message, buffer): (Message, Buffer), seed: u64, length: usize) {
    assert_eq!(message.length, length as u64);
    assert_same(&buffer[..length], &pattern(seed, length), format_args!("message {seed}"));
}

/// Runs both queues until `receiver` has had `count` messages, without taking any answer.
fn await_arrivals(receiver: &SharedQueue, sender: &SharedQueue, count: u64) -> Result<()> {
    while receiver.domain().device().counters()?.messages_received < count {
        assert!(sender.poll().is_none() && receiver.poll().is_none());
    }
    receiver.flush().wait()
}

/// On a model, the rig also checks that the NIC never reaches freed memory.
fn a_dropped_operation_keeps_its_memory_and_goes_on(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let queue = cluster.domain(0).shared_queue()?;
    let data = pattern(1, 20 * 10_000);
    let window = cluster.domain(1).window_with(data.len(), rig.window_options())?;
    for (part, offset) in data.chunks(10_000).zip((0..).step_by(10_000)) {
        let at = window.remote().at(offset);
        drop(queue.run(Work::put(at, queue.domain().register(part.to_vec())?)));
        let _ = poll_once(&mut queue.get(at, buffer(&queue, part.len())));
    }
    queue.flush().wait()?;
    assert_same(&contents(&window), &data, "the window");
    Ok(())
}

fn a_dropped_receive_takes_no_later_message(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let (receiver, sender) = (with_port(cluster.domain(0))?, with_port(cluster.domain(1))?);
    let mut receive = receiver.receive(Match::any_rank(), buffer(&receiver, 4));
    assert!(matches!(receive.wait_timeout(Duration::from_millis(1)), Err(Error::TimedOut)));
    drop(receive);
    assert_eq!(receiver.peek(Match::any_rank())?, None);
    sender.send(To::rank(0), &pattern(1, 100)).wait()?;
    assert_holds(receiver.receive(Match::any_rank(), buffer(&receiver, 100)).wait()?, 1, 100);
    Ok(())
}

fn a_dropped_receive_passes_its_message_on(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let (receiver, sender) = (with_port(cluster.domain(0))?, with_port(cluster.domain(1))?);
    let (wanted, window) = (Match::rank(1).any_tag(), cluster.domain(0).window(200)?);
    let receives = [
        Work::receive_value::<u64>(wanted),
        Work::receive(wanted, buffer(&receiver, 200).slice(50..150)),
        Work::receive(wanted, window.slice(50..150)),
        Work::receive(wanted, buffer(&receiver, LONG)),
    ];
    let (receives, lengths) = (receives.map(|work| receiver.run(work)), [8, 100, 100, LONG, 3]);
    for (tag, length) in (0..).zip(lengths) {
        sender.try_post(Work::send_bytes(To::rank(0).tag(tag), &pattern(tag, length)))?;
    }
    await_arrivals(&receiver, &sender, 4)?;
    receives.into_iter().rev().for_each(drop);
    let other = receiver.peek(Match::rank(1))?.or(receiver.peek(Match::rank(0).any_tag())?);
    assert_eq!(other, None);

    // Passing one on twice keeps its place too.
    drop(receiver.receive(wanted, buffer(&receiver, 8)));
    let first = receiver.run(Work::receive_value::<[f32; 2]>(wanted)).wait()?;
    assert_eq!(first.value::<u64>()?.to_ne_bytes(), *pattern(0, 8));
    receiver.run(Work::receive(wanted, window.slice(100..200))).wait()?.result()?;
    assert_same(&contents(&window)[100..], &pattern(1, 100), "the window");
    for (tag, length) in (0..).zip(lengths).skip(2) {
        assert_holds(receiver.receive(wanted, buffer(&receiver, LONG)).wait()?, tag, length);
    }
    Ok(())
}

fn a_waiting_receive_gets_the_message_of_a_dropped_one(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let (receiver, sender) = (with_port(cluster.domain(0))?, with_port(cluster.domain(1))?);
    let receive = |wanted| receiver.receive(wanted, buffer(&receiver, 100));
    let [dropped, other, second, third] = [7, 8, 7, 7].map(|tag| receive(Match::rank(1).tag(tag)));
    sender.send(To::rank(0).tag(7), &pattern(1, 100)).wait()?;
    await_arrivals(&receiver, &sender, 1)?;
    drop(dropped);
    assert_holds(second.wait()?, 1, 100);
    for (tag, receive) in [(7, third), (8, other)] {
        sender.send(To::rank(0).tag(tag), &pattern(tag, 50)).wait()?;
        assert_holds(receive.wait()?, tag, 50);
    }
    Ok(())
}

fn a_passed_on_message_can_be_peeked_and_claimed(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let (receiver, sender) = (with_port(cluster.domain(0))?, with_port(cluster.domain(1))?);
    let wanted = Match::any_rank();
    let receives = [100, 40].map(|room| receiver.receive(wanted, buffer(&receiver, room)));
    for seed in 0..2 {
        sender.send(To::rank(0).immediate(seed), &pattern(seed, 100)).wait()?;
    }
    await_arrivals(&receiver, &sender, 2)?;
    drop(receives);
    let claimed = receiver.claim(wanted)?.unwrap();
    assert_eq!((claimed.message().immediate, receiver.peek(wanted)?.unwrap().immediate), (0, 1));

    let cut = receiver.run(Work::receive(wanted, buffer(&receiver, 60))).wait()?;
    assert!(matches!(cut.result(), Err(Error::Truncated { message, .. }) if message.length == 100));
    assert_same(&cut.into_buffer().unwrap(), &pattern(1, 100)[..60], "the start");
    let whole = receiver.run(Work::receive_claimed(claimed, buffer(&receiver, 100))).wait()?;
    assert_holds((whole.message()?, whole.into_buffer().unwrap()), 0, 100);
    assert_eq!(receiver.peek(wanted)?, None);
    Ok(())
}

fn a_short_receive_cuts_its_message_only_once_it_is_taken(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let (receiver, sender) = (with_port(cluster.domain(0))?, with_port(cluster.domain(1))?);
    let (wanted, mut arrivals) = (Match::rank(1), 0);
    let short = |room| match room {
        8 => receiver.run(Work::receive_value::<u64>(wanted)),
        _ => receiver.run(Work::receive(wanted, buffer(&receiver, room))),
    };
    for (length, room) in [(9, 8), (1000, 8), (1000, 0), (40_000, 500), (LONG, 8), (LONG, 69_999)] {
        for (is_unexpected, is_taken) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            arrivals += 1;
            let early = (!is_unexpected).then(|| short(room));
            sender.try_post(Work::send_bytes(To::rank(0), &pattern(arrivals, length)))?;
            while is_unexpected && receiver.peek(wanted)?.is_none() {
                assert!(sender.poll().is_none());
            }
            let receive = early.unwrap_or_else(|| short(room));
            if is_taken {
                let cut = receive.wait()?;
                assert_eq!((cut.status(), cut.length()), (Status::Truncated, length as u64));
                let start = cut.into_buffer().map_or(Vec::new(), |start| start.to_vec());
                assert_same(&start, &pattern(arrivals, length)[..start.len()], "the start");
                continue;
            }
            // The one is dropped with its message, and the other perhaps while that still comes.
            while !is_unexpected
                && receiver.domain().device().counters()?.messages_received < arrivals
            {
                assert!(sender.poll().is_none() && receiver.poll().is_none());
            }
            drop(receive);
            drop(short(room));
            assert_holds(
                receiver.receive(wanted, buffer(&receiver, length)).wait()?,
                arrivals,
                length,
            );
        }
    }
    assert_eq!(receiver.peek(wanted)?, None);
    Ok(())
}

fn a_message_at_the_cap_is_kept_whole_too(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let port = PortOptions::new(0).unexpected_bytes(4096);
    let receiver = cluster.domain(0).shared_queue_with(QueueOptions::new().port(port))?;
    let (sender, wanted) = (with_port(cluster.domain(1))?, Match::rank(1));
    let short = receiver.run(Work::receive_value::<u64>(wanted));
    for seed in 0..2 {
        sender.try_post(Work::send_bytes(To::rank(0), &pattern(seed, 30_000)))?;
    }
    while receiver.domain().device().counters()?.messages_received == 0 {
        assert!(sender.poll().is_none() && receiver.poll().is_none());
    }
    drop(short);
    for seed in 0..2 {
        assert_holds(receiver.receive(wanted, buffer(&receiver, 30_000)).wait()?, seed, 30_000);
    }
    Ok(())
}

fn the_next_flush_returns_a_failure_that_no_caller_took(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let queue = with_port(cluster.domain(0))?;
    let window = cluster.domain(1).window_with(8, rig.window_options())?;
    let failing = || queue.put_value(window.remote().at(8), 1_u64);
    let flush = || queue.flush().wait().map_err(|error| error.status());
    let once = [Err(Some(Status::RemoteBounds)), Ok(())];

    drop(failing());
    assert_eq!([flush(), flush()], once, "dropped at once");

    let put = failing();
    assert_eq!(flush(), Ok(()), "its caller may yet take it");
    drop(put);
    assert_eq!([flush(), flush()], once, "dropped once it was over");

    drop(queue.send(To::rank(2), b"to nobody"));
    assert_eq!(flush(), Err(Some(Status::BadPeer)), "it failed in its own call");

    drop((failing(), queue.receive(Match::rank(1), buffer(&queue, 8))));
    assert_eq!(queue.completion().wait()?.status(), Status::RemoteBounds);
    assert!(failing().wait().is_err());
    assert_eq!(flush(), Ok(()), "callers have had both");
    Ok(())
}

fn messages_stay_in_order_whichever_receives_are_dropped(rig: &Rig) -> Result<()> {
    for_each_seed(4, |random| {
        let cluster = rig.open(2)?;
        let (receiver, sender) = (with_port(cluster.domain(0))?, with_port(cluster.domain(1))?);
        let receive = || receiver.run(Work::receive_value::<u64>(Match::rank(1)));
        let (mut sent, mut received) = (0_u64, 0);
        while received < 150 {
            let mut doomed: Vec<_> = (0..random.u8(0..4)).map(|_| receive()).collect();
            for _ in 0..random.u8(0..3) {
                sender.post(Work::send_value(To::rank(0), sent)).wait()?;
                sent += 1;
            }
            (0..random.u8(0..8)).for_each(|_| assert!(receiver.poll().is_none()));
            random.shuffle(&mut doomed);
            drop(doomed);
            if received < sent && random.bool() {
                assert_eq!(receive().wait()?.value::<u64>()?, received);
                received += 1;
            }
        }
        Ok(())
    });
    Ok(())
}

fn a_dropped_wait_takes_no_notification_or_completion(rig: &Rig) -> Result<()> {
    let cluster = rig.open(1)?;
    let queue = cluster.domain(0).shared_queue()?;
    let window =
        cluster.domain(0).window_with(0, rig.window_options().shared_notifications(1, &queue))?;
    drop((queue.notified(&window, 0, 2), queue.completion()));
    let [first, second] = [(); 2].map(|()| (queue.notified(&window, 0, 2), queue.completion()));
    let knock = || Work::put_bytes(window.remote().at(0), &[]).notify(0);
    queue.try_post(knock())?;
    queue.try_post(knock().signal(7))?;
    queue.flush().wait()?;
    assert!(!queue.test_notified(&window, 0, 1)?);
    drop(first);
    second.0.wait()?;
    assert_eq!(second.1.wait()?.id(), 7);
    assert!(!queue.test_notified(&window, 0, 1)? && queue.poll().is_none());
    Ok(())
}

fn a_wait_for_a_completion_hides_no_failure_from_a_flush(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let queue = cluster.domain(0).shared_queue()?;
    let window = cluster.domain(1).window_with(8, rig.window_options())?;
    let flush = || queue.flush().wait().map_err(|error| error.status());
    let waiting_with_a_failure = || -> Result<_> {
        let waiting = queue.completion();
        queue.try_post(Work::put_value(window.remote().at(8), 1_u64))?;
        queue.run(Work::flush_all()).wait()?.result()?;
        // By its end, this has had the worker hand the failure over.
        queue.get_value::<u64>(window.remote().at(0)).wait()?;
        assert!(queue.poll().is_none());
        Ok(waiting)
    };

    drop(waiting_with_a_failure()?);
    assert_eq!([flush(), flush()], [Err(Some(Status::RemoteBounds)), Ok(())], "dropped first");

    let waiting = waiting_with_a_failure()?;
    assert_eq!(flush(), Err(Some(Status::RemoteBounds)), "dropped later");
    drop(waiting);
    assert_eq!(flush(), Ok(()), "reported twice");

    assert_eq!(waiting_with_a_failure()?.wait()?.status(), Status::RemoteBounds);
    assert_eq!(flush(), Ok(()), "its caller has had it");
    assert!(queue.poll().is_none());
    Ok(())
}

fn a_forgotten_carrier_stalls_nobody(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let (queue, window) =
        (with_port(cluster.domain(0))?, cluster.domain(1).window_with(8, rig.window_options())?);
    window.store(0, 5_u64)?;
    let mut carrier = queue.run(Work::receive_value::<u64>(Match::rank(1)));
    assert!(poll_once(&mut carrier).is_pending());
    let (own, word) = (queue.clone(), window.remote().at(0));
    let read = crate::run_tasks(0, [async move { own.get_value::<u64>(word).await.unwrap() }]);
    assert_eq!((read[0], queue.get_value::<u64>(word).wait()?), (5, 5));
    Ok(())
}

fn dropping_the_queue_finishes_its_work(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let window = cluster.domain(1).window_with(8, rig.window_options())?;
    let queue = cluster.domain(0).shared_queue_with(QueueOptions::new().depth(2))?;
    for _ in 0..100 {
        drop(queue.fetch(window.remote().at(0), ferrule::AtomicOp::Sum, 1_u64));
    }
    drop(queue);
    assert_eq!(window.load::<u64>(0)?, 100);
    Ok(())
}

fn dropping_the_queue_finishes_sends_that_a_flush_holds_back(rig: &Rig) -> Result<()> {
    let cluster = rig.open(2)?;
    let window = cluster.domain(1).window_with(LONG, rig.window_options())?;
    let receiver = with_port(cluster.domain(1))?;
    let queue = cluster.domain(0).shared_queue_with(QueueOptions::new().depth(2).port(0))?;
    drop(queue.put(window.remote().at(0), &pattern(1, LONG)));
    drop(queue.flush());
    (0..100_u64).for_each(|number| drop(queue.run(Work::send_value(To::rank(1), number))));
    drop(queue);
    for number in 0..100 {
        let mut receive = receiver.run(Work::receive_value::<u64>(Match::rank(0)));
        assert_eq!(receive.wait_timeout(Duration::from_secs(30))?.value::<u64>()?, number);
    }
    Ok(())
}
