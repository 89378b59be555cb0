//! `cargo xtask system-test launchers`: the recipes of `docs/cluster.md`, as they stand there, for MPI and
//! OpenSHMEM under Slurm and in containers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::hosts::{HOSTS, Hosts, JOB_TIME_LIMIT, Privilege};
use super::slurm::{self, Slurm};
use crate::mpi::{Built, Installation, OPEN_MPI_PROGRAMS, RING, SUM, Totals};
use crate::tools::{self, command};

/// What the suite has built and installed.
#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    built: Built,
    mpich: PathBuf,
    apptainer: PathBuf,
}

pub fn run() -> Result<()> {
    tools::install([OPEN_MPI_PROGRAMS, slurm::PROGRAMS, &[("ip", "iproute2")]].concat())?;
    let Built { command, provider } = Built::new(true)?;
    // A link would lead out of the container.
    let mpich = crate::conda::mpich()?.canonicalize()?;
    let paths = [command, provider, mpich, crate::conda::apptainer()?];
    tools::run(Hosts::enter(Privilege::Root, "inside-launchers")?.args(paths))
}

pub fn run_inside(setup: &Setup) -> Result<()> {
    let (_hosts, scratch) = (Hosts::create("launchers")?, tempfile::tempdir()?);
    let (slurm, home) = (Slurm::start(scratch.path())?, scratch.path().join("home"));
    lay_out(&setup.built, &home)?;
    fs::create_dir_all(home.join("image").join(setup.mpich.strip_prefix("/")?))?;
    let manual = fs::read_to_string(tools::checkout()?.join("docs/cluster.md"))?;
    let settings = manual.lines().find(|line| line.starts_with("eval ")).context("no `eval`")?;
    let recipes = Vec::from_iter(manual.lines().filter(|line| line.ends_with("-app")));
    ensure!(recipes.len() >= 4, "docs/cluster.md has only the recipes {recipes:?}");
    let path =
        format!("{}/bin:{}/bin:{}", home.display(), setup.apptainer.display(), env::var("PATH")?);

    let mpis = [(Installation::open_mpi(), "pmix"), (Installation::mpich(&setup.mpich), "pmi2")];
    for (mpi, protocol) in mpis {
        tools::read(mpi.compiler(&home.join("mpi-app")).arg(RING))?;
        // OpenSHMEM's are the same for every MPI.
        for recipe in recipes.iter().filter(|it| protocol == "pmix" || it.ends_with("mpi-app")) {
            let recipe = recipe.replace("pmix", protocol);
            eprintln!("{}: {recipe}", mpi.name);
            let mut job = slurm.command(&format!("{JOB_TIME_LIMIT} sh -ec"));
            job.arg(format!("{settings}; {recipe}")).current_dir(&home).env("PATH", &path);
            job.env("FERRULE_MPIRUN", &mpi.launcher).env_remove("FI_PROVIDER_PATH");
            // The image borrows this machine's programs. Root too gets a user namespace for each container.
            job.env("APPTAINER_BIND", format!("/usr,/etc,{}", setup.mpich.display()));
            job.env("APPTAINER_USERNS", "1").env("APPTAINER_CONFIGDIR", home.join("apptainer"));
            let (printed, totals) = Totals::of(&mut job)?;
            ensure!(printed.contains(&format!("passed on {}", HOSTS.len())), "it said:\n{printed}");
            ensure!(!totals.has_passed_any(), "the layer was not preloaded: {totals:?}");
            totals.check_link(true)?;
        }
    }
    Ok(())
}

/// Gives `home` the command, the OpenSHMEM program and an image.
fn lay_out(built: &Built, home: &Path) -> Result<()> {
    for folder in ["bin", "image/usr", "image/etc"] {
        fs::create_dir_all(home.join(folder))?;
    }
    for folder in ["bin", "lib", "lib64"] {
        symlink(format!("usr/{folder}"), home.join("image").join(folder))?;
    }
    fs::copy(&built.command, home.join("bin/ferrule"))?;
    tools::read(command("cp --recursive").arg(&built.provider).arg(home.join("lib")))?;
    let mut compile = command("env --unset FI_PROVIDER_PATH");
    compile.arg(home.join("bin/ferrule")).args(["oshcc", SUM, "-o"]).arg(home.join("shmem-app"));
    tools::read(&mut compile).map(drop)
}
