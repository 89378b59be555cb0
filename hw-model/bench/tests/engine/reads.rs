//! Reads of host memory, whose completions come cut up, out of order, spoilt or never.

use ferrule_abi::card::{dma, map, register};

use crate::rig::{HOST_BYTES, Rig};

cases! {
    each_read_gets_its_own_bytes_or_fails: 6,
    a_read_sees_earlier_writes: 4,
    sixteen_requests_are_in_flight_at_once: 2,
    long_reads_keep_to_the_credit_for_completions: 2,
    a_released_read_asks_for_no_more: 2,
    lingering_ends_with_the_read_or_in_time: 2,
    tickets_run_out_and_come_back: 2,
    a_copy_takes_a_read_to_any_alignment: 2,
    an_unanswered_read_times_out: 1,
}

fn each_read_gets_its_own_bytes_or_fails(rig: &mut Rig) {
    let poisoned = rig.host_address(1);
    rig.host.habits.poisoned = poisoned..poisoned + 1;
    let end = rig.host.memory.base + HOST_BYTES;
    let mut open = Vec::new();
    for _ in 0..6 {
        loop {
            let length = rig.length(dma::MAX_READ);
            // Some run off the end of memory.
            let at = match rig.rng.u8(..16) {
                0 => end - rig.rng.u64(..=u64::from(length)),
                _ => rig.host_address(length),
            };
            match rig.request(at, length) {
                0 => break,
                ticket => open.push((ticket, at, length)),
            }
        }
        rig.rng.shuffle(&mut open);
        for (ticket, at, length) in open.split_off(open.len() / 3) {
            // The others are released unfinished, and must not spill into later reads.
            if rig.rng.u8(..4) != 0 {
                let bytes = at..at + u64::from(length);
                let fails = bytes.end > end || bytes.contains(&poisoned);
                assert_eq!(rig.outcome(ticket), if fails { dma::FAILED } else { dma::DONE });
                if !fails {
                    assert_eq!(rig.local_bytes(ticket, length), rig.host_bytes(at, length));
                }
            }
            rig.set(register::RELEASE, ticket);
        }
    }
}

fn a_read_sees_earlier_writes(rig: &mut Rig) {
    for _ in 0..20 {
        let length = rig.length(dma::MAX_READ);
        let (at, (source, bytes)) = (rig.host_address(length), rig.source(length));
        rig.write_host(at, source, length);
        let read_length = if rig.rng.bool() { length } else { 0 };
        let ticket = rig.request(at, read_length);
        assert_eq!(rig.outcome(ticket), dma::DONE);
        assert_eq!(rig.host_bytes(at, length), bytes);
        assert_eq!(rig.local_bytes(ticket, read_length), bytes[..read_length as usize]);
        rig.set(register::RELEASE, ticket);
    }
}

fn sixteen_requests_are_in_flight_at_once(rig: &mut Rig) {
    rig.host.habits.latency = 5000..=6000;
    let base = rig.host.memory.base;
    let tickets: Vec<_> = (0..32).map(|line| rig.request(base + 64 * line, 64)).collect();
    assert!(tickets.into_iter().all(|ticket| rig.outcome(ticket) == dma::DONE));
    assert_eq!(rig.host.most_reads, 16);
}

fn long_reads_keep_to_the_credit_for_completions(rig: &mut Rig) {
    (rig.host.habits.latency, rig.host.habits.max_read_bytes) = (5000..=6000, 512);
    let (base, start) = (rig.host.memory.base, rig.cycles);
    let tickets = [0, 8192].map(|skip| rig.request(base + skip, 8000));
    assert!(rig.cycles - start < 100, "the core has waited for credit");
    assert!(tickets.into_iter().all(|ticket| rig.outcome(ticket) == dma::DONE));
    assert_eq!(rig.host.most_completions, u64::from(dma::COMPLETIONS));
}

fn a_released_read_asks_for_no_more(rig: &mut Rig) {
    rig.host.habits.latency = 5000..=6000;
    let at = rig.host.memory.base;
    let tickets = [(); 3].map(|()| rig.request(at, dma::MAX_READ));
    tickets.into_iter().for_each(|ticket| rig.set(register::RELEASE, ticket));
    rig.run(500);
    let requests = rig.host.requests;
    rig.run(20_000);
    assert_eq!(rig.host.requests, requests);
    assert!((0..dma::TICKETS).all(|_| rig.request(at, 4) != 0), "a ticket was lost");
}

fn lingering_ends_with_the_read_or_in_time(rig: &mut Rig) {
    let (at, longest) = (rig.host.memory.base, u64::from(dma::LINGER_CYCLES));
    rig.host.habits.stall_percent = 0;
    for (latency, state, waits) in
        [(100, dma::DONE, 100..160), (5000, dma::LATER, longest..longest + 20)]
    {
        rig.host.habits.latency = latency..=latency;
        let (ticket, start) = (rig.request(at, 64), rig.cycles);
        rig.set(register::LINGER, ticket);
        assert_eq!(rig.state(ticket), state);
        assert!(waits.contains(&(rig.cycles - start)), "{} cycles", rig.cycles - start);
    }
}

fn tickets_run_out_and_come_back(rig: &mut Rig) {
    let at = rig.host.memory.base + 3;
    let tickets: Vec<_> = (0..dma::TICKETS).map(|_| rig.request(at, 9)).collect();
    let buffers = (0..dma::TICKETS).map(|n| map::READ_BUFFERS + n * map::BUFFER_BYTES + 3);
    assert!(tickets.iter().copied().eq(buffers));
    assert_eq!(rig.request(at, 9), 0);
    let freed = tickets[rig.rng.usize(..tickets.len())];
    rig.outcome(freed);
    rig.set(register::RELEASE, freed);
    assert_eq!(rig.request(at, 9), freed);
}

fn a_copy_takes_a_read_to_any_alignment(rig: &mut Rig) {
    for _ in 0..20 {
        let length = rig.length(dma::MAX_READ);
        let (at, (target, _)) = (rig.host_address(length), rig.source(length));
        let ticket = rig.request(at, length);
        assert_eq!(rig.outcome(ticket), dma::DONE);
        rig.set(register::TARGET, target);
        rig.command(register::COPY, ticket, length);
        rig.set(register::RELEASE, ticket);
        assert_eq!(rig.local_bytes(target, length), rig.host_bytes(at, length));
    }
}

fn an_unanswered_read_times_out(rig: &mut Rig) {
    let at = rig.host.memory.base;
    rig.host.habits.silent = at..at + 1;
    let (start, ticket) = (rig.cycles, rig.request(at, 1000));
    rig.host.habits.latency = 1..=10;
    rig.settle();
    rig.host.habits.silent = 0..0;
    // Others go on meanwhile, around the tag that is stuck.
    (0..20).for_each(|_| rig.check_read());
    assert_eq!(rig.outcome(ticket), dma::FAILED);
    let timeout = u64::from(dma::TIMEOUT_CYCLES);
    assert!((timeout..=2 * timeout + 100).contains(&(rig.cycles - start)));

    // The answer that comes after all must not reach the buffer's next user.
    rig.set(register::RELEASE, ticket);
    assert_eq!(rig.request(at + 4096, 100), ticket);
    assert_eq!(rig.outcome(ticket), dma::DONE);
    rig.host.answer_late();
    rig.run(5000);
    assert_eq!(rig.state(ticket), dma::DONE);
    assert_eq!(rig.local_bytes(ticket, 100), rig.host_bytes(at + 4096, 100));
}
