//! `cargo xtask dist`: the release archive, which works wherever it is unpacked.

pub mod installs;
mod notices;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::mpi::STENCIL;
use crate::tools::{self, Workspace, command};

/// The host's side of a release.
pub const PACKAGES: &str = "-p ferrule-cli -p ferrule-ofi -p ferrule-mpi -p ferrule-shmem";

/// Folders of the archive, and the files or folders of the checkout whose files they get.
const SOURCES: [(&str, &[&str]); 6] = [
    (".", &["xtask/src/dist/README.md"]),
    ("include", &["host-driver/mpi/include"]),
    ("share/ferrule", &["firmware/wireshark/ferrule.lua"]),
    ("share/ferrule/mpi", &["host-driver/mpi/c"]),
    ("share/ferrule/examples", &[STENCIL]),
    ("share/doc/ferrule", &["LICENSE-APACHE", "LICENSE-MIT"]),
];

const FIRMWARE: [&str; 5] = ["acorn.img", "ac701.img", "kc705.img", "soc.elf", "rom.bin"];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/ferrule"),
    ("fish", "share/fish/vendor_completions.d/ferrule.fish"),
    ("zsh", "share/zsh/site-functions/_ferrule"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Build the host's side quickly, with checks, and not for speed.
    #[arg(long)]
    dev: bool,
}

/// Builds the archive, and returns its path.
pub fn build(&Options { dev }: &Options) -> Result<PathBuf> {
    tools::install([("strip", "binutils")])?;
    let (built, image) = (tools::build(PACKAGES, dev)?, crate::image::build(&Default::default())?);
    let scratch = tempfile::tempdir()?;
    let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let name = format!("ferrule-{version}-{machine}-linux{}", if dev { "-dev" } else { "" });
    let tree = Tree { top: scratch.path().join(&name), checkout: tools::checkout()? };

    for (folder, sources) in SOURCES {
        sources.iter().try_for_each(|source| tree.copy(folder, &tree.checkout.join(source)))?;
    }
    FIRMWARE.iter().try_for_each(|file| tree.copy("share/ferrule/firmware", &image.join(file)))?;
    tree.strip("bin/ferrule", &built.join("ferrule"))?;
    // A folder of their own, since libfabric loads every `*fi.so` beside the provider.
    for (library, name) in crate::provider::LIBRARIES {
        tree.strip(&format!("lib/ferrule/{name}"), &built.join(library))?;
    }
    crate::provider::add_openshmem(&tree.top.join("lib/ferrule"))?;
    for (shell, path) in COMPLETIONS {
        let mut ferrule = std::process::Command::new(built.join("ferrule"));
        tree.write(path, tools::read(ferrule.args(["completions", shell]))?.as_bytes())?;
    }
    tree.write("share/doc/ferrule/THIRD-PARTY", notices::gather()?.as_bytes())?;

    let folder = Workspace::load()?.target_directory()?.join("dist");
    fs::create_dir_all(&folder)?;
    let archive = folder.join(format!("{name}.tar.gz"));
    let mut tar = command("tar --create --gzip --sort=name --owner=0 --group=0 --mode=a+rX,go-w");
    tools::run(tar.arg("--file").arg(&archive).arg("--directory").arg(scratch.path()).arg(name))?;
    Ok(archive)
}

/// The archive's files. None may name the checkout.
struct Tree {
    top: PathBuf,
    checkout: PathBuf,
}

impl Tree {
    fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?.components().as_path())?;
        Ok(path)
    }

    fn check(&self, path: &Path) -> Result<()> {
        let checkout = self.checkout.join("");
        let checkout = checkout.as_os_str().as_bytes();
        let is_named = fs::read(path)?.windows(checkout.len()).any(|bytes| bytes == checkout);
        ensure!(!is_named, "{} has the checkout's path in it", path.display());
        Ok(())
    }

    fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let path = self.place(path)?;
        fs::write(&path, bytes)?;
        self.check(&path)
    }

    fn copy(&self, folder: &str, source: &Path) -> Result<()> {
        if source.is_dir() {
            return fs::read_dir(source)?.try_for_each(|entry| self.copy(folder, &entry?.path()));
        }
        let bytes =
            fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        self.write(Path::new(folder).join(source.file_name().unwrap_or_default()), &bytes)
    }

    /// Symbols stay, for backtraces and profiles.
    fn strip(&self, path: &str, source: &Path) -> Result<()> {
        let path = self.place(path)?;
        tools::read(command("strip --strip-debug -o").arg(&path).arg(source))?;
        self.check(&path)
    }
}
