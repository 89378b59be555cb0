//! From the NIC's completions to entries and counts.

use ferrule_abi::{Completion, Flags, Opcode, Status};
use ferrule_ofi_abi::*;
use zerocopy::IntoBytes;

use super::access::NOTICE;
use super::messages::{HAS_DATA, ticket};
use super::posting::{Pending, Rest, UNRECORDED};
use super::{COUNTED, Endpoint, Half};
use crate::completions::{Entry, Outlet};
use crate::error::Errno;
use crate::limits;
use crate::resources::Resources;
use crate::wait;

/// The most further runs of the NIC in one read.
const MOST_RUNS: u32 = 64;

/// A post leaves fewer completions than this in the NIC's ring.
const UNREAPED: u32 = limits::DEPTH as u32 / 4;

/// The entry for an operation that has succeeded. It still has `FI_COMPLETION` if success is reported.
#[inline(always)]
fn entry(pending: &Pending, completion: &Completion) -> Entry {
    let mut entry = Entry::new(pending.context, pending.flags);
    let length = completion.length as usize;
    entry.fields.len = length;
    if pending.flags & FI_RECV != 0 {
        entry.fields.tag = completion.tag;
        entry.fields.data = completion.immediate % HAS_DATA;
        if completion.immediate & HAS_DATA != 0 {
            entry.fields.flags |= FI_REMOTE_CQ_DATA;
        }
    }
    entry
}

fn fail(entry: &mut Entry, code: u8, room: usize) {
    let status = Status::decode(code).unwrap_or(Status::BadDescriptor);
    (entry.error, entry.status) = (Errno::of(status).0, code);
    let kept = if status == Status::Truncated { room.min(entry.fields.len) } else { 0 };
    entry.overflow = if status == Status::Truncated { entry.fields.len - kept } else { 0 };
    entry.fields.len = kept;
}

impl Endpoint {
    /// As `progress`, for a program that is looking for outcomes.
    #[inline(always)]
    pub fn poll(&mut self, resources: &mut Resources) {
        self.pace.note_poll();
        self.progress(resources);
        self.keep_vigil(resources);
    }

    /// The same for a read of `queue`, which is empty unless `outlet` is full. Entries go straight
    /// to `outlet`, up to the first that needs more than that.
    #[inline(always)]
    pub fn poll_into(&mut self, resources: &mut Resources, queue: usize, outlet: &mut Outlet) {
        self.pace.note_poll();
        if !self.pace.takes_rest() {
            self.run();
            // An MPI gives its core away after an empty read, so the NIC must have done what it can.
            for _ in 0..MOST_RUNS {
                if self.nic.has_completions(1) || !self.nic.backend().was_served() {
                    break;
                }
                wait::note_activity();
                self.nic.ring();
            }
        }
        if self.nic.has_completions(1) {
            self.reap_into(resources, queue, outlet);
        } else {
            if !self.backlog.is_empty() {
                self.reap_all(resources);
            }
            self.keep_vigil(resources);
        }
        self.notice_failure(resources);
    }

    #[inline(never)]
    fn reap_into(&mut self, resources: &mut Resources, queue: usize, outlet: &mut Outlet) {
        let bound =
            |half: &Half, directions| if half.queue == Some(queue) { directions } else { 0 };
        let directions =
            bound(&self.transmit, FI_SEND | FI_READ | FI_WRITE) | bound(&self.receive, FI_RECV);
        let uncounted = directions & !self.counted;
        while outlet.has_room() {
            let Some(completion) = self.nic.pop() else { break };
            let Some(mut entry) = self.finish_plainly(&completion) else {
                self.finish_rarely(resources, completion);
                break;
            };
            let flags = entry.fields.flags;
            if flags & uncounted == 0 || flags & FI_COMPLETION == 0 {
                self.report(resources, entry);
                break;
            }
            entry.fields.flags &= !FI_COMPLETION;
            outlet.put(entry.fields);
        }
        self.reap_any(resources);
        if self.nic.table.count() == 0 {
            self.pace.rest();
        }
    }

    /// Lets the NIC work after a post. What it finishes stays in its ring for a read to take from
    /// there, unless that might fill and stop it.
    #[inline(never)]
    pub(super) fn start(&mut self, resources: &mut Resources) {
        self.run();
        // On a card an operation's memory stays pinned until its completion is taken.
        let most = if self.nic.is_on_card() { 1 } else { UNREAPED };
        if self.nic.has_completions(most) || !self.backlog.is_empty() {
            self.reap_all(resources);
        }
    }

    /// Lets the NIC work, and reports all that it has finished.
    #[inline(never)]
    pub fn progress(&mut self, resources: &mut Resources) {
        self.run();
        self.reap_any(resources);
    }

    #[inline(always)]
    fn run(&mut self) {
        self.pace.note_run();
        self.nic.ring();
    }

    #[inline(always)]
    fn reap_any(&mut self, resources: &mut Resources) {
        if self.nic.has_completions(1) || !self.backlog.is_empty() {
            self.reap_all(resources);
        }
    }

    #[inline(never)]
    fn reap_all(&mut self, resources: &mut Resources) {
        self.reap(resources);
        // Each round either moves descriptors on, or finds the work queue still full.
        while !self.backlog.is_empty() && self.nic.vacancy().is_some() {
            self.post_backlog();
            self.reap(resources);
        }
    }

    #[inline(always)]
    fn reap(&mut self, resources: &mut Resources) {
        while let Some(completion) = self.nic.pop() {
            match self.finish_plainly(&completion) {
                Some(entry) => self.report(resources, entry),
                None => self.finish_rarely(resources, completion),
            }
        }
    }

