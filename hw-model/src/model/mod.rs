//! The timed model: many NICs in one process, each running the real firmware on virtual time.
//!
//! Nothing here depends on the wall clock, on thread scheduling or on where memory was allocated,
//! so one [`Config`] and one program always give the same events at the same times.

mod agenda;
mod backend;
mod config;
mod event;
mod fabric;
mod hosts;
mod iommu;
mod link;
mod network;
mod node;
mod pcie;
mod platform;
mod sram;
mod stepping;
#[cfg(test)]
mod tests;
mod time;
mod turns;
mod world;

pub use config::{
    CacheConfig, Config, ConfigError, FaultConfig, FirmwareConfig, HostConfig, LinkConfig,
    PcieConfig, TransportConfig,
};
pub use fabric::Fabric;
pub use ferrule_firmware::Replacement;
pub use iommu::{Iommu, Unmapped};
pub use pcie::Traffic;
