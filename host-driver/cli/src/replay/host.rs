//! One rank's driver, as a state machine that never waits for its device.

use anyhow::{Context, Result, bail};
use ferrule::model::HostConfig;
use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::{AtomicOp, Descriptor, Flags, MAX_ENTRY_BYTES, Opcode, Status};
use ferrule_core::{Device, Dma, Endpoint, Port, Record, Region, Shape, entry_bytes, token};
use rustc_hash::FxHashMap;

use super::script::{Action, Goal, Post, Script, Ticket};
use super::shared::{Picoseconds, Shared};
use super::survey::{EndpointId, Job};

const DEPTH: usize = 256;
/// Ports hold at least so many operations, and between these many bytes of unexpected messages.
const PORT_OPERATIONS: usize = 1 << 14;
const PORT_BYTES: (u64, u64) = (1 << 20, 256 << 20);
/// Indexed operations that may be unfinished at once.
const LISTS: usize = 32;
/// An operation of up to this size that follows another within this time shares its doorbell, as in
/// the fronts' bursts, up to this many.
const BURST: (u64, Picoseconds, u32) = (256, 200_000, 32);
/// Where no write tells it, a rank looks again after this share of its wait, and this time at least.
const LOOKS: (u64, Picoseconds) = (16, 100_000);

/// Where a rank's time has gone.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub computing: Picoseconds,
    /// Doorbells and copies.
    pub driver: Picoseconds,
    /// Before the rank that it needed had acted.
    pub waiting: Picoseconds,
    /// After that.
    pub network: Picoseconds,
}

/// Why a rank stops.
pub enum Pause {
    Busy(Picoseconds),
    /// Until its NIC tells it something.
    Blocked,
    Polling(Picoseconds),
    Finished,
}

/// What an operation's end changes.
pub struct Operation {
    ticket: Option<Ticket>,
    tally: Option<(EndpointId, u8)>,
    list: Option<usize>,
    /// Whether it counts among the unsettled, and among those that use the program's memory.
    unsettled: [bool; 2],
}

impl Record for Operation {}

/// The operations with one ticket that the rank has yet to wait for.
#[derive(Clone, Copy, Default)]
struct Flight {
    posted: u32,
    ended: u32,
    /// Of the last that has ended: when its peer acted, the bytes to copy out, and its value.
    acted: Picoseconds,
    copied: u64,
    value: u64,
}

pub struct Host<'a> {
    rank: u32,
    pub script: Script<'a>,
    /// One with no port, if it needs that, and one for each port. They end before the memory.
    pub endpoints: Vec<(Option<u8>, Endpoint<Operation>)>,
    /// The local memory of every operation, and the entries of indexed ones.
    data: Region,
    lists: Region,
    free_lists: Vec<usize>,
    entries: Vec<u8>,
    flights: FxHashMap<Ticket, Flight>,
    tallies: FxHashMap<(EndpointId, u8), u64>,
    /// Messages' names, by their recorded ones.
    claims: FxHashMap<(Option<u8>, u64), u64>,
    unsettled: [u32; 2],
    /// The descriptors that wait for a doorbell, and whether any is more than a receive.
    unrung: (u32, bool),
    /// The time that passes before its next action, and whether that has its copy in it.
    owed: (Picoseconds, bool),
    blocked_since: Option<Picoseconds>,
    pub times: Times,
}

