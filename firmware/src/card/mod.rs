//! The program of a card: it serves the host's mailbox, and runs a [`Nic`](crate::Nic) for each
//! client.
//!
//! Clients share nothing but the board. Each has its own admin queue, regions, cache and transport
//! in an equal share of the card's memory, so one is ended by dropping its NIC, and its peers hear
//! of that as they would from another host.

mod board;
mod client;
mod knocks;
pub mod log;
mod mailbox;
mod port;
mod requests;
mod rescue;

use ferrule_abi::Presence;
use ferrule_abi::card::ethernet;
use ferrule_abi::mailbox::{MAX_CLIENTS, State};

pub use self::board::{Board, Mailbox, Running, Services, Share, Sizes};
use self::client::{Client, Tenancy};
pub use self::mailbox::report_fault;
use self::port::{Loopback, Port};
pub use self::rescue::Rescue;
use crate::transport::Nanoseconds;

/// The longest datagram: what UDP carries in a card's longest frame.
pub const DATAGRAM_BYTES: usize = ethernet::MAX_FRAME as usize - ETHERNET_HEADER - PACKET_HEADERS;
const ETHERNET_HEADER: usize = 14;
/// Those of IPv4 and UDP.
const PACKET_HEADERS: usize = 28;

/// The longest that a card goes without a poll, which its host takes as a sign of life.
const HEARTBEAT: Nanoseconds = 100_000_000;

/// The leads of trains that a pass takes. They make no work for the rest of it.
const MOST_LEADS: usize = 32;

/// A Ferrule card.
pub struct Card<B: Board> {
    board: B,
    /// How many shares it is divided into.
    clients: u8,
    tenancies: [Tenancy<B>; MAX_CLIENTS],
    loopback: Loopback,
    rescue: Rescue,
}

impl<B: Board> Card<B> {
    /// Tells the host that the card is ready.
    pub fn new(mut board: B) -> Self {
        const { assert!(B::CLIENTS as usize <= MAX_CLIENTS && 2 * B::CLIENTS as u16 <= B::CONTEXTS) };
        mailbox::announce(&mut board, State::Ready);
        let tenancies = [const { Tenancy::Free }; MAX_CLIENTS];
        Self { board, clients: 1, tenancies, loopback: Loopback::new(), rescue: Rescue::default() }
    }

    /// Does a bounded amount of work. Returns false if polling again is useless until the mailbox,
    /// a doorbell, the network or the bus has changed, or until [`deadline`](Self::deadline).
    pub fn poll(&mut self) -> bool {
        let request = mailbox::pending(&mut self.board, &mut self.rescue.heartbeat);
        let mut again = request.map(|serial| self.answer(serial)).is_some();

        let Self { board, clients, tenancies, loopback, .. } = self;
        let (now, tenancies) = (board.now(), &mut tenancies[..usize::from(*clients)]);
        if board.begin_pass(now) {
            again |= receive(board, tenancies, now);
        }
        for number in 0..*clients {
            let Some(client) = tenancies[usize::from(number)].client() else { continue };
            client.fetch_page();
            let mut port = Port { board, loopback, client: number, routes: &client.routes };
            if client.presence == Presence::Present {
                if !client.nic.owes_acknowledgement() {
                    let (transport, counters) = client.nic.links_and_counters();
                    transport.send_lone(now, &mut port, counters);
                }
                client.nic.serve();
                let (transport, counters) = client.nic.links_and_counters();
                transport.send_lone(now, &mut port, counters);
                again |= client.nic.end_pass();
            }
            let (transport, counters) = client.nic.links_and_counters();
            if let Some(knocks) = client.knocks.as_mut().filter(|it| now >= it.deadline()) {
                knocks.serve(now, transport, &mut port);
                again = true;
            }
            again |= transport.emit(now, &mut port, counters);
            again |= client.turn_page(now);
            again |= loopback.empty(|client, datagram| deliver(tenancies, client, now, datagram));
        }
        again
    }

    /// When `poll` must next be called. The time may have passed.
    pub fn deadline(&mut self) -> Nanoseconds {
        let clients = self.tenancies.iter_mut().filter_map(Tenancy::client);
        let timers = clients.filter_map(Client::deadline);
        timers.fold(self.board.now().saturating_add(HEARTBEAT), Nanoseconds::min)
    }

    /// Its board.
    pub fn board(&mut self) -> &mut B {
        &mut self.board
    }
}

/// Takes a datagram, with the leads before it. Returns whether there was any.
#[inline(never)]
fn receive<B: Board>(board: &mut B, tenancies: &mut [Tenancy<B>], now: Nanoseconds) -> bool {
    let (mut has_any, mut has_completed) = (false, false);
    for _ in 0..MOST_LEADS {
        let mut is_lead = false;
        board.receive(|number, datagram| {
            has_any = true;
            let client = tenancies.get_mut(usize::from(number)).and_then(Tenancy::client);
            let Some(client) = client else { return true };
            is_lead = client.accept_lead(datagram);
            is_lead
                || client.accept_lone(now, datagram).map(|it| has_completed |= it).is_some()
                || deliver(tenancies, number, now, datagram)
        });
        if !is_lead {
            break;
        }
    }
    // A program that has waited for that is quicker with its next operation than a pass is.
    if has_completed {
        board.await_host();
    }
    has_any
}

/// Returns false if the datagram must wait.
#[inline(never)]
fn deliver<B: Board>(
    tenancies: &mut [Tenancy<B>],
    client: u8,
    now: Nanoseconds,
    datagram: &[u8],
) -> bool {
    let client = tenancies.get_mut(usize::from(client)).and_then(Tenancy::client);
    client.is_none_or(|client| client.accept(now, datagram))
}
