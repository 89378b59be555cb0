//! The best of UCX, Open MPI and MPICH over TCP on the loopback interface.

use anyhow::{Context, Result};

use super::peers::{TIME_LIMIT, Ucx};
use crate::tools::{self, Program, command};

pub const PROGRAMS: &[Program] = &[
    ("ucx_perftest", "ucx-utils"),
    ("mpirun.openmpi", "openmpi-bin"),
    ("mpicc.openmpi", "libopenmpi-dev"),
    ("mpiexec.mpich", "mpich"),
    ("mpicc.mpich", "libmpich-dev"),
];

pub const UCX: [(&str, &str); 2] = [("UCX_TLS", "tcp,self"), ("UCX_NET_DEVICES", "lo")];
pub const OPEN_MPI: &str = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo";

/// Operations per second of the fastest. The MPIs run `operation` of one of our C programs.
pub fn best_rate(ucx: Ucx, operation: &str, cpus: [usize; 2]) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("rates");
    let open_mpi = format!("mpirun.openmpi --allow-run-as-root {OPEN_MPI} --mca osc pt2pt");
    let mpich = "mpiexec.mpich -genv MPIR_CVAR_NOLOCAL 1";
    let source = if matches!(operation, "put" | "add" | "fetch") { "rates" } else { "exchanges" };
    // UCX's benchmark has no put, flush and flag.
    let mut best = if operation == "flag" { 0.0 } else { ucx.per_second(cpus, &UCX)? };
    for (compiler, launcher) in [("mpicc.openmpi", open_mpi.as_str()), ("mpicc.mpich", mpich)] {
        let compile = format!("{compiler} -O2 xtask/src/compare/{source}.c -o");
        tools::read(command(&compile).arg(&program))?;
        let mut job = command(&format!("{TIME_LIMIT} {launcher} -n 2 --bind-to core"));
        job.arg(&program).args([operation, &ucx.bytes.to_string()]).envs(UCX);
        let printed = tools::read(&mut job)?;
        let rate = printed.lines().find_map(|line| line.parse().ok());
        best = best.max(rate.with_context(|| format!("`{launcher}` printed no rate:\n{printed}"))?);
    }
    Ok(best)
}