impl<'a> Host<'a> {
    pub fn new(job: &'a Job, rank: u32, device: &Device) -> Result<Self> {
        let (plan, domain) = (&job.ranks[rank as usize], device.domain());
        let ports = plan.ports.iter().map(|(&number, &bytes)| Port {
            number,
            operations: Some(PORT_OPERATIONS + 2 * plan.receives),
            unexpected_bytes: Some(
                bytes.saturating_mul(4).clamp(PORT_BYTES.0, PORT_BYTES.1) as usize
            ),
            patience: None,
        });
        let mut endpoints = Vec::new();
        let portless = (plan.ports.is_empty() || plan.elements != 0).then_some(None);
        for port in portless.into_iter().chain(ports.map(Some)) {
            let shape = Shape { depth: DEPTH, completion_depth: None, spin: None, port };
            endpoints.push((port.map(|it| it.number), Endpoint::new(&domain, shape)?));
        }
        let memory = |bytes: usize| {
            Region::local(&domain, Dma::zeroed(device.backend(), bytes.max(1))?, true)
        };
        let list_bytes = plan.elements * MAX_ENTRY_BYTES;
        Ok(Self {
            rank,
            script: Script::new(job, rank)?,
            endpoints,
            // A comparison has two arguments.
            data: memory((job.longest as usize).saturating_mul(2))?,
            lists: memory(LISTS * list_bytes)?,
            free_lists: (0..LISTS).map(|index| index * list_bytes).collect(),
            entries: Vec::new(),
            flights: FxHashMap::default(),
            tallies: FxHashMap::default(),
            claims: FxHashMap::default(),
            unsettled: [0; 2],
            unrung: (0, false),
            owed: (0, false),
            blocked_since: None,
            times: Times::default(),
        })
    }

    /// Goes on for as long as no time passes.
    pub fn advance(&mut self, shared: &mut Shared<'_>) -> Result<Pause> {
        self.reap(shared)?;
        loop {
            let action = self.script.next_action()?;
            let computing = std::mem::take(&mut self.script.computing_ns).saturating_mul(1000);
            self.times.computing = self.times.computing.saturating_add(computing);
            self.owed.0 = self.owed.0.saturating_add(computing);
            let pause = match action {
                Some(Action::Post(post)) => self.try_post(&post, shared)?,
                Some(Action::Await(goal)) => self.try_goal(&goal, shared),
                None => Some(self.catch_up(shared.host).unwrap_or(Pause::Finished)),
            };
            if let Some(pause) = pause {
                return Ok(pause);
            }
        }
    }

    /// Rings, and lets the time pass that it owes.
    fn catch_up(&mut self, host: &HostConfig) -> Option<Pause> {
        if let (1.., is_work) = std::mem::take(&mut self.unrung) {
            self.endpoints.iter_mut().for_each(|(_, endpoint)| endpoint.store_doorbell());
            self.charge(if is_work { host.poll_ns } else { 0.0 });
        }
        Some(std::mem::take(&mut self.owed.0)).filter(|&time| time != 0).map(Pause::Busy)
    }

    /// What it does during a wait is part of that.
    fn charge(&mut self, nanoseconds: f64) {
        let time = (nanoseconds * 1e3) as Picoseconds;
        self.owed.0 = self.owed.0.saturating_add(time);
        self.times.driver += if self.blocked_since.is_none() { time } else { 0 };
    }

    fn block(&mut self, shared: &Shared<'_>, polls: bool) -> Pause {
        self.catch_up(shared.host).unwrap_or_else(|| {
            let waited = shared.now - *self.blocked_since.get_or_insert(shared.now);
            if polls { Pause::Polling(LOOKS.1.max(waited / LOOKS.0)) } else { Pause::Blocked }
        })
    }

    /// Ends a wait for a peer that has `acted` then.
    fn unblock(&mut self, now: Picoseconds, acted: Picoseconds) {
        let Some(since) = self.blocked_since.take() else { return };
        let acted = acted.clamp(since, now);
        self.times.waiting += acted - since;
        self.times.network += now - acted;
    }

