//! Wires the units together, and makes one pass over all of their work.

mod admin;
mod doorbell;
mod page;
mod pager;
mod work;

use ferrule_abi::wire::Lane;
use ferrule_abi::{ADMIN_CONTEXT, Boot, ContextId, Counters, Peer, Presence};
use zerocopy::transmute;

pub use self::page::Paging;
pub use self::pager::Pager;
use crate::halt::Served;
use crate::host::{Host, Out, Platform};
use crate::matching::Matching;
use crate::memory::{Memory, Regions};
use crate::notify::Notifier;
use crate::peers::Peers;
use crate::platform::{Lanes, Links, Outbound};
use crate::queues::Queues;
use crate::rma::Rma;

/// The sizes of a [`Nic`]'s tables, and its place among its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// This NIC's own number.
    pub rank: Peer,
    /// The NICs that it can reach, itself included.
    pub peers: u32,
    /// Contexts, the admin context included.
    pub contexts: u16,
    /// Requests sent and not yet reported to the host. At least one.
    pub in_flight: u32,
    /// Descriptors that one poll takes from one work queue. At least one.
    pub burst: u32,
}

/// A Ferrule NIC.
pub struct Nic<P: Platform> {
    host: Host<P>,
    rma: Rma<P>,
    matching: Matching<P>,
    links: P::Links,
    burst: u32,
}

impl<P: Platform> Nic<P> {
    /// Starts a NIC on the memory that `boot` grants.
    pub fn new(
        memory: P::Memory,
        links: P::Links,
        sram: &mut P::Sram,
        capacities: Capacities,
        boot: Boot,
    ) -> Self {
        Self::with_residents(memory, links, sram, capacities, boot, capacities.peers)
    }

    /// One that keeps only so many peers in SRAM at a time, like its transport, for a [`Pager`]. A
    /// prime number of them makes strided peers collide least.
    pub fn with_residents(
        memory: P::Memory,
        links: P::Links,
        sram: &mut P::Sram,
        Capacities { rank, peers, contexts, in_flight, burst }: Capacities,
        boot: Boot,
        residents: u32,
    ) -> Self {
        let host = Host {
            memory,
            regions: Regions::new(boot.regions),
            queues: Queues::new(sram, contexts, &boot.admin),
            peers: Peers::new(sram, rank, peers, residents, boot.health),
            notifier: Notifier::default(),
            counters: Counters::default(),
            advanced: false,
        };
        let rma = Rma::new(sram, residents, contexts.max(1), in_flight);
        Self { host, rma, matching: Matching::new(sram, residents), links, burst }
    }

