//! Runs of puts, gets and integer atomics on single 64-bit words: what latency and rate are made of.
//!
//! The operations of a run differ only in offset and operands, so one decoding and one look at the
//! window serve them all. The loops are the `runs` of `initiator`, `responder` and `indexed`. They
//! only speed up what those do: they stop at anything else, a failure or a wait included.

use ferrule_abi::wire::Request;
use ferrule_abi::{Atomic, AtomicOp, Datatype, HostAddress, Opcode, Region};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::action::Action;
use crate::atomics::{Arguments, Entries, Reach, alu};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::memory::{Memory, regions};
use crate::platform::{Bus, Effort};

pub const WORD: u64 = 8;

/// How many operations ahead a direct platform prefetches.
pub const AHEAD: usize = 32;

/// A request that carries one word. Its alignment tells a core that cannot load at odd addresses.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct WordRequest {
    pub header: Request,
    pub operand: u64,
}

pub const WORD_REQUEST: usize = size_of::<WordRequest>();

/// The action, if these fields make a put, a get or an integer atomic on a word.
#[inline(always)]
pub fn word_action(opcode: u8, atomic_op: u8, datatype: u8) -> Option<Action> {
    let fetches = opcode == Opcode::FetchAtomic as u8;
    if fetches || opcode == Opcode::Atomic as u8 {
        let datatype =
            [Datatype::U64, Datatype::I64].into_iter().find(|&it| it as u8 == datatype)?;
        let atomic = Atomic { op: AtomicOp::decode(atomic_op)?, datatype };
        return Some(Action::Atomic { atomic, fetches });
    }
    (opcode == Opcode::Put as u8)
        .then_some(Action::Put)
        .or((opcode == Opcode::Get as u8).then_some(Action::Get))
}

const fn on_word(op: AtomicOp, fetches: bool) -> Action {
    Action::Atomic { atomic: Atomic { op, datatype: Datatype::U64 }, fetches }
}

pub const ADD: Action = on_word(AtomicOp::Sum, false);
pub const XOR: Action = on_word(AtomicOp::Xor, false);
pub const FETCH_ADD: Action = on_word(AtomicOp::Sum, true);

/// Whether two actions on words do the same, if neither minds the sign.
#[inline(always)]
pub fn is_like(action: Action, common: Action) -> bool {
    match action {
        Action::Atomic { atomic, fetches } => on_word(atomic.op, fetches) == common,
        _ => action == common,
    }
}

/// Evaluates `$run` with the commonest actions as constants, so that each gets code of its own:
/// those of streams, or those that a program waits for. Its user imports `Action` and `words`.
macro_rules! specialised {
    (streamed $action:ident => $run:expr) => {
        specialised!($action in [Action::Put, words::ADD, words::XOR] => $run)
    };
    (awaited $action:ident => $run:expr) => {
        specialised!($action in [words::FETCH_ADD, Action::Put, Action::Get] => $run)
    };
    ($action:ident in [$($common:expr),*] => $run:expr) => {
        $(if words::is_like($action, $common) {
            let $action = $common;
            $run
        } else)* {
            $run
        }
    };
}
pub(super) use specialised;

/// A window that has granted a run its access.
#[derive(Clone, Copy)]
pub struct Words {
    pub region: Region,
}

impl Words {
    #[inline(always)]
    pub fn admit(region: Region, action: Action) -> Option<Self> {
        let first = regions::admit(&region, action.access(), 0, WORD).ok()?;
        regions::check_alignment(first, WORD as usize).ok().map(|()| Self { region })
    }

    #[inline(always)]
    pub fn at(&self, offset: u64) -> Option<HostAddress> {
        (offset.is_multiple_of(WORD) && offset <= self.region.length - WORD)
            .then(|| self.region.base + offset)
    }

    /// Returns what an action that returns something does, and else zero.
    #[inline(always)]
    pub fn apply(
        &self,
        (memory, stream): (&mut impl Memory, Stream),
        action: Action,
        at: HostAddress,
        [operand, compare]: [u64; 2],
    ) -> Result<u64, Halt> {
        let mut value = 0;
        match action {
            Action::Put => memory.write(at, operand.as_bytes()),
            Action::Get => memory.read(stream, at, value.as_mut_bytes())?,
            Action::Atomic { atomic, fetches } => {
                let element = regions::element(&self.region, Span { start: at, length: WORD }, at);
                let arguments = Arguments { operand: operand.into(), compare: compare.into() };
                let old = memory.update(stream, element, atomic, arguments)?;
                memory.bus().spend(Effort::Element);
                value = if fetches { old as u64 } else { 0 };
            }
        }
        Ok(value)
    }
}

/// `pairs` have an offset from `base`, which is that of a word of the window, and an operand.
#[inline(always)]
pub fn update_held(
    memory: &mut impl Memory,
    atomic: Atomic,
    (window, base): (&Region, u64),
    pairs: impl Entries,
) -> usize {
    let last = u32::try_from(window.length - WORD - base).unwrap_or(u32::MAX);
    let words = (window, Reach { start: window.base + base, last });
    let any = |old, operand| alu::apply_integer(atomic, old, operand, 0);
    let hits = match atomic.op {
        AtomicOp::Sum => memory.update_held(words, pairs, u64::wrapping_add),
        AtomicOp::Xor => memory.update_held(words, pairs, |old, operand| old ^ operand),
        _ => memory.update_held(words, pairs, any),
    };
    (0..hits).for_each(|_| memory.bus().spend(Effort::Element));
    hits
}