    fn try_post(&mut self, post: &Post, shared: &mut Shared<'_>) -> Result<Option<Pause>> {
        let mut descriptor = post.descriptor;
        let opcode =
            Opcode::decode(descriptor.opcode).context("a trace has an unknown operation")?;
        let (is_indexed, width) =
            (descriptor.flags.contains(Flags::INDEXED), self.script.access.length);
        let stride = AtomicOp::decode(descriptor.atomic_op)
            .filter(|_| is_indexed)
            .map(|op| entry_bytes(opcode, op, width as usize));
        let bytes = match (opcode, stride) {
            (_, Some(stride)) => (self.script.access.offsets.len() * stride) as u64,
            (Opcode::Send | Opcode::Put | Opcode::Atomic | Opcode::FetchAtomic, _) => {
                descriptor.length
            }
            _ => 0,
        };
        if !std::mem::replace(&mut self.owed.1, true) {
            self.charge(copied(descriptor.flags, bytes) as f64 / shared.host.copy_gbyte_per_s);
        }
        let joins = (1..BURST.2).contains(&self.unrung.0) && bytes <= BURST.0;
        if !(joins && self.owed.0 <= BURST.1 * u64::from(self.unrung.0))
            && let Some(pause) = self.catch_up(shared.host)
        {
            return Ok(Some(pause));
        }
        let lane = self.endpoints.iter().position(|it| it.0 == post.port).unwrap_or(0);
        if self.endpoints[lane].1.vacancy().is_none() || (is_indexed && self.free_lists.is_empty())
        {
            return Ok(Some(self.block(shared, false)));
        }
        if !matches!(opcode, Opcode::Peek | Opcode::Claim) {
            self.unblock(shared.now, 0);
        }

        if !descriptor.flags.contains(Flags::INLINE) {
            descriptor.local = [self.data.key.0, 0];
        }
        let mut list = None;
        match opcode {
            // Its receiver learns from the immediate data how late it was.
            Opcode::Send => descriptor.offset = shared.now,
            Opcode::Receive => shared.last_receives[self.rank as usize] = shared.now,
            Opcode::ReceiveClaimed => {
                let name = self.claims.remove(&(post.port, descriptor.key.0));
                descriptor.key.0 =
                    name.context("a rank receives a message that it has not claimed")?;
            }
            Opcode::Put | Opcode::Get | Opcode::Atomic | Opcode::FetchAtomic => {
                let start = shared.aim(&mut descriptor);
                if let Some(stride) = stride {
                    list = self.list(&mut descriptor, start, stride)?;
                }
            }
            _ => {}
        }
        let is_unsettled = !opcode.is_for_messages() && descriptor.flags.contains(Flags::SIGNAL);
        let is_lent = matches!(opcode, Opcode::Get | Opcode::FetchAtomic) || bytes > EAGER_BYTES;
        let unsettled = [is_unsettled, is_unsettled && is_lent];
        self.unsettled = [0, 1].map(|kind| self.unsettled[kind] + u32::from(unsettled[kind]));
        post.ticket.into_iter().for_each(|it| self.flights.entry(it).or_default().posted += 1);
        let Post { ticket, tally, .. } = *post;
        let has_end = descriptor.flags.contains(Flags::SIGNAL)
            || ticket.is_some()
            || tally.is_some()
            || is_indexed;
        let record = has_end.then_some(Operation { ticket, tally, list, unsettled });
        // SAFETY: it names regions that outlive the endpoint, and whose bytes nothing here borrows.
        unsafe { self.endpoints[lane].1.post(descriptor, record, false) };
        self.unrung = (self.unrung.0 + 1, self.unrung.1 || opcode != Opcode::Receive);
        self.owed.1 = false;
        self.script.due.pop_front();
        Ok(None)
    }

    /// Writes the entries of an indexed operation on a window that begins at `start`.
    fn list(
        &mut self,
        descriptor: &mut Descriptor,
        start: u64,
        stride: usize,
    ) -> Result<Option<usize>> {
        let (offsets, list) = (&self.script.access.offsets, self.free_lists.pop());
        self.entries.clear();
        self.entries.resize(offsets.len() * stride, 0);
        for (entry, offset) in self.entries.chunks_exact_mut(stride).zip(offsets) {
            entry[..8].copy_from_slice(&offset.wrapping_sub(start).to_le_bytes());
        }
        (descriptor.offset, descriptor.local) = (0, [self.lists.key.0, list.unwrap_or(0) as u64]);
        self.lists.memory.write(list.unwrap_or(0), &self.entries)?;
        Ok(list)
    }

