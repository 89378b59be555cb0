//! Announced messages. Once one has its receive, the two NICs finish it with no help from a host:
//! the receiver clears it, and the sender pushes the payload on the bulk lane unless it has
//! [lent](super::loans) it.

use ferrule_abi::message::{Bulk, BulkKind, Handle};
use ferrule_abi::wire::Lane;
use ferrule_abi::{Peer, Status};
use zerocopy::{FromBytes, transmute};

use super::Matching;
use super::framing::{MALFORMED, bulk, emit, emit_record, split};
use super::records::{Arrived, Index, Operation, kind};
use super::streams::{Piece, streamed_data};
use super::transaction::{Place, Transaction};
use crate::dma::Stream;
use crate::halt::{Halt, Served};
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::{Bus, Effort, Outbound};

impl<P: Platform> Matching<P> {
    /// It never waits for room, so the bulk lane always drains.
    #[inline(never)]
    pub fn serve_bulk(
        &mut self,
        host: &mut Host<P>,
        peer: Peer,
        frame: &[u8],
        out: &mut Out<P>,
    ) -> Served {
        let cursor = core::mem::take(&mut self.state.peers[ByPeer(peer)].bulk_cursor);
        let mut rest = frame.get(cursor.into()..).unwrap_or_default();
        while !rest.is_empty() {
            let Some((header, payload, after)) = split(rest, |header: &Bulk| header.bytes) else {
                return Served::Malformed;
            };
            if !self.ports.get(header.to.port as usize).is_some_and(|port| port.open) {
                return Served::Malformed;
            }
            let port = header.to.port as u8;
            match self.transact(host, Stream::Bulk(peer), port, peer, |it| {
                it.take_bulk(peer, &header, payload, out)
            }) {
                Ok(()) => rest = after,
                Err(Halt::Failed(_)) => return Served::Malformed,
                Err(_) => {
                    self.state.peers[ByPeer(peer)].bulk_cursor = (frame.len() - rest.len()) as u16;
                    return Served::Part;
                }
            }
            if header.kind == BulkKind::Data as u8 || Self::is_streamed(&header) {
                let landed = &mut self.state.peers[ByPeer(peer)].landed;
                *landed = landed.wrapping_add(1);
            }
            host.memory.bus().spend(Effort::Request);
            host.advanced = true;
        }
        Served::Whole
    }

    #[inline(always)]
    fn is_streamed(header: &Bulk) -> bool {
        Out::<P>::STREAMS && header.kind == BulkKind::Streamed as u8
    }
}

