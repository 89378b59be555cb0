//! The receiving side's descriptors: receive, peek, claim and cancel.

use ferrule_abi::message::ANY_SOURCE;
use ferrule_abi::{ContextId, Descriptor, Flags, INLINE_BYTES, Opcode, Status};

use super::Matching;
use super::posted::Sought;
use super::records::{Arrived, Class, Detail, Head, Index, KIND, Label, Operation, Who, kind};
use super::transaction::Transaction;
use super::unexpected::Lookup;
use crate::dma::Stream;
use crate::halt::{Halt, Step};
use crate::host::{Host, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort};

/// What a receive, peek or cancel is for.
#[inline(always)]
pub fn wanted(descriptor: &Descriptor) -> (Label, Class) {
    let class = Class { ignore: descriptor.offset, any_source: descriptor.peer == ANY_SOURCE };
    let who = Who::new(descriptor.peer, descriptor.flags.contains(Flags::UNTAGGED));
    (Label { tag: descriptor.key.0, who }.seen_by(class), class)
}

/// A send's or a receive's record, before it has a number.
#[inline(always)]
pub fn operation(descriptor: &Descriptor, label: Label) -> Operation {
    let &Descriptor { id, length, local, token, flags, counter, .. } = descriptor;
    let Label { tag, who } = label;
    let head = Head { tag, id, length, local, who, token, flags, counter, ..Head::default() };
    Operation { index: Index::NONE, head, detail: Detail::default() }
}

impl<P: Platform> Matching<P> {
    /// The port of a message's descriptor, if that is well formed.
    #[inline(always)]
    pub(super) fn port_for(
        &self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
    ) -> Result<u8, Status> {
        let inline = descriptor.flags.contains(Flags::INLINE);
        if descriptor.segments != 0
            || (inline
                && (descriptor.length > INLINE_BYTES as u64
                    || descriptor.flags.contains(Flags::MULTI)))
        {
            return Err(Status::BadDescriptor);
        }
        host.queues[id].port.ok_or(Status::NoPort)
    }

    #[inline(never)]
    pub fn receive(
        &mut self,
        host: &mut Host<P>,
        id: ContextId,
        descriptor: &Descriptor,
    ) -> Result<Step, Halt> {
        let port = self.port_for(host, id, descriptor)?;
        if descriptor.peer != ANY_SOURCE && descriptor.peer >= host.peers.count() {
            return Err(Status::BadPeer.into());
        }
        let stream = Stream::Payload(id);
        let step = match Opcode::decode(descriptor.opcode) {
            Some(Opcode::Receive) => {
                self.transact(host, stream, port, ANY_SOURCE, |it| it.receive(descriptor))?
            }
            _ => self.receive_rarely(host, stream, port, *descriptor)?,
        };
        host.memory.bus().spend(Effort::Match);
        host.advanced = true;
        Ok(step)
    }

    #[inline(never)]
    fn receive_rarely(
        &mut self,
        host: &mut Host<P>,
        stream: Stream,
        port: u8,
        descriptor: Descriptor,
    ) -> Result<Step, Halt> {
        self.state.peeked = true;
        self.transact(host, stream, port, ANY_SOURCE, |it| {
            match Opcode::decode(descriptor.opcode) {
                Some(Opcode::Cancel) => it.cancel(&descriptor),
                Some(Opcode::ReceiveClaimed) => it.receive_claimed(&descriptor),
                opcode => it.peek(&descriptor, opcode == Some(Opcode::Claim)),
            }
        })
    }
}

