//! Who fights whom for which object, and which lines of source miss the cache together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{Faults, Object, Party, Place};

/// Two lines are in one loop if at least one in this many far uses of each follows the other's.
const TURNS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Fault {
    FalseSharing,
    Contention,
    LockContention,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Side {
    pub reads: bool,
    pub thread: u32,
    pub spot: u32,
    pub object: Option<u32>,
}

struct Fight {
    /// Those of the first pair.
    offsets_and_bytes: [(u64, u64); 2],
    faults: Faults,
    lines: u64,
}

#[derive(Default)]
pub(crate) struct Evidence {
    objects: Vec<Object>,
    numbers: FxHashMap<Object, u32>,
    /// Indices of `fights`, by the later access and the earlier.
    indices: FxHashMap<(Fault, [Side; 2]), usize>,
    fights: Vec<Fight>,
    /// How often one spot's far use was the next after another's.
    turns: FxHashMap<(u32, u32), u64>,
    /// A sample of the far uses, by spot and object.
    missed: FxHashMap<(u32, u32), u64>,
}

/// The same, in the report's terms.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    /// By spot.
    pub lines: Vec<Line>,
    pub clashes: Vec<Clash>,
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub place: Place,
    pub region: Option<String>,
    pub events: u64,
    pub faults: Faults,
    /// As in its tally.
    pub new_lines: [u64; 2],
    /// The same for all lines of one loop.
    pub cycle: usize,
    /// What most of its far uses touch.
    pub object: Option<Object>,
}

#[derive(Clone, Debug)]
pub(crate) struct Clash {
    pub fault: Fault,
    /// A writer first, and then the lower thread.
    pub parties: [Party; 2],
    pub spots: [usize; 2],
    pub faults: Faults,
    /// The cache lines on which it was the first of its kind.
    pub lines: u64,
}

impl Fault {
    #[inline]
    pub fn count(self, faults: &mut Faults) -> &mut u64 {
        match self {
            Self::FalseSharing => &mut faults.false_sharing,
            Self::Contention => &mut faults.contention,
            Self::LockContention => &mut faults.lock_contention,
        }
    }
}

impl Evidence {
    pub(super) fn number(&mut self, object: Object) -> u32 {
        *self.numbers.entry(object).or_insert_with_key(|object| {
            self.objects.push(object.clone());
            self.objects.len() as u32 - 1
        })
    }

    /// Counts a pair, and returns the index of its fight.
    #[inline]
    pub(super) fn add_pair(
        &mut self,
        (fault, sides): (Fault, [Side; 2]),
        offsets_and_bytes: [(u64, u64); 2],
        is_new_line: bool,
    ) -> usize {
        let index = *self.indices.entry((fault, sides)).or_insert_with(|| {
            self.fights.push(Fight { offsets_and_bytes, faults: Faults::default(), lines: 0 });
            self.fights.len() - 1
        });
        *fault.count(&mut self.fights[index].faults) += 1;
        self.fights[index].lines += u64::from(is_new_line);
        index
    }

    pub(super) fn add_serial(&mut self, fight: usize, accesses: u64) {
        self.fights[fight].faults.serial_accesses += accesses;
    }

    pub(super) fn add_turn(&mut self, one: u32, other: u32) {
        *self.turns.entry((one.min(other), one.max(other))).or_default() += 1;
    }

    pub(super) fn add_miss(&mut self, spot: u32, object: Option<u32>) {
        object.inspect(|&object| *self.missed.entry((spot, object)).or_default() += 1);
    }

    /// Each spot's pairs so far, by the lower thread and the higher.
    pub(super) fn conflicts(&self) -> BTreeMap<u32, BTreeMap<(u32, u32), u64>> {
        let mut by_spot = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (&(fault, [one, other]), &index) in &self.indices {
            let threads = (one.thread.min(other.thread), one.thread.max(other.thread));
            *by_spot.entry(one.spot).or_default().entry(threads).or_default() +=
                *fault.count(&mut { self.fights[index].faults });
        }
        by_spot
    }

    /// `lines` has one for each spot, as yet in a loop of its own and with no object.
    pub(super) fn findings(&self, mut lines: Vec<Line>) -> Findings {
        let object = |number: u32| self.objects[number as usize].clone();
        let mut missed = Vec::from_iter(&self.missed);
        missed.sort_unstable_by_key(|&(key, count)| (count, Reverse(key)));
        for (&(spot, number), _) in missed {
            lines[spot as usize].object = Some(object(number));
        }
        for (&(one, other), &turns) in &self.turns {
            let [one, other] = [one, other].map(|spot| &lines[spot as usize]);
            if turns * TURNS >= one.faults.far_uses.max(other.faults.far_uses) {
                let (old, new) = (one.cycle, other.cycle);
                lines.iter_mut().filter(|line| line.cycle == old).for_each(|line| line.cycle = new);
            }
        }
        let mut clashes = BTreeMap::new();
        for (&(fault, mut sides), &index) in &self.indices {
            let Fight { mut offsets_and_bytes, faults, lines: cache_lines } = self.fights[index];
            if sides[0] > sides[1] {
                sides.reverse();
                offsets_and_bytes.reverse();
            }
            let party = |at: usize| Party {
                thread: sides[at].thread,
                writes: !sides[at].reads,
                object: sides[at].object.map(object),
                offset: offsets_and_bytes[at].0,
                bytes: offsets_and_bytes[at].1,
                place: lines[sides[at].spot as usize].place.clone(),
            };
            let clash = clashes.entry((fault, sides)).or_insert_with(|| {
                let spots = sides.map(|side| side.spot as usize);
                Clash {
                    fault,
                    parties: [0, 1].map(party),
                    spots,
                    faults: Faults::default(),
                    lines: 0,
                }
            });
            clash.faults.merge(&faults);
            clash.lines += cache_lines;
        }
        Findings { lines, clashes: clashes.into_values().collect() }
    }
}
