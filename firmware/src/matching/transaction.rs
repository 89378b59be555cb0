//! One indivisible change to a port's lists, with the reads and writes that it is made of.
//!
//! A transaction may change its port and its peer's [`Lists`] freely: both are put back when it
//! must wait. All else that it reads goes through `once`, and all else that it does through
//! `effect`, so that the [journal](super::journal) can rerun it. On a direct platform those two are plain calls.

use ferrule_abi::message::PORTS;
use ferrule_abi::{HostAddress, Peer, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::journal::Bookmark;
use super::port::Port;
use super::records::{Detail, Fifo, Head, Index, KIND, NEXT, Operation, kind};
use super::{Lists, Matching, State};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::host::{Host, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;

/// How much a NIC across a bus copies at once.
const MOVE_BYTES: usize = 256;

pub trait Plain: FromBytes + IntoBytes + Immutable + Copy {}
impl<T: FromBytes + IntoBytes + Immutable + Copy> Plain for T {}

pub struct Transaction<'a, P: Platform> {
    pub port: &'a mut Port,
    pub number: u8,
    pub stream: Stream,
    pub(super) state: &'a mut State<P>,
    pub host: &'a mut Host<P>,
}

impl<P: Platform> Matching<P> {
    /// Whether a transaction can have to wait for host memory.
    pub(super) const IS_JOURNALLED: bool = !P::Memory::DIRECT;

    /// A port, for work that goes through `transact` if it is journalled.
    #[inline(always)]
    pub(super) fn open<'a>(
        &'a mut self,
        host: &'a mut Host<P>,
        stream: Stream,
        number: u8,
    ) -> Transaction<'a, P> {
        let (port, state) = (&mut self.ports[usize::from(number) % PORTS], &mut self.state);
        if !Self::IS_JOURNALLED && port.last_record.0 == port.granted_records {
            Transaction { port, number, stream, state, host }.grow();
        }
        Transaction { port, number, stream, state, host }
    }

    /// The same for work that reads only what is in SRAM and takes no record, unless a transaction
    /// waits. That counts on finding the lists as it left them.
    #[inline(always)]
    pub(super) fn open_without_waiting<'a>(
        &'a mut self,
        host: &'a mut Host<P>,
        stream: Stream,
        number: u8,
    ) -> Option<Transaction<'a, P>> {
        let (port, state) = (&mut self.ports[usize::from(number) % PORTS], &mut self.state);
        let is_free = !Self::IS_JOURNALLED || !state.journal.is_taken();
        is_free.then_some(Transaction { port, number, stream, state, host })
    }

    /// Runs `work` on a port. `peer` is the one whose [`Lists`] it may change, if it is a rank.
    /// After `Halt::Memory` the stream must come back with the very same work.
    #[inline(always)]
    pub(super) fn transact<T>(
        &mut self,
        host: &mut Host<P>,
        stream: Stream,
        number: u8,
        peer: Peer,
        work: impl FnOnce(&mut Transaction<'_, P>) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let it = &mut self.open(host, stream, number);
        if !Self::IS_JOURNALLED {
            return work(it);
        }
        let before = it.begin(peer)?;
        let result = work(it);
        it.end(peer, &before, matches!(result, Err(Halt::Memory)));
        result
    }

    /// Whether the stream has a transaction that waits, and so must not do anything else.
    #[inline(always)]
    pub(super) fn must_resume(&self, stream: Stream) -> bool {
        Self::IS_JOURNALLED && self.state.journal.is_owner(stream)
    }
}

/// What a transaction that must wait puts back.
struct Before {
    port: Port,
    lists: Option<Lists>,
    is_resumed: bool,
}

/// Where in its list a record is.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Place {
    pub previous: Index,
    pub index: Index,
}

