//! The rows for many threads and tasks on one shared queue, and Open MPI's side of them.

use anyhow::Result;

use super::mpi::{self, Mpi};
use super::peers::Peer::{self, BudgetBytes, BudgetPercent, OpenMpiThreads, OwnRate, OwnTime};
use super::rows::Target::{AtLeast, AtMost};
use super::rows::{HEAP, MESSAGES, Row, SHARED, row};
use super::{tcp, ucx};
use crate::tools::Program;

pub const PROGRAMS: &[Program] =
    &[("mpirun.openmpi", "openmpi-bin"), ("mpicc.openmpi", "libopenmpi-dev"), ucx::PROGRAM];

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

/// Fetch-adds per second at Open MPI's best: through a window or by messages, with any number of
/// threads, which either spin or give way to each other.
///
/// Over TCP only its UCX component offers windows with `MPI_THREAD_MULTIPLE`.
pub fn best_rate(over_tcp: bool) -> Result<f64> {
    let (path, environment) = match over_tcp {
        true => (format!("{} --mca osc ucx", tcp::OPEN_MPI), &tcp::UCX[..]),
        false => (mpi::OPEN_MPI_SHM.into(), &[][..]),
    };
    let mut best = 0.0_f64;
    for (threads, yields) in [(1, 0), (2, 0), (2, 1), (4, 1), (16, 1), (64, 1)] {
        let mpi = Mpi::open_mpi(&format!("{path} --mca mpi_yield_when_idle {yields}"));
        for method in ["window", "messages"] {
            best = best.max(mpi.rate(&format!("threads {method} {threads}"), environment)?);
        }
    }
    Ok(best)
}
