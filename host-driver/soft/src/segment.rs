//! A software NIC's shared memory: its header, the directory of its shared windows, the rings
//! that it receives on, and after those the windows themselves.
//!
//! It is a file with no name, which the kernel frees with its last user. Peers open it through
//! `/proc`, which lets only the same user in. Each maps the header and the directory, and of the
//! rings only its own.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64, Ordering};

use ferrule_abi::wire::{self, LANES, Lane};
use ferrule_abi::{Counters, MAX_REGIONS, Peer, Presence};
use ferrule_device::process::Kept;
use ferrule_device::{Pages, racy};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode};
use rustix::process::{Resource, getrlimit};

use super::MAX_RANKS;
use super::obstacle::Obstacle;
use super::ring::{self, Words};

/// Contexts of a software NIC.
pub const CONTEXTS: usize = 256;

/// How the link to a segment's descriptor starts.
pub const LINK_PREFIX: &str = "/memfd:ferrule-nic-";
/// A segment's file is named for this many of its token's lowest bits.
pub const NAMED_TOKEN_BITS: u32 = 22;

/// "FRUL", then the versions of this layout and of the wire protocol.
const SIGNATURE: u64 = u32::from_le_bytes(*b"FRUL") as u64 | 3 << 32 | (wire::VERSION as u64) << 48;

pub const COUNTER_WORDS: usize = size_of::<Counters>() / 8;

/// Keeps a value off its neighbours' cache lines, and off those that are prefetched with them.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C)]
pub struct Header {
    signature: AtomicU64,
    /// Tells this NIC from a later one with the same process and descriptor numbers.
    pub token: AtomicU64,
    pub rank: AtomicU32,
    pub ranks: AtomicU32,
    /// Its owner, and the owner's descriptor for it.
    pub process: AtomicI32,
    pub fd: AtomicI32,
    /// Not zero while the NIC wants a byte on its pipe after anything is sent to it.
    pub asleep: AtomicU32,
    /// Changes after `presences` or `berths` do, or a sender has set a bit of `polled`.
    pub news: AtomicU32,
    /// How many of its [engines for visits](super::visitors) the NIC has used.
    pub visitors: AtomicU32,
    /// Odd while the NIC may be working on a peer's window.
    pub visiting: Apart<AtomicU64>,
    pub presences: [AtomicU8; MAX_RANKS as usize],
    /// The owner's descriptor for its pipe.
    pub pipe_fd: AtomicI32,
    /// How many senders it has rings for.
    pub places: AtomicU32,
    /// For a NIC of no job: how far it has come in closing, and whom each sender's rings are for.
    pub closed: AtomicU32,
    pub berths: [AtomicU64; MAX_RANKS as usize],
    pub verdicts: [AtomicU8; MAX_RANKS as usize],
    /// Tells the pipe from whatever has its descriptor later.
    pub pipe_inode: AtomicU64,
    /// A bit for each ring: [whether the NIC polls it](super::busy), or soon will.
    pub polled: Apart<[AtomicU64; Self::RING_WORDS]>,
    /// For [loans](super::loans): its polls, whether it can read each sender's memory, and its
    /// contexts' recalls.
    pub pulse: Apart<AtomicU32>,
    pub can_read: [AtomicU8; MAX_RANKS as usize],
    pub context_recalls: [AtomicU32; CONTEXTS],
    /// A recent copy, for `ferrule stats`. It is last, so that a new counter moves nothing.
    pub counters: [AtomicU64; COUNTER_WORDS],
}

impl Header {
    pub const RING_WORDS: usize = MAX_RANKS as usize * LANES / 64;

    /// Whether the neighbour at `place` has neither left nor crashed.
    #[inline(always)]
    pub fn is_present(&self, place: usize) -> bool {
        let is_present = |it: &AtomicU8| it.load(Ordering::Acquire) == Presence::Present as u8;
        self.presences.get(place).is_some_and(is_present)
    }
}

/// A slot of the region table. A shared window's fields hold while `key` does.
#[repr(C)]
pub struct Listing {
    pub key: AtomicU64,
    pub file_offset: AtomicU64,
    pub length: AtomicU64,
    pub access: AtomicU32,
    /// Counts the [recalls](super::loans) of any region in the slot.
    pub recalls: AtomicU32,
}

