//! `cargo xtask system-test shmem`: `tests/shmem` on both links, across hosts, and beside MPI.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::hosts::{HOSTS, Hosts, Launcher, Privilege};
use super::slurm::Slurm;
use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS, Totals};
use crate::oshcc::{WARNINGS, compiler};
use crate::tools::{self, command};

/// A mistake of `mistakes.c`, the job's status, and what it must say.
const ENDINGS: [(&str, i32, &str); 12] = [
    ("address", 1, "shmem_long_p on PE 1: the 8 bytes at"),
    ("pe", 1, "shmem_long_g on PE 1: there is no PE 3"),
    ("alignment", 1, "is misaligned"),
    ("sizes", 1, "the PEs ask for 8 to 10 bytes"),
    ("leaving", 1, "PE 1 has died, or ended without shmem_finalize"),
    ("lengths", 1, "all must make the same collective calls"),
    ("slices", 1, "all must make the same collective calls"),
    ("deserting", 1, "has died, or ended without shmem_finalize"),
    ("death", 137, "rank 1"),
    ("exit-7", 7, ""),
    ("exit-0", 0, ""),
    ("exhaustion", 0, ""),
];

#[derive(clap::Args)]
pub struct Setup {
    program: PathBuf,
}

pub fn compile_tests(folder: &Path, scratch: &Path) -> Result<PathBuf> {
    let (program, files) = (scratch.join("shmem-tests"), fs::read_dir("tests/shmem")?);
    let sources =
        files.flatten().map(|it| it.path()).filter(|it| it.extension() == Some("c".as_ref()));
    tools::read(compiler(folder, "oshcc", &program).args(sources)).map(|_| program)
}

pub fn run() -> Result<()> {
    let others = [
        ("ip", "iproute2"),
        ("nft", "nftables"),
        ("g++", "g++"),
        ("pkg-config", "pkgconf"),
        ("mpiexec.mpich", "mpich"),
        ("slurmctld", "slurmctld"),
        ("slurmd", "slurmd"),
        ("srun", "slurm-client"),
    ];
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain(others))?;
    let (built, scratch) = (Built::new(true)?, tempfile::tempdir()?);
    check_exports(&built.provider)?;
    let program = compile_tests(&built.provider, scratch.path())?;
    let job = |pes: u32| {
        let mut job = built.job();
        job.arg(built.provider.join("openshmem/bin/oshrun")).args(["-np", &pes.to_string()]);
        job
    };
    for link in ["shm", "udp"] {
        for pes in [1, 2, 3, 8] {
            let totals = passes(job(pes).arg(&program).env("FERRULE_LINK", link), pes)?;
            totals.check_link(link == "udp" && pes > 1)?;
            check_work(
                &totals,
                if link == "udp" && pes > 1 { "atomics_served" } else { "direct_operations" },
            )?;
        }
        // Uncounted, since the thread that writes counters also runs the NIC.
        tools::read(job(2).arg(&program).env("FERRULE_LINK", link))?;
        check_gathering(job(2).arg(&program).env("FERRULE_LINK", link))?;
        for (mistake, status, words) in ENDINGS {
            let mut job = job(3);
            job.arg(&program)
                .arg(mistake)
                .env("FERRULE_LINK", link)
                .env("SHMEM_SYMMETRIC_SIZE", "1m");
            let output = job.output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.code() == Some(status) && said.contains(words),
                "{mistake} on {link}: {}\n{said}",
                output.status
            );
        }
    }
    for wait in ["signals", "barriers"] {
        let totals = passes(job(2).arg(&program).arg(wait).env("FERRULE_LINK", "shm"), 2)?;
        // Of 60 rounds, some come between two naps. The job's start has up to 20 of its own.
        ensure!(totals.get("notifications") > 25, "{wait} have not woken a sleeper: {totals:?}");
    }
    let totals = passes(job(2).arg(&program).arg("pausing"), 2)?;
    ensure!(totals.get("descriptors") >= 2000, "lone puts have been held: {totals:?}");
    check_environment(&built, &program, job)?;
    tools::run(Hosts::enter(Privilege::Root, "inside-shmem")?.arg(&program))?;
    check_profile(&built, &program, scratch.path())?;

    let tool = scratch.path().join("tool");
    let mut compile = Command::new(&built.command);
    compile.env("FI_PROVIDER_PATH", &built.provider).arg("oshc++").args(WARNINGS);
    tools::read(compile.args(["tests/shmem/beside/tool.cpp", "-o"]).arg(&tool))?;
    passes(job(2).arg(&tool), 2)?;
    check_beside_mpi(&built, &scratch.path().join("with-mpi"))
}

