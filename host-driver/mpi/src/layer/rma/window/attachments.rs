//! The memory of dynamic windows. Each attachment has a key of its own, in a table that its rank
//! keeps among its control words. An origin reads that table when its copy lacks an address, and a
//! rank that detaches tells those who have a copy. So a bad address fails in its own call.

use std::iter::once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ferrule_abi::{AtomicOp, Descriptor, Key, Opcode};
use slab::Slab;

use super::control::{List, SLOTS, TABLE_SLOTS};
use super::{Flavor, Target, Window};
use crate::layer::rma::error::{Class, Error, Result};
use crate::nic::Then;
use crate::nic::driver::Hosted;

/// Memory that one key opens.
#[derive(Clone, Copy, Default)]
pub struct Region {
    pub key: Key,
    /// In its own process.
    pub address: usize,
    pub length: usize,
}

/// This rank's, by their slots: the address that the program gave, and the memory.
#[derive(Default)]
pub struct Attachments(Slab<(usize, Hosted)>);

impl Attachments {
    pub fn memory(&self) -> impl Iterator<Item = &Hosted> {
        self.0.iter().map(|(_, (_, memory))| memory)
    }
}

/// Tells a whole slot from an empty one, and from one that was read as it changed.
fn digest(words: [u64; 3]) -> u64 {
    words
        .iter()
        .fold(1, |sum, word| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}

impl Window {
    fn write_slot(&self, slot: usize, words: [u64; 4]) {
        for (index, word) in words.into_iter().enumerate() {
            self.word(self.listed(List::Table, 4 * slot + index)).store(word, SeqCst);
        }
    }

    fn check_dynamic(&self) -> Result {
        let is_dynamic = self.flavor == Flavor::Dynamic;
        require!(is_dynamic, Flavor, "the window is not dynamic; use MPI_Win_create_dynamic");
        Ok(())
    }

    pub unsafe fn attach(&self, address: usize, size: isize) -> Result {
        self.check_dynamic()?;
        require!(size >= 0, Size, "the size is {size}; give at least 0");
        let Attachments(slots) = &mut *self.attachments.lock().unwrap();
        require!(
            slots.len() < TABLE_SLOTS,
            Attach,
            "the window has {TABLE_SLOTS} attachments; detach one"
        );
        // SAFETY: the program keeps the memory until it detaches it, or frees the window.
        let memory =
            unsafe { self.nic.lock().driver.host(Some(address), size as usize, self.policy, 0) };
        let memory = memory.map_err(|cause| Error::new(Class::Attach, cause))?;
        let words @ [start, length, key] = [address as u64, size as u64, memory.key().0];
        let slot = slots.insert((address, memory));
        self.write_slot(slot, [start, length, key, digest(words)]);
        self.word(SLOTS).fetch_max(slot as u64 + 1, SeqCst);
        Ok(())
    }

    pub fn detach(&self, address: usize) -> Result {
        self.check_dynamic()?;
        let mut attachments = self.attachments.lock().unwrap();
        let Some((slot, _)) = attachments.0.iter().find(|(_, it)| it.0 == address) else {
            refuse!(Base, "nothing is attached at {address:#x}; give an attached base")
        };
        self.write_slot(slot, [0; 4]);
        attachments.0.remove(slot);

        drop(attachments);
        let has_read =
            |it: &&Target| self.word(self.listed(List::Readers, it.rank)).swap(0, SeqCst) != 0;
        let readers: Vec<_> = self.targets.iter().filter(has_read).collect();
        let (mut queue, word) = (self.nic.lock(), self.listed(List::Stale, self.rank));
        readers.iter().for_each(|reader| self.signal(&mut queue, reader, word, 1));
        Ok(self.nic.flush(queue, self.owner, readers.iter().map(|it| it.peer))?)
    }

    /// The attachment of `target` that has `address` and reaches furthest, or at least to `end`.
    pub fn attachment(
        &self,
        target: &Target,
        address: usize,
        end: usize,
    ) -> Result<Option<Region>> {
        let mut known = target.attached.lock().unwrap();
        let stale = self.word(self.listed(List::Stale, target.rank));
        if stale.load(Relaxed) != 0 && stale.swap(0, SeqCst) != 0 {
            known.clear();
        }
        let reach = |it: &Region| it.address + it.length;
        let earlier = |all: &[Region]| all.partition_point(|it| it.address <= address);
        if let Some(whole) = known[..earlier(&known)].iter().rfind(|it| reach(it) >= end) {
            return Ok(Some(*whole));
        }
        *known = self.read_table(target)?;
        Ok(known[..earlier(&known)]
            .iter()
            .copied()
            .max_by_key(reach)
            .filter(|it| reach(it) > address))
    }

    fn read_table(&self, target: &Target) -> Result<Vec<Region>> {
        let enrol = (self.listed(List::Readers, self.rank), AtomicOp::Write, [1, 0]);
        let [_, count] = self.fetch(target, [enrol, (SLOTS, AtomicOp::Read, [0; 2])])?;
        let (mut slots, mut queue) =
            (vec![[0_u64; 4]; TABLE_SLOTS.min(count as usize)], self.nic.lock());
        let get = Descriptor {
            opcode: Opcode::Get as u8,
            key: target.control,
            offset: 8 * self.listed(List::Table, 0) as u64,
            length: size_of_val(&slots[..]) as u64,
            local: queue.driver.local(slots.as_mut_ptr().expose_provenance()),
            ..Descriptor::default()
        };
        // SAFETY: the flush outlasts the operation.
        unsafe { queue.post(target.peer, self.owner, get, Then::Nothing) };
        self.nic.flush(queue, self.owner, once(target.peer))?;
        let whole = slots.into_iter().filter(|&[words @ .., sum]| sum == digest(words));
        let region = |[address, length, key, _]: [u64; 4]| Region {
            key: Key(key),
            address: address as usize,
            length: length as usize,
        };
        let mut regions: Vec<_> = whole.map(region).collect();
        regions.sort_unstable_by_key(|it| it.address);
        Ok(regions)
    }
}
