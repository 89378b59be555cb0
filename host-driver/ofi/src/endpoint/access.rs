//! Reads and writes.
//!
//! Remote CQ data follows its write as a *notice*: a message that the NIC holds back until the write
//! is complete. A notice is untagged but has a tag, so no receive of the program's can take it.

use ferrule_abi::message::{ANY_SOURCE, Assurance};
use ferrule_abi::{Completion, Descriptor, Flags, INLINE_BYTES, Key, Opcode};
use ferrule_core::WindowKey;
use ferrule_ofi_abi::*;

use super::arrivals::Arrival;
use super::messages::HAS_DATA;
use super::posting::{Rest, UNHEARD};
use super::{Call, Endpoint};
use crate::completions::Entry;
use crate::error::{Result, require};
use crate::pieces::Pieces;
use crate::resources::Resources;

/// A notice's tag has this bit, over its write's length. Its payload is the key and the offset.
const NOTICE_TAG: u64 = 1 << 63;
/// The id of a receive for a notice, and how many of those are posted.
pub const NOTICE: u64 = UNHEARD + 1;
const NOTICES: usize = 64;

/// Where an operation goes in a peer's memory.
#[derive(Clone, Copy)]
pub struct Place {
    pub key: u64,
    pub offset: u64,
    /// The bytes or elements there, if the call states them apart from its local memory's.
    pub extent: Option<usize>,
}

impl Place {
    #[inline(always)]
    pub fn new(offset: u64, key: u64) -> Self {
        Self { key, offset, extent: None }
    }
}

fn notice(opcode: Opcode) -> Descriptor {
    let (opcode, flags) = (opcode as u8, Flags::UNTAGGED | Flags::INLINE);
    Descriptor { opcode, flags, length: INLINE_BYTES as u64, ..Descriptor::default() }
}

impl Endpoint {
    /// Aims an operation on `extent` bytes or elements at a place of the peer at `address`.
    #[inline(always)]
    pub(super) fn aim(
        &self,
        resources: &Resources,
        descriptor: &mut Descriptor,
        (address, place, extent): (u64, Place, usize),
        arrival: Arrival,
    ) -> Result {
        (descriptor.key, descriptor.offset) = (WindowKey::meant_by(place.key), place.offset);
        if self.name_at(resources, address)?.is_notified() {
            descriptor.flags |= Flags::NOTIFY;
            descriptor.notification = arrival as u16;
        }
        require(place.extent.is_none_or(|stated| stated >= extent), FI_EINVAL)
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        resources: &mut Resources,
        call: Call,
        from: Pieces,
        to: Place,
    ) -> Result {
        let operation = (Opcode::Put, FI_RMA | FI_WRITE);
        let mut draft = self.admit_outgoing(resources, &call, operation, FI_REMOTE_CQ_DATA)?;
        self.aim(
            resources,
            &mut draft.descriptor,
            (call.address, to, from.length()),
            Arrival::Write,
        )?;
        self.read_from(&mut draft, from)?;
        if draft.flags & FI_REMOTE_CQ_DATA != 0 {
            // After an inject the program may never call again, so the notice cannot wait for room.
            if self.nic.room() < 2 {
                self.progress_for_room(resources)?;
                require(self.has_room() && self.nic.room() >= 2, FI_EAGAIN)?;
            }
            let mut notice = Descriptor { id: UNHEARD, ..notice(Opcode::Send) };
            if self.needs_acknowledgement(&draft) {
                (notice.atomic_op, notice.id) =
                    (Assurance::Delivered as u8, self.nic.table.next_place() as u64);
                notice.flags |= Flags::SIGNAL;
                draft.rest = Some(Box::new(Rest::Notice { _copy: draft.rest, outcome: None }));
            }
            self.unflushed[draft.descriptor.peer as usize] = true;
            self.backlog.push_back(Descriptor {
                flags: notice.flags | Flags::FENCE,
                peer: draft.descriptor.peer,
                key: Key(NOTICE_TAG | draft.descriptor.length),
                offset: call.data % HAS_DATA,
                notification: self.name_at(resources, call.address)?.port().into(),
                local: [draft.descriptor.key.0, to.offset],
                ..notice
            });
        }
        self.post(resources, draft);
        Ok(())
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        resources: &mut Resources,
        call: Call,
        into: Pieces,
        from: Place,
    ) -> Result {
        let mut draft =
            self.admit_outgoing(resources, &call, (Opcode::Get, FI_RMA | FI_READ), 0)?;
        self.aim(
            resources,
            &mut draft.descriptor,
            (call.address, from, into.length()),
            Arrival::Read,
        )?;
        self.write_to(&mut draft, into)?;
        self.post(resources, draft);
        Ok(())
    }

    pub(super) fn expect_notices(&mut self) {
        if self.caps & (FI_RMA | FI_REMOTE_WRITE) == FI_RMA | FI_REMOTE_WRITE {
            (0..NOTICES).for_each(|_| self.expect_notice());
        }
    }

    fn expect_notice(&mut self) {
        let notice = notice(Opcode::Receive);
        self.backlog.push_back(Descriptor {
            flags: notice.flags | Flags::SIGNAL,
            peer: ANY_SOURCE,
            id: NOTICE,
            key: Key(NOTICE_TAG),
            offset: !NOTICE_TAG,
            ..notice
        });
    }

    /// A write that was refused has its notice too, and gets no entry.
    pub(super) fn take_notice(&mut self, resources: &mut Resources, notice: &Completion) {
        self.expect_notice();
        let ([key, offset], length) = (notice.value, notice.tag & !NOTICE_TAG);
        if let Some(queue) = self.receive.queue
            && notice.seal.status == 0
            && resources.admits_write(Key(key), offset, length)
        {
            let mut entry = Entry::new(0, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
            (entry.fields.len, entry.fields.data) = (length as usize, notice.immediate);
            resources.sinks[queue].push(entry);
        }
    }
}
