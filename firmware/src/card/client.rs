//! One client's NIC, which lives wholly in that client's share of the card's memory.

use core::marker::PhantomData;

use ferrule_abi::datagram::Contact;
use ferrule_abi::mailbox::{Opening, Start};
use ferrule_abi::{HostAddress, Peer, Presence};
use zerocopy::IntoBytes;

use super::knocks::Knocks;
use super::port::Route;
use super::{Board, Share, Sizes};
use crate::platform::{Dma, Sram};
use crate::transport::{Lone, Nanoseconds, Settings, Transport};
use crate::{Cached, Capacities, Nic, Pager, Paging, Platform};

/// How long a peer stays in SRAM at least: time for a few passes.
const LEASE: Nanoseconds = 100_000;

/// The longest frame that is served where it has arrived. Others may need looking ahead.
const SHORT_FRAME: usize = 128;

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

impl Reservation {
    /// A contact and a page for each peer, unless all are resident.
    pub fn spill_bytes(&self) -> u64 {
        let each = (size_of::<Contact>() + Paging::PAGE_BYTES) as u64;
        let peers = self.opening.peers;
        if self.sizes.residents < peers { each * u64::from(peers) } else { 0 }
    }
}

pub struct Client<B: Board> {
    pub nic: Nic<OnBoard<B>>,
    pub routes: Table<B, Route>,
    pub rank: Peer,
    /// If it is of no job. Its peers' datagrams then carry no rank that means anything to it.
    pub knocks: Option<Knocks>,
    /// Once it has left or crashed, only its transport runs.
    pub presence: Presence,
    pager: Option<Pager<OnBoard<B>, B::Dma>>,
    /// Where the pager finds each peer's contact. It starts once no peer is a stranger.
    directory: HostAddress,
    residents: u32,
    strangers: u32,
}

impl<B: Board> Client<B> {
    /// Takes the contact of a peer that has just been given its route.
    pub fn introduce(&mut self, peer: Peer, contact: Contact) {
        if peer < self.residents {
            self.nic.links().introduce(peer, contact);
        } else {
            let entry = self.directory + u64::from(peer) * size_of::<Contact>() as u64;
            self.nic.bus().write(entry, contact.as_bytes());
        }
        self.strangers -= 1;
    }

    /// Returns false if the datagram must wait for its sender's page.
    #[inline(always)]
    pub fn accept(&mut self, now: Nanoseconds, datagram: &[u8]) -> bool {
        if let Some(pager) = &mut self.pager
            && self.strangers == 0
            && !pager.admits(&self.nic, datagram)
        {
            return false;
        }
        if self.knocks.as_mut().is_some_and(|it| it.hear(now, datagram, self.nic.links())) {
            return true;
        }
        let source = self.source(datagram);
        let (transport, counters) = self.nic.links_and_counters();
        transport.accept_from(now, source, datagram, counters);
        true
    }

    /// As [`Transport::accept_lead`].
    #[inline(always)]
    pub fn accept_lead(&mut self, datagram: &[u8]) -> bool {
        let source = self.source(datagram);
        let (transport, counters) = self.nic.links_and_counters();
        transport.accept_lead(source, datagram, counters)
    }

    /// Takes a datagram that has a [lone frame](Transport::accept_lone), and serves a short one
    /// where it is. Returns whether that has completed an operation of the host's.
    #[inline(never)]
    pub fn accept_lone(&mut self, now: Nanoseconds, datagram: &[u8]) -> Option<bool> {
        let source = self.source(datagram);
        let (transport, counters) = self.nic.links_and_counters();
        let lone = transport.accept_lone(now, source, datagram, counters)?;
        let (Lone { peer, lane, frame }, completions) = (lone, counters.completions as u32);
        let is_over = frame.len() <= SHORT_FRAME && self.nic.serve_at_once(peer, lane, frame);
        let (transport, counters) = self.nic.links_and_counters();
        if !is_over {
            transport.keep_lone(lone);
        }
        let has_completed = counters.completions as u32 != completions;
        self.pager.iter_mut().for_each(Pager::stir);
        Some(has_completed)
    }

    #[inline(always)]
    fn source(&mut self, datagram: &[u8]) -> Option<Peer> {
        self.knocks.as_ref().and_then(|_| self.nic.links().sender_by_incarnation(datagram))
    }

    #[inline(always)]
    pub fn fetch_page(&mut self) {
        if let Some(pager) = &mut self.pager {
            pager.fetch(&mut self.nic);
        }
    }

    /// As [`Pager::turn`].
    #[inline(always)]
    pub fn turn_page(&mut self, now: Nanoseconds) -> bool {
        self.pager.as_mut().is_some_and(|it| self.strangers == 0 && it.turn(now, &mut self.nic))
    }

    pub fn deadline(&mut self) -> Option<Nanoseconds> {
        let paging = self.pager.as_ref().and_then(Pager::deadline);
        let knocking = self.knocks.as_ref().map(Knocks::deadline);
        self.nic.links().deadline().into_iter().chain(paging).chain(knocking).min()
    }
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
    pub fn start(board: &mut B, share: Share, reservation: Reservation, start: Start) -> Self {
        let Reservation { opening, contact, sizes } = reservation;
        let (rank, Opening { peers, timeout_ms, .. }) = (opening.own_number(), opening);
        let Sizes {
            memory, in_flight, burst, buffers, window, ack_delay, first_round_trip, ..
        } = sizes;
        let (Start { boot, spill: directory }, residents) = (start, sizes.residents);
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
            reassembles: false,
            trains: sizes.trains,
        };
        let capacities = Capacities { rank, peers, contexts: share.contexts, in_flight, burst };
        let sram = &mut board.sram(share);
        let mut place: Table<B, Option<Client<B>>> = sram.table(1);
        let memory = Cached::new(board.dma(share, boot.health), sram, memory);
        let mut links = Transport::with_residents(sram, settings, residents);
        if opening.rank != Opening::NO_JOB {
            links.make_rounds();
        }
        let nic = Nic::with_residents(memory, links, sram, capacities, boot, residents);
        let pages = directory + u64::from(peers) * size_of::<Contact>() as u64;
        let paging = Paging { directory, pages, lease: LEASE };
        place[0] = Some(Client {
            pager: (residents < peers).then(|| Pager::new(sram, &nic, paging)),
            nic,
            directory,
            residents,
            strangers: peers,
            routes: sram.table(peers as usize),
            rank,
            knocks: (opening.rank == Opening::NO_JOB).then(Knocks::new),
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
            // Peers in host memory must hear of it too, and draining would take the pager's reads.
            if let Some(pager) = client.pager.as_ref().filter(|_| client.strangers == 0)
                && !(pager.is_done(&client.nic) && client.nic.links().is_closed())
            {
                return false;
            }
            client.pager = None;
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
