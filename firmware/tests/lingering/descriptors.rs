//! A NIC as the initiator. It reads a lone descriptor on the spot, and any other ahead.

use fastrand::Rng;
use ferrule_abi::wire::Request;
use ferrule_abi::{Command, CommandCode, ContextLayout, Descriptor, Flags, Opcode};
use zerocopy::{FromBytes, IntoBytes};

use crate::bus::{Host, Mishaps, address};
use crate::for_seeds;
use crate::rig::{FIRST_WORD, start};

/// Where the work queue is, and how deep. Its completions and its status follow.
const WORK: usize = 3072;
const DEPTH: u32 = 4;
const PUTS: u32 = 60;

/// Posts puts that are numbered by their offsets. Returns the offsets that were sent.
fn post(seed: u64) -> Vec<u64> {
    let (mut random, mut host) = (Rng::with_seed(seed), Host::<true>::default());
    let mut chance = |most: u8| if random.bool() { 0 } else { random.u8(..most) };
    host.mishaps = Mishaps { late_read: chance(60), late_write: 0, busy: chance(30) };
    (host.memory, host.random) = (vec![0; 8 * FIRST_WORD], random.fork());
    host.granted.push(0..8 * FIRST_WORD);
    let [work, completions, status] = [0, 256, 512].map(|it| address(WORK + it));
    let (work_log2, completions_log2) = (DEPTH.ilog2() as u8, 2);
    let layout = ContextLayout {
        work,
        completions,
        status,
        domain: 0,
        context: 1,
        work_log2,
        completions_log2,
    };
    Command::new(CommandCode::CreateContext, layout).write_to_prefix(&mut host.memory).unwrap();
    (host.commands, host.free_tickets) = (1, 6);
    let mut nic = start(host, Default::default(), (1, 2), 2 * PUTS + 2);

    for _ in 0..10_000 {
        let (room, host) = (nic.counters().descriptors as u32 + DEPTH, nic.bus());
        let burst = [0, 0, 0, 1, 1, 3][random.usize(..6)];
        for number in host.descriptors..(host.descriptors + burst).min(room).min(PUTS) {
            // One of four bytes is of no run, and takes the general way once it has been read.
            let (length, offset) = (4 << random.u8(..2), 8 * u64::from(number));
            let (opcode, flags) = (Opcode::Put as u8, Flags::INLINE);
            let put =
                Descriptor { opcode, flags, peer: 1, offset, length, ..Descriptor::default() };
            put.write_to_prefix(&mut host.memory[WORK + 64 * (number % DEPTH) as usize..]).unwrap();
            host.descriptors += 1;
        }
        // Another stream's read may have been quick.
        host.is_prompt |= random.bool();
        nic.poll();
        nic.bus().end_pass();
        if nic.counters().descriptors >= PUTS.into() {
            break;
        }
    }
    assert_eq!(nic.bus().held().count(), 0, "a ticket has leaked");
    let records = nic.links().answers.sent.iter().flat_map(|(_, run)| run.chunks(32));
    records.map(|it| Request::read_from_prefix(it).unwrap().0.offset).collect()
}

#[test]
fn each_descriptor_is_started_once_and_in_order_however_its_read_goes() {
    for_seeds(200, |seed| {
        assert_eq!(post(seed), Vec::from_iter((0..PUTS).map(|it| 8 * u64::from(it))))
    });
}
