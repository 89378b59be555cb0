//! Software NICs on the loopback interface.

use std::time::Duration;

use ferrule::soft::{self, Progress, UdpOptions};
use ferrule::{AtomicOp, Match, QueueOptions, Result, To, WindowOptions};
use ferrule_tests::{assert_same, pattern};

#[test]
fn atomics_over_both_links_share_one_word_on_both_versions_of_ip() -> Result<()> {
    const DRAWS: u64 = 300;
    for interface in ["127.0.0.1", "::1"] {
        let devices =
            soft::udp_devices(4, 2, Progress::Standby, &UdpOptions::new().interface(interface))?;
        let drawn = soft::run_on(devices, |mut job| {
            let window = job.domain().window_with(8, WindowOptions::new())?;
            let counter = job.exchange(&window)?[0].at(0);
            let mut queue = job.domain().queue()?;
            let draw = |_| queue.fetch(counter, AtomicOp::Sum, 1_u64);
            let tickets = (0..DRAWS).map(draw).collect::<Result<Vec<_>>>()?;
            job.barrier()?;
            let counters = job.device().counters()?;
            // The first draw may follow the exchange through the target's NIC.
            assert_eq!(counters.direct_operations >= DRAWS - 1, job.rank() < 2);
            assert!(job.rank() < 2 || counters.datagrams_sent >= DRAWS);
            Ok(tickets)
        })?;
        let mut tickets = drawn.into_iter().collect::<Result<Vec<_>>>()?.concat();
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..4 * DRAWS), "on {interface}");
    }
    Ok(())
}

#[test]
fn a_rank_that_computes_for_longer_than_the_time_out_is_not_dead() -> Result<()> {
    let timeout = Duration::from_secs(1);
    let devices = soft::udp_devices(2, 1, Progress::Manual, &UdpOptions::new().timeout(timeout))?;
    let results = soft::run_on(devices, |mut job| {
        job.barrier()?;
        if job.rank() == 1 {
            std::thread::sleep(2 * timeout);
        }
        job.barrier()
    })?;
    results.into_iter().collect()
}

#[test]
fn streamed_messages_outlive_a_sender_that_closes_while_their_receiver_computes() -> Result<()> {
    const BYTES: usize = 60_000;
    let timeout = Duration::from_secs(1);
    let devices = soft::udp_devices(2, 1, Progress::Manual, &UdpOptions::new().timeout(timeout))?;
    let results = soft::run_on(devices, |mut job| {
        let (mut queue, rank) = (job.domain().queue_with(QueueOptions::new().port(0))?, job.rank());
        let mut pass = |seed| match (rank, pattern(seed, BYTES), vec![0; BYTES]) {
            (0, message, _) => queue.send(To::rank(1), &message),
            (_, message, mut room) => {
                queue.receive(Match::rank(0), &mut room).map(|_| assert_same(&room, &message, seed))
            }
        };
        let mut streamed = [0];
        while streamed == [0] {
            pass(0)?;
            streamed = [job.device().counters()?.bytes_streamed];
            job.all_reduce(&mut streamed, |left, right| left + right)?;
        }
        std::thread::sleep(2 * timeout * rank);
        (1..50).try_for_each(pass)
    })?;
    results.into_iter().collect()
}

#[test]
fn a_bad_option_is_refused_with_its_limit() {
    let taken = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for (options, expected) in [
        (UdpOptions::new().mtu(100), "limit of 656"),
        (UdpOptions::new().timeout(Duration::ZERO), "100ms"),
        (UdpOptions::new().ports(port..=port), "in use"),
    ] {
        let message = soft::udp_devices(2, 1, Progress::Manual, &options).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
