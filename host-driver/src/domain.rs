//! Protection domains.

use std::fmt;

use crate::Device;

/// A protection domain: its queues can use its own memory only, as the local side of an operation.
/// Clones are the same domain.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
/// # let peer = window.remote();
/// use ferrule::{Status, Work};
///
/// let foreign = job.device().domain().buffer(8)?;
/// queue.post(Work::put(peer.at(0), foreign))?;
/// assert_eq!(queue.wait()?.status(), Status::LocalKey);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone)]
pub struct Domain {
    pub(crate) device: Device,
    pub(crate) core: ferrule_core::Domain,
}

impl Device {
    /// A new protection domain.
    pub fn domain(&self) -> Domain {
        Domain { device: self.clone(), core: self.0.domain() }
    }
}

impl Domain {
    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Domain({:?})", self.device)
    }
}
