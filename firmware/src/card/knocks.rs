//! How a client of no job tells a dead peer from one that has not been told of it yet.
//!
//! Both drop its probes. So while its host waits for a peer that it has never heard, it also knocks
//! there, and any live client answers that.

use ferrule_abi::Peer;
use ferrule_abi::datagram::{CHECKED_FROM, KNOCK_SIGNATURE, Knock};
use ferrule_abi::mailbox::Socket;
use zerocopy::{FromBytes, IntoBytes};

use super::Board;
use super::port::Port;
use crate::platform::Sram;
use crate::transport::{Nanoseconds, Transport};

/// A client of no job is its own first peer.
const OWN: Peer = 0;

pub struct Knocks {
    /// When the next round starts, and the peer that it has come to.
    round_at: Nanoseconds,
    next: Peer,
    /// The key and the socket of the last that has knocked. Any other knocks again.
    caller: Option<(u64, Socket)>,
}

impl Knocks {
    pub const fn new() -> Self {
        Self { round_at: 0, next: OWN, caller: None }
    }

    /// When `serve` must next be called.
    #[inline(always)]
    pub fn deadline(&self) -> Nanoseconds {
        if self.caller.is_some() { 0 } else { self.round_at }
    }

    /// Returns whether `datagram` is an intact knock for this client.
    #[inline(never)]
    pub fn hear<S: Sram>(
        &mut self,
        now: Nanoseconds,
        datagram: &[u8],
        transport: &mut Transport<S>,
    ) -> bool {
        let is_own = |knock: &Knock| {
            knock.signature == KNOCK_SIGNATURE
                && transport.contact(OWN).is_some_and(|own| own.key == knock.key)
                && knock.checksum == S::checksum(&datagram[CHECKED_FROM..])
        };
        match Knock::read_from_bytes(datagram).ok().filter(is_own) {
            None => return false,
            Some(Knock { port: 0, source_incarnation, .. }) => {
                transport.note_life(now, source_incarnation);
            }
            Some(Knock { source_key, ip, port, .. }) => {
                self.caller = Some((source_key, Socket { ip, port }));
            }
        }
        true
    }

    /// Sends one answer or knock, or ends the round. While the port is busy it does nothing.
    #[cold]
    #[inline(never)]
    pub fn serve<B: Board>(
        &mut self,
        now: Nanoseconds,
        transport: &Transport<B::Sram>,
        port: &mut Port<'_, B>,
    ) {
        // It has no contact until it is introduced to itself, nor once it is closing.
        let own = transport.contact(OWN).zip(port.loopback.sockets[usize::from(port.client)]);
        let awaited = own.and_then(|_| transport.next_unheard(self.next));
        let (own, Socket { ip, port: own_port }) = own.unwrap_or_default();
        let mut knock = Knock {
            signature: KNOCK_SIGNATURE,
            source_key: own.key,
            source_incarnation: own.incarnation,
            ip,
            ..Knock::default()
        };
        let route = match (self.caller, awaited) {
            (Some((key, socket)), _) => {
                knock.key = key;
                port.loopback.route_to(socket, ip)
            }
            (None, Some((peer, key))) => {
                (knock.key, knock.port) = (key, own_port);
                port.routes[peer as usize]
            }
            (None, None) => {
                // Each has its own period, so that no two keep taking each other's answer.
                let least = transport.check_interval() / 8;
                let period = least + ((least * Nanoseconds::from(own.incarnation as u16)) >> 16);
                (self.round_at, self.next) = (now + period, OWN);
                return;
            }
        };
        knock.checksum = B::Sram::checksum(&knock.as_bytes()[CHECKED_FROM..]);
        if port.send_by(route, knock.as_bytes()) && self.caller.take().is_none() {
            self.next = awaited.map_or(OWN, |(peer, _)| peer + 1);
        }
    }
}
