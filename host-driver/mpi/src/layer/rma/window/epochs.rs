//! Fences, locks, posts and flushes, and which targets they let a rank access.

use std::ffi::c_int;
use std::iter::once;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence};

use ferrule_core::record::Sight;

use super::control::{COMPLETES, EPOCH_LOCK, List, READER, WRITER};
use super::{Target, Window};
use crate::layer::abi::Handle;
use crate::layer::pmpi;
use crate::layer::rma::error::Result;
use crate::layer::rma::progress;
use crate::nic::Peer;

/// Why a rank may access a target, if it may. From `UNCHECKED` on, it has a lock there.
pub type Permit = AtomicU8;
const NONE: u8 = 0;
/// An access epoch has started, and the target's post is yet to be seen, or has been.
const STARTED: u8 = 1;
const POSTED: u8 = 2;
const UNCHECKED: u8 = 3;
const READING: u8 = 4;
const WRITING: u8 = 5;

/// After a fence that may open an epoch, and after an operation has shown that it did.
const FENCED: u8 = 1;
const IN_FENCE: u8 = 2;

#[derive(Default)]
pub struct Epochs {
    fence: AtomicU8,
    barriers: AtomicU64,
    /// The locks that this rank has, or one after `MPI_Win_start`.
    open: AtomicUsize,
    /// Whether an operation has been admitted since the last memory barrier.
    has_accessed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_all: bool,
    /// The ranks of an access epoch and of an exposure epoch.
    started: Option<Vec<usize>>,
    posted: Option<Vec<usize>>,
    /// What the word `COMPLETES` is once the last exposure epoch is over.
    completes: u64,
}

