//! What the card program needs from the board that it runs on.

use ferrule_abi::mailbox::{BoardId, Network, Socket};
use ferrule_abi::{ContextId, HostAddress};
use ferrule_flash::{Flash, Slot};

use crate::CachedCapacities;
use crate::platform::{Dma, Sram};
use crate::transport::Nanoseconds;

/// The words of [`ferrule_abi::mailbox`]. Accesses take effect in order.
pub trait Mailbox {
    /// Reads a word.
    fn read(&self, word: usize) -> u32;
    /// Writes a word.
    fn write(&mut self, word: usize, value: u32);
}

/// The program that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Running {
    /// What it was built for.
    pub board: BoardId,
    /// Its version, padded with zeros.
    pub version: [u8; 16],
    /// Tells it from other builds.
    pub build: u32,
    /// Where the boot ROM found it.
    pub slot: Option<Slot>,
}

/// What a board offers even after its firmware has failed.
pub trait Services: Mailbox {
    /// The program that is running.
    fn running(&self) -> Running;
    /// The flash. Its calls may block, so it is used only while no client is open.
    fn flash(&mut self) -> &mut impl Flash;
    /// Copies the log from position `from` on, or from its oldest byte if that is later. Positions
    /// count all bytes ever logged, and wrap. Returns where it started and how much it copied.
    fn read_log(&mut self, from: u32, into: &mut [u8]) -> (u32, usize);
}

/// The sizes of one client's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The peers that it holds at a time. It keeps any others in host memory.
    pub residents: u32,
    /// The longest payload of its records.
    pub payload: u32,
    /// Its way to host memory.
    pub memory: CachedCapacities,
    /// As in [`Capacities`](crate::Capacities).
    pub in_flight: u32,
    /// As in [`Capacities`](crate::Capacities).
    pub burst: u32,
    /// As in [`Settings`](crate::transport::Settings).
    pub buffers: u16,
    /// As in [`Settings`](crate::transport::Settings).
    pub trains: u8,
    /// As in [`Settings`](crate::transport::Settings).
    pub window: u16,
    /// As in [`Settings`](crate::transport::Settings).
    pub ack_delay: Nanoseconds,
    /// As in [`Settings`](crate::transport::Settings).
    pub first_round_trip: Nanoseconds,
}

/// A client's place on a card that is divided equally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Its number.
    pub client: u8,
    /// How many shares there are.
    pub clients: u8,
    /// The card's doorbell page and interrupt for its context 0.
    pub first_context: ContextId,
    /// How many contexts it has.
    pub contexts: u16,
}

/// A card's hardware. No method waits for more than a few microseconds.
pub trait Board: Services + 'static {
    /// One client's way to its doorbells and to host memory.
    type Dma: Dma;
    /// One client's memory.
    type Sram: Sram;

    /// Its doorbell pages, each with an interrupt.
    const CONTEXTS: u16;
    /// The most clients: at most [`MAX_CLIENTS`](ferrule_abi::mailbox::MAX_CLIENTS), and half of
    /// the contexts.
    const CLIENTS: u8;

    /// Whether it gives the datagrams that it sends their checksums.
    const SEALS: bool = false;

    /// The time.
    fn now(&self) -> Nanoseconds;

    /// Tables that fit in `share` with `peers` peers and records of up to `payload` bytes, if any do.
    fn sizes(&self, share: Share, peers: u32, payload: u32) -> Option<Sizes>;
    /// The whole of a share's memory. Every table that came from it before has been dropped.
    fn sram(&mut self, share: Share) -> Self::Sram;
    /// A bus whose context 0 is the share's first. Its reads of no bytes may go to `mapped`.
    fn dma(&mut self, share: Share, mapped: HostAddress) -> Self::Dma;
    /// Releases every read of a stopped client. Returns whether those have ended and its writes
    /// have landed; until then it is asked again.
    fn drain(&mut self, dma: &mut Self::Dma) -> bool;

    /// Its place on the network.
    fn network(&self) -> Network;
    /// Moves it there, or returns false.
    fn set_network(&mut self, network: Network) -> bool;
    /// The UDP port on which it receives for `client` from now on, if it can.
    fn listen(&mut self, client: u8) -> Option<u16>;
    /// Starts a pass. Returns false if `receive` would find nothing.
    #[inline(always)]
    fn begin_pass(&mut self, _now: Nanoseconds) -> bool {
        true
    }
    /// Waits for a doorbell or any other news, but only as long as a polling host takes to ring.
    #[inline(always)]
    fn await_host(&mut self) {}
    /// Calls `deliver` with a bounded number of datagrams, each with the client that it is for. One
    /// that it refuses, as only a client with peers in host memory does, must come again.
    fn receive(&mut self, deliver: impl FnMut(u8, &[u8]) -> bool);
    /// Exactly `bytes` of space for a datagram, or `None` while the port is busy. `to` is never the
    /// card itself, and `bytes` never above [`DATAGRAM_BYTES`](super::DATAGRAM_BYTES).
    fn room(&mut self, client: u8, to: Socket, bytes: usize) -> Option<&mut [u8]>;
    /// Sends the first `bytes` of the space that `room` just gave.
    fn send(&mut self, client: u8, to: Socket, bytes: usize);
}
