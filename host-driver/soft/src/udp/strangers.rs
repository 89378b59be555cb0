//! Peers on the network that no job has numbered.
//!
//! Each NIC draws a name, which its datagrams carry in place of a rank, and their receiver looks
//! its own number for that name up. Until a peer has answered, each datagram to it follows a
//! [`Greeting`], so the transport's retransmissions repeat that too.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;

use ferrule_abi::Peer;
use ferrule_abi::datagram::Header;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Endpoint;
use crate::Obstacle;

/// "FRG" and the version of a greeting's layout.
const SIGNATURE: [u8; 4] = *b"FRG\x02";

/// A datagram that tells a NIC how to answer its sender.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    signature: [u8; 4],
    /// Ethernet's CRC-32 of all that follows it.
    checksum: u32,
    /// The receiver's key.
    key: u64,
    sender: Endpoint,
}

impl Greeting {
    fn new(key: u64, sender: Endpoint) -> Self {
        let greeting = Self { signature: SIGNATURE, checksum: 0, key, sender };
        Self { checksum: crc32fast::hash(&greeting.as_bytes()[8..]), ..greeting }
    }
}

/// What a datagram is.
pub enum Arrival {
    /// An intact greeting with our key.
    Greeting(Endpoint),
    /// Something with our key from a peer that we have met.
    From(Peer),
    Other,
}

/// What a NIC's datagrams call it: its name and its incarnation.
type Name = (u32, u32);

fn name_of(endpoint: &Endpoint) -> Name {
    (endpoint.name, endpoint.contact.incarnation)
}

pub struct Strangers {
    own: Endpoint,
    numbers: HashMap<Name, Peer>,
    /// The last of those that was looked up.
    last: Option<(Name, Peer)>,
    /// Those that the host uses.
    held: HashSet<Peer>,
    unused: Range<Peer>,
    freed: Vec<Peer>,
    /// The latest to have lost their numbers, and the ones before. A late greeting of theirs would
    /// open a new flow, and have their first frames taken again.
    forgotten: [HashSet<Name>; 2],
}

impl Strangers {
    pub fn new(own: Endpoint, unused: Range<Peer>) -> Self {
        let (numbers, held, freed, forgotten) = Default::default();
        Self { own, numbers, last: None, held, unused, freed, forgotten }
    }

    /// Whether it has never met anyone.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.freed.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.unused.is_empty() && self.freed.is_empty()
    }

    pub fn number_by(&self, name: Name) -> Option<Peer> {
        self.numbers.get(&name).copied()
    }

    fn has_forgotten(&self, name: Name) -> bool {
        self.forgotten.iter().any(|names| names.contains(&name))
    }

    /// Whether either of the two has met the other.
    pub fn has_met(&self, endpoint: &Endpoint) -> bool {
        self.numbers.contains_key(&name_of(endpoint)) || self.has_forgotten(name_of(endpoint))
    }

    /// Our number for the NIC at `endpoint`, and our greeting to it if it is new.
    pub fn meet(&mut self, endpoint: &Endpoint) -> io::Result<(Peer, Option<Greeting>)> {
        if let Some(peer) = self.number_by(name_of(endpoint)) {
            return Ok((peer, None));
        }
        if self.has_forgotten(name_of(endpoint)) {
            return Err(Obstacle::GONE.into());
        }
        self.own.check_peer(endpoint)?;
        let peer = self.unused.next().or_else(|| self.freed.pop()).ok_or_else(|| {
            let limit = self.numbers.len();
            let text = format!(
                "this endpoint has reached its limit of {limit} peers on the network; \
                 raise FI_UNIVERSE_SIZE, or remove the addresses of peers that are done"
            );
            io::Error::new(io::ErrorKind::QuotaExceeded, text)
        })?;
        self.numbers.insert(name_of(endpoint), peer);
        Ok((peer, Some(Greeting::new(endpoint.contact.key, self.own))))
    }

    pub fn hold(&mut self, peer: Peer, is_held: bool) {
        _ = if is_held { self.held.insert(peer) } else { self.held.remove(&peer) };
    }

    /// If it is full, frees each number that the host does not hold, and that the NIC can `forget`.
    pub fn make_room(&mut self, mut forget: impl FnMut(Peer) -> bool) {
        if !self.is_full() {
            return;
        }
        if self.forgotten[0].len() >= self.numbers.len() {
            self.forgotten = [HashSet::new(), std::mem::take(&mut self.forgotten[0])];
        }
        for (name, peer) in self.numbers.extract_if(|_, it| !self.held.contains(it) && forget(*it))
        {
            self.forgotten[0].insert(name);
            self.freed.push(peer);
        }
        self.last = None;
    }

    #[inline]
    pub fn identify(&mut self, datagram: &[u8]) -> Arrival {
        let key = self.own.contact.key;
        if let Ok(Greeting { sender, .. }) = Greeting::read_from_bytes(datagram)
            && Greeting::new(key, sender).as_bytes() == datagram
        {
            return Arrival::Greeting(sender);
        }
        let Ok((header, _)) = Header::read_from_prefix(datagram) else { return Arrival::Other };
        let name = (header.source, header.source_incarnation);
        if self.last.is_none_or(|(last, _)| last != name) {
            self.last = self.numbers.get(&name).map(|&peer| (name, peer));
        }
        match self.last {
            Some((_, peer)) if header.key == key => Arrival::From(peer),
            _ => Arrival::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Listener, UdpOptions};
    use super::*;
    use crate::golden;

    #[test]
    fn only_an_intact_greeting_with_the_key_counts_and_numbers_run_out() {
        let [a, b, c] =
            [(); 3].map(|()| Listener::bind(&UdpOptions::new(), true).unwrap().endpoint);
        let [mut at_a, mut at_b, mut at_c] = [a, b, c].map(|own| Strangers::new(own, 7..8));
        let (7, Some(greeting)) = at_a.meet(&b).unwrap() else { panic!("b is new") };
        assert!(matches!(at_a.meet(&b), Ok((7, None))));
        assert!(at_a.meet(&c).is_err_and(|it| it.to_string().contains("limit of 1 peers")));

        assert!(matches!(at_b.identify(greeting.as_bytes()), Arrival::Greeting(it) if it == a));
        assert!(matches!(at_c.identify(greeting.as_bytes()), Arrival::Other));
        for byte in 0..size_of::<Greeting>() {
            let mut damaged = greeting;
            damaged.as_mut_bytes()[byte] ^= 1;
            assert!(matches!(at_b.identify(damaged.as_bytes()), Arrival::Other), "byte {byte}");
        }
    }

    #[test]
    fn a_number_that_nobody_holds_goes_to_another_and_its_old_owner_stays_gone() {
        let [a, b, c] =
            [(); 3].map(|()| Listener::bind(&UdpOptions::new(), true).unwrap().endpoint);
        let mut at_a = Strangers::new(a, 7..8);
        at_a.meet(&b).unwrap();
        for (is_held, is_gone) in [(true, true), (false, false), (false, true)] {
            assert!(at_a.meet(&c).is_err());
            at_a.hold(7, is_held);
            at_a.make_room(|_| is_gone);
        }
        assert!(at_a.meet(&b).is_err_and(|it| it.kind() == io::ErrorKind::NotFound));
        assert!(matches!(at_a.meet(&c), Ok((7, Some(_)))));
    }

    #[test]
    fn a_greeting_is_the_golden_one() {
        let greeting = Greeting::new(0x2222, golden::read("endpoint"));
        assert_eq!(greeting.as_bytes(), golden::bytes("greeting"));
    }
}
