//! How lanes cross a network that loses, repeats, reorders and corrupts.
//!
//! A datagram is a [`Header`] and a run of [`Chunk`]s. Every header says all that its sender knows
//! of the opposite direction, so no single datagram's loss matters.

use crate::Peer;
use crate::wire::{LANES, MAX_HEADER, MAX_PAYLOAD, Sequence};

/// Opens every datagram: "FRU" and the version of this format.
pub const SIGNATURE: [u8; 4] = *b"FRU\x02";

/// Opens a datagram that travels in [`Fragment`]s instead. Those have checksums of their own, so its
/// own covers only its header.
pub const LONG_SIGNATURE: [u8; 4] = *b"FRL\x02";

/// Opens every [`Fragment`]: "FRF" and the version of its format.
pub const FRAGMENT_SIGNATURE: [u8; 4] = *b"FRF\x01";

/// Opens every [`Knock`]: "FRK" and the version of its format.
pub const KNOCK_SIGNATURE: [u8; 4] = *b"FRK\x01";

/// The most bytes that a datagram's fragments have between them, and the most fragments. Linux takes
/// as many in one call.
pub const LONGEST_BYTES: usize = 65_000;
/// See [`LONGEST_BYTES`].
pub const MOST_FRAGMENTS: usize = 64;

/// The longest frame of a *train*, which crosses a path as a row of [`Piece`]s. Three of its grains
/// fill a packet on Ethernet. No frame of the message lane is one.
pub const TRAIN_BYTES: usize = 14_592;
/// The longest payload of a record in a train. Two fill it.
pub const TRAIN_PAYLOAD: usize = TRAIN_BYTES / 2 - MAX_HEADER;
/// Set in [`Header::gaps`] by a sender that takes trains, whatever its contact says.
pub const TAKES_TRAINS: u8 = 128;

/// The lanes that a header has room for.
pub const LANE_SLOTS: usize = 4;
const _: () = assert!(LANES <= LANE_SLOTS);

/// The most frames by which a lane's sender may be ahead of its receiver.
pub const MAX_WINDOW: u16 = 1024;

/// The checksum covers a datagram from this offset to its end.
pub const CHECKED_FROM: usize = 8;

/// What every path must carry: a header, with the longest receipt for each lane.
pub const MIN_BYTES: usize =
    size_of::<Header>() + LANE_SLOTS * (size_of::<Chunk>() + MAX_WINDOW as usize / 8);

const OVERHEAD: usize = size_of::<Header>() + size_of::<Chunk>() + MAX_HEADER;

/// The longest datagram between two ends whose records carry up to `payload` bytes.
pub const fn bytes_for(payload: usize) -> usize {
    if OVERHEAD + payload > MIN_BYTES { OVERHEAD + payload } else { MIN_BYTES }
}

/// The longest payload of a record on a path that carries datagrams of `bytes`, if that is enough.
pub fn payload_for(bytes: usize) -> Option<usize> {
    (bytes >= MIN_BYTES).then(|| ((bytes - OVERHEAD) / 32 * 32).min(MAX_PAYLOAD))
}

/// Where a frame of `bytes` may be cut: at multiples of this, which make 32 parts at most.
pub const fn grain(bytes: usize) -> usize {
    bytes.div_ceil(8 * 32) * 8
}

/// Four 64-bit words, which a CPU adds at once.
pub type Row = [u8; 32];

/// For each column of `rows`, Fletcher's two sums of its words, and of their upper halves. Between
/// them no carry is lost, so they differ whenever up to two words of a column do.
#[inline(always)]
pub fn column_sums(rows: &[Row]) -> [[u64; 4]; 4] {
    let [mut words, mut all_words, mut halves, mut all_halves] = [[0_u64; 4]; 4];
    for row in rows {
        for (at, word) in row.as_chunks().0.iter().enumerate() {
            let word = u64::from_le_bytes(*word);
            words[at] = words[at].wrapping_add(word);
            all_words[at] = all_words[at].wrapping_add(words[at]);
            halves[at] = halves[at].wrapping_add(word >> 32);
            all_halves[at] = all_halves[at].wrapping_add(halves[at]);
        }
    }
    [words, all_words, halves, all_halves]
}

