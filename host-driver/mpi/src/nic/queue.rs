//! The operations in flight. Those on one peer take effect, and complete, in the order posted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferrule_abi::{Completion, Descriptor, Status};
use ferrule_core::gather::{self, Streak, deliver};
use zerocopy::IntoBytes;

use super::HOLDS_WORK;
use super::driver::{Driver, Name, Record};
use super::gather::{Gather, Lane};

/// An operation that follows another on its peer within this time is part of a burst.
const GAP: Duration = Duration::from_micros(1);
/// No more descriptors than this wait for company.
const MOST_HELD: u32 = 64;
/// Full lists of entries that leave together over a network, where each start is a system call.
const FAR_LISTS: u32 = 4;
/// Posting waits while the copies for unfinished operations take more bytes than this.
const MOST_KEPT: usize = 8 << 20;
/// A peer keeps so many runs of failed operations apart. Beyond that, a window's last run grows.
const MOST_FAILED_RUNS: usize = 1024;

/// Names a window, which is never zero.
pub type Owner = u32;

#[derive(Clone)]
pub struct Failure {
    pub status: Status,
    pub cause: String,
}

/// Another process's NIC, or this one.
pub struct Peer {
    index: usize,
    gather: Gather,
    /// Whether all that has been asked of it is complete, with no failure that is yet to be heard of.
    is_settled: AtomicBool,
    /// The NIC's number for it, once that has met it and if any thread may visit its windows.
    pub(super) visited: OnceLock<u32>,
    /// Updates in a row that have been visits.
    pub streak: Streak,
}

impl Peer {
    #[inline]
    pub fn is_settled(&self) -> bool {
        // Pairs with the release in `note_settling`.
        self.is_settled.load(Acquire)
    }
}

/// What follows an operation's completion.
pub enum Then {
    Nothing,
    /// So many bytes of its inline result go to this address.
    Store(usize, usize),
    /// This is called if it has succeeded. It keeps so many bytes, which the operation may use.
    Call(Box<dyn FnOnce() + Send>, usize),
}

impl Then {
    pub fn keep<T: Send + 'static>(memory: Vec<T>) -> Self {
        let bytes = size_of_val(&memory[..]);
        Self::Call(Box::new(move || drop(memory)), bytes)
    }
}

pub struct Pending {
    flow: usize,
    owner: Owner,
    then: Then,
}

impl Record for Pending {}

struct Flow {
    peer: &'static Peer,
    name: Name,
    /// The NIC's, once it has met the peer.
    number: Option<u32>,
    posted: u64,
    done: u64,
    /// The operations that have failed, counted from zero.
    failed: Vec<(Owner, Range<u64>, Status)>,
    /// The last operation that uses the program's memory.
    borrows_until: u64,
    /// When the last operation started, unless the program has flushed since.
    started: Option<Instant>,
    /// The count of rings at which an operation was last held back.
    held_at: Option<u64>,
    /// While its peer gathers: for whom, the operation, and how many entries have been posted.
    gathered: Option<(Owner, Descriptor, usize)>,
}

pub struct Queue {
    pub driver: Driver<Pending>,
    flows: Vec<Flow>,
    by_name: BTreeMap<Vec<u8>, usize>,
    /// The flows whose peers gather.
    gathering: Vec<usize>,
    kept_bytes: usize,
    /// Descriptors since the last ring.
    held: u32,
    rings: u64,
    /// The first of each window's that it has not heard of.
    failures: BTreeMap<Owner, Failure>,
    pub is_software: bool,
    sweeper: Thread,
    pub(super) is_sweeper_resting: bool,
    has_held: bool,
}

impl Queue {
    pub(super) fn new(driver: Driver<Pending>, sweeper: Thread) -> Self {
        Self {
            is_software: driver.is_software(),
            driver,
            flows: Vec::new(),
            by_name: BTreeMap::new(),
            gathering: Vec::new(),
            kept_bytes: 0,
            held: 0,
            rings: 0,
            failures: BTreeMap::new(),
            sweeper,
            is_sweeper_resting: true,
            has_held: false,
        }
    }

