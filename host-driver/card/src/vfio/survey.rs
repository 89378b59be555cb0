//! What the kernel says of the cards in this host, and what keeps each from being used.

use std::fs;
use std::path::{Path, PathBuf};

use ferrule_abi::card::pci;
use rustix::fs::{Access, access};
use rustix::process::{Resource, geteuid, getrlimit};

use super::Address;

pub(super) const DRIVER: &str = "vfio-pci";
/// Drivers that start no DMA of their own, and so may share a group with a card.
const HARMLESS_DRIVERS: [&str; 3] = [DRIVER, "pci-stub", "pcieport"];
/// A rank pins about 5 MiB before it has a window.
const USEFUL_LOCKED_BYTES: u64 = 64 << 20;

/// Before this, a process that forks may lose pages that it has pinned to its child, and then no
/// longer sees what the card writes there.
const OLDEST_KERNEL: [u32; 2] = [5, 9];
/// The same for private hugetlbfs pages.
const COPIES_HUGE_PAGES: [u32; 2] = [5, 12];

/// A card in this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// Where it is.
    pub address: Address,
    /// What keeps this user from opening it, each with its cure.
    pub faults: Vec<String>,
    /// What limits its use, each with its cure.
    pub warnings: Vec<String>,
}

/// The cards in this host. It opens none.
pub fn survey() -> Vec<Found> {
    let (system, limit) = (System::real(), getrlimit(Resource::Memlock).current);
    let warnings = Vec::from_iter(limit.filter(|_| !geteuid().is_root()).and_then(locked_memory));
    let found =
        |address| Found { address, faults: system.faults(address), warnings: warnings.clone() };
    system.cards().into_iter().map(found).collect()
}

fn locked_memory(limit: u64) -> Option<String> {
    (limit < USEFUL_LOCKED_BYTES).then(|| {
        format!(
            "the locked-memory limit is {} KiB, and each rank pins 5 MiB and all its windows; \
             raise it with `ulimit -l`, or with memlock in /etc/security/limits.conf",
            limit >> 10
        )
    })
}

/// The folder that holds `sys`, `dev` and `proc`.
pub(super) struct System(pub PathBuf);

impl System {
    pub fn real() -> Self {
        Self("/".into())
    }

    pub fn bus(&self) -> PathBuf {
        self.0.join("sys/bus/pci")
    }

    pub fn device(&self, address: Address) -> PathBuf {
        self.bus().join("devices").join(address.to_string())
    }

    pub fn driver(&self, address: Address) -> Option<String> {
        link_name(&self.device(address).join("driver"))
    }

    /// The file through which the card's group is opened.
    pub fn group_file(&self, address: Address) -> Option<PathBuf> {
        Some(self.0.join("dev/vfio").join(link_name(&self.device(address).join("iommu_group"))?))
    }

    pub fn is_card(&self, address: Address) -> bool {
        [("vendor", pci::VENDOR), ("device", pci::DEVICE)].into_iter().all(|(name, number)| {
            let text = fs::read_to_string(self.device(address).join(name));
            text.is_ok_and(|text| text.trim() == format!("{number:#06x}"))
        })
    }

    fn cards(&self) -> Vec<Address> {
        let mut all = addresses_in(&self.bus().join("devices"));
        all.retain(|&address| self.is_card(address));
        all
    }

    /// The faults that binding the card does not cure.
    pub fn lasting_faults(&self, address: Address) -> Vec<String> {
        if !self.is_card(address) {
            return vec![format!(
                "there is no Ferrule card at {address}; `ferrule info` lists them"
            )];
        }
        if self.group_file(address).is_none() {
            return vec![
                "the IOMMU is off; turn on VT-d or AMD-Vi in the host's firmware, and boot with \
                 intel_iommu=on on an Intel host"
                    .into(),
            ];
        }
        let members = addresses_in(&self.device(address).join("iommu_group/devices"));
        let rivals = members.into_iter().filter(|&other| other != address).filter_map(|other| {
            let driver = self.driver(other).filter(|name| !HARMLESS_DRIVERS.contains(&&**name))?;
            Some(format!(
                "it shares its IOMMU group with {other}, which {driver} drives; \
                 move the card to another slot, or unbind that device"
            ))
        });
        rivals.chain(self.old_kernel()).collect()
    }

