//! How the card's SRAM and its tickets are spent.

use ferrule_abi::card::dma::TICKETS;
use ferrule_abi::wire::MAX_HEADER;
use ferrule_firmware::card::Sizes;
use ferrule_firmware::{CacheShape, CachedCapacities, Replacement};

/// The SRAM for all clients' tables.
pub const TABLE_BYTES: usize = 472 << 10;
/// Of that, what a client that has the card to itself spends on frames in each direction.
const FRAME_BYTES: u32 = 80 << 10;
/// One that shares the card has no room for jumbo frames.
const SHARED_PAYLOAD: u32 = 1344;

/// The most ranks on a card, and in a job.
pub const CLIENTS: u8 = 2;
const PEERS: u32 = 1024;

/// A client's tickets for table lines. Of the others, one is for flushing, one for a read that is
/// being renewed, one for a miss that is lingered for, and two for a peer's page.
pub fn table_reads(clients: u8) -> usize {
    6 / usize::from(clients)
}

pub fn for_client(clients: u8, peers: u32, payload: u32) -> Option<Sizes> {
    let shares = usize::from(clients);
    let reads = TICKETS as usize / shares - table_reads(clients) - 5;
    let cache = CacheShape {
        sets: 16 / shares,
        ways: 4,
        line_bytes: 64,
        replacement: Replacement::LeastRecentlyUsed,
    };
    let memory = CachedCapacities {
        cache,
        misses: reads / 2,
        transfers: reads - reads / 2,
        table_lines: if shares == 1 && payload <= SHARED_PAYLOAD { 512 } else { 128 },
    };
    let room = if shares == 1 { 32 } else { 8 };
    let payload = if shares == 1 { payload } else { payload.min(SHARED_PAYLOAD) };
    // One more is the transport's scratch.
    let buffers = FRAME_BYTES / (payload + MAX_HEADER as u32).next_multiple_of(64) - 1;
    (peers <= PEERS).then_some(Sizes {
        // A prime number of them makes strided peers collide least.
        residents: if peers <= room { peers } else { room - 1 },
        payload,
        memory,
        in_flight: if shares == 1 { 96 } else { 32 },
        burst: 48,
        buffers: buffers.min(if shares == 1 { 32 } else { 16 }) as u16,
        trains: if shares == 1 && peers <= room { 8 } else { 0 },
        window: 16,
        ack_delay: 200_000,
        first_round_trip: 2_000_000,
    })
}
