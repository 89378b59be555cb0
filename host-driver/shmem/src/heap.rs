//! The symmetric heap. Every PE makes the same calls, and so keeps the same books.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::arithmetic::{Operator, kernel};
use crate::collectives::Group;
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

#[derive(Default)]
pub struct Heap {
    /// The PEs whose heaps take this host's memory.
    neighbours: usize,
    /// The bytes that `SHMEM_SYMMETRIC_SIZE` leaves.
    room: usize,
    arenas: Vec<Arena>,
    holes: Holes,
    /// The blocks in use by their addresses, with the sizes that were asked for.
    blocks: FxHashMap<usize, (Spot, usize)>,
}

/// The greatest of every PE's `values`, one by one. It is a barrier too.
fn greatest<const N: usize>(everyone: &Group, mut values: [u64; N]) -> [u64; N] {
    everyone.peers.channels.first().quiet(everyone.call);
    let at = values.as_mut_ptr().cast();
    // SAFETY: they are `N` such values.
    unsafe { everyone.reduce(at, at, N, kernel::<u64>(Operator::Max)) };
    values
}

impl Heap {
    pub fn new(neighbours: usize) -> Self {
        Self { neighbours, ..Self::default() }
    }

    /// Every PE takes the greatest limit that one has.
    pub fn limit(&mut self, everyone: &Group, bytes: Option<usize>) {
        let [most] = greatest(everyone, [bytes.map_or(0, |bytes| bytes as u64 + 1)]);
        self.room = (most as usize).checked_sub(1).unwrap_or(isize::MAX as usize);
    }

    /// It succeeds on every PE or on none.
    fn grow(&mut self, everyone: &Group, size: usize, alignment: usize) -> Result<(), String> {
        let peers = everyone.peers;
        let total = self.arenas.iter().fold(size, |sum, arena| sum.saturating_add(arena.size));
        let window = ferrule::Error::check_limit(
            "parts of the heap",
            peers.segments.count() + 1,
            segments::MOST,
        )
        .and_then(|()| ferrule_core::check_size(total.saturating_mul(self.neighbours)))
        .and_then(|()| peers.channels.first().host(None, size.saturating_add(alignment - PAGE)));
        let has_failed = greatest(everyone, [window.is_err().into()]) != [0];
        let window = window.map_err(|error| error.to_string())?;
        if has_failed {
            return Err(format!("another PE cannot have {size} bytes more"));
        }
        let address = window.address().next_multiple_of(alignment);
        let meet = |own| Ok(everyone.all_gather_words(own));
        let added =
            peers.segments.add(address..address + size, address - window.address(), window, meet);
        added.map_err(|error| error.to_string())?;
        environment::debug(format_args!("the heap of PE {} has grown to {total} bytes", peers.me));
        self.holes.give((self.arenas.len(), 0), size);
        self.arenas.push(Arena { address, size, alignment });
        Ok(())
    }

    /// An address, or zero. `prepare` gets it before any other PE can use it.
    pub fn allocate(
        &mut self,
        everyone: &Group,
        (size, alignment): (usize, usize),
        prepare: impl FnOnce(usize),
    ) -> usize {
        let address = self.take(everyone, size, alignment).inspect(|&address| prepare(address));
        check_agreement(everyone, size);
        address.unwrap_or(0)
    }

    fn take(&mut self, everyone: &Group, asked: usize, alignment: usize) -> Option<usize> {
        self.room.checked_sub(asked)?;
        let (size, alignment) = (asked.checked_next_multiple_of(GRAIN)?, alignment.max(GRAIN));
        let find = |heap: &mut Self| {
            heap.holes.take(size, alignment, |arena| heap.arenas[arena].alignment >= alignment)
        };
        let spot = find(self).or_else(|| {
            let least = size.checked_next_multiple_of(PAGE)?;
            check_agreement(everyone, asked);
            let so_far =
                self.arenas.iter().filter(|_| alignment <= HUGE_PAGE).map(|arena| arena.size);
            let ample = least.max(STEP).max(so_far.sum::<usize>() / 2 / PAGE * PAGE);
            let mut grow = |size| self.grow(everyone, size, alignment.max(HUGE_PAGE));
            grow(ample)
                .or_else(|_| grow(least))
                .inspect_err(|cause| environment::debug(cause))
                .ok()?;
            find(self)
        })?;
        let address = self.arenas[spot.0].address + spot.1;
        self.room -= asked;
        self.blocks.insert(address, (spot, asked));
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
        let (size, spot) = (self.size(call, address), self.blocks[&address].0);
        self.blocks.remove(&address);
        self.holes.give(spot, size.next_multiple_of(GRAIN));
        self.room += size;
    }

    /// Makes the block at `address` hold `asked` bytes where it is, if it can.
    pub fn resize(&mut self, call: Call, address: usize, asked: usize) -> bool {
        let (old, (arena, offset)) = (self.size(call, address), self.blocks[&address].0);
        let end = offset + old.next_multiple_of(GRAIN);
        let most = end - offset + self.holes.by_spot.get(&(arena, end)).unwrap_or(&0);
        if asked > most.min(self.room + old) {
            return false;
        }
        let size = asked.next_multiple_of(GRAIN);
        self.holes.remove((arena, end));
        self.holes.give((arena, offset + size), most - size);
        self.blocks.insert(address, ((arena, offset), asked));
        self.room = self.room + old - asked;
        true
    }

    pub fn clear(&mut self, call: Call) {
        let addresses: Vec<_> = self.blocks.keys().copied().collect();
        addresses.into_iter().for_each(|address| self.free(call, address));
    }
}

/// A barrier, which ends the job unless every PE has asked for `size`.
pub fn check_agreement(everyone: &Group, size: usize) {
    let [most, least] = greatest(everyone, [size as u64, !(size as u64)]);
    if most != !least {
        die(
            everyone.call,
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
