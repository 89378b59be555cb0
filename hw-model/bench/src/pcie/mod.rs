//! A root complex with memory behind it. It uses every freedom that its [`Habits`] allow.

mod packet;

use std::collections::VecDeque;
use std::mem::take;
use std::ops::{Range, RangeInclusive};

use fastrand::Rng;
use ferrule_abi::card::dma;

use self::packet::{CARD_ID, HAS_DIGEST, POISONED, Packet, UNSUPPORTED_REQUEST};
use crate::simulator::{Beat, Pins};

/// A write here is an interrupt.
pub const INTERRUPT_ADDRESS: u64 = 0xfee0_0000;
/// A completion may end at any multiple of this.
const COMPLETION_BOUNDARY: u64 = 64;

/// Host memory as the card names it. An access returns whether it is allowed.
pub trait HostMemory {
    /// Fills `into`, which may be empty.
    fn read(&mut self, at: u64, into: &mut [u8]) -> bool;
    /// Stores `bytes`.
    fn write(&mut self, at: u64, bytes: &[u8]) -> bool;
}

/// How the host has set up the link, and how it behaves.
#[derive(Clone, Debug)]
pub struct Habits {
    /// Whether the link is up.
    pub is_up: bool,
    /// Where BAR 0 is.
    pub bar: u64,
    /// The longest payload of a packet.
    pub max_payload_bytes: u64,
    /// The most that one request may read.
    pub max_read_bytes: u64,
    /// Whether the card may make requests.
    pub bus_master: bool,
    /// Whether MSI-X is on.
    pub msix_enabled: bool,
    /// Whether all its vectors are masked.
    pub msix_masked: bool,
    /// The cycles until a read is answered. The host's own requests take half the least of them.
    pub latency: RangeInclusive<u64>,
    /// Whether it cuts completions, and adds digests, at random.
    pub is_erratic: bool,
    /// The share of cycles in which each direction pauses.
    pub stall_percent: u8,
    /// Completions that hold bytes from here are poisoned.
    pub poisoned: Range<u64>,
    /// Reads that start here are answered only by [`Host::answer_late`].
    pub silent: Range<u64>,
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            is_up: true,
            bar: 0xf7c0_0000,
            max_payload_bytes: 128,
            max_read_bytes: 512,
            bus_master: true,
            msix_enabled: true,
            msix_masked: false,
            latency: 100..=100,
            is_erratic: false,
            stall_percent: 0,
            poisoned: 0..0,
            silent: 0..0,
        }
    }
}

/// The completions that one read is still owed.
struct Answer {
    tag: u8,
    due: u64,
    /// The most completions that it may be cut into.
    most: u64,
    packets: VecDeque<Vec<u32>>,
}

/// The card's host.
pub struct Host<M> {
    /// Its memory.
    pub memory: M,
    /// They may change at any time.
    pub habits: Habits,
    /// The data of the interrupts that have come.
    pub interrupts: Vec<u32>,
    /// The reads and writes that the card has asked for.
    pub requests: u64,
    /// Those that memory has refused.
    pub refusals: u64,
    /// The most reads that it has owed an answer at once.
    pub most_reads: usize,
    /// The most completions that those could have come in.
    pub most_completions: u64,
    rng: Rng,
    now: u64,
    own_requests: VecDeque<(u64, Vec<u32>)>,
    answers: Vec<Answer>,
    withheld: Vec<Answer>,
    sending: VecDeque<Beat>,
    receiving: Vec<u32>,
    /// The tag and the address of its latest read of the BAR, and what came of it.
    asked: (u8, u64),
    pub(crate) reply: Option<Option<Vec<u8>>>,
}

impl<M: HostMemory> Host<M> {
    pub(crate) fn new(memory: M, habits: Habits, rng: Rng) -> Self {
        Self {
            memory,
            habits,
            interrupts: Vec::new(),
            requests: 0,
            refusals: 0,
            most_reads: 0,
            most_completions: 0,
            rng,
            now: 0,
            own_requests: VecDeque::new(),
            answers: Vec::new(),
            withheld: Vec::new(),
            sending: VecDeque::new(),
            receiving: Vec::new(),
            asked: (0, 0),
            reply: None,
        }
    }

    /// Posts a write to the BAR.
    pub fn write(&mut self, offset: u32, bytes: &[u8]) {
        let at = self.habits.bar + u64::from(offset);
        self.send(packet::request(at..at + bytes.len() as u64, 0, Some(bytes)));
    }

    pub(crate) fn read(&mut self, offset: u32, length: u64) {
        let (tag, at) = (self.rng.u8(..), self.habits.bar + u64::from(offset));
        self.asked = (tag, at);
        self.send(packet::request(at..at + length, tag, None));
    }

    /// Sends any packet, behind the host's earlier requests.
    pub fn send(&mut self, packet: Vec<u32>) {
        self.own_requests.push_back((self.now + self.habits.latency.start() / 2, packet));
    }

    /// Answers the reads that it has been silent about.
    pub fn answer_late(&mut self) {
        self.answers.append(&mut self.withheld);
    }

    fn stalls(&mut self) -> bool {
        self.habits.stall_percent != 0 && self.rng.u8(..100) < self.habits.stall_percent
    }

