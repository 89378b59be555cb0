//! Compiles our MPI programs, and runs them under `ferrule mpirun`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::tools::{self, Program, command};

pub const OPEN_MPI_PROGRAMS: &[Program] =
    &[("mpirun.openmpi", "openmpi-bin"), ("mpicc.openmpi", "libopenmpi-dev")];

pub const STENCIL: &str = "host-driver/mpi/examples/stencil.c";
/// The shortest programs that check a job of MPI, and of OpenSHMEM.
pub const RING: &str = "tests/install/ring.c";
pub const SUM: &str = "tests/install/sum.c";

/// An installed MPI.
pub struct Installation {
    pub name: &'static str,
    pub launcher: PathBuf,
    /// For C and for Fortran.
    compilers: [PathBuf; 2],
    pub libraries: Option<PathBuf>,
}

impl Installation {
    /// Debian's.
    pub fn open_mpi() -> Self {
        let compilers = ["mpicc.openmpi", "mpifort.openmpi"].map(PathBuf::from);
        Self { name: "Open MPI 4", launcher: "mpirun.openmpi".into(), compilers, libraries: None }
    }

    pub fn open_mpi_5(prefix: &Path) -> Self {
        Self { name: "Open MPI 5", ..Self::mpich(prefix) }
    }

    pub fn mpich(prefix: &Path) -> Self {
        let [launcher, c, fortran, libraries] =
            ["bin/mpiexec", "bin/mpicc", "bin/mpifort", "lib"].map(|name| prefix.join(name));
        Self { name: "MPICH", launcher, compilers: [c, fortran], libraries: Some(libraries) }
    }

    /// The start of a command that compiles C to `output`.
    pub fn compiler(&self, output: &Path) -> Command {
        self.wrapper(&self.compilers[0], "-Wextra -pthread", output)
    }

    pub fn fortran_compiler(&self, output: &Path) -> Command {
        self.wrapper(&self.compilers[1], "", output)
    }

    fn wrapper(&self, wrapper: &Path, options: &str, output: &Path) -> Command {
        // conda-forge's would look for conda-forge's compilers.
        let mut compiler = command("env MPICH_CC=cc OMPI_CC=cc MPICH_FC=gfortran OMPI_FC=gfortran");
        compiler.arg(wrapper).args(["-O2", "-Wall", "-Werror"]).args(options.split_whitespace());
        compiler.arg("-o").arg(output);
        if let Some(libraries) = &self.libraries {
            compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(libraries);
        }
        compiler
    }

    /// Compiles a C file, or a folder of them, together with the notified RMA extension.
    pub fn compile(&self, source: &str, output: &Path) -> Result<()> {
        self.compile_with("", source, output)
    }

    pub fn compile_with(&self, options: &str, source: &str, output: &Path) -> Result<()> {
        let mut compiler = self.compiler(output);
        compiler.args(options.split_whitespace());
        compiler.arg("-Ihost-driver/mpi/include");
        for source in [source, "host-driver/mpi/c"] {
            compiler.args(c_files(&tools::checkout()?.join(source))?);
        }
        tools::read(&mut compiler).map(drop)
    }
}

fn c_files(source: &Path) -> Result<Vec<PathBuf>> {
    if source.is_file() {
        return Ok(vec![source.into()]);
    }
    let entries = fs::read_dir(source)?.map(|entry| Ok(entry?.path()));
    let files = entries.collect::<Result<Vec<_>>>()?;
    Ok(files.into_iter().filter(|file| file.extension().is_some_and(|it| it == "c")).collect())
}

/// The command, and the folder of the libraries that it hands to MPI.
#[derive(clap::Args)]
pub struct Built {
    pub command: PathBuf,
    pub provider: PathBuf,
}

impl Built {
    pub fn new(dev: bool) -> Result<Self> {
        let provider = crate::provider::build(dev)?;
        let command = tools::build(crate::provider::COMMAND, dev)?.join("ferrule");
        Ok(Self { command, provider })
    }

    /// The start of a command that runs a job, on this host unless it is told otherwise.
    pub fn mpirun(&self, mpi: &Installation) -> Command {
        let mut job = self.job();
        job.arg(&self.command).args(["mpirun", "--mpirun"]).arg(&mpi.launcher);
        job
    }

    /// The same, before any launcher.
    pub fn job(&self) -> Command {
        let mut job = command("timeout --kill-after 5 180");
        set_environment(&mut job, &self.provider);
        job
    }
}

/// Has `job` use the libraries in `provider`, whatever the caller's own settings are.
pub fn set_environment(job: &mut Command, provider: &Path) {
    job.env("FI_PROVIDER_PATH", provider).env_remove("FI_PROVIDER");
    job.env("FERRULE_MTU", "1500").env_remove("FERRULE_LINK");
    job.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
}

/// The counters of all of a job's NICs, added up.
#[derive(Debug)]
pub struct Totals(BTreeMap<String, u64>, BTreeSet<[Option<u64>; 2]>);

impl Totals {
    /// Runs `job`. Returns what it printed, and what its NICs counted.
    pub fn of(job: &mut Command) -> Result<(String, Self)> {
        let folder = tempfile::tempdir()?;
        let printed = tools::read(job.env("FERRULE_STATS", folder.path()))?;
        let (mut totals, mut places) = (BTreeMap::new(), BTreeSet::new());
        for file in fs::read_dir(&folder)? {
            let text = fs::read(file?.path())?;
            if text.is_empty() {
                // Its process was killed as it opened the NIC.
                continue;
            }
            let report: Value = serde_json::from_slice(&text)?;
            places.insert(["rank", "ranks"].map(|key| report[key].as_u64()));
            for (name, count) in
                report["counters"].as_object().context("a report has no counters")?
            {
                *totals.entry(name.clone()).or_default() += count.as_u64().unwrap_or_default();
            }
        }
        ensure!(!totals.is_empty(), "the job opened no NIC:\n{printed}");
        Ok((printed, Self(totals, places)))
    }

    pub fn get(&self, counter: &str) -> u64 {
        self.0[counter]
    }

    /// Whether the NICs call themselves just the ranks of a job of so many.
    pub fn are_of(&self, ranks: u64) -> bool {
        self.1.iter().copied().eq((0..ranks).map(|rank| [Some(rank), Some(ranks)]))
    }

    /// The layer leaves its own counts only if one is not zero.
    pub fn has_passed_any(&self) -> bool {
        self.0.contains_key("mpi_windows_passed")
    }

    /// Fails unless datagrams flowed just when they should have, and every frame was sound.
    pub fn check_link(&self, is_udp: bool) -> Result<()> {
        ensure!(
            (self.get("datagrams_received") != 0) == is_udp,
            "the wrong link was used: {self:?}"
        );
        ensure!(self.get("frames_malformed") == 0, "a NIC broke the protocol: {self:?}");
        Ok(())
    }
}
