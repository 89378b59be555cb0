//! Open MPI's side of the rows for many threads.

use anyhow::Result;

use super::mpi::{self, Mpi};
use super::{tcp, ucx};
use crate::tools::Program;

pub const PROGRAMS: &[Program] =
    &[("mpirun.openmpi", "openmpi-bin"), ("mpicc.openmpi", "libopenmpi-dev"), ucx::PROGRAM];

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
