//! From a match to a completion: placing the payload, and reporting the operation.

use ferrule_abi::{Completion, Descriptor, Flags, HostAddress, Key, Opcode, Seal, Status};
use zerocopy::IntoBytes;

use super::blocks::RECORDED;
use super::posted::Posted;
use super::records::{Arrived, Detail, Head, Index, KIND, NEXT, ORPHAN, Operation, kind, state};
use super::transaction::Transaction;
use crate::dma::Span;
use crate::halt::Halt;
use crate::host::Platform;
use crate::memory::Memory;

impl Head {
    /// Whether this receive claims `message`, instead of taking its start.
    #[inline(always)]
    pub fn claims(&self, message: &Arrived) -> bool {
        self.counter == Descriptor::CLAIMS_LONGER
            && message.length > self.length
            && !self.flags.contains(Flags::MULTI)
    }
}

impl Operation {
    /// The first failure is the one reported, but any other says more than a truncation.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn fail(&mut self, status: Status) {
        let so_far = self.detail.status as u8;
        if status != Status::Success
            && (so_far == Status::Success as u8 || so_far == Status::Truncated as u8)
        {
            self.detail.status = status as u64;
        }
    }

    /// Bytes of the message that a receive has room for.
    #[inline(always)]
    pub fn wanted(&self) -> u64 {
        self.detail.length.min(self.head.length)
    }

    /// Gives a receive what its completion says about a message.
    #[inline(always)]
    pub fn describe(&mut self, message: &Arrived) {
        (self.head.tag, self.head.who) = (message.tag, message.who);
        (self.detail.immediate, self.detail.length) = (message.immediate, message.length);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn completion(&self) -> Completion {
        let Self { head, detail, .. } = self;
        let opcode = if head.who.is_outgoing() { Opcode::Send } else { Opcode::Receive };
        Completion {
            id: head.id,
            token: head.token,
            peer: head.who.peer(),
            length: if head.who.is_outgoing() { head.length } else { detail.length },
            value: detail.value,
            tag: head.tag,
            immediate: detail.immediate,
            seal: Seal {
                opcode: opcode as u8,
                status: detail.status as u8,
                flags: head.flags,
                ..Seal::default()
            },
        }
    }
}