    fn try_goal(&mut self, goal: &Goal, shared: &Shared<'_>) -> Option<Pause> {
        let (mut flight, mut polls) = (Flight::default(), false);
        let is_reached = match *goal {
            Goal::End(ticket, _) => self.take_end(ticket, &mut flight),
            Goal::Message(post, _) => post.ticket.is_none_or(|it| self.take_end(it, &mut flight)),
            Goal::Settlement { is_local } => self.unsettled[usize::from(is_local)] == 0,
            Goal::Tally(tally, total) => self.tallies.get(&tally).copied().unwrap_or(0) >= total,
            Goal::Count(counter, count) => {
                let arrived;
                ((arrived, flight.acted), polls) = (shared.count(counter), counter.0 != self.rank);
                (arrived as u32).wrapping_sub(count).cast_signed() >= 0
            }
        };
        if !is_reached {
            return Some(self.block(shared, polls));
        }
        let (port, name) = match *goal {
            Goal::Message(post, _) if flight.value == 0 => {
                self.script.due.push_front(Action::Post(post));
                return Some(self.block(shared, true));
            }
            Goal::Message(post, name) => (post.port, name),
            Goal::End((endpoint, _), name @ 1..) => {
                (shared.job.ports.get(&endpoint).copied().flatten(), name)
            }
            _ => (None, 0),
        };
        self.claims.extend((name != 0).then_some(((port, name), flight.value)));
        self.unblock(shared.now, flight.acted);
        self.charge(flight.copied as f64 / shared.host.copy_gbyte_per_s);
        self.script.due.pop_front();
        None
    }

    /// Whether an operation with `ticket` has ended. One that was never posted has.
    fn take_end(&mut self, ticket: Ticket, found: &mut Flight) -> bool {
        let Some(flight) = self.flights.get_mut(&ticket) else { return true };
        if flight.ended == 0 {
            return false;
        }
        (flight.posted, flight.ended) = (flight.posted - 1, flight.ended - 1);
        *found = *flight;
        if found.posted == 0 {
            self.flights.remove(&ticket);
        }
        true
    }

    fn reap(&mut self, shared: &Shared<'_>) -> Result<()> {
        for (_, endpoint) in &mut self.endpoints {
            while let Some(end) = endpoint.pop() {
                match Status::decode(end.seal.status).unwrap_or(Status::BadDescriptor) {
                    Status::Success | Status::Truncated => {}
                    status => bail!(
                        "an operation of rank {} has failed on the model: {status}",
                        self.rank
                    ),
                }
                let Some(operation) = endpoint.table.remove(token::place(end.token)) else {
                    continue;
                };
                self.unsettled =
                    [0, 1].map(|kind| self.unsettled[kind] - u32::from(operation.unsettled[kind]));
                self.free_lists.extend(operation.list);
                operation
                    .tally
                    .into_iter()
                    .for_each(|it| *self.tallies.entry(it).or_default() += 1);
                let Some(flight) = operation.ticket.and_then(|it| self.flights.get_mut(&it)) else {
                    continue;
                };
                let results = copied(end.seal.flags, end.length);
                (flight.acted, flight.copied) = match Opcode::decode(end.seal.opcode) {
                    Some(Opcode::Receive) => (end.immediate, results),
                    Some(Opcode::Get | Opcode::FetchAtomic) => (0, results),
                    Some(Opcode::Send) if end.length > EAGER_BYTES => {
                        (shared.last_receives[end.peer as usize], 0)
                    }
                    _ => (0, 0),
                };
                (flight.ended, flight.value) = (flight.ended + 1, end.value[0]);
            }
        }
        Ok(())
    }
}

/// The driver copies short data through its registered buffers. Longer data is taken to be pinned.
fn copied(flags: Flags, bytes: u64) -> u64 {
    if flags.contains(Flags::INLINE) || bytes > EAGER_BYTES { 0 } else { bytes }
}
