//! A port's life, and the work that no descriptor or frame drives.

use ferrule_abi::message::{ANY_SOURCE, Advice, Orphanage, PORTS, PortLayout, Pressure};
use ferrule_abi::wire::{Lane, MAX_HEADER};
use ferrule_abi::{Opcode, Peer, Status};

use super::arrival::is_passing;
use super::port::Port;
use super::posted::Sought;
use super::records::{Arrived, Head, Index, kind};
use super::transaction::{Place, Transaction};
use super::{Matching, State};
use crate::dma::{Span, Stream};
use crate::halt::Halt;
use crate::host::{Host, Out, Platform};
use crate::memory::Memory;
use crate::peers::ByPeer;
use crate::platform::{Links, Outbound};

/// Completions and swept records for each port in one pass.
const BURST: usize = 64;

impl<P: Platform> Matching<P> {
    /// Opens a port, or gives one that is open its next context.
    pub fn open_port(&mut self, host: &mut Host<P>, layout: &PortLayout) -> Result<(), Halt> {
        if self.state.journal.is_taken() {
            return Err(Halt::Memory);
        }
        let port =
            self.ports.get_mut(usize::from(layout.port)).filter(|port| port.context.is_none());
        let context = host.queues.get(layout.context).filter(|context| context.port.is_none());
        let (Some(port), Some(context)) = (port, context) else {
            return Err(Status::BadDescriptor.into());
        };
        if !port.open {
            *port = Port::new(layout, &mut host.memory).ok_or(Status::BadDescriptor)?;
        }
        (port.context, port.domain, context.port) =
            (Some(layout.context), context.domain, Some(layout.port));
        port.version = port.version.wrapping_add(1);
        self.state.busy = true;
        Ok(())
    }

    /// Parts a context from its port, if it has one. Its receives are dropped and its other
    /// operations go on as [orphans](super::orphans); messages stay for the port's next context.
    pub fn detach_port(&mut self, host: &mut Host<P>, orphanage: &Orphanage) -> Result<(), Halt> {
        let &Orphanage { context: id, memory: start, bytes: length, .. } = orphanage;
        if !start.0.is_multiple_of(8) {
            return Err(Status::BadDescriptor.into());
        }
        let Some(number) = host.queues.get(id).and_then(|context| context.port) else {
            return Ok(());
        };
        if self.state.journal.is_taken() {
            return Err(Halt::Memory);
        }
        let port = &mut self.ports[usize::from(number)];
        if !port.detaching {
            (port.detaching, port.sweep, self.state.busy) = (true, Index(1), true);
            port.orphanage = Span { start, length };
            // What it has not started yet must not add records behind the sweep.
            host.queues[id].halted = true;
            // Nothing will collect its reads, and the sweep may wait for one who needs their slots.
            host.queues[id].forget_reads(id, &mut host.memory);
        }
        if !port.sweep.is_none() {
            return Err(Halt::Room);
        }
        (port.detaching, port.context, port.filling) = (false, None, [0; 2]);
        port.version = port.version.wrapping_add(1);
        Ok(())
    }

    /// Notes that `peer` is gone.
    pub fn lose(&mut self, host: &mut Host<P>, peer: Peer) {
        self.take_advice(host, peer, Advice::Open);
        self.expect_query(host, peer, false);
        if !self.state.peers[ByPeer(peer)].silent {
            self.state.fading += 1;
        }
        self.state.note_loss();
    }

    #[inline(never)]
    pub fn do_chores(&mut self, host: &mut Host<P>, links: &mut P::Links) {
        if self.state.fading != 0 {
            self.notice_silence(host, links);
        }
        let out = links.outbound();
        self.send_queued(host, out);
        if self.state.crowding {
            self.withdraw_advice(host, out);
        }
        let mut busy =
            self.state.crowding || self.state.fading != 0 || self.state.sending.is_some();
        for number in 0..PORTS as u8 {
            if self.ports[usize::from(number)].open {
                busy |= self.serve_port(host, number, out);
            }
        }
        self.state.busy = busy || self.state.journal.is_taken();
    }

    /// Tells the peers that hold back for us when they need not, though they send nothing more.
    #[inline(never)]
    fn withdraw_advice(&mut self, host: &mut Host<P>, out: &mut Out<P>) {
        if self.ports.iter().any(Port::is_crowded) || self.state.blocked != [0; PORTS] {
            return;
        }
        self.state.crowding = false;
        for entry in 0..host.peers.entries() {
            let peer = host.peers.occupant(entry);
            self.advise(peer, Advice::Open, out);
            self.state.crowding |= is_passing(self.state.peers[ByPeer(peer)].advised);
        }
    }

    /// A peer that is gone falls silent once the messages that it got out have been taken.
    #[cold]
    fn notice_silence(&mut self, host: &mut Host<P>, links: &mut P::Links) {
        for entry in 0..host.peers.entries() {
            let peer = host.peers.occupant(entry);
            let from = &self.state.peers[ByPeer(peer)];
            if !host.peers.is_gone(peer)
                || from.silent
                || links.receive(peer, Lane::Message).is_some()
            {
                continue;
            }
            let (stream, lists) = (Stream::Messages(peer), from.lists);
            if lists.incoming.is_none()
                || self
                    .transact(host, stream, lists.incoming_port, peer, |it| {
                        it.abandon_incoming(peer)
                    })
                    .is_ok()
            {
                self.state.peers[ByPeer(peer)].silent = true;
                self.state.fading -= 1;
                self.state.note_loss();
                host.advanced = true;
            }
        }
    }

