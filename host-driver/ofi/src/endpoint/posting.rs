//! What all operations share on their way to the work queue.

use ferrule_abi::message::EAGER_BYTES;
use ferrule_abi::{Completion, Descriptor, Flags, INLINE_BYTES, Opcode, Peer};
use ferrule_ofi_abi::*;

use super::Endpoint;
use crate::error::{Errno, Result, require};
use crate::pieces::{self, Pieces};
use crate::resources::Resources;
use crate::{limits, wait};

/// Ids of descriptors with no record: one whose failure gets an entry, and one whose does not.
pub const UNRECORDED: u64 = 1 << 62;
pub const UNHEARD: u64 = UNRECORDED + 1;

/// What every call says about its operation.
#[derive(Clone, Copy)]
pub struct Call {
    pub address: u64,
    pub context: usize,
    /// Its own flags, if it takes any, and those that it implies.
    pub flags: Option<u64>,
    pub implied: u64,
    /// Whether success gets no entry, whatever the flags.
    pub is_quiet: bool,
    pub data: u64,
    /// Of an MPI's [synchronous send](crate::synchronous), or zero.
    pub ticket: u32,
}

impl Call {
    #[inline(always)]
    pub fn new(address: u64, context: Any) -> Self {
        let context = context.expose_provenance();
        Self { address, context, flags: None, implied: 0, is_quiet: false, data: 0, ticket: 0 }
    }

    #[inline(always)]
    pub fn inject(address: u64) -> Self {
        Self { implied: FI_INJECT, is_quiet: true, ..Self::new(address, std::ptr::null_mut()) }
    }

    #[inline(always)]
    pub fn with_data(self, data: u64) -> Self {
        Self { implied: self.implied | FI_REMOTE_CQ_DATA, data, ..self }
    }

    #[inline(always)]
    pub fn with_flags(self, flags: u64, data: u64) -> Self {
        Self { flags: Some(flags), data, ..self }
    }
}

/// An operation that the NIC will report.
#[derive(Default)]
pub struct Pending {
    pub context: usize,
    /// Its entry's flags, and `FI_COMPLETION` if success gets one.
    pub flags: u64,
    pub peer: Peer,
    /// For a receive: what it takes, which a cancellation repeats, and its room.
    pub tag: u64,
    pub ignore: u64,
    pub room: usize,
    pub is_cancelled: bool,
    pub rest: Option<Box<Rest>>,
}

impl ferrule_core::Record for Pending {}

/// What is left to do at an operation's end, beyond reporting it.
pub enum Rest {
    /// Free the copy of its data.
    Release(#[expect(dead_code, reason = "only dropped")] Vec<u8>),
    /// Move its results from here to the program's memory.
    Scatter(Vec<u8>, Pieces),
    /// The same, from the completion itself.
    Unpack(Pieces),
    /// A multi-receive's memory starts here.
    Many { start: usize },
    /// Act on a peek's `FI_CLAIM` or `FI_DISCARD`. A claim is kept under that context.
    Peek { action: u64, claim: usize },
    /// Take the truncation of a discarded message for success.
    Discard,
    /// Nothing, not even for a failure: it is a fence's flush.
    Flush,
    /// A write waits for its notice too. This is the copy of its data, and how it ended itself.
    Notice { _copy: Option<Box<Rest>>, outcome: Option<Completion> },
}

/// An operation that has been let in, and is being described.
pub struct Draft {
    pub descriptor: Descriptor,
    pub flags: u64,
    pub context: usize,
    /// As in `Pending`.
    pub entry_flags: u64,
    pub rest: Option<Box<Rest>>,
}

impl Endpoint {
    /// Checks that the endpoint may do an operation of `kind` now, and makes room for it.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        resources: &mut Resources,
        call: &Call,
        (opcode, kind): (Opcode, u64),
        extra_flags: u64,
    ) -> Result<Draft> {
        if self.allowed & kind != kind {
            return Err(Errno(if self.allowed == 0 { FI_EOPBADSTATE } else { FI_EOPNOTSUPP }));
        }
        let half = if kind & FI_RECV != 0 { &self.receive } else { &self.transmit };
        // Only untagged receives are multi-receives by default.
        let defaults = half.defaults & if kind & FI_TAGGED != 0 { !FI_MULTI_RECV } else { !0 };
        let flags = call.flags.unwrap_or(defaults) | call.implied;
        // Programs pass one set of flags to both directions, so those of the other are ignored.
        let known = limits::TRANSMIT_FLAGS | FI_MORE | FI_FENCE | extra_flags;
        require(flags & !known == 0, FI_EBADFLAGS)?;
        let reported = if call.is_quiet { 0 } else { (flags | half.forced) & FI_COMPLETION };
        if !self.has_room() {
            self.progress_for_room(resources)?;
            require(self.has_room(), FI_EAGAIN)?;
        }
        let descriptor = Descriptor { opcode: opcode as u8, ..Descriptor::default() };
        let (context, entry_flags) = (call.context, kind | reported);
        Ok(Draft { descriptor, flags, context, entry_flags, rest: None })
    }

