//! A QEMU guest's memory, as a PCI function sees it through Intel's IOMMU.
//!
//! QEMU gives an outside device all of that memory untranslated, so this walks the tables that the
//! guest's kernel has built. Nothing is cached: an unmapping takes effect at once.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use ferrule_abi::ContextId;
use ferrule_device::{Pages, racy};

use super::bus::{Host, PAGE};

/// The card's slot on the guest's bus 0.
pub const QEMU_SLOT: u8 = 4;

/// Bus 0, our slot, function 0.
const REQUESTER: u64 = (QEMU_SLOT as u64) << 3;
/// The bits of a table entry that hold an address.
const FRAME: u64 = (1 << 52) - PAGE;
const PRESENT: u64 = 1;

#[derive(Default)]
pub struct Guest {
    machine: RwLock<Machine>,
    pub is_bus_master: AtomicBool,
    /// A bit for each vector that the card has raised.
    pub raised: AtomicU32,
}

#[derive(Default)]
pub struct Machine {
    /// Each range of RAM, with its physical address.
    pub memory: Vec<(u64, Pages)>,
    /// The IOMMU's registers for its root table and its interrupt table, where those are in use.
    pub root_table: Option<u64>,
    pub interrupt_table: Option<u64>,
}

impl Guest {
    pub fn machine(&self) -> RwLockReadGuard<'_, Machine> {
        self.machine.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only the thread that runs the card may change it, so no translation is in use meanwhile.
    pub fn machine_mut(&self) -> RwLockWriteGuard<'_, Machine> {
        self.machine.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Machine {
    fn locate(&self, physical: u64, length: usize) -> Option<*mut u8> {
        self.memory.iter().find_map(|(start, pages)| {
            let offset = usize::try_from(physical.checked_sub(*start)?).ok()?;
            (offset.checked_add(length)? <= pages.length())
                .then(|| pages.start().wrapping_add(offset))
        })
    }

    /// A word of the table that `pointer` leads to.
    fn entry(&self, pointer: u64, index: u64) -> Option<u64> {
        let word = self.locate((pointer & FRAME) + 8 * index, 8)?;
        // SAFETY: the word is aligned, and inside memory that `self` keeps mapped.
        Some(unsafe { racy::word(word) }.load(Acquire))
    }

    /// Both words of a present entry in a table of pairs.
    fn pair(&self, pointer: u64, index: u64) -> Option<(u64, u64)> {
        let low = self.entry(pointer, 2 * index).filter(|low| low & PRESENT != 0)?;
        Some((low, self.entry(pointer, 2 * index + 1)?))
    }

    fn physical(&self, address: u64, is_write: bool) -> Option<u64> {
        const PASS_THROUGH: u64 = 2;
        const LARGE_PAGE: u64 = 1 << 7;
        let Some(root_table) = self.root_table else { return Some(address) };
        let (contexts, _) = self.pair(root_table, REQUESTER >> 8)?;
        let (mut entry, shape) = self.pair(contexts, REQUESTER & 0xff)?;
        if entry >> 2 & 3 == PASS_THROUGH {
            return Some(address);
        }
        let width = 30 + 9 * (shape & 7) as u32;
        if address.checked_shr(width).is_none_or(|beyond| beyond != 0) {
            return None;
        }
        let right = if is_write { 2 } else { 1 };
        for shift in (12..width).step_by(9).rev() {
            entry = self.entry(entry, address >> shift & 511).filter(|entry| entry & right != 0)?;
            if shift == 12 || entry & LARGE_PAGE != 0 {
                return Some((entry & FRAME) >> shift << shift | address & ((1 << shift) - 1));
            }
        }
        None
    }

    /// The message that the APIC gets for one that the card sends, unless the IOMMU blocks it.
    pub fn remap(&self, address: u32, data: u32) -> Option<(u32, u32)> {
        const REMAPPABLE: u32 = 1 << 4;
        const HAS_SUBHANDLE: u32 = 1 << 3;
        const X2APIC: u64 = 1 << 11;
        let Some(table) = self.interrupt_table else { return Some((address, data)) };
        let handle = (address >> 5 & 0x7fff) | (address >> 2 & 1) << 15;
        let index = handle + if address & HAS_SUBHANDLE != 0 { data & 0xffff } else { 0 };
        let (route, source) = self.pair(table, index.into())?;
        let processor = (route >> if table & X2APIC != 0 { 32 } else { 40 }) as u32 & 0xff;
        let (modes, delivery, vector) =
            (route as u32 & 0xc, route as u32 >> 5 & 7, route as u32 >> 16 & 0xff);
        (address & REMAPPABLE != 0 && source & 0xffff == REQUESTER)
            .then_some((0xfee0_0000 | processor << 12 | modes, delivery << 8 | vector))
    }
}

// SAFETY: pages keep their offsets, and the memory changes only between two runs of the card.
unsafe impl Host for Guest {
    fn translate(&self, address: u64, length: usize, is_write: bool) -> Option<*mut u8> {
        let machine = self.machine();
        let physical = machine.physical(address, is_write)?;
        machine.locate(physical, length).filter(|_| self.is_bus_master.load(Relaxed))
    }

    fn interrupt(&self, vector: ContextId) {
        self.raised.fetch_or(1 << vector, Relaxed);
    }
}
