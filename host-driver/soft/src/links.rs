//! Links over shared-memory rings. Each ring lives in its receiver's segment, so what a NIC sent
//! outlives it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use ferrule_abi::wire::{LANES, Lane};
use ferrule_abi::{Peer, Presence};
use ferrule_device::racy;
use ferrule_firmware::platform::{Lanes, Links};

use super::berths::{Berths, Ticket, Verdict};
use super::busy::{self, Busy};
use super::neighbour::{Link, Neighbour};
use super::obstacle::Obstacle;
use super::ring::Consumer;
use super::segment::RingMemory;
use super::sender::{Sender, ring_index};
use super::visits::Visits;

/// The bytes of a frame that are prefetched. The CPU reads further ahead by itself.
const READ_AHEAD: usize = 1 << 10;

struct Receiving {
    memory: RingMemory,
    consumer: Consumer,
}

impl Receiving {
    #[inline(always)]
    fn has_frame(&self) -> bool {
        self.consumer.has_frame(&self.memory)
    }
}

pub struct ShmLinks {
    receiving: Vec<Receiving>,
    /// For each ring, where it was at the last cull.
    culled_at: Vec<u64>,
    busy: Busy,
    pub sender: Sender,
    news_seen: u32,
    /// Whether some peer may be gone that the firmware has not heard of.
    may_have_departures: bool,
    reported: Vec<bool>,
    berths: Option<Berths>,
}

impl ShmLinks {
    /// Links to `neighbours`, and with `berths` to whoever comes later.
    pub fn new(own: &Arc<Neighbour>, neighbours: &[Link], berths: Option<Berths>) -> Self {
        let mut links = Self {
            receiving: Vec::new(),
            reported: Vec::new(),
            culled_at: Vec::new(),
            busy: Busy::default(),
            sender: Sender::new(own),
            may_have_departures: false,
            news_seen: 0,
            berths,
        };
        (0..).zip(neighbours).for_each(|(peer, link)| links.set(peer, link));
        links
    }

    /// Makes `link` lead to the next peer, or to the new holder of a number.
    fn set(&mut self, peer: Peer, link: &Link) {
        for &lane in Lane::ALL {
            let ring = Receiving { memory: link.inbound.lane(lane), consumer: Consumer::default() };
            super::put(&mut self.receiving, ring_index(peer, lane), ring);
        }
        self.culled_at.resize(self.receiving.len(), 0);
        self.sender.set(peer, link);
        super::put(&mut self.reported, peer as usize, false);
    }

    fn add_guests(&mut self) {
        while let Some((peer, link)) = self.berths.as_mut().and_then(Berths::next_guest) {
            if (peer as usize) < self.reported.len() {
                // A cull may have taken back its call, having looked at the stand-in's rings.
                let own = self.sender.own.segment.header();
                Lane::ALL.iter().for_each(|&lane| busy::call(own, ring_index(peer, lane) as u32));
            }
            self.set(peer, &link);
            // It may have called before it was known.
            self.news_seen = self.news_seen.wrapping_sub(1);
        }
    }

    /// The number of the NIC that `ticket` names, once both have agreed to use their rings. If it
    /// has not answered, `last_word` does so for it.
    pub fn meet(
        &mut self,
        ticket: Ticket,
        last_word: Option<Verdict>,
    ) -> Option<Result<Peer, Obstacle>> {
        let invited = self.berths.as_mut().expect("only a NIC of no job meets").invite(ticket);
        let Ok(berth) = invited else { return Some(invited) };
        self.add_guests();
        let berths = self.berths.as_mut()?;
        let agreement = berths.agreement(berth, last_word)?;
        berths.hold(berth, agreement.is_ok());
        Some(agreement.and(invited))
    }

    pub fn visits(&mut self) -> &mut Visits {
        &mut self.sender.visits
    }

    /// The host no longer uses a number that `meet` gave it.
    pub fn release_number(&mut self, peer: Peer) {
        self.berths.iter_mut().for_each(|berths| berths.hold(peer, false));
    }

