//! What the firmware needs from the hardware around it.
//!
//! No method blocks. Whenever one says "not now", the platform polls the firmware again once the
//! answer may have changed.

use core::ops::DerefMut;

use ferrule_abi::datagram::{Row, column_sums};
use ferrule_abi::message::Pressure;
use ferrule_abi::wire::{LANES, Lane, Loan};
use ferrule_abi::{Arm, ContextId, Descriptor, HostAddress, Key, Peer, Presence, Region};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use crate::span::Span;

/// A time on the platform's clock, or a difference of two.
pub type Nanoseconds = u64;

/// Hands out the NIC's own memory. It is asked at start-up only.
pub trait Sram {
    /// A table of fixed length.
    type Table<T: 'static>: DerefMut<Target = [T]>;

    /// Whether it can be large enough for [long datagrams](crate::transport::Reassembly).
    const IS_AMPLE: bool = false;
    /// Whether it can have [buffers for trains](crate::transport::Settings::trains).
    const HAS_TRAINS: bool = false;

    /// A table of `length` default entries.
    fn table<T: Default + 'static>(&mut self, length: usize) -> Self::Table<T>;

    /// Ethernet's CRC-32. If `bytes` is not whole words, any answer will do.
    #[inline]
    fn checksum(bytes: &[u8]) -> u32 {
        crc32fast::hash(bytes)
    }

    /// [`column_sums`], on a CPU's widest registers.
    #[inline(never)]
    fn column_sums(rows: &[Row]) -> [[u64; 4]; 4] {
        column_sums(rows)
    }
}

/// A step of the firmware that takes time. Only a timed platform cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Starting one descriptor, or one more request of a long one.
    Descriptor,
    /// Serving one request.
    Request,
    /// One atomic element.
    Element,
    /// Matching one message, or posting one receive.
    Match,
    /// Retiring one request at its initiator.
    Retirement,
}

/// The registers that the host writes, and the way to wake it.
pub trait Bus {
    /// Descriptors that the host has written. They are readable once this says so.
    fn posted(&self, context: ContextId) -> u32;
    /// Completions that the host has finished reading.
    fn reaped(&self, context: ContextId) -> u32;
    /// The host's latest request for an interrupt.
    fn arm(&self, context: ContextId) -> Arm;
    /// Wakes the host, after every earlier write has become visible.
    fn interrupt(&mut self, context: ContextId);
    /// Says that the firmware has just done this.
    #[inline]
    fn spend(&mut self, _effort: Effort) {}
}

/// Host memory behind the CPU's own caches: every access finishes at once.
///
/// The firmware passes only addresses inside memory that the driver granted or registered.
pub trait Coherent: Bus {
    /// Reads memory that the NIC owns for now: a ring entry or a table.
    fn load<T: FromBytes>(&mut self, from: HostAddress) -> T;
    /// Lends `work` the `count` entries of a work queue from `first` on, which the NIC owns for now.
    /// Unless it does, each is read alone, and there are no runs.
    fn with_descriptors<R>(
        _first: HostAddress,
        _count: u32,
        _work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        None
    }
    /// Writes memory that the NIC owns for now.
    fn store<T: IntoBytes + Immutable>(&mut self, to: HostAddress, value: T);
    /// Writes an aligned word that the host polls, after every earlier write.
    fn publish(&mut self, to: HostAddress, word: u64);
    /// Reads registered memory, which others may be using.
    fn read(&mut self, from: HostAddress, into: &mut [u8]);
    /// Writes registered memory.
    fn write(&mut self, to: HostAddress, bytes: &[u8]);
    /// Copies between registered ranges, which may overlap.
    fn copy(&mut self, to: HostAddress, from: HostAddress, length: usize);
    /// Atomically adds to an aligned word, and returns its old value.
    fn add_word(&mut self, at: HostAddress, addend: u64) -> u64;
    /// The same with exclusive or, which a CPU does in one step when the old value goes unused.
    fn xor_word(&mut self, at: HostAddress, bits: u64) -> u64 {
        self.update_word(at, |old| old ^ bits)
    }
    /// Atomically replaces an aligned word with `change` of it, and returns its old value.
    fn update_word(&mut self, at: HostAddress, change: impl Fn(u64) -> u64) -> u64;
    /// The same for an element of 1, 2, 4, 8 or 16 bytes. One that is not aligned to its width is
    /// updated only by the NICs of its own host process.
    fn update(&mut self, at: HostAddress, width: usize, change: impl Fn(u128) -> u128) -> u128;
    /// Hints that the line at `at` will soon be written. Any address is harmless.
    fn prefetch(&mut self, at: HostAddress);
    /// The same for a line that will only be read, and so may stay in other caches.
    fn prefetch_for_reading(&mut self, _at: HostAddress) {}
    /// The operations that [`Visitor`](crate::Visitor)s have applied beside this NIC.
    fn visits(&self) -> u64 {
        0
    }
    /// The messages that have been [sent beside](crate::send_beside) it.
    fn sends_beside(&self) -> u64 {
        0
    }
    /// Makes an area of the NIC's own `bytes` long, and returns where it now is. It keeps its
    /// contents, gains zeros, and lasts as long as the platform. Address zero asks for a new one.
    fn grow(&mut self, _area: HostAddress, _bytes: u64) -> Option<HostAddress> {
        None
    }
}

