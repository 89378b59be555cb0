//! What waits for a rank that is gone fails. What that rank had sent still arrives.

use ferrule::{Error, Match, PortOptions, Result, Status, To, Work};
use ferrule_tests::{Rig, on_every_rig, pattern};

use super::{LONG, assert_holds, await_message, expect, open};
use crate::departures::{Exit, await_departure};

on_every_rig!(
    receives_from_a_rank_that_is_gone_fail,
    a_message_for_a_closed_port_does_not_hide_a_departure,
    a_rendezvous_fails_without_its_receiver,
    a_rendezvous_fails_without_its_sender,
    messages_outlive_their_sender,
    a_finished_rendezvous_outlives_its_sender,
);

fn receives_from_a_rank_that_is_gone_fail(rig: &Rig) -> Result<()> {
    for exit in Exit::BOTH {
        rig.run(2, |mut job| {
            let mut queue = open(job.domain(), 0)?;
            if job.rank() == 1 {
                job.barrier()?;
                return exit.take((queue, job));
            }
            queue.post(Work::receive(Match::rank(1).tag(1), job.domain().buffer(100)?))?;
            queue.post(Work::receive_many(Match::rank(1), job.domain().buffer(100)?, 1))?;
            // A crash may overtake the end of the barrier.
            let _ = job.barrier();
            for _ in 0..2 {
                let completion = queue.wait()?;
                assert_eq!((completion.rank(), completion.status()), (1, Status::Unreachable));
                assert!(completion.into_buffer().is_some());
            }
            let later = queue.receive(Match::rank(1), &mut []).map(drop);
            for result in [later, queue.send(To::rank(1), &[])] {
                assert_eq!(result.unwrap_err().status(), Some(Status::Unreachable));
            }
            let result = queue.receive(Match::any_rank(), &mut []);
            assert!(matches!(result, Err(Error::RankLost { rank: 1, .. })), "{result:?}");
            // The receive that gave up takes nothing.
            queue.send(To::rank(0), &pattern(1, 8))?;
            expect(&mut queue, Match::any_rank(), 1, 8)
        })?;
    }
    Ok(())
}

fn a_message_for_a_closed_port_does_not_hide_a_departure(rig: &Rig) -> Result<()> {
    for exit in Exit::BOTH {
        rig.run(2, |mut job| {
            let mut queue = open(job.domain(), 0)?;
            if job.rank() == 1 {
                queue.send(To::rank(0).port(1), &[1])?;
                job.barrier()?;
                return exit.take((queue, job));
            }
            // A crash may overtake the end of the barrier.
            let _ = job.barrier();
            let result = queue.receive(Match::rank(1), &mut []);
            assert_eq!(result.unwrap_err().status(), Some(Status::Unreachable));
            Ok(())
        })?;
    }
    Ok(())
}

fn a_rendezvous_fails_without_its_receiver(rig: &Rig) -> Result<()> {
    for exit in Exit::BOTH {
        rig.run(2, |job| {
            let mut queue = open(job.domain(), 0)?;
            if job.rank() == 1 {
                await_message(&mut queue, Match::rank(0))?;
                return exit.take((queue, job));
            }
            let error = queue.send(To::rank(1), &pattern(1, LONG)).unwrap_err();
            assert_eq!(error.status(), Some(Status::PeerLost));
            Ok(())
        })?;
    }
    Ok(())
}

fn a_rendezvous_fails_without_its_sender(rig: &Rig) -> Result<()> {
    rig.run(2, |mut job| {
        let mut queue = open(job.domain(), 0)?;
        if job.rank() == 1 {
            queue.post(Work::send_bytes(To::rank(0), &pattern(1, LONG)))?;
            job.barrier()?;
            return Exit::Panics.take((queue, job));
        }
        await_message(&mut queue, Match::rank(1))?;
        let _ = job.barrier();
        await_departure(&job, 1);
        let error = queue.receive(Match::rank(1), &mut vec![0; LONG]).unwrap_err();
        assert_eq!(error.status(), Some(Status::PeerLost));
        Ok(())
    })
    .map(drop)
}

fn messages_outlive_their_sender(rig: &Rig) -> Result<()> {
    let lengths = || (0..).zip([8, 0, 3000, 16, 100]);
    // Under the small cap, the last is still on the link when their sender has gone.
    for (cap, most) in [(1 << 20, 3000), (512, 16)] {
        rig.run(2, |mut job| {
            let mut queue = open(job.domain(), PortOptions::new(0).unexpected_bytes(cap))?;
            job.barrier()?;
            if job.rank() == 1 {
                return lengths().try_for_each(|(seed, n)| {
                    queue.send(To::rank(0), &pattern(seed, most.min(n)))
                });
            }
            await_departure(&job, 1);
            for (seed, length) in lengths() {
                expect(&mut queue, Match::rank(1), seed, most.min(length))?;
            }
            let error = queue.receive(Match::rank(1), &mut []).unwrap_err();
            assert_eq!(error.status(), Some(Status::Unreachable));
            Ok(())
        })?;
    }
    Ok(())
}

fn a_finished_rendezvous_outlives_its_sender(rig: &Rig) -> Result<()> {
    rig.run(2, |job| {
        let mut queue = open(job.domain(), 0)?;
        if job.rank() == 1 {
            return queue.send(To::rank(0), &pattern(1, LONG));
        }
        queue.post(Work::receive(Match::rank(1), job.domain().buffer(LONG)?))?;
        assert_holds(queue.wait()?, 1, LONG);
        Ok(())
    })
    .map(drop)
}
