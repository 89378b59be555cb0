//! What an endpoint can tell a user about its peers.

use ferrule_abi::Presence;

use super::name::Place;
use super::{Endpoint, Name, Nic};
use crate::Rank;
use crate::process::launcher;

/// This process's rank, if a launcher has given it one that a name has room for.
pub(super) fn short_rank() -> Option<u16> {
    launcher::rank()?.try_into().ok()
}

impl<T> Endpoint<T> {
    fn presence(&self, peer: Rank) -> Option<Presence> {
        self.core.domain().device.presence(peer)
    }

    /// Whether `peer` is gone, and has a number that another can have after [`release`](Self::release).
    pub fn is_replaceable(&self, peer: Rank) -> bool {
        matches!(self.nic, Nic::Soft(_)) && self.presence(peer) != Some(Presence::Present)
    }

    /// Gives back numbers that `meet` gave, and that no later descriptor will name. Returns false,
    /// and keeps them, while the NIC has yet to read an earlier one.
    pub fn release(&mut self, peers: &[Rank]) -> bool {
        let Nic::Soft(open) = &self.nic else { return true };
        self.core.ring();
        let is_drained = self.core.is_consumed();
        peers.iter().filter(|_| is_drained).for_each(|&peer| open.release(peer));
        is_drained
    }

    /// For a peer that sends no more: whether it is not known to have crashed. Of one that was
    /// gone before the first contact, a closed port is all that is left either way.
    pub fn may_have_left(&self, peer: Rank) -> bool {
        self.presence(peer) != Some(Presence::Crashed)
            || matches!(&self.nic, Nic::Soft(open) if open.loss(peer).is_some_and(|it| !it.was_heard))
    }

    /// Who the endpoint called `name` is, and where.
    pub fn identify(&self, name: &Name) -> String {
        let (rank, place) = match (name.place(), &self.nic) {
            (Some(Place::Soft(name)), Nic::Soft(own)) => {
                (Some(name.rank).filter(|&it| it != u16::MAX), name.whereabouts(&own.name))
            }
            (Some(Place::Card { location, rank, .. }), _) => (rank, location.to_string()),
            (Some(Place::Model { rank, .. }), _) => (None, format!("endpoint {rank} of a model")),
            _ => (None, "on a software NIC".into()),
        };
        rank.map_or_else(|| format!("a peer ({place})"), |rank| format!("rank {rank} ({place})"))
    }

    /// The same for a peer whose name the caller does not have.
    pub fn identify_stranger(&self, peer: Rank) -> String {
        let place = match &self.nic {
            Nic::Soft(open) => open.loss(peer).and_then(|it| it.address),
            _ => None,
        };
        place.map_or("a peer that it has never addressed".into(), |it| format!("a peer ({it})"))
    }

    /// Why operations on `peer` fail as lost, and the cure.
    pub fn explain_loss(&self, peer: Rank) -> String {
        if self.presence(peer) != Some(Presence::Crashed) {
            return "it has closed its endpoint; keep that open until its peers are done".into();
        }
        let Nic::Soft(open) = &self.nic else {
            return "it has died, or was silent for FERRULE_TIMEOUT; see its output".into();
        };
        let on_this_host = || "its process has ended with its endpoint open; see its output".into();
        open.loss(peer).map_or_else(on_this_host, |loss| loss.to_string())
    }
}
