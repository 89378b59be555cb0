//! What the worker of a shared queue needs of its endpoint. Nothing here waits.
//!
//! A worker signals all that it posts and makes no blocking call, so no entry is ever set aside.

use std::time::Duration;

use ferrule_abi::Completion as Entry;
use ferrule_core::{Loss, Senders};

use super::Queue;
use crate::Result;

impl Queue {
    #[inline(always)]
    pub(crate) fn has_vacancy(&mut self) -> bool {
        self.core.vacancy().is_some()
    }

    #[inline(always)]
    pub(crate) fn has_unrung(&self) -> bool {
        self.core.unrung() != 0
    }

    /// It must go to [`completion`](Self::completion).
    #[inline(always)]
    pub(crate) fn next_entry(&mut self) -> Option<Entry> {
        self.core.pop()
    }

    /// Changes with every completion, notification and departure.
    #[inline]
    pub(crate) fn events(&self) -> u32 {
        self.core.events()
    }

    pub(crate) fn interrupt_after(&mut self, events: u32) {
        self.core.interrupt_after(events);
    }

    /// Fails as a wait would by now, or says when to ask again. `is_open_ended` says whether some
    /// wait depends on whichever rank, and `lost` is kept from call to call.
    #[inline]
    pub(crate) fn look_out(
        &mut self,
        is_open_ended: bool,
        lost: &mut Option<Loss>,
    ) -> Result<Option<Duration>> {
        self.core.look_out(if is_open_ended { Senders::Anyone } else { Senders::None }, lost)
    }
}
