//! Sends and receives, with and without tags.

use ferrule_abi::message::{ANY_SOURCE, Assurance};
use ferrule_abi::{Completion, Descriptor, Flags, Key, Opcode};
use ferrule_ofi_abi::*;

use super::leavers::UNMET;
use super::posting::{Draft, Pending, Rest, UNHEARD};
use super::{Call, Endpoint};
use crate::error::{Errno, Result, require};
use crate::pieces::Pieces;
use crate::resources::Resources;

/// Set in a message's immediate data if the bits below are remote CQ data.
pub const HAS_DATA: u64 = 1 << 32;
/// The bits above that are a ticket.
const TICKET_SHIFT: u32 = 64 - TICKET_BITS;
/// Of a synchronous send's ticket. The MPIs' own bits lie above so many of a tag.
pub const TICKET_BITS: u32 = 31;

/// With both of an MPI's bits set, it matches none of that MPI's own receives.
pub fn answer_tag(ticket: u32) -> u64 {
    !u64::from(ticket)
}

/// Of a completed receive: the ticket that its sender wants answered, or zero.
#[inline(always)]
pub fn ticket(completion: &Completion) -> u32 {
    (completion.immediate >> TICKET_SHIFT) as u32
}

#[inline(always)]
fn kind(is_tagged: bool) -> (u64, Flags) {
    if is_tagged { (FI_TAGGED, Flags::empty()) } else { (FI_MSG, Flags::UNTAGGED) }
}

impl Endpoint {
    #[inline(always)]
    pub fn send(
        &mut self,
        resources: &mut Resources,
        call: Call,
        from: Pieces,
        tag: Option<u64>,
    ) -> Result {
        let (kind, options) = kind(tag.is_some());
        let operation = (Opcode::Send, kind | FI_SEND);
        let mut draft = self.admit_outgoing(resources, &call, operation, FI_REMOTE_CQ_DATA)?;
        draft.descriptor.flags |= options;
        draft.descriptor.key = Key(tag.unwrap_or(0));
        if draft.flags & FI_REMOTE_CQ_DATA != 0 {
            draft.descriptor.offset = HAS_DATA | (call.data % HAS_DATA);
        }
        draft.descriptor.offset |= u64::from(call.ticket) << TICKET_SHIFT;
        if self.needs_acknowledgement(&draft) {
            draft.descriptor.atomic_op = Assurance::Delivered as u8;
        }
        self.unflushed[draft.descriptor.peer as usize] = true;
        if !self.send_beside(resources, &draft, &from) {
            self.read_from(&mut draft, from)?;
            self.post(resources, draft);
        }
        Ok(())
    }

    /// A tagged receive has its tag, and the bits of that to ignore.
    #[inline(always)]
    pub fn receive(
        &mut self,
        resources: &mut Resources,
        call: Call,
        into: Pieces,
        tag: Option<(u64, u64)>,
    ) -> Result {
        let (kind, options) = kind(tag.is_some());
        let special = FI_MULTI_RECV | tag.map_or(0, |_| FI_PEEK | FI_CLAIM | FI_DISCARD);
        let operation = (Opcode::Receive, kind | FI_RECV);
        let mut draft = self.admit(resources, &call, operation, special | FI_REMOTE_CQ_DATA)?;
        // A claimed message has its source, and programs leave the address unset.
        let is_directed = call.address != FI_ADDR_UNSPEC
            && self.allowed & FI_DIRECTED_RECV != 0
            && draft.flags & (FI_PEEK | FI_CLAIM) != FI_CLAIM;
        let (tag, ignore) = tag.unwrap_or_default();
        draft.descriptor = Descriptor {
            flags: options,
            peer: if is_directed { self.source(resources, call.address)? } else { ANY_SOURCE },
            key: Key(tag),
            offset: ignore,
            ..draft.descriptor
        };
        match into {
            Pieces::One(piece) if draft.flags & special == 0 => {
                self.write_to(&mut draft, Pieces::One(piece))?;
                self.post(resources, draft);
                Ok(())
            }
            _ => self.receive_rarely(resources, draft, into.moved()),
        }
    }

