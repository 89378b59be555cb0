//! Runs an MPI program under Open MPI, on our provider or on Open MPI's own paths.

use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::{TIME_LIMIT, mpi, tcp};
use crate::mpi::{Built, Installation, STENCIL, Totals};
use crate::tools::{self, command};

pub const SHM: &str = "MPI on shm";
pub const UDP: &str = "MPI on udp";
pub const OWN_SHM: &str = "Open MPI's shared memory";
pub const OWN_TCP: &str = "Open MPI's TCP";

/// A program's name and arguments, and the path that it takes.
#[derive(Clone, Copy, PartialEq)]
pub struct Run {
    pub line: &'static str,
    pub path: &'static str,
}

pub const RATE: &str = "exchanges stream 8";
pub const BANDWIDTH: &str = "exchanges pingpong 1048576";

impl Run {
    pub fn unit(self) -> &'static str {
        match self.line {
            RATE => "Mop/s",
            BANDWIDTH => "GB/s",
            _ => "us",
        }
    }

    pub fn measure(self) -> Result<f64> {
        let (name, arguments) = self.line.split_once(' ').context("no arguments are given")?;
        let folder = tempfile::tempdir()?;
        let (program, is_stencil) = (folder.path().join(name), name == "stencil");
        let source =
            if is_stencil { STENCIL.into() } else { format!("xtask/src/compare/{name}.c") };
        let mpi = Installation::open_mpi();
        mpi.compile(&source, &program)?;

        let own = |options: &str| {
            command(&format!("{TIME_LIMIT} mpirun.openmpi --allow-run-as-root {options}"))
        };
        let mut job = match self.path {
            OWN_SHM => own(mpi::OPEN_MPI_SHM),
            OWN_TCP => own(&format!("{} --mca osc pt2pt", tcp::OPEN_MPI)),
            _ => built()?.mpirun(&mpi),
        };
        job.args(["-n", "2", "--bind-to", "core"]).arg(&program).args(arguments.split(' '));
        let printed = if let SHM | UDP = self.path {
            job.env("FERRULE_LINK", if self.path == UDP { "udp" } else { "shm" });
            // The portable notification only sums, so it may have the quicker setting.
            job.env("OMPI_MCA_osc_rdma_acc_use_amo", "1");
            let (printed, totals) = Totals::of(&mut job)?;
            totals.check_link(self.path == UDP).map(|()| printed)?
        } else {
            tools::read(&mut job)?
        };
        let figure: Option<f64> = printed.split_whitespace().find_map(|word| word.parse().ok());
        let figure =
            figure.with_context(|| format!("`{}` printed no figure:\n{printed}", self.line))?;
        // The stencil prints a time, and the others a rate.
        Ok(match self.line {
            RATE => figure / 1e6,
            BANDWIDTH => figure * f64::from(1 << 20) / 1e9,
            _ if is_stencil => figure,
            _ => 1e6 / figure,
        })
    }
}

fn built() -> Result<&'static Built> {
    static BUILT: OnceLock<Built> = OnceLock::new();
    match BUILT.get() {
        Some(built) => Ok(built),
        None => Built::new(false).map(|built| BUILT.get_or_init(|| built)),
    }
}
