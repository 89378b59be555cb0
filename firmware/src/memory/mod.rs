//! Host memory as the handlers see it, so that one set of handlers serves every platform.
//!
//! Each queue and lane is a [`Stream`] that runs its operations in order. One that needs a read
//! halts and is run again; meanwhile it looks ahead and announces what its later operations will
//! need, so that reads overlap. [`Direct`] never halts, and the waiting code compiles away.

mod cached;
mod direct;
pub mod regions;

pub use cached::{Cached, CachedCapacities};
pub use direct::Direct;
pub use regions::Regions;

use ferrule_abi::{Atomic, Counters, Descriptor, HostAddress, Key, Region, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::atomics::{Arguments, Element, Entries, Reach};
use crate::dma::{Outlook, Span, Stream, WriteCount};
use crate::halt::Halt;
use crate::platform::Bus;

/// Host memory. The defaults suit a platform with no cache and no waiting.
pub trait Memory {
    /// Whether every access finishes at once, in the CPU's own coherence domain.
    const DIRECT: bool;
    /// The platform's registers.
    type Bus: Bus;
    /// Where entries of a work queue can be read in place.
    type Place: Copy;
    /// As [`Dma::LENDS`](crate::platform::Dma::LENDS).
    const LENDS: bool = true;
    /// As [`Dma::LINGERS`](crate::platform::Dma::LINGERS).
    const LINGERS: bool = false;
    /// As [`Dma::LONGEST_READ`](crate::platform::Dma::LONGEST_READ).
    const LONGEST_READ: usize = usize::MAX;

    /// The platform's registers.
    fn bus(&mut self) -> &mut Self::Bus;

    /// Reads a ring entry that the host has handed over.
    fn load<T: FromBytes + IntoBytes>(
        &mut self,
        stream: Stream,
        from: HostAddress,
    ) -> Result<T, Halt>;
    /// Finds up to `count` entries of a work queue that the host has handed over, if they are here.
    fn find_descriptors(
        &mut self,
        stream: Stream,
        first: HostAddress,
        count: u32,
    ) -> Option<(Self::Place, u32)>;
    /// Reads one entry on the spot, if a bus that lingers has no other such read, and is quick.
    #[inline(always)]
    fn borrow_descriptor(&mut self, _at: HostAddress) -> Option<Self::Place> {
        None
    }
    /// Ends that read.
    #[inline(always)]
    fn return_descriptor(&mut self, _place: Self::Place) {}
    /// Lends them to `work`, which must neither `read` nor `write`, unless this is direct.
    fn with_descriptors<R>(
        place: Self::Place,
        count: u32,
        work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R>;
    /// Says that so many of them are done with.
    #[inline(always)]
    fn pass_descriptors(&mut self, _stream: Stream, _first: HostAddress, _count: u32) {}
    /// Writes a ring entry that the host does not look at yet.
    fn store<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T);
    /// Writes a word that the host polls, after every earlier write.
    fn publish(&mut self, to: HostAddress, word: u64);

    /// Reads from a table that only the NIC uses. The value lies within one 64-byte line.
    fn table_entry<T: FromBytes + IntoBytes>(&mut self, from: HostAddress) -> Result<T, Halt>;
    /// The same, but only if that needs no read.
    fn resident_entry<T: FromBytes + IntoBytes>(&mut self, from: HostAddress) -> Option<T>;
    /// Writes to such a table, within one line.
    fn set_table_entry<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T);

    /// As [`Coherent::grow`](crate::platform::Coherent::grow).
    fn grow(&mut self, _area: HostAddress, _bytes: u64) -> Option<HostAddress> {
        None
    }

    /// Reads registered memory, with the effect of every earlier atomic.
    fn read(&mut self, stream: Stream, from: HostAddress, into: &mut [u8]) -> Result<(), Halt>;
    /// Writes registered memory, for every later atomic to see.
    fn write(&mut self, to: HostAddress, bytes: &[u8]);
    /// Fails if the host refuses access to the region `key`, which has a byte at `at`. Nothing
    /// answers a write, so an operation asks this once. A region is mapped whole or not at all.
    #[inline(always)]
    fn check_mapped(&mut self, _stream: Stream, _key: Key, _at: HostAddress) -> Result<(), Halt> {
        Ok(())
    }
    /// Whether that has last succeeded for `key`, and in this turn.
    #[inline(always)]
    fn is_mapped(&self, _key: Key) -> bool {
        true
    }
    /// Starts the turn of a lane whose handler asks that.
    #[inline(always)]
    fn begin_turn(&mut self) {}
    /// Copies between registered ranges. Only a direct platform is asked to.
    fn copy(&mut self, _to: HostAddress, _from: Span) -> Result<(), Halt> {
        Err(Status::Fault.into())
    }
    /// Applies an atomic to one aligned element, and returns the old value.
    fn update(
        &mut self,
        stream: Stream,
        element: Element,
        atomic: Atomic,
        arguments: Arguments,
    ) -> Result<u128, Halt>;

    /// Replaces the word of each entry with `change` of it and its operand, for as long as a cache
    /// holds them or gets them at once, and returns how many. The window must not be written through.
    fn update_held(
        &mut self,
        _words: (&Region, Reach),
        _entries: impl Entries,
        _change: impl Fn(u64, u64) -> u64 + Copy,
    ) -> usize {
        0
    }

    /// Replaces a word that a card's cache holds with `change` of it, and returns the old one. Its
    /// window must not be written through.
    #[inline(always)]
    fn fetch_held(&mut self, _at: HostAddress, _change: impl Fn(u64) -> u64) -> Option<u64> {
        None
    }

    /// The same for a transient word that it does not hold, if the host is quick. It takes no line,
    /// so the next operation on the word reads it again.
    #[inline(always)]
    fn fetch_transient(&mut self, _at: HostAddress, _change: impl Fn(u64) -> u64) -> Option<u64> {
        None
    }

    /// Whether a miss is over sooner than it could be announced.
    #[inline(always)]
    fn is_prompt(&self) -> bool {
        false
    }
    /// Announces a later `load` or `read`. Returns false if no more can be announced for now.
    fn expect_read(&mut self, _stream: Stream, _span: Span) -> bool {
        true
    }
    /// Announces the next few reads of one that takes `whole` in pieces, and is at the first.
    #[inline(always)]
    fn expect_pieces(&mut self, _stream: Stream, _whole: Span, _piece: u64) {}
    /// Announces a later `read` of a word, on a direct platform.
    fn expect_word(&mut self, _from: HostAddress) {}
    /// Announces a later `write`.
    fn expect_write(&mut self, _to: HostAddress) {}
    /// Announces a later `update`, by a request that is this many frames after the stream's oldest.
    fn expect_update(&mut self, _: Stream, _: Element, _width: usize, _frames: u8) -> Outlook {
        Outlook::Known
    }
    /// Whether the `update` that has just halted needed a read that was not announced. What the
    /// stream has announced may then be outdated, and it announces everything again.
    fn must_look_again(&mut self, _stream: Stream) -> bool {
        false
    }
    /// Drops the stream's reads, but for those that were announced for later frames.
    fn end_frame(&mut self, _stream: Stream) {}
    /// Drops the stream's reads. It must, before it takes on younger work or waits for room.
    fn forget(&mut self, _stream: Stream) {}

    /// Writes back and drops the bytes of transient regions, and counts the writes so far.
    fn settle(&mut self) -> WriteCount {
        0
    }
    /// Whether the host can see this many writes. If not, it will.
    fn is_visible(&mut self, _writes: WriteCount) -> bool {
        true
    }
    /// Whether neither of those two has anything to do.
    fn is_settled(&self) -> bool {
        true
    }
    /// Writes back every dirty line.
    fn write_back_all(&mut self) {}
    /// Writes back and drops all that is held of a range.
    fn synchronize(&mut self, _span: Span) {}

    /// Ends a pass over all streams. Returns whether one of them needs another pass to go on.
    fn end_pass(&mut self) -> bool {
        false
    }
    /// Fills in the cache's counters.
    fn report(&self, _counters: &mut Counters) {}
}
