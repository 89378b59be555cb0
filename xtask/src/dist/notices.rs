//! The licences of the crates that are linked into the archive's programs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::suites::SOFT_CORE;
use crate::tools::{self, command};

/// Each text once, after the crates that come under it.
pub fn gather() -> Result<String> {
    let mut texts = BTreeMap::new();
    let host = |arguments: &str| Ok(command(&format!("cargo {arguments}")));
    add(&mut texts, host, crate::provider::PACKAGES, "host-tuple")?;
    add(&mut texts, crate::image::cargo, "", SOFT_CORE)?;
    let mut notices = String::new();
    for (text, crates) in texts {
        let crates = Vec::from_iter(crates).join("\n");
        writeln!(notices, "{}\n{crates}\n\n{text}", "=".repeat(80))?;
    }
    Ok(notices)
}

fn add(
    texts: &mut BTreeMap<String, BTreeSet<String>>,
    cargo: impl Fn(&str) -> Result<Command>,
    packages: &str,
    target: &str,
) -> Result<()> {
    let tree = format!("tree --edges normal,no-proc-macro --prefix none {packages}");
    let linked = tools::read(&mut cargo(&tree)?)?;
    let metadata = format!("metadata --format-version 1 --filter-platform {target}");
    let metadata: Value = serde_json::from_str(&tools::read(&mut cargo(&metadata)?)?)?;
    for package in metadata["packages"].as_array().context("Cargo named no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if field("source").is_empty() || !linked.lines().any(|line| line.starts_with(&name)) {
            continue;
        }
        let mut own = Vec::new();
        for entry in fs::read_dir(Path::new(field("manifest_path")).with_file_name(""))? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().to_uppercase();
            let is_notice = ["LICEN", "COPYING", "NOTICE"].iter().any(|it| file.starts_with(it));
            if is_notice && entry.path().is_file() {
                own.push(fs::read_to_string(entry.path())?);
            }
        }
        if own.is_empty() {
            own.push("These crates name their licences, and come with no text.\n".into());
        }
        for text in own {
            texts.entry(text).or_default().insert(format!("{name} ({})", field("license")));
        }
    }
    Ok(())
}
