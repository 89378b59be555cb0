//! A fixed number of DMA reads in flight, each owned by a stream.
//!
//! A stream *needs* at most one read, for its oldest operation; its others are look-ahead. A needed
//! read may take a look-ahead's slot and is never displaced itself, so one slot is enough for
//! every stream to get through.

use ferrule_abi::Status;

use super::{Outlook, Span, Stream};
use crate::halt::Halt;
use crate::platform::{Arrival, Dma, Sram};

/// The longest read that is worth lingering for.
const SHORT: u64 = 1024;

#[derive(Clone, Copy)]
struct Read<T> {
    stream: Stream,
    span: Span,
    ticket: T,
    needed: bool,
    /// Operations that will use what this brings. One with none may be displaced by a look-ahead.
    users: u32,
    /// How many frames of its stream may end before it does.
    frames: u8,
}

impl<T: Copy> Read<T> {
    /// As [`Dma::collect`], from the first byte of `span` on. It lingers once.
    #[inline(always)]
    fn collect(&self, dma: &mut impl Dma<Ticket = T>, span: Span, into: &mut [u8]) -> Arrival {
        if !self.needed && self.span.length <= SHORT {
            dma.linger(self.ticket);
        }
        dma.collect(self.ticket, (span.start.0 - self.span.start.0) as usize, into)
    }
}

pub struct Reads<D: Dma, S: Sram> {
    /// The first `count` are in use, oldest first.
    slots: S::Table<Option<Read<D::Ticket>>>,
    count: usize,
    /// Times that a needed read could not start.
    pub stalls: u64,
    /// Set when one finds the bus busy, and when one starts.
    pub refused: bool,
    pub started: bool,
    /// Whether one has found no slot in this pass.
    starved: bool,
    /// Whether a needed read has started since `disown` was last called.
    surprised: bool,
    /// Whether there may be reads with no users.
    disowned: bool,
}

