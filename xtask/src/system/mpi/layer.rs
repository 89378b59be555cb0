//! The MPI layer does its work however a program reaches its MPI, and only for a job that chose Ferrule.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Layout, Subject};
use crate::mpi::Totals;
use crate::system::hosts::Launcher;
use crate::tools::{self, command};

pub const PAIR: Layout = Layout::OneHost { link: "shm", ranks: 2 };

/// On each MPI, one of these fails without the layer.
const GROUPS: [&str; 2] = ["matched-receives", "graphs"];
const WITH_TOOL: &str = "passed\nthe tool saw 2215 receives, 61 graphs and 0 exchanges\n";

/// What the manual has for a launcher of the user's own, but for `LD_PRELOAD` and the variables that
/// steer round faults.
const RECIPE: &str = "FI_PROVIDER=ferrule OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_btl=self,ofi \
    OMPI_MCA_osc=^ucx OMPI_MCA_mtl_ofi_provider_include=ferrule \
    OMPI_MCA_btl_ofi_provider_include=ferrule OMPI_MCA_opal_common_ofi_provider_include=ferrule \
    MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1";

pub fn check(subject: &Subject) -> Result<()> {
    check_tools(subject).context("beside a profiling tool")?;
    check_fortran(subject).context("from Fortran")?;
    check_own_launcher(subject).context("under the MPI's own launcher")
}

pub fn expect(job: &mut Command, wanted: &str) -> Result<Totals> {
    let (printed, totals) = Totals::of(job)?;
    ensure!(printed == wanted, "{job:?} printed:\n{printed}");
    Ok(totals)
}

fn check_tools(subject: &Subject) -> Result<()> {
    let path = |name: &str| subject.programs.join(name);
    let (source, tool, checks) =
        (Path::new("tests/mpi/beside/tool.c"), path("tool.so"), path("checks.so"));
    subject.mpi.compile_with("-O0 -shared -fPIC", "tests/mpi", &checks)?;
    let link = |output: &str, options: &str, inputs: &[&Path]| {
        let mut compiler = subject.mpi.compiler(&path(output));
        tools::read(
            compiler.arg("-Wl,--no-as-needed").args(options.split_whitespace()).args(inputs),
        )
    };
    link("tool.so", "-shared -fPIC", &[source])?;
    link("tool-inside", "-fsanitize=address", &[source, &checks])?;
    link("tool-linked", "", &[&tool, &checks])?;
    link("module.so", "-shared", &[&tool, &checks])?;
    let mut compiler = command("cc -Wall -Wextra -Werror tests/mpi/beside/interpreter.c -o");
    tools::read(compiler.arg(path("interpreter")))?;

    let run = |job: &mut Command| expect(job.args(GROUPS), WITH_TOOL).map(drop);
    // The MPIs never free all of their memory.
    run(subject.mpirun(PAIR).arg(path("tool-inside")).env("ASAN_OPTIONS", "detect_leaks=0"))?;
    run(subject.mpirun(PAIR).args(["sh", "-c", "\"$0\" \"$@\""]).arg(path("tool-linked")))?;
    run(subject.mpirun(PAIR).arg(path("checks")).env("LD_PRELOAD", &tool))?;
    run(subject.mpirun(PAIR).args([path("interpreter"), path("module.so")]))?;
    // This takes the layer's place in the list.
    let preload = format!("LD_PRELOAD={}", tool.display());
    match subject.launcher {
        Launcher::OpenMpi => run(subject.mpirun(PAIR).args(["-x", &preload]).arg(path("checks"))),
        Launcher::Mpich => run(subject.mpirun(PAIR).args(["-genv", &preload]).arg(path("checks"))),
    }
}

fn check_fortran(subject: &Subject) -> Result<()> {
    // conda-forge's MPICH has modules that Debian's compiler is too old to read.
    let has_modules = matches!(subject.launcher, Launcher::OpenMpi);
    for binding in ["HEADER", "MODULE", "F08"].iter().take(if has_modules { 3 } else { 1 }) {
        let program = subject.programs.join(binding);
        let mut compiler = subject.mpi.fortran_compiler(&program);
        tools::read(compiler.args([&format!("-D{binding}"), "tests/mpi/beside/bindings.F90"]))?;
        let totals = expect(subject.mpirun(PAIR).arg(program), "passed\n")?;
        ensure!(!totals.has_passed_any(), "a call has gone round the NIC's atomics: {totals:?}");
    }
    Ok(())
}

fn check_own_launcher(subject: &Subject) -> Result<()> {
    let launch = |variables: &str| {
        let mut job = subject.built.job();
        job.arg(&subject.mpi.launcher).args(["-n", "2"]).arg(subject.programs.join("checks"));
        job.envs(variables.split_whitespace().filter_map(|it| it.split_once('=')));
        job.envs([
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        ]);
        job
    };
    expect(launch(RECIPE).args(GROUPS).args(["send-modes", "arithmetic"]), "passed\n")?;

    let counters = tempfile::tempdir()?;
    let printed = tools::read(launch("").arg("collectives").env("FERRULE_STATS", counters.path()))?;
    ensure!(printed == "passed\n", "with only FI_PROVIDER_PATH it printed:\n{printed}");
    ensure!(fs::read_dir(&counters)?.next().is_none(), "the MPI took the provider unasked");
    Ok(())
}
