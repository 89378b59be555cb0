//! Whatever bytes a descriptor holds, the NIC answers it and goes on.

use fastrand::Rng;
use ferrule::{AtomicOp, RemoteWindow, Result, Status, Work};
use ferrule_abi::{Datatype, Descriptor, Flags, Key, Opcode};
use ferrule_tests::{Rig, assert_same, contents, for_each_seed, on_every_rig, pattern};
use zerocopy::{IntoBytes, transmute};

on_every_rig!(garbage_descriptors_fail_and_change_nothing);

const WINDOW_BYTES: u64 = 256;
const DESCRIPTORS: u64 = 400;

fn garbage_descriptors_fail_and_change_nothing(rig: &Rig) -> Result<()> {
    for_each_seed(3, |random| {
        let cluster = rig.open(2)?;
        let mut pair = cluster.pair(0, random.u32(0..2))?;
        let before = pattern(1, WINDOW_BYTES as usize);
        let (window, own) = (pair.window(&before)?, pair.local_window(&before)?);
        let mut descriptors = Vec::new();
        for id in 0..DESCRIPTORS {
            let descriptor = match random.u8(0..4) {
                0 => noise(random),
                _ => flawed(random, window.remote(), Key(own.remote().key())),
            };
            pair.queue.post(Work::raw(transmute!(descriptor)).id(id))?;
            descriptors.push(Some(descriptor));
        }
        for _ in 0..DESCRIPTORS {
            let completion = pair.queue.wait()?;
            let descriptor = descriptors[completion.id() as usize].take().expect("one completion");
            assert_ne!(completion.status(), Status::Success, "{descriptor:?}");
        }
        assert_eq!(pair.queue.fetch(window.remote().at(0), AtomicOp::Read, 0_u8)?, before[0]);
        assert!(pair.queue.poll().is_none());
        assert_same(&contents(&window), &before, "the target");
        assert_same(&contents(&own), &before, "the local memory");
        Ok(())
    });
    Ok(())
}

fn noise(random: &mut Rng) -> Descriptor {
    let mut descriptor = Descriptor::default();
    random.fill(descriptor.as_mut_bytes());
    // That one has no field to get wrong.
    if descriptor.opcode == Opcode::FlushAll as u8 { noise(random) } else { descriptor }
}

/// A sound descriptor with real keys, and then a few flaws. These get past the first checks.
fn flawed(random: &mut Rng, target: RemoteWindow, local: Key) -> Descriptor {
    let opcodes = [Opcode::Put, Opcode::Get, Opcode::Atomic, Opcode::FetchAtomic];
    let inline = random.bool();
    let mut descriptor = Descriptor {
        opcode: random.choice(opcodes).unwrap() as u8,
        flags: Flags::from_bits_retain(random.u8(..)) & (Flags::SIGNAL | Flags::FENCE),
        atomic_op: AtomicOp::Sum as u8,
        datatype: Datatype::U64 as u8,
        peer: target.rank(),
        key: Key(target.key()),
        offset: 8 * random.u64(0..8),
        length: if inline { 8 } else { 8 * random.u64(1..16) },
        local: if inline { [1, 1] } else { [local.0, 8] },
        ..Descriptor::default()
    };
    descriptor.flags.set(Flags::INLINE, inline);
    for _ in 0..*random.choice(&[1, 1, 1, 2, 4]).unwrap() {
        let past_the_end = match random.u8(0..3) {
            0 => WINDOW_BYTES + 8,
            1 => u64::MAX - random.u64(0..64),
            _ => 1 << random.u32(9..64),
        };
        match random.u8(0..11) {
            0 => descriptor.opcode = random.choice([0, 0x7f, 0x81, 0xff]).unwrap(),
            1 => descriptor.peer = random.u32(2..),
            2 => descriptor.key = Key(target.key() ^ 1 << random.u32(0..64)),
            3 => descriptor.offset = past_the_end,
            4 => descriptor.length = past_the_end,
            5 => descriptor.segments = random.u8(1..),
            6 => {
                descriptor.flags |= Flags::COUNT;
                descriptor.counter = random.u8(ferrule::limits::COMPLETION_COUNTERS as u8..);
            }
            7 => {
                (descriptor.flags, descriptor.notification) =
                    (descriptor.flags | Flags::NOTIFY, random.u16(..))
            }
            8 => {
                descriptor.opcode = Opcode::FetchAtomic as u8;
                let field = if random.bool() {
                    &mut descriptor.atomic_op
                } else {
                    &mut descriptor.datatype
                };
                *field = random.u8(32..);
            }
            _ if inline => descriptor.length = random.u64(17..64),
            9 => descriptor.local[0] = local.0 ^ 1 << random.u32(0..64),
            _ => descriptor.local[1] = past_the_end,
        }
    }
    descriptor
}
