//! From entries of the completion ring to completions.
//!
//! Entries for the program stay as they are until it asks for them, so that a completion is built in
//! one place, and its fields can stay in registers.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{Completion as Entry, Flags, Status};

use super::held::Held;
use super::{Completion, Queue, token};
use crate::element::pack;
use crate::memory::Holder;

/// Whether the program asked for this entry, as opposed to getting it because of a failure.
#[inline(always)]
pub(super) fn is_signalled(entry: &Entry) -> bool {
    entry.seal.flags.contains(Flags::SIGNAL) && entry.token & token::SILENT == 0
}

impl Queue {
    /// Empties the completion ring, whose being full would stop the NIC's work on this queue.
    #[inline(always)]
    pub(super) fn set_completions_aside(&mut self) {
        while let Some(entry) = self.core.pop() {
            self.set_aside(entry);
        }
    }

    #[inline(never)]
    pub(super) fn set_aside(&mut self, entry: Entry) {
        // Whoever waits for lent bytes sets every entry aside.
        if let Some(Held::LentMessage(pin)) = self.core.table.get_mut(token::place(entry.token)) {
            pin.messages.fetch_sub(1, Relaxed);
        }
        if entry.token & token::AWAITED != 0 {
            let completion = self.completion(entry);
            // An earlier call may have given up before its answer came.
            if entry.id == self.last_call {
                self.answered = Some(completion);
            }
        } else if is_signalled(&entry) || entry.seal.status != Status::Success as u8 {
            self.ready.push_back(entry);
        } else {
            drop(self.completion(entry));
        }
    }

    /// Whether `take_completion` has one.
    #[inline(always)]
    pub(super) fn has_completion(&mut self) -> bool {
        while self.ready.is_empty() {
            let Some(token) = self.core.next_token() else { return false };
            if token & (token::AWAITED | token::SILENT) == 0 {
                break;
            }
            self.set_next_aside();
        }
        true
    }

    #[inline(never)]
    fn set_next_aside(&mut self) {
        self.core.pop().into_iter().for_each(|entry| self.set_aside(entry));
    }

    /// The entry of the oldest completion, if there is one.
    #[inline(always)]
    pub(super) fn next_unhidden(&mut self) -> Option<Entry> {
        if !self.has_completion() {
            return None;
        }
        if self.ready.is_empty() { self.core.pop() } else { self.ready.pop_front() }
    }

    /// The oldest completion, once `has_completion` has said yes.
    #[inline(always)]
    pub(super) fn take_completion(&mut self) -> Completion {
        let Some(entry) = self.next_unhidden() else { unreachable!("a completion is waiting") };
        self.completion(entry)
    }

    /// Lets go of what the entry's operation held.
    #[inline(always)]
    pub(crate) fn completion(&mut self, entry: Entry) -> Completion {
        let Entry {
            id,
            token,
            peer: rank,
            length,
            value: [mut low, mut high],
            tag,
            immediate,
            seal,
        } = entry;
        let (mut memory, is_last) = (None, !seal.flags.contains(Flags::MULTI));
        if is_last {
            match self.core.table.remove(token::place(token)) {
                Some(Held::Buffer(buffer)) => memory = Some(Holder::Buffer(buffer)),
                Some(Held::Shared(region)) => drop(region),
                Some(Held::Lent(pin) | Held::LentMessage(pin)) => drop(pin),
                Some(Held::List(list)) => memory = Some(*list),
                Some(Held::Staged(buffer)) => self.core.staging.recycle(buffer),
                Some(Held::Arguments(buffer)) => {
                    [low, high] = pack(&buffer[..size_of_val(&entry.value)]);
                    self.core.staging.recycle(buffer);
                }
                None => {}
            }
        }
        if is_signalled(&entry) && is_last && token & token::AWAITED == 0 {
            self.expected = self.expected.saturating_sub(1);
            self.any_source_receives -= u64::from(token & token::ANY_SOURCE != 0);
        }
        let status = Status::decode(seal.status).unwrap_or(Status::BadDescriptor);
        Completion {
            id,
            length,
            value: (low, high),
            tag,
            immediate,
            rank,
            status,
            is_last,
            is_indexed: seal.flags.contains(Flags::INDEXED),
            is_unasked: false,
            memory,
        }
    }

    /// For a device that has failed: gives the program a completion for each operation that it left
    /// unfinished, and returns whether it now has one.
    #[cold]
    pub(super) fn fail_unfinished(&mut self) -> bool {
        self.core.lost_completions().into_iter().for_each(|entry| self.set_aside(entry));
        self.has_completion()
    }
}
