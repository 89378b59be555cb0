//! Waiting for words of this PE to compare as asked, and testing them.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use crate::caller::not_symmetric;
use crate::channel::lose;
use crate::world::{self, World};
use crate::{Call, die, timed};

/// The comparisons as `shmem.h` numbers them: a bit each for less, equal and greater.
pub const LESS: c_int = 0b001;
pub const NOT_EQUAL: c_int = 0b101;

/// Serves the NIC until `is_over`, or only once unless it `blocks`.
pub fn watch(world: &World, call: Call, blocks: bool, is_over: impl Fn() -> bool) -> bool {
    thread_local!(static VAIN_TESTS: Cell<u32> = const { Cell::new(0) });
    world.peers.channels.iter().for_each(|channel| channel.fence(call));
    let channel = world.peers.channels.first();
    let is_over = || {
        is_over() || {
            world.peers.channels.iter().for_each(|channel| _ = channel.tend(call));
            false
        }
    };
    if blocks {
        channel.wait(call, is_over, || {
            let gone = (0..world.peers.pes).find(|&pe| !world.peers.device.is_reachable(pe));
            if let Some(pe) = gone.filter(|_| !is_over()) {
                lose(call, pe);
            }
        });
    } else if !is_over() {
        channel.pause(call, VAIN_TESTS.replace(VAIN_TESTS.get().saturating_add(1)));
        return false;
    }
    VAIN_TESTS.set(0);
    fence(Acquire);
    true
}

/// The words of one call.
pub struct Words<T> {
    call: Call,
    words: *const T,
    count: usize,
    /// Those with a status other than zero are left out.
    status: *const c_int,
    comparison: c_int,
    /// One for all, or one each.
    values: (*const T, usize),
}

impl<T: Copy + Ord> Words<T> {
    /// # Safety
    /// `status` is null or has `count` elements, and so has `values` unless its step is zero.
    pub unsafe fn new(
        call: Call,
        (words, count, status): (*const T, usize, *const c_int),
        comparison: c_int,
        values: (*const T, usize),
    ) -> Self {
        let (address, length) = (words.addr(), count.saturating_mul(size_of::<T>()));
        if count != 0 && world::get(call).peers.segments.find(address, length).is_none() {
            not_symmetric(call, address, length);
        }
        if !(1..=6).contains(&comparison) {
            die(call, format_args!("{comparison} is none of the SHMEM_CMP_ constants"));
        }
        Self { call, words, count, status, comparison, values }
    }

    fn is_included(&self, index: usize) -> bool {
        // SAFETY: the promise made to `new`.
        self.status.is_null() || unsafe { self.status.add(index).read() } == 0
    }

    fn included(&self) -> impl Iterator<Item = usize> {
        (0..self.count).filter(|&index| self.is_included(index))
    }

    /// Its value, if that compares as asked.
    fn value(&self, index: usize) -> Option<T> {
        // SAFETY: the promise made to `new`, and the words are symmetric memory.
        let (word, value) = unsafe {
            (self.words.add(index).read_volatile(), self.values.0.add(index * self.values.1).read())
        };
        (self.comparison >> (word.cmp(&value) as i32 + 1) & 1 != 0)
            .then_some(word)
            .inspect(|_| timed::saw(self.words.wrapping_add(index).addr(), size_of::<T>()))
    }

    fn watch(&self, blocks: bool, is_over: impl Fn() -> bool) -> bool {
        watch(world::get(self.call), self.call, blocks, is_over)
    }

    /// The first word's value, once that compares.
    pub fn first(&self) -> T {
        let found = Cell::new(None);
        self.watch(true, || (found.set(self.value(0)), found.get().is_some()).1);
        found.get().expect("the wait is over")
    }

    pub fn all(&self, blocks: bool) -> bool {
        self.included().all(|index| self.watch(blocks, || self.value(index).is_some()))
    }

    /// It starts looking anywhere, so that every word has its turn.
    pub fn any(&self, blocks: bool) -> usize {
        let (found, first) = (Cell::new(None), fastrand::usize(..self.count.max(1)));
        if self.included().next().is_some() {
            self.watch(blocks, || {
                let mut all = (first..self.count).chain(0..first);
                found
                    .set(all.find(|&index| self.is_included(index) && self.value(index).is_some()));
                found.get().is_some()
            });
        }
        found.get().unwrap_or(usize::MAX)
    }

    /// # Safety
    /// `indices` has room for one of each word.
    pub unsafe fn some(&self, indices: *mut usize, blocks: bool) -> usize {
        let found = Cell::new(0);
        if self.included().next().is_some() {
            self.watch(blocks, || {
                found.set(0);
                for index in self.included().filter(|&index| self.value(index).is_some()) {
                    // SAFETY: the caller's promise.
                    unsafe { indices.add(found.replace(found.get() + 1)).write(index) };
                }
                found.get() != 0
            });
        }
        found.get()
    }
}
