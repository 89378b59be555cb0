//! `cargo xtask dist`: the release archive, which works wherever it is unpacked, and the Debian package.

mod deb;
pub mod installs;
mod notices;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::builder::Folders;
use crate::mpi::STENCIL;
use crate::provider::PACKAGES;
use crate::tools::{self, Workspace, command};

/// A `--dev` build starts from nothing here, and runs little.
const UNOPTIMISED: [(&str, &str); 2] =
    [("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")];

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

pub struct Release {
    pub archive: PathBuf,
    package: PathBuf,
}

pub fn build(&Options { dev }: &Options) -> Result<Release> {
    tools::install([("strip", "binutils")])?;
    let (folder, builder) = (Workspace::load()?.target_directory()?.join("dist"), Folders::find()?);
    // With a folder of its own, the changed flags do not make every other build start again.
    let builds = folder.with_file_name("dist-build");
    let (flag, profile) = if dev { ("", "debug") } else { ("--release", "release") };
    let mut cargo = command(&format!("cargo build --locked {flag} {PACKAGES} --config"));
    tools::run(cargo.arg(builder.hidden()).env("CARGO_TARGET_DIR", &builds).envs(UNOPTIMISED))?;
    let (built, image) = (builds.join(profile), crate::image::build(&Default::default())?);
    let scratch = tempfile::tempdir()?;
    let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let name = format!("ferrule-{version}-{machine}-linux{}", if dev { "-dev" } else { "" });
    let tree = Tree { top: scratch.path().join(&name), builder };

    let checkout = tools::checkout()?;
    for (folder, sources) in SOURCES {
        sources.iter().try_for_each(|source| tree.copy(folder, &checkout.join(source)))?;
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

    fs::create_dir_all(&folder)?;
    let archive = folder.join(format!("{name}.tar.gz"));
    let mut tar = command("tar --create --gzip --sort=name --owner=0 --group=0 --mode=a+rX,go-w");
    tools::run(tar.arg("--file").arg(&archive).arg("--directory").arg(scratch.path()).arg(name))?;
    let package = deb::build(&tree.top, &folder, dev).with_context(|| {
        format!("{} is complete, but the .deb needs Debian's tools", archive.display())
    })?;
    eprintln!("The Debian package is {}.", package.display());
    Ok(Release { archive, package })
}

/// The archive's files. None may name a folder of the builder's.
struct Tree {
    top: PathBuf,
    builder: Folders,
}

impl Tree {
    fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?.components().as_path())?;
        Ok(path)
    }

    fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let path = self.place(path)?;
        fs::write(&path, bytes)?;
        self.builder.check(&path)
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
        self.builder.check(&path)
    }
}
