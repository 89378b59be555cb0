//! Trains: frames that are many packets long, between two cards.
//!
//! A soft core spends far longer on a frame than the wire does on a packet. So a train leaves
//! as a row of pieces, of which only the last is in a datagram with news. Those before it, its
//! *leads*, repeat a serial that the receiver has seen. Any transport takes them as it takes an old
//! datagram; the loops here only do the same in a tenth of the time.
//!
//! A lost piece costs its whole frame, so a path has trains only while it loses nothing.
//!
//! Their buffers are few, and silent peers must not keep them from others. So a sender does without
//! when it has none. A receiver keeps some for frames that it can serve at once, and takes back
//! those that stay incomplete.

use ferrule_abi::datagram::{
    Chunk, ChunkKind, DatagramFlags, Header, Piece, TAKES_TRAINS, TRAIN_BYTES, grain,
};
use ferrule_abi::wire::{LANES, Lane, Response};
use ferrule_abi::{Counters, Peer};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::outgoing::Outgoing;
use super::parse::{self, Part};
use super::{Datagrams, Nanoseconds, Sender, Transport, may_stall};
use crate::peers::ByPeer;
use crate::platform::Sram;

/// What precedes the bytes of a lead.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Lead {
    header: Header,
    chunk: Chunk,
    piece: Piece,
}

const LEAD: usize = size_of::<Lead>();

#[inline(always)]
pub fn fits_train(part: &Part) -> bool {
    part.whole <= TRAIN_BYTES && !may_stall(part.lane)
}

impl<S: Sram> Sender<S> {
    /// Whether a train that has not left has room for another long record.
    pub(super) fn has_half_train(&self, peer: Peer) -> bool {
        let lanes = &self.paths[ByPeer(peer)].lanes;
        [Lane::Request, Lane::Bulk].into_iter().any(|lane| {
            lanes[lane as usize].open().is_some_and(|it| {
                self.pool.is_train(it) && usize::from(self.pool[it].length) <= TRAIN_BYTES / 2
            })
        })
    }

    /// Whether such a train is to wait for a later round, or an acknowledgement for the next train.
    /// An acknowledgement costs both ends about as much as a train does.
    #[inline(always)]
    pub(super) fn holds_for_train(&mut self, now: Nanoseconds, peer: Peer) -> bool {
        let path = &mut self.paths[ByPeer(peer)];
        let is_awaited = self.awaited.take_if(|it| *it == peer).is_some();
        path.has_more_trains = is_awaited && path.trust.suits_trains();
        if path.expects_train && !path.answer_now && now < path.used_at + self.settings.ack_delay {
            let [responses, others @ ..] = &path.lanes;
            let is_bare = |it| usize::from(self.pool[it].length) <= 2 * size_of::<Response>();
            if responses.sendable(&self.pool).is_some_and(is_bare)
                && !others.iter().any(Outgoing::is_waiting)
            {
                return true;
            }
        }
        is_awaited && !path.answer_now && self.has_half_train(peer)
    }
}

impl<S: Sram> Transport<S> {
    /// Takes back the buffers of trains whose senders have stopped half way. They were told of none.
    #[cold]
    pub(super) fn drop_stopped_trains(&mut self, now: Nanoseconds) {
        let patience = self.sender.settings.clog_patience();
        for (path, lanes) in self.sender.paths.iter().zip(self.incoming.iter_mut()) {
            if now.saturating_sub(path.seen_at) > patience {
                lanes
                    .iter_mut()
                    .for_each(|lane| lane.hasten_train(&mut self.arrived, now, patience));
            }
        }
    }

