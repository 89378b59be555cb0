//! A NIC's only way to host memory: what is not mapped cannot be touched.
//!
//! Device addresses depend on the order and sizes of mappings, and not on where the allocator put
//! them. Mappings that overlap agree on the addresses of their common bytes, since the NIC's cache
//! names its lines by address. A new one that overlaps two separate ones agrees with only one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::NonNull;

use ferrule_abi::HostAddress;
use ferrule_device::racy;

const PAGE: u64 = 4096;

/// The widest atomic. Only this much of a pointer shows in its device address.
const ALIGNMENT: usize = 16;

/// Each mapping starts near the middle of a zone of its own, which leaves room on both sides for
/// later ones that overlap it. The first zone stays empty, so address zero always faults.
const ZONE: u64 = 1 << 40;
const ZONES: u64 = u64::MAX / ZONE;

#[derive(Clone, Copy)]
struct Mapping {
    start: NonNull<u8>,
    /// How often exactly this range is mapped.
    count: usize,
}

// SAFETY: the memory is shared with the device, as `Iommu::map` requires, whichever thread runs it.
unsafe impl Send for Mapping {}

/// A mapping with its device address and length.
type Found = ((u64, usize), Mapping);

/// The mappings of one device.
#[derive(Default)]
pub struct Iommu {
    /// By device address and length.
    mappings: BTreeMap<(u64, usize), Mapping>,
    /// The device address of each, by pointer and length.
    addresses: BTreeMap<(usize, usize), u64>,
    /// Mappings that were just used, which spare most searches.
    recent: [Cell<Option<Found>>; 8],
    last_zone: u64,
    /// Pages handed out, so that consecutive mappings start in different sets of a cache.
    pages: u64,
}

/// DMA outside every mapping.
#[derive(Debug, PartialEq, Eq)]
pub struct Unmapped;

impl Iommu {
    /// Returns the device's name for a range.
    ///
    /// # Safety
    /// As for [`Backend::map`](ferrule_device::Backend::map).
    pub unsafe fn map(&mut self, start: NonNull<u8>, length: usize) -> HostAddress {
        let pointer = start.addr().get();
        let address = self.alias(pointer, length).unwrap_or_else(|| self.allocate(pointer, length));
        self.mappings.entry((address, length)).or_insert(Mapping { start, count: 0 }).count += 1;
        if length != 0 {
            self.addresses.insert((pointer, length), address);
        }
        HostAddress(address)
    }

    /// Of several mappings that start at `address`, the longest stays.
    pub fn unmap(&mut self, HostAddress(address): HostAddress) {
        let mut candidates = self.mappings.range_mut((address, 0)..=(address, usize::MAX));
        let Some((&(_, length), mapping)) = candidates.next() else { return };
        mapping.count -= 1;
        if mapping.count == 0 {
            self.addresses.remove(&(mapping.start.addr().get(), length));
            self.mappings.remove(&(address, length));
            self.recent = Default::default();
        }
    }

    /// The address that a live mapping implies for a range that overlaps it.
    fn alias(&self, pointer: usize, length: usize) -> Option<u64> {
        if let Some(&address) = self.addresses.get(&(pointer, length)) {
            return Some(address);
        }
        // If any mapping overlaps the range, the last that starts below its end shares that zone.
        let end = pointer + length;
        let (_, &nearest) = self.addresses.range(..(end, 0)).next_back()?;
        self.zone(nearest).find_map(|(&(address, mapped), mapping)| {
            let start = mapping.start.addr().get();
            (start.max(pointer) < end.min(start + mapped))
                .then(|| address.wrapping_add(pointer as u64).wrapping_sub(start as u64))
        })
    }

    fn allocate(&mut self, pointer: usize, length: usize) -> u64 {
        loop {
            self.last_zone = self.last_zone % (ZONES - 1) + 1;
            if self.zone(self.last_zone * ZONE).next().is_none() {
                break;
            }
        }
        let stagger = self.pages * PAGE;
        self.pages = (self.pages + (length as u64).div_ceil(PAGE)) % (1 << 18);
        self.last_zone * ZONE + ZONE / 2 + stagger + (pointer % ALIGNMENT) as u64
    }

    fn zone(&self, address: u64) -> impl Iterator<Item = (&(u64, usize), &Mapping)> {
        self.mappings.range((address & !(ZONE - 1), 0)..=(address | (ZONE - 1), usize::MAX))
    }