/// The most engines for visits. Each has a word like `visiting`, and those end at the directory.
pub const VISITORS: usize = 128;
const VISITOR_WORDS: usize = DIRECTORY - VISITORS * size_of::<Apart<AtomicU64>>();
const DIRECTORY: usize = 64 << 10;
const RINGS: usize = DIRECTORY + MAX_REGIONS as usize * size_of::<Listing>();
/// A ring's `released` word has these bytes to itself, before the frames.
const RING_PREFIX: usize = 128;
const RING_STRIDE: usize = RING_PREFIX + RingMemory::BYTES + RingMemory::MAX_FRAME;
/// The rings of one sender, which are mapped by themselves with pages of any size.
const PLACE_BYTES: usize = (LANES * RING_STRIDE).next_multiple_of(64 << 10);

pub struct Segment {
    /// None if the process can have no such file, and so shares no memory, or has closed it.
    file: Option<Kept>,
    pages: Pages,
    places: u32,
}

/// Passing this would raise a signal.
pub fn longest_file() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Where the rings of a sender start.
fn place_offset(place: u32) -> u64 {
    (RINGS + place as usize * PLACE_BYTES) as u64
}

fn file_name(token: u64) -> String {
    format!("ferrule-nic-{:x}", token % (1 << NAMED_TOKEN_BITS))
}

fn create_file(token: u64, bytes: u64) -> Option<Kept> {
    if bytes > longest_file() {
        return None;
    }
    let file = Kept::open(|| fs::memfd_create(file_name(token), MemfdFlags::CLOEXEC)).ok()?;
    fs::fchmod(&file, Mode::RUSR | Mode::WUSR).and_then(|()| fs::ftruncate(&file, bytes)).ok()?;
    Some(file)
}

impl Segment {
    /// What the link to the descriptor of the segment with `token` reads.
    pub fn link(token: u64) -> String {
        format!("/memfd:{} (deleted)", file_name(token))
    }

    /// The most senders that a new segment can have rings for.
    pub fn most_places() -> u32 {
        let places = longest_file().saturating_sub(RINGS as u64) / PLACE_BYTES as u64;
        places.min(MAX_RANKS.into()) as u32
    }

    /// The bytes before the windows.
    pub fn control_bytes(&self) -> u64 {
        place_offset(self.places)
    }

    pub fn create(rank: Peer, ranks: u32, token: u64) -> io::Result<Self> {
        let places = ranks.min(MAX_RANKS);
        let segment = match create_file(token, place_offset(places)) {
            Some(file) => Self::map(file, places)?,
            None => Self::private(places)?,
        };
        let header = segment.header();
        header.token.store(token, Ordering::Relaxed);
        header.rank.store(rank, Ordering::Relaxed);
        header.ranks.store(ranks, Ordering::Relaxed);
        header.places.store(places, Ordering::Relaxed);
        header.process.store(rustix::process::getpid().as_raw_pid(), Ordering::Relaxed);
        header.fd.store(segment.file().map_or(-1, |file| file.as_raw_fd()), Ordering::Relaxed);
        header.signature.store(SIGNATURE, Ordering::Release);
        Ok(segment)
    }

    /// One that no other NIC can attach to.
    pub fn private(places: u32) -> io::Result<Self> {
        Ok(Self { file: None, pages: Pages::private(RINGS)?, places })
    }

    /// Maps another NIC's segment.
    pub fn attach(file: Kept) -> Result<Self, Obstacle> {
        let bytes = fs::fstat(&file)?.st_size as u64;
        let segment = Self::map(file, 0)?;
        let header = segment.header();
        if bytes < RINGS as u64 || header.signature.load(Ordering::Acquire) != SIGNATURE {
            return Err(Obstacle::OTHER_VERSION);
        }
        let places = header.places.load(Ordering::Relaxed).min(MAX_RANKS);
        if bytes < place_offset(places) {
            return Err(Obstacle::OTHER_VERSION);
        }
        Ok(Self { places, ..segment })
    }

    fn map(file: Kept, places: u32) -> io::Result<Self> {
        let pages = Pages::shared(file.as_fd(), 0, RINGS)?;
        Ok(Self { file: Some(file), pages, places })
    }

