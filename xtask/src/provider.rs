//! `cargo xtask provider`: the libfabric provider, the MPI layer and OpenSHMEM, in a folder for
//! `FI_PROVIDER_PATH`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::tools;

/// Selects the command without its copy of the libraries, so that a change to them does not build it again.
pub const COMMAND: &str = "-p ferrule-cli --no-default-features";

/// The host's side of a release.
pub const PACKAGES: &str =
    "-p ferrule-cli -p ferrule-ofi -p ferrule-mpi -p ferrule-shmem --no-default-features";

/// Cargo's name for each, and ours.
pub const LIBRARIES: [(&str, &str); 3] = [
    ("libferrule_fi.so", "libferrule-fi.so"),
    ("libferrule_mpi.so", "libferrule_mpi.so"),
    ("libferrule_shmem.so", "libferrule_shmem.so"),
];

/// Builds them, for speed unless `dev` is set, and returns their folder.
pub fn build(dev: bool) -> Result<PathBuf> {
    // With the command selected, they share its builds of their dependencies.
    let output = tools::build(&format!("{PACKAGES} --lib"), dev)?;
    let profile = output.file_name().unwrap_or_default();
    // libfabric loads every `*fi.so` of the folder, and Cargo cannot put a hyphen in the name.
    let folder = output.with_file_name("provider").join(profile);
    fs::create_dir_all(&folder)?;
    for (built, name) in LIBRARIES {
        // A running program keeps the file that it has loaded.
        let copy = tempfile::NamedTempFile::new_in(&folder)?;
        fs::copy(output.join(built), &copy)?;
        copy.persist(folder.join(name))?;
    }
    add_openshmem(&folder).map(|()| folder)
}

/// Puts the headers, the wrappers and the pkg-config file beside the libraries in `folder`, where
/// they hide no other installation's.
pub fn add_openshmem(folder: &Path) -> Result<()> {
    let (from, to) = (tools::checkout()?.join("host-driver/shmem"), folder.join("openshmem"));
    fs::create_dir_all(&to)?;
    let parts = ["bin", "include", "pkgconfig"].map(|part| from.join(part));
    tools::read(tools::command("cp --recursive --update").args(parts).arg(to)).map(drop)
}
