//! Packs frames and acknowledgements into datagrams.

use core::mem::take;

use ferrule_abi::datagram::{
    self, Chunk, ChunkKind, Header, LONG_SIGNATURE, MIN_BYTES, TAKES_TRAINS,
};
use ferrule_abi::wire::{LANES, Lane, Sequence};
use ferrule_abi::{Counters, Peer, Presence};
use zerocopy::IntoBytes;

use super::fragments::Holes;
use super::pool::Frame;
use super::sender::Stage;
use super::timers::HOPELESS_TRIES;
use super::{Datagrams, NEVER, Nanoseconds, Sender, Transport, fragments, parse};
use crate::peers::ByPeer;
use crate::platform::Sram;

const HEADER: usize = size_of::<Header>();
const CHUNK: usize = size_of::<Chunk>();

/// A frame that has left this often in vain goes on in datagrams that every path must carry.
const SUSPECT_TRIES: u8 = 3;

/// How far the work for one peer got.
enum Turn {
    Over,
    /// It waits for a later round.
    Held,
    NetworkBusy,
}

impl<S: Sram> Transport<S> {
    /// Runs the timers that are due, and sends all that may be sent. Returns whether the NIC must
    /// be polled: a peer was given up, or a [lone frame](Self::accept_lone)'s header was settled.
    #[inline]
    pub fn emit(
        &mut self,
        now: Nanoseconds,
        network: &mut impl Datagrams,
        counters: &mut Counters,
    ) -> bool {
        self.sender.round = self.sender.round.wrapping_add(1);
        (self.sender.gathered_bytes, self.sender.lone) = (0, None);
        let is_changed =
            self.settle_lone() | (now >= self.next_timer && self.run_timers(now, counters));
        if self.sender.due.is_empty() {
            return is_changed;
        }
        let first = self.sender.first_due;
        for (mut from, end) in [(first, Peer::MAX), (0, first)] {
            while let Some(peer) = self.sender.due.next(from).filter(|&peer| peer < end) {
                from = peer + 1;
                match self.serve(now, peer, network, counters) {
                    Turn::Over => _ = self.sender.due.remove(peer),
                    Turn::Held => {}
                    Turn::NetworkBusy => return is_changed,
                }
            }
        }
        is_changed
    }

    #[inline(never)]
    fn serve(
        &mut self,
        now: Nanoseconds,
        peer: Peer,
        network: &mut impl Datagrams,
        counters: &mut Counters,
    ) -> Turn {
        let path = &self.sender.paths[ByPeer(peer)];
        if self.closing.is_some() && path.stage == Stage::Open && !path.has_frames() {
            self.sender.say_goodbye(peer, Presence::Left);
        }
        let Sender { paths, pool, round, settings, .. } = &mut self.sender;
        if paths[ByPeer(peer)].holds_response(now, (pool, *round), settings)
            || (S::HAS_TRAINS && self.sender.holds_for_train(now, peer))
        {
            return Turn::Held;
        }
        let path = &mut self.sender.paths[ByPeer(peer)];
        let is_awaited = take(&mut path.is_awaited);
        let was_quiet = path.congestion.in_flight == 0;
        let bytes = datagram::bytes_for(path.contact.payload as usize);
        if path.width.bytes() < bytes && path.has_frames() {
            path.width.hope(path.serial, bytes);
        }
        let (mut turn, is_sealed) = (Turn::Over, network.seals(peer));
        while self.has_datagram(peer) {
            if self.sender.pool.holds_trains() && !self.send_leads(peer, network, counters) {
                turn = Turn::NetworkBusy;
                break;
            }
            let path = &self.sender.paths[ByPeer(peer)];
            let is_long = S::IS_AMPLE && path.trust.holds() && !path.width.is_due();
            let width = path.width.bytes();
            let (reach, bytes) = if is_long { fragments::reach(width) } else { (width, bytes) };
            let Some(room) = network.room(peer, bytes) else {
                turn = Turn::NetworkBusy;
                break;
            };
            let length = self.fill(now, peer, (room, reach), is_sealed, counters);
            network.send(peer, length, if is_long { width } else { length });
            counters.datagrams_sent += 1;
            self.sender.first_due = peer + 1;
        }
        let path = &mut self.sender.paths[ByPeer(peer)];
        if path.has_frames() || is_awaited || matches!(path.stage, Stage::Parting(_)) {
            self.await_answer(now, peer, was_quiet);
        }
        turn
    }

    fn has_datagram(&mut self, peer: Peer) -> bool {
        let path = &mut self.sender.paths[ByPeer(peer)];
        path.answer_now
            || path.width.is_due()
            || (path.lanes.iter().any(|lane| lane.sendable(&self.sender.pool).is_some())
                && path.congestion.admits())
    }

