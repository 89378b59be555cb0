//! Transports on a faulty network in memory, with an oracle: a record's bytes follow from its
//! sender, lane and number, so any loss, repeat or change of order shows at once.

use std::collections::BTreeMap;

use ferrule_abi::datagram::Contact;
use ferrule_abi::wire::{LANES, Lane, MAX_HEADER};
use ferrule_abi::{Counters, Peer, Presence};
use ferrule_firmware::platform::{Links, Outbound, Sram};
use ferrule_firmware::transport::{Datagrams, Nanoseconds, Reassembly, Settings, Transport};

pub const MILLISECOND: Nanoseconds = 1_000_000;
pub const TIMEOUT: Nanoseconds = 10_000 * MILLISECOND;
/// The lane that a consumer may leave alone.
pub const STALLING: Lane = Lane::Message;

pub struct Heap;

impl Sram for Heap {
    type Table<T: 'static> = Box<[T]>;

    const IS_AMPLE: bool = true;
    const HAS_TRAINS: bool = true;

    fn table<T: Default + 'static>(&mut self, length: usize) -> Box<[T]> {
        std::iter::repeat_with(T::default).take(length).collect()
    }
}

#[derive(Default)]
pub struct Outbox {
    room: Vec<u8>,
    pub sent: Vec<(Peer, Vec<u8>)>,
    /// The packets that it takes, where there is a limit.
    limit: Option<usize>,
}

impl Datagrams for Outbox {
    fn room(&mut self, _peer: Peer, bytes: usize) -> Option<&mut [u8]> {
        self.room = vec![0xa5; bytes];
        self.limit.is_none_or(|limit| self.sent.len() < limit).then_some(&mut self.room)
    }

    fn send(&mut self, peer: Peer, bytes: usize, width: usize) {
        self.sent.extend(self.room[..bytes].chunks(width).map(|packet| (peer, packet.to_vec())));
    }
}

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    pub corruption: f64,
    pub jitter: Nanoseconds,
}

#[derive(Clone, Copy, Default)]
pub struct Stream {
    pub wanted: u64,
    pub sent: u64,
    pub received: u64,
    pub stalled: bool,
}

pub struct Node {
    pub transport: Transport<Heap>,
    reassembly: Reassembly<Heap>,
    pub settings: Settings,
    pub counters: Counters,
    /// To each peer, and from it.
    pub streams: Vec<[Stream; LANES]>,
    pub departures: Vec<(Peer, Presence, Nanoseconds)>,
    pub running: bool,
    /// The frames that have come, and left, by the short way.
    lone_frames: [u64; 2],
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub now: Nanoseconds,
    pub latency: Nanoseconds,
    pub faults: Faults,
    /// Senders and receivers between which nothing passes.
    pub cuts: Vec<(Peer, Peer)>,
    /// The longest datagram that passes from a sender to a receiver, where there is a limit.
    pub narrows: BTreeMap<(Peer, Peer), usize>,
    /// Whether every record fills a frame.
    pub full_frames: bool,
    /// Whether every response is one word, as an acknowledgement is.
    pub bare_responses: bool,
    /// Whether the leads of trains take their own way in.
    pub knows_leads: bool,
    /// The same for lone frames, in and out.
    pub knows_lone_frames: bool,
    /// Every datagram that was sent, with its receiver.
    pub log: Vec<(Peer, Vec<u8>)>,
    pub random: fastrand::Rng,
    wire: BTreeMap<(Nanoseconds, usize, bool), (Peer, Vec<u8>)>,
}

pub fn settings(rank: Peer, peers: u32) -> Settings {
    Settings {
        rank,
        peers,
        contact: Contact {
            key: 0x1111 * u64::from(rank + 1),
            incarnation: 7 + rank,
            payload: 1344,
        },
        buffers: 1024,
        window: 256,
        ack_delay: 20_000,
        first_round_trip: 100_000,
        timeout: TIMEOUT,
        vigil: Nanoseconds::MAX,
        reassembles: false,
        trains: 0,
    }
}

