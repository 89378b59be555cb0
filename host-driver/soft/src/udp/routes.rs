//! Finds which of the addresses that a peer offers leads to it.
//!
//! Another host may have the same address, so only an answer from whoever has the peer's key proves
//! a way. Hails and answers are signed with the key and do not hold it. Datagrams do, and so they
//! wait here until a way is proved, which then serves all of that host's peers. A host that there is
//! just one way to is not hailed.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use ferrule_abi::Peer;
use ferrule_device::process::above_streams;
use ipnet::IpNet;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Endpoint, Offer, sign};

/// "FRH" and "FRA", with the version of their layout.
const HAIL: [u8; 4] = *b"FRH\x01";
const ANSWER: [u8; 4] = *b"FRA\x01";

/// The start that each way has on the next, which is also the least time between two hails.
const HEAD_START: Duration = Duration::from_millis(2);
/// The start that ways within a subnet of this host have on those through a router.
const SUBNET_START: Duration = Duration::from_millis(50);
/// The datagrams that wait for one peer. Any more are lost, and the transport repeats them.
const MOST_HELD: usize = 64;

/// A hail, or its answer, which differs only in its signature and proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hail {
    signature: [u8; 4],
    /// The asker's numbers for the peer, and for the way.
    peer: Peer,
    way: u32,
    /// Where the answer goes. An IPv4 address is mapped.
    ip: [u8; 16],
    port: u32,
    /// Of all before it, with the hailed NIC's key.
    proof: u64,
}

impl Hail {
    fn signed(self, signature: [u8; 4], key: u64) -> Self {
        let hail = Self { signature, ..self };
        Self { proof: sign(key, &hail.as_bytes()[..std::mem::offset_of!(Self, proof)]), ..hail }
    }

    /// `datagram`, if it looks like a hail or an answer.
    #[inline(always)]
    pub fn read(datagram: &[u8]) -> Option<Self> {
        Self::read_from_bytes(datagram).ok().filter(|it| [HAIL, ANSWER].contains(&it.signature))
    }
}

/// One address of a peer's host, and this host's address on the route there.
#[derive(Clone, Copy, Debug)]
struct Way {
    to: IpAddr,
    from: IpAddr,
    /// When it is first tried, after the first way.
    delay: Duration,
}

type Held = Vec<Box<[u8]>>;

struct Search {
    endpoint: Endpoint,
    /// When the first and the last hails went.
    hailed: Option<(Instant, Instant)>,
    held: Held,
    /// A bit for each way whose port was closed.
    refused: u8,
}

struct Host {
    /// Best first. Once one is proved, it is the only one.
    ways: Vec<Way>,
    /// Its peers that wait for that.
    sought: Vec<Peer>,
}

/// What a [`Hail`] that has arrived calls for.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Answer(Hail, SocketAddr),
    /// Where a host's peers are, each with the datagrams that have waited for it.
    Found(Vec<(Peer, SocketAddr, Held)>),
    Nothing,
}

pub struct Routes {
    own: Endpoint,
    /// What the socket is bound to, and all of this host's addresses.
    bound: IpAddr,
    local: Vec<IpNet>,
    hosts: HashMap<Offer, Host>,
    searches: HashMap<Peer, Search>,
}

