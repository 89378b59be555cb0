//! A NIC as the target of requests, and an array to which the same are applied at once.

use std::collections::VecDeque;
use std::iter::repeat_with;
use std::ops::Range;

use fastrand::Rng;
use ferrule_abi::wire::{Request, RequestFlags, Response, ResponseKind};
use ferrule_abi::{
    Access, AtomicOp, Boot, Command, CommandCode, ContextLayout, Counters, Datatype, Key, Opcode,
    Policy, Region, Status,
};
use ferrule_firmware::platform::Sram;
use ferrule_firmware::{
    CacheShape, Cached, CachedCapacities, Capacities, Nic, Platform, Replacement,
};
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::bus::{Host, Mishaps, address};
use crate::lanes::{Frames, PEERS};

/// Where things are in the host's memory. The admin queue's ring comes first.
const COMPLETIONS: usize = 512;
const STATUS: usize = 1024;
const REGIONS: usize = 2048;
/// The first word that a window may have, and the end of memory.
pub const FIRST_WORD: usize = 512;
const WORDS: usize = 2560;
/// No round takes as many passes.
const PATIENCE: usize = 20_000;

/// What a request does to a word. A narrow one works on its upper half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    Add,
    Xor,
    Max,
    NarrowAdd,
    FetchAdd,
    CompareSwap,
    Get,
    Put,
    NarrowPut,
}

impl Deed {
    fn header(self) -> Request {
        let (opcode, op) = match self {
            Self::Add | Self::NarrowAdd => (Opcode::Atomic, AtomicOp::Sum),
            Self::Xor => (Opcode::Atomic, AtomicOp::Xor),
            Self::Max => (Opcode::Atomic, AtomicOp::Max),
            Self::FetchAdd => (Opcode::FetchAtomic, AtomicOp::Sum),
            Self::CompareSwap => (Opcode::FetchAtomic, AtomicOp::SwapIfEqual),
            Self::Get => (Opcode::Get, AtomicOp::Sum),
            Self::Put | Self::NarrowPut => (Opcode::Put, AtomicOp::Sum),
        };
        let is_narrow = matches!(self, Self::NarrowAdd | Self::NarrowPut);
        let (datatype, length) = if is_narrow { (Datatype::U32, 4) } else { (Datatype::U64, 8) };
        let (opcode, atomic_op, datatype) = (opcode as u8, op as u8, datatype as u8);
        let offset = u64::from(8 - length);
        Request { opcode, atomic_op, datatype, length, offset, ..Request::default() }
    }

    fn apply(self, old: u64, operand: u64, compare: u64) -> u64 {
        match self {
            Self::Add | Self::FetchAdd => old.wrapping_add(operand),
            Self::Xor => old ^ operand,
            Self::Max => old.max(operand),
            Self::NarrowAdd => old.wrapping_add(operand << 32),
            Self::CompareSwap if old == compare => operand,
            Self::CompareSwap | Self::Get => old,
            Self::Put => operand,
            Self::NarrowPut => operand << 32 | old & 0xffff_ffff,
        }
    }
}

/// A request that has not been acknowledged.
#[derive(Debug, Default)]
struct Pending {
    /// The status and the payload of the answer that is still to come.
    answer: Option<(u8, Vec<u8>)>,
    /// What the host must see by then: a word, a half of it, and its oldest version. The halves
    /// may be of different versions, since a narrow put passes a dirty word.
    writes: Vec<(usize, u64, usize)>,
}

#[derive(Default)]
struct Initiator {
    frame: Vec<u64>,
    pending: VecDeque<Pending>,
    acknowledged: u32,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub sets: usize,
    /// Reads of each kind that the firmware may hold, and the tickets beyond the fewest.
    pub reads: usize,
    pub spare_tickets: usize,
    pub mishaps: Mishaps,
    /// Each with its words.
    pub windows: Vec<(Policy, Range<usize>)>,
}

pub struct Card<const LINGERS: bool>;

impl<const LINGERS: bool> Platform for Card<LINGERS> {
    type Memory = Cached<Host<LINGERS>, Self>;
    type Links = Frames;
    type Sram = Self;
}

impl<const LINGERS: bool> Sram for Card<LINGERS> {
    type Table<T: 'static> = Vec<T>;

    fn table<T: Default + 'static>(&mut self, length: usize) -> Vec<T> {
        repeat_with(T::default).take(length).collect()
    }
}

pub struct Rig<const LINGERS: bool> {
    pub nic: Nic<Card<LINGERS>>,
    /// Every value that each word has had, if each request is applied as it is made.
    versions: Vec<Vec<u64>>,
    atomics: u64,
    windows: Vec<(Policy, Range<usize>)>,
    initiators: [Initiator; PEERS],
    operands: Rng,
}

