//! How often each buffer has been sent from, in bounded space.
//!
//! What it forgets and evicts depends on the order of sends alone, never on addresses, so that a
//! model's run repeats.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pin::Span;
use super::{Pin, Timing};
use crate::limits::PINNED_BUFFERS;

/// Buffers that are counted at once, the pinned ones included.
const BUFFERS: usize = 1024;
const _: () = assert!(PINNED_BUFFERS < BUFFERS, "some buffer can always be forgotten");

/// All counts are halved after this many sends, so that a buffer's past does not keep it pinned.
const HALF_LIFE: u32 = 8192;

#[derive(Default)]
pub(super) struct Usage {
    pub sends: u32,
    /// Copies that count towards its registration.
    pub unpaid: u32,
    pub timing: Timing,
    pub samples: u8,
    pub is_unwatchable: bool,
    pub pin: Option<Arc<Pin>>,
    /// Whether it has been used again since its last turn to be forgotten.
    is_recent: bool,
}

#[derive(Default)]
pub(super) struct Table {
    usages: FxHashMap<Span, Usage>,
    /// Every buffer, in the order of their turns to be forgotten.
    turns: VecDeque<Span>,
    /// Oldest first.
    pinned: Vec<Span>,
    sends: u32,
}

impl Table {
    /// Counts a send, and returns the buffer's usage unless it is new.
    pub fn count(&mut self, span: Span) -> Option<&mut Usage> {
        self.sends = (self.sends + 1) % HALF_LIFE;
        if self.sends == 0 {
            self.usages.values_mut().for_each(|usage| usage.sends /= 2);
        }
        if self.turns.len() > BUFFERS {
            self.forget_one();
        }
        match self.usages.entry(span) {
            Entry::Occupied(entry) => {
                let usage = entry.into_mut();
                (usage.sends, usage.is_recent) = (usage.sends + 1, true);
                Some(usage)
            }
            Entry::Vacant(entry) => {
                entry.insert(Usage { sends: 1, ..Usage::default() });
                self.turns.push_back(span);
                None
            }
        }
    }

    fn forget_one(&mut self) {
        while let Some(span) = self.turns.pop_front() {
            let Entry::Occupied(mut entry) = self.usages.entry(span) else { continue };
            if !std::mem::take(&mut entry.get_mut().is_recent) && entry.get().pin.is_none() {
                entry.remove();
                return;
            }
            self.turns.push_back(span);
        }
    }

    pub fn usage(&mut self, span: Span) -> Option<&mut Usage> {
        self.usages.get_mut(&span)
    }

    pub fn pinned_bytes(&self) -> usize {
        self.pinned.iter().map(|span| span.1).sum()
    }

    pub fn pin(&mut self, span: Span, pin: Arc<Pin>) {
        if let Some(usage) = self.usage(span) {
            usage.pin = Some(pin);
            self.pinned.push(span);
        }
    }

    /// The buffer must then earn its pin anew.
    pub fn unpin(&mut self, span: Span) {
        self.pinned.retain(|&pinned| pinned != span);
        if let Some(usage) = self.usage(span) {
            *usage = Usage::default();
        }
    }

    fn unpin_all(&mut self, spans: Vec<Span>) -> u64 {
        spans.iter().for_each(|&span| self.unpin(span));
        spans.len() as u64
    }

    /// Drops the pins whose memory has changed, and returns how many.
    pub fn drop_stale(&mut self) -> u64 {
        let is_stale = |span: &Span| self.usages[span].pin.as_deref().is_some_and(Pin::is_stale);
        self.unpin_all(self.pinned.iter().copied().filter(is_stale).collect())
    }

    /// The least used pins, without which at most `bytes` and `buffers` are left.
    fn surplus(&self, bytes: usize, buffers: usize) -> Vec<Span> {
        let mut spans = self.pinned.clone();
        spans.sort_by_key(|span| self.usages[span].sends);
        let (mut left, mut count) = (self.pinned_bytes(), 0);
        while left > bytes || spans.len() - count > buffers {
            left -= spans[count].1;
            count += 1;
        }
        spans.truncate(count);
        spans
    }

    /// Evicts down to `bytes`, and returns how many pins that took.
    pub fn shrink_to(&mut self, bytes: usize) -> u64 {
        self.unpin_all(self.surplus(bytes, PINNED_BUFFERS))
    }

    /// Like `shrink_to`, for a buffer with this many `sends`. It must be clearly busier than those
    /// that it displaces, or buffers that take turns would evict each other for ever.
    pub fn make_room(&mut self, bytes: usize, sends: u32) -> Option<u64> {
        let surplus = self.surplus(bytes, PINNED_BUFFERS - 1);
        let displaced: u32 = surplus.iter().map(|span| self.usages[span].sends).sum();
        (sends > 2 * displaced).then(|| self.unpin_all(surplus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_off_buffers_neither_fill_it_nor_displace_a_busy_one() {
        let (mut table, busy) = (Table::default(), Span(1, 1));
        table.count(busy);
        for address in 2..20 * BUFFERS {
            assert!(table.count(Span(address, 1)).is_none());
            assert!(address % 500 != 0 || table.count(busy).is_some());
            assert!(table.usages.len() <= BUFFERS + 1);
        }
    }
}
