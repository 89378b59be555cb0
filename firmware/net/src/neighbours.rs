//! Which Ethernet address each neighbour has, and when to ask again.
//!
//! An answer never expires. An old one stays in use while the question is repeated, so a flow loses
//! nothing to a refresh and still follows an address that moves.

use core::net::Ipv4Addr;

use crate::Mac;

/// An address has a place in one set. Their number is prime, so that any stride spreads evenly.
pub const SETS: usize = 131;
pub const WAYS: usize = 8;

/// Moments are kept in units of 2^20 ns, about a millisecond, and wrap after 52 days.
const TICK_LOG2: u32 = 20;
const FRESH_TICKS: u32 = 30_000;
const RETRY_TICKS: u32 = 100;

#[inline]
pub fn tick(now_ns: u64) -> u32 {
    (now_ns >> TICK_LOG2) as u32
}

#[derive(Clone, Copy)]
struct Neighbour {
    /// Zero in an entry that is free.
    address: u32,
    mac: Option<Mac>,
    /// Whether `since` is the time of an answer, and not of a question.
    is_fresh: bool,
    since: u32,
}

const NOBODY: Neighbour = Neighbour { address: 0, mac: None, is_fresh: false, since: 0 };

/// Each set has its newest entry first. The oldest makes way for a new one.
pub struct Neighbours([[Neighbour; WAYS]; SETS]);

impl Neighbours {
    pub const fn new() -> Self {
        Self([[NOBODY; _]; _])
    }

    pub fn clear(&mut self) {
        self.0.as_flattened_mut().fill(NOBODY);
    }

    /// An entry that it must `create` is due for a question.
    fn entry(&mut self, now: u32, address: Ipv4Addr, create: bool) -> Option<&mut Neighbour> {
        let address = Some(address.to_bits()).filter(|&bits| bits != 0)?;
        let set = &mut self.0[address as usize % SETS];
        let way = set.iter().position(|entry| entry.address == address).or_else(|| {
            create.then(|| {
                set.copy_within(..WAYS - 1, 1);
                set[0] = Neighbour { address, since: now.wrapping_sub(RETRY_TICKS), ..NOBODY };
                0
            })
        });
        set.get_mut(way?)
    }

    /// What is known of `address`, and whether to ask for it now.
    pub fn look_up(&mut self, now_ns: u64, address: Ipv4Addr) -> (Option<Mac>, bool) {
        let now = tick(now_ns);
        let Some(entry) = self.entry(now, address, true) else { return (None, false) };
        let quiet = if entry.is_fresh { FRESH_TICKS } else { RETRY_TICKS };
        let ask = now.wrapping_sub(entry.since) >= quiet;
        if ask {
            (entry.since, entry.is_fresh) = (now, false);
        }
        (entry.mac, ask)
    }

    /// Records an answer. A stranger gets an entry only if it is `wanted`.
    pub fn learn(&mut self, now_ns: u64, address: Ipv4Addr, mac: Mac, wanted: bool) {
        let now = tick(now_ns);
        if let Some(entry) = self.entry(now, address, wanted) {
            (entry.mac, entry.since, entry.is_fresh) = (Some(mac), now, true);
        }
    }
}
