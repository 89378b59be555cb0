//! Faults and resets: the card stops, says why, and works again afterwards.

use ferrule_abi::card::{CONTEXTS, bar, dma, ethernet, fault, map, register};

use crate::rig::Rig;

cases! {
    each_fault_stops_the_card_until_a_reset: 2,
    a_fed_watchdog_does_not_bite: 1,
    a_command_needs_bus_mastering: 1,
    nothing_follows_the_read_that_confirms_a_reset: 24,
    the_card_survives_losing_its_link: 12,
}

const NOWHERE: u32 = map::SRAM - 4;

fn each_fault_stops_the_card_until_a_reset(rig: &mut Rig) {
    let at = rig.host.memory.base;
    let copy_to_rom = |rig: &mut Rig| {
        rig.set(register::TARGET, map::ROM);
        rig.command(register::COPY, map::SRAM, 64);
    };
    let bad = |command, length| move |rig: &mut Rig| rig.command(command, map::SRAM, length);
    type Cause<'a> = &'a dyn Fn(&mut Rig);
    let causes: [(Cause<'_>, u32, u32); 13] = [
        (&|rig| rig.set(register::FAULT, fault::PANIC), fault::PANIC, 0),
        (&|rig| rig.set(register::WATCHDOG, 10), fault::WATCHDOG, 0),
        (&|rig| _ = rig.load(NOWHERE), fault::STRAY_ACCESS, NOWHERE),
        (&|rig| rig.store(map::READ_BUFFERS, 1), fault::STRAY_ACCESS, map::READ_BUFFERS),
        (&|rig| rig.write_host(at, NOWHERE, 4), fault::STRAY_ACCESS, NOWHERE),
        (&copy_to_rom, fault::STRAY_ACCESS, map::ROM),
        (&bad(register::READ, dma::MAX_READ + 1), fault::BAD_COMMAND, 0),
        (&bad(register::WRITE, dma::MAX_LENGTH + 1), fault::BAD_COMMAND, 0),
        (&bad(register::COPY, 1 << 31), fault::BAD_COMMAND, 0),
        (&bad(register::CHECK, 6), fault::BAD_COMMAND, 0),
        (&bad(register::SEND, ethernet::MAX_FRAME + 1), fault::BAD_COMMAND, 0),
        (&bad(register::SEAL, ethernet::CHECKED_FROM), fault::BAD_COMMAND, 0),
        (&bad(register::SEAL, ethernet::CHECKED_FROM + 6), fault::BAD_COMMAND, 0),
    ];
    for (cause, code, address) in causes {
        let requests = rig.host.requests;
        rig.set(register::STATE, 1);
        cause(rig);
        rig.run_until(|board| board.host.interrupts.len() == CONTEXTS as usize);
        rig.set(register::FAULT, fault::TRAP);
        rig.write_host(at, map::SRAM, 8);
        rig.set(register::SEND, 64);
        rig.set(register::INTERRUPT, 0);
        let ticket = rig.request(at, 8);
        assert_eq!(rig.outcome(ticket), dma::FAILED);
        rig.settle();
        assert_eq!([rig.read(bar::FAULT), rig.read(bar::FAULT_ADDRESS)], [code, address]);
        rig.host.interrupts.sort_unstable();
        assert!(rig.host.interrupts.drain(..).eq(0..CONTEXTS));
        assert_eq!((rig.host.requests - requests, rig.wire.sent.len()), (CONTEXTS.into(), 0));

        rig.reset();
        assert_eq!([rig.read(bar::FAULT), rig.read(bar::STATE)], [fault::NONE, 0]);
        rig.check_read();
    }
}

fn a_fed_watchdog_does_not_bite(rig: &mut Rig) {
    for cycles in [100, 100, 100, 0] {
        rig.set(register::WATCHDOG, cycles);
        rig.run(90);
    }
    rig.run(500);
    assert_eq!(rig.read(bar::FAULT), fault::NONE);
}

fn a_command_needs_bus_mastering(rig: &mut Rig) {
    let at = rig.host_address(8);
    for writes in [true, false] {
        rig.host.habits.bus_master = false;
        if writes {
            rig.write_host(at, map::SRAM, 8)
        } else {
            _ = rig.request(at, 8)
        }
        rig.settle();
        assert_eq!((rig.read(bar::FAULT), rig.host.requests), (fault::NOT_BUS_MASTER, 0));
        rig.reset();
    }
}

/// Leaves reads, an interrupt and a long write under way.
fn get_busy(rig: &mut Rig) {
    let at = rig.host.memory.base;
    (0..4).for_each(|_| _ = rig.request(at, 500));
    rig.set(register::INTERRUPT, 3);
    rig.write_host(at + 4096, map::SRAM, 50_000);
    let cycles = rig.rng.u64(..200);
    rig.run(cycles);
}

fn nothing_follows_the_read_that_confirms_a_reset(rig: &mut Rig) {
    get_busy(rig);
    rig.write(bar::RESET, 1);
    rig.read(bar::RESET);
    let requests = rig.host.requests;
    rig.write(bar::RESET, 0);
    rig.run(6000);
    assert_eq!(rig.host.requests, requests);
    assert!(rig.host.memory.writes.len() < 50_000 / 512, "the write was not cut short");
    rig.check_read();
    let at = rig.host.memory.base;
    assert!((0..dma::TICKETS).all(|_| rig.request(at, 4) != 0), "a ticket was lost");
}

fn the_card_survives_losing_its_link(rig: &mut Rig) {
    // Tags whose answers are lost stay taken until they time out, so leave some.
    rig.host.habits.max_read_bytes = 512;
    get_busy(rig);
    rig.host.habits.is_up = false;
    rig.run(1000);
    rig.host.habits.is_up = true;
    assert_eq!(rig.read(bar::MSIX_TABLE + 12), 1, "vectors are masked again");
    (0..4).for_each(|_| rig.check_read());
}
