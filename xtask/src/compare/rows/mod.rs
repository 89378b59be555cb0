//! What is compared, and the target for each.

mod mpi;
mod pingpong;
mod threads;

use super::peers::Peer;
use super::ucx::Ucx;

pub fn all() -> impl Iterator<Item = &'static Row> {
    [ROWS, mpi::ROWS, pingpong::ROWS, threads::ROWS].into_iter().flatten()
}

pub struct Row {
    pub name: &'static str,
    /// The arguments of `ferrule bench`.
    pub bench: &'static str,
    /// The path that the benchmark must report having taken.
    pub path: &'static str,
    /// The key of Ferrule's figure in the benchmark's JSON.
    pub key: &'static str,
    /// The longest IP packet that Ferrule may send.
    pub mtu: u32,
    pub peer: Peer,
    /// For Ferrule's figure divided by the peer's.
    pub target: Target,
}

impl Row {
    pub fn is_modelled(&self) -> bool {
        self.bench.contains("--device model")
    }

    /// Memory use and modelled time are the same in every run.
    pub fn drifts(&self) -> bool {
        !self.is_modelled() && !matches!(self.peer, Peer::BudgetMib(_) | Peer::BudgetBytes(_))
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// At most these.
    ByPlacement {
        near: f64,
        far: f64,
    },
}

pub const ETHERNET_MTU: u32 = 1500;

const MESSAGES: &str = "messages";
const SHARED: &str = "shared window";
const HEAP: &str = "heap window";

const fn row(
    name: &'static str,
    bench: &'static str,
    path: &'static str,
    peer: Peer,
    target: Target,
) -> Row {
    Row { name, bench, path, key: "value", mtu: ETHERNET_MTU, peer, target }
}

const fn over_tcp(
    operation: &'static str,
    test: &'static str,
    bytes: u64,
    iterations: u64,
) -> Peer {
    Peer::BestOverTcp { run: Ucx { test, bytes, iterations }, operation }
}

const HPCC: Peer = Peer::RandomAccess { table_log2: 22, over_tcp: false };
const TCP_HPCC: Peer = Peer::RandomAccess { table_log2: 20, over_tcp: true };
const TCP_ADD: Peer = over_tcp("add", "ucp_add", 8, 100_000);
const TCP_PUT: Peer = over_tcp("put", "ucp_put_bw", 8, 100_000);
const TCP_BIG_PUT: Peer = over_tcp("put", "ucp_put_bw", 1 << 20, 2000);
const TCP_FETCH_ADD: Peer = over_tcp("fetch", "ucp_fadd -O 1", 8, 50_000);
const TCP_MESSAGES: Peer = over_tcp("stream", "tag_bw", 8, 300_000);
const TCP_BIG_MESSAGES: Peer = over_tcp("stream", "tag_bw", 1 << 20, 2000);
const TCP_PING_PONG: Peer = over_tcp("pingpong", "tag_lat", 8, 50_000);
const TCP_FLAG: Peer = over_tcp("flag", "", 8, 0);
const ADD: Peer = Peer::UcxRate(Ucx { test: "ucp_add", bytes: 8, iterations: 20_000_000 });
const PUT: Peer = Peer::UcxRate(Ucx { test: "ucp_put_bw", bytes: 8, iterations: 30_000_000 });
const BIG_PUT: Peer =
    Peer::UcxBandwidth(Ucx { test: "ucp_put_bw", bytes: 1 << 20, iterations: 10_000 });
const FETCH_ADD: Peer =
    Peer::UcxTime { run: Ucx { test: "ucp_fadd -O 1", bytes: 8, iterations: 20_000_000 }, legs: 1 };
const TAGGED_ROUND_TRIP: Peer =
    Peer::UcxTime { run: Ucx { test: "tag_lat", bytes: 8, iterations: 1_000_000 }, legs: 2 };

const TAG_LAT: Peer =
    Peer::UcxTime { run: Ucx { test: "tag_lat", bytes: 8, iterations: 1_000_000 }, legs: 1 };
const TAG_RATE: Peer = Peer::UcxRate(Ucx { test: "tag_bw", bytes: 8, iterations: 6_000_000 });
const BIG_TAG: Peer = Peer::UcxBandwidth(Ucx { test: "tag_bw", bytes: 1 << 20, iterations: 5000 });
const EMPTY_LIST: Peer = Peer::OwnTime("latency --seconds 0.5");
const MODELLED_FLAG: Peer = Peer::OwnTime("notify --flag --device model --seconds 0.001");
// A quarter of the length, so that a list that is searched would give a ratio of 4.
const FEWER_POSTED: Peer = Peer::OwnTime("matching --entries 250000");
const FEWER_UNEXPECTED: Peer = Peer::OwnTime("matching --entries 250000 --unexpected");

const fn entry_memory(name: &'static str, bench: &'static str) -> Row {
    let row = row(name, bench, MESSAGES, Peer::BudgetBytes(256.0), Target::AtMost(1.0));
    Row { key: "bytes_per_entry", ..row }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = {
    use Target::{AtLeast, AtMost, ByPlacement};
    &[
        row("gups",                "gups --table-log2 22",         SHARED, HPCC,              AtLeast(8.0)),
        row("gups-heap",           "gups --table-log2 22 --heap",  HEAP,   HPCC,              AtLeast(8.0)),
        row("atomic-rate",         "atomic-rate",                  SHARED, ADD,               AtLeast(1.0)),
        row("atomic-rate-heap",    "atomic-rate --heap",           HEAP,   ADD,               AtLeast(1.0)),
        row("put-rate",            "put-rate",                     SHARED, PUT,               AtLeast(1.0)),
        row("put-bandwidth",       "put-bandwidth --size 1048576", SHARED, BIG_PUT,           AtLeast(0.9)),
        row("atomic-latency",      "atomic-latency",               SHARED, FETCH_ADD,         AtMost(2.0)),
        row("atomic-latency-heap", "atomic-latency --heap",        HEAP,   TAGGED_ROUND_TRIP, AtMost(1.0)),
        Row {
            key: "peak_mib_beside_table",
            ..row("gups-memory",   "gups --table-log2 28",         SHARED, Peer::BudgetMib(32.0), AtMost(1.0))
        },
        row("latency",             "latency --seconds 0.5",                             MESSAGES, TAG_LAT,    ByPlacement { near: 1.0, far: 0.7 }),
        row("message-rate",        "message-rate --seconds 0.5",                        MESSAGES, TAG_RATE,   AtLeast(4.0)),
        row("bandwidth",           "bandwidth --size 1048576 --seconds 0.5",            MESSAGES, BIG_TAG,    AtLeast(1.0)),
        row("latency-posted",      "latency --posted 10000 --seconds 0.5",              MESSAGES, EMPTY_LIST, AtMost(1.3)),
        row("latency-posted-any",  "latency --posted 10000 --any-source --seconds 0.5", MESSAGES, EMPTY_LIST, AtMost(1.3)),
        row("latency-posted-mpi",  "latency --posted 10000 --seconds 0.5",              MESSAGES, Peer::OpenMpiTime("latency 10000"), AtMost(0.01)),
        row("latency-posted-any-mpi", "latency --posted 10000 --any-source --seconds 0.5", MESSAGES, Peer::OpenMpiTime("latency 10000 any"), AtMost(0.01)),
        row("million-posted",      "matching --entries 1000000",                        MESSAGES, FEWER_POSTED,     AtMost(2.0)),
        row("million-unexpected",  "matching --entries 1000000 --unexpected",           MESSAGES, FEWER_UNEXPECTED, AtMost(2.0)),
        entry_memory("posted-memory",     "matching --entries 1000000"),
        entry_memory("unexpected-memory", "matching --entries 1000000 --unexpected"),
        row("notify",              "notify --seconds 0.5",                  HEAP, Peer::OpenMpiTime("flag"), AtMost(0.8)),
        row("notify-model",        "notify --device model --seconds 0.001", HEAP, MODELLED_FLAG,             AtMost(0.5)),
        row("udp-gups",           "gups --table-log2 20 --link udp", HEAP, TCP_HPCC,      AtLeast(30.0)),
        row("udp-atomic-rate",    "atomic-rate --link udp",          HEAP, TCP_ADD,       AtLeast(5.0)),
        row("udp-put-rate",       "put-rate --link udp",             HEAP, TCP_PUT,       AtLeast(5.0)),
        row("udp-atomic-latency", "atomic-latency --link udp",       HEAP, TCP_FETCH_ADD, AtMost(0.8)),
        row("udp-message-rate",   "message-rate --link udp",         MESSAGES, TCP_MESSAGES,  AtLeast(10.0)),
        row("udp-latency",        "latency --link udp",              MESSAGES, TCP_PING_PONG, AtMost(0.8)),
        row("udp-notify",         "notify --link udp",               HEAP, TCP_FLAG,      AtMost(0.25)),
        Row {
            mtu: 65_536,
            ..row("udp-bandwidth", "bandwidth --size 1048576 --link udp", MESSAGES, TCP_BIG_MESSAGES, AtLeast(0.7))
        },
        Row {
            mtu: 65_536,
            ..row("udp-put-bandwidth", "put-bandwidth --size 1048576 --link udp", HEAP, TCP_BIG_PUT, AtLeast(0.7))
        },
    ]
};
