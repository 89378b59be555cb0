//! The core's own accesses, and commands that read local memory.

use ferrule_abi::card::{bar, dma, fault, map, register};

use crate::rig::Rig;

cases! {
    loads_and_stores_take_any_alignment: 2,
    writes_change_exactly_their_bytes_in_order: 12,
    a_source_can_be_reused_at_once: 4,
    copies_change_exactly_their_bytes: 4,
    checks_give_ethernets_crc: 2,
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

fn checks_give_ethernets_crc(rig: &mut Rig) {
    for round in 0..100 {
        let length = if round == 0 { dma::MAX_LENGTH } else { rig.length(3000) / 4 * 4 };
        let (source, bytes) = rig.source(length);
        rig.command(register::CHECK, source, length);
        assert_eq!(rig.get(register::CHECK), crc32fast::hash(&bytes));
    }
}