    /// Spares a descriptor, once nothing more of it will be mapped.
    pub fn close_file(&mut self) {
        self.file = None;
    }

    /// Zeroes a range and frees its memory. Returns false if the kernel will not.
    pub fn clear(&self, offset: u64, bytes: u64) -> bool {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.file().is_some_and(|file| fs::fallocate(file, hole, offset, bytes).is_ok())
    }

    /// The same for the rings from `sender`.
    pub fn clear_rings(&self, sender: Peer) -> bool {
        self.clear(place_offset(sender), PLACE_BYTES as u64)
    }

    pub fn berths(&self) -> &[AtomicU64] {
        &self.header().berths[..self.places as usize]
    }

    pub fn file(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(AsFd::as_fd)
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        const { assert!(size_of::<Header>() <= VISITOR_WORDS) };
        // SAFETY: the mapping is page-aligned and longer than a header, which is all atomics.
        unsafe { &*self.pages.start().cast() }
    }

    #[inline(always)]
    pub fn visitor(&self, number: usize) -> &AtomicU64 {
        let offset = VISITOR_WORDS + number % VISITORS * size_of::<Apart<AtomicU64>>();
        // SAFETY: it is an aligned word between the header and the directory.
        unsafe { racy::word(self.pages.start().add(offset)) }
    }

    /// The words of all that may be visiting for its NIC.
    pub fn visiting(&self) -> impl Iterator<Item = &AtomicU64> {
        let visitors = (self.header().visitors.load(Ordering::SeqCst) as usize).min(VISITORS);
        [&self.header().visiting.0].into_iter().chain((0..visitors).map(|it| self.visitor(it)))
    }

    #[inline(always)]
    pub fn listing(&self, slot: u16) -> &Listing {
        // SAFETY: the directory has an aligned listing for every `u16`, and those are all atomics.
        unsafe { &*self.pages.start().add(DIRECTORY).cast::<Listing>().add(slot.into()) }
    }

    /// Maps the rings from `sender` to this segment's NIC. With no file, each call gives new ones.
    pub fn rings(&self, sender: Peer) -> io::Result<Rings> {
        if sender >= self.places {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let shared = |file| Pages::shared(file, place_offset(sender), PLACE_BYTES);
        Ok(Rings(self.file().map_or_else(|| Pages::private(PLACE_BYTES), shared)?.into()))
    }
}

/// The rings from one NIC to another.
#[derive(Clone)]
pub struct Rings(Arc<Pages>);

impl Rings {
    pub fn lane(&self, lane: Lane) -> RingMemory {
        let start = self.0.start().wrapping_add(lane as usize * RING_STRIDE + RING_PREFIX);
        RingMemory { start, _pages: Arc::clone(&self.0) }
    }
}

/// One ring's memory.
#[derive(Clone)]
pub struct RingMemory {
    start: *mut u8,
    _pages: Arc<Pages>,
}

// SAFETY: the memory is shared by design, and the ring's protocol orders its use.
unsafe impl Send for RingMemory {}

impl RingMemory {
    /// # Safety
    /// The ring's protocol has given the caller `range`, and it keeps it while the slice lives.
    #[inline(always)]
    pub unsafe fn bytes(&self, range: Range<usize>) -> *mut [u8] {
        // SAFETY: the protocol hands out ranges inside the ring only.
        std::ptr::slice_from_raw_parts_mut(
            unsafe { self.start.add(range.start) },
            range.end - range.start,
        )
    }

    /// Visits the lines that a frame's `records` have after their first, up to `bytes` of them.
    /// Fetched one by one, each would cost a trip to the other core.
    #[inline(always)]
    pub fn visit_later_lines(&self, records: Range<usize>, bytes: usize, visit: fn(*const u8)) {
        if records.end - records.start > ring::LINE - ring::HEADER {
            let first = records.start.next_multiple_of(ring::LINE);
            let lines = (first..records.end.min(first + bytes)).step_by(ring::LINE);
            lines.for_each(|at| visit(self.start.wrapping_add(at)));
        }
    }

    #[inline(always)]
    fn header(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: masking keeps the word aligned and inside the ring.
        unsafe { racy::word(self.start.add(offset & (Self::BYTES - ring::LINE))) }
    }