impl<D: Dma, S: Sram> Reads<D, S> {
    pub fn new(sram: &mut S, capacity: usize) -> Self {
        assert!(capacity > 0);
        let slots = sram.table(capacity);
        Self {
            slots,
            count: 0,
            stalls: 0,
            refused: false,
            started: false,
            starved: false,
            surprised: false,
            disowned: false,
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn active(&mut self) -> impl Iterator<Item = &mut Read<D::Ticket>> {
        self.slots[..self.count].iter_mut().flatten()
    }

    fn position(&mut self, stream: Stream, span: Span) -> Option<usize> {
        self.active().position(|read| read.span.covers(span) && read.stream == stream)
    }

    /// Starts a look-ahead read, if a slot is free and the bus is not busy.
    fn start(&mut self, dma: &mut D, stream: Stream, span: Span, frames: u8) -> Option<usize> {
        let slot = self.slots.get_mut(self.count)?;
        let ticket = dma.request(span.start, span.length as usize)?;
        *slot = Some(Read { stream, span, ticket, needed: false, users: 1, frames });
        self.count += 1;
        Some(self.count - 1)
    }

    fn remove(&mut self, dma: &mut D, index: usize) {
        if let Some(read) = self.slots[index].take() {
            dma.release(read.ticket);
        }
        self.slots.copy_within(index + 1..self.count, index);
        self.count -= 1;
        self.slots[self.count] = None;
    }

    /// Keeps the reads for which `keep` says so. It may replace their tickets.
    fn retain(&mut self, dma: &mut D, mut keep: impl FnMut(&mut D, &mut Read<D::Ticket>) -> bool) {
        for index in (0..self.count).rev() {
            if self.slots[index].as_mut().is_some_and(|read| !keep(dma, read)) {
                self.remove(dma, index);
            }
        }
    }

    /// Fills `into` from `span`, starting the read if need be, and returns how many waited on it.
    /// A read ends when its last byte has been taken.
    pub fn take(
        &mut self,
        dma: &mut D,
        stream: Stream,
        span: Span,
        into: &mut [u8],
    ) -> Result<u32, Halt> {
        let index = match self.position(stream, span) {
            Some(index) => index,
            None => self.start_needed(dma, stream, span)?,
        };
        let Some(read) = &mut self.slots[index] else { return Err(Halt::Memory) };
        let arrival = read.collect(dma, span, into);
        read.needed = arrival == Arrival::Later;
        let waiters = read.users.saturating_sub(1);
        if arrival == Arrival::Fault || (arrival == Arrival::Done && span.end() == read.span.end())
        {
            self.remove(dma, index);
        }
        match arrival {
            Arrival::Done => Ok(waiters),
            Arrival::Later => Err(Halt::Memory),
            Arrival::Fault => Err(Status::Fault.into()),
        }
    }

    /// The stream's read that has brought `span`: its ticket, and its bytes before and from there.
    #[inline]
    pub fn find(
        &mut self,
        dma: &mut D,
        stream: Stream,
        span: Span,
    ) -> Option<((D::Ticket, usize), usize)> {
        let read = self.active().find(|read| read.span.covers(span) && read.stream == stream)?;
        let skip = (span.start.0 - read.span.start.0) as usize;
        (read.collect(dma, span, &mut []) == Arrival::Done)
            .then(|| ((read.ticket, skip), read.span.length as usize - skip))
    }

    fn start_needed(&mut self, dma: &mut D, stream: Stream, span: Span) -> Result<usize, Halt> {
        // Whatever the stream needed before, it has moved on.
        self.retain(dma, |_, read| read.stream != stream || !read.needed);
        if self.count == self.slots.len()
            && let Some(youngest) =
                self.slots.iter().rposition(|slot| slot.is_some_and(|read| !read.needed))
        {
            self.remove(dma, youngest);
        }
        self.start(dma, stream, span, 0)
            .inspect(|_| (self.surprised, self.started) = (true, true))
            .ok_or_else(|| {
                self.stalls += 1;
                self.refused |= self.count != self.slots.len();
                self.starved |= self.count == self.slots.len();
                Halt::Memory
            })
    }

    /// Starts a look-ahead read unless the stream has one. Returns false if it cannot start.
    pub fn expect(&mut self, dma: &mut D, stream: Stream, span: Span) -> bool {
        self.position(stream, span).or_else(|| self.start(dma, stream, span, 0)).is_some()
    }

    /// Counts a user on the stream's read of `span`, if there is one. It may have several only if
    /// it `shares`.
    pub fn join(&mut self, stream: Stream, span: Span, shares: bool) -> Option<Outlook> {
        let read = self.active().find(|read| read.span.covers(span) && read.stream == stream)?;
        if read.users != 0 && !shares {
            return Some(Outlook::NotYet);
        }
        read.users += 1;
        Some(if read.users == 1 { Outlook::Started } else { Outlook::Known })
    }

    /// Starts a look-ahead read that outlasts this many `frames`, if need be in place of one that
    /// has no users.
    pub fn start_early(&mut self, dma: &mut D, stream: Stream, span: Span, frames: u8) -> Outlook {
        if self.disowned && self.count == self.slots.len() {
            let is_unused = |read: Read<_>| read.users == 0 && !read.needed;
            match self.slots.iter().rposition(|slot| slot.is_some_and(is_unused)) {
                Some(youngest) => self.remove(dma, youngest),
                None => self.disowned = false,
            }
        }
        self.start(dma, stream, span, frames).map_or(Outlook::NotYet, |_| Outlook::Started)
    }

    /// If a read has just been needed that nobody had announced, leaves the stream's reads with no
    /// users but its head, and returns true.
    pub fn disown(&mut self, stream: Stream) -> bool {
        if self.surprised {
            let own = self.active().filter(|read| read.stream == stream);
            own.for_each(|read| read.users = read.needed.into());
            self.disowned = true;
        }
        core::mem::take(&mut self.surprised)
    }

    /// Drops the stream's reads that end with its oldest frame.
    pub fn end_frame(&mut self, dma: &mut D, stream: Stream) {
        self.retain(dma, |_, read| {
            read.stream != stream
                || read.frames.checked_sub(1).map(|left| read.frames = left).is_some()
        });
    }

    /// Returns whether a stream that found no slot would find one now. Nothing else tells it so.
    pub fn end_pass(&mut self) -> bool {
        core::mem::take(&mut self.starved)
            && self.slots.iter().any(|slot| slot.is_none_or(|read| !read.needed))
    }

    #[inline]
    pub fn forget(&mut self, dma: &mut D, stream: Stream) {
        if !self.is_empty() {
            self.retain(dma, |_, read| read.stream != stream);
        }
    }

    /// Drops every read of `span`.
    pub fn cancel(&mut self, dma: &mut D, span: Span) {
        self.retain(dma, |_, read| !read.span.overlaps(span));
    }

    /// Drops the look-ahead reads of `span`, which has just been written.
    #[inline(never)]
    pub fn cancel_early(&mut self, dma: &mut D, span: Span) {
        self.retain(dma, |_, read| read.needed || !read.span.overlaps(span));
    }

    /// Like `cancel_early`, and starts the needed reads of `span` again. That puts them ahead of
    /// the writer's next read, so that a busy stream cannot starve the others.
    #[inline(never)]
    pub fn refresh(&mut self, dma: &mut D, span: Span) {
        self.retain(dma, |dma, read| {
            if !read.span.overlaps(span) {
                return true;
            }
            let again = || dma.request(read.span.start, read.span.length as usize);
            let Some(ticket) = read.needed.then(again).flatten() else { return false };
            dma.release(core::mem::replace(&mut read.ticket, ticket));
            true
        });
    }
}
