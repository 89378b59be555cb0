//! What a row is compared with. Each peer gives its figure in the unit of Ferrule's.

use anyhow::Result;

use super::mpi::{self, Mpi};
use super::pingpong::PingPong;
use super::ucx::{self, Ucx};
use super::{Ferrule, hpcc, mpi_runs, tcp, threads};
use crate::mpi::OPEN_MPI_PROGRAMS;
use crate::tools::Program;

const SHM: &[(&str, &str)] = &[("UCX_TLS", "sm,self")];

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    /// HPC Challenge's MPIRandomAccess on Open MPI.
    RandomAccess {
        table_log2: u32,
        over_tcp: bool,
    },
    UcxRate(Ucx),
    UcxBandwidth(Ucx),
    /// The time of `legs` operations: two make a round trip of a one-way test.
    UcxTime {
        run: Ucx,
        legs: u32,
    },
    /// The best over TCP of UCX's `run`, and of `operation` on either MPI. Operations of more than
    /// a word are reported as bandwidth, and those that wait for each other as time.
    BestOverTcp {
        run: Ucx,
        operation: &'static str,
    },
    /// The one-way time of a test of `one_way.c`, on shared memory.
    OpenMpiTime(&'static str),
    /// A program under Open MPI, which then also runs Ferrule's side.
    UnderOpenMpi(mpi_runs::Run),
    /// `fi_pingpong`, which then also runs Ferrule's side.
    PingPong(PingPong),
    /// Another of Ferrule's own benchmarks, which reports a time.
    OwnTime(&'static str),
    /// The same, which reports a rate.
    OwnRate(&'static str),
    /// The best rate of `threads.c` on Open MPI.
    OpenMpiThreads {
        over_tcp: bool,
    },
    /// No program, but a fixed allowance.
    BudgetMib(f64),
    BudgetBytes(f64),
    BudgetPercent(f64),
}

impl Peer {
    pub fn name(self) -> String {
        match self {
            Self::RandomAccess { over_tcp: false, .. } => "hpcc MPIRandomAccess".into(),
            Self::RandomAccess { .. } => "hpcc MPIRandomAccess, TCP".into(),
            Self::BestOverTcp { operation: "flag", .. } => "best MPI put, flush, flag, TCP".into(),
            Self::BestOverTcp { .. } => "best of UCX, Open MPI, MPICH, TCP".into(),
            Self::OpenMpiTime(test) => format!("Open MPI {test}"),
            Self::UnderOpenMpi(run) => format!("{}, {}", run.line, run.path),
            Self::PingPong(PingPong(provider, _)) => format!("fi_pingpong on {provider}"),
            Self::OwnTime(bench) | Self::OwnRate(bench) => format!("Ferrule {bench}"),
            Self::OpenMpiThreads { over_tcp: true } => "Open MPI, best thread count, TCP".into(),
            Self::OpenMpiThreads { .. } => "Open MPI, best thread count".into(),
            Self::UcxRate(run) | Self::UcxBandwidth(run) | Self::UcxTime { run, legs: 1 } => {
                format!("UCX {}", run.test)
            }
            Self::UcxTime { run, legs } => format!("{legs} × UCX {}", run.test),
            Self::BudgetMib(_) | Self::BudgetPercent(_) => "budget per rank".into(),
            Self::BudgetBytes(_) => "budget per entry".into(),
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::RandomAccess { .. } => "GUP/s",
            Self::BestOverTcp { operation: "fetch" | "pingpong" | "flag", .. } => "us",
            Self::BestOverTcp { run: Ucx { bytes: 9.., .. }, .. } => "GB/s",
            Self::UcxRate(_) | Self::BestOverTcp { .. } => "Mop/s",
            Self::UcxBandwidth(_) => "GB/s",
            Self::UcxTime { .. } | Self::OpenMpiTime(_) | Self::OwnTime(_) => "us",
            Self::UnderOpenMpi(run) => run.unit(),
            Self::PingPong(_) => "us",
            Self::BudgetBytes(_) => "bytes",
            Self::BudgetMib(_) => "MiB",
            Self::OwnRate(_) | Self::OpenMpiThreads { .. } => "Mop/s",
            Self::BudgetPercent(_) => "% of a core",
        }
    }

    pub fn programs(self) -> &'static [Program] {
        match self {
            Self::RandomAccess { .. } => &[("hpcc", "hpcc"), ("mpirun.openmpi", "openmpi-bin")],
            Self::BestOverTcp { .. } => tcp::PROGRAMS,
            Self::OpenMpiTime(_) | Self::UnderOpenMpi(_) => OPEN_MPI_PROGRAMS,
            Self::PingPong(_) => &[("fi_pingpong", "libfabric-bin")],
            Self::OpenMpiThreads { .. } => threads::PROGRAMS,
            Self::UcxRate(_) | Self::UcxBandwidth(_) | Self::UcxTime { .. } => &[ucx::PROGRAM],
            Self::OwnTime(_) | Self::OwnRate(_) => &[],
            Self::BudgetMib(_) | Self::BudgetBytes(_) | Self::BudgetPercent(_) => &[],
        }
    }

    pub fn measure(self, cpus: [usize; 2], ferrule: &Ferrule) -> Result<f64> {
        Ok(match self {
            Self::RandomAccess { table_log2, over_tcp } => {
                hpcc::random_access(table_log2, over_tcp)?
            }
            Self::BestOverTcp { run, operation } => {
                let rate = tcp::best_rate(run, operation, cpus)?;
                match self.unit() {
                    "us" => 1e6 / rate,
                    "GB/s" => rate * run.bytes as f64 / 1e9,
                    _ => rate / 1e6,
                }
            }
            Self::OpenMpiTime(test) => {
                1e6 / Mpi::open_mpi(mpi::OPEN_MPI_SHM).rate(&format!("one_way {test}"), &[])?
            }
            Self::UnderOpenMpi(run) => run.measure()?,
            Self::PingPong(run) => run.measure(cpus)?,
            Self::OwnTime(bench) | Self::OwnRate(bench) => ferrule.value(bench)?,
            Self::OpenMpiThreads { over_tcp } => threads::best_rate(over_tcp)? / 1e6,
            Self::UcxRate(run) => run.per_second(cpus, SHM)? / 1e6,
            Self::UcxBandwidth(run) => run.per_second(cpus, SHM)? * run.bytes as f64 / 1e9,
            Self::UcxTime { run, legs } => f64::from(legs) * 1e6 / run.per_second(cpus, SHM)?,
            Self::BudgetMib(budget) | Self::BudgetBytes(budget) | Self::BudgetPercent(budget) => {
                budget
            }
        })
    }
}
