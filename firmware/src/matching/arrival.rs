//! Takes a peer's messages from its lane, in order.

use ferrule_abi::Peer;
use ferrule_abi::message::{Advice, EAGER_BYTES, Handle, Message, MessageKind, PORTS};
use ferrule_abi::wire::{Lane, Response, ResponseKind};
use zerocopy::{FromBytes, IntoBytes, transmute};

use super::Matching;
use super::blocks::RECORDED;
use super::finish::with_bytes;
use super::framing::{MALFORMED, split};
use super::records::{Arrived, Who, announced};
use super::streams::Piece;
use crate::dma::Stream;
use crate::halt::{Halt, Served};
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort, Outbound};

/// The most passes that a message lingers on its lane.
const LINGER_PASSES: u8 = 8;

/// Whether it must be withdrawn again, as a farewell never is.
pub(super) fn is_passing(advice: Advice) -> bool {
    !matches!(advice, Advice::Open | Advice::Closing)
}

impl<P: Platform> Matching<P> {
    #[inline(always)]
    pub fn serve_messages(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &[u8],
        out: &mut Out<P>,
    ) -> Served {
        // A frame is mostly one run, from a sender that has nothing to be told.
        let from = &self.state.peers[ByPeer(peer)];
        if !Self::IS_JOURNALLED
            && from.message_cursor == 0
            && from.advised == Advice::Open
            && from.blocked.is_none()
            && let Some(rest) = self.arrival_run(host, peer, frame)
            && rest.len() != frame.len()
        {
            let from = &mut self.state.peers[ByPeer(peer)];
            from.lingered = 0;
            if rest.is_empty() {
                return Served::Whole;
            }
            (from.message_cursor, host.advanced) = ((frame.len() - rest.len()) as u16, true);
        }
        self.serve_from_cursor(host, peer, frame, out)
    }

    #[inline(never)]
    fn serve_from_cursor(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &[u8],
        out: &mut Out<P>,
    ) -> Served {
        let from = &self.state.peers[ByPeer(peer)];
        let unchanged =
            |(port, version): (u8, u32)| self.ports[usize::from(port)].version == version;
        if let Some((port, _)) = from.blocked.filter(|&blocked| unchanged(blocked))
            && !self.must_resume(Stream::Messages(peer))
        {
            self.advise(peer, self.ports[usize::from(port)].advice(true), out);
            return Served::Part;
        }
        let mut rest = frame.get(from.message_cursor.into()..).unwrap_or_default();
        let (mut port, before) = (0, rest.len());
        let result = loop {
            if let Some(&[_, first_port]) = rest.first_chunk() {
                (rest, port) = (self.arrival_run(host, peer, rest).unwrap_or(rest), first_port);
            }
            if rest.is_empty() {
                break Ok(());
            }
            let Some((header, payload, after)) = split(rest, |header: &Message| header.bytes)
            else {
                break Err(MALFORMED);
            };
            port = header.port;
            let is_message = header.kind < MessageKind::Query as u8;
            if !Self::IS_JOURNALLED && is_message && self.should_linger(host, peer, port) {
                break Err(Halt::Memory);
            }
            if let Err(halt) = self.take_message(host, peer, &header, payload, out) {
                break Err(halt);
            }
            host.memory.bus().spend(Effort::Match);
            rest = after;
        };

        host.advanced |= rest.len() != before;
        if rest.len() != before {
            self.state.peers[ByPeer(peer)].lingered = 0;
        }
        let port_state = &self.ports[usize::from(port) % PORTS];
        let blocked = (result == Err(Halt::Room)).then_some((port, port_state.version));
        let advice = port_state.advice(blocked.is_some());
        let from = &mut self.state.peers[ByPeer(peer)];
        from.message_cursor = if matches!(result, Err(Halt::Room | Halt::Memory)) {
            (frame.len() - rest.len()) as u16
        } else {
            0
        };
        if result == Err(Halt::Memory) && rest.len() == before {
            return Served::Part;
        }
        let was_blocked = core::mem::replace(&mut from.blocked, blocked);
        if was_blocked.or(blocked).is_some() {
            // Only another port's receives now wait in vain, and a sweep reads every record.
            if self.state.has_left(host, peer)
                && was_blocked.map(|it| it.0) != blocked.map(|it| it.0)
                && (0..).zip(self.ports.iter()).any(|(other, it)| it.open && other != port)
            {
                self.state.note_loss();
            }
            self.count_blocked(
                host,
                was_blocked.map(|(port, _)| port),
                blocked.map(|(port, _)| port),
            );
        }
        self.advise(peer, advice, out);
        match result {
            Ok(()) => Served::Whole,
            Err(Halt::Failed(_)) => Served::Malformed,
            Err(_) => Served::Part,
        }
    }

    /// Whether a message should stay on its lane for another pass. A host that has run out of
    /// receives but is still busy with completions will soon post more, and taking its messages as
    /// unexpected would only make it fall further behind.
    fn should_linger(&mut self, host: &mut Host<P>, peer: Peer, port: u8) -> bool {
        let (port, from) =
            (&self.ports[usize::from(port) % PORTS], &mut self.state.peers[ByPeer(peer)]);
        let is_behind = |id| host.queues[id].completions.has_unread(id, host.memory.bus());
        let lingers = from.lingered < LINGER_PASSES
            && !self.state.peeked
            && port.posted_classes == 0
            && port.unhashed.first.is_none()
            && port.context.is_some_and(is_behind);
        from.lingered = if lingers { from.lingered + 1 } else { LINGER_PASSES };
        host.advanced |= lingers;
        self.state.has_lingered |= lingers;
        lingers
    }

