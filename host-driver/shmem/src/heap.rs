//! The symmetric heap. Every PE makes the same calls, and so keeps the same books.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::arithmetic::{Operator, kernel};
use crate::world::World;
use crate::{Call, die, environment, segments};

/// The least that it grows by.
const STEP: usize = 16 << 20;
const PAGE: usize = 4096;
/// An arena starts at a multiple of at least this.
const HUGE_PAGE: usize = 2 << 20;
/// Blocks start and end at multiples of this.
const GRAIN: usize = 64;

/// An arena's number, and an offset in it. Addresses differ from PE to PE.
type Spot = (usize, usize);

/// The free blocks, of which no two touch.
#[derive(Default)]
struct Holes {
    by_spot: BTreeMap<Spot, usize>,
    by_size: BTreeSet<(usize, Spot)>,
}

impl Holes {
    fn remove(&mut self, spot: Spot) -> Option<usize> {
        self.by_spot.remove(&spot).inspect(|&size| _ = self.by_size.remove(&(size, spot)))
    }

    fn give(&mut self, (arena, mut offset): Spot, mut size: usize) {
        size += self.remove((arena, offset + size)).unwrap_or(0);
        if let Some((&before, &length)) =
            self.by_spot.range((arena, 0)..(arena, offset)).next_back()
            && before.1 + length == offset
        {
            self.remove(before);
            (offset, size) = (before.1, size + length);
        }
        if size != 0 {
            self.by_spot.insert((arena, offset), size);
            self.by_size.insert((size, (arena, offset)));
        }
    }

    /// The best fit among the arenas that `suit`.
    fn take(
        &mut self,
        size: usize,
        alignment: usize,
        suits: impl Fn(usize) -> bool,
    ) -> Option<Spot> {
        let fits = |&&(room, (arena, offset)): &&(usize, Spot)| {
            suits(arena) && offset.next_multiple_of(alignment) - offset <= room - size
        };
        let &(room, (arena, offset)) = self.by_size.range((size, (0, 0))..).find(fits)?;
        let start = offset.next_multiple_of(alignment);
        self.remove((arena, offset));
        self.give((arena, start + size), offset + room - start - size);
        self.give((arena, offset), start - offset);
        Some((arena, start))
    }
}

struct Arena {
    address: usize,
    size: usize,
    /// What its address is a multiple of on every PE.
    alignment: usize,
}

pub struct Heap {
    /// `SHMEM_SYMMETRIC_SIZE`.
    limit: Option<usize>,
    arenas: Vec<Arena>,
    holes: Holes,
    /// The blocks in use, by their addresses.
    blocks: FxHashMap<usize, (Spot, usize)>,
}

/// The greatest of every PE's `values`, one by one. It is a barrier too.
fn greatest<const N: usize>(world: &'static World, call: Call, mut values: [u64; N]) -> [u64; N] {
    world.context.channel.quiet(call);
    let at = values.as_mut_ptr().cast();
    // SAFETY: they are `N` such values.
    unsafe { world.everyone.group(world, call).reduce(at, at, N, kernel::<u64>(Operator::Max)) };
    values
}