impl<P: Platform> Transaction<'_, P> {
    /// Matches a posted receive with `message`. `None` means that it must wait for a free record.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn take_receive(
        &mut self,
        posted: &Posted,
        message: &Arrived,
    ) -> Result<Option<Operation>, Halt> {
        let mut receive =
            Operation { index: posted.place.index, head: posted.head, detail: Detail::default() };
        if posted.head.flags.contains(Flags::MULTI) {
            return self.take_from_multi(*posted, *message);
        }
        self.unpost(posted);
        receive.describe(message);
        Ok(Some(receive))
    }

    #[inline(never)]
    fn take_from_multi(
        &mut self,
        posted: Posted,
        message: Arrived,
    ) -> Result<Option<Operation>, Halt> {
        if !self.port.has_free_part() {
            return Ok(None);
        }
        let mut multi = self.operation(posted.place.index)?;
        let part = self.split_off(&mut multi, &message)?;
        if part.index == multi.index {
            self.unpost(&posted);
        } else {
            self.store(self.port.record(multi.index), multi.head);
            self.store(self.port.second_line(multi.index), multi.detail);
        }
        Ok(Some(part))
    }

    /// The part of a multi-receive that `message` goes to. The last part takes over its record, and
    /// says how many there were.
    pub fn split_off(
        &mut self,
        multi: &mut Operation,
        message: &Arrived,
    ) -> Result<Operation, Halt> {
        let length = message.length.min(multi.head.length);
        let [used, parts] = multi.detail.value;
        let is_last = multi.head.length - length < multi.detail.length.max(1);
        let mut part = Operation {
            index: if is_last { multi.index } else { self.allocate_operation()? },
            head: Head { length, ..multi.head },
            detail: Detail {
                value: [used, if is_last { parts + 1 } else { 0 }],
                ..Detail::default()
            },
        };
        part.describe(message);
        multi.head.length -= length;
        multi.head.local[1] = multi.head.local[1].saturating_add(length);
        multi.detail.value = [used + length, parts + 1];
        Ok(part)
    }

    /// Ends a receive that [`claims`](Head::claims) the message in record `index`, which is on no list.
    #[cold]
    pub fn end_with_claim(&mut self, receive: &mut Operation, index: Index) -> Result<(), Halt> {
        self.store(self.port.record(index) + KIND, kind::CLAIMED);
        (receive.detail.value[0], receive.detail.status) =
            (index.0.into(), Status::Truncated as u64);
        self.finish(receive)
    }

    /// Ends a receive that got no message, or no more of them.
    pub fn end_unmatched(&mut self, mut receive: Operation, status: Status) -> Result<(), Halt> {
        let [used, parts] = receive.detail.value;
        let value =
            if receive.head.flags.contains(Flags::MULTI) { [used, parts + 1] } else { [0; 2] };
        receive.detail = Detail { value, status: status as u64, ..Detail::default() };
        self.finish(&receive)
    }

    /// Where `length` bytes of an operation's local memory are, from `offset` on.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn resolve(&mut self, head: &Head, offset: u64, length: u64) -> Result<HostAddress, Halt> {
        if head.flags.contains(ORPHAN) {
            let has_copy = head.who.is_outgoing() && head.local[1] != 0;
            let copy = has_copy.then(|| HostAddress(head.local[1]) + offset);
            return Ok(copy.ok_or(Status::LocalKey)?);
        }
        self.host.regions.local(
            &mut self.host.memory,
            self.port.domain,
            head.segment(offset, length),
            !head.who.is_outgoing(),
        )
    }

    /// Stores as much of the message's next `bytes` as the receive has room for.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn place(&mut self, receive: &mut Operation, bytes: &[u8]) -> Result<(), Halt> {
        let offset = receive.detail.done;
        receive.detail.done += bytes.len() as u64;
        let bytes =
            &bytes[..(bytes.len() as u64).min(receive.head.length.saturating_sub(offset)) as usize];
        if bytes.is_empty() {
            return Ok(());
        }
        if receive.head.flags.contains(Flags::INLINE) {
            receive.detail.value = with_bytes(receive.detail.value, offset as usize, bytes);
            return Ok(());
        }
        let head = receive.head;
        let status = self.attempt(|it| {
            let to = it.resolve(&head, offset, bytes.len() as u64)?;
            if offset == 0 {
                it.host.memory.check_mapped(it.stream, Key(head.local[0]), to)?;
            }
            it.host.memory.write(to, bytes);
            Ok(())
        })?;
        receive.fail(status);
        Ok(())
    }

    /// Gives a matched receive the unexpected message in record `index`, which is on no list.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn deliver(
        &mut self,
        mut receive: Operation,
        index: Index,
        message: &Arrived,
    ) -> Result<(), Halt> {
        if message.state != 0 {
            return self.deliver_later(receive, index, *message);
        }
        if message.announced != 0 {
            self.free_unexpected(index, message);
            self.start_rendezvous(receive, message);
            return Ok(());
        }
        let (wanted, start) = (receive.wanted(), message.start);
        self.place(&mut receive, &start.as_bytes()[..wanted.min(RECORDED as u64) as usize])?;
        if wanted > RECORDED as u64 && receive.detail.status == 0 {
            let start = self.port.pool.start + message.place + RECORDED as u64;
            let rest = Span { start, length: wanted - RECORDED as u64 };
            let status = self.copy_local(&receive.head, RECORDED as u64, rest)?;
            receive.fail(status);
        }
        self.free_unexpected(index, message);
        self.finish_receive(receive)
    }

    /// Leaves a receive with a message that is not all here, for its lane to finish.
    #[cold]
    fn deliver_later(
        &mut self,
        mut receive: Operation,
        index: Index,
        message: Arrived,
    ) -> Result<(), Halt> {
        if message.state & state::LOST != 0 {
            self.free_unexpected(index, &message);
            receive.fail(Status::PeerLost);
            return self.finish(&receive);
        }
        self.save(&receive, kind::STREAMING);
        self.store(self.port.record(index) + NEXT, receive.index);
        self.store(self.port.record(index) + KIND, kind::TAKEN);
        self.port.version = self.port.version.wrapping_add(1);
        Ok(())
    }

    /// Copies `other` to a receive's memory, or a send's memory to `other`, from `offset` on.
    pub fn copy_local(&mut self, head: &Head, offset: u64, other: Span) -> Result<Status, Halt> {
        let own = self.once(|it| match it.resolve(head, offset, other.length) {
            Ok(address) => Ok([address.0, Status::Success as u64]),
            Err(Halt::Failed(status)) => Ok([0, status as u64]),
            Err(halt) => Err(halt),
        })?;
        match (Status::decode(own[1] as u8), HostAddress(own[0])) {
            (Some(Status::Success), start) if head.who.is_outgoing() => {
                self.copy(other.start, Span { start, ..other })
            }
            (Some(Status::Success), to) => self.copy(to, other),
            (status, _) => Ok(status.unwrap_or(Status::Fault)),
        }
    }

    /// Ends a receive that has all of its message that it wanted.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn finish_receive(&mut self, mut receive: Operation) -> Result<(), Halt> {
        if receive.detail.length > receive.head.length && receive.detail.status == 0 {
            receive.fail(Status::Truncated);
        }
        self.effect(|it| it.host.counters.messages_received += 1);
        self.finish(&receive)
    }

    /// Reports an operation that is on no list, now or when the completion queue has room.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn finish(&mut self, operation: &Operation) -> Result<(), Halt> {
        if operation.head.who.is_outgoing() {
            let peer = operation.head.who.peer();
            self.fetch(peer)?;
            if operation.head.flags.contains(ORPHAN) {
                self.report_orphan(operation);
            } else {
                self.port.remove_send(operation.head.length);
            }
            self.effect(|it| it.state.update(peer, |to| to.sends -= 1));
            self.state.busy = true;
        }
        if self.port.done.first.is_none() && self.report(operation)? {
            self.free_operation(operation.index);
        } else if self.port.detaching {
            // Behind the sweep nothing would keep it from the port's next context.
            self.free_operation(operation.index);
        } else {
            self.save(operation, kind::DONE);
            self.port.done = self.appended(self.port.done, operation.index);
            self.state.busy = true;
        }
        Ok(())
    }

    /// Returns false if the completion queue is full.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn report(&mut self, operation: &Operation) -> Result<bool, Halt> {
        self.decide(|it| {
            let Some(id) = it
                .port
                .context
                .filter(|_| !it.port.detaching && !operation.head.flags.contains(ORPHAN))
            else {
                return true;
            };
            let context = &mut it.host.queues[id];
            let has_room = context.has_room(id, it.host.memory.bus());
            if has_room {
                context.report_completion(
                    &mut it.host.memory,
                    &mut it.host.counters,
                    operation.completion(),
                    operation.head.counter,
                );
            }
            has_room
        })
    }
}

/// `value` with `bytes` from `offset` on.
#[inline(always)]
pub fn with_bytes(mut value: [u64; 2], offset: usize, bytes: &[u8]) -> [u64; 2] {
    match <[u8; 8]>::try_from(bytes) {
        Ok(word) if offset == 0 => [u64::from_le_bytes(word), value[1]],
        _ => {
            value
                .as_mut_bytes()
                .iter_mut()
                .skip(offset)
                .zip(bytes)
                .for_each(|(to, &from)| *to = from);
            value
        }
    }
}