fn key(window: usize) -> Key {
    Key::new(window as u16, 1)
}

pub fn start<const LINGERS: bool>(
    host: Host<LINGERS>,
    links: Frames,
    (sets, reads): (usize, usize),
    in_flight: u32,
) -> Nic<Card<LINGERS>> {
    let replacement = Replacement::LeastRecentlyUsed;
    let cache = CacheShape { sets, ways: 4, line_bytes: 64, replacement };
    let capacities = CachedCapacities { cache, misses: reads, transfers: reads, table_lines: 8 };
    let memory = Cached::new(host, &mut Card, capacities);
    let admin = ContextLayout {
        work: address(0),
        completions: address(COMPLETIONS),
        status: address(STATUS),
        work_log2: 3,
        completions_log2: 3,
        ..ContextLayout::default()
    };
    let boot = Boot { admin, regions: address(REGIONS), ..Boot::default() };
    let sizes = Capacities { rank: 0, peers: PEERS as u32, contexts: 2, in_flight, burst: 4 };
    Nic::new(memory, links, &mut Card, sizes, boot)
}

impl<const LINGERS: bool> Rig<LINGERS> {
    pub fn new(seed: u64, Setup { sets, reads, spare_tickets, mishaps, windows }: Setup) -> Self {
        let (mut operands, mut host) = (Rng::with_seed(seed), Host::default());
        let versions = Vec::from_iter(repeat_with(|| vec![operands.u64(..)]).take(WORDS));
        host.memory = versions.concat().as_bytes().to_vec();
        host.memory[..8 * FIRST_WORD].fill(0);
        host.granted.push(0..8 * FIRST_WORD);
        for (window, (policy, words)) in windows.iter().enumerate() {
            let (base, length) = (address(8 * words.start), 8 * words.len() as u64);
            let (key, access, policy) = (key(window), Access::all(), *policy as u8);
            let region = Region { key, base, length, access, policy, ..Region::default() };
            region.write_to_prefix(&mut host.memory[REGIONS + 64 * window..]).unwrap();
            host.granted.push(8 * words.start..8 * words.end);
        }
        (host.random, host.mishaps) = (operands.fork(), mishaps);
        host.free_tickets = 2 * reads + 2 + spare_tickets;
        let mut links = Frames::default();
        (links.answers.random, links.answers.full) = (operands.fork(), mishaps.busy);

        let nic = start(host, links, (sets, reads), 1);
        Self { nic, versions, atomics: 0, windows, initiators: Default::default(), operands }
    }

    /// Adds a request for each of `words` to the peer's frame.
    pub fn ask(&mut self, peer: usize, deed: Deed, words: &[usize]) {
        words.iter().for_each(|&word| self.request(peer, deed, &[word], false));
    }

    /// Adds one request for all, whose deed has one operand and no result.
    pub fn ask_indexed(&mut self, peer: usize, deed: Deed, words: &[usize]) {
        self.request(peer, deed, words, true);
    }

    fn request(&mut self, peer: usize, deed: Deed, words: &[usize], is_indexed: bool) {
        let window = self.windows.iter().position(|it| it.1.contains(&words[0])).unwrap();
        let (policy, Range { start, .. }) = self.windows[window];
        let mut header = Request { key: key(window), ..deed.header() };
        let halves = &[0xffff_ffff << 32, 0xffff_ffff][..usize::from(header.length / 4)];
        let base = if is_indexed { *words.iter().min().unwrap() } else { words[0] };
        header.offset += 8 * (base - start) as u64;
        header.length *= words.len() as u16;
        header.flags.set(RequestFlags::INDEXED, is_indexed);
        let (Initiator { frame, pending, .. }, mut due) =
            (&mut self.initiators[peer], Pending::default());
        frame.extend::<[u64; 3]>(transmute!(header));

        let is_put = header.opcode == Opcode::Put as u8;
        for (applied, &word) in (0_u64..).zip(words) {
            let (versions, operand) = (&mut self.versions[word], self.operands.u64(..));
            let old = *versions.last().unwrap();
            let compare = old ^ self.operands.u64(..2);
            frame.extend(is_indexed.then_some(8 * (word - base) as u64));
            frame.extend((deed != Deed::Get).then_some(operand));
            frame.extend((deed == Deed::CompareSwap).then_some(compare));
            if due.answer.is_none() && self.nic.bus().refused.contains(&(word / 8)) {
                let payload = if is_indexed { applied.as_bytes() } else { &[] };
                due.answer = Some((Status::Fault as u8, payload.to_vec()));
            }
            if due.answer.is_some() {
                continue;
            }
            if matches!(deed, Deed::FetchAdd | Deed::CompareSwap | Deed::Get) {
                due.answer = Some((Status::Success as u8, old.as_bytes().to_vec()));
            }
            if is_put || policy != Policy::WriteBack {
                due.writes.extend(halves.iter().map(|&bits| (word, bits, versions.len())));
            }
            versions.push(deed.apply(old, operand, compare));
            self.atomics += u64::from(!is_put && deed != Deed::Get);
        }
        pending.push_back(due);
    }

