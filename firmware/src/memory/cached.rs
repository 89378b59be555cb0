//! Host memory for a NIC across a bus, with the atomic unit's cache kept coherent with puts and gets.

use core::mem::take;

use ferrule_abi::{Atomic, Counters, Descriptor, HostAddress, Key, Region};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Memory;
use crate::atomics::{Arguments, AtomicUnit, CacheShape, Element, Entries, Reach};
use crate::dma::{Channel, Outlook, Reads, Span, Stream, Tables, WriteCount};
use crate::halt::Halt;
use crate::platform::{Arrival, Dma, Sram};

/// Pieces of a payload that are read ahead of the one being sent.
const READ_AHEAD: u64 = 4;
/// A prompt host needs only half as many of this length.
const LONG_PIECE: u64 = 4096;

/// The sizes of a [`Cached`] memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CachedCapacities {
    /// The atomic unit's cache.
    pub cache: CacheShape,
    /// Its misses in flight. At least one.
    pub misses: usize,
    /// Reads of descriptors and payload in flight. At least one.
    pub transfers: usize,
    /// 64-byte lines for the tables that live in host memory. A power of two.
    pub table_lines: usize,
}

/// Works on host memory by DMA, with a cache for atomics.
pub struct Cached<D: Dma, S: Sram> {
    channel: Channel<D, S>,
    atomics: AtomicUnit<D, S>,
    tables: Tables<D, S>,
    /// The region that was last found mapped in this turn.
    mapped: Key,
    visible: WriteCount,
    /// The flushing read in flight, and the writes that it follows.
    flush: Option<(D::Ticket, WriteCount)>,
    /// Whether the bus has been too busy for a flush in this pass, and whether one has started.
    flush_refused: bool,
    flush_started: bool,
    /// Whether it was too busy for any needed read in the last pass. Looking ahead for atomics then
    /// waits, or it could take every tag for ever.
    is_short_of_tags: bool,
}

impl<D: Dma, S: Sram> Cached<D, S> {
    /// # Panics
    /// If a capacity is outside its documented range.
    pub fn new(dma: D, sram: &mut S, capacities: CachedCapacities) -> Self {
        Self {
            atomics: AtomicUnit::new(sram, capacities.cache, capacities.misses),
            channel: Channel { dma, transfers: Reads::new(sram, capacities.transfers), written: 0 },
            tables: Tables::new(sram, capacities.table_lines),
            mapped: Key::NONE,
            visible: 0,
            flush: None,
            flush_refused: false,
            flush_started: false,
            is_short_of_tags: false,
        }
    }
}

impl<D: Dma, S: Sram> Memory for Cached<D, S> {
    const DIRECT: bool = false;
    type Bus = D;
    type Place = (D::Ticket, usize);
    const LENDS: bool = D::LENDS;
    const LINGERS: bool = D::LINGERS;
    const LONGEST_READ: usize = D::LONGEST_READ;

    fn bus(&mut self) -> &mut D {
        &mut self.channel.dma
    }

    fn load<T: FromBytes + IntoBytes>(
        &mut self,
        stream: Stream,
        from: HostAddress,
    ) -> Result<T, Halt> {
        let mut value = T::new_zeroed();
        let span = Span::new(from, size_of::<T>());
        self.channel.transfers.take(&mut self.channel.dma, stream, span, value.as_mut_bytes())?;
        Ok(value)
    }

    #[inline(always)]
    fn borrow_descriptor(&mut self, at: HostAddress) -> Option<Self::Place> {
        // An earlier read of this entry would stay behind, and be taken for that of the next lap.
        if !self.channel.transfers.is_empty() {
            return None;
        }
        Some((self.channel.read_promptly(at, size_of::<Descriptor>())?, 0))
    }

    #[inline(always)]
    fn return_descriptor(&mut self, (ticket, _): Self::Place) {
        self.channel.dma.release(ticket);
    }

    #[inline(always)]
    fn find_descriptors(
        &mut self,
        stream: Stream,
        first: HostAddress,
        count: u32,
    ) -> Option<(Self::Place, u32)> {
        let span = Span::new(first, size_of::<Descriptor>());
        let (place, bytes) = self.channel.transfers.find(&mut self.channel.dma, stream, span)?;
        Some((place, count.min((bytes / size_of::<Descriptor>()) as u32)))
    }

    #[inline(always)]
    fn with_descriptors<R>(
        (ticket, skip): Self::Place,
        count: u32,
        work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        D::with_descriptors(ticket, skip, count, work)
    }

    fn pass_descriptors(&mut self, stream: Stream, first: HostAddress, count: u32) {
        let span = Span::new(first, count as usize * size_of::<Descriptor>());
        _ = self.channel.transfers.take(&mut self.channel.dma, stream, span, &mut []);
    }

