//! What is compared, and the target for each.

use super::peers::{Peer, Ucx};

pub struct Row {
    pub name: &'static str,
    /// The arguments of `ferrule bench`.
    pub bench: &'static str,
    /// The path that the benchmark must report having taken.
    pub path: &'static str,
    /// The key of Ferrule's figure in the benchmark's JSON.
    pub key: &'static str,
    pub peer: Peer,
    /// For Ferrule's figure divided by the peer's.
    pub target: Target,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

const SHARED: &str = "shared window";
const HEAP: &str = "heap window";

const fn row(
    name: &'static str,
    bench: &'static str,
    path: &'static str,
    peer: Peer,
    target: Target,
) -> Row {
    Row { name, bench, path, key: "value", peer, target }
}

const HPCC: Peer = Peer::RandomAccess { table_log2: 22 };
const ADD: Peer = Peer::UcxRate(Ucx { test: "ucp_add", bytes: 8, iterations: 20_000_000 });
const PUT: Peer = Peer::UcxRate(Ucx { test: "ucp_put_bw", bytes: 8, iterations: 30_000_000 });
const BIG_PUT: Peer =
    Peer::UcxBandwidth(Ucx { test: "ucp_put_bw", bytes: 1 << 20, iterations: 10_000 });
const FETCH_ADD: Peer =
    Peer::UcxTime { run: Ucx { test: "ucp_fadd -O 1", bytes: 8, iterations: 20_000_000 }, legs: 1 };
const TAGGED_ROUND_TRIP: Peer =
    Peer::UcxTime { run: Ucx { test: "tag_lat", bytes: 8, iterations: 1_000_000 }, legs: 2 };

#[rustfmt::skip]
pub const ROWS: &[Row] = {
    use Target::{AtLeast, AtMost};
    &[
        row("gups",                "gups --table-log2 22",         SHARED, HPCC,              AtLeast(5.0)),
        row("gups-heap",           "gups --table-log2 22 --heap",  HEAP,   HPCC,              AtLeast(5.0)),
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
    ]
};
