//! The provider's declarations against libfabric's headers, and `tests/provider` on each kind of
//! link and on the model, under Debian's libfabric 1.17 and conda-forge's 2.x.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};

use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS, STENCIL, Totals};
use crate::tools::{self, command};
use crate::{conda, provider};

/// Counters that stay at zero unless the firmware did the work.
const WORK: [&str; 4] = ["messages_received", "puts_served", "gets_served", "atomics_served"];

/// They mostly sleep, so they run beside the others.
const NAMED_TESTS: [&str; 2] = [
    "open_mpi_gets_no_entry_with_a_null_context",
    "a_hopeless_wait_is_explained_and_can_still_end",
];

/// Compiles the tests and the checks of the declarations, into `folder`.
pub fn compile_tests(folder: &Path) -> Result<PathBuf> {
    // An absolute path is looked for as it is.
    tools::install([("gcc", "gcc"), ("/usr/include/rdma/fabric.h", "libfabric-dev")])?;
    let assertions = folder.join("assertions.c");
    fs::write(&assertions, ferrule_ofi_abi::assertions())?;

    let program = folder.join("tests");
    let mut compile = command("gcc -Wall -Wextra -Werror -Wno-deprecated-declarations -pthread");
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/provider"))? {
        compile.args(Some(file?.path()).filter(|path| path.extension() == Some("c".as_ref())));
    }
    tools::run(compile.arg(&assertions).args(["-lfabric", "-o"]).arg(&program))?;
    Ok(program)
}

pub fn run() -> Result<()> {
    let (folder, scratch) = (provider::build(true)?, tempfile::tempdir()?);
    let program = compile_tests(scratch.path())?;
    tools::install(OPEN_MPI_PROGRAMS.iter().copied())?;
    let newer = conda::mpich()?.join("lib");
    let test = |device: &str, link: &str| {
        let mut test = command("timeout --kill-after 5 300");
        test.arg(&program).env("FI_PROVIDER_PATH", &folder).env("FI_PROVIDER", "ferrule");
        test.env("FERRULE_DEVICE", device).env_remove("FERRULE_CONFIG");
        test.env("FERRULE_LINK", link).env("FERRULE_INTERFACE", "lo").env("FERRULE_TIMEOUT", "3");
        test
    };
    thread::scope(|scope| {
        let slow = ["", "udp"]
            .map(|link| scope.spawn(move || tools::run(test("soft", link).args(NAMED_TESTS))));
        run_quick_tests(test, &newer)?;
        check_limits(scratch.path())?;
        slow.into_iter().try_for_each(|it| it.join().expect("running a program does not panic"))
    })
}

fn run_quick_tests(test: impl Fn(&str, &str) -> Command, newer: &Path) -> Result<()> {
    for (major, libraries, near) in [(1, Path::new(""), ""), (2, newer, "shm")] {
        for (device, link) in [("soft", near), ("soft", "udp"), ("model", "")] {
            let (outcome, totals) =
                Totals::of(test(device, link).env("LD_LIBRARY_PATH", libraries))?;
            ensure!(outcome.contains(&format!("libfabric {major}.")), "not {major}.x: {outcome}");
            check_counters(&totals, link == "udp")?;
            eprintln!("{} with FERRULE_DEVICE={device} FERRULE_LINK={link}", outcome.trim());
        }
    }
    Ok(())
}

/// Sixteen MPI ranks share memory under `ulimit -v` of 2 GiB and `ulimit -f` of 100 MiB.
fn check_limits(folder: &Path) -> Result<()> {
    let (built, mpi, stencil) =
        (Built::new(true)?, Installation::open_mpi(), folder.join("stencil"));
    mpi.compile(STENCIL, &stencil)?;
    let mut job = built.job();
    job.args(["prlimit", "--as=2147483648", "--fsize=104857600"]).arg(&built.command);
    job.args(["mpirun", "-n", "16", "--mpirun"]).arg(&mpi.launcher);
    job.arg(stencil).args(["all", "100", "3", "25"]).env("OMPI_MCA_mpi_yield_when_idle", "1");
    let (printed, totals) = Totals::of(&mut job)?;
    let checksums: Vec<_> = printed.lines().map(|line| line.rsplit(' ').next()).collect();
    ensure!(checksums.len() == 4 && checksums == [checksums[0]; 4], "the stencil: {printed}");
    ensure!(totals.are_of(16), "the counters name the wrong ranks: {totals:?}");
    totals.check_link(false)
}

fn check_counters(totals: &Totals, is_udp: bool) -> Result<()> {
    for name in WORK {
        ensure!(totals.get(name) != 0, "the NICs counted no {name}");
    }
    let datagrams = totals.get("datagrams_sent");
    ensure!((datagrams != 0) == is_udp, "the NICs took the wrong link: {datagrams} datagrams");
    Ok(())
}