impl Heap {
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit, arenas: Vec::new(), holes: Holes::default(), blocks: FxHashMap::default() }
    }

    /// Takes all of its memory now, if it has a limit.
    pub fn reserve(&mut self, world: &'static World, call: Call) {
        let [limit] = greatest(world, call, [self.limit.map_or(0, |bytes| bytes as u64 + 1)]);
        self.limit = (limit as usize).checked_sub(1);
        if let Some(bytes) = self.limit
            && let Err(cause) =
                self.grow(world, call, bytes.max(1).next_multiple_of(PAGE), HUGE_PAGE)
        {
            die(call, format_args!("{cause}; lower SHMEM_SYMMETRIC_SIZE, or unset it"));
        }
    }

    /// It succeeds on every PE or on none.
    fn grow(
        &mut self,
        world: &'static World,
        call: Call,
        size: usize,
        alignment: usize,
    ) -> Result<(), String> {
        let total = self.arenas.iter().fold(size, |sum, arena| sum.saturating_add(arena.size));
        let window = ferrule::Error::check_limit(
            "parts of the heap",
            world.segments.count() + 1,
            segments::MOST,
        )
        .and_then(|()| ferrule_core::check_size(total))
        .and_then(|()| world.channels.first().host(None, size.saturating_add(alignment - PAGE)));
        let has_failed = greatest(world, call, [window.is_err().into()]) != [0];
        let window = window.map_err(|error| error.to_string())?;
        if has_failed {
            return Err(format!("another PE cannot have {size} bytes more"));
        }
        let address = window.address().next_multiple_of(alignment);
        let meet = |own| Ok(world.everyone.group(world, call).all_gather_words(own));
        let added =
            world.segments.add(address..address + size, address - window.address(), window, meet);
        added.map_err(|error| error.to_string())?;
        environment::debug(format_args!("the heap of PE {} has grown to {total} bytes", world.me));
        self.holes.give((self.arenas.len(), 0), size);
        self.arenas.push(Arena { address, size, alignment });
        Ok(())
    }

    /// An address, or zero. `prepare` gets it before any other PE can use it.
    pub fn allocate(
        &mut self,
        (world, call): (&'static World, Call),
        (size, alignment): (usize, usize),
        prepare: impl FnOnce(usize),
    ) -> usize {
        let address = self.take(world, call, size, alignment).inspect(|&address| prepare(address));
        check_agreement(world, call, size);
        address.unwrap_or(0)
    }

    fn take(
        &mut self,
        world: &'static World,
        call: Call,
        asked: usize,
        alignment: usize,
    ) -> Option<usize> {
        let (size, alignment) = (asked.checked_next_multiple_of(GRAIN)?, alignment.max(GRAIN));
        let find = |heap: &mut Self| {
            heap.holes.take(size, alignment, |arena| heap.arenas[arena].alignment >= alignment)
        };
        let spot = find(self).or_else(|| {
            let least = size.checked_next_multiple_of(PAGE).filter(|_| self.limit.is_none())?;
            check_agreement(world, call, asked);
            let so_far =
                self.arenas.iter().filter(|_| alignment <= HUGE_PAGE).map(|arena| arena.size);
            let ample = least.max(STEP).max(so_far.sum());
            let mut grow = |size| self.grow(world, call, size, alignment.max(HUGE_PAGE));
            grow(ample)
                .or_else(|_| grow(least))
                .inspect_err(|cause| environment::debug(cause))
                .ok()?;
            find(self)
        })?;
        let address = self.arenas[spot.0].address + spot.1;
        self.blocks.insert(address, (spot, size));
        Some(address)
    }

    /// The bytes of the block at `address`.
    pub fn size(&self, call: Call, address: usize) -> usize {
        let block = self.blocks.get(&address);
        block
            .unwrap_or_else(|| {
                die(
                    call,
                    format_args!(
                        "{address:#x} is no block of the symmetric heap, or has been freed"
                    ),
                )
            })
            .1
    }

    pub fn free(&mut self, call: Call, address: usize) {
        let size = self.size(call, address);
        self.blocks.remove(&address).into_iter().for_each(|(spot, _)| self.holes.give(spot, size));
    }

    /// Makes the block at `address` hold `size` bytes where it is, if it can.
    pub fn resize(&mut self, call: Call, address: usize, size: usize) -> bool {
        let (old, (arena, offset)) = (self.size(call, address), self.blocks[&address].0);
        let room = old + self.holes.by_spot.get(&(arena, offset + old)).unwrap_or(&0);
        let Some(size) = size.checked_next_multiple_of(GRAIN).filter(|&size| size <= room) else {
            return false;
        };
        self.holes.remove((arena, offset + old));
        self.holes.give((arena, offset + size), room - size);
        self.blocks.insert(address, ((arena, offset), size));
        true
    }

    pub fn clear(&mut self) {
        self.blocks.drain().for_each(|(_, (spot, size))| self.holes.give(spot, size));
    }
}

/// A barrier, which ends the job unless every PE has asked for `size`.
pub fn check_agreement(world: &'static World, call: Call, size: usize) {
    let [most, least] = greatest(world, call, [size as u64, !(size as u64)]);
    if most != !least {
        die(
            call,
            format_args!("the PEs ask for {} to {most} bytes; all must ask for the same", !least),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_agree_with_a_map_of_bytes() {
        const SIZE: usize = 512;
        for seed in 0..50 {
            let (mut random, mut holes) = (fastrand::Rng::with_seed(seed), Holes::default());
            let (mut is_used, mut blocks) = ([[false; SIZE]; 2], Vec::new());
            (0..2).for_each(|arena| holes.give((arena, 0), SIZE));
            for _ in 0..400 {
                if random.bool() && !blocks.is_empty() {
                    let ((arena, at), size): (Spot, usize) =
                        blocks.swap_remove(random.usize(..blocks.len()));
                    holes.give((arena, at), size);
                    is_used[arena][at..at + size].fill(false);
                    continue;
                }
                let (size, alignment) = (random.usize(1..200), 1 << random.usize(..7));
                let is_free = |(arena, at): Spot| {
                    is_used[arena].get(at..at + size).is_some_and(|it| !it.contains(&true))
                };
                let fits =
                    (0..2).any(|arena| (0..SIZE).step_by(alignment).any(|at| is_free((arena, at))));
                let taken = holes.take(size, alignment, |_| true);
                assert_eq!(
                    taken.map(|spot| is_free(spot) && spot.1 % alignment == 0),
                    fits.then_some(true)
                );
                if let Some((arena, at)) = taken {
                    is_used[arena][at..at + size].fill(true);
                    blocks.push(((arena, at), size));
                }
            }
        }
    }
}
