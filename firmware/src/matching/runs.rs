//! Runs of plain sends, receives and arrivals, which is what message rate and latency are made of.
//! Across a bus they stop at the first line that they would have to wait for.
//!
//! The members of a run share their options, so these loops check those once. They use the same
//! encoders and list operations as the transactions, and leave anything unusual to those.

use ferrule_abi::message::{ANY_SOURCE, Assurance, Message, MessageKind, PORTS};
use ferrule_abi::wire::padded;
use ferrule_abi::{
    Access, Completion, Descriptor, Flags, HostAddress, INLINE_BYTES, Key, Opcode, Peer, Seal,
    Status,
};
use zerocopy::FromBytes;

use super::Matching;
use super::finish::with_bytes;
use super::port::{CLASSES, Port, ones};
use super::posted::Posted;
use super::receive::{operation, wanted};
use super::records::{Fifo, Head, Index, Label, Who};
use super::send::send_inline;
use super::transaction::Place;
use crate::dma::{Span, Stream};
use crate::host::{Host, Out, Platform};
use crate::memory::{Memory, regions};
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort};
use crate::queues::{Outcome, Run};

const PLAIN: Flags = Flags::SIGNAL.union(Flags::INLINE).union(Flags::UNTAGGED);

/// The region that a run's receives are in, for as long as they name the same one.
#[derive(Default)]
struct Sinks {
    key: Option<u64>,
    memory: Span,
}

impl Sinks {
    #[inline(always)]
    fn locate<P: Platform>(
        &mut self,
        host: &mut Host<P>,
        domain: u32,
        [key, offset]: [u64; 2],
        length: u64,
    ) -> Option<HostAddress> {
        if self.key != Some(key) {
            core::hint::cold_path();
            let region = (host.regions.peek(&mut host.memory, Key(key))).filter(|it| {
                it.key != Key::NONE
                    && it.domain == domain
                    && it.access.contains(Access::LOCAL_WRITE)
            })?;
            *self = Self { key: Some(key), memory: regions::whole(&region) };
        }
        (offset.checked_add(length)? <= self.memory.length).then(|| self.memory.start + offset)
    }
}

/// Whether one of `classes` may have a receive for this label.
fn is_rivalled(memory: &mut impl Memory, port: &Port, classes: u8, label: Label) -> bool {
    ones(classes).any(|slot| {
        let bucket = port.posted_bucket(label.seen_by(port.classes[slot].class).hash(slot));
        memory.resident_entry(bucket) != Some(Index::NONE)
    })
}

/// What the messages of a run share: their kind, their port, and whether they are tagged.
#[inline(always)]
fn options(header: &Message) -> u32 {
    u32::from_le_bytes([header.kind, header.port, header.untagged, header.queries])
}

impl<P: Platform> Matching<P> {
    /// Sends a run of inline messages, and returns its length.
    #[inline(always)]
    pub fn send_run(
        &mut self,
        host: &mut Host<P>,
        run: Run<'_>,
        out: &mut Out<P>,
    ) -> Option<usize> {
        let &Descriptor { flags, atomic_op, peer, .. } = run.leader()?;
        host.peers.check_present(peer).ok()?;
        let (context, to) = (&mut host.queues[run.id], &self.state.peers[ByPeer(peer)]);
        if flags.difference(PLAIN.difference(Flags::INLINE)) != Flags::INLINE
            || atomic_op != Assurance::Sent as u8
            || context.port.is_none()
            || to.is_closing()
            || !to.lists.queued.first.is_none()
        {
            return None;
        }
        let (signals, mut sent) = (flags.contains(Flags::SIGNAL), 0);
        while let Some(send) = run.member(sent)
            && send.length <= INLINE_BYTES as u64
            && usize::from(send.notification) < PORTS
            && (!signals || context.has_room(run.id, host.memory.bus()))
            && send_inline(out, send).is_ok()
        {
            if signals {
                context.complete(&mut host.memory, Outcome::of(send, Status::Success).completion());
                host.counters.completions += 1;
            }
            sent += 1;
        }
        host.counters.messages_sent += sent as u64;
        Some(sent).filter(|&sent| sent != 0)
    }

    /// Posts a run of receives while no message is unexpected, and returns its length.
    #[inline(always)]
    pub fn receive_run(&mut self, host: &mut Host<P>, run: Run<'_>) -> Option<usize> {
        let leader @ &Descriptor { flags, peer, .. } = run.leader()?;
        let may_send = peer == ANY_SOURCE
            || (host.peers.check_present(peer).is_ok()
                && !self.state.peers[ByPeer(peer)].may_be_over());
        let number = host.queues[run.id].port?;
        if Self::IS_JOURNALLED && self.state.journal.is_taken() {
            return None;
        }
        let it = &mut self.open(host, Stream::Payload(run.id), number);
        if !PLAIN.contains(flags) || !may_send || !it.port.unexpected.first.is_none() {
            return None;
        }
        let class = wanted(leader).1;
        let slot = it.port.slot_for(class)?;
        let (mut sinks, mut posted) = (Sinks::default(), 0);
        while let Some(next) = run.member(posted)
            && next.offset == class.ignore
            && it.port.has_free_operation()
            && match flags.contains(Flags::INLINE) {
                true => next.length <= INLINE_BYTES as u64,
                false => sinks.locate(it.host, it.port.domain, next.local, next.length).is_some(),
            }
            && it.post_at_once(operation(next, wanted(next).0).head, slot).is_ok()
        {
            posted += 1;
        }
        Some(posted).filter(|&posted| posted != 0)
    }

