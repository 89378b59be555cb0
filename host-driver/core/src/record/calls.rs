//! The times at which a thread is not computing, and the waits that no completion shows.
//!
//! Each library has its own copy of the core and so its own trace. Only the clock relates them.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use ferrule_abi::Key;
use ferrule_trace::{Act, Step};

use super::process::{has_started, is_on, now_ns, with_trace};
use super::{sites, streak};
use crate::Rank;

static MAY_RECORD: AtomicBool = AtomicBool::new(true);
static RANK: LazyLock<Rank> = LazyLock::new(|| crate::process::launcher::rank().unwrap_or(0));
static THREADS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static THREAD: u32 = THREADS.fetch_add(1, Relaxed);
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// False once [`Call::enter`] has found that the process does not record.
#[inline(always)]
pub fn may_record() -> bool {
    MAY_RECORD.load(Relaxed)
}

/// A step of this thread, now.
pub(super) fn step(act: Act, rank: Rank) -> Step {
    step_at(act, rank, now_ns())
}

pub(super) fn step_at(act: Act, rank: Rank, time_ns: u64) -> Step {
    Step { time_ns, ..Step::new(act, rank as u16, THREAD.with(|it| *it)) }
}

pub(super) fn is_inside() -> bool {
    IS_INSIDE.get()
}

/// A call of the program's, which ends as this is dropped.
pub struct Call {
    /// What it has moved: bytes, or for OpenSHMEM elements.
    pub size: u64,
    /// Where that data is.
    pub address: usize,
    /// The rank that it has named.
    pub peer: Option<Rank>,
    pub(super) entry: Step,
}

impl Call {
    /// For a call that has failed [`continues_streak`](super::continues_streak) with these.
    #[inline(never)]
    pub fn may_begin_streak(&self, name: &'static str, marker: &streak::Marker) {
        streak::may_begin(&self.entry, name, marker);
    }

    /// None inside another call, or if the process does not record.
    #[inline(never)]
    pub fn enter(name: &str) -> Option<Self> {
        if !is_on() {
            MAY_RECORD.store(false, Relaxed);
            return None;
        }
        let mut entry = (!is_inside()).then(|| step(Act::Entered, *RANK))?;
        entry.key = u64::from(sites::current(Some(name))?) + 1;
        Some(Self::begin(entry))
    }

    /// A wait in the driver, unless it is part of a call.
    #[inline(never)]
    pub(crate) fn nameless(rank: Rank) -> Option<Box<Self>> {
        (!is_inside()).then(|| Box::new(Self::begin(step(Act::Entered, rank))))
    }

    /// Work of the library's own that no call covers, such as finding the function for one.
    pub fn overhead() -> Option<Box<Self>> {
        has_started().then(|| Self::nameless(*RANK))?
    }

    fn begin(entry: Step) -> Self {
        with_trace(|trace| {
            streak::take(&entry).map_or(Ok(()), |repeats| trace.step(repeats))?;
            trace.step(entry)
        });
        IS_INSIDE.set(true);
        Self { size: 0, address: 0, peer: None, entry }
    }
}

impl Drop for Call {
    #[inline(never)]
    fn drop(&mut self) {
        IS_INSIDE.set(false);
        let (length, offset) = (self.size, self.address as u64);
        let peer = self.peer.map_or(0, |peer| peer.saturating_add(1));
        let step = Step { act: Act::Left, key: 0, length, offset, peer, ..self.entry };
        with_trace(|trace| trace.step(Step { time_ns: now_ns(), ..step }));
    }
}

/// What the program has waited for, or looked for and found.
#[derive(Clone, Copy)]
pub enum Sight {
    /// The end of all its puts, gets and atomics.
    Completion,
    /// The end of those that use its own memory.
    LocalCompletion,
    /// So many notifications of a window with an id, in all.
    Notifications(Key, u16, u64),
    /// So many writes in all to the word at an offset of its own window.
    Writes(Key, u64, u64),
    /// The present value of so many bytes at an offset of its own window.
    Value(Key, u64, usize),
    /// The same of a word of any rank's.
    RemoteValue(Key, u64),
}

impl Sight {
    /// Records the one that `sight` gives, for the rank that the launcher made this process.
    #[inline(always)]
    pub fn note(sight: impl FnOnce() -> Option<Self>) {
        if has_started() {
            sight().into_iter().for_each(|it| it.write(*RANK));
        }
    }

    /// Records it for `rank`.
    #[inline(always)]
    pub fn note_for(self, rank: impl FnOnce() -> Rank) {
        if has_started() {
            self.write(rank());
        }
    }

    #[cold]
    #[inline(never)]
    fn write(self, rank: Rank) {
        let (act, Key(key), offset, length, detail) = match self {
            Self::Completion => (Act::Settled, Key::NONE, 0, 0, 0),
            Self::LocalCompletion => (Act::Settled, Key::NONE, 0, 0, 1),
            Self::Notifications(key, id, count) => (Act::Notified, key, 0, count, id.into()),
            Self::Writes(_, _, 0) => return,
            Self::Writes(key, offset, writes) => (Act::Saw, key, offset, 8, writes),
            Self::Value(key, offset, length) => (Act::Saw, key, offset, length as u64, 0),
            Self::RemoteValue(key, offset) => (Act::Saw, key, offset, 8, 0),
        };
        let peer = matches!(self, Self::RemoteValue(..)).into();
        with_trace(|trace| {
            trace.step(Step { peer, key, offset, length, detail, ..step(act, rank) })
        });
    }
}
