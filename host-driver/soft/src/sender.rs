//! The sending half of the links over shared memory.

mod lent;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::wire::{LANES, Lane, Loan, MAX_PAYLOAD};
use ferrule_abi::{ContextId, HostAddress, Key, Peer, Region};
use ferrule_device::process::cores;
use ferrule_device::racy;
use ferrule_firmware::platform::{Outbound, Span};

pub use self::lent::LentLane;
use super::busy;
use super::neighbour::{Link, Neighbour};
use super::ring::Producer;
use super::segment::{CONTEXTS, RingMemory};
use super::stores::LONG_BYTES;
use super::visits::Visits;

/// The most bytes of a frame that are prefetched. Stores to lines that the other core has would
/// soon fill the store queue.
const WRITE_AHEAD: usize = 4 << 10;

/// Ends the list of used rings, and marks one that is not on it.
const END: u32 = u32::MAX;
const UNUSED: u32 = u32::MAX - 1;

struct Sending {
    memory: RingMemory,
    producer: Producer,
    receiver: Arc<Neighbour>,
    /// The ring's number there.
    number: u32,
    next_used: u32,
    /// The bytes of the last frame.
    last_bytes: usize,
    /// Where its producer is, while it is lent.
    lent: Option<Arc<LentLane>>,
}

pub struct Sender {
    sending: Vec<Sending>,
    /// The first of the rings that have been written since the last `transmit`.
    used: u32,
    pub visits: Visits,
    /// Where records go when a peer that is gone has left its ring full.
    discarded: Vec<u8>,
    pub own: Arc<Neighbour>,
}

#[inline(always)]
pub fn ring_index(peer: Peer, lane: Lane) -> usize {
    peer as usize * LANES + lane as usize
}

impl Sender {
    pub fn new(own: &Arc<Neighbour>) -> Self {
        Self {
            sending: Vec::new(),
            used: END,
            visits: Visits::new(Arc::clone(own)),
            discarded: Vec::new(),
            own: Arc::clone(own),
        }
    }

    /// Makes `link` lead to the next peer, or to the new holder of a number.
    pub fn set(&mut self, peer: Peer, link: &Link) {
        for &lane in Lane::ALL {
            let index = ring_index(peer, lane);
            self.sending.get(index).and_then(|old| old.lent.as_ref()).inspect(|lent| lent.empty());
            let ring = Sending {
                memory: link.outbound.lane(lane),
                producer: Producer::default(),
                receiver: Arc::clone(&link.nic),
                number: ring_index(link.place, lane) as u32,
                next_used: self.sending.get(index).map_or(UNUSED, |old| old.next_used),
                last_bytes: 0,
                lent: None,
            };
            super::put(&mut self.sending, index, ring);
        }
        self.visits.set(peer, Arc::clone(&link.nic));
        self.note_readable(peer, link.nic.is_readable());
    }

    fn note_readable(&self, peer: Peer, is_readable: bool) {
        self.own.segment.header().can_read[peer as usize].store(is_readable.into(), Relaxed);
    }

    #[inline(always)]
    pub fn neighbour(&self, peer: Peer) -> &Neighbour {
        &self.sending[ring_index(peer, Lane::Response)].receiver
    }

    /// `bytes` at the start of a new frame. If the ring is full and its peer will never empty it,
    /// they go nowhere.
    #[inline(never)]
    fn room_in_new_frame(&mut self, index: usize, bytes: usize) -> Option<&mut [u8]> {
        if self.sending[index].lent.is_some() {
            self.take_back(index)?;
        }
        let ring = &mut self.sending[index];
        ring.producer.open(&ring.memory, bytes);
        let Some(room) = ring.producer.room(bytes) else { return self.room_if_gone(index, bytes) };
        // This frame is probably as long as the last.
        if bytes < LONG_BYTES {
            let expected = room.start..room.start + ring.last_bytes;
            ring.memory.visit_later_lines(expected, WRITE_AHEAD, racy::prefetch);
        }
        if ring.next_used == UNUSED {
            ring.next_used = std::mem::replace(&mut self.used, index as u32);
        }
        // SAFETY: the range is ours until it is published, which needs `self` and ends the borrow.
        Some(unsafe { &mut *ring.memory.bytes(room) })
    }

