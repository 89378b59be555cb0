//! Receives and peeks that name a peer which has left.
//!
//! The NIC fails those, but libfabric has no failure for them, and correct MPI programs end with
//! some. So such a peek finds nothing, and such a receive stays pending until it is cancelled.

use ferrule_abi::message::ANY_SOURCE;
use ferrule_abi::{Completion, Peer, Status};
use ferrule_ofi_abi::*;

use super::Endpoint;
use super::posting::Rest;
use crate::error::Result;
use crate::resources::Resources;

/// Stands for a peer that had gone before it was met. No NIC has a peer of this number.
pub const UNMET: Peer = ANY_SOURCE - 1;

impl Endpoint {
    /// The NIC's number for the address that a receive names.
    #[inline(always)]
    pub(super) fn source(&mut self, resources: &Resources, address: u64) -> Result<Peer> {
        match self.peers.get(address as usize) {
            Some(&Some(peer)) => Ok(peer),
            _ => self.meet_source(resources, address),
        }
    }

    #[cold]
    fn meet_source(&mut self, resources: &Resources, address: u64) -> Result<Peer> {
        Ok(self.meet_unless_gone(resources, address)?.unwrap_or(UNMET))
    }

    /// The completion that the program hears of in place of this one, unless that is none yet.
    pub(super) fn pardon(&mut self, mut completion: Completion) -> Option<Completion> {
        let id = completion.id as usize;
        let Some(peer) = self.nic.table.get_mut(id).map(|it| it.peer) else {
            return Some(completion);
        };
        let names_leaver = match Status::decode(completion.seal.status) {
            Some(Status::BadPeer) => peer == UNMET,
            Some(Status::Unreachable) => self.nic.may_have_left(peer),
            _ => false,
        };
        let pending = self.nic.table.get_mut(id)?;
        if pending.flags & FI_RECV == 0 || !names_leaver {
            return Some(completion);
        }
        if matches!(pending.rest.as_deref(), Some(Rest::Peek { .. })) {
            (completion.seal.status, completion.length) = (Status::Success as u8, 0);
            return Some(completion);
        }
        completion.seal.status = Status::Cancelled as u8;
        if pending.is_cancelled {
            return Some(completion);
        }
        self.forsaken.insert(id, completion);
        None
    }
}
