//! What a forked child hears when it uses its parent's device.

use crate::memory::Backend;
use crate::process::{INHERITED, is_forked};
use crate::{Device, Error, Result};

/// Whether an ancestor of this process opened it. Its locks may then be held for good.
#[inline]
pub(crate) fn is_inherited(backend: &Backend) -> bool {
    is_forked() && backend.fault() == Some(INHERITED)
}

impl Device {
    /// Whether an ancestor of this process opened it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        is_inherited(self.backend())
    }

    /// Fails if so.
    #[inline]
    pub fn check_own(&self) -> Result<()> {
        if self.is_inherited() { Err(Error::Inherited) } else { Ok(()) }
    }
}
