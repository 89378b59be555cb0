//! The exact instructions that the firmware takes for each operation: `cargo xtask instructions`.
//!
//! Two cards run in lockstep, and the frames between them are held and passed on by hand. A count
//! runs from idle to idle, so it has all of Ethernet, the transport and the acknowledgement. Each
//! wait ends with a pass that finds nothing, which a busy card never makes; those are taken off.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use ferrule::{AtomicOp, Match, Policy, Queue, Result, To, WindowOptions, Work};
use ferrule_abi::card::bar;
use ferrule_card::Hardware;
use ferrule_tests::qemu::{Machine, Setup};
use ferrule_tests::{Guard, contents};
use zerocopy::IntoBytes;

use crate::Cabled;

/// What a full frame holds.
const WORDS: u64 = 42;
const MESSAGES: u64 = 34;
/// Each target, and the ceiling that catches a regression while the target is not met.
const BUDGETS: [(&str, u64, u64); 2] =
    [("a cache-hit atomic", 150, 220), ("a matched message", 600, 750)];
/// The first rounds fill the caches.
const ROUNDS: u64 = 4;

/// Instructions, with and without the empty passes.
#[derive(Clone, Copy, Default)]
struct Cost {
    all: u32,
    work: u32,
}

#[derive(Default)]
struct Gate {
    is_held: AtomicBool,
    /// Frames that wait, by their receiver.
    waiting: [Mutex<Vec<Vec<u8>>>; 2],
}

struct Cable {
    ends: Cabled,
    gate: Arc<Gate>,
}

impl Cable {
    fn lay() -> Result<Self> {
        let gate = Arc::new(Gate::default());
        let shared = Arc::clone(&gate);
        let ends = Cabled::new(true, move |own, frame| {
            let is_held = shared.is_held.load(SeqCst);
            shared.waiting[1 - own].lock().unwrap().extend(is_held.then(|| frame.into()));
            !is_held
        })?;
        Ok(Self { ends, gate })
    }

    fn end(&self, rank: usize) -> &Machine {
        &self.ends.machines[rank]
    }

    fn hold(&self, is_held: bool) {
        (0..2).for_each(|rank| self.end(rank).set_lockstep(is_held));
        self.settle();
        self.gate.is_held.store(is_held, SeqCst);
    }

    fn settle(&self) -> [(u32, u32); 2] {
        [0, 1].map(|rank| self.end(rank).settle())
    }

    /// Each card's instructions for what `post` sets off.
    fn count(&self, post: impl FnOnce() -> Result<()>) -> Result<[Cost; 2]> {
        let idle = self.settle();
        (0..2).for_each(|rank| self.end(rank).set_lockstep(true));
        let before = self.settle();
        post()?;
        loop {
            let after = self.settle();
            let next =
                |rank: usize| self.gate.waiting[rank].lock().unwrap().drain(..).collect::<Vec<_>>();
            let frames = [0, 1].map(next);
            if frames.iter().all(Vec::is_empty) {
                return Ok([0, 1].map(|rank| {
                    let empty_pass = before[rank].0.wrapping_sub(idle[rank].0);
                    let all = after[rank].0.wrapping_sub(before[rank].0);
                    Cost { all, work: all - empty_pass * (after[rank].1 - before[rank].1) }
                }));
            }
            for (rank, frames) in frames.iter().enumerate() {
                for frame in frames {
                    self.end(rank).deliver(frame);
                    self.end(rank).settle();
                }
            }
        }
    }
}

fn post(queue: &mut Queue, count: u64, work: impl Fn(u64) -> Work<'static>) -> Result<()> {
    for index in 0..count {
        queue.post(work(index).more())?;
    }
    queue.ring();
    queue.domain().device().progress();
    Ok(())
}

fn each(total: u32, count: u64) -> u64 {
    u64::from(total).div_ceil(count)
}

/// Prints the last round's counts for each of `count` operations, and returns the target's.
fn report(name: &str, count: u64, rounds: impl FnMut(u64) -> Result<[Cost; 2]>) -> Result<u64> {
    let totals = (0..ROUNDS).map(rounds).collect::<Result<Vec<_>>>()?;
    let [initiator, Cost { all, work }] = totals[totals.len() - 1];
    let [initiator, target, all] = [initiator.work, work, all].map(|total| each(total, count));
    println!("| {name} | {count} | {initiator} | {target} | {all} |");
    Ok(target)
}

