//! Runs the manual's shell blocks as they are written, each page in a folder of its own.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS, STENCIL};
use crate::tools::{self, NAMESPACE};

/// A line that has one of these is left to another task, which has what it needs.
#[rustfmt::skip]
const ELSEWHERE: &[&str] = &[
    // `installs`, and the tests of the examples.
    "cargo install", "cargo new", "cargo add", "cargo build", "target/release/", "sudo ",
    // The tasks themselves, and `network`.
    "cargo xtask", "srun ", "a,b", "a:4,b:4",
    // `vfio`, which has a card.
    "vfio:", "ferrule flash", "ferrule broker", "mpiexec -n 2 PROGRAM",
];

/// Pages for contributors.
const INSIDE: [&str; 2] = ["contributing.md", "wire.md"];

/// What is typed, and what stands for it: our build, shorter studies, and a program.
const STAND_INS: [(&str, &str); 6] = [
    ("cargo run --release --", "ferrule"),
    ("$(cargo xtask provider)", "$FI_PROVIDER_PATH"),
    ("ferrule study", "ferrule study --quick"),
    ("./histogram\n", "./histogram 1000\n"),
    ("PROGRAM\nferrule study", "ferrule bench gups --table-log2 12\nferrule study"),
    ("./openshmem-or-rust-program", "ferrule bench atomic-latency --seconds 0.1"),
];

/// A server whose client has failed would keep our pipes open.
const END_JOBS: &str = "trap 'kill $(jobs -p) 2> /dev/null || :' EXIT";

/// The lines of a page's shell blocks that run here.
fn script(page: &str) -> String {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let typed: String = blocks.collect();
    let all = STAND_INS.iter().fold(typed, |text, (from, to)| text.replace(from, to));
    let is_here = |line: &&str| !ELSEWHERE.iter().any(|it| line.contains(it));
    all.split_inclusive('\n').filter(is_here).collect()
}

/// The reader's own files that `script` speaks of.
fn furnish(folder: &Path, script: &str, app: &Path) -> Result<()> {
    let checkout = tools::checkout()?;
    let is_openshmem = script.contains("oshcc");
    let histogram = if is_openshmem { "tests/profile/bins.c" } else { "tests/profile/histogram.c" };
    fs::copy(checkout.join(histogram), folder.join("histogram.c"))?;
    fs::copy(checkout.join("tests/profile/kernel.h"), folder.join("kernel.h"))?;
    fs::copy(app, folder.join("app"))?;
    fs::write(folder.join("my-nic.toml"), "[link]\nlatency_ns = 900\n")?;
    fs::create_dir(folder.join("modulefiles"))?;
    Ok(symlink(checkout.join("host-driver"), folder.join("host-driver"))?)
}

pub fn run() -> Result<()> {
    let others = [("fi_info", "libfabric-bin"), ("ip", "iproute2")];
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain(others))?;
    let (built, scratch) = (Built::new(true)?, tempfile::tempdir()?);
    let (bin, app) = (scratch.path().join("bin"), scratch.path().join("app"));
    Installation::open_mpi().compile(STENCIL, &app)?;
    // The usual names may lead to another MPI here.
    fs::create_dir(&bin)?;
    // A copy, since a suite beside this one may build it again.
    fs::copy(&built.command, bin.join("ferrule"))?;
    for name in ["mpicc.openmpi", "mpirun.openmpi", "mpiexec.openmpi", "ompi_info"] {
        symlink(Path::new("/usr/bin").join(name), bin.join(name.trim_end_matches(".openmpi")))?;
    }
    let others = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([bin].into_iter().chain(env::split_paths(&others)))?;

    let checkout = tools::checkout()?;
    let mut pages = vec![checkout.join("README.md")];
    for entry in fs::read_dir(checkout.join("docs"))? {
        pages.extend(Some(entry?.path()).filter(|it| it.extension() == Some("md".as_ref())));
    }
    let mut lines = 0;
    for page in pages.iter().filter(|page| !INSIDE.iter().any(|it| page.ends_with(it))) {
        let (script, folder) = (script(&fs::read_to_string(page)?), tempfile::tempdir()?);
        furnish(folder.path(), &script, &app)?;
        let mut shell = built.job();
        shell.args(NAMESPACE).args(["bash", "-euxc", &format!("{END_JOBS}\n{script}")]);
        tools::read(shell.env("PATH", &path).current_dir(&folder))
            .with_context(|| page.display().to_string())?;
        lines += script.lines().count();
    }
    ensure!(lines > 20, "only {lines} lines of the manual ran; see whether its blocks are `sh`");
    println!("{lines} lines of the manual ran.");
    Ok(())
}
