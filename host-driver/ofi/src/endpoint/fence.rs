//! What `FI_FENCE` needs beyond the NIC's own fence. That does not wait for messages, and comes too
//! late for an operation whose data is copied as it is posted, and is the result of an earlier one.

use ferrule_abi::message::Assurance;
use ferrule_abi::{Descriptor, Flags, Opcode, Peer};
use ferrule_ofi_abi::*;

use super::Endpoint;
use super::posting::{Pending, Rest};
use crate::error::{Result, require};
use crate::resources::Resources;

impl Endpoint {
    /// Makes the program try again until its messages to `peer` are there and its reads are back.
    /// Holding the operation back instead would also hold the receives that the peer may be waiting for.
    #[cold]
    pub(super) fn await_earlier(
        &mut self,
        resources: &mut Resources,
        address: u64,
        peer: Peer,
    ) -> Result {
        let port = self.name_at(resources, address)?.port();
        // A flush would pass a send that waits for its receive.
        self.check_earlier_over(resources, peer)?;
        if self.unflushed[peer as usize] {
            require(self.has_room(), FI_EAGAIN)?;
            self.unflushed[peer as usize] = false;
            let rest = Some(Box::new(Rest::Flush));
            let flush = Pending { flags: FI_SEND, peer, rest, ..Pending::default() };
            let descriptor = Descriptor {
                opcode: Opcode::Send as u8,
                flags: Flags::INLINE,
                atomic_op: Assurance::Flushed as u8,
                peer,
                notification: port.into(),
                id: self.nic.table.next_place() as u64,
                ..Descriptor::default()
            };
            // SAFETY: it names no memory.
            unsafe { self.nic.post(descriptor, Some(flush), false) };
            self.check_earlier_over(resources, peer)?;
        }
        require(self.has_room(), FI_EAGAIN)
    }

    fn check_earlier_over(&mut self, resources: &mut Resources, peer: Peer) -> Result {
        self.progress_for_room(resources)?;
        let is_awaited = |it: &Pending| it.flags & (FI_SEND | FI_READ) != 0 && it.peer == peer;
        require(!self.nic.table.iter().any(|(_, it)| is_awaited(it)), FI_EAGAIN)
    }
}
