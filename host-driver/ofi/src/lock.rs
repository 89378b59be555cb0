//! Thread safety: every call on a domain's objects goes through [`Lock::with`].

use std::cell::UnsafeCell;
use std::sync::{Mutex, PoisonError};

/// A value that one thread uses at a time, by taking turns or by the program's promise.
pub struct Lock<T> {
    turns: Option<Mutex<()>>,
    value: UnsafeCell<T>,
}

// SAFETY: `with` gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// # Safety
    /// Unless it `is_shared`, no two calls of `with` overlap.
    pub unsafe fn new(value: T, is_shared: bool) -> Self {
        Self { turns: is_shared.then(Mutex::default), value: value.into() }
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        match &self.turns {
            Some(turns) => self.take_turn(turns, work),
            // SAFETY: the promise made to `new`.
            None => work(unsafe { &mut *self.value.get() }),
        }
    }

    /// Apart, so that a call which takes no lock saves no registers for one.
    #[inline(never)]
    fn take_turn<R>(&self, turns: &Mutex<()>, work: impl FnOnce(&mut T) -> R) -> R {
        let _turn = turns.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: every other call waits for the lock.
        work(unsafe { &mut *self.value.get() })
    }
}