    /// Does a bounded amount of work. Returns false if polling again is useless until a doorbell,
    /// a link or the bus has changed.
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.serve();
        self.end_pass()
    }

    /// The first half of a poll, which makes the records that a program may be waiting for.
    #[inline(always)]
    pub(crate) fn serve(&mut self) {
        self.host.advanced = false;
        if let Some(first) = self.host.queues.next_busy(0, self.host.memory.bus()) {
            self.serve_queues(first);
        }
        let mut place = 0;
        while let Some((peer, lanes)) = self.links.next_sender(&mut place) {
            self.serve_peer(peer, lanes);
        }
        if self.rma.owes_acknowledgement() {
            self.rma.acknowledge(&mut self.host, self.links.outbound());
        }
        self.links.outbound().transmit();
    }

    /// The second half.
    #[inline(always)]
    pub(crate) fn end_pass(&mut self) -> bool {
        if let Some((peer, presence)) = self.links.departure() {
            self.lose(peer, presence);
        }
        if !P::Memory::DIRECT {
            self.matching.note_clogs(self.links.clogs());
        }
        if self.matching.has_chores() {
            self.matching.do_chores(&mut self.host, &mut self.links);
            self.links.outbound().transmit();
        }
        let Host { queues, memory, counters, .. } = &mut self.host;
        queues.announce(memory, counters);
        memory.end_pass() | self.matching.end_pass() | self.host.advanced
    }

    #[inline(never)]
    fn serve_queues(&mut self, first: ContextId) {
        let mut next = Some(first);
        while let Some(id) = next {
            self.host.queues[id].is_rung = true;
            if id == ADMIN_CONTEXT {
                self.serve_admin()
            } else {
                self.serve_context(id)
            }
            next = self.host.queues.next_busy(id + 1, self.host.memory.bus());
        }
        self.links.outbound().transmit();
    }

    #[inline(always)]
    fn serve_peer(&mut self, peer: Peer, lanes: Lanes) {
        if lanes.has(Lane::Response) {
            self.serve_lane(peer, Lane::Response);
        }
        if lanes.has(Lane::Request) {
            loop {
                let has_paused = self.serve_lane(peer, Lane::Request);
                self.rma.look_ahead(&mut self.host, peer, &mut self.links);
                if !has_paused {
                    break;
                }
            }
        }
        if lanes.has(Lane::Bulk) {
            self.serve_lane(peer, Lane::Bulk);
        }
        if lanes.has(Lane::Message) {
            self.serve_lane(peer, Lane::Message);
        }
    }

    /// Serves a lane's oldest frame, and returns whether that has only paused.
    #[inline(always)]
    fn serve_lane(&mut self, peer: Peer, lane: Lane) -> bool {
        let Self { host, rma, matching, links, .. } = self;
        let Some((frame, out)) = links.receive(peer, lane) else { return false };
        let served = Self::serve_frame((host, rma, matching), (peer, lane), frame, out);
        let has_paused = matches!(served, Served::Paused);
        if self.end_frame(peer, served) {
            self.links.release(peer, lane);
        }
        has_paused
    }

    /// Serves a lane's oldest frame that is not in its links, unless that had better wait for the
    /// pass. Returns whether it is over; if not, it must be put there.
    #[inline(always)]
    pub(crate) fn serve_at_once(&mut self, peer: Peer, lane: Lane, frame: &[u8]) -> bool {
        let Self { host, rma, matching, links, .. } = self;
        // A message's receive may be in a queue that has just been rung.
        if lane == Lane::Bulk
            || (lane == Lane::Message && host.queues.next_busy(0, host.memory.bus()).is_some())
        {
            return false;
        }
        let served =
            Self::serve_frame((host, rma, matching), (peer, lane), frame, links.outbound());
        self.end_frame(peer, served)
    }

    /// Whether a pass would add an acknowledgement to what has been served.
    #[inline(always)]
    pub(crate) fn owes_acknowledgement(&self) -> bool {
        self.rma.owes_acknowledgement()
    }

    #[inline(always)]
    fn serve_frame(
        (host, rma, matching): (&mut Host<P>, &mut Rma<P>, &mut Matching<P>),
        (peer, lane): (Peer, Lane),
        frame: &[u8],
        out: &mut Out<P>,
    ) -> Served {
        if matches!(lane, Lane::Request | Lane::Message) {
            host.memory.begin_turn();
        }
        match lane {
            // What a peer got out before it went is still delivered, but needs no answer.
            Lane::Response | Lane::Request if host.peers.is_gone(peer) => Served::Whole,
            Lane::Response => rma.take_responses(host, peer, frame, out, |host, out, advice| {
                out.close_lane(peer);
                matching.take_advice(host, peer, advice);
            }),
            Lane::Request => rma.serve_requests(host, peer, frame, out),
            Lane::Bulk => matching.serve_bulk(host, peer, frame, out),
            Lane::Message => matching.serve_messages(host, peer, frame, out),
        }
    }

    /// Returns whether the frame is over.
    #[inline(always)]
    fn end_frame(&mut self, peer: Peer, served: Served) -> bool {
        match served {
            Served::Part | Served::Paused => return false,
            Served::Whole => {}
            Served::Malformed => {
                // The two ends no longer agree on what has been sent.
                self.host.counters.frames_malformed += 1;
                self.lose(peer, Presence::Crashed);
            }
        }
        self.host.counters.frames_received += 1;
        self.host.advanced = true;
        true
    }

    /// Fails all that waits for a peer that is gone, and tells the host.
    #[cold]
    fn lose(&mut self, peer: Peer, presence: Presence) {
        let host = &mut self.host;
        if host.peers.is_gone(peer) {
            return;
        }
        let crash = host.peers.set_presence(peer, presence);
        self.links.outbound().close_lane(peer);
        self.rma.lose(host, peer);
        self.matching.lose(host, peer);
        host.publish_presence(peer, presence);
        if let Some((at, health)) = crash {
            host.memory.publish(at, transmute!(health));
        }
        host.counters.peers_lost += 1;
        host.advanced = true;
    }

    /// Frees the number of a peer that is gone for another, unless some message or operation still
    /// names it. Its links must start afresh too. It looks at every record that a port has had in use.
    pub fn forget(&mut self, peer: Peer) -> bool {
        let host = &mut self.host;
        let is_forgotten = host.peers.is_resident(peer)
            && host.peers.is_gone(peer)
            && self.matching.forget(host, peer);
        if is_forgotten {
            self.rma.forget(peer);
            host.peers.set_presence(peer, Presence::Present);
            host.publish_presence(peer, Presence::Present);
        }
        is_forgotten
    }

    /// Whether, since this was last asked, a poll has found the host behind with its receives. A
    /// platform that shares the host's thread should then let the host run before it polls again.
    pub fn wants_host(&mut self) -> bool {
        self.matching.wants_host()
    }

    /// Whether its platform may [send beside it](crate::send_beside) to `peer`, until it asks for
    /// room on that lane or [closes](Outbound::close_lane) it.
    pub fn may_lend_lane(&self, peer: Peer) -> bool {
        self.matching.is_lane_clear(&self.host, peer)
    }

    /// Its counters.
    pub fn counters(&self) -> Counters {
        self.host.counters()
    }

    /// Its registers and its way to host memory.
    pub fn bus(&mut self) -> &mut <P::Memory as Memory>::Bus {
        self.host.memory.bus()
    }

    /// Its links.
    pub fn links(&mut self) -> &mut P::Links {
        &mut self.links
    }

    /// Its links, with the counters that a transport adds to.
    pub fn links_and_counters(&mut self) -> (&mut P::Links, &mut Counters) {
        (&mut self.links, &mut self.host.counters)
    }
}
