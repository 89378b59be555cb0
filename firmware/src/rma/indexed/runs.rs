//! Applies elements that are [words], as a run that the program has made.

use ferrule_abi::{Datatype, Policy};
use zerocopy::{FromBytes, IntoBytes};

use super::Elements;
use crate::atomics::alu;
use crate::dma::Stream;
use crate::memory::Memory;
use crate::rma::action::Action;
use crate::rma::words::{self, AHEAD, WORD, Words, specialised, update_held};

/// Applies the first of an indexed operation's `elements`, if they are words with one operand each,
/// and returns how many.
#[inline(always)]
pub fn apply_pairs<M: Memory>(
    memory: &mut M,
    stream: Stream,
    elements: &Elements<'_>,
    results: &mut [u8],
) -> usize {
    let (action, base) = (elements.action, elements.base);
    let is_integer =
        !matches!(action, Action::Atomic { atomic, .. } if !atomic.datatype.is_integer());
    let is_pairs = is_integer && elements.indexing.width() == WORD as usize && action.sends() == 1;
    let words = Words::admit(*elements.window, action).filter(|_| M::DIRECT && is_pairs);
    let (Some(words), Ok(pairs)) = (words, <[[u64; 2]]>::ref_from_bytes(elements.entries)) else {
        return 0;
    };
    let prefetch = |memory: &mut M, index: usize| {
        if let Some(&[offset, _]) = pairs.get(index) {
            memory.expect_write(words.region.base + base.wrapping_add(offset));
        }
    };
    (0..AHEAD).for_each(|index| prefetch(memory, index));
    let (results, mut applied) = (results.as_chunks_mut().0, 0);
    // Locked instructions wait for each other, and plain ones let their misses overlap.
    let is_alone = words.region.is_exclusive != 0 && !action.returns();
    specialised!(streamed action => while let Some(&[offset, operand]) = pairs.get(applied)
        && let Some(at) = base.checked_add(offset).and_then(|offset| words.at(offset))
        && let Ok(old) = match action {
            Action::Atomic { atomic, .. } if is_alone => {
                words.apply((memory, stream), Action::Get, at, [0; 2]).inspect(|&old| {
                    memory.write(at, alu::apply_integer(atomic, old, operand, 0).as_bytes());
                })
            }
            _ => words.apply((memory, stream), action, at, [operand, 0]),
        }
    {
        if let Some(result) = results.get_mut(applied).filter(|_| action.returns()) {
            *result = old.to_le_bytes();
        }
        prefetch(memory, applied + AHEAD);
        applied += 1;
    });
    applied
}

/// The same for an indexed get of words, whose entries are offsets alone.
#[inline(always)]
pub fn read_offsets<M: Memory>(
    memory: &mut M,
    stream: Stream,
    elements: &Elements<'_>,
    results: &mut [u8],
) -> usize {
    let is_words = M::DIRECT && elements.indexing.width() == WORD as usize;
    let words = Words::admit(*elements.window, Action::Get).filter(|_| is_words);
    let (Some(words), Ok(offsets)) = (words, <[u64]>::ref_from_bytes(elements.entries)) else {
        return 0;
    };
    let prefetch = |memory: &mut M, offset: &u64| {
        memory.expect_word(words.region.base + elements.base.wrapping_add(*offset));
    };
    offsets.iter().take(AHEAD).for_each(|offset| prefetch(memory, offset));
    let mut read = 0;
    for (&offset, result) in offsets.iter().zip(results.as_chunks_mut().0) {
        let at = elements.base.checked_add(offset).and_then(|offset| words.at(offset));
        let Some(Ok(value)) = at.map(|at| words.apply((memory, stream), Action::Get, at, [0; 2]))
        else {
            break;
        };
        *result = value.to_le_bytes();
        offsets.get(read + AHEAD).inspect(|later| prefetch(memory, later));
        read += 1;
    }
    read
}

/// Applies the `elements` from `first` on that are atomics on words and need no wait.
#[inline(never)]
pub fn apply_hits(memory: &mut impl Memory, elements: &Elements<'_>, first: usize) -> usize {
    let &Elements { action, window, base, .. } = elements;
    let pairs = <[[u64; 2]]>::ref_from_bytes(elements.entries).ok().and_then(|it| it.get(first..));
    match (action, pairs) {
        (Action::Atomic { atomic, fetches: false }, Some(pairs))
            if matches!(atomic.datatype, Datatype::U64 | Datatype::I64)
                && action.sends() == 1
                && window.policy != Policy::WriteThrough as u8
                && Words::admit(*window, action).is_some_and(|it| it.at(base).is_some()) =>
        {
            update_held(memory, atomic, (window, base), move |at| pairs.get(at).copied())
        }
        _ => 0,
    }
}