/// Two PEs on each of two hosts, which lose some of their datagrams, and then one on each under Slurm.
pub fn run_inside(Setup { program }: &Setup) -> Result<()> {
    let hosts = Hosts::create("shmem")?;
    hosts.set_loss(5)?;
    let totals = passes(hosts.launch(Launcher::Mpich, 2, 2).arg(program), 4)?;
    totals.check_link(true)?;
    for counter in ["atomics_served", "direct_operations"] {
        check_work(&totals, counter)?;
    }
    let folder = tempfile::tempdir()?;
    let mut job = Slurm::start(folder.path())?.launch("pmi2");
    passes(job.arg(program).arg("gathering"), HOSTS.len() as u32)?.check_link(true)
}

fn passes(job: &mut Command, pes: u32) -> Result<Totals> {
    let (printed, totals) = Totals::of(job)?;
    ensure!(printed.contains(&format!("passed on {pes} PEs")), "{job:?} printed:\n{printed}");
    Ok(totals)
}

/// The loops alone make more operations than this.
fn check_work(totals: &Totals, counter: &str) -> Result<()> {
    ensure!(totals.get(counter) >= 5000, "the firmware has too few {counter}: {totals:?}");
    Ok(())
}

/// Each of two PEs makes three loops of 50,000 steps.
fn check_gathering(job: &mut Command) -> Result<()> {
    let totals = passes(job.arg("gathering"), 2)?;
    let served = ["direct_operations", "atomics_served", "puts_served", "gets_served"];
    let operations: u64 = served.iter().map(|counter| totals.get(counter)).sum();
    let is_gathered = operations >= 300_000 && totals.get("descriptors") < 30_000;
    ensure!(is_gathered, "the loops are not gathered: {totals:?}");
    Ok(())
}

/// The specification's variables, and the counters that `ferrule stats` shows.
fn check_environment(built: &Built, program: &Path, job: impl Fn(u32) -> Command) -> Result<()> {
    let counters = tempfile::tempdir()?;
    for (variable, value, words) in [
        ("SHMEM_VERSION", "", "OpenSHMEM 1.6"),
        ("SMA_INFO", "", "SHMEM_SYMMETRIC_SIZE"),
        ("SHMEM_DEBUG", "", "PE 0 shares memory with 1 of 1"),
        ("SHMEM_SYMMETRIC_SIZE", "much", "set it to a size such as"),
    ] {
        let mut job = job(1);
        job.arg(program).arg("gathering").env(variable, value);
        let output = job.env("FERRULE_STATS", counters.path()).output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(
            said.contains(words) && output.status.success() == value.is_empty(),
            "{variable}: {said}"
        );
    }
    let shown = tools::read(Command::new(&built.command).arg("stats").arg(counters.path()))?;
    ensure!(shown.contains("direct"), "`ferrule stats` shows no work:\n{shown}");
    Ok(())
}

/// The headers declare just what the library has.
fn check_exports(folder: &Path) -> Result<()> {
    let words = |text: String| -> BTreeSet<String> {
        let is_call = |word: &&str| {
            word.trim_start_matches('p').starts_with("shmem_") && !word.ends_with("_t")
        };
        text.split(|it: char| !it.is_alphanumeric() && it != '_')
            .filter(is_call)
            .map(String::from)
            .collect()
    };
    let declared =
        words(tools::read(command("cc -E -P").arg(folder.join("openshmem/include/pshmem.h")))?);
    let exported = words(tools::read(
        command("nm -D --defined-only").arg(folder.join("libferrule_shmem.so")),
    )?);
    let odd: Vec<_> = declared.symmetric_difference(&exported).collect();
    ensure!(odd.is_empty() && !declared.is_empty(), "only the headers or the library have {odd:?}");
    Ok(())
}

fn check_profile(built: &Built, program: &Path, scratch: &Path) -> Result<()> {
    let (mut profile, report) = (built.job(), scratch.join("profile.json"));
    profile
        .current_dir(scratch)
        .arg(&built.command)
        .args(["profile", "--json"])
        .arg(&report)
        .arg("--");
    tools::read(profile.arg(&built.command).args(["run", "-n", "2"]).arg(program))?;
    ensure!(
        fs::read_to_string(report)?.contains("test_loops"),
        "the profile does not name the program's loops"
    );
    Ok(())
}

fn check_beside_mpi(built: &Built, program: &Path) -> Result<()> {
    let mut ask = command("pkg-config --cflags --libs ferrule-shmem");
    let flags =
        tools::read(ask.env("PKG_CONFIG_PATH", built.provider.join("openshmem/pkgconfig")))?;
    for mpi in [Installation::open_mpi(), Installation::mpich(&crate::conda::mpich()?)] {
        tools::read(
            mpi.compiler(program)
                .arg("tests/shmem/beside/with_mpi.c")
                .args(flags.split_whitespace()),
        )?;
        for order in [None, Some("mpi-first")] {
            passes(built.mpirun(&mpi).args(["-n", "2"]).arg(program).args(order), 2)?;
        }
    }
    Ok(())
}
