//! The archive's files as a Debian package, under `/usr`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::provider::LIBRARIES;
use crate::tools::{self, command};

/// Moves the files of `top` into a package in `folder`.
pub fn build(top: &Path, folder: &Path, dev: bool) -> Result<PathBuf> {
    tools::install([("dpkg-deb", "dpkg"), ("dpkg-shlibdeps", "dpkg-dev")])?;
    let scratch = top.with_file_name("debian");
    let root = scratch.join("ferrule");
    fs::create_dir_all(root.join("DEBIAN"))?;
    fs::remove_file(top.join("README.md"))?;
    fs::rename(top, root.join("usr"))?;

    // It refuses to run without this file.
    fs::write(scratch.join("control"), "")?;
    let mut needs = command("dpkg-shlibdeps -O");
    needs.current_dir(top.with_file_name("")).arg(root.join("usr/bin/ferrule"));
    needs.args(LIBRARIES.map(|(_, name)| root.join("usr/lib/ferrule").join(name)));
    let needs = tools::read(&mut needs)?;
    let needs = needs.trim().trim_start_matches("shlibs:Depends=");

    let version = format!("{}{}", env!("CARGO_PKG_VERSION"), if dev { "~dev" } else { "" });
    let machine = tools::read(&mut command("dpkg --print-architecture"))?.trim().to_owned();
    let control = format!(
        "Package: ferrule\nVersion: {version}\nArchitecture: {machine}\n\
         Maintainer: The Ferrule project\nSection: net\nPriority: optional\n\
         Depends: {needs}\nSuggests: openmpi-bin, gcc\n\
         Description: open SmartNIC for MPI and PGAS programs\n \
         The ferrule command, a libfabric provider, OpenSHMEM and the cards' firmware.\n"
    );
    fs::write(root.join("DEBIAN/control"), control)?;
    tools::read(command("chmod --recursive a+rX,go-w").arg(&root))?;
    let package = folder.join(format!("ferrule_{version}_{machine}.deb"));
    tools::read(command("dpkg-deb --build --root-owner-group -Zgzip").arg(root).arg(&package))?;
    Ok(package)
}
