//! The core's own accesses, and commands that read local memory.

use ferrule_abi::card::{bar, dma, fault, map, register};
use ferrule_rtl::Memory;

use crate::rig::Rig;

cases! {
    loads_and_stores_take_any_alignment: 2,
    slow_and_fast_memories_are_read_beside_the_hauler: 4,
    common_accesses_take_one_cycle: 1,
    writes_change_exactly_their_bytes_in_order: 12,
    a_source_can_be_reused_at_once: 4,
    copies_change_exactly_their_bytes: 4,
    checks_give_ethernets_crc: 2,
    hauled_commands_look_instant: 6,
    a_long_command_leaves_the_core_free: 1,
    a_buffer_can_be_released_while_it_is_copied: 2,
}

fn loads_and_stores_take_any_alignment(rig: &mut Rig) {
    let mut expected = rig.sram[..64].to_vec();
    for _ in 0..2000 {
        let (offset, size_log2, value) = (rig.rng.u32(..=60), rig.rng.u8(..3), rig.rng.u32(..));
        let bytes = &mut expected[offset as usize..][..1 << size_log2];
        if rig.rng.bool() {
            rig.access(map::SRAM + offset, size_log2, Some(value));
            bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
        } else {
            let loaded = rig.access(map::SRAM + offset, size_log2, None);
            assert_eq!(loaded.to_le_bytes()[..bytes.len()], *bytes);
        }
    }
}

fn slow_and_fast_memories_are_read_beside_the_hauler(rig: &mut Rig) {
    const SIZE: u32 = 64;
    let (data, base) = (map::SRAM + map::CODE_BYTES, rig.host.memory.base);
    let bytes = rig.sram[..SIZE as usize].to_vec();
    rig.preload(Memory::Rom, &bytes);
    rig.host.write(bar::MAILBOX, &bytes);
    rig.settle();
    for round in 0..600 {
        if round % 50 == 0 {
            rig.set(register::TARGET, data + 8000);
            rig.command(register::COPY, data + round, 1000);
        }
        let window = [map::ROM, map::SRAM, map::MAILBOX][rig.rng.usize(..3)];
        let (offset, size_log2) = (rig.rng.u32(..=SIZE - 4), rig.rng.u8(..3));
        let loaded = rig.access(window + offset, size_log2, None).to_le_bytes();
        assert_eq!(loaded[..1 << size_log2], bytes[offset as usize..][..1 << size_log2]);
        if round % 50 == 49 {
            let copied = rig.local_bytes(data + 8000, 1000);
            assert!(copied == rig.sram[(map::CODE_BYTES + round - 49) as usize..][..1000]);
            rig.write_host(base, window + offset, SIZE - offset);
            rig.settle();
            assert_eq!(rig.host_bytes(base, SIZE - offset), bytes[offset as usize..]);
        }
    }
}

fn common_accesses_take_one_cycle(rig: &mut Rig) {
    let mut cycles = |address, size_log2, stored| {
        rig.load(map::SRAM);
        let before = rig.cycles;
        rig.access(address, size_log2, stored);
        rig.load(map::SRAM);
        // The bench spends two cycles of its own on a load, and one on a store.
        rig.cycles - before - 3 - if stored.is_some() { 1 } else { 2 }
    };
    let writable = [map::SRAM, map::SRAM + map::CODE_BYTES, map::SEND_BUFFERS];
    for (offset, size_log2, expected) in [(0, 2, 1), (3, 0, 1), (1, 1, 1), (2, 1, 1), (1, 2, 2)] {
        for window in writable.into_iter().chain([map::READ_BUFFERS, map::FRAME_BUFFERS]) {
            assert_eq!(cycles(window + offset, size_log2, None), expected);
        }
        for window in writable {
            assert_eq!(cycles(window + offset, size_log2, Some(0)), expected);
        }
    }
    for offset in [register::FRAME, register::READ_STATES, register::DOORBELLS] {
        assert_eq!(cycles(map::REGISTERS + offset, 2, None), 1);
    }
    assert_eq!(cycles(map::REGISTERS + register::SOURCE, 2, Some(0)), 1);
    assert_eq!([0, 1].map(|offset| cycles(map::MAILBOX + offset, 2, None)), [3, 5]);
}

fn writes_change_exactly_their_bytes_in_order(rig: &mut Rig) {
    let (base, mut expected) = (rig.host.memory.base, rig.host.memory.bytes.clone());
    let mut ranges = Vec::new();
    for _ in 0..40 {
        let length = rig.length(5000);
        let (at, (source, bytes)) = (rig.host_address(length), rig.source(length));
        rig.write_host(at, source, length);
        expected[(at - base) as usize..][..bytes.len()].copy_from_slice(&bytes);
        ranges.extend((length != 0).then(|| at..at + u64::from(length)));
    }
    rig.settle();
    assert!(rig.host.memory.bytes == expected);
    assert_eq!(rig.read(bar::FAULT), fault::NONE);

    let mut packets = rig.host.memory.writes.iter();
    for mut range in ranges {
        while !range.is_empty() {
            let packet = packets.next().unwrap();
            assert_eq!(packet.start, range.start);
            assert!(
                packet.end == range.end || packet.end.is_multiple_of(8),
                "a torn word in {range:x?}"
            );
            range.start = packet.end;
        }
    }
    assert_eq!(packets.next(), None);
}

fn a_source_can_be_reused_at_once(rig: &mut Rig) {
    let (at, before) = (rig.host_address(2000), rig.sram[..2000].to_vec());
    rig.write_host(at, map::SRAM, 2000);
    rig.store(map::SRAM + 1996, 0);
    rig.settle();
    assert_eq!(rig.host_bytes(at, 2000), before);
}