#[test]
#[ignore = "needs QEMU"]
fn operations_keep_to_their_budgets() -> Result<()> {
    let (_guard, cable) = (Guard::start(), Cable::lay()?);
    let (devices, [mut queue, mut receiver]) = cable.ends.job()?;
    let window =
        devices[1].domain().window_with(1 << 16, WindowOptions::new().policy(Policy::WriteBack))?;
    let word = |index: u64| window.remote().at(8 * index);
    // Each on a line of its own.
    queue.put(word(0), &[0])?;
    cable.hold(true);

    println!(
        "\n| Operation | In a frame | Initiator | Target | Target, with empty passes |\n|---|---|---|---|---|"
    );
    let add = |index| Work::atomic(word(8 * index), AtomicOp::Sum, 3_u64);
    let hit =
        report("atomic add, cache hit", WORDS, |_| cable.count(|| post(&mut queue, WORDS, add)))?;
    report("atomic add, cache miss", WORDS, |round| {
        cable.count(|| post(&mut queue, WORDS, |index| add(WORDS * (round + 1) + index)))
    })?;
    report("atomic add, cache hit", 1, |_| cable.count(|| post(&mut queue, 1, |_| add(500))))?;
    let put = |index| Work::put_value(word(4096 + index), index);
    report("8-byte put", WORDS, |_| cable.count(|| post(&mut queue, WORDS, put)))?;

    let mut matching = Vec::new();
    for (name, count, tags) in
        [("one tag", MESSAGES, 1), ("a tag each", MESSAGES, MESSAGES), ("one tag", 1, 1)]
    {
        let mut posting = Cost::default();
        matching.push(report(&format!("8-byte message, {name}"), count, |round| {
            let receive =
                |index| Work::receive_value::<u64>(Match::rank(0).tag(index % tags)).id(index);
            [_, posting] = cable.count(|| post(&mut receiver, count, receive))?;
            let send = |index| Work::send_value(To::rank(1).tag(index % tags), round << 32 | index);
            let counts = cable.count(|| post(&mut queue, count, send))?;
            for index in 0..count {
                let completion = receiver.poll().expect("every message is matched");
                assert_eq!((completion.id(), completion.value()?), (index, round << 32 | index));
            }
            Ok(counts)
        })?);
        println!(
            "| posting its receive | {count} | | {} | {} |",
            each(posting.work, count),
            each(posting.all, count)
        );
    }

    cable.hold(false);
    queue.flush()?;
    let _acquired = window.acquire()?;
    let memory = contents(&window);
    for line in 0..(ROUNDS + 1) * WORDS {
        assert_eq!(
            window.load::<u64>(64 * line as usize)?,
            if line < WORDS { 3 * ROUNDS } else { 3 }
        );
    }
    assert_eq!(&memory[8 * 4096..][..8 * WORDS as usize], Vec::from_iter(0..WORDS).as_bytes());
    for ((name, target, ceiling), count) in BUDGETS.into_iter().zip([hit, matching[0]]) {
        let verdict = if count <= target { "met" } else { "short" };
        println!("{name}: {count} instructions, against a target of {target}: {verdict}");
        assert!(count <= ceiling, "{name} has grown past its ceiling of {ceiling}");
    }
    Ok(())
}

#[test]
#[ignore = "needs QEMU"]
fn a_known_loop_is_counted_exactly() {
    let program: [u32; 7] = [
        0x0010_0513, // li a0, 1
        0x0012_8293, // addi t0, t0, 1
        0x8450_2023, // sw t0, TIME_LOW(zero)
        0x8400_2303, // lw t1, TIME_LOW(zero)
        0x0000_0013, // nop
        0x1050_0073, // wfi
        0xfe9f_f06f, // j to the start
    ];
    let (_guard, rom) = (Guard::start(), program.as_bytes().into());
    let machine = Machine::new(Setup { rom, image: None, counts: true }, |_| {});
    machine.write(bar::RESET, 0);
    let counts = [(); 4].map(|()| {
        machine.set_lockstep(true);
        machine.settle().0
    });
    assert!(counts.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == 7), "{counts:?}");
}
