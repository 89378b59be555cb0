//! Links that take shared memory to the NICs on this host, and the transport to all others.

use ferrule_abi::wire::{Lane, Loan, MAX_HEADER};
use ferrule_abi::{ContextId, HostAddress, Key, Peer, Presence, Region};
use ferrule_device::Heap;
use ferrule_firmware::platform::{Lanes, Links, Outbound, Span};
use ferrule_firmware::transport::Transport;

use super::streams::Streams;
use crate::links::ShmLinks;

pub struct MixedLinks(Ways);

/// Both kinds of link. From outside this module it can only send.
pub struct Ways {
    near: ShmLinks,
    far: Transport<Heap>,
    streams: Streams,
    /// The ranks on this host in order, which `near` numbers from zero, and each rank's number.
    neighbours: Box<[Peer]>,
    places: Box<[Option<u16>]>,
}

impl MixedLinks {
    pub fn new(
        near: ShmLinks,
        (far, streams): (Transport<Heap>, Streams),
        neighbours: &[Peer],
        ranks: u32,
    ) -> Self {
        let place = |rank| neighbours.binary_search(&rank).ok().map(|place| place as u16);
        Self(Ways {
            near,
            far,
            streams,
            neighbours: neighbours.into(),
            places: (0..ranks).map(place).collect(),
        })
    }

    pub fn near(&mut self) -> &mut ShmLinks {
        &mut self.0.near
    }

    #[inline(always)]
    pub fn transport(&mut self) -> &mut Transport<Heap> {
        &mut self.0.far
    }

    #[inline(always)]
    pub fn far(&mut self) -> (&mut Transport<Heap>, &mut Streams) {
        (&mut self.0.far, &mut self.0.streams)
    }
}

impl Ways {
    #[inline(always)]
    fn place(&self, peer: Peer) -> Option<Peer> {
        self.places.get(peer as usize)?.map(Peer::from)
    }
}

impl Links for MixedLinks {
    type Outbound = Ways;

    #[inline(always)]
    fn outbound(&mut self) -> &mut Ways {
        &mut self.0
    }

    #[inline]
    fn next_sender(&mut self, place: &mut u32) -> Option<(Peer, Lanes)> {
        /// Marks the transport's places, which come after those of the rings.
        const FAR: u32 = 1 << 31;
        let Ways { near, far, neighbours, .. } = &mut self.0;
        if *place < FAR {
            if let Some((neighbour, lanes)) = near.next_sender(place) {
                return Some((neighbours[neighbour as usize], lanes));
            }
            *place = FAR;
        }
        *place -= FAR;
        let sender = far.next_sender(place);
        *place += FAR;
        sender
    }

    #[inline(always)]
    fn receive(&mut self, peer: Peer, lane: Lane) -> Option<(&[u8], &mut Ways)> {
        let frame: *const [u8] = match self.0.place(peer) {
            Some(place) => self.0.near.receive(place, lane)?.0,
            None => self.0.far.receive(peer, lane)?.0,
        };
        // SAFETY: the frame lies in a ring or a table of buffers, outside `Ways` itself. All that
        // the caller can do with `Ways` is to use either kind's sending half, which that kind's
        // own `receive` lends out together with the frame.
        Some((unsafe { &*frame }, &mut self.0))
    }

    #[inline(always)]
    fn release(&mut self, peer: Peer, lane: Lane) {
        match self.0.place(peer) {
            Some(place) => self.0.near.release(place, lane),
            None => self.0.far.release(peer, lane),
        }
    }

    #[inline]
    fn departure(&mut self) -> Option<(Peer, Presence)> {
        match self.0.near.departure() {
            Some((place, presence)) => Some((self.0.neighbours[place as usize], presence)),
            None => self.0.far.departure(),
        }
    }
}

impl Outbound for Ways {
    const READS_PEERS: bool = true;
    const IS_ADAPTIVE: bool = true;
    const STREAMS: bool = true;