/// A fragment's checksum. It mixes the length, the words after the last whole row, and the
/// [`column_sums`], which `sum` forms. Bytes after the last whole word do not count.
#[inline]
pub fn fletcher(bytes: &[u8], sum: impl Fn(&[Row]) -> [[u64; 4]; 4]) -> u32 {
    let mix = |mixed: u64, word: u64| {
        let product = u128::from(mixed ^ word) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    let (rows, rest) = bytes.as_chunks();
    let rest = rest.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let sums = sum(rows).map(|sums| sums.into_iter().fold(1, mix));
    rest.chain(sums).fold(bytes.len() as u64, mix) as u32
}

const _: () = assert!(
    size_of::<Header>() + size_of::<Chunk>() + size_of::<Piece>() + grain(MAX_PAYLOAD + MAX_HEADER)
        <= MIN_BYTES
);

layout! {
    /// The part of an endpoint's address that does not depend on the network.
    pub struct Contact: 16 {
        /// A random secret. Datagrams without it are dropped.
        pub key: u64,
        /// Tells this endpoint from earlier ones in its place. Its datagrams, and its frames on
        /// each lane, are numbered from here.
        pub incarnation: u32,
        /// The longest payload of a record that it takes. A pair uses the smaller of theirs.
        pub payload: u32,
    }
}

flags! {
    /// What a datagram asks for or announces.
    pub struct DatagramFlags(u8): 1 {
        /// Answer without delay.
        const PROMPT = 1;
        /// The sender has closed, and all of its frames have been acknowledged.
        const LEFT = 2;
        /// The sender has closed, and frames of its may be missing.
        const CRASHED = 4;
        /// The sender knows that the receiver has closed.
        const FAREWELL = 8;
        /// The sender has dropped a frame for want of a buffer since its last datagram. One that
        /// takes trains says so only of a lane's next frame.
        const CROWDED = 16;
        /// This answers a datagram with [`Padding`](ChunkKind::Padding).
        const MEASURED = 32;
        /// The sender takes [`Fragment`]s, and records of [`MAX_PAYLOAD`] whatever its contact says.
        const REASSEMBLES = 64;
        /// The sender asks for an answer when it needs one, so an acknowledgement may wait long.
        /// Between two that take trains: another follows, for which an acknowledgement may wait.
        const PATIENT = 128;
    }
}

layout! {
    /// The start of a datagram.
    pub struct Header: 64 {
        /// [`SIGNATURE`].
        pub signature: [u8; 4],
        /// Ethernet's CRC-32 of all that follows it.
        pub checksum: u32,
        /// The receiver's key.
        pub key: u64,
        /// The sender's rank.
        pub source: Peer,
        /// The sender's incarnation.
        pub source_incarnation: u32,
        /// The receiver's incarnation.
        pub target_incarnation: u32,
        /// Counts the sender's datagrams to this receiver. One that is not new brings only its frames.
        pub serial: Sequence,
        /// The latest serial that the sender has seen from the receiver.
        pub echo: Sequence,
        /// Requests and announcements.
        pub flags: DatagramFlags,
        /// A bit for each lane on which the sender holds frames beyond a missing one, and
        /// [`TAKES_TRAINS`].
        pub gaps: u8,
        /// How long ago the echoed datagram arrived. The highest value means "too long to tell".
        pub echo_age_us: u16,
        /// For each lane, the first frame that the sender lacks.
        pub expected: [Sequence; LANE_SLOTS],
        /// For each lane, the frames from `expected` on that it has room for.
        pub window: [u16; LANE_SLOTS],
    }
}

layout! {
    /// Starts a packet that has a part of a long datagram. All parts but the last are of one size.
    pub struct Fragment: 32 {
        /// [`FRAGMENT_SIGNATURE`].
        pub signature: [u8; 4],
        /// The [`fletcher`] sum of all that follows it.
        pub checksum: u32,
        /// The receiver's key.
        pub key: u64,
        /// The datagram's serial.
        pub serial: Sequence,
        /// The sender's incarnation.
        pub source_incarnation: u32,
        /// The datagram's length.
        pub length: u16,
        /// Which part follows, from zero.
        pub index: u8,
        /// How many parts there are.
        pub count: u8,
        /// Zero.
        pub reserved: u32,
    }
}

layout! {
    /// Asks a card's NIC of no job whether it lives, or says so. It needs no introduction.
    pub struct Knock: 40 {
        /// [`KNOCK_SIGNATURE`].
        pub signature: [u8; 4],
        /// Ethernet's CRC-32 of all that follows it.
        pub checksum: u32,
        /// The receiver's key.
        pub key: u64,
        /// The sender's key.
        pub source_key: u64,
        /// The sender's incarnation.
        pub source_incarnation: u32,
        /// Where the sender listens.
        pub ip: [u8; 4],
        /// Its port there, or zero in an answer.
        pub port: u16,
        /// Zero.
        pub reserved: [u16; 3],
    }
}

codes! {
    /// What follows a chunk's header.
    pub enum ChunkKind {
        /// The lane's frame number `sequence`.
        Frame = 1,
        /// A bitmap, lowest bit first, of the frames from `sequence` on that have arrived.
        Receipt = 2,
        /// A [`Piece`], and then that part of the lane's frame number `sequence`.
        Piece = 3,
        /// Zeros, which try whether the path carries a datagram this long.
        Padding = 4,
    }
}

layout! {
    /// One part of a datagram.
    pub struct Chunk: 8 {
        /// A [`ChunkKind`].
        pub kind: u8,
        /// A [`Lane`](crate::wire::Lane).
        pub lane: u8,
        /// Bytes that follow: a multiple of 8, and not zero.
        pub length: u16,
        /// A frame's number.
        pub sequence: Sequence,
    }
}

layout! {
    /// Places a part of a frame. It starts at a [`grain`], and ends at one or with the frame.
    pub struct Piece: 8 {
        /// The whole frame's length.
        pub frame_bytes: u16,
        /// Where in it the part starts.
        pub offset: u16,
        /// Zero.
        pub reserved: u32,
    }
}
