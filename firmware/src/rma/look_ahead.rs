//! Looks ahead in a peer's requests, so that their misses overlap with the head's.
//!
//! Across a bus it goes on into the frames that wait behind the oldest, and takes up slots as they
//! come free. It only gives hints: whatever it misses or misjudges, the request reads for itself.

use ferrule_abi::Peer;
use ferrule_abi::wire::{Lane, Request};

use super::Rma;
use super::action::Action;
use super::flow::Cursor;
use super::indexed::Elements;
use super::request::Record;
use crate::dma::{Outlook, Span, Stream};
use crate::host::{Host, Out, Platform};
use crate::memory::{Memory, regions};
use crate::peers::ByPeer;
use crate::platform::{Links, Outbound};

/// How far ahead in a frame a direct platform prefetches: 16 scalar atomics.
const PREFETCH_BYTES: usize = 512;

/// While it has more to do, it gets a turn after this much of a frame: 8 scalar atomics.
pub const TURN_BYTES: usize = 256;

/// A turn ends after this many requests in a row that need no new read.
const PATIENCE: u32 = 32;

/// The most frames that it may be ahead.
const FURTHEST: u8 = 32;

impl Cursor {
    /// Starts looking, from no earlier than byte `announced` of the request being served.
    pub fn rouse(&mut self, announced: u32) {
        if self.frames_ahead == 0 {
            (self.looked, self.announced) =
                (self.looked, self.announced).max((self.request, announced));
        }
        self.is_looking = true;
    }

    /// Goes back to the request being served.
    pub fn recalled(self) -> Self {
        Self { request: self.request, done: self.done, ..Self::default() }
    }

    /// The place at the start of the next frame.
    pub fn in_next_frame(self) -> Self {
        match self.frames_ahead.checked_sub(1) {
            Some(frames_ahead) => Self { request: 0, done: 0, frames_ahead, ..self },
            None => Self { is_looking: self.is_looking, ..Self::default() },
        }
    }
}

impl<P: Platform> Rma<P> {
    /// Looks further ahead in the requests of `peer`, if there may be more to announce.
    #[inline(always)]
    pub fn look_ahead(&mut self, host: &mut Host<P>, peer: Peer, links: &mut P::Links) {
        let flow = &self.flows[ByPeer(peer)];
        if !P::Memory::DIRECT && flow.cursor.is_looking && !host.peers.is_gone(peer) {
            let mut cursor = flow.cursor;
            cursor.is_looking = Self::look_from(host, peer, links, &mut cursor).is_some();
            self.flows[ByPeer(peer)].cursor = cursor;
        }
    }

    /// Whether serving `peer` should pause now and then for that.
    #[inline(always)]
    pub(super) fn wants_turns(cursor: &Cursor) -> bool {
        !P::Memory::DIRECT && cursor.is_looking
    }

    /// Prefetches for the requests that start soon after `at`, from the one at `from`. Returns where
    /// it stopped.
    #[inline(always)]
    pub(super) fn prefetch(host: &mut Host<P>, frame: &[u8], at: usize, mut from: usize) -> usize {
        while P::Memory::DIRECT
            && from < frame.len().min(at + PREFETCH_BYTES)
            && let Some(Record { header, bytes, .. }) =
                Record::parse(&frame[from..], Out::<P>::STREAMS)
        {
            if let Some(region) = host.regions.peek(&mut host.memory, header.key) {
                host.memory.expect_write(region.base + header.offset);
            }
            from += bytes;
        }
        from
    }

    /// Moves `cursor` on. Returns `None` if it gets to the end of what it can look at.
    #[inline(never)]
    fn look_from(
        host: &mut Host<P>,
        peer: Peer,
        links: &mut P::Links,
        cursor: &mut Cursor,
    ) -> Option<()> {
        let (mut patience, longest) = (PATIENCE, links.outbound().payload_limit(peer));
        loop {
            let frame = match cursor.frames_ahead {
                0 => links.receive(peer, Lane::Request)?.0,
                FURTHEST => return Some(()),
                ahead => links.later_frame(peer, Lane::Request, ahead.into())?,
            };
            while let Some(rest) = frame.get(cursor.looked as usize..).filter(|it| !it.is_empty()) {
                // A longer one is malformed, and its read could be more than the bus takes.
                let is_sound = |record: &Record<'_>| usize::from(record.header.length) <= longest;
                let record = Record::parse(rest, false).filter(is_sound)?;
                patience = match Self::announce(host, peer, &record, cursor) {
                    Outlook::Started => PATIENCE,
                    Outlook::Known => patience - 1,
                    Outlook::NotYet => return Some(()),
                };
                (cursor.looked, cursor.announced) = (cursor.looked + record.bytes as u32, 0);
                if patience == 0 {
                    return Some(());
                }
            }
            (cursor.frames_ahead, cursor.looked) = (cursor.frames_ahead + 1, 0);
        }
    }

    /// Announces what a request needs beyond the bytes that `cursor` has announced.
    #[inline(always)]
    fn announce(
        host: &mut Host<P>,
        peer: Peer,
        record: &Record<'_>,
        cursor: &mut Cursor,
    ) -> Outlook {
        let Request { key, offset, length, .. } = record.header;
        let Some(region) = host.regions.peek(&mut host.memory, key) else { return Outlook::NotYet };
        let (stream, action) = (Stream::Requests(peer), record.action);
        let width = match action {
            Action::Atomic { .. } if host.memory.is_prompt() => return Outlook::Known,
            Action::Atomic { atomic, .. } => atomic.datatype.width(),
            Action::Put => return Outlook::Known,
            // A get's read ends with the oldest frame.
            Action::Get if cursor.frames_ahead != 0 => return Outlook::NotYet,
            Action::Get => record.indexing.map_or(usize::from(length).max(1), |it| it.width()),
        };
        let whole = regions::admit(&region, action.access(), offset, record.extent);
        let mut outlook = Outlook::Known;
        cursor.announced = cursor.announced.next_multiple_of(width as u32);
        while cursor.announced < length.into() {
            let place = match record.indexing {
                None => whole
                    .map(|start| (Span::new(start, length.into()), start + cursor.announced.into()))
                    .ok(),
                Some(indexing) => {
                    let elements = Elements {
                        action,
                        indexing,
                        window: &region,
                        base: offset,
                        entries: record.payload,
                    };
                    let at = elements.locate(cursor.announced as usize >> indexing.width_log2);
                    at.and_then(Result::ok).map(|at| (Span::new(at, width), at))
                }
            };
            let Some((span, at)) = place else { break };
            let next = match action {
                Action::Get if host.memory.expect_read(stream, span) => Outlook::Started,
                Action::Get => Outlook::NotYet,
                _ if regions::check_alignment(at, width).is_err() => break,
                _ => {
                    let element = regions::element(&region, span, at);
                    host.memory.expect_update(stream, element, width, cursor.frames_ahead)
                }
            };
            match next {
                Outlook::NotYet => return Outlook::NotYet,
                Outlook::Started => outlook = Outlook::Started,
                Outlook::Known => {}
            }
            cursor.announced += width as u32;
        }
        outlook
    }
}
