//! The provider on the guest's card: `tests/provider`, and MPI programs under `ferrule mpirun`.

use std::path::Path;

use anyhow::Result;

use crate::mpi::{Installation, OPEN_MPI_PROGRAMS, STENCIL};
use crate::vm::Guest;
use crate::{conda, provider, tools};

/// What Debian's Open MPI looks for at these paths.
const OPEN_MPI_FILES: [&str; 5] = [
    "/usr/bin/orterun",
    "/usr/bin/ompi_info",
    "/usr/lib/x86_64-linux-gnu/openmpi/lib/openmpi3",
    "/usr/lib/x86_64-linux-gnu/pmix2/lib/pmix",
    "/etc/openmpi",
];

/// The first broker is the tests' to end. Each job starts its own, with as many shares as the image.
const TASK: &str = r#"
export FI_PROVIDER=ferrule FI_PROVIDER_PATH=/bin
mkfifo ready
ferrule broker --ranks 4 >ready &
read -r line <ready
BROKER=$! provider-tests
wait
job() {
    FERRULE_STATS=$2 ferrule mpirun --mpirun "$1" -n 2 "$2" fence 100 3 5
    for counter in messages_received puts_served datagrams_received; do
        [ "$(grep -l "\"$counter\": [1-9]" "$2"/* | wc -l)" = 2 ]
    done
}
OMPI_MCA_plm_rsh_agent=sh job /usr/bin/orterun open-mpi-stencil
LD_LIBRARY_PATH=$MPICH_LIBRARIES job mpiexec mpich-stencil
FERRULE_STATS=shmem LD_LIBRARY_PATH=/bin ferrule run -n 2 shmem-tests | grep 'passed on 2 PEs'
[ "$(grep -l '"atomics_served": [1-9]' shmem/* | wc -l)" = 2 ]
"#;

/// Puts what the task needs on the guest's disk, and returns it.
pub fn prepare(guest: &Guest) -> Result<String> {
    tools::install(OPEN_MPI_PROGRAMS.iter().copied())?;
    let (disk, scratch, mpich) = (&guest.disk, tempfile::tempdir()?, conda::mpich()?);
    let libraries = provider::build(true)?;
    for (_, name) in provider::LIBRARIES {
        disk.add_program(&libraries.join(name), name)?;
    }
    disk.add_program(&super::provider::compile_tests(scratch.path())?, "provider-tests")?;
    disk.add_program(&super::shmem::compile_tests(&libraries, scratch.path())?, "shmem-tests")?;
    for (mpi, name) in [
        (Installation::open_mpi(), "open-mpi-stencil"),
        (Installation::mpich(&mpich), "mpich-stencil"),
    ] {
        mpi.compile(STENCIL, &scratch.path().join(name))?;
        disk.add_program(&scratch.path().join(name), name)?;
    }
    for name in ["mpiexec", "hydra_pmi_proxy"] {
        disk.add_program(&mpich.join("bin").join(name), name)?;
    }
    OPEN_MPI_FILES.iter().try_for_each(|path| disk.mirror(Path::new(path)))?;
    Ok(format!("MPICH_LIBRARIES='{}'{TASK}", mpich.join("lib").display()))
}
