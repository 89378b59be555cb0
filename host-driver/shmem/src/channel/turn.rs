//! What the one thread whose turn it is does to a channel: posting, batching and reaping.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use ferrule::Status;
use ferrule_abi::{Descriptor, Flags, Opcode};
use ferrule_core::gather::deliver;
use ferrule_core::token;
use spin::mutex::SpinMutexGuard;
use zerocopy::IntoBytes;

use super::{Channel, Pending, State, Ticket, disagree, lose};
use crate::{Call, Pe, alarm, die};

/// Emptied batches that are kept for their memory.
const SPARES: usize = 16;

/// A channel during one thread's turn.
pub struct Turn<'a> {
    pub(super) channel: &'a Channel,
    pub(super) state: SpinMutexGuard<'a, State>,
    pub(super) call: Call,
}

impl Turn<'_> {
    /// # Safety
    /// The memory that it names is its record's, or is the program's until a quiet or its ticket's end.
    pub(super) unsafe fn post(&mut self, descriptor: Descriptor, record: Option<Pending>) {
        let mut round = 0;
        while self.state.endpoint.vacancy().is_none() {
            self.state.endpoint.ring();
            self.reap();
            self.channel.pause(self.call, round);
            round = round.saturating_add(1);
        }
        // SAFETY: the caller's promise.
        unsafe { self.state.endpoint.post(descriptor, record, false) };
    }

    /// Posts an operation that the next quiet waits for, after those that are gathered for its PE.
    ///
    /// # Safety
    /// As for `post`.
    pub unsafe fn start(&mut self, descriptor: Descriptor, record: Option<Pending>) {
        self.await_later(descriptor.peer);
        self.post_batch(descriptor.peer);
        // SAFETY: the caller's promise.
        unsafe { self.post(descriptor, record) };
    }

    /// Posts one that `ticket` waits for.
    ///
    /// # Safety
    /// As for `post`. The ticket goes to [`Channel::redeem`].
    pub unsafe fn start_awaited(&mut self, descriptor: Descriptor, ticket: &Ticket) {
        ticket.unfinished.fetch_add(1, Relaxed);
        let record = Pending::Awaited((&raw const *ticket).expose_provenance(), descriptor.length);
        // SAFETY: the caller's promise.
        unsafe { self.post(Descriptor { token: token::AWAITED, ..descriptor }, Some(record)) };
    }

    /// Posts an inline message that nothing waits for.
    pub fn send_inline(&mut self, descriptor: Descriptor) {
        // SAFETY: it names no memory.
        unsafe { self.post(Descriptor { flags: Flags::INLINE, ..descriptor }, None) };
    }

    pub fn ring(&mut self) {
        self.state.endpoint.ring();
        self.reap();
    }

    fn await_later(&mut self, pe: Pe) {
        self.state.serial += 1;
        if !self.channel.is_awaited[pe as usize].load(Relaxed) {
            self.channel.is_awaited[pe as usize].store(true, Relaxed);
            self.channel.is_busy.store(true, Relaxed);
            self.state.awaited.push(pe);
        }
    }

    pub(super) fn begin_batch(&mut self, leader: &Descriptor, sink: usize) {
        let pe = leader.peer;
        self.await_later(pe);
        if self.post_batch(pe) {
            self.ring();
        }
        let state = &mut *self.state;
        if state.batches[pe as usize].is_none() {
            state.holding.push(pe);
        }
        let batch = state.batches[pe as usize]
            .get_or_insert_with(|| state.spares.pop().unwrap_or_default());
        batch.begin(leader);
        batch.push(leader, sink);
        if !self.channel.holds.load(Relaxed) {
            self.channel.holds.store(true, SeqCst);
            alarm::rouse();
        }
    }

    /// Returns whether `pe` had one. An empty one takes its place.
    fn post_batch(&mut self, pe: Pe) -> bool {
        let State { batches, spares, endpoint, serial, .. } = &mut *self.state;
        let Some(batch) = batches[pe as usize].as_mut().filter(|it| !it.is_empty()) else {
            return false;
        };
        *serial += 1;
        let (descriptor, record) = match batch.lone() {
            Some((lone, sink)) => (lone, (sink != 0).then_some(Pending::Sink(sink))),
            None => {
                let mut full = std::mem::replace(batch, spares.pop().unwrap_or_default());
                (full.descriptor(|address| endpoint.local(address)), Some(Pending::Batch(full)))
            }
        };
        batch.begin(&descriptor);
        // SAFETY: the record holds its entries.
        unsafe { self.post(descriptor, record) };
        true
    }

    /// Posts all that is gathered.
    pub(super) fn release(&mut self) {
        while let Some(pe) = self.state.holding.pop() {
            self.post_batch(pe);
            let state = &mut *self.state;
            state
                .spares
                .extend(state.batches[pe as usize].take().filter(|_| state.spares.len() < SPARES));
        }
        self.channel.holds.store(false, Relaxed);
    }

    pub(super) fn reap(&mut self) {
        let state = &mut *self.state;
        while let Some(completion) = state.endpoint.pop() {
            let (pe, length) = (completion.peer, completion.length);
            let record = state.endpoint.table.remove(token::place(completion.token));
            if let Some(Pending::Awaited(_, expected)) = record
                && completion.seal.opcode == Opcode::Receive as u8
                && (length != expected || completion.seal.status == Status::Truncated as u8)
                && [Status::Success, Status::Truncated]
                    .iter()
                    .any(|&it| it as u8 == completion.seal.status)
            {
                disagree(self.call, pe, length, expected);
            }
            match Status::decode(completion.seal.status).unwrap_or(Status::BadDescriptor) {
                Status::Success => {}
                _ if matches!(record, Some(Pending::Nudge)) => {}
                Status::PeerLost | Status::Unreachable => lose(self.call, pe),
                status => {
                    die(self.call, format_args!("an operation on PE {pe} has failed: {status}"))
                }
            }
            // SAFETY: the program keeps a sink until a quiet, and a caller its ticket until it is over.
            unsafe {
                match record {
                    Some(Pending::Sink(sink)) => {
                        deliver(&completion.value.as_bytes()[..length as usize], sink)
                    }
                    Some(Pending::Batch(batch)) => {
                        batch.scatter();
                        state.spares.extend((state.spares.len() < SPARES).then_some(batch));
                    }
                    Some(Pending::Awaited(ticket, _)) => {
                        let ticket = &*std::ptr::with_exposed_provenance::<Ticket>(ticket);
                        ticket.value.store(completion.value[0], Relaxed);
                        ticket.unfinished.fetch_sub(1, Release);
                    }
                    Some(Pending::Lent | Pending::Copy(_) | Pending::Nudge) | None => {}
                }
            }
        }
    }
}
