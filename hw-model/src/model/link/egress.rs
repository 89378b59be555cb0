//! The sending half of a port.
//!
//! Each lane has one open frame. It leaves at `transmit` if the lane has credit; otherwise it goes
//! on filling until credit comes, so frames grow when the receiver falls behind.

use std::collections::BTreeMap;

use ferrule_abi::wire::{LANES, Lane, MAX_HEADER};
use ferrule_abi::{Peer, Presence};
use ferrule_firmware::platform::Outbound;

use super::Latency;
use crate::model::config::Config;
use crate::model::event::{Appointment, Event, Frame};
use crate::model::time::{Clock, Picoseconds, Stalls, Wire};

/// What fresh room holds. It is not zero, which would hide a byte that the firmware did not set.
pub const FILLER: u8 = 0xa5;

#[derive(Default)]
struct OpenFrame {
    /// Committed records, and then the room that was last given.
    bytes: Vec<u8>,
    committed: usize,
    /// Earlier frames whose credit has not come back.
    unreleased: u32,
}

pub struct Egress {
    pub outbox: Vec<Appointment>,
    pub(super) rank: Peer,
    clock: Clock,
    stalls: Stalls,
    wire: Wire,
    latency: Latency,
    max_payload: usize,
    overhead: usize,
    credit: u32,
    lanes: BTreeMap<Peer, [OpenFrame; LANES]>,
    /// The lanes that `transmit` must look at.
    unsent: Vec<(Peer, Lane)>,
}

impl Egress {
    pub fn new(config: &Config, rank: Peer, clock: Clock, random: &mut fastrand::Rng) -> Self {
        Self {
            outbox: Vec::new(),
            rank,
            clock,
            stalls: Stalls::new(config.stalling, random.fork()),
            wire: Wire::new(config.link.gbit_per_s / 8.0),
            latency: Latency::new(&config.link),
            max_payload: config.link.payload_bytes as usize,
            overhead: config.link.frame_overhead_bytes as usize,
            credit: config.link.credit_frames,
            lanes: BTreeMap::new(),
            unsent: Vec::new(),
        }
    }

    /// Notes that `peer` has released a frame. The next `transmit` makes use of that.
    pub fn take_credit(&mut self, peer: Peer, lane: Lane) {
        let open = self.open(peer, lane);
        open.unreleased -= 1;
        if open.committed != 0 {
            self.unsent.push((peer, lane));
        }
    }

    pub(super) fn return_credit(&mut self, frame: &Frame) {
        self.outbox.push(self.latency.credit(self.clock.now(), self.rank, frame));
    }

    pub(super) fn on_wire(&self, frame: &Frame) -> usize {
        frame.bytes.len() + self.overhead
    }

    pub(super) fn wake_soon(&mut self) {
        let time = self.clock.now() + self.stalls.delay();
        self.schedule(time, self.rank, Event::Wake);
    }

    /// A NIC that leaves in good order gets its last records out first, credit or not.
    pub(super) fn close(&mut self, presence: Presence) {
        if presence == Presence::Left {
            self.credit = u32::MAX;
            for peer in self.lanes.keys().copied().collect::<Vec<_>>() {
                Lane::ALL.iter().for_each(|&lane| self.send(peer, lane));
            }
        }
        let time = self.wire.carry(self.clock.now(), self.overhead) + self.latency.switch;
        self.schedule(time, self.rank, Event::Departure(presence));
    }

    fn schedule(&mut self, time: Picoseconds, rank: Peer, event: Event) {
        self.outbox.push(Appointment { time, rank, event });
    }

    fn open(&mut self, peer: Peer, lane: Lane) -> &mut OpenFrame {
        &mut self.lanes.entry(peer).or_default()[lane as usize]
    }

    /// Sends a lane's open frame, if it has records and credit.
    fn send(&mut self, peer: Peer, lane: Lane) {
        let (sender, credit) = (self.rank, self.credit);
        let open = self.open(peer, lane);
        if open.committed == 0 || open.unreleased >= credit {
            return;
        }
        open.unreleased += 1;
        let mut bytes = std::mem::take(&mut open.bytes);
        bytes.truncate(std::mem::take(&mut open.committed));
        let frame = Frame { sender, lane, bytes };
        let time = if peer == sender {
            self.clock.now() + self.latency.loopback
        } else {
            self.wire.carry(self.clock.now(), self.on_wire(&frame)) + self.latency.switch
        };
        self.schedule(time, peer, Event::Frame(Box::new(frame)));
    }
}

impl Outbound for Egress {
    fn max_payload(&self, _peer: Peer) -> usize {
        self.max_payload
    }

    fn room(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<&mut [u8]> {
        let capacity = self.max_payload + MAX_HEADER;
        assert!(bytes <= capacity, "the firmware asked for a record longer than a frame");
        if self.stalls.one_in(8) {
            self.wake_soon();
            return None;
        }
        if self.stalls.one_in(4) || self.open(peer, lane).committed + bytes > capacity {
            self.send(peer, lane);
        }
        let open = self.open(peer, lane);
        let end = Some(open.committed + bytes).filter(|&end| end <= capacity)?;
        open.bytes.resize(end, FILLER);
        Some(&mut open.bytes[open.committed..])
    }

    fn commit(&mut self, peer: Peer, lane: Lane, bytes: usize) {
        let open = self.open(peer, lane);
        let was_empty = open.committed == 0;
        open.committed += bytes;
        assert!(
            bytes.is_multiple_of(8) && open.committed <= open.bytes.len(),
            "the firmware committed a record that does not fit its room"
        );
        if was_empty {
            self.unsent.push((peer, lane));
        }
    }

    fn transmit(&mut self) {
        for index in 0..self.unsent.len() {
            let (peer, lane) = self.unsent[index];
            self.send(peer, lane);
        }
        self.unsent.clear();
    }
}
