//! A software NIC that belongs to no job, and meets its peers one at a time.
//!
//! It numbers them itself: it is 0, those that it shares memory with follow, and those behind its
//! socket start at [`MAX_RANKS`]. It is enough that one NIC of a pair knows the other's [`Name`].

use std::io;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferrule_abi::Peer;
use ferrule_abi::datagram::Contact;
use ferrule_device::process::{cores, launcher};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::berths::{Berths, Ticket};
use super::engine::Engine;
use super::firmware::Firmware;
use super::neighbour::{Link, Neighbour};
use super::obstacle::{Obstacle, PATIENCE};
use super::segment::Segment;
use super::udp::{Endpoint, Listener, LostPeer, Offer, Path, UdpOptions};
use super::watch::Watch;
use super::windows::Windows;
use super::{Host, MAX_JOB_RANKS, MAX_RANKS, Progress, SoftNic};

/// "FRN" and the version of a name's layout.
const SIGNATURE: [u8; 4] = *b"FRN\x02";

/// The pauses between two looks for a neighbour's verdict, which double.
const FIRST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Where a NIC of no job is, with the secrets that open it. It travels as its 64 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Name {
    signature: [u8; 4],
    /// A digest of its loopback interface.
    loopback: u32,
    /// None if it shares no memory.
    ticket: Ticket,
    key: u64,
    incarnation: u32,
    /// A digest of its [`Host`].
    host: u32,
    payload: u16,
    /// Zero if it has no socket.
    port: u16,
    /// What its launcher calls its process, for messages, or `u16::MAX`.
    pub rank: u16,
    offer: Offer,
}

impl Name {
    fn new(host: &Host, ticket: Ticket, endpoint: Endpoint) -> Self {
        let (host, loopback) = host.digests();
        let Endpoint { contact: Contact { key, incarnation, payload }, port, offer, .. } = endpoint;
        let (host, loopback, payload) = (host as u32, loopback as u32, payload as u16);
        let (signature, rank) = (SIGNATURE, u16::MAX);
        Self { signature, loopback, ticket, key, incarnation, host, payload, port, rank, offer }
    }

    fn endpoint(&self) -> Endpoint {
        let Self { key, incarnation, payload, port, offer, .. } = *self;
        Endpoint::new(Contact { key, incarnation, payload: payload.into() }, offer, port)
    }

    /// Where it is, in words, as the NIC called `from` sees it.
    pub fn whereabouts(&self, from: &Self) -> String {
        if self.host == from.host && !self.ticket.is_none() {
            return format!("process {} of this host", self.ticket.process());
        }
        format!("{}, port {}", self.offer, self.port)
    }

    /// The addresses that it offers, best first.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.offer.ips().collect()
    }

    /// Whether the two will try to share memory.
    pub fn is_near(&self, other: &Self) -> bool {
        (self.host, self.loopback) == (other.host, other.loopback)
            && !self.ticket.is_none()
            && !other.ticket.is_none()
    }

    /// Whether these bytes can be a name that this version of Ferrule has made.
    pub fn is_valid(&self) -> bool {
        self.signature == SIGNATURE
    }
}

/// A NIC of no job. Its driver takes `nic`, and starts it before it meets anyone.
pub struct OpenNic {
    /// The device.
    pub nic: Arc<SoftNic>,
    /// What its peers need to reach it.
    pub name: Name,
    /// Whether it was meant to share memory, and has none to share.
    lacks_segment: bool,
}

impl OpenNic {
    /// Makes one that may share memory, and may have a socket for `far_peers` peers.
    pub fn new(shares_memory: bool, udp: Option<&UdpOptions>, far_peers: u32) -> io::Result<Self> {
        // With no place for a peer, it is better off without a file.
        let own = Arc::new(Neighbour::create(0, Segment::most_places().max(2))?);
        // Only `ferrule stats` reads these of such a NIC.
        let ((rank, ranks), header) = (launcher::place(), own.segment.header());
        header.rank.store(rank, Relaxed);
        header.ranks.store(ranks, Relaxed);
        let listener = udp.map(Listener::bind_for_strangers).transpose()?;
        let socket = listener.as_ref().map(Listener::waitable).transpose()?;
        let watch = Arc::new(Watch::new(Arc::clone(&own), socket)?);
        let lacks_segment = shares_memory && own.segment.file().is_none();
        if lacks_segment && udp.is_none() {
            return Err(Obstacle::NO_SEGMENT.into());
        }
        let shares_memory = shares_memory && !lacks_segment;
        let ticket = if shares_memory { Ticket::of(&own.segment) } else { Ticket::default() };
        let endpoint = listener.as_ref().map_or(Endpoint::new_zeroed(), |it| it.endpoint);
        let name = Name::new(&Host::current()?, ticket, endpoint);
        let link = Link::new(&own, 0, Arc::clone(&own), 0)?;
        let nic = SoftNic {
            berths: Mutex::new(Some(Berths::new(link.clone(), Arc::clone(&watch))?)),
            engine: Arc::new(Engine::new(Arc::clone(&own), watch, cores::is_crowded())),
            registers: Arc::default(),
            progress: Progress::Standby,
            rank: 0,
            ranks: MAX_RANKS + udp.map_or(0, |_| far_peers.min(MAX_JOB_RANKS)),
            neighbours: vec![link],
            place: 0,
            neighbour_ranks: (0..MAX_RANKS).collect(),
            network: Mutex::new(listener.map(|listener| (listener, Vec::new()))),
            thread: Mutex::default(),
            windows: Windows::new(own),
            visitors: Default::default(),
            epoch: Instant::now(),
        };
        Ok(Self { nic: Arc::new(nic), name, lacks_segment })
    }