    /// Delivers the run of whole messages at the start of `frame` whose receives are first in their
    /// buckets, with no rival in another class. Returns the rest of the frame.
    #[inline(always)]
    pub(super) fn arrival_run<'a>(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &'a [u8],
    ) -> Option<&'a [u8]> {
        let (leader, after) = Message::ref_from_prefix(frame).ok()?;
        match P::Memory::DIRECT && after.len() <= padded(leader.bytes as usize) {
            true => self.arrivals::<true>(host, peer, frame),
            false => self.arrivals::<false>(host, peer, frame),
        }
    }

    /// One that `IS_LONE` has code of its own, which prepares nothing for a next turn of the loop.
    #[inline(never)]
    fn arrivals<'a, const IS_LONE: bool>(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &'a [u8],
    ) -> Option<&'a [u8]> {
        let (leader, _) = Message::ref_from_prefix(frame).ok()?;
        if leader.kind != MessageKind::Eager as u8
            || leader.queries != 0
            || usize::from(leader.port) >= PORTS
            || !self.state.peers[ByPeer(peer)].lists.incoming.is_none()
        {
            return None;
        }
        let it = &mut self.open_without_waiting(host, Stream::Messages(peer), leader.port)?;
        let (id, classes) = (it.port.context?, it.port.posted_classes);
        if it.port.detaching
            || classes == 0
            || !(it.port.unhashed.first.is_none() && it.port.done.first.is_none())
        {
            return None;
        }
        // The class that took the last message is the likeliest to take these.
        let last = u32::from(it.port.last_class) % CLASSES as u32;
        let slot = if classes >> last & 1 != 0 { last } else { classes.trailing_zeros() };
        let slot = slot as usize % CLASSES;
        let (class, rivals) = (it.port.classes[slot].class, classes & !(1 << slot));
        let (who, run) = (Who::new(peer, leader.untagged != 0), options(leader));
        let (mut sinks, mut rest) = (Sinks::default(), frame);
        let (mut completions, mut delivered) = (it.host.queues[id].completions, 0_u32);
        // A run often has only one tag.
        let (mut bucket, mut bucket_tag) = (HostAddress(0), None);
        while let Ok((header, after)) = Message::ref_from_prefix(rest)
            && let &Message { length, tag, immediate, .. } = header
            && options(header) == run
            && length == u64::from(header.bytes)
            && let Some(payload) = after.get(..header.bytes as usize)
            && let Some(after) = after.get(padded(payload.len())..)
            && let label = (Label { tag, who }).seen_by(class)
            && (bucket_tag.replace(tag) == Some(tag) || {
                bucket = it.port.posted_bucket(label.hash(slot));
                rivals == 0
                    || !is_rivalled(&mut it.host.memory, it.port, rivals, Label { tag, who })
            })
            && let Some(list) = it.host.memory.resident_entry::<Fifo>(bucket)
            && !list.first.is_none()
            && let Some(head) = it.host.memory.resident_entry::<Head>(it.port.record(list.first))
            && head.label() == label
            && usize::from(head.class) == slot
            && head.flags.difference(Flags::INLINE | Flags::UNTAGGED) == Flags::SIGNAL
            && length <= head.length
            && completions.has_room(id, it.host.memory.bus())
        {
            let mut value = [0; 2];
            if head.flags.contains(Flags::INLINE) {
                value = with_bytes(value, 0, payload);
            } else if let Some(to) = sinks.locate(it.host, it.port.domain, head.local, length)
                && it.host.memory.is_mapped(Key(head.local[0]))
            {
                it.host.memory.write(to, payload);
            } else {
                break;
            }
            let (index, place) = (list.first, Place { previous: Index::NONE, index: list.first });
            it.unpost_hashed(&Posted { place, head, list }, slot, bucket);
            it.free_operation(index);
            let seal = Seal { opcode: Opcode::Receive as u8, flags: head.flags, ..Seal::default() };
            let Head { id, token, .. } = head;
            let completion = Completion { id, token, peer, length, value, tag, immediate, seal };
            completions.push(&mut it.host.memory, completion);
            it.host.memory.bus().spend(Effort::Match);
            (rest, delivered) = (after, delivered + 1);
            if IS_LONE {
                break;
            }
        }
        if delivered != 0 {
            let context = &mut it.host.queues[id];
            context.completions = completions;
            context.stir();
            it.host.counters.messages_received += u64::from(delivered);
            it.host.counters.completions += u64::from(delivered);
        }
        Some(rest)
    }
}
