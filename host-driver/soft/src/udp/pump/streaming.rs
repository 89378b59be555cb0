//! The pump's part in [streams](crate::udp::streams): it says who the peers are, and when to wait.

use std::net::SocketAddr;
use std::time::Duration;

use ferrule_abi::Peer;
use ferrule_abi::datagram::Contact;
use ferrule_device::Heap;
use ferrule_firmware::transport::{Loss, Nanoseconds, Transport};

use super::Networked;
use crate::udp::socket::Socket;
use crate::udp::strangers::Strangers;
use crate::udp::streams::{Directory, Place};

/// How often a NIC that polls looks for handshakes, and any NIC for streams that have ended.
const TENDING: Nanoseconds = 250_000;
const REVIEWING: Nanoseconds = 250_000_000;
/// What the host of a peer that is gone still has for us comes within this.
const GRACE: Duration = Duration::from_secs(2);
const CLOSING_PAUSE: Duration = Duration::from_millis(1);

struct Peers<'a>(&'a Transport<Heap>, &'a Socket, Option<&'a Strangers>);

impl Directory for Peers<'_> {
    fn find(&self, peer: Peer) -> Option<(Contact, SocketAddr)> {
        self.0.contact(peer).zip(self.1.address(peer))
    }

    fn identify(&self, source: u32, incarnation: u32) -> Option<Peer> {
        let peer = self.2.map_or(Some(source), |it| it.number_by((source, incarnation)))?;
        self.0.contact(peer).filter(|it| it.incarnation == incarnation).map(|_| peer)
    }

    fn has_frames(&self, (peer, lane): Place) -> bool {
        self.0.has_frames(peer, lane)
    }
}

impl Networked {
    /// Returns whether the firmware may have more to do for streams.
    #[inline(always)]
    pub(super) fn follow_streams(&mut self, now: Nanoseconds) -> bool {
        let streams = self.nic.links().far().1;
        let has_moved = std::mem::take(&mut streams.has_moved);
        has_moved
            | ((now >= self.tended_at + TENDING || !streams.broken.is_empty()) && self.tend(now))
    }

    /// The same before a wait. With no stream, only a first caller can be missed, and not for long.
    pub(super) fn settle_streams(&mut self) -> bool {
        let now = self.now();
        if self.nic.links().far().1.is_unused() { self.follow_streams(now) } else { self.tend(now) }
    }

    /// The same, with a look at every stream.
    #[inline(never)]
    fn tend(&mut self, now: Nanoseconds) -> bool {
        let (transport, streams) = self.nic.links().far();
        let has_broken = !streams.broken.is_empty();
        for (peer, lane) in streams.broken.drain(..) {
            // An operation's status cannot name this cause. A crash is cause enough.
            if matches!(transport.standing(now, peer).loss, None | Some(Loss::Left)) {
                self.reports.report_lost_payload(peer, &self.socket);
            }
            transport.cut_off(now, peer, lane);
        }
        let peers = Peers(transport, &self.socket, self.strangers.as_ref());
        if now / REVIEWING != self.tended_at / REVIEWING {
            // After a cut, TCP may wait as long again before it repeats itself.
            let longest = 2 * self.reports.timeout;
            let patience = |peer| peers.find(peer).map_or(GRACE, |_| longest);
            let wait = streams.review(&peers, patience);
            self.reports.report_stream(wait, longest, &self.socket);
        }
        self.tended_at = now;
        streams.tend(&peers) | has_broken | std::mem::take(&mut streams.has_moved)
    }

    /// Waits until each peer's host has all that was streamed, or the peer is gone. This host may
    /// vanish with its process, as a container's network does.
    pub(super) fn finish_streams(&mut self) {
        self.nic.links().far().1.stop_reading();
        loop {
            let (now, (transport, streams)) = (self.now(), self.nic.links().far());
            let peers = Peers(transport, &self.socket, self.strangers.as_ref());
            let Some(peer) = streams.awaited_peer(&peers) else { return };
            self.reports.report_closing(now, || vec![peer], &self.socket);
            self.exchange();
            std::thread::sleep(CLOSING_PAUSE);
        }
    }
}
