//! `cargo xtask installs`: each way to install Ferrule, into an empty folder. An unprivileged user, who
//! cannot write there, then runs programs. The two ways that use git get the last commit.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{COMPLETIONS, Options, UNOPTIMISED};
use crate::mpi::{OPEN_MPI_PROGRAMS, RING, SUM};
use crate::tools::{self, Workspace, command};

const MPIRUN: &str = "ferrule mpirun -np 2 --mpirun mpirun.openmpi";
const NOBODY: u32 = 65534;

pub fn run(options: &Options) -> Result<()> {
    tools::install(OPEN_MPI_PROGRAMS.iter().copied().chain([("gcc", "gcc"), ("git", "git")]))?;
    let release = super::build(options)?;
    from_archive(&release.archive).context("from the archive")?;
    from_package(&release.package).context("from the package")?;
    with_cargo_install(options.dev).context("from the git URL")?;
    as_dependency(options.dev)?;
    println!("All four installs work.");
    Ok(())
}

fn from_archive(archive: &Path) -> Result<()> {
    let site = Site::new()?;
    tools::read(site.admin("tar --extract --strip-components=1 --file \"$0\"")?.arg(archive))?;
    site.run_programs()?;
    site.use_shared_files()
}

fn from_package(package: &Path) -> Result<()> {
    let site = Site::new()?;
    // With a copy of this machine's list of packages, dpkg checks what ours depends on.
    let install = "cd .. && mkdir -p var/lib/dpkg && cp /var/lib/dpkg/status var/lib/dpkg && \
        PATH=$PATH:/usr/sbin:/sbin dpkg --root=. --log=/dev/null --force-not-root --install \"$0\"";
    tools::read(site.admin(install)?.arg(package))?;
    site.run_programs()?;
    site.use_shared_files()
}

fn with_cargo_install(dev: bool) -> Result<()> {
    let (site, flag) = (Site::new()?, if dev { "--debug" } else { "" });
    let install = format!("cargo install --locked {flag} --root . --git \"$URL\" ferrule-cli");
    tools::run(&mut site.admin(&install)?)?;
    site.run_programs()?;
    site.expect(&format!("env -u HOME TMPDIR=$PWD {MPIRUN} ./ring"), "passed on 2")
}

fn as_dependency(dev: bool) -> Result<()> {
    let (site, flag) = (Site::new()?, if dev { "" } else { "--release" });
    let start = "cargo init --name tickets --vcs none && cargo add ferrule --git \"$URL\"";
    tools::run(&mut site.admin(start)?)?;
    let readme = fs::read_to_string(tools::checkout()?.join("README.md"))?;
    let example = readme.split("```").find_map(|block| block.strip_prefix("rust\n"));
    fs::write(site.prefix.join("src/main.rs"), example.context("the README has no example")?)?;
    says(&mut site.admin(&format!("cargo run {flag}"))?, "rank 0")
}

fn says(command: &mut Command, phrase: &str) -> Result<()> {
    let printed = tools::read(command)?;
    ensure!(printed.contains(phrase), "{command:?} did not say `{phrase}`:\n{printed}");
    Ok(())
}

fn shell(line: &str, folder: &Path) -> Command {
    let mut shell = Command::new("bash");
    shell.arg("-c").arg(format!("exec 2>&1; {line}")).current_dir(folder);
    shell
}

/// An empty prefix, and a user's empty home.
struct Site {
    _root: tempfile::TempDir,
    prefix: PathBuf,
    home: PathBuf,
    /// Who the user is, if we are root.
    other_user: Option<u32>,
}

impl Site {
    fn new() -> Result<Self> {
        let root = tempfile::tempdir()?;
        let [prefix, home] = ["usr", "home"].map(|name| root.path().join(name));
        [&prefix, &home].into_iter().try_for_each(fs::create_dir)?;
        tools::read(command("chmod a+rx").args([root.path(), &prefix]))?;
        let other_user = rustix::process::geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(&home, other_user, other_user)?;
        Ok(Self { _root: root, prefix, home, other_user })
    }

    /// We, in the prefix.
    fn admin(&self, line: &str) -> Result<Command> {
        let mut shell = shell(line, &self.prefix);
        shell.env("URL", format!("file://{}", tools::checkout()?.display())).envs(UNOPTIMISED);
        // Shared, so that a second run builds little.
        shell.env("CARGO_TARGET_DIR", Workspace::load()?.target_directory()?.join("installs"));
        Ok(shell)
    }

    /// The user runs `line`, with no variable but the path and their home.
    fn expect(&self, line: &str, phrase: &str) -> Result<()> {
        eprintln!("$ {line}");
        let mut shell = shell(line, &self.home);
        let path = format!("{}/bin:/usr/bin:/bin", self.prefix.display());
        shell.env_clear().env("HOME", &self.home).env("PATH", path);
        if let Some(id) = self.other_user {
            shell.uid(id).gid(id);
        }
        says(&mut shell, phrase)
    }

    fn run_programs(&self) -> Result<()> {
        tools::read(command("chmod --recursive a+rX,a-w").arg(&self.prefix))?;
        for (source, name) in
            [(RING, "ring.c"), (SUM, "sum.c"), ("tests/profile/ring.c", "threads.c")]
        {
            fs::copy(tools::checkout()?.join(source), self.home.join(name))?;
        }
        tools::read(command("chmod --recursive a+r").arg(&self.home))?;
        for (line, phrase) in [
            ("test $(id -u) != 0 && ferrule bench gups --table-log2 16", "verified"),
            ("mpicc.openmpi ring.c -o ring", ""),
            (&format!("FERRULE_STATS=counters {MPIRUN} ./ring"), "passed on 2"),
            ("ferrule stats counters", "messages"),
            ("ferrule oshcc -g sum.c -o sum && ferrule run -n 2 ./sum", "passed on 2"),
            ("ferrule profile -- ferrule run -n 2 ./sum", "sum.c"),
            (&format!("ferrule profile -- {MPIRUN} ./ring"), "MPI_Sendrecv"),
            ("ferrule cc -O1 -pthread threads.c -o threads", ""),
            ("ferrule profile -- ./threads ring", "threads"),
        ] {
            self.expect(line, phrase)?;
        }
        Ok(())
    }

    /// What only the archive and the package have.
    fn use_shared_files(&self) -> Result<()> {
        let sources = "../usr/share/ferrule/examples/stencil.c ../usr/share/ferrule/mpi/*.c";
        self.expect(&format!("mpicc.openmpi -O2 -I../usr/include {sources} -o stencil"), "")?;
        self.expect(
            &format!("FERRULE_STATS=notified {MPIRUN} ./stencil native 64 8 10"),
            "native",
        )?;
        self.expect("ferrule stats notified", "notifications")?;
        let completions = format!("source ../usr/{} && complete -p ferrule", COMPLETIONS[0].1);
        self.expect(&completions, "_ferrule")?;

        // It reads the firmware before it asks which card.
        self.expect("! FERRULE_DEVICE=vfio:none ferrule log", "FERRULE_DEVICE is")?;
        let damage = "cd share/ferrule/firmware && chmod u+w soc.elf && truncate -s 9 soc.elf";
        tools::read(&mut self.admin(damage)?)?;
        self.expect("! ferrule log", "not a soc.elf")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Otherwise only root could remove it.
        _ = command("chmod --recursive u+w").arg(&self.prefix).status();
    }
}
