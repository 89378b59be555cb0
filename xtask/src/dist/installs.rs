//! `cargo xtask installs`: the three ways to install Ferrule, each from an empty folder. The two
//! that use git get the last commit.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{COMPLETIONS, Options};
use crate::mpi::OPEN_MPI_PROGRAMS;
use crate::tools::{self, Workspace};

const GUPS: &str = "ferrule bench gups --table-log2 16";
const MPIRUN: &str = "ferrule mpirun --mpirun mpirun.openmpi -n 2";

pub fn run(options: &Options) -> Result<()> {
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain([("gcc", "gcc"), ("git", "git")]))?;
    from_archive(&super::build(options)?)?;
    with_cargo_install(options.dev)?;
    as_dependency(options.dev)?;
    println!("All three installs work.");
    Ok(())
}

fn from_archive(archive: &Path) -> Result<()> {
    let user = User::new()?;
    tools::read(user.shell("tar --extract --strip-components=1 --file \"$0\"").arg(archive))?;
    user.expect(GUPS, "verified")?;

    let sources = "share/ferrule/examples/stencil.c share/ferrule/mpi/*.c";
    user.run(&format!("mpicc.openmpi -O2 -Iinclude {sources} -o stencil"))?;
    user.expect(&format!("FERRULE_STATS=counters {MPIRUN} ./stencil native 64 8 10"), "native")?;
    user.expect("ferrule stats counters", "notifications")?;

    fs::copy(tools::checkout()?.join("tests/profile/ring.c"), user.path("ring.c"))?;
    user.run("ferrule cc -O1 -pthread ring.c -o ring")?;
    user.expect("ferrule profile -- ./ring ring", "threads")?;

    // It reads the firmware before it asks which card.
    user.expect("! FERRULE_DEVICE=vfio:none ferrule log", "FERRULE_DEVICE is")?;
    user.expect("truncate -cs 9 share/ferrule/firmware/soc.elf && ! ferrule log", "not a soc.elf")?;
    user.expect(&format!("source {} && complete -p ferrule", COMPLETIONS[0].1), "_ferrule")
}

fn with_cargo_install(dev: bool) -> Result<()> {
    let (user, flag) = (User::new()?, if dev { "--debug" } else { "" });
    user.run(&format!("cargo install --locked {flag} --root . --git \"$URL\" ferrule-cli"))?;
    user.expect(GUPS, "verified")?;
    user.expect(&format!("! {MPIRUN} true"), "release archive")
}

fn as_dependency(dev: bool) -> Result<()> {
    let (user, flag) = (User::new()?, if dev { "" } else { "--release" });
    user.run("cargo init --name tickets --vcs none && cargo add ferrule --git \"$URL\"")?;
    let readme = fs::read_to_string(tools::checkout()?.join("README.md"))?;
    let example = readme.split("```").find_map(|block| block.strip_prefix("rust\n"));
    fs::write(user.path("src/main.rs"), example.context("the README has no example")?)?;
    user.run(&format!("cargo build {flag}"))?;
    user.expect(&format!("cargo run {flag}"), "rank 0")
}

/// Someone with an empty folder, whose `bin` is on the path, and with no setting of Ferrule's.
struct User {
    home: tempfile::TempDir,
    checkout: PathBuf,
    /// Shared, so that a second run builds little.
    builds: PathBuf,
}

impl User {
    fn new() -> Result<Self> {
        let builds = Workspace::load()?.target_directory()?.join("installs");
        Ok(Self { home: tempfile::tempdir()?, checkout: tools::checkout()?, builds })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(format!("PATH=$PWD/bin:$PATH; exec 2>&1; {line}"));
        for (name, _) in std::env::vars_os() {
            if ["FERRULE_", "FI_", "LD_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
                shell.env_remove(name);
            }
        }
        shell.env("URL", format!("file://{}", self.checkout.display()));
        shell.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        shell.env("CARGO_TARGET_DIR", &self.builds);
        shell.envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")]);
        shell.current_dir(&self.home);
        shell
    }

    fn run(&self, line: &str) -> Result<()> {
        self.expect(line, "")
    }

    fn expect(&self, line: &str, phrase: &str) -> Result<()> {
        eprintln!("$ {line}");
        let printed = tools::read(&mut self.shell(line))?;
        ensure!(printed.contains(phrase), "`{line}` did not say `{phrase}`:\n{printed}");
        Ok(())
    }
}
