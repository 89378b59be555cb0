//! Giving the NIC back its numbers for peers that are gone, so that others can have them.
//!
//! An MPI may never remove such a peer's address. So that loses its number too, and is met anew if
//! it is used again.

use std::collections::{HashMap, HashSet};

use ferrule_abi::Peer;

use super::Endpoint;
use super::complaints::Complaint;

/// The latest peers to go keep their numbers while they have addresses.
const KEPT: usize = 16;
/// Among more peers than this, some calls look at none, lest meeting them all take quadratic time.
const LOOKS_PER_CALL: usize = 256;

#[derive(Default)]
pub struct Numbers {
    /// The addresses of each number that is held and could be given to another.
    held: HashMap<Peer, Vec<u64>>,
    /// Those that are gone, in the order in which that was noticed.
    gone: Vec<Peer>,
    /// The addresses of peers that crashed, and have lost their numbers.
    crashed: HashSet<u64>,
    /// Calls since all were last looked at.
    calls: usize,
}

impl Numbers {
    pub fn hold(&mut self, peer: Peer, address: u64) {
        self.held.entry(peer).or_default().push(address);
    }

    /// The program has removed `address`, which may have had a number.
    pub fn forget(&mut self, peer: Option<Peer>, address: u64) {
        self.crashed.remove(&address);
        if let Some(addresses) = peer.and_then(|peer| self.held.get_mut(&peer)) {
            addresses.retain(|&other| other != address);
        }
    }

    /// Has the next release look at all.
    pub fn hurry(&mut self) {
        self.calls = self.held.len();
    }

    pub fn has_crashed(&self, address: u64) -> bool {
        self.crashed.contains(&address)
    }
}

impl Endpoint {
    /// The caller holds no number but in `peers`, the table or a descriptor that it has queued.
    #[cold]
    pub(super) fn release_numbers(&mut self) {
        let Numbers { held, gone, crashed, calls } = &mut self.numbers;
        *calls += 1;
        if *calls * LOOKS_PER_CALL < held.len() {
            return;
        }
        *calls = 0;
        for &peer in held.keys() {
            if self.nic.is_replaceable(peer) && !gone.contains(&peer) {
                gone.push(peer);
            }
        }
        let older = &gone[..gone.len().saturating_sub(KEPT)];
        let is_unwanted = |peer: &Peer| held[peer].is_empty() || older.contains(peer);
        let mut unwanted: Vec<_> = held.keys().copied().filter(is_unwanted).collect();
        if unwanted.is_empty() || !self.backlog.is_empty() {
            return;
        }
        let named: HashSet<_> = self.nic.table.iter().map(|(_, it)| it.peer).collect();
        unwanted.retain(|peer| !named.contains(peer));
        // Once it is released, its presence may be another's.
        let have_left: Vec<_> = unwanted.iter().map(|&peer| self.nic.may_have_left(peer)).collect();
        if !self.nic.release(&unwanted) {
            return;
        }
        gone.retain(|peer| !unwanted.contains(peer));
        self.complaints.retain(|complaint| match complaint {
            Complaint::Lost(peer) | Complaint::Refused { peer, .. } => !unwanted.contains(peer),
            Complaint::Unmet { .. } => true,
        });
        for (peer, has_left) in unwanted.iter().zip(have_left) {
            for address in held.remove(peer).unwrap_or_default() {
                self.peers[address as usize] = None;
                crashed.extend((!has_left).then_some(address));
            }
        }
    }
}
