//! Direct access to shared windows: listing ours, and mapping the peers'.
//!
//! A visitor makes its `visiting` word odd and then reads the listing; an owner clears the listing
//! and then reads those words. So either the visitor sees the revocation, or the owner sees the
//! visitor and waits for it to leave.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};
use std::time::{Duration, Instant};

use ferrule_abi::{Access, HostAddress, Key, Peer, Region};
use ferrule_device::Pages;
use rustix::thread::{MembarrierCommand, membarrier};

use super::neighbour::Neighbour;
use super::obstacle::Obstacle;
use super::windows::Slabs;

/// How long a revocation waits for a peer that is stopped in mid-visit. Going on is safe, as the
/// peer has its own mapping and no range of the file is reused from then on.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Mapped {
    /// As this process sees it. The base is null if the mapping failed.
    region: Region,
    pages: Option<Arc<Pages>>,
}

/// What another engine of this NIC needs to visit a window.
pub struct Pass {
    pub region: Region,
    pub owner: Arc<Neighbour>,
    pub place: usize,
    pub owner_fences: bool,
    pub pages: Arc<Pages>,
}

/// Begins a visit, by making a `visiting` word the odd `epoch`.
#[inline(always)]
pub fn enter(visiting: &AtomicU64, epoch: u64, owner_fences: bool) {
    visiting.store(epoch, Relaxed);
    if owner_fences { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

struct Owner {
    nic: Arc<Neighbour>,
    /// Its windows by slot. A stale one stays until its slot is reused, but holds no memory.
    mapped: Vec<Mapped>,
    slabs: Slabs,
}

/// A peer, which of its `visiting` words is odd, and that word.
type Visit = (usize, usize, u64);

pub struct Visits {
    own: Arc<Neighbour>,
    owners: Vec<Owner>,
    /// Our `visiting` word.
    epoch: u64,
    /// Whether an owner's `membarrier` reaches this process, which spares each visit its fence.
    owner_fences: bool,
    /// While a revocation waits: since when, and for whom.
    revocation: Option<(Instant, Vec<Visit>)>,
}

impl Visits {
    pub fn new(own: Arc<Neighbour>) -> Self {
        Self {
            own,
            owners: Vec::new(),
            epoch: 0,
            owner_fences: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
            revocation: None,
        }
    }

    /// Makes `nic` the next peer, or the new holder of a number.
    pub fn set(&mut self, peer: Peer, nic: Arc<Neighbour>) {
        let owner = Owner { nic, mapped: Vec::new(), slabs: Slabs::default() };
        super::put(&mut self.owners, peer as usize, owner);
    }

    /// A peer's shared window, usable until `leave`.
    #[inline(always)]
    pub fn region(&mut self, peer: Peer, key: Key) -> Option<&Region> {
        let owner = self.owners.get_mut(peer as usize)?;
        let listed = &owner.nic.segment.listing(key.slot()).key;
        if listed.load(SeqCst) != key.0 {
            return None;
        }
        if self.epoch.is_multiple_of(2) {
            self.epoch += 1;
            enter(&self.own.segment.header().visiting.0, self.epoch, self.owner_fences);
            if listed.load(SeqCst) != key.0 {
                return None;
            }
        }
        let slot = usize::from(key.slot());
        if owner.mapped.get(slot).is_none_or(|mapped| mapped.region.key != key) {
            // This key matches every empty listing, and must not displace a mapping that is in use.
            if key == Key::NONE {
                return None;
            }
            owner.map(key);
        }
        Some(&owner.mapped.get(slot)?.region).filter(|region| region.base.0 != 0)
    }

    #[inline(always)]
    pub fn leave(&mut self) {
        if !self.epoch.is_multiple_of(2) {
            self.epoch += 1;
            // Release: pairs with `unlist`, whose host then sees all that this visit did.
            self.own.segment.header().visiting.0.store(self.epoch, Release);
        }
    }

    pub fn pass(&mut self, place: usize, key: Key) -> Option<Pass> {
        let region = self.region(place as Peer, key).copied();
        self.leave();
        let (region, Owner { nic, mapped, .. }) = (region?, &self.owners[place]);
        let (owner, pages) = (Arc::clone(nic), mapped[usize::from(key.slot())].pages.clone()?);
        Some(Pass { region, owner, place, owner_fences: self.owner_fences, pages })
    }

    pub fn list(&self, region: &Region, file_offset: u64) {
        let listing = self.own.segment.listing(region.key.slot());
        listing.file_offset.store(file_offset, Release);
        listing.length.store(region.length, Release);
        listing.access.store(region.access.bits().into(), Release);
        listing.key.store(region.key.0, Release);
    }

    /// Returns whether no visitor can still be in the window.
    pub fn unlist(&mut self, key: Key) -> bool {
        let visiting =
            |peer: usize| self.owners[peer].nic.segment.visiting().map(|it| it.load(SeqCst));
        let listed = &self.own.segment.listing(key.slot()).key;
        if listed.load(Relaxed) == key.0 {
            listed.store(Key::NONE.0, SeqCst);
            // Where this is refused, so was the visitors' registration.
            let _ = membarrier(MembarrierCommand::GlobalExpedited);
            let of = |peer| visiting(peer).zip(0..).map(move |(word, which)| (peer, which, word));
            let visits = (0..self.owners.len()).flat_map(of).filter(|(.., word)| word % 2 == 1);
            self.revocation = Some((Instant::now(), visits.collect()));
        }
        let header = self.own.segment.header();
        let ended = self.revocation.take_if(|(since, visitors)| {
            visitors.retain(|&(peer, which, word)| {
                visiting(peer).nth(which) == Some(word) && header.is_present(peer)
            });
            visitors.is_empty() || since.elapsed() > PATIENCE
        });
        if ended.is_some_and(|(_, visitors)| !visitors.is_empty()) {
            self.own.has_lost_a_visitor.store(true, SeqCst);
        }
        self.revocation.is_none()
    }
}

impl Owner {
    /// Maps a listed window. If that fails, its operations simply go to its owner's NIC.
    #[cold]
    fn map(&mut self, key: Key) {
        let segment = &self.nic.segment;
        let listing = segment.listing(key.slot());
        let [file_offset, length] =
            [&listing.file_offset, &listing.length].map(|it| it.load(Acquire));
        let access = listing.access.load(Acquire);
        let map = |offset, length| {
            let again = segment.file().is_none().then(|| self.nic.open_again());
            let again = again.transpose()?;
            let file = again.as_ref().map_or(segment, |it| &it.segment).file();
            Pages::shared(file.ok_or(Obstacle::NO_SEGMENT)?, offset, length)
                .inspect(Pages::collapse)
        };
        let is_listed = listing.key.load(Acquire) == key.0;
        let view =
            is_listed.then(|| self.slabs.view(file_offset, length as usize, map).ok()).flatten();
        let base = view.as_ref().map_or(0, |(pages, at)| pages.start().expose_provenance() + at);
        let region = Region {
            key,
            base: HostAddress(base as u64),
            length,
            access: Access::from_bits_truncate(access as u8),
            ..Region::default()
        };
        let slot = usize::from(key.slot());
        self.mapped.resize_with(self.mapped.len().max(slot + 1), Mapped::default);
        self.mapped[slot] = Mapped { region, pages: view.map(|(pages, _)| pages) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A flush has no key, and the firmware may look ahead at one while it holds a window's base.
    #[test]
    fn the_empty_key_leaves_a_window_mapped_until_the_visit_ends() {
        let nics = [0, 1].map(|rank| Arc::new(Neighbour::create(rank, 2).unwrap()));
        let [mut owner, mut visitor] = nics.clone().map(Visits::new);
        for (peer, nic) in (0..).zip(nics) {
            owner.set(peer, Arc::clone(&nic));
            visitor.set(peer, nic);
        }
        let key = Key::new(Key::NONE.slot(), 1);
        owner.list(&Region { key, length: 8, ..Region::default() }, 0);
        let region = *visitor.region(0, key).unwrap();

        assert!(!owner.unlist(key), "the revocation waits for the visitor");
        assert_eq!(visitor.region(0, Key::NONE), None);
        assert_eq!(visitor.owners[0].mapped[0].region, region);

        visitor.leave();
        assert!(owner.unlist(key));
        assert_eq!(visitor.region(0, key), None);
    }

    #[test]
    fn a_revocation_waits_for_each_engine_of_a_visitor() {
        let [own, other] = [0, 1].map(|rank| Arc::new(Neighbour::create(rank, 2).unwrap()));
        let (mut owner, key) = (Visits::new(Arc::clone(&own)), Key::new(1, 1));
        owner.set(0, own);
        owner.set(1, Arc::clone(&other));
        owner.list(&Region { key, length: 8, ..Region::default() }, 0);
        other.segment.header().visitors.store(3, SeqCst);
        [0, 2].into_iter().for_each(|engine| enter(other.segment.visitor(engine), 1, false));
        for engine in [0, 2] {
            assert!(!owner.unlist(key));
            other.segment.visitor(engine).store(2, Release);
        }
        assert!(owner.unlist(key));
    }
}
