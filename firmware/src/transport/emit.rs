//! Packs frames and acknowledgements into datagrams.

use core::mem::take;

use ferrule_abi::datagram::{
    self, Chunk, ChunkKind, DatagramFlags, Header, LONG_SIGNATURE, MIN_BYTES, TAKES_TRAINS,
};
use ferrule_abi::wire::{LANES, Lane, Response, Sequence};
use ferrule_abi::{Counters, Peer, Presence};
use zerocopy::IntoBytes;

use super::fragments::Holes;
use super::pool::Frame;
use super::sender::Stage;
use super::timers::HOPELESS_TRIES;
use super::{Datagrams, NEVER, Nanoseconds, Transport, fragments, parse};
use crate::peers::ByPeer;
use crate::platform::Sram;

const HEADER: usize = size_of::<Header>();
const CHUNK: usize = size_of::<Chunk>();

/// The calls of `emit` for which a lone response waits for the host's reply.
const HOLD_ROUNDS: u32 = 6;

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
    /// Runs the timers that are due, and sends all that may be sent. Returns whether a peer was
    /// given up, in which case the NIC must be polled.
    #[inline]
    pub fn emit(
        &mut self,
        now: Nanoseconds,
        network: &mut impl Datagrams,
        counters: &mut Counters,
    ) -> bool {
        self.sender.round = self.sender.round.wrapping_add(1);
        self.sender.gathered_bytes = 0;
        let has_lost = now >= self.next_timer && self.run_timers(now, counters);
        if self.sender.due.is_empty() {
            return has_lost;
        }
        let first = self.sender.first_due;
        for (mut from, end) in [(first, Peer::MAX), (0, first)] {
            while let Some(peer) = self.sender.due.next(from).filter(|&peer| peer < end) {
                from = peer + 1;
                match self.serve(now, peer, network, counters) {
                    Turn::Over => _ = self.sender.due.remove(peer),
                    Turn::Held => {}
                    Turn::NetworkBusy => return has_lost,
                }
            }
        }
        has_lost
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
        if self.holds_response(now, peer)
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
            // A lane that waits for a window keeps its timer, unless another has sent something.
            let has_started = was_quiet && path.congestion.in_flight != 0;
            (path.used_at, path.is_acquainted) = (now, true);
            self.watch(now, peer);
            if has_started {
                self.restart_probe_timer(now, peer);
            } else {
                self.hasten_probe_timer(now, peer);
            }
        }
        turn
    }

    /// Whether all there is to send is one bare response, to a peer whose requests the host has
    /// been answering with its own. Waiting a moment then halves the datagrams of a ping-pong.
    fn holds_response(&mut self, now: Nanoseconds, peer: Peer) -> bool {
        let (pool, round) = (&self.sender.pool, self.sender.round);
        let path = &mut self.sender.paths[ByPeer(peer)];
        let [responses, others @ ..] = &path.lanes;
        let is_recent = round.wrapping_sub(path.responded_in) <= HOLD_ROUNDS
            && now.saturating_sub(path.used_at) <= self.sender.settings.ack_delay;
        let is_bare = |slot| usize::from(pool[slot].length) == size_of::<Response>();
        if others.iter().any(|lane| lane.unsent.is_some()) {
            path.converses = is_recent;
        } else if responses.unsent.is_some_and(is_bare) {
            if !path.holding {
                path.responded_in = round;
            } else if !is_recent {
                path.converses = false;
            }
            path.holding = path.converses && !path.answer_now;
            return path.holding;
        }
        path.holding = false;
        false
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
        let mut header = self.header(now, peer);
        let (mut at, mut holes) = (HEADER, Holes::new());
        let path = &mut self.sender.paths[ByPeer(peer)];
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
            let path = &mut self.sender.paths[ByPeer(peer)];
            header.flags.set(DatagramFlags::PROMPT, take(&mut path.ask));
            let is_patient =
                (S::IS_AMPLE && path.trust.holds()) || (S::HAS_TRAINS && path.has_more_trains);
            header.flags.set(DatagramFlags::PATIENT, is_patient);
            header.flags.set(DatagramFlags::CROWDED, take(&mut path.was_crowded));
            header.flags.set(DatagramFlags::MEASURED, take(&mut path.was_measured));
            (path.answer_now, path.acknowledge_at) = (false, NEVER);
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
            let outgoing = &mut path.lanes[index];
            while let Some(slot) = outgoing.sendable(pool) {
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
                    let Some(length) = outgoing.cut(pool, slot, (serial, now), body) else { break };
                    (ChunkKind::Piece, length)
                };
                if at == HEADER {
                    path.turn = ((index + 1) % LANES) as u8;
                }
                at += seal(&mut room[at..], kind, Lane::ALL[index], sequence, length);
                end = end.min(widest);
                if pool[slot].grains_left != 0 {
                    continue;
                }
                let again = outgoing.mark_sent(pool, slot, serial, now);
                if S::IS_AMPLE {
                    let packet = datagram::bytes_for(path.contact.payload as usize);
                    pool[slot].further_packets = (usize::from(pool[slot].length) / packet) as u8;
                }
                path.congestion.in_flight += pool[slot].packets::<S>();
                path.round_trip.start(serial, now);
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

    fn header(&mut self, now: Nanoseconds, peer: Peer) -> Header {
        let (settings, path) = (&self.sender.settings, &self.sender.paths[ByPeer(peer)]);
        let mut header = Header {
            echo_age_us: u32::try_from(now.saturating_sub(path.seen_at))
                .map_or(u16::MAX, |age_ns| (age_ns / 1000).try_into().unwrap_or(u16::MAX)),
            flags: match path.stage {
                Stage::Parting(Presence::Left) => DatagramFlags::LEFT,
                Stage::Parting(_) => DatagramFlags::CRASHED,
                Stage::Gone(_) => DatagramFlags::FAREWELL,
                Stage::Unknown | Stage::Open => DatagramFlags::empty(),
            },
            ..path.header(settings)
        };
        header.flags.set(DatagramFlags::REASSEMBLES, S::IS_AMPLE && settings.reassembles);
        header.gaps = if S::HAS_TRAINS && settings.trains != 0 { TAKES_TRAINS } else { 0 };
        for (&lane, incoming) in Lane::ALL.iter().zip(&mut self.incoming[ByPeer(peer)]) {
            header.expected[lane as usize] = incoming.expected;
            header.window[lane as usize] = incoming.offer(lane, &self.arrived);
            header.gaps |= u8::from(incoming.has_gap()) << lane as u8;
        }
        header
    }
}

/// Completes the chunk in `room`, whose body is in place, and returns its size.
fn seal(room: &mut [u8], kind: ChunkKind, lane: Lane, sequence: Sequence, length: usize) -> usize {
    let chunk = Chunk { kind: kind as u8, lane: lane as u8, length: length as u16, sequence };
    room[..CHUNK].copy_from_slice(chunk.as_bytes());
    CHUNK + length
}
