//! Programs that Debian lacks, from conda-forge.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::tools::{self, Workspace, command};

/// The prefix of an MPICH that is built on libfabric, with libfabric 2.
pub fn mpich() -> Result<PathBuf> {
    install("mpich", "mpich=5 libfabric=2")
}

/// The same for Open MPI 5.
pub fn open_mpi() -> Result<PathBuf> {
    install("openmpi", "openmpi=5 libfabric=2")
}

/// Intel MPI's libraries and launcher. Programs that were built with MPICH run on them.
pub fn intel_mpi() -> Result<PathBuf> {
    install("intel-mpi", "impi_rt=2021")
}

pub fn apptainer() -> Result<PathBuf> {
    install("apptainer", "apptainer=1")
}

fn install(name: &str, packages: &str) -> Result<PathBuf> {
    let prefix = Workspace::load()?.target_directory()?.join("conda").join(name);
    // An installation that was cut short leaves no mark, and is made again.
    let mark = prefix.join("installed");
    if !mark.exists() {
        let mut create = command(&format!(
            "micromamba create --yes --quiet --override-channels --channel conda-forge \
             {packages} --prefix"
        ));
        tools::run(create.arg(&prefix)).context("put micromamba on the path")?;
        std::fs::write(mark, "")?;
    }
    Ok(prefix)
}
