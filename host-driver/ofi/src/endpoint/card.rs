//! What an endpoint on a card must do besides: a card hears only peers that it has been told of, and
//! it can fail as a whole.

use ferrule_ofi_abi::*;

use super::Endpoint;
use super::posting::Rest;
use crate::completions::Entry;
use crate::error::{Errno, Result, require};
use crate::resources::Resources;

impl Endpoint {
    /// Lets the peer at `address` be heard, which may send first.
    pub fn expect_peer(&mut self, resources: &Resources, address: u64) -> Result {
        if self.nic.is_on_card() { self.peer(resources, address).map(drop) } else { Ok(()) }
    }

    /// The same, for the addresses that were inserted before the vector was bound.
    pub(super) fn expect_peers(&mut self, resources: &Resources) -> Result {
        let vector = &resources.vectors[self.vector.ok_or(Errno(FI_ENOAV))?];
        vector.addresses().try_for_each(|address| self.expect_peer(resources, address))
    }

    /// For a post that cannot go yet. A program may retry that for ever, and never poll.
    #[cold]
    pub(super) fn progress_for_room(&mut self, resources: &mut Resources) -> Result {
        self.progress(resources);
        self.notice_failure(resources);
        self.keep_vigil(resources);
        require(self.allowed != 0, FI_EOPBADSTATE)
    }

    /// Once the card has failed, ends every unfinished operation and takes no more.
    #[inline(always)]
    pub fn notice_failure(&mut self, resources: &mut Resources) {
        if self.nic.is_on_card() && self.allowed != 0 {
            self.check_card(resources);
        }
    }

    #[inline(never)]
    fn check_card(&mut self, resources: &mut Resources) {
        let Err(fault) = self.nic.check() else { return };
        let Errno(error) = Errno::explained(FI_EIO, fault);
        self.progress(resources);
        self.allowed = 0;
        self.backlog.clear();
        self.forsaken.clear();
        let places: Vec<_> = self.nic.table.iter().map(|(place, _)| place).collect();
        for place in places {
            let Some(pending) = self.nic.table.remove(place) else { continue };
            let flags = match pending.rest.as_deref() {
                Some(Rest::Flush) => continue,
                Some(Rest::Many { .. }) => pending.flags | FI_MULTI_RECV,
                _ => pending.flags,
            };
            self.report(resources, Entry { error, ..Entry::new(pending.context, flags) });
        }
    }
}
