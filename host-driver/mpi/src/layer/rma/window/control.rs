//! The words by which a window's ranks synchronize. Each rank has them in a shared window of their
//! own, and its peers change them with the NIC's atomics.

use std::cell::Cell;
use std::iter::once;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use ferrule_abi::{AtomicOp, Datatype, Descriptor, Flags, Opcode};
use ferrule_core::record::Sight;

use super::{Flavor, Target, Window};
use crate::layer::rma::error::Result;
use crate::layer::rma::progress;
use crate::nic::{Queue, Then};

/// Two fair locks: the tickets that have been drawn, and in the next word those given back.
pub const EPOCH_LOCK: usize = 0;
pub const ACCUMULATE_LOCK: usize = 8;
/// Access epochs that origins have completed here.
pub const COMPLETES: usize = 16;
/// The slots of the table of attachments that have ever been used.
pub const SLOTS: usize = 17;
/// How many more times this rank is to leave a [gate](crate::layer::rma::gate).
pub const COURTESY: usize = 18;
/// For each round of a barrier, the signals that have come.
const ROUNDS: usize = 24;
/// It has a cache line to itself.
pub const GATE: usize = ROUNDS + 32;
const LISTS: usize = GATE + 8;

pub const TABLE_SLOTS: usize = 16_384;
/// A slot has an address, a length, a key, and their digest.
const TABLE_WORDS: usize = 4 * TABLE_SLOTS;

/// These have a word for each rank.
#[derive(Clone, Copy)]
pub enum List {
    /// The exposure epochs that it has opened to this rank.
    Posts,
    /// Whether it has read this rank's attachments since one was last detached.
    Readers,
    /// Whether it has detached memory since this rank read its attachments.
    Stale,
    /// The table of attachments follows the lists.
    Table,
}

/// Tickets count writers in the lower half, whose carry every later ticket waits for anyway.
pub const WRITER: u64 = 1;
pub const READER: u64 = 1 << 32;

/// Polls between two looks at the health of a peer that is waited for.
const POLLS_PER_CHECK: u32 = 1024;
/// The longest time between two looks at a lock.
const LONGEST_REST: Duration = Duration::from_millis(2);

pub fn bytes(flavor: Flavor, ranks: usize) -> usize {
    let table = List::Table as usize * ranks + TABLE_WORDS;
    8 * (LISTS + if flavor == Flavor::Dynamic { table } else { ranks })
}

impl Window {
    pub fn listed(&self, list: List, index: usize) -> usize {
        LISTS + list as usize * self.targets.len() + index
    }

    /// One of this rank's.
    pub fn word(&self, word: usize) -> &AtomicU64 {
        assert!(8 * word < bytes(self.flavor, self.targets.len()));
        // SAFETY: it is an aligned word of the control window, which has only atomic accesses.
        unsafe {
            AtomicU64::from_ptr(with_exposed_provenance_mut(self.control.address() + 8 * word))
        }
    }

    pub fn atomic(target: &Target, word: usize, op: AtomicOp, arguments: [u64; 2]) -> Descriptor {
        Descriptor {
            opcode: Opcode::Atomic as u8,
            flags: Flags::INLINE,
            atomic_op: op as u8,
            datatype: Datatype::U64 as u8,
            key: target.control,
            offset: 8 * word as u64,
            length: 8,
            local: arguments,
            ..Descriptor::default()
        }
    }

    /// Adds to a word of `target`, after all that has been posted for that rank.
    pub fn signal(&self, queue: &mut Queue, target: &Target, word: usize, addend: u64) {
        let descriptor = Self::atomic(target, word, AtomicOp::Sum, [addend, 0]);
        // SAFETY: it has no local memory.
        unsafe { queue.post(target.peer, self.owner, descriptor, Then::Nothing) };
    }

    /// The same, but it starts at once.
    pub fn signal_now(&self, target: &Target, word: usize, addend: u64) {
        let descriptor = Self::atomic(target, word, AtomicOp::Sum, [addend, 0]);
        // SAFETY: it has no local memory.
        if unsafe { self.nic.visit(target.peer, &descriptor, &[]) }.is_none() {
            let mut queue = self.nic.lock();
            self.signal(&mut queue, target, word, addend);
            queue.poll();
        }
    }

    /// Applies atomics to words of `target`, in order, and returns their old values.
    #[inline]
    pub fn fetch<const N: usize>(
        &self,
        target: &Target,
        atomics: [(usize, AtomicOp, [u64; 2]); N],
    ) -> Result<[u64; N]> {
        self.fetch_with(target, atomics, None)
    }