    fn translate(&self, HostAddress(at): HostAddress, length: usize) -> Result<*mut u8, Unmapped> {
        let holds = |&((address, mapped), _): &Found| {
            at.checked_sub(address)
                .is_some_and(|skipped| skipped.saturating_add(length as u64) <= mapped as u64)
        };
        let search = || {
            let below = self.mappings.range(..=(at, usize::MAX)).rev();
            let near = below.take_while(|((address, _), _)| at - address < ZONE);
            near.map(|(&range, &mapping)| (range, mapping)).find(holds)
        };
        let recent = &self.recent[(at / ZONE) as usize % self.recent.len()];
        let found = recent.get().filter(holds).or_else(search).ok_or(Unmapped)?;
        recent.set(Some(found));
        let ((address, _), mapping) = found;
        Ok(mapping.start.as_ptr().wrapping_add((at - address) as usize))
    }

    /// Speeds the simulation up: the read that is on its way then finds this CPU's cache warm.
    pub fn prefetch(&self, at: HostAddress) {
        if let Ok(pointer) = self.translate(at, 1) {
            racy::prefetch(pointer);
        }
    }

    /// Reads mapped memory.
    pub fn read(&self, from: HostAddress, into: &mut [u8]) -> Result<(), Unmapped> {
        if !into.is_empty() {
            // SAFETY: the range lies in a mapping, which `map`'s caller keeps valid and shared.
            unsafe { racy::read(self.translate(from, into.len())?, into) };
        }
        Ok(())
    }

    /// Writes mapped memory.
    pub fn write(&self, to: HostAddress, bytes: &[u8]) -> Result<(), Unmapped> {
        if !bytes.is_empty() {
            // SAFETY: as in `read`.
            unsafe { racy::write(self.translate(to, bytes.len())?, bytes) };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferrule_device::Pages;

    fn map(iommu: &mut Iommu, pages: &Pages, offset: usize, length: usize) -> HostAddress {
        assert!(offset + length <= pages.length());
        // SAFETY: the range is inside `pages`, which every test keeps for longer than the IOMMU.
        unsafe { iommu.map(pages.non_null().add(offset), length) }
    }

    #[test]
    fn addresses_keep_alignment_but_not_placement() {
        let pages = Pages::private(8192).unwrap();
        let address = |offset| map(&mut Iommu::default(), &pages, offset, 100).0;
        assert_eq!(address(0) % PAGE, 0);
        assert_eq!(address(4096 + 48), address(0));
        assert_eq!(address(16 + 3), address(0) + 3);
    }

    #[test]
    fn only_live_mappings_can_be_reached() {
        let pages = Pages::private(4096).unwrap();
        let mut iommu = Iommu::default();
        let address = map(&mut iommu, &pages, 64, 16);
        assert_eq!(iommu.write(address + 8, &[7; 8]), Ok(()));
        for outside in [address + 9, address + u64::MAX, HostAddress(0), HostAddress(u64::MAX)] {
            assert_eq!(iommu.write(outside, &[1; 8]), Err(Unmapped));
        }
        let mut bytes = [9; 16];
        iommu.read(address, &mut bytes).unwrap();
        assert_eq!(bytes, [[0; 8], [7; 8]].as_flattened());

        iommu.unmap(address);
        assert_ne!(map(&mut iommu, &pages, 64, 16), address);
        assert_eq!(iommu.read(address, &mut bytes), Err(Unmapped));
    }

    #[test]
    fn overlapping_mappings_agree_and_outlive_each_other() {
        let pages = Pages::private(4096).unwrap();
        let mut iommu = Iommu::default();
        let middle = map(&mut iommu, &pages, 1000, 1000);
        assert_eq!(map(&mut iommu, &pages, 1100, 8), middle + 100);
        assert_eq!(map(&mut iommu, &pages, 1900, 500), middle + 900);
        let early = map(&mut iommu, &pages, 500, 501);
        assert_eq!(early + 500, middle);
        assert_ne!(map(&mut iommu, &pages, 2400, 8), middle + 1400, "it only adjoins");

        assert_eq!(map(&mut iommu, &pages, 1000, 1000), middle);
        iommu.unmap(middle);
        assert_eq!(iommu.write(middle + 500, &[1]), Ok(()));
        iommu.unmap(middle);
        assert_eq!(iommu.write(middle + 500, &[1]), Err(Unmapped));
        assert_eq!(iommu.write(middle + 100, &[1]), Ok(()));
    }
}
