//! One client's NIC, which lives wholly in that client's share of the card's memory.

use core::marker::PhantomData;

use ferrule_abi::datagram::Contact;
use ferrule_abi::mailbox::Opening;
use ferrule_abi::{Boot, Peer, Presence};

use super::port::Route;
use super::{Board, Share, Sizes};
use crate::platform::Sram;
use crate::transport::{Nanoseconds, Settings, Transport};
use crate::{Cached, Capacities, Nic, Platform};

pub type Table<B, T> = <<B as Board>::Sram as Sram>::Table<T>;

pub struct OnBoard<B>(PhantomData<B>);

impl<B: Board> Platform for OnBoard<B> {
    type Memory = Cached<B::Dma, B::Sram>;
    type Links = Transport<B::Sram>;
    type Sram = B::Sram;
}

/// What `Open` has settled.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub opening: Opening,
    pub contact: Contact,
    pub sizes: Sizes,
}

pub struct Client<B: Board> {
    pub nic: Nic<OnBoard<B>>,
    pub routes: Table<B, Route>,
    pub rank: Peer,
    /// Whether its peers' datagrams carry no rank that means anything to it.
    pub is_of_no_job: bool,
    /// Once it has left or crashed, only its transport runs.
    pub presence: Presence,
}

/// Who has one share of the card.
pub enum Tenancy<B: Board> {
    Free,
    Reserved(Reservation),
    /// A table of one.
    Taken(Table<B, Option<Client<B>>>),
}

impl<B: Board> Tenancy<B> {
    #[inline(never)]
    pub fn start(board: &mut B, share: Share, reservation: Reservation, boot: Boot) -> Self {
        let Reservation { opening, contact, sizes } = reservation;
        let (rank, Opening { peers, timeout_ms, .. }) = (opening.own_number(), opening);
        let Sizes { memory, in_flight, burst, buffers, window, ack_delay, first_round_trip } =
            sizes;
        let timeout = Nanoseconds::from(timeout_ms) * 1_000_000;
        let settings = Settings {
            rank,
            peers,
            contact,
            buffers,
            window,
            ack_delay,
            first_round_trip,
            timeout,
            vigil: Nanoseconds::MAX,
            is_known_to_peers: opening.rank != Opening::NO_JOB,
            reassembles: false,
        };
        let capacities = Capacities { rank, peers, contexts: share.contexts, in_flight, burst };
        let sram = &mut board.sram(share);
        let mut place: Table<B, Option<Client<B>>> = sram.table(1);
        let memory = Cached::new(board.dma(share, boot.health), sram, memory);
        let mut links = Transport::new(sram, settings);
        if settings.is_known_to_peers {
            links.make_rounds();
        }
        place[0] = Some(Client {
            nic: Nic::new(memory, links, sram, capacities, boot),
            routes: sram.table(peers as usize),
            rank,
            is_of_no_job: opening.rank == Opening::NO_JOB,
            presence: Presence::Present,
        });
        Self::Taken(place)
    }

    #[inline(always)]
    pub fn client(&mut self) -> Option<&mut Client<B>> {
        match self {
            Self::Taken(place) => place.first_mut()?.as_mut(),
            _ => None,
        }
    }

    /// Takes a step towards being free, and returns whether it is.
    pub fn stop(&mut self, board: &mut B, presence: Presence) -> bool {
        if let Some(client) = self.client() {
            // A process may be killed while it waits for its last frames to arrive.
            if client.presence != presence && client.presence != Presence::Crashed {
                client.presence = presence;
                client.nic.links().close(board.now(), presence);
            }
            if !board.drain(client.nic.bus()) || !client.nic.links().is_closed() {
                return false;
            }
        }
        if let Self::Taken(place) = self {
            // A board's tables need not drop what they hold.
            place[0] = None;
        }
        *self = Self::Free;
        true
    }
}