/// The state of a DMA read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// The bytes have been copied out.
    Done,
    /// They are still on their way.
    Later,
    /// The host refused the read.
    Fault,
}

/// Host memory across a bus with PCIe's ordering.
///
/// Writes are posted, and land in order. A read sees every earlier write, may see later ones, and
/// may finish before earlier reads.
pub trait Dma: Bus {
    /// Names a read until it is released.
    type Ticket: Copy + 'static;

    /// The longest read, where the firmware has the choice: a multiple of 256, from 1,024 on.
    const LONGEST_READ: usize = 4096;

    /// Whether short reads take less time than a pass does, so that it pays to [`linger`](Self::linger).
    const LINGERS: bool = false;
    /// Whether the firmware can work on descriptors [where they arrive](Self::with_descriptors).
    const LENDS: bool = false;

    /// How many reads of table lines may hold a ticket at once. At least one. Where tickets are
    /// scarce, this, the capacities of [`Cached`](crate::Cached) and one more must not exceed them.
    #[inline]
    fn table_reads(&self) -> usize {
        usize::MAX
    }

    /// Whether an operation reads a byte of the memory that it is to write. That takes a round
    /// trip, and is the only way to hear of an IOMMU's refusal.
    #[inline]
    fn checks_writes(&self) -> bool {
        true
    }

    /// Starts a read, or returns `None` while the bus is busy. Being busy ends without help from
    /// the firmware. A read of no bytes touches no memory and only flushes the writes.
    fn request(&mut self, from: HostAddress, length: usize) -> Option<Self::Ticket>;
    /// Copies a read's bytes from `skip` on, if they have arrived. It may be asked again.
    fn collect(&mut self, ticket: Self::Ticket, skip: usize, into: &mut [u8]) -> Arrival;
    /// Waits until a read is over, but only for the few microseconds that a short one usually takes.
    #[inline(always)]
    fn linger(&mut self, _ticket: Self::Ticket) {}
    /// Whether that was long enough the last time.
    #[inline(always)]
    fn is_prompt(&self) -> bool {
        false
    }
    /// Lends `work` the `count` descriptors from byte `skip` on, of a read that is done and stays held.
    fn with_descriptors<R>(
        _ticket: Self::Ticket,
        _skip: usize,
        _count: u32,
        _work: impl FnOnce(&[Descriptor]) -> Option<R>,
    ) -> Option<R> {
        None
    }
    /// Ends a read, finished or not. It touches host memory no more.
    fn release(&mut self, ticket: Self::Ticket);
    /// Posts a write. An aligned word is never torn.
    fn write(&mut self, to: HostAddress, bytes: &[u8]);
    /// Posts the write of a word that the driver polls.
    #[inline]
    fn publish(&mut self, to: HostAddress, word: u64) {
        self.write(to, word.as_bytes());
    }
}

