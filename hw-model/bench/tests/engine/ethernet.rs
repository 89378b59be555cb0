//! Frames in both directions, through LiteEth's MAC.

use ferrule_abi::card::ethernet::{
    CHECKED_FROM, FRAME_OFFSET, FRAMES, MAX_FRAME, RING_BYTES, RING_GRAIN, SEND_BUFFERS,
};
use ferrule_abi::card::{map, register};
use ferrule_rtl::wire::MIN_FRAME;

use crate::rig::{Rig, random};

cases! {
    frames_leave_whole_and_in_order: 3,
    only_sound_frames_arrive: 3,
    a_full_ring_drops_new_frames: 1,
    long_frames_fill_the_ring_sooner_and_may_wrap: 1,
    a_frame_can_be_freed_while_it_is_copied: 1,
}

fn frames_leave_whole_and_in_order(rig: &mut Rig) {
    let (mut expected, mut was_full) = (Vec::new(), false);
    for round in 0..30 {
        let length =
            if round < 2 * SEND_BUFFERS { MAX_FRAME } else { rig.length(MAX_FRAME).max(1) };
        let (source, mut bytes) = rig.source(length);
        was_full |= rig.get(register::SEND) == 0;
        rig.run_until(|board| board.load(map::REGISTERS + register::SEND) != 0);
        let buffer = rig.get(register::SEND);
        rig.set(register::TARGET, buffer);
        rig.command(register::COPY, source, length);
        if rig.rng.bool() {
            bytes[0] ^= 0xff;
            rig.access(buffer, 0, Some(bytes[0].into()));
        }
        let seals = length > CHECKED_FROM && length % 4 == CHECKED_FROM % 4 && round != 1;
        rig.set(if seals { register::SEAL } else { register::SEND }, length);
        if seals {
            let (head, checked) = bytes.split_at_mut(CHECKED_FROM as usize);
            *head.last_chunk_mut().unwrap() = crc32fast::hash(checked).to_le_bytes();
        }
        bytes.resize(bytes.len().max(MIN_FRAME), 0);
        expected.push(bytes);
    }
    rig.run_until(|board| board.wire.sent.len() == expected.len());
    assert!(rig.wire.sent == expected);
    assert!(was_full && rig.get(register::SEND) != 0);
}

/// Every frame that waits, once the wire is quiet.
fn drain(rig: &mut Rig) -> Vec<Vec<u8>> {
    rig.run_until(|board| board.wire.is_idle());
    rig.run(50);
    let mut frames = Vec::new();
    while let at @ 1.. = rig.get(register::FRAME) {
        assert_eq!(at % RING_GRAIN, FRAME_OFFSET);
        let length = rig.get(register::FRAME_LENGTH);
        let frame = rig.local_bytes(at, length);
        if length % 4 == CHECKED_FROM % 4 {
            let checksum = crc32fast::hash(&frame[CHECKED_FROM as usize..]);
            assert_eq!(rig.get(register::FRAME_CHECK), checksum);
        }
        frames.push(frame);
        rig.set(register::FRAME, 0);
    }
    frames
}

fn only_sound_frames_arrive(rig: &mut Rig) {
    let mut dropped = 0;
    for _ in 0..4 {
        let mut expected = Vec::new();
        for _ in 0..20 {
            let length = match rig.rng.u8(..10) {
                0 => [20, 59, MAX_FRAME + 1, map::BUFFER_BYTES + 100][rig.rng.usize(..4)],
                _ => MIN_FRAME as u32 + rig.length(MAX_FRAME - MIN_FRAME as u32),
            };
            let (frame, is_damaged) = (random(&mut rig.rng, length as usize), rig.rng.u8(..8) == 0);
            rig.wire.deliver_raw(&frame, crc32fast::hash(&frame) ^ u32::from(is_damaged));
            if is_damaged || !(MIN_FRAME..=MAX_FRAME as usize).contains(&frame.len()) {
                dropped += 1;
            } else {
                expected.push(frame);
            }
        }
        assert_eq!(drain(rig), expected);
        assert_eq!(rig.get(register::FRAMES_DROPPED), dropped);
    }
}

fn a_full_ring_drops_new_frames(rig: &mut Rig) {
    let frames: Vec<_> = (0..FRAMES + 5).map(|_| random(&mut rig.rng, 100)).collect();
    frames.iter().for_each(|frame| rig.wire.deliver(frame));
    assert_eq!(drain(rig), frames[..FRAMES as usize]);
    assert_eq!(rig.get(register::FRAMES_DROPPED), 5);
    rig.set(register::FRAME, 0);
    rig.wire.deliver(&frames[7]);
    assert_eq!(drain(rig), frames[7..8]);
}

fn a_frame_can_be_freed_while_it_is_copied(rig: &mut Rig) {
    let (first, target) = (random(&mut rig.rng, MAX_FRAME as usize), map::SRAM + map::CODE_BYTES);
    (0..RING_BYTES / map::BUFFER_BYTES).for_each(|_| rig.wire.deliver(&first));
    rig.run_until(|board| board.wire.is_idle());
    let frame = rig.get(register::FRAME);
    rig.set(register::TARGET, target);
    rig.command(register::COPY, frame, MAX_FRAME);
    rig.set(register::FRAME, 0);
    rig.wire.deliver(&[7; 100]);
    rig.run_until(|board| board.wire.is_idle());
    assert!(rig.local_bytes(target, MAX_FRAME) == first);
    assert_eq!(rig.get(register::FRAMES_DROPPED), 1);
}

fn long_frames_fill_the_ring_sooner_and_may_wrap(rig: &mut Rig) {
    rig.wire.deliver(&[7; 1000]);
    assert_eq!(drain(rig).len(), 1);
    let room = (RING_BYTES / map::BUFFER_BYTES) as usize;
    let frames: Vec<_> = (0..room + 2).map(|_| random(&mut rig.rng, MAX_FRAME as usize)).collect();
    frames.iter().for_each(|frame| rig.wire.deliver(frame));
    assert!(drain(rig) == frames[..room]);
    assert_eq!(rig.get(register::FRAMES_DROPPED), 2);
}
