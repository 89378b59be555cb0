//! The timed hardware model: many NICs in one process, on a virtual clock.

use std::sync::Mutex;

pub use ferrule_hw_model::model::{Config, ConfigError};

use crate::{Device, Error, Job, Result};

/// Modelled NICs with their hosts' buses and the links between them.
pub struct Fabric {
    model: ferrule_hw_model::model::Fabric,
    devices: Vec<Device>,
}

impl Fabric {
    /// A fabric of `ranks` NICs.
    pub fn new(config: &Config, ranks: u32) -> Result<Self> {
        let model = ferrule_hw_model::model::Fabric::new(config, ranks)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let devices =
            (0..ranks).map(|rank| Device::open(model.backend(rank))).collect::<Result<_>>()?;
        Ok(Self { model, devices })
    }

    /// Every rank's device, for one thread to drive.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Runs `program` once for each rank, and returns their results.
    pub fn run<T: Send>(self, program: impl Fn(Job) -> T + Sync) -> Result<Vec<T>> {
        let jobs: Vec<_> =
            Job::of_devices(self.devices)?.into_iter().map(Some).map(Mutex::new).collect();
        let take = |rank: u32| jobs[rank as usize].lock().ok()?.take();
        Ok(self.model.run(|rank| take(rank).map(&program)).into_iter().flatten().collect())
    }
}