/// A set of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes(u8);

impl Lanes {
    /// Every lane.
    pub const ALL: Self = Self((1 << LANES) - 1);

    /// Those that are marked.
    #[inline(always)]
    pub fn of(marks: [bool; LANES]) -> Self {
        Self(marks.into_iter().rfold(0, |lanes, is_marked| lanes << 1 | u8::from(is_marked)))
    }

    /// The lane with this number, modulo their count.
    #[inline(always)]
    pub fn only(lane: usize) -> Self {
        Self(1 << (lane % LANES))
    }

    /// Whether `lane` is one of them.
    #[inline(always)]
    pub fn has(self, lane: Lane) -> bool {
        self.0 >> lane as u8 & 1 != 0
    }
}

/// Reliable, ordered lanes of frames to and from every peer, this NIC included.
pub trait Links {
    /// The sending half.
    type Outbound: Outbound;

    /// The sending half.
    fn outbound(&mut self) -> &mut Self::Outbound;
    /// The next peer that may have frames waiting, and on which lanes. A pass starts with `place` at
    /// zero, and asks until there is none.
    fn next_sender(&mut self, place: &mut u32) -> Option<(Peer, Lanes)>;
    /// The oldest frame on a lane. It stays the oldest until it is released.
    fn receive(&mut self, peer: Peer, lane: Lane) -> Option<(&[u8], &mut Self::Outbound)>;
    /// The frame that is `places` behind that one, if it has come. It only serves to look ahead.
    #[inline]
    fn later_frame(&self, _peer: Peer, _lane: Lane, _places: usize) -> Option<&[u8]> {
        None
    }
    /// Frees the frame that `receive` last returned for this lane.
    fn release(&mut self, peer: Peer, lane: Lane);
    /// A peer that is gone, once every frame that it got out has been released, but for those on
    /// the message lane: they can still be received afterwards. Each peer is named once.
    fn departure(&mut self) -> Option<(Peer, Presence)>;
    /// The directions in which held messages have all the buffers, so that every port's must wait.
    #[inline]
    fn clogs(&self) -> Pressure {
        Pressure::empty()
    }
}

/// The sending half of [`Links`].
///
/// What is sent to a peer that is gone is discarded, so such a lane never stays full.
pub trait Outbound {
    /// Whether it or its peers ever [lend](Self::lend).
    const READS_PEERS: bool = false;
    /// Whether [`max_payload`](Self::max_payload) may change between two passes.
    const IS_ADAPTIVE: bool = false;
    /// Whether a lane's payload can be longer, in buffers so few that silent peers may hold all.
    const HAS_TRAINS: bool = false;
    /// Whether it or its peers ever [stream](Self::write_stream). Only on a [`Coherent`] platform.
    const STREAMS: bool = false;

