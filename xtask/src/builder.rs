//! The builder's own folders, which nothing that is shipped may name.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::tools::{self, Workspace, command};

/// Each with its final slash, and what stands in its place.
pub struct Folders([(String, &'static str); 4]);

impl Folders {
    pub fn find() -> Result<Self> {
        let cargo = env::var_os("CARGO_HOME").map(PathBuf::from);
        let cargo = cargo.or_else(|| Some(env::home_dir()?.join(".cargo")));
        let rust = tools::read(&mut command("rustc --print sysroot"))?;
        let folders = [
            (cargo.context("set CARGO_HOME or HOME")?, "cargo/"),
            (rust.trim().into(), "rust/"),
            (tools::checkout()?, ""),
            (Workspace::load()?.target_directory()?, "target/"),
        ];
        Ok(Self(folders.map(|(folder, name)| (folder.join("").display().to_string(), name))))
    }

    /// The value of Cargo's `--config` that keeps them out of panic messages and debug information.
    pub fn hidden(&self) -> String {
        let flags =
            self.0.iter().map(|(folder, name)| format!("--remap-path-prefix={folder}={name}"));
        format!("target.'cfg(all())'.rustflags = {:?}", Vec::from_iter(flags))
    }

    pub fn check(&self, file: &Path) -> Result<()> {
        let text = String::from_utf8_lossy(&std::fs::read(file)?).into_owned();
        // One such as `/src/` is part of many a relative path.
        self.0.iter().filter(|(folder, _)| folder.matches('/').count() > 2).try_for_each(
            |(folder, _)| {
                ensure!(
                    !text.contains(folder),
                    "{} names {folder}; unset RUSTFLAGS",
                    file.display()
                );
                Ok(())
            },
        )
    }
}