fn word((sender, lane): (Peer, Lane), number: u64, index: usize, words: usize) -> [u8; 8] {
    let place = (words as u64) << 48 | number << 24 | (index as u64) << 12;
    (place | u64::from(sender) << 4 | lane as u64).to_le_bytes()
}

impl Stream {
    fn consume(&mut self, origin: (Peer, Lane), mut frame: &[u8]) {
        while !frame.is_empty() {
            let words = usize::from(u16::from_le_bytes([frame[6], frame[7]]));
            for index in 0..words.max(1) {
                assert_eq!(frame[..8], word(origin, self.received, index, words));
                frame = &frame[8..];
            }
            self.received += 1;
        }
    }
}

impl Node {
    pub fn new(settings: Settings) -> Self {
        Self {
            transport: Transport::new(&mut Heap, settings),
            reassembly: Reassembly::new(&mut Heap, settings.contact.key, 2),
            settings,
            counters: Counters::default(),
            streams: vec![Default::default(); settings.peers as usize],
            departures: Vec::new(),
            running: true,
            lone_frames: [0; 2],
        }
    }

    fn accept(&mut self, now: Nanoseconds, packet: &[u8], knows_leads: bool, knows_lone: bool) {
        let Self { transport, counters, .. } = self;
        let Some(datagram) = self.reassembly.take(packet, counters) else { return };
        if knows_leads && transport.accept_lead(None, datagram, counters) {
            return;
        }
        let lone = knows_lone.then(|| transport.accept_lone(now, None, datagram, counters));
        let Some(lone) = lone.flatten() else { return transport.accept(now, datagram, counters) };
        let stream = &mut self.streams[lone.peer as usize][lone.lane as usize];
        self.lone_frames[0] += 1;
        if stream.stalled || self.lone_frames[0].is_multiple_of(3) {
            transport.keep_lone(lone);
        } else {
            stream.consume((lone.peer, lone.lane), lone.frame);
        }
    }

    /// One pass of a consumer and a producer on every lane.
    fn work(&mut self, now: Nanoseconds, full_frames: bool, bare_responses: bool) {
        let rank = self.settings.rank;
        for (peer, streams) in (0..).zip(&mut self.streams) {
            for (&lane, stream) in Lane::ALL.iter().zip(streams) {
                while !stream.stalled
                    && let Some((frame, _)) = self.transport.receive(peer, lane)
                {
                    stream.consume((peer, lane), frame);
                    self.transport.release(peer, lane);
                }
                let out = self.transport.outbound();
                let most = (out.lane_payload(peer, lane) + MAX_HEADER) / 8;
                let words = |number: u64| match lane {
                    Lane::Response if bare_responses => 1,
                    _ if full_frames => most,
                    _ => 1 + (number * number / 3) as usize % most,
                };
                while stream.sent < stream.wanted
                    && let Some(room) = out.room(peer, lane, 8 * words(stream.sent))
                {
                    for (index, bytes) in room.chunks_mut(8).enumerate() {
                        bytes.copy_from_slice(&word(
                            (rank, lane),
                            stream.sent,
                            index,
                            words(stream.sent),
                        ));
                    }
                    out.commit(peer, lane, 8 * words(stream.sent));
                    stream.sent += 1;
                }
            }
        }
        while let Some((peer, presence)) = self.transport.departure() {
            self.departures.push((peer, presence, now));
        }
    }
}

impl Cluster {
    pub fn new(seed: u64, peers: u32, mut adjust: impl FnMut(&mut Settings)) -> Self {
        let mut all: Vec<_> = (0..peers).map(|rank| settings(rank, peers)).collect();
        all.iter_mut().for_each(&mut adjust);
        let mut nodes: Vec<_> = all.iter().copied().map(Node::new).collect();
        for node in &mut nodes {
            all.iter().for_each(|peer| node.transport.introduce(peer.rank, peer.contact));
        }
        Self {
            nodes,
            now: 0,
            latency: 5000,
            faults: Faults::default(),
            cuts: Vec::new(),
            narrows: BTreeMap::new(),
            full_frames: false,
            bare_responses: false,
            knows_leads: true,
            knows_lone_frames: false,
            log: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            wire: BTreeMap::new(),
        }
    }

