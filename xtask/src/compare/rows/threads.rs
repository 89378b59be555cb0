//! The rows for many threads and tasks on one shared queue.

use super::Target::{AtLeast, AtMost};
use super::{HEAP, MESSAGES, Row, SHARED, row};
use crate::compare::peers::Peer::{
    self, BudgetBytes, BudgetPercent, OpenMpiThreads, OwnRate, OwnTime,
};

const fn lone(name: &'static str, bench: &'static str, path: &'static str, peer: Peer) -> Row {
    Row { key: "wait_us", ..row(name, bench, path, peer, AtMost(1.2)) }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("udp-threads",      "threads --link udp", HEAP,   OwnRate("threads --mutex --link udp"), AtLeast(1.5)),
    row("udp-threads-mpi",  "threads --link udp", HEAP,   OpenMpiThreads { over_tcp: true },     AtLeast(5.0)),
    row("threads",          "threads",            SHARED, OwnRate("threads --mutex"),            AtLeast(1.0)),
    row("threads-heap",     "threads --heap",     HEAP,   OwnRate("threads --mutex --heap"),     AtLeast(1.5)),
    row("threads-mpi",      "threads",            SHARED, OpenMpiThreads { over_tcp: false },    AtLeast(1.0)),
    row("udp-many-tasks",   "threads --tasks 100000 --link udp", HEAP,   OwnRate("threads --tasks 100 --link udp"), AtLeast(0.5)),
    row("many-tasks",       "threads --tasks 100000",            SHARED, OwnRate("threads --tasks 100"),            AtLeast(0.5)),
    row("many-tasks-heap",  "threads --tasks 100000 --heap",     HEAP,   OwnRate("threads --tasks 100 --heap"),     AtLeast(0.5)),
    Row {
        key: "bytes_per_task",
        ..row("task-memory", "threads --tasks 100000 --link udp", HEAP, BudgetBytes(256.0), AtMost(1.0))
    },
    row("udp-many-threads",  "threads --os-threads --tasks 64 --no-bind --link udp", HEAP,   OwnRate("threads --os-threads --tasks 2 --no-bind --link udp"), AtLeast(0.5)),
    row("two-threads",       "threads --os-threads --tasks 2 --no-bind --own-lines", SHARED, OwnRate("threads --os-threads --tasks 1 --no-bind"),            AtLeast(1.6)),
    row("many-threads",      "threads --os-threads --tasks 64 --no-bind --own-lines", SHARED, OwnRate("threads --os-threads --tasks 2 --no-bind --own-lines"), AtLeast(0.7)),
    row("many-threads-heap", "threads --os-threads --tasks 64 --no-bind --heap",     HEAP,   OwnRate("threads --os-threads --tasks 2 --no-bind --heap"),     AtLeast(0.5)),
    lone("udp-lone-caller",  "threads --os-threads --tasks 1 --link udp", HEAP,   OwnTime("atomic-latency --link udp")),
    lone("lone-caller",      "threads --os-threads --tasks 1",            SHARED, OwnTime("atomic-latency")),
    lone("lone-caller-heap", "threads --os-threads --tasks 1 --heap",     HEAP,   OwnTime("atomic-latency --heap")),
    row("udp-idle",          "threads --idle --link udp", MESSAGES, BudgetPercent(1.0), AtMost(1.0)),
    row("idle",              "threads --idle",            MESSAGES, BudgetPercent(1.0), AtMost(1.0)),
];