impl<P: Platform> Transaction<'_, P> {
    /// Checks all that could fail later, when it would cost a message.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn check_operation(&mut self, head: &Head) -> Result<(), Halt> {
        if !self.port.has_free_operation() {
            return Err(Status::PortFull.into());
        }
        if head.flags.contains(Flags::INLINE) || head.length == 0 {
            return Ok(());
        }
        match self.attempt(|it| it.resolve(head, 0, head.length).map(drop))? {
            Status::Success => Ok(()),
            status => Err(status.into()),
        }
    }

    #[inline(always)]
    fn receive(&mut self, descriptor: &Descriptor) -> Result<Step, Halt> {
        let (label, class) = wanted(descriptor);
        let mut receive = operation(descriptor, label);
        receive.detail.ignore = class.ignore;
        let slot = self.port.slot_for(class);
        if descriptor.flags.contains(Flags::MULTI) {
            return self.receive_many(receive, descriptor.least(), class, slot);
        }
        self.check_operation(&receive.head)?;
        match self.find_message(label, class, slot)? {
            Lookup::Unfinished => return Ok(Step::Yielded),
            Lookup::Absent => {
                receive.index = self.allocate_operation()?;
                self.post_unless_silent(&receive, slot)?;
            }
            Lookup::Found(index, message) => {
                receive.index = self.allocate_operation()?;
                self.remove_unexpected(index, &message)?;
                receive.describe(&message);
                if receive.head.claims(&message) {
                    self.end_with_claim(&mut { receive }, index)?;
                } else {
                    self.deliver(receive, index, &message)?;
                }
            }
        }
        Ok(Step::Consumed)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn post_unless_silent(&mut self, receive: &Operation, slot: Option<usize>) -> Result<(), Halt> {
        if self.is_silent(receive.head.who)? {
            return self.end_unmatched(*receive, Status::Unreachable);
        }
        self.post(receive, slot)
    }

    /// Whether this source is gone, and has no more messages that can get through: what is left of
    /// them may be stuck behind one for another port.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn is_silent(&mut self, who: Who) -> Result<bool, Halt> {
        let peer = who.peer();
        if !self.decide(|it| it.state.losses != 0)? {
            return Ok(false);
        }
        self.fetch(peer)?;
        self.decide(|it| {
            let from = &it.state.peers[ByPeer(peer)];
            let is_stuck = from.blocked.is_some_and(|(port, _)| port != it.number);
            it.host.peers.is_resident(peer)
                && (from.silent || (is_stuck && it.state.has_left(it.host, peer)))
        })
    }

    /// Gives a multi-receive one unexpected message at a time, and posts what is left of it.
    #[inline(never)]
    fn receive_many(
        &mut self,
        mut multi: Operation,
        least: u32,
        class: Class,
        slot: Option<usize>,
    ) -> Result<Step, Halt> {
        let [used, parts] = self.port.filling;
        if parts == 0 {
            self.check_operation(&multi.head)?;
        } else if !self.port.has_free_operation() {
            return Err(Halt::Room);
        }
        multi.head.length -= used;
        multi.head.local[1] += used;
        (multi.detail.length, multi.detail.value) = (least.into(), [used, parts]);
        let (index, message) = match self.find_message(multi.head.label(), class, slot)? {
            Lookup::Unfinished => return Ok(Step::Yielded),
            Lookup::Found(index, message) => (index, message),
            Lookup::Absent => {
                self.port.filling = [0; 2];
                multi.index = self.allocate_operation()?;
                return self.post_unless_silent(&multi, slot).map(|()| Step::Consumed);
            }
        };
        self.remove_unexpected(index, &message)?;
        let mut part = self.split_off(&mut multi, &message)?;
        let is_last = part.index.is_none();
        if is_last {
            part.index = self.allocate_operation()?;
        }
        self.port.filling = if is_last { [0; 2] } else { multi.detail.value };
        self.deliver(part, index, &message)?;
        Ok(if is_last { Step::Consumed } else { Step::Yielded })
    }

    fn peek(&mut self, descriptor: &Descriptor, claims: bool) -> Result<Step, Halt> {
        let (label, class) = wanted(descriptor);
        let mut answer = operation(descriptor, label);
        self.check_operation(&answer.head)?;
        let slot = self.port.slot_for(class);
        match self.find_message(label, class, slot)? {
            Lookup::Unfinished => return Ok(Step::Yielded),
            Lookup::Absent if self.is_silent(label.who)? => answer.fail(Status::Unreachable),
            // Finding nothing is no failure. The completion's value says so.
            Lookup::Absent => {}
            Lookup::Found(index, message) => {
                answer.describe(&message);
                answer.detail.value = [index.0.into(), 0];
                if claims {
                    self.remove_unexpected(index, &message)?;
                    self.store(self.port.record(index) + KIND, kind::CLAIMED);
                }
            }
        }
        answer.index = self.allocate_operation()?;
        self.finish(&answer).map(|()| Step::Consumed)
    }

    fn receive_claimed(&mut self, descriptor: &Descriptor) -> Result<Step, Halt> {
        let mut receive = operation(descriptor, wanted(descriptor).0);
        self.check_operation(&receive.head)?;
        let index = Index(descriptor.key.0.try_into().unwrap_or(0));
        if !self.port.has_record(index) || descriptor.flags.contains(Flags::MULTI) {
            return Err(Status::BadDescriptor.into());
        }
        let message: Arrived = self.load(self.port.record(index))?;
        if message.kind != kind::CLAIMED {
            return Err(Status::BadDescriptor.into());
        }
        receive.index = self.allocate_operation()?;
        receive.describe(&message);
        self.deliver(receive, index, &message).map(|()| Step::Consumed)
    }

    /// The receive gets the completion. One that has its message is left to finish.
    fn cancel(&mut self, descriptor: &Descriptor) -> Result<Step, Halt> {
        let (label, class) = wanted(descriptor);
        self.withdraw(Sought::Named(label, class, descriptor.id), Status::Cancelled)?;
        Ok(Step::Consumed)
    }

    /// Ends the oldest posted receive that is `sought`.
    pub fn withdraw(&mut self, sought: Sought, status: Status) -> Result<(), Halt> {
        let Some(posted) = self.oldest_receive(sought)? else { return Ok(()) };
        self.unpost(&posted);
        let receive = self.operation(posted.place.index)?;
        self.end_unmatched(receive, status)
    }
}
