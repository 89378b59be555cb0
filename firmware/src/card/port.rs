//! A client's way out: the board's network, or straight back in for the card's own clients.

use ferrule_abi::Peer;
use ferrule_abi::mailbox::{MAX_CLIENTS, Socket};

use super::{Board, DATAGRAM_BYTES};
use crate::transport::Datagrams;

/// Datagrams from one client of the card to another, or to itself.
#[repr(C, align(8))]
pub struct Loopback {
    datagrams: [[u8; DATAGRAM_BYTES]; Self::DEPTH],
    /// The receiver and the length of each that waits.
    waiting: heapless::Vec<(u8, usize), { Self::DEPTH }>,
    delivered: usize,
    /// Where each open client listens.
    pub sockets: [Option<Socket>; MAX_CLIENTS],
}

impl Loopback {
    const DEPTH: usize = 2;

    pub const fn new() -> Self {
        Self {
            datagrams: [[0; DATAGRAM_BYTES]; Self::DEPTH],
            waiting: heapless::Vec::new(),
            delivered: 0,
            sockets: [None; MAX_CLIENTS],
        }
    }

    /// The way to `socket` from a card at `own_ip`.
    pub fn route_to(&self, socket: Socket, own_ip: [u8; 4]) -> Route {
        match self.sockets.iter().position(|&own| own == Some(socket)) {
            Some(neighbour) => Route::Client(neighbour as u8),
            None if own_ip == [0; 4] => Route::Unknown,
            None => Route::Network(socket),
        }
    }

    /// Passes them on until `deliver` refuses one. Returns whether there were any.
    #[inline]
    pub fn empty(&mut self, mut deliver: impl FnMut(u8, &[u8]) -> bool) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        while let Some(&(client, length)) = self.waiting.get(self.delivered) {
            if !deliver(client, &self.datagrams[self.delivered][..length]) {
                return true;
            }
            self.delivered += 1;
        }
        (self.waiting, self.delivered) = Default::default();
        true
    }
}

/// Where a peer is.
#[derive(Clone, Copy, Debug, Default)]
pub enum Route {
    #[default]
    Unknown,
    Client(u8),
    Network(Socket),
}

pub struct Port<'a, B> {
    pub board: &'a mut B,
    pub loopback: &'a mut Loopback,
    pub client: u8,
    pub routes: &'a [Route],
}

impl<B: Board> Port<'_, B> {
    /// Sends a packet that is not the transport's. Returns false while the way is busy.
    pub fn send_by(&mut self, route: Route, packet: &[u8]) -> bool {
        let (board, loopback) = (&mut *self.board, &mut *self.loopback);
        let mut port = Port { board, loopback, client: self.client, routes: &[route] };
        let room = port.room(0, packet.len()).map(|room| room.copy_from_slice(packet));
        room.inspect(|()| port.send(0, packet.len(), packet.len())).is_some()
    }
}

impl<B: Board> Datagrams for Port<'_, B> {
    #[inline(always)]
    fn room(&mut self, peer: Peer, bytes: usize) -> Option<&mut [u8]> {
        match self.routes[peer as usize] {
            Route::Network(socket) => self.board.room(self.client, socket, bytes),
            _ => self.loopback.datagrams.get_mut(self.loopback.waiting.len())?.get_mut(..bytes),
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, bytes: usize, _width: usize) {
        match self.routes[peer as usize] {
            Route::Network(socket) => self.board.send(self.client, socket, bytes),
            Route::Client(client) => _ = self.loopback.waiting.push((client, bytes)),
            Route::Unknown => {}
        }
    }

    #[inline(always)]
    fn seals(&self, peer: Peer) -> bool {
        B::SEALS && matches!(self.routes[peer as usize], Route::Network(_))
    }
}
