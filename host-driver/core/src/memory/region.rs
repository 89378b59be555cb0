//! Memory that is registered with the NIC, for as long as this lives.

use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_abi::{Access, CommandCode, Key, Registration};
use ferrule_device::HostWork;

use crate::dma::Dma;
use crate::{Device, Domain, Error, Result};

/// Secrets come from the kernel.
pub fn random_word() -> Result<u64> {
    ferrule_device::random_word()
        .map_err(|cause| Error::system("make a key", cause, "allow the getrandom call"))
}

/// Memory that is registered with the NIC.
pub struct Region {
    /// What a descriptor or a peer presents.
    pub key: Key,
    /// Its bytes.
    pub memory: Dma,
    /// Its notification counters.
    pub counters: Option<Dma>,
    revoked: AtomicBool,
    /// Its device.
    pub device: Device,
}

impl Region {
    /// Memory that only the domain's own queues can use.
    pub fn local(domain: &Domain, memory: Dma, writable: bool) -> Result<Self> {
        let mut settings = Registration::default();
        settings.region.access.set(Access::LOCAL_WRITE, writable);
        Self::new(domain, memory, None, settings)
    }

    /// `settings` gives the access, policy, context and share; the rest comes from the memory.
    pub fn new(
        domain: &Domain,
        memory: Dma,
        counters: Option<Dma>,
        settings: Registration,
    ) -> Result<Self> {
        let (secret, device) = (random_word()?, &domain.device);
        device.backend().charge(HostWork::Register(memory.length()));
        let mut admin = device.admin();
        Error::check_limit("windows and buffers", admin.regions.len() + 1, admin.most_regions)?;
        let key = Key::new(admin.regions.insert(()) as u16, (secret >> 16).max(1));
        let region = ferrule_abi::Region {
            key,
            base: memory.address(),
            length: memory.length() as u64,
            counters: counters.as_ref().map(Dma::address).unwrap_or_default(),
            notifications: counters.as_ref().map_or(0, |counters| counters.length() / 8) as u32,
            domain: domain.id,
            ..settings.region
        };
        admin.run(CommandCode::Register, Registration { region, ..settings })?;
        Ok(Self { key, memory, counters, revoked: AtomicBool::new(false), device: device.clone() })
    }

    /// Makes the NIC write back and forget what it caches of the region.
    pub fn synchronize(&self) -> Result<()> {
        self.device.check_own()?;
        if self.device.is_coherent() {
            return Ok(());
        }
        let mut admin = self.device.admin();
        if self.revoked.load(Ordering::Relaxed) {
            Ok(())
        } else {
            admin.run(CommandCode::Synchronize, self.key)
        }
    }

    /// Makes a read-only local region stand for `copy`, which is as long and outlives it. The NIC
    /// does not read its own memory afterwards, whatever the result.
    pub(crate) fn relocate(&self, copy: &Dma) -> Result<()> {
        self.device.check_own()?;
        self.device.admin().run(CommandCode::Relocate, [self.key.0, copy.address().0])
    }

    /// No NIC touches the memory afterwards, whatever the result.
    pub fn revoke(&self) -> Result<()> {
        self.device.check_own()?;
        let mut admin = self.device.admin();
        if self.revoked.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        admin.regions.remove(self.key.slot().into());
        admin.run(CommandCode::Deregister, self.key)?;
        drop(admin);
        self.device.backend().charge(HostWork::Deregister(self.memory.length()));
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // A failure has stopped the device, so the memory may go all the same.
        let _ = self.revoke();
    }
}