    pub(crate) fn drive(&mut self, pins: &mut Pins) {
        self.now += 1;
        if !self.habits.is_up {
            self.sending.clear();
            self.receiving.clear();
            self.own_requests.clear();
            self.answers.clear();
        }
        if self.sending.is_empty() {
            self.start_packet();
        }
        if !self.habits.is_up || pins.incoming.valid == 0 || pins.incoming_ready != 0 {
            let beat = if self.stalls() { None } else { self.sending.pop_front() };
            pins.incoming = beat.unwrap_or_default();
        }
        pins.outgoing_ready = (self.habits.is_up && !self.stalls()).into();
        let habits = &self.habits;
        (pins.link_up, pins.link_id) = (habits.is_up.into(), CARD_ID.into());
        pins.max_payload_bytes = habits.max_payload_bytes;
        pins.max_read_bytes = habits.max_read_bytes;
        pins.bus_master = habits.bus_master.into();
        pins.msix_enabled = habits.msix_enabled.into();
        pins.msix_masked = habits.msix_masked.into();
    }

    fn start_packet(&mut self) {
        let now = self.now;
        let own = self.own_requests.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet);
        let Some(mut packet) = own.or_else(|| self.next_completion()) else { return };
        if self.habits.is_erratic && self.rng.bool() {
            packet[0] |= HAS_DIGEST;
            packet.push(self.rng.u32(..));
        }
        let beats = packet.len().div_ceil(2);
        self.sending.extend(packet.chunks(2).zip(1..).map(|(words, number)| Beat {
            valid: 1,
            last: (number == beats).into(),
            data: words.iter().rfold(0, |high, &word| high << 32 | u64::from(word)),
            enables: if words.len() == 2 { 0xff } else { 0x0f },
        }));
    }

    fn next_completion(&mut self) -> Option<Vec<u32>> {
        let index = self.answers.iter().position(|answer| answer.due <= self.now)?;
        let answer = &mut self.answers[index];
        let packet = answer.packets.pop_front();
        if answer.packets.is_empty() {
            self.answers.remove(index);
        } else if self.habits.is_erratic {
            answer.due = self.now + self.rng.u64(..=*self.habits.latency.end() / 4);
        }
        packet
    }

    pub(crate) fn sample(&mut self, pins: &Pins) {
        let Beat { valid, last, data, enables } = pins.outgoing;
        if valid == 0 || pins.outgoing_ready == 0 {
            return;
        }
        assert!(enables == 0xff || (enables == 0x0f && last != 0), "a hole in a packet");
        self.receiving.push(data as u32);
        self.receiving.extend((enables == 0xff).then_some((data >> 32) as u32));
        if last != 0 {
            match packet::parse(&take(&mut self.receiving)) {
                Packet::Write { at, data } => self.take_write(at, &data),
                Packet::Read { bytes, tag } => self.take_read(bytes, tag),
                Packet::Completion { tag, first_byte, data } => {
                    assert_eq!((tag, first_byte), (self.asked.0, self.asked.1 as u8 & 0x7f));
                    assert!(self.reply.replace(data).is_none(), "two answers to one read");
                }
            }
        }
    }

    fn take_write(&mut self, at: u64, data: &[u8]) {
        self.requests += 1;
        let words = packet::words_of(&(at..at + data.len() as u64));
        assert!(4 * words <= self.habits.max_payload_bytes, "a write of {words} words");
        if at == INTERRUPT_ADDRESS {
            self.interrupts.push(u32::from_le_bytes(data.try_into().expect("one word")));
        } else if !self.memory.write(at, data) {
            self.refusals += 1;
        }
    }

    fn take_read(&mut self, bytes: Range<u64>, tag: u8) {
        self.requests += 1;
        let words = packet::words_of(&bytes);
        assert!(4 * words <= self.habits.max_read_bytes, "a read of {words} words");
        let is_free = tag < 32 && self.answers.iter().all(|answer| answer.tag != tag);
        assert!(is_free, "tag {tag} is in use, or needs extended tags");

        let (mut at, mut packets) = (bytes.start, VecDeque::new());
        while at < bytes.end || packets.is_empty() {
            let most = self.habits.max_payload_bytes / COMPLETION_BOUNDARY;
            let blocks = if self.habits.is_erratic { self.rng.u64(1..=most) } else { most };
            let end = bytes.end.min((at / COMPLETION_BOUNDARY + blocks) * COMPLETION_BOUNDARY);
            let (mut data, left) = (vec![0; (end - at) as usize], (bytes.end - at).max(1));
            if !self.memory.read(at, &mut data) {
                self.refusals += 1;
                packets.push_back(packet::completion(tag, at, left, Err(UNSUPPORTED_REQUEST)));
                break;
            }
            let mut packet = packet::completion(tag, at, left, Ok(&data));
            if at < self.habits.poisoned.end && self.habits.poisoned.start < end {
                packet[0] |= POISONED;
            }
            packets.push_back(packet);
            at = end;
        }
        let due = self.now + self.rng.u64(self.habits.latency.clone());
        let is_silent = self.habits.silent.contains(&bytes.start);
        let list = if is_silent { &mut self.withheld } else { &mut self.answers };
        let first = bytes.start / COMPLETION_BOUNDARY;
        let most = (bytes.end.div_ceil(COMPLETION_BOUNDARY) - first).max(1);
        list.push(Answer { tag, due, most, packets });
        let owed: u64 = self.answers.iter().map(|answer| answer.most).sum();
        assert!(
            owed <= dma::COMPLETIONS.into(),
            "{owed} completions could overflow the PCIe block"
        );
        self.most_completions = self.most_completions.max(owed);
        self.most_reads = self.most_reads.max(self.answers.len());
    }
}