    #[cold]
    fn room_if_gone(&mut self, index: usize, bytes: usize) -> Option<&mut [u8]> {
        (!self.own.segment.header().is_present(index / LANES)).then(|| {
            self.discarded.resize(bytes, 0);
            &mut self.discarded[..]
        })
    }

    #[inline(always)]
    fn publish(&mut self) {
        let ring = &mut self.sending[self.used as usize];
        if ring.next_used != END {
            return self.publish_several();
        }
        ring.last_bytes = ring.producer.publish(&ring.memory);
        Neighbour::before_waking();
        self.used = ring.alert();
    }

    /// One fence serves them all.
    #[inline(never)]
    fn publish_several(&mut self) {
        let mut next = self.used;
        while let Some(ring) = self.sending.get_mut(next as usize) {
            (ring.last_bytes, next) = (ring.producer.publish(&ring.memory), ring.next_used);
        }
        Neighbour::before_waking();
        while let Some(ring) = self.sending.get_mut(self.used as usize) {
            self.used = ring.alert();
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        (0..CONTEXTS).for_each(|context| self.own.recall_context(context as ContextId));
    }
}

impl Sending {
    /// Sees to it that the receiver looks, and leaves the list of used rings. Returns the next.
    #[inline(always)]
    fn alert(&mut self) -> u32 {
        busy::call(self.receiver.segment.header(), self.number);
        self.receiver.wake_if_asleep();
        std::mem::replace(&mut self.next_used, UNUSED)
    }
}

impl Outbound for Sender {
    const READS_PEERS: bool = true;

    #[inline(always)]
    fn max_payload(&self, _peer: Peer) -> usize {
        MAX_PAYLOAD
    }

    #[inline(always)]
    fn room(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<&mut [u8]> {
        let index = ring_index(peer, lane);
        let ring = &self.sending[index];
        match ring.producer.room(bytes) {
            // SAFETY: the range is ours until it is published, which needs `self` and ends the borrow.
            Some(room) => Some(unsafe { &mut *ring.memory.bytes(room) }),
            None => self.room_in_new_frame(index, bytes)?.get_mut(..bytes),
        }
    }

    #[inline(always)]
    fn commit(&mut self, peer: Peer, lane: Lane, bytes: usize) {
        self.sending[ring_index(peer, lane)].producer.commit(bytes);
    }

    #[inline(always)]
    fn transmit(&mut self) {
        self.visits.leave();
        if self.used != END {
            self.publish();
        }
    }

    fn has_lanes(&self, peer: Peer) -> bool {
        ring_index(peer, Lane::Response) < self.sending.len()
    }

    fn close_lane(&mut self, peer: Peer) {
        self.close_lent_lane(peer);
    }

    #[inline(always)]
    fn shared_region(&mut self, peer: Peer, key: Key) -> Option<&Region> {
        self.visits.region(peer, key)
    }

    #[inline(always)]
    fn lends(&self, peer: Peer) -> bool {
        let Sending { receiver, number, .. } = &self.sending[ring_index(peer, Lane::Response)];
        receiver.segment.header().can_read[*number as usize / LANES].load(Relaxed) != 0
    }

    /// Through a ring, two idle cores each do one copy, and both at once.
    fn is_worth_reading(&self, peer: Peer, is_sending: bool) -> bool {
        is_sending || cores::is_crowded() || !self.neighbour(peer).is_polling()
    }

    fn lend(&mut self, context: ContextId, key: Key, address: HostAddress) -> Loan {
        self.own.lend(context, key, address)
    }

    fn recall_region(&mut self, key: Key) {
        self.own.recall_region(key);
    }

    fn recall_context(&mut self, context: ContextId) {
        self.own.recall_context(context);
    }

    fn read_loan(&mut self, peer: Peer, loan: Loan, to: Span) -> bool {
        // SAFETY: the firmware has checked that `to` is its own, or in a region that may be written.
        let read = unsafe { self.neighbour(peer).read_loan(loan, to.start, to.length as usize) };
        read.inspect_err(|_| self.note_readable(peer, false)).unwrap_or(false)
    }

    fn export(&mut self, region: &Region, share: u64) {
        self.visits.list(region, share);
    }

    fn withdraw(&mut self, key: Key) -> bool {
        self.visits.unlist(key)
    }
}
