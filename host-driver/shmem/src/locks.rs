//! Locks as queues of PEs, in which each waits on its own memory.
//!
//! The lock's first half, on one PE, is one more than the last PE in the queue. Its second half, on
//! each, has one more than the next PE, under a bit that hands the lock over.

use ferrule_abi::{AtomicOp, Opcode};

use crate::access::{Action, action, compare_swap, fetch};
use crate::caller::not_symmetric;
use crate::context::DEFAULT;
use crate::world::{self, World};
use crate::{Call, die, timed, waits};

const GRANTED: u32 = 1 << 31;

const READ: Action = action(Opcode::FetchAtomic, AtomicOp::Read, 4);
const SWAP: Action = action(Opcode::FetchAtomic, AtomicOp::Write, 4);
const OR: Action = action(Opcode::FetchAtomic, AtomicOp::Or, 4);

pub struct Lock {
    call: Call,
    world: &'static World,
    tail: usize,
    home: i32,
}

impl Lock {
    pub fn at(call: Call, tail: usize) -> Self {
        let world = world::get(call);
        let Some((_, offset)) = world.peers.segments.find(tail, 8) else {
            not_symmetric(call, tail, 8)
        };
        Self { call, world, tail, home: (offset / 8 % world.peers.pes as usize) as i32 }
    }

    fn apply<const ACTION: Action>(&self, address: usize, operand: u32, pe: i32) -> u32 {
        // SAFETY: the default context is alive, and there is no local memory.
        unsafe { fetch::<ACTION>(self.call, DEFAULT, address, operand.into(), pe) as u32 }
    }

    fn swap_tail_if(&self, expected: u32, new: u32) -> bool {
        let values = [expected.into(), new.into()];
        // SAFETY: as above.
        unsafe {
            compare_swap::<4>(self.call, DEFAULT, (self.tail, 0), values, self.home) == values[0]
        }
    }

    /// Waits until this PE's half has one of `bits`, and returns those.
    fn await_own(&self, bits: u32) -> u32 {
        // SAFETY: it is symmetric memory, and an atomic has found it aligned.
        let own = || unsafe { std::ptr::with_exposed_provenance::<u32>(self.tail + 4).read_volatile() } & bits;
        waits::watch(self.world, self.call, true, || own() != 0);
        timed::saw(self.tail + 4, 4);
        own()
    }

    pub fn set(&self) {
        let me = self.world.peers.me + 1;
        match self.apply::<SWAP>(self.tail, me, self.home) {
            0 => {}
            last if last == me => die(self.call, "this PE has the lock already"),
            last => {
                self.apply::<OR>(self.tail + 4, me, last as i32 - 1);
                self.await_own(GRANTED);
            }
        }
    }

    /// Returns whether this PE has got it.
    pub fn test(&self) -> bool {
        let is_ours = self.swap_tail_if(0, self.world.peers.me + 1);
        waits::watch(self.world, self.call, false, || is_ours)
    }

    pub fn clear(&self) {
        self.world.context.channel.quiet(self.call);
        let is_last = self.swap_tail_if(self.world.peers.me + 1, 0);
        if !is_last && self.apply::<READ>(self.tail, 0, self.home) == 0 {
            die(self.call, "no PE has the lock");
        }
        let next = (!is_last).then(|| self.await_own(!GRANTED));
        self.apply::<SWAP>(self.tail + 4, 0, self.world.peers.me as i32);
        if let Some(next) = next {
            self.apply::<OR>(self.tail + 4, GRANTED, next as i32 - 1);
            self.world.peers.wake(self.call, next - 1);
        }
    }
}