    pub fn end_frame(&mut self, peer: usize) {
        let frame = std::mem::take(&mut self.initiators[peer].frame);
        self.nic.links().requests[peer].extend(Some(frame).filter(|it| !it.is_empty()));
    }

    /// Stores to a word as the host.
    pub fn store(&mut self, word: usize) {
        let value = self.operands.u64(..);
        self.versions[word].push(value);
        value.write_to_prefix(&mut self.nic.bus().memory[8 * word..]).unwrap();
    }

    fn load(&mut self, word: usize) -> u64 {
        u64::read_from_prefix(&self.nic.bus().memory[8 * word..]).unwrap().0
    }

    /// Runs until every request is acknowledged, checks each response, and returns their kinds.
    pub fn serve(&mut self) -> Vec<ResponseKind> {
        (0..PEERS).for_each(|peer| self.end_frame(peer));
        let mut kinds = Vec::new();
        self.run_until(|rig| {
            for (peer, record) in std::mem::take(&mut rig.nic.links().answers.sent) {
                kinds.push(rig.check(peer, &record));
            }
            rig.initiators.iter().all(|it| it.pending.is_empty())
        });
        kinds
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let mut pass = || {
            self.nic.bus().end_pass();
            self.nic.poll();
            is_done(self)
        };
        assert!((0..PATIENCE).any(|_| pass()), "the NIC never finishes");
    }

    fn check(&mut self, peer: usize, record: &[u8]) -> ResponseKind {
        let (Response { kind, status, sequence, .. }, payload) =
            Response::read_from_prefix(record).unwrap();
        let (kind, initiator) = (ResponseKind::decode(kind).unwrap(), &mut self.initiators[peer]);
        // An acknowledgement that had to wait may repeat an `Answer`.
        let count = sequence.0.saturating_sub(initiator.acknowledged) as usize;
        if kind != ResponseKind::Acknowledgement {
            let expected = initiator.pending[count - 1].answer.take();
            assert_eq!(Some((status, payload.to_vec())), expected, "{kind:?} to {sequence:?}");
        }
        if matches!(kind, ResponseKind::Acknowledgement | ResponseKind::Answer) {
            initiator.acknowledged += count as u32;
            for Pending { answer, writes } in Vec::from_iter(initiator.pending.drain(..count)) {
                assert_eq!(answer, None, "{kind:?} to {sequence:?} has overtaken an answer");
                for (word, bits, oldest) in writes {
                    let seen = self.load(word);
                    let is_new =
                        self.versions[word][oldest..].iter().any(|it| (it ^ seen) & bits == 0);
                    assert!(
                        is_new,
                        "{kind:?} to {sequence:?} has overtaken a write to word {word}"
                    );
                }
            }
        }
        kind
    }

    /// Acquires every window, and checks all of memory. Returns that, and the NIC's counters.
    pub fn finish(mut self) -> (Vec<u8>, Counters) {
        let (count, host) = (self.windows.len(), self.nic.bus());
        for window in 0..count {
            let command = Command::new(CommandCode::Synchronize, key(window));
            command.write_to_prefix(&mut host.memory[64 * window..]).unwrap();
        }
        host.commands = count as u32;
        let last = COMPLETIONS + size_of::<ferrule_abi::Completion>() * (count - 1);
        host.mishaps.late_write = 0;
        self.run_until(|rig| rig.nic.bus().memory[last..STATUS].iter().any(|&byte| byte != 0));
        for word in FIRST_WORD..WORDS {
            assert_eq!(self.load(word), *self.versions[word].last().unwrap(), "word {word}");
        }
        assert!(self.nic.bus().held().all(|start| start < 8 * FIRST_WORD), "a ticket has leaked");
        let counters = self.nic.counters();
        let counted = counters.cache_hits + counters.cache_misses + counters.cache_merges;
        assert_eq!([counted, counters.atomics_served], [self.atomics; 2]);
        (self.nic.bus().memory.split_off(8 * FIRST_WORD), counters)
    }
}