impl<P: Platform> Transaction<'_, P> {
    #[inline(never)]
    pub fn start_rendezvous(&mut self, mut receive: Operation, message: &Arrived) {
        receive.detail.partner = transmute!(message.place);
        let reads = Out::<P>::READS_PEERS && receive.borrow(message);
        self.add_task(&receive, if reads { kind::READING } else { kind::CLEARING });
    }

    fn add_task(&mut self, operation: &Operation, kind: u8) {
        self.save(operation, kind);
        if P::Memory::DIRECT && kind == kind::CLEARING {
            self.port.clearances = self.appended(self.port.clearances, operation.index);
        } else {
            self.port.tasks = self.appended(self.port.tasks, operation.index);
        }
        self.state.busy = true;
    }

    fn take_bulk(
        &mut self,
        peer: Peer,
        header: &Bulk,
        payload: &[u8],
        out: &mut Out<P>,
    ) -> Result<(), Halt> {
        let index = Index(header.to.record);
        if !self.port.has_record(index) {
            return Err(MALFORMED);
        }
        self.port.moves = self.port.moves.wrapping_add(1);
        let mut operation = self.operation(index)?;
        let expected = Some(operation.head.kind).filter(|_| operation.head.who.peer() == peer);
        let stream = Matching::<P>::is_streamed(header).then_some((peer, Lane::Bulk));
        let piece = Piece::new(stream, payload)?;
        match (stream.map_or(BulkKind::decode(header.kind), |_| Some(BulkKind::Data)), expected) {
            (Some(BulkKind::Clearance), Some(kind::ANNOUNCED))
                if header.offset <= operation.head.length =>
            {
                operation.detail.partner = Handle::read_from_bytes(payload).or(Err(MALFORMED))?;
                operation.detail.length = header.offset;
                if header.offset == 0 {
                    return self.finish(&operation);
                }
                self.add_task(&operation, kind::PUSHING);
                Ok(())
            }
            (Some(BulkKind::Data), Some(kind::AWAITING))
                if header.offset == operation.detail.done
                    && piece.bytes <= operation.wanted() - header.offset =>
            {
                self.place_piece(&mut operation, piece, out)?;
                if operation.detail.done != operation.wanted() {
                    self.store(self.port.second_line(index), operation.detail);
                } else if header.queries == 0 {
                    return self.finish_receive(operation);
                } else {
                    self.flush_writes()?;
                    self.add_task(&operation, kind::CLEARING);
                }
                Ok(())
            }
            (Some(BulkKind::Abandoned), Some(kind::AWAITING)) => {
                operation.fail(Status::PeerLost);
                self.finish(&operation)
            }
            // A send to a peer that is closing has ended without waiting for this.
            (Some(BulkKind::Clearance), _) if self.is_closed(peer)? => Ok(()),
            _ => Err(MALFORMED),
        }
    }

    /// Moves the port's oldest task on by one record.
    pub fn run_task(&mut self, out: &mut impl Outbound) -> Result<(), Halt> {
        let clears = self.port.has_clearances::<P>();
        let list = if clears { self.port.clearances } else { self.port.tasks };
        let mut task = self.operation(list.first)?;
        let (peer, partner) = (task.head.who.peer(), task.detail.partner);
        let lane = (peer, Lane::Bulk);
        let gone = self.is_gone(peer)?;
        self.port.task_waits_for = Some(peer);
        let is_reading = Out::<P>::READS_PEERS && task.head.kind == kind::READING;
        if is_reading && !gone && !self.run_reading(&mut task, out) {
            return Ok(());
        }
        let mut next = if task.head.kind == kind::CLEARING { kind::AWAITING } else { kind::DONE };
        let missing = task.wanted().wrapping_sub(task.detail.done);
        if gone {
            task.fail(Status::PeerLost);
        } else if task.head.kind == kind::CLEARING {
            let own = Handle { record: task.index.0, port: self.number.into() };
            let clearance = bulk(BulkKind::Clearance, partner, missing, size_of::<Handle>());
            self.attempt(|_| emit_record(out, lane, clearance, &own))?;
        } else if task.detail.status != 0 {
            self.attempt(|_| {
                emit(out, lane, bulk(BulkKind::Abandoned, partner, 0, 0), 0, |_| Ok(()))
            })?;
        } else {
            let (done, total) = (task.detail.done, task.detail.length);
            let bytes = self.piece_bytes(lane, total - done, out)?;
            out.expect_more(peer, done + (bytes as u64) < total);
            let queries = task.head.assurance();
            let data = Bulk { queries, ..bulk(BulkKind::Data, partner, done, bytes) };
            let (bytes, status) =
                match self.stream_piece((&task, total), lane, |_| streamed_data(data), out)? {
                    Some(bytes) => (bytes as usize, Status::Success),
                    None => (bytes, self.send_piece(&task, total, lane, data, bytes, out)?),
                };
            if status == Status::Success {
                self.effect(|it| {
                    let pushed = &mut it.state.peers[ByPeer(peer)].pushed;
                    *pushed = pushed.wrapping_add(1);
                });
            }
            task.fail(status);
            task.detail.done += bytes as u64;
            // A send that failed stays, until its receiver has been told.
            if task.detail.done < total || status != Status::Success {
                self.store(self.port.second_line(task.index), task.detail);
                return Ok(());
            }
            if task.head.is_assured() {
                (next, task.detail.done) = (kind::ANNOUNCED, 0);
            }
        }

        let rest = self.without(list, Place::default(), task.head.next);
        *if clears { &mut self.port.clearances } else { &mut self.port.tasks } = rest;
        self.effect(|it| it.host.memory.forget(it.stream));
        if gone || next == kind::DONE {
            self.finish(&task)
        } else if task.head.kind == kind::CLEARING && missing == 0 {
            self.finish_receive(task)
        } else {
            self.save(&task, next);
            Ok(())
        }
    }
}