    /// The same, in one round trip with what a `rider` posts behind them.
    #[inline]
    fn fetch_with<const N: usize>(
        &self,
        target: &Target,
        atomics: [(usize, AtomicOp, [u64; 2]); N],
        rider: Option<&dyn Fn()>,
    ) -> Result<[u64; N]> {
        let (old, mut queue) = ([const { Cell::new(0) }; N], None);
        for ((word, op, arguments), old) in atomics.into_iter().zip(&old) {
            let atomic = Self::atomic(target, word, op, arguments);
            let descriptor = Descriptor { opcode: Opcode::FetchAtomic as u8, ..atomic };
            // SAFETY: it has no local memory, and the flush outlasts the operation.
            unsafe {
                if let Some([value, _]) = self.nic.visit(target.peer, &descriptor, &[]) {
                    old.set(value);
                    continue;
                }
                let then = Then::Store(old.as_ptr().expose_provenance(), 8);
                let queue = queue.get_or_insert_with(|| self.nic.lock());
                queue.post(target.peer, self.owner, descriptor, then);
            }
        }
        if let Some(rider) = rider {
            drop(queue);
            rider();
            queue = Some(self.nic.lock());
        }
        queue.map(|queue| self.nic.flush(queue, self.owner, once(target.peer))).transpose()?;
        Ok(old.map(Cell::into_inner))
    }

    /// Waits until this rank's `word` is at least `least`, which needs each of `sources`.
    pub fn await_word(&self, word: usize, least: u64, sources: &[usize]) -> Result {
        let (offset, word, mut polls) = (8 * word as u64, self.word(word), 0_u32);
        let mut queue = self.nic.lock();
        queue.poll();
        Ok(self.nic.wait(queue, |queue| {
            polls = polls.wrapping_add(1);
            if word.load(Acquire) >= least {
                Sight::note(|| Some(Sight::Writes(self.control.key(), offset, least)));
                return Some(Ok(()));
            }
            let checked = sources.iter().filter(|_| polls.is_multiple_of(POLLS_PER_CHECK));
            let mut peers = checked.map(|&rank| self.targets[rank].peer);
            peers.try_for_each(|peer| queue.check_alive(peer, self.owner)).err().map(Err)
        })?)
    }

    /// Waits until every rank has called this for the `count`th time.
    pub fn barrier(&self, count: u64) -> Result {
        let ranks = self.targets.len();
        for round in 0..ranks.next_power_of_two().ilog2() as usize {
            let [to, from] = [self.rank + (1 << round), self.rank + ranks - (1 << round)];
            self.signal(&mut self.nic.lock(), &self.targets[to % ranks], ROUNDS + round, 1);
            self.await_word(ROUNDS + round, count, &[from % ranks])?;
        }
        Ok(())
    }

    /// Takes a lock of `target` as a `WRITER` or a `READER`, in the order of asking. What `read`
    /// last posts is complete on return, and has come after the lock.
    pub fn acquire(
        &self,
        target: &Target,
        lock: usize,
        role: u64,
        read: Option<&dyn Fn()>,
    ) -> Result {
        let look = (lock + 1, AtomicOp::Read, [0; 2]);
        let [ticket, mut returned] =
            self.fetch_with(target, [(lock, AtomicOp::Sum, [role, 0]), look], read)?;
        let awaited = if role == WRITER { u64::MAX } else { READER - 1 };
        let (mut polls, mut round_trip) = (0, Duration::ZERO);
        while (ticket ^ returned) & awaited != 0 {
            // Each writer before the last needs a round trip, and looks would only keep it waiting.
            let writers = (ticket as u32).wrapping_sub(returned as u32);
            let rest = LONGEST_REST.min(round_trip.saturating_mul(writers.saturating_sub(1)));
            let start = Instant::now();
            let looked = loop {
                self.pause_for_holder(&mut polls)?;
                let now = Instant::now();
                if now - start >= rest {
                    break now;
                }
            };
            [returned] = self.fetch_with(target, [look], read)?;
            round_trip = looked.elapsed();
        }
        Sight::note(|| Some(Sight::RemoteValue(target.control, 8 * look.0 as u64)));
        Ok(())
    }

    /// Between two looks at something that any rank may hold. Fails if one has crashed.
    pub fn pause_for_holder(&self, polls: &mut u32) -> Result {
        *polls = polls.wrapping_add(1);
        progress::pause(*polls, false);
        if polls.is_multiple_of(POLLS_PER_CHECK) {
            let mut queue = self.nic.lock();
            self.targets.iter().try_for_each(|it| queue.check_alive(it.peer, self.owner))?;
        }
        self.nic.serve();
        Ok(())
    }

    /// Gives it back, after all that has been posted for that rank.
    pub fn release(&self, queue: &mut Queue, target: &Target, lock: usize, role: u64) {
        self.signal(queue, target, lock + 1, role);
    }
}
