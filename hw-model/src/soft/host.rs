//! Which ranks share a host.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Where a process runs. Processes with equal values can share memory; a container with
/// namespaces of its own is a host of its own. It travels as its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Host {
    boot: [u8; 40],
    network: u64,
    processes: u64,
}

impl Host {
    /// This process's.
    pub fn current() -> io::Result<Self> {
        let namespace = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).map(|file| file.ino());
        let mut boot = [0; 40];
        let id = fs::read("/proc/sys/kernel/random/boot_id")?;
        boot.iter_mut().zip(id).for_each(|(byte, digit)| *byte = digit);
        Ok(Self { boot, network: namespace("net")?, processes: namespace("pid")? })
    }

    /// Whether both have the same loopback interface.
    pub fn shares_loopback(&self, other: &Self) -> bool {
        (self.boot, self.network) == (other.boot, other.network)
    }
}
