//! Compiles our OpenSHMEM programs.

use std::path::Path;
use std::process::Command;

pub const WARNINGS: [&str; 4] = ["-O1", "-Wall", "-Wextra", "-Werror"];

/// The start of a command that builds `program` against the libraries in `folder`.
pub fn compiler(folder: &Path, wrapper: &str, program: &Path) -> Command {
    let mut compiler = Command::new(folder.join("openshmem/bin").join(wrapper));
    compiler.args(WARNINGS).arg("-o").arg(program);
    compiler
}
