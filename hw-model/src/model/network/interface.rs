//! One NIC's port on the unreliable network, with the timer of its transport.

use std::collections::VecDeque;

use ferrule_abi::datagram::{self, Contact};
use ferrule_abi::{Counters, Peer};
use ferrule_firmware::transport::{Datagrams, Nanoseconds, Settings, Transport};

use super::Directory;
use crate::model::config::Config;
use crate::model::event::{Appointment, Datagram, Event};
use crate::model::link::FILLER;
use crate::model::sram::Counted;
use crate::model::time::{Clock, Picoseconds, Stalls, Wire, from_ns};

/// The longest datagrams that may wait for the sender's wire.
const SEND_QUEUE: usize = 4;
/// The datagrams that may wait while the firmware fetches the state of the first one's sender.
const RECEIVE_QUEUE: usize = 16;

pub struct Interface {
    pub outbox: Vec<Appointment>,
    pub directory: Directory,
    /// The directory's entry, unless this NIC has been restarted.
    pub contact: Contact,
    rank: Peer,
    clock: Clock,
    stalls: Stalls,
    latency: Picoseconds,
    loopback: Picoseconds,
    overhead: usize,
    /// Each way: the wire, and the longest wait for it.
    outward: (Wire, Picoseconds),
    inward: (Wire, Picoseconds),
    /// What is coming down the wire, with the time when it is through.
    inbox: VecDeque<(Picoseconds, Vec<u8>)>,
    room: Vec<u8>,
    /// Whether the port has refused room in this pass.
    refused: bool,
    /// The earliest timer event that is known to be pending.
    timer: Picoseconds,
}

impl Interface {
    pub fn new(
        config: &Config,
        rank: Peer,
        directory: Directory,
        clock: Clock,
        random: &mut fastrand::Rng,
    ) -> Self {
        let wire = |queue_bytes: usize| {
            let wire = Wire::new(config.link.gbit_per_s / 8.0);
            let wait = wire.duration(queue_bytes);
            (wire, wait)
        };
        Self {
            outbox: Vec::new(),
            contact: directory[rank as usize],
            directory,
            rank,
            clock,
            stalls: Stalls::new(config.stalling, random.fork()),
            latency: from_ns(config.link.latency_ns),
            loopback: from_ns(config.link.loopback_ns),
            overhead: config.link.frame_overhead_bytes as usize,
            outward: wire(SEND_QUEUE * datagram::bytes_for(config.link.payload_bytes as usize)),
            inward: wire(config.transport.switch_queue_bytes as usize),
            inbox: VecDeque::new(),
            room: Vec::new(),
            refused: false,
            timer: Picoseconds::MAX,
        }
    }

    pub fn now(&self) -> Nanoseconds {
        self.clock.now() / 1000
    }

    pub fn settings(&self, config: &Config) -> Settings {
        let (timeout, ack_delay) = (config.timeout() / 1000, config.transport.ack_delay_ns);
        let peers = self.directory.len() as u32;
        Settings {
            rank: self.rank,
            peers,
            contact: self.contact,
            buffers: config.transport.buffers as u16,
            window: config.transport.window_frames as u16,
            ack_delay: ack_delay as Nanoseconds,
            first_round_trip: (4.0 * (config.link.latency_ns + ack_delay)) as Nanoseconds,
            timeout,
            vigil: 2 * timeout,
            reassembles: config.transport.long_datagrams != 0 && config.residents(peers) == peers,
            trains: 0,
        }
    }

    /// Queues a datagram that would be through `now` if no other were in its way. Returns when it
    /// is, unless the queue is full.
    pub fn arrive(&mut self, now: Picoseconds, datagram: Datagram) -> Option<Picoseconds> {
        let Datagram { sender, bytes } = datagram;
        let (wire, longest_wait) = &mut self.inward;
        let size = bytes.len() + self.overhead;
        let start = now.saturating_sub(wire.duration(size));
        let through = match sender == self.rank {
            true => now,
            false if wire.free_at() > start + *longest_wait => return None,
            false => wire.carry(start, size),
        };
        let place = self.inbox.partition_point(|&(time, _)| time <= through);
        self.inbox.insert(place, (through, bytes));
        Some(through)
    }

    /// Offers all that is through to `take`, until it declines one.
    pub fn deliver(&mut self, mut take: impl FnMut(Nanoseconds, &[u8]) -> bool) {
        let now = self.clock.now();
        while self.inbox.pop_front_if(|next| next.0 <= now && take(now / 1000, &next.1)).is_some() {
        }
        let through = self.inbox.partition_point(|&(time, _)| time <= now);
        self.inbox.drain(RECEIVE_QUEUE.min(through)..through);
    }

    /// Lets the transport send, and sets its timer. Returns whether it must run again at once.
    pub fn emit(&mut self, transport: &mut Transport<Counted>, counters: &mut Counters) -> bool {
        self.refused = false;
        let has_lost = transport.emit(self.now(), self, counters);
        has_lost | transport.deadline().is_some_and(|time| !self.refused && self.set_timer(time))
    }

    /// Has the NIC polled by `deadline`. Returns whether that has come already.
    pub fn set_timer(&mut self, deadline: Nanoseconds) -> bool {
        let (now, time) = (self.clock.now(), deadline.saturating_mul(1000));
        if time > now {
            self.schedule_if_sooner(now, time, Event::Timer);
        }
        time <= now
    }

    /// Schedules `event`, unless one that is still pending comes no later.
    #[inline]
    fn schedule_if_sooner(&mut self, now: Picoseconds, time: Picoseconds, event: Event) {
        if self.timer <= now || time < self.timer {
            self.timer = time;
            self.outbox.push(Appointment { time, rank: self.rank, event });
        }
    }
}

impl Datagrams for Interface {
    fn room(&mut self, _peer: Peer, bytes: usize) -> Option<&mut [u8]> {
        let (now, (wire, longest_wait)) = (self.clock.now(), &self.outward);
        let vacant_at = wire.free_at().saturating_sub(*longest_wait);
        if vacant_at > now || self.stalls.one_in(16) {
            // One event is enough for all the passes that are refused until then.
            let time = vacant_at.max(now) + self.stalls.delay() + 1;
            self.schedule_if_sooner(now, time, Event::Wake);
            self.refused = true;
            return None;
        }
        self.room.resize(bytes, FILLER);
        Some(&mut self.room)
    }

    fn send(&mut self, peer: Peer, bytes: usize, width: usize) {
        let now = self.clock.now();
        for packet in self.room[..bytes].chunks(width) {
            let datagram = Box::new(Datagram { sender: self.rank, bytes: packet.to_vec() });
            let (time, event) = if peer == self.rank {
                (now + self.loopback, Event::Arrival(datagram))
            } else {
                let sent = self.outward.0.carry(now, packet.len() + self.overhead);
                (sent + self.latency, Event::Route(datagram))
            };
            self.outbox.push(Appointment { time, rank: peer, event });
        }
    }
}