    #[inline(always)]
    fn store<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T) {
        self.channel.dma.write(to, value.as_bytes());
    }

    #[inline(always)]
    fn publish(&mut self, to: HostAddress, word: u64) {
        self.channel.dma.publish(to, word);
    }

    fn table_entry<T: FromBytes + IntoBytes>(&mut self, from: HostAddress) -> Result<T, Halt> {
        if let Some(entry) = self.resident_entry(from) {
            return Ok(entry);
        }
        self.tables.fill(&mut self.channel.dma, from)?;
        self.resident_entry(from).ok_or(Halt::Memory)
    }

    #[inline(always)]
    fn resident_entry<T: FromBytes + IntoBytes>(&mut self, from: HostAddress) -> Option<T> {
        self.tables.resident(from)
    }

    fn set_table_entry<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T) {
        self.tables.write(&mut self.channel.dma, to, &value);
    }

    fn read(&mut self, stream: Stream, from: HostAddress, into: &mut [u8]) -> Result<(), Halt> {
        if !into.is_empty() {
            let span = Span::new(from, into.len());
            self.atomics.write_back(&mut self.channel, span);
            self.channel.transfers.take(&mut self.channel.dma, stream, span, into)?;
        }
        Ok(())
    }

    fn write(&mut self, to: HostAddress, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.atomics.write(&mut self.channel, to, bytes);
        }
    }

    #[inline(never)]
    fn check_mapped(&mut self, stream: Stream, key: Key, at: HostAddress) -> Result<(), Halt> {
        if self.channel.dma.checks_writes() {
            self.channel.transfers.take(
                &mut self.channel.dma,
                stream,
                Span::new(at, 1),
                &mut [0],
            )?;
            self.mapped = key;
        }
        Ok(())
    }

    #[inline(always)]
    fn is_mapped(&self, key: Key) -> bool {
        !self.channel.dma.checks_writes() || self.mapped == key
    }

    #[inline(always)]
    fn begin_turn(&mut self) {
        self.mapped = Key::NONE;
    }

    fn update(
        &mut self,
        stream: Stream,
        element: Element,
        atomic: Atomic,
        arguments: Arguments,
    ) -> Result<u128, Halt> {
        self.atomics.update(&mut self.channel, stream, element, atomic, arguments)
    }

    #[inline(always)]
    fn update_held(
        &mut self,
        words: (&Region, Reach),
        entries: impl Entries,
        change: impl Fn(u64, u64) -> u64 + Copy,
    ) -> usize {
        self.atomics.update_held(&mut self.channel, words, entries, change)
    }

    #[inline(always)]
    fn fetch_held(&mut self, at: HostAddress, change: impl Fn(u64) -> u64) -> Option<u64> {
        self.atomics.fetch_held(&mut self.channel.dma, at, change)
    }

    #[inline(always)]
    fn fetch_transient(&mut self, at: HostAddress, change: impl Fn(u64) -> u64) -> Option<u64> {
        self.atomics.fetch_transient(&mut self.channel, at, change)
    }

    #[inline(always)]
    fn is_prompt(&self) -> bool {
        self.channel.dma.is_prompt()
    }

    fn expect_read(&mut self, stream: Stream, span: Span) -> bool {
        span.length == 0 || self.channel.transfers.expect(&mut self.channel.dma, stream, span)
    }

    fn expect_pieces(&mut self, stream: Stream, whole: Span, piece: u64) {
        let ahead = if D::LINGERS && piece >= LONG_PIECE { READ_AHEAD / 2 } else { READ_AHEAD };
        let mut rest = whole;
        for _ in 0..ahead {
            if rest.length <= piece {
                break;
            }
            rest = Span { start: rest.start + piece, length: rest.length - piece };
            self.expect_read(stream, Span { length: piece.min(rest.length), ..rest });
        }
    }

    fn expect_update(
        &mut self,
        stream: Stream,
        element: Element,
        width: usize,
        frames: u8,
    ) -> Outlook {
        let may_read = !self.is_short_of_tags;
        self.atomics.expect(&mut self.channel.dma, stream, (element, width), frames, may_read)
    }

    fn must_look_again(&mut self, stream: Stream) -> bool {
        self.atomics.fills.disown(stream)
    }

    fn end_frame(&mut self, stream: Stream) {
        self.atomics.fills.end_frame(&mut self.channel.dma, stream);
        self.channel.transfers.forget(&mut self.channel.dma, stream);
    }

    fn forget(&mut self, stream: Stream) {
        self.atomics.fills.forget(&mut self.channel.dma, stream);
        self.channel.transfers.forget(&mut self.channel.dma, stream);
    }

    fn settle(&mut self) -> WriteCount {
        self.atomics.drop_transient(&mut self.channel);
        self.channel.written
    }

    fn is_visible(&mut self, writes: WriteCount) -> bool {
        while self.visible < writes {
            if self.flush.is_none() {
                let ticket = self.channel.dma.request(HostAddress(0), 0);
                self.flush = ticket.map(|ticket| (ticket, self.channel.written));
                self.flush_refused = ticket.is_none();
                self.flush_started |= ticket.inspect(|&it| self.channel.dma.linger(it)).is_some();
            }
            let Some((ticket, covered)) = self.flush else { return false };
            if self.channel.dma.collect(ticket, 0, &mut []) == Arrival::Later {
                return false;
            }
            self.channel.dma.release(ticket);
            (self.flush, self.visible) = (None, covered);
        }
        true
    }

    #[inline(always)]
    fn is_settled(&self) -> bool {
        self.visible == self.channel.written && !self.atomics.may_hold_transient()
    }

    fn write_back_all(&mut self) {
        self.atomics.write_back_all(&mut self.channel);
    }

    fn synchronize(&mut self, span: Span) {
        self.atomics.synchronize(&mut self.channel, span);
        self.channel.transfers.cancel(&mut self.channel.dma, span);
    }

    fn end_pass(&mut self) -> bool {
        let (tables, fills, transfers) =
            (&mut self.tables, &mut self.atomics.fills, &mut self.channel.transfers);
        let data_refused =
            take(&mut fills.refused) | take(&mut transfers.refused) | take(&mut self.flush_refused);
        let data_started =
            take(&mut fills.started) | take(&mut transfers.started) | take(&mut self.flush_started);
        self.is_short_of_tags = data_refused | take(&mut tables.refused);
        tables.share_tags(data_refused, data_started);
        self.tables.end_pass() | self.atomics.fills.end_pass() | self.channel.transfers.end_pass()
    }

    fn report(&self, counters: &mut Counters) {
        self.atomics.report(counters);
    }
}
