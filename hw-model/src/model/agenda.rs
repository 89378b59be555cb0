//! What is yet to happen, in order of time and then of scheduling.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use ferrule_abi::wire::Lane;
use ferrule_abi::{ContextId, Peer, Presence};

use super::link::Frame;
use super::pcie::PcieEvent;
use super::time::Picoseconds;

pub enum Event {
    /// The firmware makes a pass.
    Poll,
    /// Something that the firmware was refused may be there now.
    Wake,
    Pcie(PcieEvent),
    /// The host's handler runs.
    Interrupt(ContextId),
    /// A frame reaches the port, where it may have to queue behind other senders' frames.
    Frame(Box<Frame>),
    /// This peer has released a frame.
    Credit(Peer, Lane),
    /// Word that the NIC has stopped reaches every other port.
    Departure(Presence),
}

/// An event at one rank.
pub struct Appointment {
    pub time: Picoseconds,
    pub rank: Peer,
    pub event: Event,
}

struct Entry {
    serial: u64,
    appointment: Appointment,
}

impl Ord for Entry {
    /// Reversed, as the heap gives its greatest first.
    fn cmp(&self, other: &Self) -> Ordering {
        (other.appointment.time, other.serial).cmp(&(self.appointment.time, self.serial))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Entry {}

#[derive(Default)]
pub struct Agenda {
    entries: BinaryHeap<Entry>,
    serial: u64,
}

impl Agenda {
    pub fn add(&mut self, appointment: Appointment) {
        self.serial += 1;
        self.entries.push(Entry { serial: self.serial, appointment });
    }

    /// Empties `outbox` into the agenda.
    pub fn take_from(&mut self, outbox: &mut Vec<Appointment>) {
        if !outbox.is_empty() {
            outbox.drain(..).for_each(|appointment| self.add(appointment));
        }
    }

    /// The next event, unless it comes after `limit`.
    pub fn next(&mut self, limit: Option<Picoseconds>) -> Option<Appointment> {
        let time = self.entries.peek()?.appointment.time;
        if limit.is_some_and(|limit| limit < time) {
            return None;
        }
        self.entries.pop().map(|entry| entry.appointment)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
