//! An endpoint that threads take turns at, with the operations that it has gathered.

mod turn;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::time::Duration;

use ferrule::Result;
use ferrule_abi::{Descriptor, Flags, Opcode, Policy};
use ferrule_core::gather::Streak;
use ferrule_core::{Backend, Endpoint, Hosted, Port, Record, Shape, Space};
use spin::mutex::SpinMutex;

pub use self::turn::Turn;
use crate::batch::Batch;
use crate::{Call, Pe, die, ending, sleepers};

/// A nap takes this share of the wait so far, up to a limit. A plain put wakes nobody.
const NAP: (u32, Duration) = (16, Duration::from_millis(10));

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

#[cold]
pub fn lose(call: Call, pe: Pe) -> ! {
    ending::await_notice();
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
                None if ending::is_ending() => ending::end_job(1),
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
    pub fn try_release(&self, call: Call) -> bool {
        let holds = self.holds();
        if let Some(state) = holds.then(|| self.state.try_lock()).flatten() {
            self.streak.end();
            let mut turn = Turn { channel: self, state, call };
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
