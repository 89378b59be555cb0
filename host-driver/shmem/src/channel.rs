//! An endpoint that threads take turns at, with the operations that it has gathered.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::time::Duration;

use ferrule::{Result, Status};
use ferrule_abi::{Descriptor, Flags, Opcode, Policy};
use ferrule_core::gather::{Streak, deliver};
use ferrule_core::{Backend, Endpoint, Hosted, Port, Record, Shape, Space, token};
use spin::mutex::{SpinMutex, SpinMutexGuard};
use zerocopy::IntoBytes;

use crate::batch::Batch;
use crate::{Call, Pe, die, sleepers, watcher};

/// A nap takes this share of the wait so far, up to a limit. A plain put wakes nobody.
const NAP: (u32, Duration) = (16, Duration::from_millis(10));
/// Emptied batches that are kept for their memory.
const SPARES: usize = 16;

/// For a call off the fast path. A plain copy is optimised away, and the original is then in memory
/// on the fast path too.
#[inline(always)]
pub fn copy(descriptor: &Descriptor) -> Descriptor {
    Descriptor { id: 0, ..*descriptor }
}

/// What a caller waits for. It stays where it is until it is over.
#[derive(Default)]
pub struct Ticket {
    unfinished: AtomicU32,
    value: AtomicU64,
}

/// What an operation's end needs.
pub enum Pending {
    /// Nothing: it works on the program's memory until a quiet.
    Lent,
    Copy(#[expect(dead_code, reason = "only dropped")] Box<[u8]>),
    /// Its value goes to this address.
    Sink(usize),
    Batch(Box<Batch>),
    /// A ticket's address, and the length that its completion must have.
    Awaited(usize, u64),
    /// Nothing, even if it fails: its PE may have woken by itself, and ended.
    Nudge,
}

impl Record for Pending {}

pub struct Channel {
    state: SpinMutex<State>,
    backend: Backend,
    context: ferrule_abi::ContextId,
    everything: u64,
    pub streak: Streak,
    holds: AtomicBool,
    /// Whether any PE, and each, has had an operation since the last quiet that may not be over.
    is_busy: AtomicBool,
    is_awaited: Box<[AtomicBool]>,
    pub contexts: AtomicU32,
}

struct State {
    endpoint: Endpoint<Pending>,
    batches: Vec<Option<Box<Batch>>>,
    #[expect(clippy::vec_box, reason = "they move into records")]
    spares: Vec<Box<Batch>>,
    /// The PEs that have a batch, and those that are awaited.
    holding: Vec<Pe>,
    awaited: Vec<Pe>,
    /// Changes with each operation that a quiet must wait for.
    serial: u64,
}

/// A channel during one thread's turn.
pub struct Turn<'a> {
    channel: &'a Channel,
    state: SpinMutexGuard<'a, State>,
    call: Call,
}