    #[cold]
    #[inline(never)]
    fn receive_rarely(
        &mut self,
        resources: &mut Resources,
        mut draft: Draft,
        into: Pieces,
    ) -> Result {
        let action = draft.flags & (FI_CLAIM | FI_DISCARD);
        if draft.flags & FI_PEEK != 0 {
            require(action != FI_CLAIM | FI_DISCARD, FI_EBADFLAGS)?;
            require(action != FI_CLAIM || draft.context != 0, FI_EINVAL)?;
            let handed_over = (action == 0).then(crate::layer::take_handed_over).flatten();
            let (action, claim) = handed_over.map_or((action, draft.context), |it| (FI_CLAIM, it));
            draft.descriptor.opcode = if action == 0 { Opcode::Peek } else { Opcode::Claim } as u8;
            draft.entry_flags |= FI_COMPLETION;
            draft.rest = Some(Box::new(Rest::Peek { action, claim }));
        } else if action != 0 {
            require(action & FI_CLAIM != 0, FI_EBADFLAGS)?;
            if action & FI_DISCARD != 0 {
                draft.rest = Some(Box::new(Rest::Discard));
            } else {
                self.write_to(&mut draft, into)?;
            }
            draft.descriptor.opcode = Opcode::ReceiveClaimed as u8;
            let record = self.claims.remove(&draft.context).ok_or(Errno(FI_EINVAL))?;
            draft.descriptor.key = Key(record);
        } else if draft.flags & FI_MULTI_RECV == 0 {
            self.write_to(&mut draft, into)?;
        } else {
            let Pieces::One(piece) = into else { return Err(Errno(FI_EINVAL)) };
            self.write_to(&mut draft, into)?;
            draft.descriptor.flags |= Flags::MULTI;
            draft.descriptor.set_least(self.least_room);
            draft.rest = Some(Box::new(Rest::Many { start: piece.address() }));
        }
        self.post(resources, draft);
        Ok(())
    }

    /// Receives the message that was claimed with another context.
    pub fn receive_handed_over(
        &mut self,
        resources: &mut Resources,
        call: Call,
        into: Pieces,
        claim: usize,
    ) -> Result {
        let record = *self.claims.get(&claim).ok_or(Errno(FI_EINVAL))?;
        self.claims.insert(call.context, record);
        let call = call.with_flags(FI_CLAIM | FI_COMPLETION, 0);
        let posted = self.receive(resources, call, into, Some((0, 0)));
        self.claims.remove(&call.context);
        posted.map(|()| _ = self.claims.remove(&claim))
    }

    /// Withdraws one receive that was posted with `context`, if it has no message yet.
    pub fn cancel(&mut self, resources: &mut Resources, context: usize) {
        let is_it = |it: &Pending| it.flags & FI_RECV != 0 && it.context == context;
        let found = self.nic.table.iter().find(|(_, it)| is_it(it) && !it.is_cancelled);
        let Some(id) = found.map(|(id, _)| id) else { return };
        let Some(receive) = self.nic.table.get_mut(id) else { return };
        receive.is_cancelled = true;
        if let Some(completion) = self.forsaken.remove(&id) {
            self.finish_rarely(resources, completion);
        } else if receive.peer != UNMET {
            self.backlog.push_back(Descriptor {
                opcode: Opcode::Cancel as u8,
                flags: kind(receive.flags & FI_TAGGED != 0).1,
                peer: receive.peer,
                id: id as u64,
                key: Key(receive.tag),
                offset: receive.ignore,
                ..Descriptor::default()
            });
        }
        self.progress(resources);
    }

    /// Tells the sender of a message with a ticket that it has been received.
    pub(super) fn answer(&mut self, received: &Completion) {
        self.backlog.push_back(Descriptor {
            opcode: Opcode::Send as u8,
            flags: Flags::INLINE,
            peer: received.peer,
            id: UNHEARD,
            key: Key(answer_tag(ticket(received))),
            ..Descriptor::default()
        });
    }

    /// Drops the claimed message in `record`.
    pub(super) fn discard(&mut self, record: u64) {
        self.backlog.push_back(Descriptor {
            opcode: Opcode::ReceiveClaimed as u8,
            peer: ANY_SOURCE,
            id: UNHEARD,
            key: Key(record),
            ..Descriptor::default()
        });
    }
}