    #[inline(always)]
    fn released(&self) -> &AtomicU64 {
        // SAFETY: the aligned prefix belongs to this ring.
        unsafe { racy::word(self.start.sub(RING_PREFIX)) }
    }
}

impl Words for RingMemory {
    const BYTES: usize = 128 << 10;
    const MAX_FRAME: usize = wire::MAX_PAYLOAD + 2 * ring::LINE;

    #[inline(always)]
    fn load_header(&self, offset: usize, order: Ordering) -> u64 {
        self.header(offset).load(order)
    }

    #[inline(always)]
    fn store_header(&self, offset: usize, word: u64, order: Ordering) {
        self.header(offset).store(word, order);
    }

    #[inline(always)]
    fn load_released(&self, order: Ordering) -> u64 {
        self.released().load(order)
    }

    #[inline(always)]
    fn store_released(&self, position: u64, order: Ordering) {
        self.released().store(position, order);
    }
}
const _: () = assert!(ring::HEADER + wire::MAX_HEADER + wire::MAX_PAYLOAD <= RingMemory::MAX_FRAME);

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::berths::Ticket;
    use crate::golden;
    use crate::neighbour::Neighbour;

    fn file_bytes<const N: usize>(segment: &Segment, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        assert_eq!(rustix::io::pread(segment.file().unwrap(), &mut bytes, offset), Ok(N));
        bytes
    }

    #[test]
    fn a_header_and_what_leads_to_it_are_the_golden_ones() {
        let segment = Segment::create(1, 2, 0x155).unwrap();
        let header = segment.header();
        for (field, value) in [(&header.process, 1234), (&header.fd, 9)] {
            field.store(value, Ordering::Relaxed);
        }
        assert_eq!(file_bytes::<32>(&segment, 0)[..], golden::bytes("segment"));
        assert_eq!(Ticket::of(&segment), golden::read("ticket"));
        assert_eq!(Neighbour::address_in(&segment), golden::read("neighbour"));
    }

    #[test]
    #[rustfmt::skip]
    fn the_rest_of_a_segment_stays_where_it_is() {
        assert_eq!(
            [
                offset_of!(Header, asleep), offset_of!(Header, news), offset_of!(Header, visiting),
                offset_of!(Header, presences), offset_of!(Header, pipe_fd),
                offset_of!(Header, places), offset_of!(Header, closed),
                offset_of!(Header, berths), offset_of!(Header, verdicts),
                offset_of!(Header, pipe_inode), offset_of!(Header, polled),
                offset_of!(Header, pulse), offset_of!(Header, can_read),
                offset_of!(Header, context_recalls),
                offset_of!(Header, counters),
            ],
            [32, 36, 128, 256, 512, 516, 520, 528, 2576, 2832, 2944, 3072, 3200, 3456, 4480]
        );
        let segment = Segment::create(1, 2, 0).unwrap();
        let Listing { key, file_offset, length, access, recalls } = segment.listing(1);
        (1..).zip([key, file_offset, length]).for_each(|(n, it)| it.store(n, Ordering::Relaxed));
        (4..).zip([access, recalls]).for_each(|(n, it)| it.store(n, Ordering::Relaxed));
        let word = |offset| u64::from_le_bytes(file_bytes(&segment, offset));
        assert_eq!([0x1_0020, 0x1_0028, 0x1_0030, 0x1_0038].map(word), [1, 2, 3, 5 << 32 | 4]);
        segment.header().visitors.store(2, Ordering::Relaxed);
        segment.visiting().last().unwrap().store(7, Ordering::Relaxed);
        assert_eq!([40, 0xc080].map(word), [2, 7]);

        let memory = segment.rings(1).unwrap().lane(Lane::Request);
        let mut producer = ring::Producer::default();
        for bytes in [64, 8] {
            producer.open(&memory, bytes);
            producer.commit(bytes);
        }
        producer.publish(&memory);
        memory.store_released(5, Ordering::Relaxed);
        let start = 0x21_0000 + 0xa_0000 + 0x2_4100;
        assert_eq!([start, start + 128, start + 256].map(word), [5, 72, 2 << 32 | 16]);
    }
}