    /// The NIC meets it at the first operation.
    pub fn peer(&mut self, name: Name) -> &'static Peer {
        let index = *self.by_name.entry(name.as_bytes().into()).or_insert(self.flows.len());
        if index == self.flows.len() {
            self.flows.push(Flow {
                peer: Box::leak(Box::new(Peer {
                    index,
                    gather: Gather::new(),
                    is_settled: true.into(),
                    visited: OnceLock::new(),
                    streak: Streak::default(),
                })),
                name,
                number: None,
                posted: 0,
                done: 0,
                failed: Vec::new(),
                borrows_until: 0,
                started: None,
                held_at: None,
                gathered: None,
            });
        }
        self.flows[index].peer
    }

    /// Its number, or else `owner` has a failure.
    #[inline]
    pub fn meet(&mut self, peer: &Peer, owner: Owner) -> Option<u32> {
        let flow = &mut self.flows[peer.index];
        if flow.number.is_none() {
            match self.driver.meet(&flow.name) {
                Ok(number) => {
                    flow.number = Some(number);
                    if self.driver.may_visit(number) {
                        peer.visited.get_or_init(|| number);
                    }
                }
                Err(cause) => {
                    self.failures.insert(owner, Failure { status: Status::Unreachable, cause });
                    peer.is_settled.store(false, Relaxed);
                }
            }
        }
        flow.number
    }

    /// Adds an operation, which `start` or a poll starts.
    ///
    /// # Safety
    /// Its local memory, and that of `then`, stay valid until it is complete.
    #[inline]
    pub unsafe fn post(&mut self, peer: &Peer, owner: Owner, descriptor: Descriptor, then: Then) {
        if self.flows[peer.index].gathered.is_some() {
            self.end_gather(peer.index);
        }
        // SAFETY: the caller's promise.
        unsafe { self.push(peer, owner, descriptor, then) }
    }

    /// # Safety
    /// As for `post`.
    #[inline]
    unsafe fn push(&mut self, peer: &Peer, owner: Owner, mut descriptor: Descriptor, then: Then) {
        let Some(number) = self.meet(peer, owner) else { return };
        if !self.has_room() {
            self.await_room();
        }
        if let Then::Call(_, bytes) = then {
            self.kept_bytes += bytes;
        }
        descriptor.peer = number;
        // SAFETY: the caller's promise.
        unsafe { self.driver.push(descriptor, Pending { flow: peer.index, owner, then }) };
        peer.is_settled.store(false, Relaxed);
        self.flows[peer.index].posted += 1;
        self.held += 1;
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.kept_bytes <= MOST_KEPT && self.driver.has_room()
    }

    /// It needs only the peers' NICs, which run whatever their programs do.
    #[cold]
    fn await_room(&mut self) {
        let crank = self.driver.crank();
        self.ring();
        while !self.has_room() {
            if !crank.was_busy() {
                thread::yield_now();
            }
            self.ring();
        }
    }

    /// Says that the last operation on `peer` uses the program's memory.
    pub fn note_borrow(&mut self, peer: &Peer) {
        let flow = &mut self.flows[peer.index];
        flow.borrows_until = flow.posted;
    }

    /// Whether the next operation on `peer` is part of a burst.
    #[inline]
    pub fn is_in_burst(&self, peer: &Peer) -> bool {
        let flow = &self.flows[peer.index];
        flow.held_at == Some(self.rings) || flow.started.is_some_and(|it| it.elapsed() < GAP)
    }

    /// Starts what has been posted for `peer`, now unless it `may_wait` for company.
    #[inline]
    pub fn start(&mut self, peer: &Peer, may_wait: bool) {
        if may_wait && self.held < MOST_HELD {
            return self.hold(peer);
        }
        self.ring();
        self.flows[peer.index].started = self.is_software.then(Instant::now);
    }

    fn hold(&mut self, peer: &Peer) {
        self.flows[peer.index].held_at = Some(self.rings);
        self.has_held = true;
        HOLDS_WORK.store(true, Relaxed);
        if std::mem::take(&mut self.is_sweeper_resting) {
            self.sweeper.unpark();
        }
    }

    /// Posts an inline atomic on one word of a burst, as an entry of an indexed operation.
    pub fn gather(
        &mut self,
        peer: &'static Peer,
        owner: Owner,
        atomic: Descriptor,
        lane: Option<Lane>,
    ) {
        let entry = [atomic.offset, atomic.local[0]];
        let kind = Descriptor { offset: 0, local: [0; 2], ..atomic };
        let open = self.flows[peer.index].gathered.map(|(owner, kind, _)| (owner, kind));
        if open != Some((owner, kind)) || !peer.gather.add(entry) {
            self.end_gather(peer.index);
            let most = match open == Some((owner, kind)) {
                true if peer.visited.get().is_some() => 1,
                true => FAR_LISTS,
                false => MOST_HELD,
            };
            if self.held >= most {
                self.ring();
            }
            peer.gather.start_afresh();
            peer.gather.add(entry);
            self.flows[peer.index].gathered = Some((owner, kind, 0));
            self.gathering.push(peer.index);
            peer.is_settled.store(false, Relaxed);
        }
        lane.into_iter().for_each(|lane| peer.gather.open_lane(lane));
        self.hold(peer);
    }

    /// Posts the entries that are new. Says whether there were any.
    fn post_gathered(&mut self, index: usize) -> bool {
        let Flow { peer, gathered, .. } = &mut self.flows[index];
        let (peer, Some((owner, kind, posted))) = (*peer, gathered) else { return false };
        peer.gather.close_lane();
        let entries = peer.gather.entries_from(*posted);
        if entries.is_empty() {
            return false;
        }
        *posted += entries.len();
        let local = self.driver.local(entries.as_ptr().expose_provenance());
        let descriptor = gather::indexed(kind, entries.len(), local);
        let owner = *owner;
        // SAFETY: the operation keeps its entries.
        unsafe { self.push(peer, owner, descriptor, Then::keep(entries)) };
        true
    }

    /// Only for a thread that may add entries.
    fn end_gather(&mut self, index: usize) {
        self.post_gathered(index);
        if self.flows[index].gathered.take().is_some() {
            self.gathering.retain(|&it| it != index);
        }
    }

    /// Posts all that the program has asked of `peer`. Its next operation there is a lone one.
    #[inline]
    pub fn end_burst(&mut self, peer: &Peer) {
        peer.streak.end();
        let flow = &mut self.flows[peer.index];
        (flow.started, flow.held_at) = (None, None);
        if flow.gathered.is_some() {
            self.end_gather(peer.index);
        }
        self.note_settling(peer.index);
    }

    #[inline]
    fn note_settling(&self, index: usize) {
        let Flow { peer, posted, done, gathered, .. } = &self.flows[index];
        // A trace must see each wait, even for what has ended already on this NIC.
        let is_over = done == posted && gathered.is_none() && !self.driver.is_traced();
        if is_over && self.failures.is_empty() {
            peer.is_settled.store(true, Release);
        }
    }

    /// Starts all that is held back, lets the NIC work, and finishes what it has completed.
    #[inline]
    pub fn poll(&mut self) {
        if HOLDS_WORK.load(Relaxed) {
            self.post_all_gathered();
        }
        self.ring();
    }

    fn post_all_gathered(&mut self) -> bool {
        HOLDS_WORK.store(false, Relaxed);
        (0..self.gathering.len()).filter(|&at| self.post_gathered(self.gathering[at])).count() != 0
    }

    /// The same, if anything is held back. Says whether anything has been since the last time.
    pub(super) fn sweep(&mut self) -> bool {
        let has_entries = self.post_all_gathered();
        if self.held != 0 {
            self.ring();
        }
        std::mem::take(&mut self.has_held) || has_entries
    }

    #[inline]
    fn ring(&mut self) {
        (self.held, self.rings) = (0, self.rings + 1);
        self.driver.ring();
        while let Some((completion, pending)) = self.driver.pop() {
            self.finish(&completion, pending);
        }
    }

    #[inline]
    fn finish(&mut self, completion: &Completion, Pending { flow, owner, then }: Pending) {
        let has_succeeded = completion.seal.status == Status::Success as u8;
        match then {
            // SAFETY: the promise made to `post`.
            Then::Store(address, length) if has_succeeded => unsafe {
                deliver(&completion.value.as_bytes()[..length], address);
            },
            Then::Call(call, bytes) => {
                self.kept_bytes -= bytes;
                has_succeeded.then(call);
            }
            _ => {}
        }
        if !has_succeeded {
            let status = Status::decode(completion.seal.status).unwrap_or(Status::BadDescriptor);
            self.note_failure(flow, owner, status);
        }
        self.flows[flow].done += 1;
        self.note_settling(flow);
    }

    /// Of the oldest operation that is not yet counted as done.
    #[cold]
    fn note_failure(&mut self, flow: usize, owner: Owner, status: Status) {
        let Flow { failed, done, .. } = &mut self.flows[flow];
        let is_full = failed.len() >= MOST_FAILED_RUNS;
        match failed.iter_mut().rfind(|it| it.0 == owner) {
            Some((_, run, known)) if is_full || run.end == *done && *known == status => {
                run.end = *done + 1;
            }
            _ => failed.push((owner, *done..*done + 1, status)),
        }
        if !self.failures.contains_key(&owner) {
            self.failures.insert(owner, self.failure(&self.flows[flow], status));
        }
    }

    /// Why one of `owner`'s among these operations on `peer` has failed, or could not be posted.
    pub fn failure_among(&self, peer: &Peer, owner: Owner, among: Range<u64>) -> Option<Failure> {
        let flow = &self.flows[peer.index];
        if flow.number.is_none() {
            return self
                .failures
                .get(&owner)
                .filter(|it| it.status == Status::Unreachable)
                .cloned();
        }
        let overlaps = |run: &Range<u64>| run.start.max(among.start) < run.end.min(among.end);
        let found = flow.failed.iter().find(|it| it.0 == owner && overlaps(&it.1))?;
        Some(self.failure(flow, found.2))
    }

    #[cold]
    fn failure(&self, flow: &Flow, status: Status) -> Failure {
        let cause = match (status, flow.number) {
            (Status::PeerLost | Status::Unreachable, Some(number)) => {
                self.driver.explain_loss(&flow.name, number)
            }
            _ => status.to_string(),
        };
        Failure { status, cause }
    }

    /// How many operations have been posted for `peer`.
    #[inline]
    pub fn posted(&self, peer: &Peer) -> u64 {
        self.flows[peer.index].posted
    }

    /// How many of those must be complete before the program has all of its memory back.
    #[inline]
    pub fn borrowing(&self, peer: &Peer) -> u64 {
        self.flows[peer.index].borrows_until
    }

    #[inline]
    pub fn has_reached(&self, peer: &Peer, operations: u64) -> bool {
        self.flows[peer.index].done >= operations
    }

    #[inline]
    pub fn take_failure(&mut self, owner: Owner) -> Result<(), Failure> {
        if self.failures.is_empty() {
            Ok(())
        } else {
            self.failures.remove(&owner).map_or(Ok(()), Err)
        }
    }

    /// For a wait that only `peer` can end: fails if that has crashed, or cannot be reached.
    pub fn check_alive(&mut self, peer: &Peer, owner: Owner) -> Result<(), Failure> {
        match self.meet(peer, owner) {
            Some(number) if self.driver.has_crashed(number) => {
                Err(self.failure(&self.flows[peer.index], Status::PeerLost))
            }
            _ => self.take_failure(owner),
        }
    }
}
