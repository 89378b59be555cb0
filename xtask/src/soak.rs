//! `cargo xtask soak`: builds `tests/soak` with its C programs, and runs it.

use std::path::PathBuf;
use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mpi::{self, Built, Installation, OPEN_MPI_PROGRAMS};
use crate::provider::COMMAND;
use crate::tools;

struct Soak {
    supervisor: PathBuf,
    provider: PathBuf,
    programs: Vec<Value>,
    _scratch: TempDir,
}

impl Soak {
    fn build(dev: bool) -> Result<Self> {
        tools::install(OPEN_MPI_PROGRAMS.iter().copied())?;
        let (Built { command, provider }, scratch) = (Built::new(dev)?, tempfile::tempdir()?);
        let mut programs = Vec::new();
        for (name, mpi) in [
            ("open-mpi", Installation::open_mpi()),
            ("mpich", Installation::mpich(&crate::conda::mpich()?)),
        ] {
            let path = scratch.path().join(name);
            mpi.compile("tests/soak/programs/mpi.c", &path)?;
            let launcher = json!([command, "mpirun", "--mpirun", mpi.launcher]);
            programs.push(json!({ "name": name, "launcher": launcher, "path": path }));
        }
        let path = scratch.path().join("openshmem");
        let source = tools::checkout()?.join("tests/soak/programs/shmem.c");
        tools::read(crate::oshcc::compiler(&provider, "oshcc", &path).arg(source))?;
        programs.push(json!({ "name": "openshmem", "launcher": [command, "run"], "path": path }));
        // With the command selected, it shares that one's builds of their dependencies.
        let targets = format!("{COMMAND} -p ferrule-soak --bin ferrule-soak");
        let supervisor = tools::build(&targets, dev)?.join("ferrule-soak");
        Ok(Self { supervisor, provider, programs, _scratch: scratch })
    }

    fn command(&self) -> Command {
        let mut soak = Command::new(&self.supervisor);
        soak.args(self.programs.iter().map(|program| format!("--program={program}")));
        mpi::set_environment(&mut soak, &self.provider);
        soak
    }

    /// Runs the fewest rounds, which must succeed just if `options` have no fault.
    fn expect(&self, options: &str, verdict: &str) -> Result<()> {
        let output = self.command().args(["--minutes", "0"]).args(options.split(' ')).output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        let is_right = output.status.success() != options.contains("--fault");
        ensure!(is_right && said.contains(verdict), "a soak with {options} said:\n{said}");
        Ok(())
    }
}

pub fn run(dev: bool, arguments: &[String]) -> Result<()> {
    tools::run(Soak::build(dev)?.command().args(arguments))
}

/// The C programs pass, and each check can fail on them. The package's own tests have the rest.
pub fn check() -> Result<()> {
    let soak = &Soak::build(true)?;
    soak.expect("--only open-mpi,mpich,openshmem", "6 lasting jobs did 8 rounds")?;
    let check_faults = |name: &str| -> Result<()> {
        let fails =
            |fault, verdict| soak.expect(&format!("--only {name} --fault {fault}"), verdict);
        fails("corrupt", "failed: wrong result of a put")?;
        fails("hang --patience 1", "has not answered in 1s")?;
        fails("leak", "growth in resident KiB")
    };
    thread::scope(|scope| {
        let openshmem = scope.spawn(|| check_faults("openshmem"));
        check_faults("mpich").and(openshmem.join().expect("a soak's thread panicked"))
    })
}