fn copies_change_exactly_their_bytes(rig: &mut Rig) {
    const MARGIN: u32 = 8;
    for _ in 0..100 {
        let length = rig.length(3000);
        let (source, bytes) = rig.source(length);
        let (around, mut expected) = rig.source(length + 2 * MARGIN);
        if source.abs_diff(around) < length + 2 * MARGIN {
            continue;
        }
        rig.set(register::TARGET, around + MARGIN);
        rig.command(register::COPY, source, length);
        expected[MARGIN as usize..][..bytes.len()].copy_from_slice(&bytes);
        assert_eq!(rig.local_bytes(around, length + 2 * MARGIN), expected);
        rig.sram[(around - map::SRAM) as usize..][..expected.len()].copy_from_slice(&expected);
    }
    assert_eq!(rig.get(register::FAULT), fault::NONE);
}

/// Everything that reaches memory, in a small area and with no pause, against plain bytes.
fn hauled_commands_look_instant(rig: &mut Rig) {
    const AREA: usize = 4000;
    let (start, base) = (map::SRAM + map::CODE_BYTES, rig.host.memory.base);
    let mut local = rig.sram[map::CODE_BYTES as usize..][..AREA].to_vec();
    let (mut host, mut edges) = (rig.host_bytes(base, AREA as u32), [0; 4]);
    for _ in 0..1500 {
        let (kind, size_log2) = (rig.rng.u8(..12), rig.rng.u8(..3));
        let length = if kind < 6 { 1 << size_log2 } else { rig.length(1000).max(1) as usize };
        // Mostly at the ends of what the last long command has used.
        let [from, to] = [(); 2].map(|()| {
            let near = edges[rig.rng.usize(..4)] + rig.rng.usize(..8);
            let near = near.saturating_sub(4 + length * rig.rng.usize(..2));
            if rig.rng.u8(..4) == 0 { rig.rng.usize(..AREA) } else { near }.min(AREA - length)
        });
        let (source, bytes) = (start + from as u32, local[from..][..length].to_vec());
        match kind {
            0..3 => assert_eq!(rig.access(source, size_log2, None).to_le_bytes()[..length], bytes),
            3..6 => {
                let value = rig.rng.u32(..);
                rig.access(source, size_log2, Some(value));
                local[from..][..length].copy_from_slice(&value.to_le_bytes()[..length]);
            }
            6..9 if from.abs_diff(to) >= length => {
                rig.set(register::TARGET, start + to as u32);
                rig.command(register::COPY, source, length as u32);
                local[to..][..length].copy_from_slice(&bytes);
            }
            6..10 => {
                rig.write_host(base + to as u64, source, length as u32);
                host[to..][..length].copy_from_slice(&bytes);
            }
            10 => {
                rig.command(register::CHECK, source, length as u32 & !3);
                assert_eq!(rig.get(register::CHECK), crc32fast::hash(&bytes[..length & !3]));
            }
            _ => {
                let (last, length) = ((to + length).saturating_sub(8), length.min(8));
                let ticket = rig.request(base + last as u64, length as u32);
                assert_eq!(rig.outcome(ticket), dma::DONE);
                assert_eq!(rig.local_bytes(ticket, length as u32), host[last..][..length]);
                rig.set(register::RELEASE, ticket);
            }
        }
        if length >= dma::HAULED_BYTES as usize {
            edges = [from, from + length, to, to + length];
        }
    }
    assert!(rig.local_bytes(start, AREA as u32) == local);
    rig.settle();
    assert!(rig.host_bytes(base, AREA as u32) == host);
}

fn a_long_command_leaves_the_core_free(rig: &mut Rig) {
    let (source, base) = (map::SRAM + map::CODE_BYTES, rig.host.memory.base);
    for command in [register::COPY, register::WRITE] {
        rig.write_host(base, source, 0);
        rig.set(register::TARGET, source + 8000);
        let before = rig.cycles;
        rig.command(command, source, 8000);
        rig.set(register::TARGET, source + 16_000);
        rig.command(register::COPY, map::SRAM, 8);
        assert_eq!(rig.local_bytes(source + 16_000, 8), rig.sram[..8]);
        assert!(rig.cycles - before < 100);
    }
    rig.set(register::INTERRUPT, 0);
    rig.run_until(|board| !board.host.interrupts.is_empty());
    assert!(rig.host_bytes(base, 8000) == rig.sram[map::CODE_BYTES as usize..][..8000]);
}

fn a_buffer_can_be_released_while_it_is_copied(rig: &mut Rig) {
    let (target, base) = (map::SRAM + map::CODE_BYTES, rig.host.memory.base);
    rig.host.habits.latency = 1..=1;
    let ticket = rig.request(base, dma::MAX_READ);
    assert_eq!(rig.outcome(ticket), dma::DONE);
    rig.set(register::TARGET, target);
    rig.command(register::COPY, ticket, dma::MAX_READ);
    rig.set(register::RELEASE, ticket);
    rig.get(register::BOARD);
    assert_ne!(rig.request(base + 9000, dma::MAX_READ), ticket);
    assert!(rig.local_bytes(target, dma::MAX_READ) == rig.host_bytes(base, dma::MAX_READ));
}

fn checks_give_ethernets_crc(rig: &mut Rig) {
    for round in 0..100 {
        let length = if round == 0 { dma::MAX_LENGTH } else { rig.length(3000) / 4 * 4 };
        let (source, bytes) = rig.source(length);
        rig.command(register::CHECK, source, length);
        assert_eq!(rig.get(register::CHECK), crc32fast::hash(&bytes));
    }
}