impl<P: Platform> Transaction<'_, P> {
    /// Messages that one transaction hashes. A journal has room for few reads.
    pub const BATCH: usize = if P::Memory::DIRECT { 256 } else { 1 };

    #[inline(always)]
    fn begin(&mut self, peer: Peer) -> Result<Before, Halt> {
        if !self.state.journal.begin(self.stream) {
            return Err(Halt::Memory);
        }
        let lists = self.host.peers.is_resident(peer).then(|| *self.lists(peer));
        Ok(Before { port: *self.port, lists, is_resumed: self.state.journal.is_replaying() })
    }

    #[inline(never)]
    fn end(&mut self, peer: Peer, before: &Before, must_wait: bool) {
        if must_wait {
            *self.port = before.port;
            before.lists.into_iter().for_each(|lists| *self.lists(peer) = lists);
        } else {
            self.state.journal.end();
            // Whoever found the journal taken can go on now.
            self.host.advanced |= before.is_resumed;
        }
    }

    /// Learns something from outside the transaction, or does something that may have to wait.
    #[inline(always)]
    pub fn once<T: Plain>(
        &mut self,
        learn: impl FnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        // Work outside the journal is never run again.
        if P::Memory::DIRECT || !self.state.journal.is_taken() {
            return learn(self);
        }
        match self.state.journal.replay() {
            Some(known) => Ok(known),
            None => learn(self).inspect(|value| self.state.journal.record(value)),
        }
    }

    #[inline(always)]
    pub fn decide(&mut self, learn: impl FnOnce(&mut Self) -> bool) -> Result<bool, Halt> {
        self.once(|it| Ok(u8::from(learn(it)))).map(|answer| answer != 0)
    }

    /// Like `once`, for something that may fail without ending the transaction.
    #[inline(always)]
    pub fn attempt(
        &mut self,
        act: impl FnOnce(&mut Self) -> Result<(), Halt>,
    ) -> Result<Status, Halt> {
        let code = self.once(|it| match act(it) {
            Ok(()) => Ok(Status::Success as u8),
            Err(Halt::Failed(status)) => Ok(status as u8),
            Err(halt) => Err(halt),
        })?;
        Ok(Status::decode(code).unwrap_or(Status::Fault))
    }

    #[inline(always)]
    pub fn effect(&mut self, act: impl FnOnce(&mut Self)) {
        if P::Memory::DIRECT || !self.state.journal.is_replaying() {
            act(self);
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn load<T: Plain>(&mut self, from: HostAddress) -> Result<T, Halt> {
        self.once(|it| it.host.memory.table_entry(from))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn store<T: Plain>(&mut self, to: HostAddress, value: T) {
        self.effect(|it| it.host.memory.set_table_entry(to, value));
    }

    /// Follows a list from `first` until `visit` accepts a record, or else names the next one.
    /// `locate` gives a record's address, and that of a further word for `visit` if it needs one.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn search<T: Plain>(
        &mut self,
        first: Index,
        locate: impl Fn(&Port, Index) -> (HostAddress, Option<HostAddress>),
        visit: impl Fn(Index, &T, u64) -> Result<(), Index>,
    ) -> Result<Option<(Place, T)>, Halt> {
        if first.is_none() {
            return Ok(None);
        }
        let mut seen = None;
        let place: Place = self.once(|it| {
            let start = Bookmark { current: first, ..Bookmark::default() };
            let mut at =
                if P::Memory::DIRECT { start } else { it.state.journal.bookmark.unwrap_or(start) };
            while !at.current.is_none() {
                let (record, extra) = locate(it.port, at.current);
                let read = (|| {
                    if let (Some(extra), None) = (extra, at.word) {
                        at.word = Some(it.host.memory.table_entry(extra)?);
                    }
                    it.host.memory.table_entry::<T>(record)
                })();
                let record = read.inspect_err(|_| it.state.journal.bookmark = Some(at))?;
                let Err(next) = visit(at.current, &record, at.word.unwrap_or(0)) else {
                    seen = Some(record);
                    break;
                };
                at = Bookmark { previous: at.current, current: next, word: None };
            }
            Ok(Place { previous: at.previous, index: at.current })
        })?;
        if place.index.is_none() {
            return Ok(None);
        }
        // It is either fresh in `seen`, or was recorded right after the place.
        Ok(Some((place, self.once(|_| seen.ok_or(Status::Fault.into()))?)))
    }

    #[inline(always)]
    pub(super) fn lists(&mut self, peer: Peer) -> &mut Lists {
        &mut self.state.peers[ByPeer(peer)].lists
    }

    /// Waits until `peer`, if it is a rank, is resident. A transaction needs one peer at most.
    #[inline(always)]
    pub fn fetch(&mut self, peer: Peer) -> Result<(), Halt> {
        if P::Memory::DIRECT { Ok(()) } else { self.host.peers.fetch(peer) }
    }

    pub fn is_gone(&mut self, peer: Peer) -> Result<bool, Halt> {
        self.fetch(peer)?;
        self.decide(|it| it.host.peers.check_present(peer).is_err())
    }

    /// Whether `peer` will receive nothing more.
    pub fn is_closed(&mut self, peer: Peer) -> Result<bool, Halt> {
        Ok(self.is_gone(peer)? || self.decide(|it| it.state.peers[ByPeer(peer)].is_closing())?)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn operation(&mut self, index: Index) -> Result<Operation, Halt> {
        let head: Head = self.load(self.port.record(index))?;
        let detail: Detail = self.load(self.port.second_line(index))?;
        Ok(Operation { index, head, detail })
    }

    /// Writes an operation out as a `kind` that is last on its list, if it is on one.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn save(&mut self, operation: &Operation, kind: u8) {
        self.store(
            self.port.record(operation.index),
            Head { kind, next: Index::NONE, ..operation.head },
        );
        self.store(self.port.second_line(operation.index), operation.detail);
    }

    /// `list` with a record added, whose `next` is none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn appended(&mut self, list: Fifo, index: Index) -> Fifo {
        if list.first.is_none() {
            return Fifo { first: index, last: index };
        }
        self.store(self.port.record(list.last) + NEXT, index);
        Fifo { last: index, ..list }
    }

    /// `list` without the record at `place`, after which came `next`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn without(&mut self, list: Fifo, place: Place, next: Index) -> Fifo {
        if place.previous.is_none() {
            return Fifo { first: next, ..list };
        }
        self.store(self.port.record(place.previous) + NEXT, next);
        Fifo { last: if next.is_none() { place.previous } else { list.last }, ..list }
    }

    /// A record for an operation. `has_free_operation` or `has_free_part` must have said yes.
    #[inline(always)]
    pub fn allocate_operation(&mut self) -> Result<Index, Halt> {
        self.allocate().inspect(|_| self.port.operations += 1)
    }

    #[inline(always)]
    pub fn free_operation(&mut self, index: Index) {
        self.port.operations -= 1;
        self.free(index);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn allocate(&mut self) -> Result<Index, Halt> {
        let index = self.port.free_records;
        if index.is_none() {
            return Ok(self.port.fresh_record());
        }
        self.port.free_records = self.load(self.port.record(index) + NEXT)?;
        Ok(index)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn free(&mut self, index: Index) {
        let next = core::mem::replace(&mut self.port.free_records, index);
        const { assert!(KIND == NEXT + 4) };
        self.store(self.port.record(index) + NEXT, [next.0, kind::FREE.into()]);
        self.port.version = self.port.version.wrapping_add(1);
    }

    /// Copies what the NIC has mapped. If the ranges overlap, `to` is the lower.
    pub fn copy(&mut self, to: HostAddress, from: Span) -> Result<Status, Halt> {
        if P::Memory::DIRECT {
            return self.attempt(|it| it.host.memory.copy(to, from));
        }
        let status = self.attempt(|it| it.copy_across_the_bus(to, from))?;
        self.effect(|it| it.host.memory.forget(it.stream));
        Ok(status)
    }

    fn copy_across_the_bus(&mut self, to: HostAddress, from: Span) -> Result<(), Halt> {
        let stride = P::Memory::LONGEST_READ as u64;
        let mut done = self.state.journal.bookmark.and_then(|bookmark| bookmark.word).unwrap_or(0);
        while done < from.length {
            self.state.journal.bookmark =
                Some(Bookmark { word: Some(done), ..Bookmark::default() });
            let first = done.next_multiple_of(stride);
            for skip in [first, first + stride].into_iter().filter(|&skip| skip < from.length) {
                let ahead =
                    Span { start: from.start + skip, length: stride.min(from.length - skip) };
                self.host.memory.expect_read(self.stream, ahead);
            }
            let piece =
                &mut [0; MOVE_BYTES][..(from.length - done).min(MOVE_BYTES as u64) as usize];
            self.host.memory.read(self.stream, from.start + done, piece)?;
            self.host.memory.write(to + done, piece);
            done += piece.len() as u64;
        }
        Ok(())
    }
}