    /// Takes `datagram` as [`accept_from`](Self::accept_from) would if it is a sound lead, but with
    /// no answer. Otherwise it returns false, and has done nothing.
    #[inline(always)]
    pub fn accept_lead(
        &mut self,
        source: Option<Peer>,
        datagram: &[u8],
        counters: &mut Counters,
    ) -> bool {
        let lead = Lead::ref_from_prefix(datagram).ok();
        let lead = lead.filter(|(it, _)| S::HAS_TRAINS && it.chunk.kind == ChunkKind::Piece as u8);
        let Some((Lead { header, chunk, piece }, body)) = lead else { return false };
        let peer = source.unwrap_or(header.source);
        let path = &self.sender.paths[ByPeer(peer)];
        if !path.seen.precedes(header.serial)
            && header.flags == DatagramFlags::empty()
            && (path.is_acquainted && path.trust.has_trains)
            && usize::from(chunk.length) == size_of::<Piece>() + body.len()
            && body.len().is_multiple_of(8)
            && self.is_in_session(peer, path, (header, datagram))
            && let Some(lane) = Lane::decode(chunk.lane)
            && let (kind, sequence) = (ChunkKind::Piece, chunk.sequence)
            && let part = (Part { kind, lane, sequence, body, whole: 0, offset: 0, absent: 0 })
            && let Some(part) = parse::place(piece, part).filter(fits_train)
            && self.incoming[ByPeer(peer)][lane as usize].store_lead(&mut self.arrived, &part)
        {
            counters.datagrams_received += 1;
            return true;
        }
        core::hint::cold_path();
        false
    }

    /// Sends the leads of the next train, if it leaves for the first time. Returns false if the
    /// network is busy.
    #[inline(never)]
    pub(super) fn send_leads(
        &mut self,
        peer: Peer,
        network: &mut impl Datagrams,
        counters: &mut Counters,
    ) -> bool {
        let Sender { paths, pool, settings, .. } = &mut self.sender;
        let path = &mut paths[ByPeer(peer)];
        let next = (0..LANES).map(|it| (usize::from(path.turn) + it) % LANES).find_map(|lane| {
            path.lanes[lane].sendable(pool).filter(|&it| pool.is_train(it)).map(|it| (lane, it))
        });
        let Some((lane, slot)) = next.filter(|&(_, slot)| pool[slot].tries == 0) else {
            return true;
        };
        let (frame, room) = (&mut pool[slot], path.width.bytes() - LEAD);
        let (whole, grain) = (usize::from(frame.length), grain(frame.length.into()));
        if whole <= room + size_of::<Piece>() || path.width.is_due() || !path.congestion.admits() {
            return true;
        }
        path.lanes[lane].freeze(frame);
        if frame.grains_left == 0 {
            frame.grains_left = whole.div_ceil(grain) as u8;
        }
        let (first, grains) = (usize::from(frame.next_grain), room / grain);
        let (mut offset, bytes) = (first * grain, grains * grain);
        let mut lead = Lead {
            header: Header {
                serial: path.echoed,
                gaps: TAKES_TRAINS,
                expected: self.incoming[ByPeer(peer)].each_ref().map(|it| it.expected),
                ..path.header(settings)
            },
            chunk: Chunk {
                kind: ChunkKind::Piece as u8,
                lane: lane as u8,
                length: (size_of::<Piece>() + bytes) as u16,
                sequence: frame.sequence,
            },
            piece: Piece { frame_bytes: frame.length, ..Piece::default() },
        };
        let (frame, is_sealed, mut sent) = (pool.frame(slot), network.seals(peer), 0);
        while offset + bytes < whole
            && let Some(room) = network.room(peer, LEAD + bytes)
        {
            lead.piece.offset = offset as u16;
            // One copy from memory, and not a store for each field.
            room[..LEAD].copy_from_slice(core::hint::black_box(&lead).as_bytes());
            room[LEAD..].copy_from_slice(&frame[offset..][..bytes]);
            if !is_sealed {
                parse::put_checksum::<S>(room);
            }
            network.send(peer, LEAD + bytes, LEAD + bytes);
            (offset, sent) = (offset + bytes, sent + 1);
        }
        pool[slot].next_grain += (sent * grains) as u8;
        pool[slot].grains_left -= (sent * grains) as u8;
        counters.datagrams_sent += sent as u64;
        offset + bytes >= whole
    }
}
