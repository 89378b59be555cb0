//! How the card's SRAM and its tickets are spent.

use ferrule_abi::card::dma::TICKETS;
use ferrule_firmware::card::Sizes;
use ferrule_firmware::{CacheShape, CachedCapacities, Replacement};

/// The SRAM for all clients' tables.
pub const TABLE_BYTES: usize = (93 << 10) + 384;

/// The most ranks on a card, and in a job that has the card to itself.
pub const CLIENTS: u8 = 2;
const PEERS: usize = 32;

/// A client's tickets for table lines. Of the others, one is for flushing and one for a read that
/// is being renewed.
pub fn table_reads(clients: u8) -> usize {
    6 / usize::from(clients)
}

pub fn for_client(clients: u8, peers: u32) -> Option<Sizes> {
    let shares = usize::from(clients);
    let reads = TICKETS as usize / shares - table_reads(clients) - 2;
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
        table_lines: if shares == 1 { 128 } else { 32 },
    };
    (peers as usize <= PEERS / shares / shares).then_some(Sizes {
        memory,
        in_flight: if shares == 1 { 96 } else { 32 },
        burst: 48,
        buffers: if shares == 1 { 10 } else { 4 },
        window: 16,
        ack_delay: 200_000,
        first_round_trip: 2_000_000,
    })
}