impl Window {
    /// Checks that an operation on `target` may start, or waits until it may.
    #[inline]
    pub fn admit(&self, target: &Target) -> Result {
        if !self.epochs.has_accessed.load(Relaxed) {
            self.epochs.has_accessed.store(true, Relaxed);
        }
        match target.permit.load(Relaxed) {
            NONE => {
                let Epochs { fence, open, .. } = &self.epochs;
                require!(
                    fence.load(Relaxed) != NONE && open.load(Relaxed) == 0,
                    Synchronization,
                    "no epoch is open on rank {}; fence, start or lock first",
                    target.rank
                );
                fence.store(IN_FENCE, Relaxed);
            }
            STARTED => {
                let word = self.listed(List::Posts, target.rank);
                self.await_word(word, target.posts.load(Relaxed), &[target.rank])?;
                target.permit.store(POSTED, Relaxed);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_assertion(&self, assertion: c_int) -> Result {
        let is_known = assertion & !self.dialect.assertions == 0;
        require!(is_known, Assert, "{assertion} is no assertion; combine the MPI_MODE_ constants");
        Ok(())
    }

    /// Checks that an epoch may open, which `is_free` of the others.
    fn check_opening(&self, assertion: c_int, is_free: bool) -> Result {
        self.check_assertion(assertion)?;
        let is_free = is_free && self.epochs.fence.load(Relaxed) != IN_FENCE;
        require!(is_free, Synchronization, "another epoch is still open; end that first");
        Ok(())
    }

    /// The last fence has opened no epoch after all.
    fn leave_fence(&self) {
        self.epochs.fence.store(NONE, Relaxed);
    }

    pub fn has_open_epoch(&self) -> bool {
        self.epochs.open.load(Relaxed) != 0 || self.epochs.state.lock().unwrap().posted.is_some()
    }

    fn flush_everyone(&self) -> Result {
        let peers = self.targets.iter().map(|it| it.peer);
        if peers.clone().inspect(|it| it.streak.end()).all(Peer::is_settled) {
            return Ok(());
        }
        Ok(self.nic.flush(self.nic.lock(), self.owner, peers)?)
    }

    /// Completes every rank's operations. Collective, even after a failure.
    pub fn settle(&self) -> Result {
        self.leave_gates(self.targets.iter(), true);
        let flushed = self.flush_everyone().and(self.synchronize());
        let count = self.epochs.barriers.fetch_add(1, Relaxed) + 1;
        flushed.and(self.barrier(count)).and(self.synchronize())
    }

    pub fn fence(&self, assertion: c_int) -> Result {
        self.check_assertion(assertion)?;
        require!(
            !self.has_open_epoch(),
            Synchronization,
            "an epoch is open; end it before a fence"
        );
        let is_last = assertion & self.dialect.no_succeed != 0;
        self.epochs.fence.store(if is_last { NONE } else { FENCED }, Relaxed);
        self.settle()
    }

    /// The window's ranks of those in `group`.
    unsafe fn ranks_of(&self, group: Handle) -> Result<Vec<usize>> {
        require!(
            self.dialect.is_some(group, self.dialect.no_group),
            Group,
            "the group is null; give one"
        );
        let mut size = 0;
        // SAFETY: the caller passes a group, and both lists are as long as that.
        let ranks = unsafe {
            pmpi::Group_size(group, &mut size)?;
            let (all, mut ranks): (Vec<_>, _) = ((0..size).collect(), vec![0; size as usize]);
            pmpi::Group_translate_ranks(group, size, all.as_ptr(), self.group, ranks.as_mut_ptr())?;
            ranks
        };
        let is_inside = ranks.iter().all(|&rank| rank >= 0);
        require!(
            is_inside,
            Group,
            "the group has a rank that the window lacks; use a part of its own"
        );
        Ok(ranks.into_iter().map(|rank| rank as usize).collect())
    }

    pub unsafe fn post(&self, group: Handle, assertion: c_int) -> Result {
        // SAFETY: the call's contract.
        let origins = unsafe { self.ranks_of(group) }?;
        let mut state = self.epochs.state.lock().unwrap();
        self.check_opening(assertion, state.posted.is_none())?;
        self.synchronize()?;
        let (mut queue, word) = (self.nic.lock(), self.listed(List::Posts, self.rank));
        origins.iter().for_each(|&rank| self.signal(&mut queue, &self.targets[rank], word, 1));
        queue.poll();
        state.completes += origins.len() as u64;
        state.posted = Some(origins);
        Ok(())
    }

    pub unsafe fn start(&self, group: Handle, assertion: c_int) -> Result {
        // SAFETY: the call's contract.
        let targets = unsafe { self.ranks_of(group) }?;
        let mut state = self.epochs.state.lock().unwrap();
        self.check_opening(assertion, self.epochs.open.load(Relaxed) == 0)?;
        for target in targets.iter().map(|&rank| &self.targets[rank]) {
            target.posts.fetch_add(1, Relaxed);
            target.permit.store(STARTED, Relaxed);
        }
        self.epochs.open.store(1, Relaxed);
        self.leave_fence();
        state.started = Some(targets);
        Ok(())
    }

    pub fn complete(&self) -> Result {
        let started = self.epochs.state.lock().unwrap().started.take();
        require!(started.is_some(), Synchronization, "no access epoch is open; call MPI_Win_start");
        let targets = started.iter().flatten().map(|&rank| &self.targets[rank]);
        let mut outcome = Ok(());
        self.leave_gates(targets.clone(), true);
        for target in targets.clone() {
            // Before its post, the signal would count for an earlier epoch of other origins.
            outcome = outcome.and(self.admit(target));
            target.permit.store(NONE, Relaxed);
            let mut queue = self.nic.lock();
            self.signal(&mut queue, target, COMPLETES, 1);
            queue.poll();
        }
        self.epochs.open.store(0, Relaxed);
        outcome.and(self.take_back(targets))
    }

    /// Ends the exposure epoch, or if it may not `wait` says whether that could be done.
    pub fn end_exposure(&self, waits: bool) -> Result<bool> {
        let state = self.epochs.state.lock().unwrap();
        let (origins, completes) = (state.posted.clone(), state.completes);
        drop(state);
        require!(
            origins.is_some(),
            Synchronization,
            "no exposure epoch is open; call MPI_Win_post"
        );
        if !waits {
            self.nic.serve();
            if self.word(COMPLETES).load(Acquire) < completes {
                progress::pause(progress::count_poll(), self.nic.was_busy());
                return Ok(false);
            }
        }
        let outcome = self.await_word(COMPLETES, completes, &origins.unwrap_or_default());
        self.epochs.state.lock().unwrap().posted = None;
        outcome.and(self.synchronize()).map(|()| true)
    }

    pub fn test(&self, flag: Option<&mut c_int>) -> Result {
        let Some(flag) = flag else { refuse!(Argument, "the flag is null; give room for one") };
        self.end_exposure(false).map(|is_over| *flag = is_over.into())
    }

    fn take_lock(&self, target: &Target, permit: u8, assertion: c_int) -> Result {
        let permit = if assertion & self.dialect.no_check != 0 { UNCHECKED } else { permit };
        if let Some(role) = role(permit) {
            self.acquire(target, EPOCH_LOCK, role, None)?;
        }
        target.permit.store(permit, Relaxed);
        self.epochs.open.fetch_add(1, Relaxed);
        self.leave_fence();
        if target.rank == self.rank { self.synchronize() } else { Ok(()) }
    }

    fn give_back<'a>(&self, targets: impl Iterator<Item = &'a Target> + Clone) -> Result {
        let own = targets.clone().find(|it| it.rank == self.rank);
        let synchronized = own.map_or(Ok(()), |_| self.synchronize());
        self.leave_gates(targets.clone(), true);
        // With nothing else to wait for, nobody needs the answer to a release.
        let is_settled = targets.clone().all(|it| it.peer.is_settled());
        let mut queue = self.nic.lock();
        for target in targets.clone() {
            target.peer.streak.end();
            if let Some(role) = role(target.permit.swap(NONE, Relaxed)) {
                self.release(&mut queue, target, EPOCH_LOCK, role);
            }
            self.epochs.open.fetch_sub(1, Relaxed);
        }
        if is_settled {
            queue.poll();
            drop(queue);
        } else {
            self.nic.flush(queue, self.owner, targets.map(|it| it.peer))?;
        }
        self.order_accesses();
        progress::note_poll();
        synchronized
    }

    pub fn lock(&self, kind: c_int, rank: c_int, assertion: c_int) -> Result {
        let is_exclusive = kind == self.dialect.exclusive;
        let is_known = is_exclusive || kind == self.dialect.shared;
        require!(
            is_known,
            LockType,
            "{kind} is no kind of lock; use MPI_LOCK_SHARED or _EXCLUSIVE"
        );
        let Some(target) = self.target(rank)? else { return Ok(()) };
        let is_started = self.epochs.state.lock().unwrap().started.is_some();
        self.check_opening(assertion, !is_started && target.permit.load(Relaxed) == NONE)?;
        self.take_lock(target, if is_exclusive { WRITING } else { READING }, assertion)
    }

    pub fn unlock(&self, rank: c_int) -> Result {
        let Some(target) = self.locked(rank)? else { return Ok(()) };
        let has_all = self.epochs.state.lock().unwrap().has_all;
        require!(
            !has_all,
            Synchronization,
            "all ranks were locked at once; use MPI_Win_unlock_all"
        );
        self.give_back(once(target))
    }

    /// In the order of their ranks, so that two such calls never wait for each other.
    pub fn lock_all(&self, assertion: c_int) -> Result {
        self.check_opening(assertion, self.epochs.open.load(Relaxed) == 0)?;
        self.targets.iter().try_for_each(|target| self.take_lock(target, READING, assertion))?;
        self.epochs.state.lock().unwrap().has_all = true;
        Ok(())
    }

    pub fn unlock_all(&self) -> Result {
        let had_all = std::mem::take(&mut self.epochs.state.lock().unwrap().has_all);
        require!(had_all, Synchronization, "the ranks are not all locked; call MPI_Win_lock_all");
        self.give_back(self.targets.iter())
    }

    #[inline]
    fn locked(&self, rank: c_int) -> Result<Option<&Target>> {
        let target = self.target(rank)?;
        let is_locked = target.is_none_or(|it| it.permit.load(Relaxed) >= UNCHECKED);
        require!(is_locked, Synchronization, "rank {rank} is not locked; lock it first");
        Ok(target)
    }

    /// Waits until no operation on `targets` uses the program's memory.
    pub fn take_back<'a>(&self, targets: impl Iterator<Item = &'a Target>) -> Result {
        for peer in targets.map(|it| it.peer).filter(|it| !it.is_settled()) {
            let mut queue = self.nic.lock();
            let end = queue.borrowing(peer);
            if !queue.has_reached(peer, end) {
                queue.end_burst(peer);
            }
            self.nic
                .wait(queue, |it| it.has_reached(peer, end).then(|| it.take_failure(self.owner)))?;
            Sight::note(|| Some(Sight::LocalCompletion));
        }
        Ok(())
    }

    /// A direct store must be visible before any later load. A barrier covers only its own thread.
    #[inline]
    fn order_accesses(&self) {
        if self.epochs.has_accessed.load(Relaxed) {
            fence(SeqCst);
            if !self.is_threaded {
                self.epochs.has_accessed.store(false, Relaxed);
            }
        }
    }

    #[inline]
    pub fn flush(&self, rank: c_int, is_local: bool) -> Result {
        let Some(target) = self.locked(rank)? else { return Ok(()) };
        self.leave_gates(once(target), false);
        match is_local {
            _ if target.peer.is_settled() => {}
            true => self.take_back(once(target))?,
            false => self.nic.flush(self.nic.lock(), self.owner, once(target.peer))?,
        }
        if !is_local {
            target.peer.streak.end();
            self.order_accesses();
        }
        progress::note_poll();
        Ok(())
    }

    pub fn flush_all(&self, is_local: bool) -> Result {
        let is_locked = self.targets.iter().any(|it| it.permit.load(Relaxed) >= UNCHECKED);
        require!(is_locked, Synchronization, "no rank is locked; lock one first");
        self.leave_gates(self.targets.iter(), false);
        if is_local {
            self.take_back(self.targets.iter())?;
        } else {
            self.flush_everyone()?;
            self.order_accesses();
        }
        progress::note_poll();
        Ok(())
    }

    pub fn sync(&self) -> Result {
        self.nic.serve();
        progress::note_poll();
        self.synchronize()
    }
}

fn role(permit: u8) -> Option<u64> {
    match permit {
        READING => Some(READER),
        WRITING => Some(WRITER),
        _ => None,
    }
}
