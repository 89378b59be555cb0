//! A short way in and out for a datagram of one frame, on a path with no gap: what a program waits for.
//!
//! Only what the frame needs is done at once. What its datagram acknowledges, and the timers, follow
//! after the answer has left, unless it is part of a stream.
//! Anything unusual is left untouched, for `accept` and `emit`.

use core::mem::take;

use ferrule_abi::datagram::{Chunk, ChunkKind, Header, TAKES_TRAINS};
use ferrule_abi::wire::{LANES, Lane, MAX_HEADER};
use ferrule_abi::{Counters, Peer};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::accept::GOODBYE;
use super::pool::{Frame, Slot};
use super::{Datagrams, NEVER, Nanoseconds, Transport, before, parse};
use crate::peers::ByPeer;
use crate::platform::Sram;

/// What precedes the frame.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    header: Header,
    chunk: Chunk,
}

const HEAD: usize = size_of::<Head>();

/// The oldest frame of a lane, still in its datagram. Its sender will not repeat it, so it must be
/// served whole, or [kept](Transport::keep_lone) before another datagram is taken.
#[derive(Clone, Copy)]
#[must_use]
pub struct Lone<'a> {
    /// Its sender.
    pub peer: Peer,
    /// Its lane.
    pub lane: Lane,
    /// Its records.
    pub frame: &'a [u8],
}

impl<S: Sram> Transport<S> {
    /// Takes `datagram` as [`accept_from`](Self::accept_from) would, if it has just the frame that
    /// an empty lane expects. Otherwise it has done nothing. Only other datagrams and the NIC's pass
    /// may come between this and the next [`emit`](Self::emit).
    #[inline(always)]
    pub fn accept_lone<'a>(
        &mut self,
        now: Nanoseconds,
        source: Option<Peer>,
        datagram: &'a [u8],
        counters: &mut Counters,
    ) -> Option<Lone<'a>> {
        let (Head { header, chunk }, frame) = Head::ref_from_prefix(datagram).ok()?;
        let peer = source.unwrap_or(header.source);
        let (path, pool) = (&self.sender.paths[ByPeer(peer)], &self.sender.pool);
        if chunk.kind == ChunkKind::Frame as u8
            && usize::from(chunk.length) == frame.len()
            && (1..=path.contact.payload as usize + MAX_HEADER).contains(&frame.len())
            && frame.len().is_multiple_of(8)
            && (header.gaps & !TAKES_TRAINS == 0 && !header.flags.intersects(GOODBYE))
            && (self.unsettled.is_none() && path.stuck_since == NEVER)
            && path.seen.precedes(header.serial)
            && !self.widens(path, header)
            && self.is_in_session(peer, path, (header, datagram))
            && path.can_be_told(header, pool)
            && let Some(lane) = Lane::decode(chunk.lane)
            && self.arrived.grants_first(lane)
            && self.incoming[ByPeer(peer)][lane as usize].pass_next(chunk.sequence)
        {
            (self.unsettled, self.unsettled_header) = (Some((peer, lane)), *header);
            let path = &mut self.sender.paths[ByPeer(peer)];
            (path.seen, path.seen_at) = (header.serial, now);
            // A stream's next records need the buffers that this frees.
            if path.congestion.in_flight > 1 {
                self.settle_lone();
            }
            self.note_frames(now, peer, header, false);
            counters.datagrams_received += 1;
            return Some(Lone { peer, lane, frame });
        }
        core::hint::cold_path();
        None
    }

    /// Puts the frame on its lane, to be received like any other.
    #[inline(never)]
    pub fn keep_lone(&mut self, Lone { peer, lane, frame }: Lone<'_>) {
        let incoming = &mut self.incoming[ByPeer(peer)][lane as usize];
        incoming.append(&mut self.arrived, (lane, before(incoming.expected)), frame);
        self.senders.insert(peer);
    }

    /// Does what `accept_lone` has put off. Returns whether there was any.
    #[inline(always)]
    pub(super) fn settle_lone(&mut self) -> bool {
        let Some((peer, lane)) = self.unsettled.take() else { return false };
        self.settle(peer, &{ self.unsettled_header }, &[Some(&[]); LANES]);
        self.tell_if_reopened(peer, lane);
        true
    }

    /// Sends the newest frame now, as [`emit`](Self::emit) would, if nothing else waits to leave.
    #[inline(always)]
    pub fn send_lone(
        &mut self,
        now: Nanoseconds,
        network: &mut impl Datagrams,
        counters: &mut Counters,
    ) {
        if self.sender.lone.is_some() && self.send_if_usual(now, network).is_some() {
            counters.datagrams_sent += 1;
        }
    }

    #[inline(never)]
    fn send_if_usual(&mut self, now: Nanoseconds, network: &mut impl Datagrams) -> Option<()> {
        let sender = &mut self.sender;
        let (peer, lane, slot) = take(&mut sender.lone)?;
        let (path, pool) = (&mut sender.paths[ByPeer(peer)], &sender.pool);
        let Frame { length, sequence, .. } = pool[slot];
        let bytes = HEAD + usize::from(length);
        let minds_trains = sender.awaited.is_some() | path.expects_train | path.has_more_trains;
        if minds_trains | path.is_bare | path.is_awaited | path.width.is_due()
            || (S::IS_AMPLE && path.trust.holds())
            || (sender.due.len() != 1 || bytes > path.width.bytes() || pool.is_train(slot))
            || path.lanes[lane as usize].sendable(pool) != Some(slot)
            || !path.congestion.admits()
            || path.holds_response(now, (pool, sender.round), &sender.settings)
        {
            core::hint::cold_path();
            return None;
        }
        let is_sealed = network.seals(peer);
        let room = network.room(peer, bytes)?;
        let (head, body) = Head::mut_from_prefix(room).ok()?;
        body.copy_from_slice(pool.frame(slot));
        head.chunk = Chunk { kind: ChunkKind::Frame as u8, lane: lane as u8, length, sequence };
        let lanes = (&mut self.incoming[ByPeer(peer)], &self.arrived);
        path.write_header(&mut head.header, now, &sender.settings, lanes);
        if head.header.gaps & !TAKES_TRAINS != 0 {
            return None;
        }
        head.header.flags |= path.take_news::<S>();
        if !is_sealed {
            parse::put_checksum::<S>(room);
        }
        network.send(peer, bytes, bytes);
        self.note_sent(now, peer, lane, slot);
        Some(())
    }

    #[inline(never)]
    fn note_sent(&mut self, now: Nanoseconds, peer: Peer, lane: Lane, slot: Slot) {
        let path = &mut self.sender.paths[ByPeer(peer)];
        let was_quiet = path.congestion.in_flight == 0;
        path.mark_sent(&mut self.sender.pool, lane as usize, slot, now);
        path.pass_turn(lane as usize);
        path.serial = path.serial.next();
        self.sender.first_due = peer + 1;
        self.sender.due.remove(peer);
        self.await_answer(now, peer, was_quiet);
    }
}
