//! The callers of one endpoint, behind its lock: who polls for all, who sleeps, and who is due.

use std::{ops::DerefMut, panic::AssertUnwindSafe, panic::catch_unwind, task::Waker};

/// Callers who make fewer passes than this in a tick leave the endpoint to the standby thread.
const PASSES_PER_TICK: u64 = 8;

#[derive(Default)]
pub struct Callers {
    /// By key: a sleeper's waker, and its place in `followers` if it is there.
    sleepers: Vec<(Option<Waker>, usize)>,
    /// The caller that polls for all, and the sleepers that may be woken to succeed it.
    pub carrier: Option<usize>,
    followers: Vec<u32>,
    pub passes: u64,
    /// Unless the standby thread comes again within a tick.
    standby: Option<Waker>,
    due: Vec<Waker>,
}

impl Callers {
    /// Has `waker` woken by `wake`, or to succeed the carrier.
    #[inline(always)]
    pub fn follow(&mut self, key: usize, waker: Waker) {
        (key >= self.sleepers.len()).then(|| self.sleepers.resize(key + 1, (None, 0)));
        self.sleepers[key] = (Some(waker), self.followers.len());
        self.followers.push(key as u32);
    }

    /// Undoes that. Dropping the waker may drop its task, so that must wait for the lock's end.
    #[inline(always)]
    pub fn deafen(&mut self, key: usize) -> Option<Waker> {
        let (waker, place) = self.sleepers.get_mut(key)?;
        let (waker, place) = (waker.take()?, *place);
        if self.followers.get(place) == Some(&(key as u32)) {
            self.sleepers[self.followers[self.followers.len() - 1] as usize].1 = place;
            self.followers.swap_remove(place);
        }
        Some(waker)
    }

    #[inline(always)]
    pub fn wake(&mut self, key: usize) {
        self.deafen(key).into_iter().for_each(|waker| self.due.push(waker));
    }

    /// Whether this caller is the carrier, which it becomes if there is none.
    #[inline(always)]
    pub fn carries(&mut self, key: usize) -> bool {
        *self.carrier.get_or_insert(key) == key
    }

    /// For a caller that no longer waits. Returns whether it was the carrier, and has no successor.
    #[inline(always)]
    pub fn leave(&mut self, key: usize) -> bool {
        self.carrier == Some(key) && {
            self.carrier = self.followers.last().map(|&key| key as usize);
            self.carrier.inspect(|&successor| self.wake(successor)).is_none()
        }
    }

    /// Like `follow`, after polling in vain. A carrier leaves all to the standby thread.
    pub fn rest(&mut self, key: usize, waker: Waker) {
        self.follow(key, waker);
        self.followers.pop();
        if self.carries(key) {
            (self.carrier, self.passes, self.followers) = Default::default();
            self.rouse();
        }
    }

    /// Must follow any change that the standby thread may have to act on.
    #[inline(always)]
    pub fn rouse(&mut self) {
        self.standby.take().into_iter().for_each(|standby| self.due.push(standby));
    }

    /// Whether the standby thread may sleep until `bell` is woken, instead of for a tick.
    pub fn doze(&mut self, bell: &Waker) -> bool {
        let is_neglected = self.passes < PASSES_PER_TICK;
        self.standby = is_neglected.then(|| bell.clone());
        if is_neglected {
            self.carrier = None
        } else {
            self.passes = 0
        };
        is_neglected
    }
}

/// Runs `work`, gives the lock up, and then wakes whom that made due.
#[inline(always)]
pub fn turn<W: AsMut<Callers>, R>(
    mut worker: impl DerefMut<Target = W>,
    work: impl FnOnce(&mut W) -> R,
) -> R {
    let (result, due) = (work(&mut worker), &mut worker.as_mut().due);
    if !due.is_empty() {
        let due = due.split_off(0);
        drop(worker);
        // One executor's panic must not cost the others their wake-up.
        due.into_iter().for_each(|waker| _ = catch_unwind(AssertUnwindSafe(|| waker.wake())));
    }
    result
}