    /// Writes the next datagram for `peer`, with new frames up to `reach`. Returns its packets' bytes.
    fn fill(
        &mut self,
        now: Nanoseconds,
        peer: Peer,
        (room, reach): (&mut [u8], usize),
        is_sealed: bool,
        counters: &mut Counters,
    ) -> usize {
        let (mut header, mut at, mut holes) = (Header::default(), HEADER, Holes::new());
        let path = &mut self.sender.paths[ByPeer(peer)];
        let lanes = (&mut self.incoming[ByPeer(peer)], &self.arrived);
        path.write_header(&mut header, now, &self.sender.settings, lanes);
        let width = path.width.bytes();
        if path.width.is_due() && !path.is_bare {
            // It may well be lost, so it tells nothing, and one that asks what came of it follows.
            let length = path.width.start(header.serial) - HEADER - CHUNK;
            room[at + CHUNK..][..length].fill(0);
            at += seal(&mut room[at..], ChunkKind::Padding, Lane::Response, Sequence(0), length);
            (path.answer_now, path.ask, path.is_bare) = (true, true, true);
        } else {
            let has_gaps = header.gaps & !TAKES_TRAINS != 0;
            if has_gaps && (path.answer_now || path.acknowledge_at != NEVER) {
                at = self.add_receipts(peer, room);
            }
            if !take(&mut self.sender.paths[ByPeer(peer)].is_bare) {
                at = self.add_frames(now, peer, (room, reach, &mut holes), at, counters);
            }
            header.flags |= self.sender.paths[ByPeer(peer)].take_news::<S>();
        }
        self.sender.paths[ByPeer(peer)].serial = header.serial.next();
        if S::IS_AMPLE && reach > width && at > width {
            header.signature = LONG_SIGNATURE;
            header.checksum = parse::checksum::<S>(header.as_bytes());
            room[..HEADER].copy_from_slice(header.as_bytes());
            return fragments::cut(room, (at, width), &holes, &self.sender.pool);
        }
        room[..HEADER].copy_from_slice(header.as_bytes());
        if !is_sealed {
            parse::put_checksum::<S>(&mut room[..at]);
        }
        at
    }

    /// Returns where they end.
    #[inline(never)]
    fn add_receipts(&self, peer: Peer, room: &mut [u8]) -> usize {
        let mut at = HEADER;
        for (&lane, incoming) in Lane::ALL.iter().zip(&self.incoming[ByPeer(peer)]) {
            if incoming.has_gap() {
                let length = incoming.write_receipt(&self.arrived, &mut room[at + CHUNK..]);
                at += seal(&mut room[at..], ChunkKind::Receipt, lane, incoming.expected, length);
            }
        }
        at
    }

    /// Adds frames from `at` on, in pieces if no datagram would hold them. Returns where they end.
    fn add_frames(
        &mut self,
        now: Nanoseconds,
        peer: Peer,
        (room, reach, holes): (&mut [u8], usize, &mut Holes),
        mut at: usize,
        counters: &mut Counters,
    ) -> usize {
        let (path, pool) = (&mut self.sender.paths[ByPeer(peer)], &mut self.sender.pool);
        let (first, serial, mut end) = (usize::from(path.turn), path.serial, reach);
        for index in (first..first + LANES).map(|it| it % LANES) {
            while let Some(slot) = path.lanes[index].sendable(pool) {
                let Frame { length, sequence, tries, grains_left, .. } = pool[slot];
                let widest = match tries {
                    SUSPECT_TRIES.. => MIN_BYTES,
                    _ if S::IS_AMPLE && tries | grains_left != 0 => path.width.bytes(),
                    _ => reach,
                };
                let is_whole = grains_left == 0 && HEADER + CHUNK + usize::from(length) <= widest;
                let body = room.get_mut(at + CHUNK..end.min(widest)).unwrap_or_default();
                if (is_whole && body.len() < length.into()) || !path.congestion.admits() {
                    break;
                }
                let (kind, length) = if is_whole {
                    let is_long = S::IS_AMPLE && usize::from(length) > path.width.bytes();
                    if !is_long || holes.push(((at + CHUNK) as u16, slot)).is_err() {
                        body[..length.into()].copy_from_slice(pool.frame(slot));
                    }
                    (ChunkKind::Frame, length.into())
                } else {
                    let piece = path.lanes[index].cut(pool, slot, (serial, now), body);
                    let Some(length) = piece else { break };
                    (ChunkKind::Piece, length)
                };
                if at == HEADER {
                    path.pass_turn(index);
                }
                at += seal(&mut room[at..], kind, Lane::ALL[index], sequence, length);
                end = end.min(widest);
                if pool[slot].grains_left != 0 {
                    continue;
                }
                let again = path.mark_sent(pool, index, slot, now);
                let outgoing = &path.lanes[index];
                path.ask |= match S::IS_AMPLE && path.trust.holds() {
                    true => again || path.congestion.is_half_full() || outgoing.is_near_limit(),
                    false => again || outgoing.is_waiting(),
                };
                counters.frames_resent += u64::from(again);
                if tries >= SUSPECT_TRIES {
                    path.width.doubt();
                    if tries >= HOPELESS_TRIES {
                        path.stuck_since = path.stuck_since.min(now);
                    }
                }
            }
        }
        at
    }
}

/// Completes the chunk in `room`, whose body is in place, and returns its size.
fn seal(room: &mut [u8], kind: ChunkKind, lane: Lane, sequence: Sequence, length: usize) -> usize {
    let chunk = Chunk { kind: kind as u8, lane: lane as u8, length: length as u16, sequence };
    room[..CHUNK].copy_from_slice(chunk.as_bytes());
    CHUNK + length
}