/// The address that this host sends from on its route to `ip`, if it has a route.
pub fn source_towards(ip: IpAddr) -> Option<IpAddr> {
    let any = if ip.is_ipv4() { IpAddr::from([0; 4]) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = above_streams(|| UdpSocket::bind((any, 0))).ok()?;
    // This only looks the route up, and sends nothing.
    socket.connect((ip, 1)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

impl Routes {
    pub fn new(own: Endpoint, bound: IpAddr, local: Vec<IpNet>) -> Self {
        Self { own, bound, local, hosts: HashMap::new(), searches: HashMap::new() }
    }

    /// The ways that may lead to the host of `offer`, best first.
    fn ways_to(&self, offer: Offer) -> Vec<Way> {
        let spoken = || offer.ips().filter(|&ip| self.own.offer.speaks(ip));
        // An address that both hosts have, as every `docker0` does, leads back to this one.
        let foreign = spoken().filter(|ip| self.local.iter().all(|net| net.addr() != *ip));
        let way = |to| {
            let from = source_towards(to)?;
            let from = if self.bound.is_unspecified() { from } else { self.bound };
            let is_direct = self.local.iter().any(|net| net.contains(&to));
            Some(Way { to, from, delay: SUBNET_START * u32::from(!is_direct) })
        };
        let mut ways: Vec<_> = foreign.filter(|_| spoken().count() > 1).filter_map(way).collect();
        ways.sort_by_key(|way| way.delay);
        let first = ways.first().map_or(Duration::ZERO, |way| way.delay);
        (0..).zip(&mut ways).for_each(|(at, way)| way.delay = way.delay - first + at * HEAD_START);
        if ways.is_empty() {
            // It has one address, or it is on this host, or else sending will fail.
            ways.extend(spoken().take(1).map(|to| Way { to, from: to, delay: first }));
        }
        ways
    }

    /// Where `peer` probably is. If that needs a search, its first datagram starts it.
    pub fn add(&mut self, peer: Peer, &endpoint: &Endpoint) -> SocketAddr {
        let offer = endpoint.offer;
        let host = self.hosts.remove(&offer);
        let host = host.unwrap_or_else(|| Host { ways: self.ways_to(offer), sought: Vec::new() });
        let host = self.hosts.entry(offer).or_insert(host);
        if host.ways.len() > 1 {
            host.sought.push(peer);
            self.searches.insert(peer, Search { endpoint, hailed: None, held: vec![], refused: 0 });
        }
        (host.ways.first().map_or(self.bound, |way| way.to), endpoint.port).into()
    }

    /// Ends any search for `peer`.
    pub fn remove(&mut self, peer: Peer) {
        let search = self.searches.remove(&peer);
        if let Some(host) = search.and_then(|it| self.hosts.get_mut(&it.endpoint.offer)) {
            host.sought.retain(|&other| other != peer);
        }
    }

    #[inline(always)]
    pub fn is_searching(&self, peer: Peer) -> bool {
        !self.searches.is_empty() && self.searches.contains_key(&peer)
    }

    /// Keeps a datagram for a peer that is searched for.
    pub fn hold(&mut self, peer: Peer, datagram: &[u8]) {
        if let Some(search) = self.searches.get_mut(&peer).filter(|it| it.held.len() < MOST_HELD) {
            search.held.push(datagram.into());
        }
    }

    /// The peers that datagrams wait for, and that no closed port suggests to be gone.
    pub fn awaited(&self) -> Vec<Peer> {
        let is_awaited = |search: &Search| !search.held.is_empty() && search.refused == 0;
        self.searches.iter().filter(|(_, it)| is_awaited(it)).map(|(&peer, _)| peer).collect()
    }

    /// The hails to `peer` that are due, each with its address.
    pub fn hails(&mut self, now: Instant, peer: Peer) -> Vec<(Hail, SocketAddr)> {
        let is_due = |it: &&mut Search| it.hailed.is_none_or(|(_, last)| now - last >= HEAD_START);
        let Some(Search { endpoint, hailed, .. }) = self.searches.get_mut(&peer).filter(is_due)
        else {
            return Vec::new();
        };
        let start = hailed.map_or(now, |(first, _)| first);
        *hailed = Some((start, now));
        let hail = |(number, way): (u32, &Way)| {
            let ip = match way.from {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
            let port = self.own.port.into();
            let hail = Hail { signature: HAIL, peer, way: number, ip, port, proof: 0 };
            (hail.signed(HAIL, endpoint.contact.key), (way.to, endpoint.port).into())
        };
        let ways = &self.hosts[&endpoint.offer].ways;
        (0..).zip(ways).filter(|(_, way)| way.delay <= now - start).map(hail).collect()
    }

    /// The search and the way that `hail` is about, if it has `signature` and that peer's proof.
    fn about(&mut self, hail: Hail, signature: [u8; 4]) -> Option<(&mut Search, &mut Host, Way)> {
        let search = self.searches.get_mut(&hail.peer)?;
        let host = self.hosts.get_mut(&search.endpoint.offer)?;
        let way = *host.ways.get(hail.way as usize)?;
        (hail == hail.signed(signature, search.endpoint.contact.key)).then_some((search, host, way))
    }

    /// Notes that a closed port has refused `datagram`. If that was a hail, and no other way may
    /// lead to its peer, it names the peer.
    pub fn take_refusal(&mut self, datagram: &[u8]) -> Option<Peer> {
        let hail = Hail::read(datagram)?;
        let (search, host, _) = self.about(hail, HAIL)?;
        search.refused |= 1 << hail.way;
        (search.refused.count_ones() as usize == host.ways.len()).then_some(hail.peer)
    }

    pub fn take(&mut self, hail: Hail) -> Outcome {
        let key = self.own.contact.key;
        if hail == hail.signed(HAIL, key) {
            let asker = (Ipv6Addr::from(hail.ip).to_canonical(), hail.port as u16);
            return Outcome::Answer(hail.signed(ANSWER, key), asker.into());
        }
        let Some((_, host, way)) = self.about(hail, ANSWER) else { return Outcome::Nothing };
        host.ways = vec![way];
        let sought = std::mem::take(&mut host.sought);
        let found = |peer| {
            let Search { endpoint, held, .. } = self.searches.remove(&peer)?;
            Some((peer, (way.to, endpoint.port).into(), held))
        };
        Outcome::Found(sought.into_iter().filter_map(found).collect())
    }
}

#[cfg(test)]
mod tests {
    use ferrule_abi::datagram::Contact;

    use super::*;
    use crate::golden;

    fn endpoint(key: u64, ips: &str) -> Endpoint {
        let offer = Offer::new(ips.split(' ').map(|ip| ip.parse().unwrap()));
        Endpoint::new(Contact { key, incarnation: 1, payload: 1408 }, offer, key as u16)
    }

    /// On a host with two subnets. Loopback gives it a route to the rest of 127.0.0.0/8.
    fn routes(key: u64) -> Routes {
        let local = ["127.1.0.1/16", "127.17.0.1/16"].map(|net| net.parse().unwrap());
        Routes::new(endpoint(key, "127.1.0.1"), [127, 1, 0, 1].into(), local.into())
    }

    #[test]
    fn a_peer_with_one_possible_address_is_not_hailed() {
        for (ips, wanted) in [
            ("127.17.0.1 fd00::2 127.1.0.2", "127.1.0.2:7"),
            ("127.17.0.1 127.1.0.1", "127.17.0.1:7"),
        ] {
            let mut routes = routes(5);
            assert_eq!(routes.add(0, &endpoint(7, ips)).to_string(), wanted);
            assert!(!routes.is_searching(0));
        }
    }

    #[test]
    fn subnets_are_tried_first_and_only_the_key_proves_a_way() {
        let (mut asker, start) = (routes(5), Instant::now());
        let far = endpoint(7, "127.99.0.2 127.17.0.1 127.1.0.2 127.17.0.2");
        asker.add(3, &far);
        asker.add(2, &Endpoint { port: 9, ..far });
        let mut hails = Vec::new();
        for (ms, wanted) in [(0, 1), (1, 0), (10, 2), (60, 3)] {
            asker.hold(3, &[ms as u8]);
            hails = asker.hails(start + Duration::from_millis(ms), 3);
            let to: Vec<_> = hails.iter().map(|(_, to)| to.to_string()).collect();
            assert_eq!(to, ["127.1.0.2:7", "127.17.0.2:7", "127.99.0.2:7"][..wanted]);
        }
        let hail = hails[2].0;
        assert_eq!([routes(8).take(hail), asker.take(hail)], [Outcome::Nothing, Outcome::Nothing]);
        assert_eq!(asker.take(hail.signed(ANSWER, 8)), Outcome::Nothing);

        let Outcome::Answer(answer, to) = routes(7).take(hail) else { panic!("it has the key") };
        assert_eq!(to.to_string(), "127.1.0.1:5");
        assert_eq!(asker.take(Hail { way: 0, ..answer }), Outcome::Nothing);
        let (found, held) = ("127.99.0.2:7".parse().unwrap(), [0, 1, 10, 60].map(|it| [it].into()));
        let beside = (2, "127.99.0.2:9".parse().unwrap(), vec![]);
        assert_eq!(asker.take(answer), Outcome::Found(vec![(3, found, held.into()), beside]));
        assert_eq!(asker.add(4, &far), found);
        assert!(!asker.is_searching(3) && !asker.is_searching(4));
    }

    #[test]
    fn a_peer_is_dead_only_when_every_way_to_it_is_closed() {
        let (mut asker, start) = (routes(5), Instant::now());
        asker.add(3, &endpoint(7, "127.1.0.2 127.17.0.2"));
        asker.hails(start, 3);
        let [(first, _), (second, _)] = asker.hails(start + SUBNET_START, 3)[..] else {
            panic!("there are two ways")
        };
        let refused = [first, first, second.signed(HAIL, 8), second];
        assert_eq!(
            refused.map(|it| asker.take_refusal(it.as_bytes())),
            [None, None, None, Some(3)]
        );
    }

    #[test]
    fn a_hail_and_its_answer_are_the_golden_ones() {
        let answer = Outcome::Answer(golden::read("answer"), "10.0.0.2:50000".parse().unwrap());
        assert_eq!(routes(0x2222).take(golden::read("hail")), answer);
    }
}
