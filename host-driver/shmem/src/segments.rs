//! Symmetric memory: ranges of addresses, each with a window on every PE.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use ferrule::Result;
use ferrule_abi::{Descriptor, Key};
use ferrule_core::{Device, Hosted};
use ferrule_device::Pages;

use crate::Pe;

/// The heap grows by half at a time, so it needs fewer.
pub const MOST: usize = 64;

/// A peer's window in this process, and the mapping that keeps it there.
type View = (usize, Arc<Pages>);

pub struct Segment {
    pub range: Range<usize>,
    /// Each PE's key, and where in its window the segment starts.
    places: Box<[[u64; 2]]>,
    /// Where each PE's is mapped here, once that has been asked.
    views: Box<[OnceLock<Option<View>>]>,
    _window: Hosted,
}

impl Segment {
    /// A descriptor with only its target.
    #[inline(always)]
    pub fn aim(&self, peer: Pe, offset: usize) -> Descriptor {
        let [key, start] = self.places[peer as usize];
        Descriptor { peer, key: Key(key), offset: start + offset as u64, ..Descriptor::default() }
    }

    /// The address of its first byte on `pe`, if loads and stores reach that.
    pub fn view(&self, device: &Device, pe: Pe) -> Option<usize> {
        let [key, start] = self.places[pe as usize];
        let view = self.views[pe as usize].get_or_init(|| device.backend().view(pe, Key(key)));
        view.as_ref().map(|(address, _)| address + start as usize)
    }
}

/// They last as long as the process.
pub struct Segments {
    all: [OnceLock<Segment>; MOST],
    count: AtomicUsize,
}

impl Default for Segments {
    fn default() -> Self {
        Self { all: std::array::from_fn(|_| OnceLock::new()), count: 0.into() }
    }
}

impl Segments {
    pub fn count(&self) -> usize {
        self.count.load(Acquire)
    }

    /// Adds `range`, which is `start` bytes into `window`. Every PE does so, and they `meet`.
    pub fn add(
        &self,
        range: Range<usize>,
        start: usize,
        window: Hosted,
        meet: impl FnOnce([u64; 2]) -> Result<Vec<u64>>,
    ) -> Result<&Segment> {
        let places: Box<[_]> = meet([window.key().0, start as u64])?.as_chunks().0.into();
        let views = places.iter().map(|_| OnceLock::new()).collect();
        let count = self.count();
        let segment =
            self.all[count].get_or_init(|| Segment { range, places, views, _window: window });
        self.count.store(count + 1, Release);
        Ok(segment)
    }

    /// The segment that has all `length` bytes at `address`, and their offset in it.
    #[inline(always)]
    pub fn find(&self, address: usize, length: usize) -> Option<(&Segment, usize)> {
        self.all.get(..self.count())?.iter().rev().find_map(|segment| {
            let segment = segment.get()?;
            let room = segment.range.end.checked_sub(address)?;
            let offset = address.checked_sub(segment.range.start)?;
            (length <= room).then_some((segment, offset))
        })
    }
}
