//! Tells the profiler of each call, and of the words that the program has waited for.

use ferrule_core::record::{Call, Marker, Sight};

use crate::world;

/// The argument called `$name` as a `usize`, if there is one. Each argument is given twice: to be
/// matched, and to be used.
macro_rules! argument {
    (count: count $it:ident $($rest:ident)*) => { Some($it as usize) };
    (pe: pe $it:ident $($rest:ident)*) => { Some($it as usize) };
    (from: from $it:ident $($rest:ident)*) => { Some($it as usize) };
    (from: at $it:ident $($rest:ident)*) => { Some($it as usize) };
    ($name:ident: $other:ident $it:ident $($rest:ident)*) => { argument!($name: $($rest)*) };
    ($name:ident:) => { None::<usize> };
}

/// Whether a call with a PE and no result returns at once, when it has one element.
pub const fn is_posted(name: &str) -> bool {
    let mut rest = name.as_bytes();
    while let [first, others @ ..] = rest {
        if let (b'g', [b'e', b't', ..]) = (first, others) {
            return matches!(rest, [.., b'n', b'b', b'i']);
        }
        rest = others;
    }
    true
}

/// With a `marker` it may begin a streak.
#[inline(never)]
pub fn enter(
    name: crate::Call,
    [count, pe, from]: [Option<usize>; 3],
    marker: Option<&Marker>,
) -> Option<Call> {
    let mut call = Call::enter(name)?;
    call.size = count.or(pe.map(|_| 1)).unwrap_or(0) as u64;
    (call.peer, call.address) = (pe.map(|pe| pe as u32), from.unwrap_or(0));
    marker.into_iter().for_each(|marker| call.may_begin_streak(name, marker));
    Some(call)
}

/// The program has found `length` bytes of this PE as it wanted them.
#[inline(always)]
pub fn saw(address: usize, length: usize) {
    Sight::note(|| {
        let world = world::try_get()?;
        let (segment, offset) = world.peers.segments.find(address, length)?;
        let place = segment.aim(world.peers.me, offset);
        Some(Sight::Value(place.key, place.offset, length))
    });
}