    /// The longest payload of a record for this peer: a multiple of 32, from 32 to
    /// [`MAX_PAYLOAD`](ferrule_abi::wire::MAX_PAYLOAD). A frame holds that and
    /// [`MAX_HEADER`](ferrule_abi::wire::MAX_HEADER) more.
    fn max_payload(&self, peer: Peer) -> usize;
    /// The same on one lane, where it may be more.
    #[inline(always)]
    fn lane_payload(&self, peer: Peer, _lane: Lane) -> usize {
        self.max_payload(peer)
    }
    /// Says whether a record as long as that is soon to follow. Returns whether a frame waits for it
    /// then, which it does for this pass only.
    #[inline(always)]
    fn expect_more(&mut self, _peer: Peer, _is_coming: bool) -> bool {
        false
    }
    /// The most that it can have been at either end. There is room for records as long.
    #[inline(always)]
    fn payload_limit(&self, peer: Peer) -> usize {
        self.max_payload(peer)
    }
    /// The most bytes of records that are worth asking [`room`](Self::room) for at once, so that
    /// frames fill up. At least 32.
    #[inline]
    fn best_room(&self, peer: Peer, _lane: Lane) -> usize {
        self.max_payload(peer)
    }
    /// Exactly `bytes` of space for the lane's next record, or `None` while the lane is full.
    fn room(&mut self, peer: Peer, lane: Lane, bytes: usize) -> Option<&mut [u8]>;
    /// The same for a request. One that `is_answered` has at most [`max_payload`](Self::max_payload),
    /// and stays out of trains: it would hold the target's buffer for as long as this NIC is silent.
    #[inline(always)]
    fn request_room(&mut self, peer: Peer, bytes: usize, _is_answered: bool) -> Option<&mut [u8]> {
        self.room(peer, Lane::Request, bytes)
    }
    /// Keeps the first `bytes`, a multiple of 8, of the space that `room` just gave.
    fn commit(&mut self, peer: Peer, lane: Lane, bytes: usize);
    /// Sends every committed record.
    fn transmit(&mut self);
    /// Whether `room` may be asked for `peer`, a number that nobody may have had yet.
    #[inline]
    fn has_lanes(&self, _peer: Peer) -> bool {
        true
    }
    /// Says that the host waits for a message from `peer`, which may be any number. Its death must
    /// then be noticed, though no frame has passed between the two.
    #[inline]
    fn expect(&mut self, _peer: Peer) {}
    /// Whether the message lane is full, and may stay so though the peer has advised nothing.
    #[inline]
    fn is_stalled(&self, _peer: Peer) -> bool {
        false
    }
    /// Ends the sending [beside the NIC](crate::Nic::may_lend_lane) to `peer`.
    #[inline(always)]
    fn close_lane(&mut self, _peer: Peer) {}

    /// Whether a payload of this many bytes is likely to go by stream.
    #[inline(always)]
    fn streams(&self, _peer: Peer, _bytes: u64) -> bool {
        false
    }
    /// Copies the start of `from` to the lane's stream, which is an ordered way for payload beside
    /// its frames. Returns how much that was, or `None` if the payload must go in frames. Unless it
    /// was nothing, the lane has room for a header and a word, and its next record must say so.
    fn write_stream(&mut self, _peer: Peer, _lane: Lane, _from: Span) -> Option<u64> {
        None
    }
    /// Takes the next `bytes` of a lane's stream, of which the first fill `to`. Returns whether all
    /// have come; until then it is asked again, with wherever `to` is by then. If they never will,
    /// the platform drops the lane's frames, and the peer departs.
    fn read_stream(&mut self, _peer: Peer, _lane: Lane, _to: Span, _bytes: u64) -> bool {
        false
    }

    /// The peer's region with this key, if this NIC can reach its memory at the returned base. It
    /// stays usable until the next `transmit`.
    #[inline]
    fn shared_region(&mut self, _peer: Peer, _key: Key) -> Option<&Region> {
        None
    }
    /// Whether the peer can read host memory itself.
    #[inline(always)]
    fn lends(&self, _peer: Peer) -> bool {
        false
    }
    /// Lends memory at `address`, until `context` or the region with `key` is recalled.
    fn lend(&mut self, _context: ContextId, _key: Key, address: HostAddress) -> Loan {
        Loan { address, ticket: 0 }
    }
    /// Ends the loans from a region, before the host gets its memory back.
    fn recall_region(&mut self, _key: Key) {}
    /// The same for the loans of a context.
    fn recall_context(&mut self, _context: ContextId) {}
    /// Copies from the start of a peer's loan, which is whatever the peer said, to memory of ours.
    /// Returns whether all was copied before any recall.
    fn read_loan(&mut self, _peer: Peer, _loan: Loan, _to: Span) -> bool {
        false
    }
    /// Whether reading a lent message beats having it pushed, while this NIC `is_sending` or not.
    fn is_worth_reading(&self, _peer: Peer, _is_sending: bool) -> bool {
        false
    }
    /// Lets peers on this host find a region, whose memory has the device's handle `share`.
    fn export(&mut self, _region: &Region, _share: u64) {}
    /// Undoes `export`, if there was one. Returns whether no peer can still be using the region;
    /// until then it is asked again.
    fn withdraw(&mut self, _key: Key) -> bool {
        true
    }
}