    pub fn want(&mut self, from: usize, to: usize, lane: Lane, records: u64) {
        self.nodes[from].streams[to][lane as usize].wanted += records;
    }

    /// The receiver's side of a stream.
    pub fn end(&mut self, from: usize, to: usize, lane: Lane) -> &mut Stream {
        &mut self.nodes[to].streams[from][lane as usize]
    }

    pub fn total(&self, counter: impl Fn(&Counters) -> u64) -> u64 {
        self.nodes.iter().map(|node| counter(&node.counters)).sum()
    }

    /// How many have come by the short way, and how many have left by it.
    pub fn lone_frames(&self) -> [u64; 2] {
        [0, 1].map(|way| self.nodes.iter().map(|node| node.lone_frames[way]).sum())
    }

    /// Whether all that is wanted has arrived, stalled lanes aside.
    pub fn has_delivered(&self) -> bool {
        self.nodes.iter().enumerate().all(|(to, receiver)| {
            self.nodes.iter().zip(&receiver.streams).all(|(sender, ends)| {
                let mut pairs = sender.streams[to].iter().zip(ends);
                pairs.all(|(start, end)| end.stalled || start.wanted == end.received)
            })
        })
    }

    /// Runs for `time` at most, and returns whether `done` came to hold.
    pub fn run(&mut self, time: Nanoseconds, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + time;
        loop {
            while let Some(entry) = self.wire.first_entry().filter(|next| next.key().0 <= self.now)
            {
                let (to, datagram) = entry.remove();
                let node = &mut self.nodes[to as usize];
                if node.running {
                    node.accept(self.now, &datagram, self.knows_leads, self.knows_lone_frames);
                }
            }
            (0..self.nodes.len()).for_each(|rank| self.step(rank));
            if done(self) {
                return true;
            }
            let running = self.nodes.iter().filter(|node| node.running);
            let timers = running.filter_map(|node| node.transport.deadline());
            let next = timers.chain(self.wire.keys().next().map(|key| key.0)).min();
            let Some(next) = next.map(|next| next.max(self.now + 100)).filter(|&next| next <= end)
            else {
                self.now = end;
                return false;
            };
            self.now = next;
        }
    }

    pub fn wait(&mut self, time: Nanoseconds) {
        self.run(time, |_| false);
    }

    pub fn deliver(&mut self) {
        assert!(self.run(TIMEOUT / 2, Self::has_delivered), "the lanes did not drain");
    }

    fn step(&mut self, rank: usize) {
        let node = &mut self.nodes[rank];
        let limit = (node.settings.trains != 0).then(|| self.random.usize(1..30));
        let mut outbox = Outbox { limit, ..Outbox::default() };
        while node.running {
            node.work(self.now, self.full_frames, self.bare_responses);
            if self.knows_lone_frames {
                let before = outbox.sent.len();
                node.transport.send_lone(self.now, &mut outbox, &mut node.counters);
                node.lone_frames[1] += (outbox.sent.len() - before) as u64;
            }
            if !node.transport.emit(self.now, &mut outbox, &mut node.counters) {
                break;
            }
        }
        for (to, datagram) in outbox.sent {
            self.log.push((to, datagram.clone()));
            let Faults { loss, duplication, corruption, jitter } = self.faults;
            for is_copy in [false, true] {
                if (is_copy && self.random.f64() >= duplication)
                    || self.random.f64() < loss
                    || self.cuts.contains(&(rank as Peer, to))
                    || self.narrows.get(&(rank as Peer, to)).is_some_and(|&it| datagram.len() > it)
                {
                    continue;
                }
                let mut datagram = datagram.clone();
                if self.random.f64() < corruption {
                    let at = self.random.usize(..datagram.len());
                    datagram[at] ^= self.random.u8(1..);
                }
                let time = self.now + self.latency + self.random.u64(..=jitter);
                self.wire.insert((time, self.log.len(), is_copy), (to, datagram));
            }
        }
    }
}
