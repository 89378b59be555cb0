//! One NIC's port on a lossless switch. Lanes are reliable and ordered, and bounded by credit.
//!
//! A frame takes its turn on the sender's wire and on the receiver's, so senders share a target's
//! bandwidth. State for a peer exists only once there has been traffic with it.

mod egress;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use ferrule_abi::wire::{LANES, Lane};
use ferrule_abi::{Peer, Presence};
use ferrule_firmware::platform::{Lanes, Links};

pub use self::egress::{Egress, FILLER};
use super::config::{Config, LinkConfig};
use super::event::{Appointment, Event, Frame};
use super::time::{Clock, Picoseconds, Wire, from_ns};

/// How long anything takes from one port to another.
#[derive(Clone, Copy)]
pub struct Latency {
    switch: Picoseconds,
    loopback: Picoseconds,
}

impl Latency {
    pub fn new(config: &LinkConfig) -> Self {
        Self { switch: from_ns(config.latency_ns), loopback: from_ns(config.loopback_ns) }
    }

    /// The credit that goes back when `receiver` is done with `frame` at `now`.
    pub fn credit(self, now: Picoseconds, receiver: Peer, frame: &Frame) -> Appointment {
        let time = now + if frame.sender == receiver { self.loopback } else { self.switch };
        Appointment { time, rank: frame.sender, event: Event::Credit(receiver, frame.lane) }
    }
}

enum Incoming {
    Frame(Frame),
    Departure(Peer, Presence),
}

pub struct Port {
    pub egress: Egress,
    wire: Wire,
    /// What is still coming down the wire, with the time when it is through.
    incoming: VecDeque<(Picoseconds, Incoming)>,
    /// Only peers that have a frame waiting.
    waiting: BTreeMap<Peer, [VecDeque<Frame>; LANES]>,
    departures: VecDeque<(Peer, Presence)>,
}

impl Port {
    pub fn new(config: &Config, rank: Peer, clock: Clock, random: &mut fastrand::Rng) -> Self {
        Self {
            egress: Egress::new(config, rank, clock, random),
            wire: Wire::new(config.link.gbit_per_s / 8.0),
            incoming: VecDeque::new(),
            waiting: BTreeMap::new(),
            departures: VecDeque::new(),
        }
    }

    /// Takes a frame that would be through `now` if no other were in its way, and returns when it is.
    pub fn accept(&mut self, now: Picoseconds, frame: Frame) -> Picoseconds {
        if frame.sender == self.egress.rank {
            self.offer(frame);
            return now;
        }
        let bytes = self.egress.on_wire(&frame);
        let through = self.wire.carry(now.saturating_sub(self.wire.duration(bytes)), bytes);
        self.incoming.push_back((through, Incoming::Frame(frame)));
        through
    }

    /// Takes word of a departure, and returns when it is through: after the peer's frames.
    pub fn accept_departure(
        &mut self,
        now: Picoseconds,
        peer: Peer,
        presence: Presence,
    ) -> Picoseconds {
        let through = self.incoming.back().map_or(now, |&(time, _)| time.max(now));
        self.incoming.push_back((through, Incoming::Departure(peer, presence)));
        through
    }

    /// Shows the firmware all that is through by `now`.
    pub fn admit(&mut self, now: Picoseconds) {
        while let Some((_, incoming)) = self.incoming.pop_front_if(|next| next.0 <= now) {
            match incoming {
                Incoming::Frame(frame) => self.offer(frame),
                Incoming::Departure(peer, presence) => self.departures.push_back((peer, presence)),
            }
        }
    }

    fn offer(&mut self, frame: Frame) {
        self.waiting.entry(frame.sender).or_default()[frame.lane as usize].push_back(frame);
    }

    /// Discards what has come in, so that no peer's lane stays full, and says goodbye.
    pub fn close(&mut self, presence: Presence) {
        self.admit(Picoseconds::MAX);
        for frame in std::mem::take(&mut self.waiting).into_values().flatten().flatten() {
            self.egress.return_credit(&frame);
        }
        self.egress.close(presence);
    }
}

impl Links for Port {
    type Outbound = Egress;

    fn outbound(&mut self) -> &mut Egress {
        &mut self.egress
    }

    fn next_sender(&mut self, place: &mut u32) -> Option<(Peer, Lanes)> {
        let (&peer, _) = self.waiting.range(*place..).next()?;
        *place = peer + 1;
        Some((peer, Lanes::ALL))
    }

    fn receive(&mut self, peer: Peer, lane: Lane) -> Option<(&[u8], &mut Egress)> {
        let frame = self.waiting.get(&peer)?[lane as usize].front()?;
        Some((&frame.bytes, &mut self.egress))
    }

    fn later_frame(&self, peer: Peer, lane: Lane, places: usize) -> Option<&[u8]> {
        Some(&self.waiting.get(&peer)?[lane as usize].get(places)?.bytes)
    }

    fn release(&mut self, peer: Peer, lane: Lane) {
        let Some(lanes) = self.waiting.get_mut(&peer) else { return };
        let Some(frame) = lanes[lane as usize].pop_front() else { return };
        if lanes.iter().all(VecDeque::is_empty) {
            self.waiting.remove(&peer);
        }
        self.egress.return_credit(&frame);
    }

    fn departure(&mut self) -> Option<(Peer, Presence)> {
        let drained = |(peer, _): &(Peer, Presence)| {
            self.waiting
                .get(peer)
                .is_none_or(|lanes| lanes[..Lane::Message as usize].iter().all(VecDeque::is_empty))
        };
        let departure = self.departures.remove(self.departures.iter().position(drained)?);
        if !self.departures.is_empty() {
            self.egress.wake_soon();
        }
        departure
    }
}
