//! What can happen at a rank, and what it carries.

use ferrule_abi::wire::Lane;
use ferrule_abi::{ContextId, Peer, Presence};

use super::time::Picoseconds;

pub enum Event {
    /// The firmware makes a pass.
    Poll,
    /// Something that the firmware was refused may be there now.
    Wake,
    Pcie(PcieEvent),
    /// The host's handler runs.
    Interrupt(ContextId),
    /// A frame reaches the port, where it may have to queue behind other senders' frames.
    Frame(Box<Frame>),
    /// This peer has released a frame.
    Credit(Peer, Lane),
    /// Word that the NIC has stopped reaches every other port.
    Departure(Presence),
    /// A datagram for this rank reaches the switch.
    Route(Box<Datagram>),
    /// It reaches the queue of the rank's port.
    Arrival(Box<Datagram>),
    /// A timer of the transport may be due.
    Timer,
}

/// An event at one rank.
pub struct Appointment {
    pub time: Picoseconds,
    pub rank: Peer,
    pub event: Event,
}

#[derive(Clone, Copy)]
pub enum PcieEvent {
    /// A posted write reaches host memory.
    Land,
    /// A read reaches host memory.
    Sample(Ticket),
    /// Its bytes are back.
    Arrive(Ticket),
    /// The host's stores reach the doorbells.
    Ring,
}

/// Names a read of the bus.
#[derive(Clone, Copy)]
pub struct Ticket(pub u32);

pub struct Frame {
    pub sender: Peer,
    pub lane: Lane,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct Datagram {
    pub sender: Peer,
    pub bytes: Vec<u8>,
}

impl Datagram {
    /// One that no rank has sent.
    pub fn foreign(bytes: &[u8]) -> Self {
        Self { sender: Peer::MAX, bytes: bytes.into() }
    }
}