    /// Ends an operation that has succeeded, and has nothing left to do but be reported.
    #[inline(always)]
    fn finish_plainly(&mut self, completion: &Completion) -> Option<Entry> {
        let id = completion.id as usize;
        let is_plain = completion.seal.status == Status::Success as u8 && ticket(completion) == 0;
        self.nic.table.get_mut(id).filter(|it| it.rest.is_none() && is_plain)?;
        Some(entry(&self.nic.table.remove(id)?, completion))
    }

    #[inline(always)]
    pub(super) fn report(&self, resources: &mut Resources, entry: Entry) {
        let flags = entry.fields.flags;
        if flags & self.counted != 0
            && let Some(direction) = COUNTED.iter().position(|it| flags & it != 0)
            && let Some(counter) = self.counters[direction]
        {
            resources.sinks[counter].count(entry.error != 0);
        }
        self.enqueue(resources, entry);
    }

    #[inline(always)]
    fn enqueue(&self, resources: &mut Resources, mut entry: Entry) {
        let flags = entry.fields.flags;
        let half = if flags & FI_RECV != 0 { &self.receive } else { &self.transmit };
        if let Some(queue) = half.queue
            && (flags & FI_COMPLETION != 0 || entry.error != 0)
        {
            entry.fields.flags &= !FI_COMPLETION;
            resources.sinks[queue].push(entry);
        }
    }

    #[inline(never)]
    pub(super) fn finish_rarely(&mut self, resources: &mut Resources, mut completion: Completion) {
        let id = completion.id as usize;
        if completion.seal.status != Status::Success as u8 {
            let Some(heard) = self.pardon(completion) else { return };
            completion = heard;
            if self.is_reported(&completion) {
                self.complain(resources, &completion);
            }
        }
        let Some(pending) = self.nic.table.get_mut(id) else {
            return self.finish_unrecorded(resources, &completion);
        };
        if let Some(Rest::Notice { outcome, .. }) = pending.rest.as_deref_mut() {
            // The write ends first, since its notice is fenced.
            let Some(write) = outcome.replace(completion) else { return };
            completion.length = write.length;
            if write.seal.status != Status::Success as u8 {
                completion = write;
            }
        }
        let (mut entry, room) = (entry(pending, &completion), pending.room);
        let value = completion.value[0];
        let is_multi = matches!(pending.rest.as_deref(), Some(Rest::Many { .. }));
        if completion.seal.status != Status::Success as u8 {
            let used = if is_multi { value } else { 0 };
            fail(&mut entry, completion.seal.status, room.saturating_sub(used as usize));
        }
        if let Some(Rest::Many { start }) = pending.rest.as_deref() {
            entry.fields.buf = *start + value as usize;
            if completion.seal.flags.contains(Flags::MULTI) {
                return self.report(resources, entry);
            }
        }
        match self.nic.table.remove(id).and_then(|it| it.rest).map(|rest| *rest) {
            None | Some(Rest::Release(_) | Rest::Notice { .. }) => {}
            Some(Rest::Flush) => return,
            Some(Rest::Scatter(bytes, into)) => into.scatter(&bytes[..entry.fields.len]),
            Some(Rest::Unpack(into)) => {
                into.scatter(&completion.value.as_bytes()[..entry.fields.len])
            }
            // The program must hear that its memory is free, whatever it has asked for.
            Some(Rest::Many { .. }) => entry.fields.flags |= FI_MULTI_RECV | FI_COMPLETION,
            Some(Rest::Peek { action, claim }) => {
                match action {
                    _ if entry.error != 0 => {}
                    _ if value == 0 => {
                        entry.error = FI_ENOMSG;
                        self.keep_vigil(resources);
                    }
                    FI_CLAIM => drop(self.claims.insert(claim, value)),
                    FI_DISCARD => self.discard(value),
                    _ => {}
                }
                // It has received nothing, so it does not count.
                return self.enqueue(resources, entry);
            }
            Some(Rest::Discard) if entry.error == FI_ETRUNC => entry.error = 0,
            Some(Rest::Discard) => {}
        }
        let is_received = entry.fields.flags & FI_RECV != 0 && matches!(entry.error, 0 | FI_ETRUNC);
        if is_received && ticket(&completion) != 0 {
            self.answer(&completion);
        }
        self.report(resources, entry);
    }

    /// Whether the program hears of a completion's failure.
    fn is_reported(&mut self, completion: &Completion) -> bool {
        match self.nic.table.get_mut(completion.id as usize) {
            Some(pending) => !matches!(pending.rest.as_deref(), Some(Rest::Flush)),
            None => completion.id == UNRECORDED,
        }
    }

    fn finish_unrecorded(&mut self, resources: &mut Resources, completion: &Completion) {
        match completion.id {
            NOTICE => self.take_notice(resources, completion),
            UNRECORDED => {
                let flags = match Opcode::decode(completion.seal.opcode) {
                    Some(Opcode::Put) => FI_RMA | FI_WRITE,
                    Some(Opcode::Atomic) => FI_ATOMIC | FI_WRITE,
                    _ if completion.seal.flags.contains(Flags::UNTAGGED) => FI_MSG | FI_SEND,
                    _ => FI_TAGGED | FI_SEND,
                };
                let mut entry = Entry::new(0, flags);
                fail(&mut entry, completion.seal.status, 0);
                self.report(resources, entry);
            }
            _ => {}
        }
    }
}