impl Turn<'_> {
    /// # Safety
    /// The memory that it names is its record's, or is the program's until a quiet or its ticket's end.
    unsafe fn post(&mut self, descriptor: Descriptor, record: Option<Pending>) {
        let mut round = 0;
        while self.state.endpoint.vacancy().is_none() {
            self.state.endpoint.ring();
            self.reap();
            self.channel.pause(self.call, round);
            round = round.saturating_add(1);
        }
        // SAFETY: the caller's promise.
        unsafe { self.state.endpoint.post(descriptor, record, false) };
    }

    /// Posts an operation that the next quiet waits for, after those that are gathered for its PE.
    ///
    /// # Safety
    /// As for `post`.
    pub unsafe fn start(&mut self, descriptor: Descriptor, record: Option<Pending>) {
        self.await_later(descriptor.peer);
        self.post_batch(descriptor.peer);
        // SAFETY: the caller's promise.
        unsafe { self.post(descriptor, record) };
    }

    /// Posts one that `ticket` waits for.
    ///
    /// # Safety
    /// As for `post`. The ticket goes to [`Channel::redeem`].
    pub unsafe fn start_awaited(&mut self, descriptor: Descriptor, ticket: &Ticket) {
        ticket.unfinished.fetch_add(1, Relaxed);
        let record = Pending::Awaited((&raw const *ticket).expose_provenance(), descriptor.length);
        // SAFETY: the caller's promise.
        unsafe { self.post(Descriptor { token: token::AWAITED, ..descriptor }, Some(record)) };
    }

    /// Posts an inline message that nothing waits for.
    pub fn send_inline(&mut self, descriptor: Descriptor) {
        // SAFETY: it names no memory.
        unsafe { self.post(Descriptor { flags: Flags::INLINE, ..descriptor }, None) };
    }

    pub fn ring(&mut self) {
        self.state.endpoint.ring();
        self.reap();
    }

    fn await_later(&mut self, pe: Pe) {
        self.state.serial += 1;
        if !self.channel.is_awaited[pe as usize].load(Relaxed) {
            self.channel.is_awaited[pe as usize].store(true, Relaxed);
            self.channel.is_busy.store(true, Relaxed);
            self.state.awaited.push(pe);
        }
    }

    fn begin_batch(&mut self, leader: &Descriptor, sink: usize) {
        let pe = leader.peer;
        self.await_later(pe);
        if self.post_batch(pe) {
            self.ring();
        }
        let state = &mut *self.state;
        if state.batches[pe as usize].is_none() {
            state.holding.push(pe);
        }
        let batch = state.batches[pe as usize]
            .get_or_insert_with(|| state.spares.pop().unwrap_or_default());
        batch.begin(leader);
        batch.push(leader, sink);
        if !self.channel.holds.load(Relaxed) {
            self.channel.holds.store(true, SeqCst);
            watcher::rouse();
        }
    }

    /// Returns whether `pe` had one. An empty one takes its place.
    fn post_batch(&mut self, pe: Pe) -> bool {
        let State { batches, spares, endpoint, serial, .. } = &mut *self.state;
        let Some(batch) = batches[pe as usize].as_mut().filter(|it| !it.is_empty()) else {
            return false;
        };
        *serial += 1;
        let (descriptor, record) = match batch.lone() {
            Some((lone, sink)) => (lone, (sink != 0).then_some(Pending::Sink(sink))),
            None => {
                let mut full = std::mem::replace(batch, spares.pop().unwrap_or_default());
                (full.descriptor(|address| endpoint.local(address)), Some(Pending::Batch(full)))
            }
        };
        batch.begin(&descriptor);
        // SAFETY: the record holds its entries.
        unsafe { self.post(descriptor, record) };
        true
    }

    /// Posts all that is gathered.
    fn release(&mut self) {
        while let Some(pe) = self.state.holding.pop() {
            self.post_batch(pe);
            let state = &mut *self.state;
            state
                .spares
                .extend(state.batches[pe as usize].take().filter(|_| state.spares.len() < SPARES));
        }
        self.channel.holds.store(false, Relaxed);
    }

    fn reap(&mut self) {
        let state = &mut *self.state;
        while let Some(completion) = state.endpoint.pop() {
            let (pe, length) = (completion.peer, completion.length);
            let record = state.endpoint.table.remove(token::place(completion.token));
            if let Some(Pending::Awaited(_, expected)) = record
                && completion.seal.opcode == Opcode::Receive as u8
                && (length != expected || completion.seal.status == Status::Truncated as u8)
                && [Status::Success, Status::Truncated]
                    .iter()
                    .any(|&it| it as u8 == completion.seal.status)
            {
                disagree(self.call, pe, length, expected);
            }
            match Status::decode(completion.seal.status).unwrap_or(Status::BadDescriptor) {
                Status::Success => {}
                _ if matches!(record, Some(Pending::Nudge)) => {}
                Status::PeerLost | Status::Unreachable => lose(self.call, pe),
                status => {
                    die(self.call, format_args!("an operation on PE {pe} has failed: {status}"))
                }
            }
            // SAFETY: the program keeps a sink until a quiet, and a caller its ticket until it is over.
            unsafe {
                match record {
                    Some(Pending::Sink(sink)) => {
                        deliver(&completion.value.as_bytes()[..length as usize], sink)
                    }
                    Some(Pending::Batch(batch)) => {
                        batch.scatter();
                        state.spares.extend((state.spares.len() < SPARES).then_some(batch));
                    }
                    Some(Pending::Awaited(ticket, _)) => {
                        let ticket = &*std::ptr::with_exposed_provenance::<Ticket>(ticket);
                        ticket.value.store(completion.value[0], Relaxed);
                        ticket.unfinished.fetch_sub(1, Release);
                    }
                    Some(Pending::Lent | Pending::Copy(_) | Pending::Nudge) | None => {}
                }
            }
        }
    }
}

#[cold]
pub fn lose(call: Call, pe: Pe) -> ! {
    watcher::await_notice();
    die(call, format_args!("PE {pe} has died, or ended without shmem_finalize; see its output"))
}