    /// The same, for an operation that goes to the call's address.
    #[inline(always)]
    pub(super) fn admit_outgoing(
        &mut self,
        resources: &mut Resources,
        call: &Call,
        operation: (Opcode, u64),
        extra_flags: u64,
    ) -> Result<Draft> {
        let mut draft = self.admit(resources, call, operation, extra_flags)?;
        draft.descriptor.peer = self.peer(resources, call.address)?;
        if draft.flags & FI_FENCE != 0 {
            self.await_earlier(resources, call.address, draft.descriptor.peer)?;
            draft.descriptor.flags |= Flags::FENCE;
        }
        Ok(draft)
    }

    /// Whether the program hears of the operation's success.
    #[inline(always)]
    pub(super) fn is_heard(&self, entry_flags: u64) -> bool {
        entry_flags & (FI_COMPLETION | self.counted) != 0
    }

    /// Whether that must mean that the operation's message is at its target. An inject or a
    /// suppressed entry promises nothing, whatever its level, and so pays for nothing.
    #[inline(always)]
    pub(super) fn needs_acknowledgement(&self, draft: &Draft) -> bool {
        draft.flags & limits::ACKNOWLEDGED != 0 && self.is_heard(draft.entry_flags)
    }

    #[inline(always)]
    pub(super) fn has_room(&mut self) -> bool {
        self.backlog.is_empty()
            && self.nic.vacancy().is_some()
            && self.nic.table.count() < self.most_pending
    }

    /// Makes `from` the data of an operation.
    #[inline(always)]
    pub(super) fn read_from(&self, draft: &mut Draft, from: Pieces) -> Result {
        let (length, injects) = (from.length(), draft.flags & FI_INJECT != 0);
        draft.descriptor.length = length as u64;
        draft.descriptor.local = match from {
            _ if length <= INLINE_BYTES => {
                draft.descriptor.flags |= Flags::INLINE;
                from.inline()
            }
            Pieces::One(piece) if !injects => self.nic.local(piece.address()),
            _ => {
                require(!injects || length <= limits::INJECT_BYTES, FI_EMSGSIZE)?;
                let mut copy = from.into_vec()?;
                let local = self.local(&mut copy);
                draft.rest = Some(Box::new(Rest::Release(copy)));
                local
            }
        };
        Ok(())
    }

    /// Makes `into` the place for an operation's results.
    #[inline(always)]
    pub(super) fn write_to(&self, draft: &mut Draft, into: Pieces) -> Result {
        draft.descriptor.length = into.length() as u64;
        draft.descriptor.local = match into {
            Pieces::One(piece) => self.nic.local(piece.address()),
            Pieces::Several(_) => {
                let mut whole = pieces::zeroed(into.length())?;
                let local = self.local(&mut whole);
                draft.rest = Some(Box::new(Rest::Scatter(whole, into)));
                local
            }
        };
        Ok(())
    }

    pub(super) fn local(&self, bytes: &mut Vec<u8>) -> [u64; 2] {
        self.nic.local(bytes.as_mut_ptr().expose_provenance())
    }

    /// Posts an operation, with a record if anything depends on its end.
    #[inline(always)]
    pub(super) fn post(&mut self, resources: &mut Resources, draft: Draft) {
        let Draft { mut descriptor, flags, context, entry_flags, rest } = draft;
        self.may_have_unread = entry_flags & FI_RECV == 0 || self.has_unread();
        // A failure's entry needs the context.
        let is_recorded = entry_flags & (FI_COMPLETION | FI_RECV | self.counted) != 0
            || context != 0
            || rest.is_some()
            || !descriptor.flags.contains(Flags::INLINE);
        if is_recorded {
            let Descriptor { peer, key, offset: ignore, length, .. } = descriptor;
            let (flags, tag, room) = (entry_flags, key.0, length as usize);
            let record =
                Pending { context, flags, peer, tag, ignore, room, is_cancelled: false, rest };
            descriptor.id = self.nic.table.next_place() as u64;
            // SAFETY: its memory is `Pieces`, or a copy that its record holds.
            unsafe { self.nic.post(descriptor, Some(record), false) };
        } else {
            // SAFETY: it names no memory.
            unsafe { self.nic.post(Descriptor { id: UNRECORDED, ..descriptor }, None, false) };
        }
        wait::note_activity();
        // A receive that no rendezvous can be waiting for has nothing to start.
        let may_wait = match entry_flags & FI_RECV {
            _ if flags & FI_MORE != 0 => true,
            0 => {
                self.is_heard(entry_flags)
                    && descriptor.length <= limits::INJECT_BYTES as u64
                    && self.pace.is_in_burst()
            }
            _ => descriptor.length <= EAGER_BYTES,
        };
        if !(may_wait && self.backlog.is_empty() && self.pace.hold() && self.nic.defer()) {
            self.start(resources);
        }
    }

    /// For a call that has failed, and so may be the one that `FI_MORE` promised.
    #[cold]
    #[inline(never)]
    pub fn start_held(&mut self, resources: &mut Resources) {
        if self.pace.holds_any() {
            self.start(resources);
        }
    }

    #[inline(never)]
    pub(super) fn post_backlog(&mut self) {
        while self.nic.vacancy().is_some()
            && let Some(descriptor) = self.backlog.pop_front()
        {
            // SAFETY: these name no memory.
            unsafe { self.nic.post(descriptor, None, false) };
            self.may_have_unread = true;
        }
        self.nic.ring();
    }
}