    /// The peers whose berths can be vacated, once the firmware has forgotten them.
    pub fn leavers(&mut self) -> Vec<Peer> {
        self.berths.as_ref().map(Berths::leavers).unwrap_or_default()
    }

    pub fn vacate(&mut self, peer: Peer) {
        let Some(berths) = &mut self.berths else { return };
        let stand_in = berths.vacate(peer);
        self.set(peer, &stand_in);
        // The next guest may come and go before its rings are known.
        self.reported[peer as usize] = true;
    }

    /// Tells those who came later that this NIC is gone.
    pub fn leave(&mut self, presence: Presence) {
        self.berths.iter_mut().for_each(|berths| berths.leave(presence));
    }

    #[cold]
    fn read_news(&mut self, news: u32) {
        self.add_guests();
        self.news_seen = news;
        self.busy.hear_calls(self.sender.own.segment.header(), self.receiving.len() as u32);
        self.may_have_departures = true;
    }

    #[cold]
    fn cull(&mut self) {
        self.busy.cull(self.sender.own.segment.header(), |index| {
            let ring = &self.receiving[index as usize];
            let before =
                std::mem::replace(&mut self.culled_at[index as usize], ring.consumer.position());
            before != ring.consumer.position() || ring.has_frame()
        });
    }

    #[cold]
    fn next_departure(&mut self) -> Option<(Peer, Presence)> {
        let own = self.sender.own.segment.header();
        let mut all_reported = true;
        for (peer, lanes) in (0..).zip(self.receiving.chunks(LANES)) {
            let presence = Presence::decode(own.presences[peer as usize].load(Acquire));
            let Some(presence) = presence.filter(|&it| it != Presence::Present) else { continue };
            if self.reported[peer as usize] {
                continue;
            }
            // It may have died between a frame and its call.
            for &lane in Lane::ALL.iter().filter(|&&lane| lanes[lane as usize].has_frame()) {
                busy::call(own, ring_index(peer, lane) as u32);
            }
            if !lanes[..Lane::Message as usize].iter().any(Receiving::has_frame) {
                self.reported[peer as usize] = true;
                self.berths.iter_mut().for_each(|berths| berths.note_departure(peer));
                return Some((peer, presence));
            }
            all_reported = false;
            self.sender.own.wake();
        }
        self.may_have_departures = !all_reported;
        None
    }
}

impl Links for ShmLinks {
    type Outbound = Sender;

    #[inline(always)]
    fn outbound(&mut self) -> &mut Sender {
        &mut self.sender
    }

    #[inline(always)]
    fn next_sender(&mut self, place: &mut u32) -> Option<(Peer, Lanes)> {
        if *place == 0 {
            self.sender.own.beat();
            let news = self.sender.own.segment.header().news.load(Acquire);
            if news != self.news_seen {
                self.read_news(news);
            }
            if self.busy.is_due_for_a_cull() {
                self.cull();
            }
        }
        while let Some(&ring) = self.busy.rings.get(*place as usize) {
            *place += 1;
            if self.receiving[ring as usize].has_frame() {
                return Some((ring / LANES as u32, Lanes::only(ring as usize)));
            }
        }
        None
    }

    #[inline(always)]
    fn receive(&mut self, peer: Peer, lane: Lane) -> Option<(&[u8], &mut Sender)> {
        let Receiving { memory, consumer } = &mut self.receiving[ring_index(peer, lane)];
        let records = consumer.frame(memory)?;
        memory.visit_later_lines(records.clone(), READ_AHEAD, racy::prefetch_for_reading);
        // SAFETY: the frame is ours until `release`, which needs `self` and so ends the borrow.
        Some((unsafe { &*memory.bytes(records) }, &mut self.sender))
    }

    #[inline(always)]
    fn release(&mut self, peer: Peer, lane: Lane) {
        let Receiving { memory, consumer } = &mut self.receiving[ring_index(peer, lane)];
        if consumer.release(memory) {
            Neighbour::before_waking();
            self.sender.neighbour(peer).wake_if_asleep();
        }
    }

    #[inline(always)]
    fn departure(&mut self) -> Option<(Peer, Presence)> {
        if self.may_have_departures { self.next_departure() } else { None }
    }
}