    /// Returns whether chores are left.
    fn serve_port(&mut self, host: &mut Host<P>, number: u8, out: &mut Out<P>) -> bool {
        let at = usize::from(number);
        let (stream, port) = (Stream::Tasks(number), &self.ports[at]);
        // Running a task only to find its lane still full would read its record again and again.
        let is_full = |peer| {
            host.peers.check_present(peer).is_ok()
                && out
                    .room(peer, Lane::Bulk, MAX_HEADER + out.lane_payload(peer, Lane::Bulk))
                    .is_none()
        };
        if (!port.tasks.first.is_none() || port.has_clearances::<P>())
            && (!Self::IS_JOURNALLED
                || self.must_resume(stream)
                || !port.task_waits_for.is_some_and(is_full))
        {
            match self.transact(host, stream, number, ANY_SOURCE, |it| it.run_task(out)) {
                Ok(()) => (self.ports[at].task_waits_for, host.advanced) = (None, true),
                Err(Halt::Memory) => {}
                Err(_) => host.memory.forget(stream),
            }
        }

        for _ in 0..BURST {
            let (stream, port) = (Stream::Done(number), &self.ports[at]);
            let (listener, waiting) =
                (port.context.filter(|_| !port.detaching), !port.done.first.is_none());
            let may_report =
                listener.is_none_or(|id| host.queues[id].has_room(id, host.memory.bus()));
            if !(waiting && (may_report || self.must_resume(stream)))
                || self.transact(host, stream, number, ANY_SOURCE, |it| it.report_oldest()).is_err()
            {
                break;
            }
            host.advanced = true;
        }

        let (port, losses) = (&mut self.ports[at], self.state.losses);
        if port.sweep.is_none() && port.swept_losses != losses && !self.state.journal.is_taken() {
            (port.sweep, port.swept_losses) = (Index(1), losses);
        }
        for _ in 0..BURST {
            let port = &self.ports[at];
            if (port.sweep.is_none() && !port.pool.is_packing())
                || self
                    .transact(host, Stream::Sweep(number), number, ANY_SOURCE, |it| it.sweep())
                    .is_err()
            {
                break;
            }
            host.advanced = true;
        }

        let port = &self.ports[at];
        if let Some(id) = port.context {
            let State { blocked, holding_back, clogs, .. } = &self.state;
            let is_held_back = *holding_back != 0 || clogs.contains(Pressure::HELD_BACK);
            let mut pressure = Pressure::empty();
            pressure.set(Pressure::CAPPED, blocked[at] != 0 || clogs.contains(Pressure::CAPPED));
            pressure.set(Pressure::SENDING, port.sends != 0);
            // A send also waits behind another port's, in its work queue.
            let is_sending = port.sends != 0
                || host.queues[id].held.is_some_and(|held| held.opcode == Opcode::Send as u8);
            pressure.set(Pressure::HELD_BACK, is_sending && is_held_back);
            host.queues[id].publish_pressure(&mut host.memory, pressure);
        }
        ![port.tasks.first, port.done.first, port.sweep].into_iter().all(Index::is_none)
            || port.has_clearances::<P>()
            || port.swept_losses != losses
            || port.pool.is_packing()
    }
}

impl<P: Platform> Transaction<'_, P> {
    fn report_oldest(&mut self) -> Result<(), Halt> {
        let operation = self.operation(self.port.done.first)?;
        if !self.report(&operation)? {
            return Err(Halt::Room);
        }
        self.port.done = self.without(self.port.done, Place::default(), operation.head.next);
        self.free_operation(operation.index);
        Ok(())
    }

    /// Looks at the next record, for one that waits in vain or whose context is going.
    fn sweep(&mut self) -> Result<(), Halt> {
        if self.port.pool.is_packing() {
            return self.pack();
        }
        let index = self.port.sweep;
        if !self.port.has_record(index) {
            self.port.sweep = Index::NONE;
            return Ok(());
        }
        self.port.sweep.0 += 1;
        let head: Head = self.load(self.port.record(index))?;
        match head.kind {
            kind::POSTED if self.port.detaching || self.is_silent(head.who)? => {
                // All with its label must go, and only the oldest is found with no search.
                self.port.sweep = index;
                self.withdraw(Sought::Labelled(head.label()), Status::Unreachable)
            }
            kind::ANNOUNCED | kind::AWAITING
                if self.is_gone(head.who.peer())?
                    || (head.kind == kind::ANNOUNCED && self.is_closed(head.who.peer())?) =>
            {
                let mut operation = self.operation(index)?;
                operation.fail(Status::PeerLost);
                self.finish(&operation)
            }
            kind::CLAIMED if self.port.detaching => {
                let message: Arrived = zerocopy::transmute!(head);
                self.add_unexpected(index, message);
                Ok(())
            }
            kind::STREAMING..=kind::DONE if self.port.detaching => self.orphan(index, head),
            _ => Ok(()),
        }
    }
}