    /// The kernel's release, if that is older than `version`.
    fn kernel_before(&self, version: [u32; 2]) -> Option<String> {
        let release = fs::read_to_string(self.0.join("proc/sys/kernel/osrelease")).ok()?;
        let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
        ([numbers.next()??, numbers.next()??] < version).then(|| release.trim().into())
    }

    /// Where to look for huge pages, if a fork would share those that are pinned.
    pub fn smaps_for_forks(&self) -> Option<PathBuf> {
        self.kernel_before(COPIES_HUGE_PAGES).map(|_| self.0.join("proc/self/smaps"))
    }

    fn old_kernel(&self) -> Option<String> {
        let [major, minor] = OLDEST_KERNEL;
        self.kernel_before(OLDEST_KERNEL).map(|release| {
            format!(
                "on Linux {release} a fork can part a program from the memory that its card uses; \
                 use Linux {major}.{minor} or later"
            )
        })
    }

    pub fn faults(&self, address: Address) -> Vec<String> {
        let mut faults = self.lasting_faults(address);
        let Some(group) = self.group_file(address).filter(|_| self.is_card(address)) else {
            return faults;
        };
        let cure = format!("run `sudo ferrule bind {address}`");
        match self.driver(address).as_deref() {
            None => faults.push(format!("no driver is bound to it; {cure}")),
            Some(DRIVER) if access(&group, Access::READ_OK | Access::WRITE_OK).is_ok() => {}
            Some(DRIVER) => faults.push(format!("you may not open {}; {cure}", group.display())),
            Some(other) => faults.push(format!("it is bound to {other}, not {DRIVER}; {cure}")),
        }
        faults
    }
}

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

fn addresses_in(folder: &Path) -> Vec<Address> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut addresses: Vec<_> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    addresses.sort();
    addresses
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_fault_is_named_until_it_is_cured() -> std::io::Result<()> {
        let root = tempfile::tempdir()?;
        let system = System(root.path().into());
        let [card, disk]: [Address; 2] = ["3b:00.0", "3b:00.1"].map(|text| text.parse().unwrap());
        let assert_faults = |expected: &[&str]| {
            let faults = system.faults(card);
            let named = faults.iter().zip(expected).all(|(fault, words)| fault.contains(words));
            assert!(named && faults.len() == expected.len(), "{faults:?}");
        };
        assert_faults(&["no Ferrule card"]);
        for (address, device) in [(card, pci::DEVICE), (disk, 1)] {
            fs::create_dir_all(system.device(address))?;
            fs::write(system.device(address).join("vendor"), format!("{:#06x}\n", pci::VENDOR))?;
            fs::write(system.device(address).join("device"), format!("{device:#06x}\n"))?;
        }
        assert_eq!(system.cards(), [card]);
        assert_faults(&["IOMMU is off"]);

        let group = root.path().join("sys/kernel/iommu_groups/7");
        for member in [card, disk] {
            fs::create_dir_all(group.join("devices").join(member.to_string()))?;
        }
        symlink(&group, system.device(card).join("iommu_group"))?;
        assert_faults(&["no driver"]);
        let driver = |address| system.device(address).join("driver");
        symlink("drivers/xdma", driver(card))?;
        symlink("drivers/nvme", driver(disk))?;
        assert_faults(&["with 0000:3b:00.1, which nvme drives", "bound to xdma"]);
        fs::remove_file(driver(disk))?;
        fs::remove_file(driver(card))?;
        symlink("drivers/vfio-pci", driver(card))?;
        assert_faults(&["may not open"]);
        fs::create_dir_all(root.path().join("dev/vfio"))?;
        fs::write(root.path().join("dev/vfio/7"), "")?;
        assert_faults(&[]);

        let kernel = root.path().join("proc/sys/kernel");
        fs::create_dir_all(&kernel)?;
        let old = &["use Linux 5.9"][..];
        for (release, faults) in
            [("5.4.0-9\n", old), ("5.8-rc1", old), ("5.10.0", &[]), ("6.1", &[])]
        {
            fs::write(kernel.join("osrelease"), release)?;
            assert_faults(faults);
        }
        Ok(())
    }
}
