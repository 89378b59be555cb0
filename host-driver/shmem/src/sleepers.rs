//! Waking a PE that a visit has changed something for. Each PE has a word that counts its threads
//! that sleep, and a visitor that finds one follows up with a notification.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use ferrule_abi::{Descriptor, Flags, Opcode};

use crate::world::{self, World};
use crate::{Call, Pe, visits};

/// Counts this thread while it takes a last look at its memory, and then sleeps.
pub fn while_counted<R>(sleep: impl FnOnce() -> R) -> R {
    let count = world::try_get().map(|world| world::own_word(world.sleepers));
    count.inspect(|count| _ = count.fetch_add(1, SeqCst));
    fence(SeqCst);
    (sleep(), count.inspect(|count| _ = count.fetch_sub(1, Relaxed))).0
}

/// For a caller that has just visited `pe`.
pub fn wake(world: &World, call: Call, pe: Pe) {
    let segment = world.own_segment();
    let offset = world.sleepers - segment.range.start;
    let Some(window) = segment.window(pe) else { return };
    let (opcode, flags, target) = (Opcode::Get as u8, Flags::INLINE, segment.aim(pe, offset));
    // Pairs with a sleeper's fence: either it sees the visit, or this sees it.
    fence(SeqCst);
    // SAFETY: it names no local memory.
    let count =
        unsafe { visits::visit(window, &Descriptor { opcode, flags, length: 8, ..target }, &[]) };
    if count.is_some_and(|count| count != 0) {
        world.channels.first().nudge(call, segment.aim(pe, offset));
    }
}