    /// This NIC's number for the one called `name`, which is its own until [`release`](Self::release).
    pub fn meet(&self, name: &Name) -> io::Result<Peer> {
        let (peer, obstacle) = self.meet_quietly(name)?;
        obstacle.inspect(|obstacle| obstacle.announce("some endpoints of this host"));
        Ok(peer)
    }

    /// The same, with what keeps two NICs of one host from sharing memory.
    pub fn meet_quietly(&self, name: &Name) -> io::Result<(Peer, Option<Obstacle>)> {
        let own = &self.name;
        let refusal = |cause: &str| Err(io::Error::other(cause));
        if !name.is_valid() {
            return refusal("that is no address of this version of Ferrule");
        }
        if name == own {
            return Ok((0, None));
        }
        let have_sockets = own.port != 0 && name.port != 0;
        let obstacle = if name.loopback != own.loopback {
            None
        } else if own.ticket.is_none() || name.ticket.is_none() {
            self.lacks_segment.then_some(Obstacle::NO_SEGMENT)
        } else if name.host != own.host {
            Some(Obstacle::APART)
        } else {
            match self.meet_nearby(name, have_sockets) {
                Ok(peer) => return Ok((peer, None)),
                Err(Obstacle::GONE) => return Err(Obstacle::GONE.into()),
                Err(obstacle) => Some(obstacle),
            }
        };
        let mut firmware = self.nic.engine.nic.lock();
        let (Firmware::Networked(nic), true) = (&mut *firmware, have_sockets) else {
            let cause = obstacle.map(|obstacle| format!(" ({obstacle})")).unwrap_or_default();
            return refusal(&format!("the two share no memory{cause}, and one has no socket"));
        };
        let is_on_loopback = |it: &Name| it.offer.ips().all(|ip| ip.is_loopback());
        if name.loopback != own.loopback && (is_on_loopback(name) || is_on_loopback(own)) {
            return refusal(
                "it is on another host, and one of the two is on loopback, as a job on one host \
                 is unless FERRULE_INTERFACE names another interface",
            );
        }
        Ok((nic.meet(&name.endpoint())?, obstacle))
    }

    /// The way to `peer`, unless the two share memory.
    pub fn path(&self, peer: Peer) -> Option<Path> {
        match &mut *self.nic.engine.nic.lock() {
            Firmware::Networked(nic) if peer >= MAX_RANKS => nic.path(peer),
            _ => None,
        }
    }

    /// Whether it may copy a long message straight from `peer`, with which it shares memory.
    pub fn reads_directly(&self, peer: Peer) -> bool {
        let can_read = self.nic.engine.own.segment.header().can_read.get(peer as usize);
        can_read.is_some_and(|it| it.load(Relaxed) != 0)
    }

    /// Lets another NIC have the number `peer`, once that one is gone and its messages have been
    /// taken. No descriptor that the firmware has yet to read may name it.
    pub fn release(&self, peer: Peer) {
        match &mut *self.nic.engine.nic.lock() {
            Firmware::Networked(nic) if peer >= MAX_RANKS => nic.hold(peer, false),
            firmware => firmware.near().into_iter().for_each(|links| links.release_number(peer)),
        }
    }

    /// Waits until the two have agreed whether to share memory.
    fn meet_nearby(&self, name: &Name, have_sockets: bool) -> Result<Peer, Obstacle> {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        // UDP is right whatever it would have said. With no socket there is only hope.
        let last_word = if have_sockets { Err(Obstacle::SILENT) } else { Ok(()) };
        loop {
            let last_word = (start.elapsed() > PATIENCE).then_some(last_word);
            let outcome = match &mut *self.nic.engine.nic.lock() {
                Firmware::Local(nic) => nic.links().meet(name.ticket, last_word),
                // One that has greeted us has found an obstacle, and may have gone since.
                Firmware::Networked(nic) if nic.has_met(&name.endpoint()) => {
                    Some(nic.meet(&name.endpoint()).or(Err(Obstacle::GONE)))
                }
                Firmware::Networked(nic) => nic.near().meet(name.ticket, last_word),
                Firmware::Off => Some(Err(Obstacle::GONE)),
            };
            if let Some(outcome) = outcome {
                return outcome;
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Why `peer` is gone, if it is, and was on the network.
    pub fn loss(&self, peer: Peer) -> Option<LostPeer> {
        let Firmware::Networked(nic) = &mut *self.nic.engine.nic.lock() else { return None };
        nic.loss(peer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden;

    #[test]
    fn a_name_is_the_golden_one() {
        let name =
            Name::new(&golden::read("host"), golden::read("ticket"), golden::read("endpoint"));
        assert_eq!((name, name.endpoint()), (golden::read("name"), golden::read("endpoint")));
    }
}
