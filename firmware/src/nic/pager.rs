//! Lets a NIC have more peers than its SRAM has room for, by keeping the rest in host memory.
//!
//! Any peer can be paged out between two passes, whatever it has under way, so two full NICs cannot
//! deadlock. It then leaves every list and set that a pass walks, and the [`Pager`] remembers when
//! to bring it back. Peers with work take turns.

use ferrule_abi::{Peer, Presence};

use super::Nic;
use super::page::{Page, Paging};
use crate::host::{Platform, Table};
use crate::memory::Memory;
use crate::peers::{ByPeer, Need, PeerSet};
use crate::platform::{Dma, Nanoseconds, Sram};
use crate::transport::{NEVER, Transport};

/// Laps of the waiting peers in which nothing may move before the pager rests.
const FUTILE_LAPS: u8 = 3;
/// It rests for this fraction of the time-out.
const RESTS_PER_TIMEOUT: u64 = 8192;

/// Peers that are all brought back when the first of them is due.
struct Alarm<S: Sram> {
    peers: PeerSet<S>,
    time: Nanoseconds,
}

impl<S: Sram> Alarm<S> {
    fn add(&mut self, peer: Peer, time: Nanoseconds) {
        self.peers.insert(peer);
        self.time = self.time.min(time);
    }
}

/// Moves the peers of a NIC made by [`Nic::with_residents`] in and out of its SRAM.
///
/// The platform starts each pass with [`fetch`](Self::fetch). It gives a datagram to the transport
/// only once [`admits`](Self::admits) agrees, unless it is a resident's lone frame. It calls
/// [`turn`](Self::turn) after each [`Transport::emit`], and by [`deadline`](Self::deadline).
pub struct Pager<P: Platform, D: Dma> {
    paging: Paging,
    /// When each resident may be moved out.
    leases: Table<P, Nanoseconds>,
    arriving: Option<Page<D::Ticket>>,
    /// The sender of a datagram that waits, and whether the last page was fetched for such a one.
    caller: Option<Peer>,
    served_caller: bool,
    /// Where the lap of the wanted peers goes on.
    next_wanted: Peer,
    timed: Alarm<P::Sram>,
    idle: Alarm<P::Sram>,
    futile_laps: u8,
    /// The end of the lease or the rest that the pager waits for.
    waits_until: Nanoseconds,
    is_closing: bool,
}