    #[inline(always)]
    fn max_payload(&self, peer: Peer) -> usize {
        match self.place(peer) {
            Some(_) => ferrule_abi::wire::MAX_PAYLOAD,
            None => self.far.max_payload(peer),
        }
    }

    #[inline(always)]
    fn payload_limit(&self, peer: Peer) -> usize {
        match self.place(peer) {
            Some(_) => ferrule_abi::wire::MAX_PAYLOAD,
            None => self.far.payload_limit(peer),
        }
    }

    #[inline(always)]
    fn best_room(&self, peer: Peer, lane: Lane) -> usize {
        match self.place(peer) {
            Some(_) => ferrule_abi::wire::MAX_PAYLOAD,
            None => self.far.best_room(peer, lane),
        }
    }

    #[inline(always)]
    fn room(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<&mut [u8]> {
        match self.place(peer) {
            Some(place) => self.near.outbound().room(place, lane, bytes),
            None => self.far.outbound().room(peer, lane, bytes),
        }
    }

    #[inline(always)]
    fn commit(&mut self, peer: Peer, lane: Lane, bytes: usize) {
        match self.place(peer) {
            Some(place) => self.near.outbound().commit(place, lane, bytes),
            None => self.far.outbound().commit(peer, lane, bytes),
        }
    }

    #[inline(always)]
    fn transmit(&mut self) {
        self.near.outbound().transmit();
        self.far.outbound().transmit();
    }

    fn has_lanes(&self, peer: Peer) -> bool {
        self.place(peer).is_none_or(|place| self.near.sender.has_lanes(place))
    }

    #[inline(always)]
    fn expect(&mut self, peer: Peer) {
        if self.place(peer).is_none() {
            self.far.outbound().expect(peer);
        }
    }

    #[inline]
    fn is_stalled(&self, peer: Peer) -> bool {
        self.place(peer).is_none() && self.far.is_stalled(peer)
    }

    fn close_lane(&mut self, peer: Peer) {
        self.place(peer).into_iter().for_each(|place| self.near.sender.close_lane(place));
    }

    #[inline(always)]
    fn streams(&self, peer: Peer, bytes: u64) -> bool {
        self.streams.suit(bytes) && self.far.suits_streams(peer)
    }

    fn write_stream(&mut self, peer: Peer, lane: Lane, from: Span) -> Option<u64> {
        match self.far.outbound().room(peer, lane, MAX_HEADER + size_of::<u64>()) {
            Some(_) => self.streams.write((peer, lane), from),
            None => Some(0),
        }
    }

    fn read_stream(&mut self, peer: Peer, lane: Lane, to: Span, bytes: u64) -> bool {
        // SAFETY: the firmware passes only memory that it has checked, or that is its own.
        unsafe { self.streams.read((peer, lane), to, bytes) }
    }

    #[inline(always)]
    fn shared_region(&mut self, peer: Peer, key: Key) -> Option<&Region> {
        let place = self.place(peer)?;
        self.near.outbound().shared_region(place, key)
    }

    #[inline(always)]
    fn lends(&self, peer: Peer) -> bool {
        self.place(peer).is_some_and(|place| self.near.sender.lends(place))
    }

    fn lend(&mut self, context: ContextId, key: Key, address: HostAddress) -> Loan {
        self.near.sender.lend(context, key, address)
    }

    fn recall_region(&mut self, key: Key) {
        self.near.sender.recall_region(key);
    }

    fn recall_context(&mut self, context: ContextId) {
        self.near.sender.recall_context(context);
    }

    fn read_loan(&mut self, peer: Peer, loan: Loan, to: Span) -> bool {
        self.place(peer).is_some_and(|place| self.near.sender.read_loan(place, loan, to))
    }

    fn is_worth_reading(&self, peer: Peer, is_sending: bool) -> bool {
        self.place(peer).is_some_and(|place| self.near.sender.is_worth_reading(place, is_sending))
    }

    fn export(&mut self, region: &Region, share: u64) {
        self.near.outbound().export(region, share);
    }

    fn withdraw(&mut self, key: Key) -> bool {
        self.near.outbound().withdraw(key)
    }
}