    #[cold]
    fn count_blocked(&mut self, host: &mut Host<P>, before: Option<u8>, now: Option<u8>) {
        if let Some(port) = before {
            self.state.blocked[usize::from(port)] -= 1;
        }
        if let Some(port) = now {
            self.state.blocked[usize::from(port)] += 1;
            host.counters.messages_held += u64::from(before.is_none());
        }
        self.state.busy = true;
    }

    #[inline(always)]
    pub(super) fn advise(&mut self, peer: Peer, advice: Advice, out: &mut Out<P>) {
        if self.state.peers[ByPeer(peer)].advised != advice {
            self.change_advice(peer, advice, out);
        }
    }

    #[inline(never)]
    fn change_advice(&mut self, peer: Peer, advice: Advice, out: &mut Out<P>) {
        let advised = &mut self.state.peers[ByPeer(peer)].advised;
        if *advised != Advice::Closing
            && let Some(room) = out.room(peer, Lane::Response, size_of::<Response>())
        {
            let response = Response {
                kind: ResponseKind::Advice as u8,
                status: advice as u8,
                ..Response::default()
            };
            room.copy_from_slice(response.as_bytes());
            out.commit(peer, Lane::Response, size_of::<Response>());
            *advised = advice;
            self.state.crowding |= is_passing(advice);
            self.state.busy = true;
        }
    }

    #[inline(never)]
    fn take_message(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        header: &Message,
        payload: &[u8],
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        if header.kind == MessageKind::End as u8 {
            return self.take_end(host, peer);
        }
        let port = self.ports.get(usize::from(header.port)).ok_or(MALFORMED)?;
        if !port.open || port.detaching {
            return Err(Halt::Room);
        }
        let is_plain = (header.kind, header.queries) == (MessageKind::Eager as u8, 0)
            && header.length == payload.len() as u64;
        if is_plain && self.state.peers[ByPeer(peer)].lists.incoming.is_none() {
            self.transact(host, Stream::Messages(peer), header.port, peer, |it| {
                it.take_start(peer, arrived(peer, header, payload), payload)
            })
        } else {
            self.take_long_message(host, peer, *header, payload, out)
        }
    }

    #[cold]
    fn take_end(&mut self, host: &mut Host<P>, peer: Peer) -> Result<(), Halt> {
        let from = &mut self.state.peers[ByPeer(peer)];
        if !from.lists.incoming.is_none() {
            return Err(MALFORMED);
        }
        // One that is gone falls silent anyway, once its lane is empty.
        from.silent |= !host.peers.is_gone(peer);
        self.state.note_loss();
        Ok(())
    }

    #[inline(never)]
    fn take_long_message(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        header: Message,
        payload: &[u8],
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let lists = self.state.peers[ByPeer(peer)].lists;
        let is_begun = !lists.incoming.is_none();
        let is_held = is_begun && lists.incoming_bytes == 0;
        let (kind, stream) = match MessageKind::decode(header.kind) {
            Some(MessageKind::Streamed) if Out::<P>::STREAMS => {
                (MessageKind::More, Some((peer, Lane::Message)))
            }
            Some(MessageKind::Streamed) | None => return Err(MALFORMED),
            Some(kind) => (kind, None),
        };
        if (is_begun && !is_held) != matches!(kind, MessageKind::More | MessageKind::Abandoned)
            || (is_begun && header.port != lists.incoming_port)
        {
            return Err(MALFORMED);
        }
        let handle = Handle::read_from_bytes(payload).or(Err(MALFORMED));
        let (mut message, bytes) = (arrived(peer, &header, payload), payload.len() as u64);
        match kind {
            MessageKind::Eager
                if header.length > EAGER_BYTES
                    || !(header.length.min(RECORDED as u64)..=header.length).contains(&bytes) =>
            {
                return Err(MALFORMED);
            }
            MessageKind::Announcement
                if Out::<P>::READS_PEERS
                    && let Ok([handle, address, ticket]) = <[u64; 3]>::read_from_bytes(payload) =>
            {
                (message.announced, message.place) = (announced::LENT, handle);
                message.start = [address, ticket];
            }
            MessageKind::Announcement => {
                (message.announced, message.place) = (announced::PLAIN, transmute!(handle?))
            }
            _ => {}
        }
        let result =
            self.transact(host, Stream::Messages(peer), header.port, peer, |it| match kind {
                MessageKind::More => it.take_more(peer, Piece::new(stream, payload)?, out),
                MessageKind::Abandoned => it.abandon_incoming(peer),
                MessageKind::Query => {
                    it.answer_query(peer, (handle?, header.immediate as u32), out)
                }
                _ if is_held => it.take_held(peer, message, payload),
                _ => it.take_start(peer, message, payload),
            });
        if result.is_ok() {
            self.expect_query(host, peer, header.queries != 0);
        }
        // A query waits for no port, so its sender need not pause.
        if kind == MessageKind::Query && result == Err(Halt::Room) {
            return Err(Halt::Memory);
        }
        result
    }
}

#[inline(always)]
fn arrived(peer: Peer, header: &Message, payload: &[u8]) -> Arrived {
    let &Message { tag, immediate, length, untagged, .. } = header;
    let (who, start) = (Who::new(peer, untagged != 0), with_bytes([0; 2], 0, payload));
    Arrived { tag, immediate, length, start, who, ..Arrived::default() }
}
