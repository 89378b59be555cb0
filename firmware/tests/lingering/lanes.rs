//! Frames of requests from each peer, and the records that answer them.

use std::collections::VecDeque;

use fastrand::Rng;
use ferrule_abi::wire::Lane;
use ferrule_abi::{Peer, Presence};
use ferrule_firmware::platform::{Lanes, Links, Outbound};
use zerocopy::IntoBytes;

pub const PEERS: usize = 2;

#[derive(Default)]
pub struct Frames {
    pub requests: [VecDeque<Vec<u64>>; PEERS],
    pub answers: Answers,
}

#[derive(Default)]
pub struct Answers {
    pub random: Rng,
    /// How often one finds no room, in percent.
    pub full: u8,
    pub sent: Vec<(usize, Vec<u8>)>,
    room: Vec<u8>,
}

impl Links for Frames {
    type Outbound = Answers;

    fn outbound(&mut self) -> &mut Answers {
        &mut self.answers
    }

    fn next_sender(&mut self, place: &mut u32) -> Option<(Peer, Lanes)> {
        *place += 1;
        (*place as usize <= PEERS).then(|| (*place - 1, Lanes::only(Lane::Request as usize)))
    }

    fn receive(&mut self, peer: Peer, _: Lane) -> Option<(&[u8], &mut Answers)> {
        Some((self.requests[peer as usize].front()?.as_bytes(), &mut self.answers))
    }

    fn later_frame(&self, peer: Peer, _: Lane, places: usize) -> Option<&[u8]> {
        Some(self.requests[peer as usize].get(places)?.as_bytes())
    }

    fn release(&mut self, peer: Peer, _: Lane) {
        self.requests[peer as usize].pop_front();
    }

    fn departure(&mut self) -> Option<(Peer, Presence)> {
        None
    }
}

impl Outbound for Answers {
    fn max_payload(&self, _: Peer) -> usize {
        1024
    }

    fn room(&mut self, _: Peer, _: Lane, bytes: usize) -> Option<&mut [u8]> {
        self.room = vec![0; bytes];
        (self.random.u8(..100) >= self.full).then_some(&mut self.room)
    }

    fn commit(&mut self, peer: Peer, _: Lane, bytes: usize) {
        self.sent.push((peer as usize, self.room[..bytes].to_vec()));
    }

    fn transmit(&mut self) {}
}
