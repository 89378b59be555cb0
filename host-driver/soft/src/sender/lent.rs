//! A lane of messages that the NIC has lent to the program's threads, which then send short messages
//! to different peers at the same time. The NIC takes it back when it has something to send itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ferrule_abi::wire::{Lane, MAX_PAYLOAD};
use ferrule_abi::{Descriptor, Peer};
use ferrule_device::process::with_patience;
use ferrule_firmware::platform::Outbound;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::{Sender, Sending, UNUSED, ring_index};
use crate::neighbour::Neighbour;
use crate::ring::Producer;
use crate::{Progress, SoftNic};

/// Looks at a lane that another thread is writing to, before the message goes to a queue instead.
const ATTEMPTS: u32 = 128;
/// The NIC gets a turn with every this many messages, since their receiver may have advice for it.
const SENDS_PER_TURN: u64 = 32;

#[derive(Default)]
#[repr(align(128))]
pub struct LentLane {
    ring: SpinMutex<Option<Sending>>,
    is_open: AtomicBool,
    pub sent: AtomicU64,
}

impl LentLane {
    /// Waits for a send that is under way. No other begins once the NIC lends no more.
    pub fn close(&self) {
        self.lock_closed();
    }

    /// Closes it, and lets go of its receiver's memory and descriptors.
    pub(super) fn empty(&self) {
        self.lock_closed().and_then(|mut ring| ring.take());
    }

    fn lock_closed(&self) -> Option<SpinMutexGuard<'_, Option<Sending>>> {
        self.is_open.store(false, Relaxed);
        with_patience(|| self.ring.try_lock())
    }

    /// Returns how many it has sent so far.
    #[inline(always)]
    fn send(&self, descriptor: &Descriptor, bytes: &[u8]) -> Option<u64> {
        let attempt = |_| self.ring.try_lock().ok_or_else(std::hint::spin_loop).ok();
        let mut ring = (0..ATTEMPTS).find_map(attempt)?;
        let ring = ring.as_mut().filter(|_| self.is_open.load(Relaxed))?;
        ferrule_firmware::send_beside(ring, descriptor, bytes)?;
        let sent = self.sent.load(Relaxed) + 1;
        self.sent.store(sent, Relaxed);
        Some(sent)
    }
}

impl Outbound for Sending {
    #[inline(always)]
    fn max_payload(&self, _peer: Peer) -> usize {
        MAX_PAYLOAD
    }

    #[inline(always)]
    fn room(&mut self, _peer: Peer, _lane: Lane, bytes: usize) -> Option<&mut [u8]> {
        self.producer.open(&self.memory, bytes);
        // SAFETY: the range is ours until it is published, which needs `self` and ends the borrow.
        self.producer.room(bytes).map(|room| unsafe { &mut *self.memory.bytes(room) })
    }

    #[inline(always)]
    fn commit(&mut self, _peer: Peer, _lane: Lane, bytes: usize) {
        self.producer.commit(bytes);
    }

    #[inline(always)]
    fn transmit(&mut self) {
        self.producer.publish(&self.memory);
        Neighbour::before_waking();
        self.alert();
    }
}

impl Sender {
    fn lend_lane(&mut self, peer: Peer, lane: &Arc<LentLane>) -> Option<()> {
        let ring = self.sending.get_mut(ring_index(peer, Lane::Message))?;
        let mut lent = lane.ring.try_lock().filter(|_| ring.next_used == UNUSED)?;
        if ring.lent.replace(Arc::clone(lane)).is_none() {
            let (memory, receiver) = (ring.memory.clone(), Arc::clone(&ring.receiver));
            let producer = std::mem::take(&mut ring.producer);
            *lent = Some(Sending { memory, producer, receiver, lent: None, ..*ring });
        }
        lane.is_open.store(true, Relaxed);
        Some(())
    }

    pub(super) fn close_lent_lane(&self, peer: Peer) {
        let lent = &self.sending[ring_index(peer, Lane::Message)].lent;
        lent.iter().for_each(|lane| lane.is_open.store(false, Relaxed));
    }

    /// Fails while a thread is writing to it. The NIC then stays awake, to ask again.
    #[cold]
    pub(super) fn take_back(&mut self, index: usize) -> Option<()> {
        let ring = &mut self.sending[index];
        let lane = ring.lent.as_ref()?;
        lane.is_open.store(false, Relaxed);
        let lent = lane.ring.try_lock().ok_or_else(|| self.own.wake()).ok()?.take();
        (ring.producer, ring.lent) = (lent.map_or_else(Producer::default, |it| it.producer), None);
        Some(())
    }
}

impl SoftNic {
    #[inline(always)]
    pub(crate) fn send_on_lent_lane(&self, descriptor: &Descriptor, bytes: &[u8]) -> Option<()> {
        ferrule_firmware::can_go_beside(descriptor, bytes, MAX_PAYLOAD).then_some(())?;
        let place = self.neighbour_ranks.binary_search(&descriptor.peer).ok()?;
        if !self.engine.own.segment.header().is_present(place) || self.engine.origin.is_inherited()
        {
            return None;
        }
        let lane = self.registers.lanes[place].get_or_init(Arc::default);
        if !lane.is_open.load(Relaxed) {
            self.borrow_lane(descriptor.peer, place as Peer, lane)?;
        }
        if lane.send(descriptor, bytes)?.is_multiple_of(SENDS_PER_TURN)
            || self.progress == Progress::Manual
        {
            self.call();
        }
        Some(())
    }

    #[cold]
    fn borrow_lane(&self, peer: Peer, place: Peer, lane: &Arc<LentLane>) -> Option<()> {
        let mut firmware = self.engine.nic.try_lock().filter(|it| it.may_lend_lane(peer))?;
        firmware.near()?.sender.lend_lane(place, lane)
    }
}
