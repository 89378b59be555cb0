//! The socket's part in finding [routes](super::super::routes).

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ferrule_abi::Peer;
use rustix::net::addr::SocketAddrArg;
use zerocopy::IntoBytes;

use super::Socket;
use crate::udp::routes::{Hail, Outcome};

/// How long a NIC that has closed goes on looking for peers that its goodbye waits for.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_PAUSE: Duration = Duration::from_millis(5);

impl Socket {
    /// Keeps back the datagram that is staged, and hails its peer. So the transport's
    /// retransmissions repeat hails too.
    #[cold]
    pub(super) fn hold(&mut self, peer: Peer, bytes: usize, width: usize) {
        let start = self.staged_bytes();
        self.staged[start..start + bytes].chunks(width).for_each(|it| self.routes.hold(peer, it));
        self.hail(peer);
    }

    fn hail(&mut self, peer: Peer) {
        for (hail, address) in self.routes.hails(Instant::now(), peer) {
            self.send_hail(hail, address);
        }
    }

    fn send_hail(&mut self, hail: Hail, address: SocketAddr) {
        // News of an earlier datagram fails the next one.
        if self.socket.send_to(hail.as_bytes(), address).is_err() {
            self.take_bounces();
            let _ = self.socket.send_to(hail.as_bytes(), address);
        }
    }

    #[cold]
    pub(super) fn take_hails(&mut self, hails: Vec<Hail>) {
        for hail in hails {
            match self.routes.take(hail) {
                Outcome::Answer(answer, asker) => self.send_hail(answer, asker),
                Outcome::Found(peers) => {
                    for (peer, address, held) in peers {
                        self.peers[peer as usize] = address.as_any();
                        held.iter().for_each(|datagram| self.release(peer, datagram));
                    }
                    self.flush();
                }
                Outcome::Nothing => {}
            }
        }
    }

    fn release(&mut self, peer: Peer, datagram: &[u8]) {
        if let Some(room) = self.stage(datagram.len()) {
            room.copy_from_slice(datagram);
            self.queue(peer, datagram.len());
        }
    }

    /// Gives goodbyes that are held back some time to leave. A peer that got none would take this
    /// NIC for crashed.
    pub fn linger(&mut self) {
        let start = Instant::now();
        while let peers @ [_, ..] = &self.routes.awaited()[..]
            && start.elapsed() < LINGER
        {
            peers.iter().for_each(|&peer| self.hail(peer));
            std::thread::sleep(LINGER_PAUSE);
            while self.receive(|_| ()) && start.elapsed() < LINGER {
                self.closed_peers(|_, _| false);
            }
        }
    }
}
