//! Operations that need no queue: the descriptor goes to the firmware by value, and so comes back
//! its result.

use ferrule_abi::Descriptor;

use super::Endpoint;
use crate::Backend;

/// Works on shared windows, and sends short messages, beside an endpoint, from any thread.
pub struct Visitor {
    backend: Backend,
    domain: u32,
    has_port: bool,
}

impl Visitor {
    /// The domain of its local memory.
    pub fn domain(&self) -> u32 {
        self.domain
    }

    /// As [`Backend::visit`](ferrule_device::Backend::visit), which waits for no earlier work.
    ///
    /// # Safety
    /// The memory that it names is valid for the operation through the call.
    #[inline(always)]
    pub unsafe fn visit(&self, descriptor: &Descriptor, bytes: &[u8]) -> Option<[u64; 2]> {
        self.backend.visit(descriptor, self.domain, bytes)
    }

    /// As [`Backend::send_beside`](ferrule_device::Backend::send_beside).
    #[inline(always)]
    pub fn send(&self, descriptor: &Descriptor, bytes: &[u8]) -> bool {
        self.has_port && self.backend.send_beside(descriptor, bytes)
    }
}

impl<T> Endpoint<T> {
    /// None if its device has no shared windows, or a trace must see every operation.
    pub fn visitor(&self) -> Option<Visitor> {
        let (domain, has_port) = (self.domain.id, self.port.is_some());
        (self.runs_nic && !self.is_traced()).then(|| Visitor {
            backend: self.backend().clone(),
            domain,
            has_port,
        })
    }
}
