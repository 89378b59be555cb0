//! What is yet to happen, in order of time and then of scheduling.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ferrule_abi::Peer;

use super::event::{Appointment, Event};
use super::time::Picoseconds;

/// The low bits of a key, which hold the appointment's slot.
const SLOT_BITS: u32 = 28;

#[derive(Default)]
pub struct Agenda {
    /// Time, serial and slot in one number, so that the heap moves little and compares without
    /// branching.
    keys: BinaryHeap<Reverse<u128>>,
    /// A key that comes before all of those. Most passes are due at once, and so skip the heap.
    soonest: Option<Reverse<u128>>,
    serial: u64,
    slots: Vec<Option<(Peer, Event)>>,
    free_slots: Vec<usize>,
    timers: usize,
}

impl Agenda {
    pub fn add(&mut self, Appointment { time, rank, event }: Appointment) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            assert!(self.slots.len() < 1 << SLOT_BITS, "too many events are pending in the model");
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.timers += usize::from(matches!(event, Event::Timer));
        self.slots[slot] = Some((rank, event));
        if self.serial == 1 << (u64::BITS - SLOT_BITS) {
            self.renumber();
        }
        self.push(time, slot);
    }

    fn push(&mut self, time: Picoseconds, slot: usize) {
        let order = self.serial << SLOT_BITS | slot as u64;
        let key = Reverse(u128::from(time) << 64 | u128::from(order));
        let later = if Some(key) > self.peek() { self.soonest.replace(key) } else { Some(key) };
        if let Some(later) = later {
            self.keys.push(later);
        }
        self.serial += 1;
    }

    #[inline]
    fn peek(&self) -> Option<Reverse<u128>> {
        self.soonest.or_else(|| self.keys.peek().copied())
    }

    /// Starts the serials again from zero, and keeps their order.
    #[cold]
    fn renumber(&mut self) {
        self.serial = 0;
        self.keys.extend(self.soonest.take());
        for key in std::mem::take(&mut self.keys).into_sorted_vec().into_iter().rev() {
            let (time, slot) = unpack(key);
            self.push(time, slot);
        }
    }

    /// Empties `outbox` into the agenda.
    #[inline]
    pub fn take_from(&mut self, outbox: &mut Vec<Appointment>) {
        if !outbox.is_empty() {
            outbox.drain(..).for_each(|appointment| self.add(appointment));
        }
    }

    /// The next event, unless it comes after `limit`.
    #[inline]
    pub fn next(&mut self, limit: Option<Picoseconds>) -> Option<Appointment> {
        let (time, slot) = unpack(self.peek()?);
        if limit.is_some_and(|limit| limit < time) {
            return None;
        }
        self.soonest.take().or_else(|| self.keys.pop());
        self.free_slots.push(slot);
        let (rank, event) = self.slots[slot].take()?;
        self.timers -= usize::from(matches!(event, Event::Timer));
        Some(Appointment { time, rank, event })
    }

    /// Turns what the bus of `rank` has pending into mere wake-ups.
    pub fn silence_bus(&mut self, rank: Peer) {
        for (owner, event) in self.slots.iter_mut().flatten() {
            if *owner == rank && matches!(event, Event::Pcie(_) | Event::Interrupt(_)) {
                *event = Event::Wake;
            }
        }
    }

    /// Whether there are timers, and nothing else.
    pub fn only_waits(&self) -> bool {
        self.timers != 0 && self.timers == self.slots.len() - self.free_slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.peek().is_none()
    }
}

fn unpack(Reverse(key): Reverse<u128>) -> (Picoseconds, usize) {
    ((key >> 64) as Picoseconds, key as usize % (1 << SLOT_BITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_keep_their_order_even_when_the_serials_run_out() {
        let mut agenda = Agenda { serial: (1 << (u64::BITS - SLOT_BITS)) - 5, ..Agenda::default() };
        for rank in 0..10 {
            agenda.add(Appointment { time: u64::from(rank % 2), rank, event: Event::Wake });
        }
        let ranks: Vec<_> = std::iter::from_fn(|| Some(agenda.next(None)?.rank)).collect();
        assert_eq!(ranks, [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]);
    }
}
