//! Ports: where a rank's messages arrive, and the memory that the NIC keeps them in.

use std::time::Duration;

use ferrule_abi::CommandCode;
use ferrule_abi::message::PortLayout;

use super::Endpoint;
use crate::admin::{Admin, OpenPort};
use crate::dma::Dma;
use crate::{Device, Error, Result, limits};

/// The default operations and unexpected bytes, where a port takes memory as it needs it.
const AMPLE: (usize, usize) = (1 << 21, 256 << 20);
/// The same on a card, which has all of it pinned: 25 MiB.
const PINNED: (usize, usize) = (1 << 16, 8 << 20);

/// How to open a port. Each limit that is not given is the device's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Port {
    /// Its number.
    pub number: u8,
    /// Posted receives and unfinished sends at once.
    pub operations: Option<usize>,
    /// The cap on memory for messages that come before their receive.
    pub unexpected_bytes: Option<usize>,
    /// How long messages may be held back before a wait fails.
    pub patience: Option<Duration>,
}

impl Port {
    /// Its operations and its unexpected bytes on `device`.
    pub fn limits(&self, device: &Device) -> (usize, usize) {
        let is_pinned = device.backend().pins_pages() && device.backend().runs_alone();
        let (operations, bytes) = if is_pinned { PINNED } else { AMPLE };
        (self.operations.unwrap_or(operations), self.unexpected_bytes.unwrap_or(bytes))
    }
}

impl<T> Endpoint<T> {
    pub(super) fn open_port(&mut self, options: Port) -> Result<()> {
        let number = options.number;
        let (operations, unexpected_bytes) = options.limits(&self.domain.device);
        Error::check_limit("ports", usize::from(number) + 1, limits::PORTS)?;
        Error::check_limit(
            "operations of a port",
            operations,
            PortLayout::MAX_OPERATIONS as usize,
        )?;
        Error::check_limit(
            "bytes of unexpected messages",
            unexpected_bytes,
            PortLayout::MAX_UNEXPECTED_BYTES as usize,
        )?;
        let (operations, unexpected_bytes) = (operations.max(1) as u32, unexpected_bytes as u64);
        let (senders, port) = (self.domain.device.identity().peers, number);
        let mut layout =
            PortLayout { operations, unexpected_bytes, port, senders, ..PortLayout::default() };

        let mut admin = self.domain.device.admin();
        let port = match &mut admin.ports[usize::from(number)] {
            Some(port) => port,
            unopened => {
                let grant = || Dma::zeroed(self.rings.backend(), layout.bytes() as usize);
                let memory = (!self.domain.device.is_coherent()).then(grant).transpose()?;
                layout.memory = memory.as_ref().map(Dma::address).unwrap_or_default();
                unopened.insert(OpenPort { layout, in_use: false, _memory: memory })
            }
        };
        if port.in_use {
            return Err(Error::Invalid(format!(
                "another queue has port {number}; drop it, or use another port"
            )));
        }
        if (port.layout.operations, port.layout.unexpected_bytes) != (operations, unexpected_bytes)
        {
            return Err(Error::Invalid(format!(
                "port {number} keeps the limits that it was first opened with; give those, or use another port"
            )));
        }
        (port.in_use, self.port) = (true, Some(options));
        let layout = PortLayout { context: self.rings.context, ..port.layout };
        admin.run(CommandCode::OpenPort, layout)
    }

    /// Frees the port for another queue, once this one's context is gone.
    pub(super) fn release_port(&self, admin: &mut Admin) {
        if let Some(port) =
            self.port.and_then(|options| admin.ports[usize::from(options.number)].as_mut())
        {
            port.in_use = false;
        }
    }
}
