//! Symmetric memory: ranges of addresses, each with a window on every PE.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ferrule::Result;
use ferrule_abi::{Descriptor, Key};
use ferrule_core::{Backend, Hosted};
use ferrule_soft::LastingWindow;

use crate::Pe;

/// The heap grows by half at a time, so it needs fewer.
pub const MOST: usize = 64;

/// A segment on one PE.
struct Place {
    key: Key,
    /// Where in its window the segment starts.
    start: u64,
    /// That window in this process, once it has been asked for.
    window: OnceLock<Option<LastingWindow>>,
}

pub struct Segment {
    pub range: Range<usize>,
    places: Box<[Place]>,
    backend: Backend,
    _window: Hosted,
}

impl Segment {
    /// A descriptor with only its target.
    #[inline(always)]
    pub fn aim(&self, peer: Pe, offset: usize) -> Descriptor {
        let Place { key, start, .. } = self.places[peer as usize];
        Descriptor { peer, key, offset: start + offset as u64, ..Descriptor::default() }
    }

    /// Its window on `pe`, if that can be mapped here.
    #[inline(always)]
    pub fn window(&self, pe: Pe) -> Option<&LastingWindow> {
        let Place { key, window, .. } = &self.places[pe as usize];
        window.get_or_init(move || LastingWindow::open(&self.backend, pe, *key)).as_ref()
    }

    /// The address of its first byte on `pe`, if loads and stores reach that.
    pub fn view(&self, pe: Pe) -> Option<usize> {
        Some(self.window(pe)?.address() + self.places[pe as usize].start as usize)
    }
}

/// They last as long as the process.
pub struct Segments {
    all: [OnceLock<Segment>; MOST],
    count: AtomicUsize,
    backend: Backend,
}

impl Segments {
    pub fn new(backend: Backend) -> Self {
        Self { all: std::array::from_fn(|_| OnceLock::new()), count: 0.into(), backend }
    }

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
        let place =
            |&[key, start]: &[u64; 2]| Place { key: Key(key), start, window: OnceLock::new() };
        let places =
            meet([window.key().0, start as u64])?.as_chunks().0.iter().map(place).collect();
        let (count, backend) = (self.count(), self.backend.clone());
        let segment =
            self.all[count].get_or_init(|| Segment { range, places, backend, _window: window });
        self.count.store(count + 1, Release);
        Ok(segment)
    }

    /// The one that was added after `index` others.
    #[inline(always)]
    pub fn at(&self, index: usize) -> &Segment {
        self.all[index].get().expect("it has been added")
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

/// One of the library's own symmetric words: the notice, the count of sleepers, or one of the notes.
#[inline(always)]
pub fn own_word(address: usize) -> &'static AtomicU64 {
    // SAFETY: it is an aligned word of a window that lasts as long as the process.
    unsafe { AtomicU64::from_ptr(std::ptr::with_exposed_provenance_mut(address)) }
}
