//! The host's stores to doorbell pages, on their way to the NIC.
//!
//! Stores that are found together arrive together, and never before those found earlier. So the
//! NIC only sees states that the pages were really in.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;

use ferrule_abi::{ContextId, DoorbellPage};

use crate::model::time::Picoseconds;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Registers {
    pub posted: u32,
    pub reaped: u32,
    pub arm: u64,
}

pub struct Doorbells {
    at_host: Box<[Registers]>,
    in_transit: VecDeque<(Picoseconds, usize, Registers)>,
    at_nic: Box<[Registers]>,
}

impl Doorbells {
    pub fn new(contexts: u32) -> Self {
        let zeros: Box<[_]> = vec![Registers::default(); contexts as usize].into();
        Self { at_host: zeros.clone(), in_transit: VecDeque::new(), at_nic: zeros }
    }

    /// Sends off what has changed in `pages`, if anything, and returns when to `deliver` it.
    pub fn snoop(
        &mut self,
        pages: &[DoorbellPage],
        mut arrival: impl FnMut() -> Picoseconds,
    ) -> Option<Picoseconds> {
        let mut time = None;
        for (context, (page, known)) in pages.iter().zip(&mut self.at_host).enumerate() {
            // Acquire: pairs with the driver's release of the entries that a doorbell announces.
            let found = Registers {
                posted: page.posted.load(Acquire),
                reaped: page.reaped.load(Acquire),
                arm: page.arm.load(Acquire),
            };
            if found != *known {
                *known = found;
                let earlier = self.in_transit.back().map_or(0, |&(time, ..)| time);
                let time = *time.get_or_insert_with(|| arrival().max(earlier));
                self.in_transit.push_back((time, context, found));
            }
        }
        time
    }

    pub fn deliver(&mut self, now: Picoseconds) {
        while let Some((_, context, found)) = self.in_transit.pop_front_if(|next| next.0 <= now) {
            self.at_nic[context] = found;
        }
    }

    pub fn at_nic(&self, context: ContextId) -> Registers {
        self.at_nic[usize::from(context)]
    }
}
