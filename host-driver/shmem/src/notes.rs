//! What barriers and reductions say to each other in a job on one host. A note is a put of one cache
//! line, which costs a third of a message.
//!
//! Each PE has a ring of notes for each sender, after a line that counts those taken.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_abi::{Descriptor, Flags, Opcode};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::channel::lose;
use crate::peers::Peers;
use crate::segments::{Segment, own_word};
use crate::{Call, Pe, visits};

const LINE: usize = 64;
const RING: u64 = 16;
/// Looks for a note between two turns of the NIC.
const LOOKS: usize = 128;

/// The most bytes that a note carries.
pub const NOTE_BYTES: usize = 40;

/// In its line, it is followed by its number in its ring, from 1.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Note {
    pub tag: u64,
    /// Of what it stands for. More than it can carry follow in a message.
    pub length: u64,
    pub bytes: [u8; NOTE_BYTES],
}

#[derive(Clone, Copy, Default)]
struct Counts {
    sent: u64,
    /// Of those, how many the peer had taken at the last look.
    freed: u64,
}

struct Books {
    peers: Box<[Counts]>,
    /// Taken from their rings on the way to another thread's, with their senders.
    early: Vec<(Pe, Note)>,
}

pub struct Notes {
    /// Where the first line is.
    address: usize,
    books: Mutex<Books>,
}

/// The offset of the count of `sender`'s notes that have been taken.
fn taken_at(sender: Pe) -> usize {
    LINE * sender as usize * (1 + RING as usize)
}

/// The offset of its note that comes after `count` others.
fn note_at(sender: Pe, count: u64) -> usize {
    taken_at(sender) + LINE * (1 + (count % RING) as usize)
}

/// Another PE's lines.
struct Lines<'a> {
    segment: &'a Segment,
    pe: Pe,
}

impl Lines<'_> {
    #[inline(always)]
    fn visit(&self, offset: usize, shape: Descriptor, bytes: &[u8]) -> Option<u64> {
        let Descriptor { peer, key, offset, .. } = self.segment.aim(self.pe, offset);
        let descriptor = Descriptor { peer, key, offset, ..shape };
        // SAFETY: it names no local memory.
        unsafe { visits::visit(self.segment.window(self.pe)?, &descriptor, bytes) }
    }

    #[inline(always)]
    fn word(&self, opcode: Opcode, offset: usize, operand: u64) -> Option<u64> {
        let (opcode, flags, local) = (opcode as u8, Flags::INLINE, [operand, 0]);
        self.visit(
            offset,
            Descriptor { opcode, flags, length: 8, local, ..Descriptor::default() },
            &[],
        )
    }

    /// Returns whether the ring had room, or `None` if its PE is gone.
    fn add(&self, sender: Pe, counts: &mut Counts, note: &Note) -> Option<bool> {
        if counts.sent - counts.freed == RING {
            counts.freed = self.word(Opcode::Get, taken_at(sender), 0)?;
            if counts.sent - counts.freed == RING {
                return Some(false);
            }
        }
        let (at, length) = (note_at(sender, counts.sent), size_of::<Note>());
        let put = Descriptor {
            opcode: Opcode::Put as u8,
            length: length as u64,
            ..Descriptor::default()
        };
        self.visit(at, put, note.as_bytes())?;
        counts.sent += 1;
        self.word(Opcode::Put, at + length, counts.sent).map(|_| true)
    }
}

impl Notes {
    /// The symmetric memory that they need.
    pub fn bytes(pes: u32) -> usize {
        taken_at(pes)
    }

    /// `address` starts the library's own segment, has those bytes, and every PE has mapped every other's.
    pub fn new(address: usize, pes: u32) -> Self {
        let peers = vec![Counts::default(); pes as usize].into();
        Self { address, books: Books { peers, early: Vec::new() }.into() }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        own_word(self.address + offset)
    }

    pub fn send(&self, (peers, call): (&Peers, Call), pe: Pe, note: &Note) {
        let lines = Lines { segment: peers.own_segment(), pe };
        let add = || {
            let added = lines.add(peers.me, &mut self.books().peers[pe as usize], note);
            added.unwrap_or_else(|| lose(call, pe))
        };
        peers.channels.first().wait(call, add, || {});
        peers.wake(call, pe);
    }

    /// Where the next note from `pe` is, if that has come.
    fn next(&self, pe: Pe) -> Option<usize> {
        let count = self.word(taken_at(pe)).load(Relaxed);
        let at = note_at(pe, count);
        (self.word(at + size_of::<Note>()).load(Acquire) == count + 1).then_some(at)
    }

    /// The oldest note from `pe` with `tag`, if that has come.
    fn take(&self, pe: Pe, tag: u64) -> Option<Note> {
        let (early, taken) = (&mut self.books().early, self.word(taken_at(pe)));
        if let Some(place) = early.iter().position(|(from, it)| (*from, it.tag) == (pe, tag)) {
            return Some(early.remove(place).1);
        }
        loop {
            let at = self.next(pe)?;
            let words: [u64; 7] = std::array::from_fn(|it| self.word(at + 8 * it).load(Relaxed));
            let note: Note = zerocopy::transmute!(words);
            taken.store(taken.load(Relaxed) + 1, Release);
            if note.tag == tag {
                return Some(note);
            }
            early.push((pe, note));
        }
    }

    pub fn receive(&self, (peers, call): (&Peers, Call), pe: Pe, tag: u64) -> Note {
        let found = std::cell::Cell::new(None);
        let has_come = || {
            (0..LOOKS).find_map(|_| self.next(pe));
            found.set(found.get().or_else(|| self.take(pe, tag)));
            found.get().is_some()
        };
        peers.channels.first().wait(call, has_come, || {
            if !peers.device.is_reachable(pe) && !has_come() {
                lose(call, pe);
            }
        });
        found.get().expect("the wait is over")
    }
}