impl<P, D> Pager<P, D>
where
    P: Platform<Links = Transport<<P as Platform>::Sram>, Memory: Memory<Bus = D>>,
    D: Dma,
{
    /// A pager for `nic`. The platform introduces the first peers, which start as residents.
    pub fn new(sram: &mut P::Sram, nic: &Nic<P>, paging: Paging) -> Self {
        let peers = nic.host.peers.count();
        let [timed, idle] =
            [(); 2].map(|()| Alarm { peers: PeerSet::new(sram, peers), time: NEVER });
        Self {
            paging,
            leases: sram.table(nic.host.peers.entries() as usize),
            arriving: None,
            caller: None,
            served_caller: false,
            next_wanted: 0,
            timed,
            idle,
            futile_laps: 0,
            waits_until: NEVER,
            is_closing: false,
        }
    }

    /// Gives the pager's reads the first chance at the bus, which busy streams could keep full.
    pub fn fetch(&mut self, nic: &mut Nic<P>) {
        if let Some(page) = &mut self.arriving {
            page.fetch(nic.bus(), &self.paging);
        }
    }

    /// Whether the transport can take `datagram` now. If not, its sender is sent for.
    pub fn admits(&mut self, nic: &Nic<P>, datagram: &[u8]) -> bool {
        self.caller = nic.links.absent_sender(datagram);
        self.stir();
        self.caller.is_none()
    }

    /// Says that a datagram has come, which may let peers in host memory go on.
    #[inline(always)]
    pub fn stir(&mut self) {
        self.futile_laps = 0;
    }

    /// Brings in at most one peer. Returns whether it did, in which case the NIC must be polled.
    pub fn turn(&mut self, now: Nanoseconds, nic: &mut Nic<P>) -> bool {
        self.gather_wishes(now, nic);
        if self.arriving.is_none() {
            self.arriving = self.choose(now, nic).map(Page::of);
        }
        let Some(page) = &mut self.arriving else { return false };
        self.waits_until = NEVER;
        if !page.fetch(nic.bus(), &self.paging) {
            return false;
        }
        let lease = &mut self.leases[ByPeer(page.peer)];
        if now < *lease {
            self.waits_until = *lease;
            return false;
        }
        *lease = now + self.paging.lease;
        self.arriving.take().map(|page| self.exchange(now, nic, page)).is_some()
    }

    /// When `turn` must next be called, if the bus does not change first.
    pub fn deadline(&self) -> Option<Nanoseconds> {
        Some(self.waits_until.min(self.timed.time).min(self.idle.time)).filter(|&it| it != NEVER)
    }

    /// Whether, since its NIC began to close, it has brought in every peer that had anything left to do.
    pub fn is_done(&self, nic: &Nic<P>) -> bool {
        self.is_closing
            && self.arriving.is_none()
            && nic.host.peers.wanted.is_empty()
            && self.timed.peers.is_empty()
    }

    fn gather_wishes(&mut self, now: Nanoseconds, nic: &mut Nic<P>) {
        let mut has_news = core::mem::take(&mut nic.host.advanced);
        let (count, wanted) = (nic.host.peers.count(), &mut nic.host.peers.wanted);
        for alarm in [&mut self.timed, &mut self.idle] {
            if now >= alarm.time {
                wanted.take_all(&mut alarm.peers);
                (alarm.time, has_news) = (NEVER, true);
            }
        }
        if let Some(round) = nic.links.take_round() {
            round.for_each(|peer| _ = wanted.insert(peer));
            has_news = true;
        }
        if nic.links.is_closing() && !self.is_closing {
            wanted.fill(count);
            (self.is_closing, has_news) = (true, true);
        }
        if has_news {
            self.futile_laps = 0;
        }
    }

    /// The next peer to fetch. Datagrams get every other turn, and the wanted peers the rest.
    fn choose(&mut self, now: Nanoseconds, nic: &mut Nic<P>) -> Option<Peer> {
        let wanted = if self.served_caller || self.caller.is_none() {
            self.next_in_lap(now, nic)
        } else {
            None
        };
        self.served_caller = wanted.is_none();
        wanted.or_else(|| self.caller.take())
    }

    fn next_in_lap(&mut self, now: Nanoseconds, nic: &mut Nic<P>) -> Option<Peer> {
        // Peers that are all stuck would otherwise chase each other through their entry for ever.
        if self.futile_laps >= FUTILE_LAPS && now < self.waits_until {
            return None;
        }
        self.waits_until = NEVER;
        self.futile_laps = self.futile_laps.min(FUTILE_LAPS - 1);
        while !nic.host.peers.wanted.is_empty() {
            let Some(peer) = nic.host.peers.wanted.next(self.next_wanted) else {
                (self.next_wanted, self.futile_laps) = (0, self.futile_laps + 1);
                if self.futile_laps < FUTILE_LAPS {
                    continue;
                }
                self.waits_until = now + nic.links.timeout() / RESTS_PER_TIMEOUT + 1;
                break;
            };
            self.next_wanted = peer + 1;
            nic.host.peers.wanted.remove(peer);
            if !nic.host.peers.is_resident(peer) {
                return Some(peer);
            }
        }
        None
    }

    /// Makes the peer of `page` resident, and sends the one that had its entry to host memory.
    fn exchange(&mut self, now: Nanoseconds, nic: &mut Nic<P>, mut page: Page<D::Ticket>) {
        let Nic { host, rma, matching, links, .. } = nic;
        let (peer, leaver) = (page.peer, host.peers.occupant(page.peer));
        let (is_sound, is_gone) = (page.verify(), host.peers.is_gone(leaver));
        let mut state = page.state();

        host.peers.exchange(peer, &mut state);
        let need = rma.exchange(leaver, peer, &mut state);
        let need = need.min(matching.exchange((leaver, is_gone), peer, &mut state));
        // A NIC that is closing runs only its transport.
        let need = if self.is_closing { Need::OnDemand } else { need };
        match need.min(links.exchange(now, peer, &mut state)) {
            Need::Now => _ = host.peers.wanted.insert(leaver),
            Need::At(time) => self.timed.add(leaver, time),
            Need::Sometime => self.idle.add(leaver, now + links.check_interval()),
            Need::OnDemand => {}
        }
        page.store(host.memory.bus(), &self.paging, leaver);

        links.resume(now, peer, page.contact);
        if !is_sound {
            links.lose(peer, Presence::Crashed);
        }
        host.peers.wanted.remove(peer);
        self.timed.peers.remove(peer);
        self.idle.peers.remove(peer);
        self.caller = self.caller.filter(|&caller| caller != peer);
        host.counters.peers_paged_in += 1;
    }
}