#[cold]
pub fn disagree(call: Call, pe: Pe, length: u64, expected: u64) -> ! {
    let cure = "all must make the same collective calls";
    die(call, format_args!("PE {pe} has sent {length} bytes for {expected}; {cure}"))
}

impl Channel {
    pub fn open(space: &Arc<Space>, port: Option<Port>) -> Result<&'static Self> {
        let shape = Shape { depth: 256, completion_depth: None, spin: None, port };
        let mut endpoint = Endpoint::over(space, shape, None)?;
        endpoint.note_early_reaping();
        let pes = space.domain.device.identity().peers as usize;
        Ok(Box::leak(Box::new(Self {
            backend: endpoint.backend().clone(),
            context: endpoint.context(),
            everything: endpoint.local(0)[0],
            streak: Streak::default(),
            holds: false.into(),
            is_busy: false.into(),
            is_awaited: std::iter::repeat_with(AtomicBool::default).take(pes).collect(),
            contexts: 0.into(),
            state: SpinMutex::new(State {
                endpoint,
                batches: std::iter::repeat_with(|| None).take(pes).collect(),
                spares: Vec::new(),
                holding: Vec::new(),
                awaited: Vec::new(),
                serial: 0,
            }),
        })))
    }

    #[inline(always)]
    pub fn turn(&self, call: Call) -> Turn<'_> {
        loop {
            match self.state.try_lock() {
                Some(state) => return Turn { channel: self, state, call },
                // An exit handler may have called, on the thread that has the turn.
                None if watcher::is_ending() => watcher::end_job(1),
                None => std::thread::yield_now(),
            }
        }
    }

    /// A window of new memory, or of the program's at `start`, whose one notification wakes this channel.
    pub fn host(&self, start: Option<NonNull<u8>>, length: usize) -> Result<Hosted> {
        let turn = self.turn(&"shmem_init");
        // SAFETY: the program's own memory is its globals, which last as long as the process.
        unsafe { turn.state.endpoint.host(start, length, Policy::Transient, 1) }
    }

    /// A descriptor's `local` for the program's memory.
    #[inline(always)]
    pub fn local(&self, address: usize) -> [u64; 2] {
        [self.everything, address as u64]
    }

    /// Whether a visit to `pe` might overtake an operation.
    #[inline(always)]
    pub fn awaits(&self, pe: Pe) -> bool {
        self.is_busy.load(Acquire) && self.is_awaited[pe as usize].load(Acquire)
    }

    /// Starts an operation that the next quiet waits for.
    ///
    /// # Safety
    /// As for [`Turn::start`].
    #[inline(never)]
    pub unsafe fn start(&self, call: Call, descriptor: Descriptor, record: Option<Pending>) {
        let mut turn = self.turn(call);
        // SAFETY: the caller's promise.
        unsafe { turn.start(descriptor, record) };
        turn.ring();
    }

    /// Waits for an operation, and returns its value.
    ///
    /// # Safety
    /// Its local memory is valid through the call.
    #[inline(never)]
    pub unsafe fn complete(&self, call: Call, descriptor: Descriptor) -> u64 {
        let (ticket, mut turn) = (Ticket::default(), self.turn(call));
        // SAFETY: the caller's promise.
        unsafe { turn.start_awaited(descriptor, &ticket) };
        self.redeem(turn, &ticket)
    }

    /// Wakes the owner of the window that `target` is aimed at.
    #[cold]
    pub fn nudge(&self, call: Call, target: Descriptor) {
        let (opcode, flags) = (Opcode::Put as u8, Flags::INLINE | Flags::NOTIFY);
        let mut turn = self.turn(call);
        // SAFETY: it names no memory.
        unsafe { turn.post(Descriptor { opcode, flags, ..target }, Some(Pending::Nudge)) };
        turn.ring();
    }

    pub fn now(&self) -> Duration {
        self.backend.now()
    }

    /// Holds an inline operation on one aligned element. Its result goes to `sink`, unless that is zero.
    #[inline(always)]
    pub fn gather(&self, call: Call, descriptor: &Descriptor, sink: usize) {
        if let Some(mut state) = self.state.try_lock()
            && let Some(batch) = &mut state.batches[descriptor.peer as usize]
            && batch.takes(descriptor)
        {
            return batch.push(descriptor, sink);
        }
        self.gather_slowly(call, copy(descriptor), sink);
    }

    #[inline(never)]
    fn gather_slowly(&self, call: Call, descriptor: Descriptor, sink: usize) {
        let mut turn = self.turn(call);
        match &mut turn.state.batches[descriptor.peer as usize] {
            Some(batch) if batch.takes(&descriptor) => batch.push(&descriptor, sink),
            _ => turn.begin_batch(&descriptor, sink),
        }
    }

    pub fn holds(&self) -> bool {
        self.holds.load(SeqCst)
    }

    /// Ends a streak, and starts what is gathered. The NIC keeps each PE's operations in order.
    #[inline(always)]
    pub fn fence(&self, call: Call) {
        self.streak.end();
        if self.holds() {
            self.release(call);
        }
    }

    #[inline(never)]
    fn release(&self, call: Call) {
        let mut turn = self.turn(call);
        turn.release();
        turn.ring();
    }

    /// The same for the watcher, unless the program is at it. Returns whether anything was held.
    pub fn try_release(&self) -> bool {
        let holds = self.holds();
        if let Some(state) = holds.then(|| self.state.try_lock()).flatten() {
            self.streak.end();
            let mut turn = Turn { channel: self, state, call: watcher::EARLIER };
            turn.release();
            turn.ring();
        }
        holds
    }

    /// Takes its completions, since a full queue of those would keep later operations from starting.
    /// Returns whether some have yet to.
    pub fn tend(&self, call: Call) -> bool {
        let state = self.is_busy.load(Relaxed).then(|| self.state.try_lock()).flatten();
        state.is_some_and(|state| {
            let mut turn = Turn { channel: self, state, call };
            turn.reap();
            !turn.state.endpoint.is_consumed()
        })
    }

    #[inline(always)]
    pub fn quiet(&self, call: Call) {
        self.fence(call);
        if self.is_busy.load(Acquire) {
            self.flush(call);
        }
        // Direct stores are visible before any later load.
        fence(SeqCst);
    }

    #[inline(never)]
    fn flush(&self, call: Call) {
        let (ticket, mut turn) = (Ticket::default(), self.turn(call));
        turn.release();
        let serial = turn.state.serial;
        // SAFETY: it names no memory.
        unsafe {
            turn.start_awaited(
                Descriptor { opcode: Opcode::FlushAll as u8, ..Descriptor::default() },
                &ticket,
            )
        };
        self.redeem(turn, &ticket);
        let state = &mut *self.turn(call).state;
        if state.serial == serial {
            state
                .awaited
                .drain(..)
                .for_each(|pe| self.is_awaited[pe as usize].store(false, Release));
            self.is_busy.store(false, Release);
        }
    }

    /// Starts what `turn` has posted, and waits for the ticket's operations. Returns the last one's value.
    pub fn redeem(&self, mut turn: Turn<'_>, ticket: &Ticket) -> u64 {
        turn.ring();
        let call = turn.call;
        drop(turn);
        self.wait(call, || ticket.unfinished.load(Acquire) == 0, || {});
        ticket.value.load(Relaxed)
    }

    /// Lets the NIC work, for a caller that has found nothing `round` times.
    pub fn pause(&self, call: Call, round: u32) {
        if self.backend.pause(round, None).is_err() {
            die(call, ferrule::Error::standstill(&*self.backend));
        }
    }

    /// Serves the NIC until `is_over`, and sleeps once that has been idle for a while.
    pub fn wait(
        &self,
        call: Call,
        mut is_over: impl FnMut() -> bool,
        mut before_nap: impl FnMut(),
    ) {
        let (mut round, mut idle_since) = (0_u32, None);
        while !is_over() {
            self.pause(call, round);
            round = round.saturating_add(1);
            let mut turn = self.state.try_lock().map(|state| Turn { channel: self, state, call });
            turn.iter_mut().for_each(Turn::reap);
            if round < 64 || (!round.is_multiple_of(64) && round != u32::MAX) {
                continue;
            }
            let now = self.backend.now();
            if self.backend.was_served() {
                (round, idle_since) = (1, None);
            }
            let idle = now - *idle_since.get_or_insert(now);
            if let Some(mut turn) = turn.filter(|_| idle >= self.backend.spin_time()) {
                let events = turn.state.endpoint.events();
                turn.state.endpoint.interrupt_after(events);
                turn.reap();
                drop(turn);
                before_nap();
                // A failure ends the next pause.
                let nap =
                    || self.backend.sleep(self.context, Some(now + (idle / NAP.0).min(NAP.1)));
                if sleepers::while_counted(|| (!is_over()).then(nap)).is_none() {
                    return;
                }
                round = u32::MAX;
            }
        }
    }
}
