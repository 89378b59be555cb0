//! Who an endpoint's events are by, and whom they are for.
//!
//! A NIC of no job, as under MPI, numbers its peers as it meets them. So its trace names them by
//! digests of their addresses, and says which digest and rank are its own.

mod steps;

use std::hash::BuildHasher;

use ferrule_abi::message::{ANY_SOURCE, Assurance};
use ferrule_abi::{Descriptor, Flags, Opcode};
use ferrule_trace::{Event, Kind, MAX_ACTORS};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub(crate) use self::steps::Posting;
use self::steps::Stepper;
use crate::Rank;
use crate::process::launcher;

pub(crate) struct Tracer {
    pub(super) rank: Rank,
    /// On a NIC of no job: its own digest, and its peers' by their numbers.
    pub(super) own: Option<u32>,
    pub(super) peers: FxHashMap<Rank, u32>,
    /// None on the model, whose ranks take turns and so have no times of their own.
    stepper: Option<Stepper>,
}

impl Tracer {
    /// None unless the process records.
    pub fn of_rank(rank: Rank) -> Option<Box<Self>> {
        let (own, peers, stepper) = Default::default();
        super::is_on().then(|| Box::new(Self { rank, own, peers, stepper }))
    }

    pub fn go_by(&mut self, address: &[u8]) {
        let rank = launcher::rank().filter(|&rank| rank < MAX_ACTORS);
        let kind = if rank.is_some() { Kind::Alias } else { Kind::UnrankedAlias };
        (self.rank, self.own) = (rank.unwrap_or(0), Some(alias(address)));
        // With no time, it comes before others' operations even if their clocks are behind.
        let mut event = Event::new(kind, self.rank, 0);
        event.peer = alias(address);
        super::add(event);
    }

    pub fn met(&mut self, peer: Rank, address: &[u8]) {
        self.peers.insert(peer, alias(address));
        self.recognise(peer);
    }

    /// What the trace calls the NIC's `peer`.
    pub fn name_of(&self, peer: Rank) -> u32 {
        let alias = |own| self.peers.get(&peer).copied().unwrap_or(own);
        self.own.filter(|_| peer != ANY_SOURCE).map_or(peer, alias)
    }

    /// The event for a descriptor, unless it only receives.
    pub fn event(&self, descriptor: &Descriptor, awaited: bool) -> Option<Event> {
        let kind = match Opcode::decode(descriptor.opcode)? {
            Opcode::Put => Kind::Put,
            Opcode::Get => Kind::Get,
            Opcode::Atomic => Kind::Atomic,
            Opcode::FetchAtomic => Kind::FetchAtomic,
            Opcode::Send if descriptor.atomic_op == Assurance::Flushed as u8 => Kind::Flush,
            Opcode::Send => Kind::Send,
            Opcode::Flush => Kind::Flush,
            Opcode::FlushAll => Kind::FlushAll,
            _ => return None,
        };
        let mut event = Event::new(kind, self.rank, 0);
        (event.peer, event.time_ns) = (self.name_of(descriptor.peer), super::now_ns());
        (event.length, event.awaited) = (descriptor.length, awaited);
        // A message has the program's data in these fields.
        if kind != Kind::Send {
            (event.window, event.address) = (descriptor.key.0, descriptor.offset);
            event.notifies = descriptor.flags.contains(Flags::NOTIFY);
        }
        Some(event)
    }
}

fn alias(address: &[u8]) -> u32 {
    FxBuildHasher.hash_one(address) as u32 | 1 << 31
}
