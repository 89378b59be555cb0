//! `ferrule oshcc` and `ferrule oshc++`: the compilers' wrappers that come with the OpenSHMEM library.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::installed;

#[derive(clap::Args)]
#[command(disable_help_flag = true, disable_version_flag = true)]
pub struct Options {
    /// The compiler's arguments. FERRULE_SHMEM_CC and FERRULE_SHMEM_CXX name another compiler.
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(options: &Options, wrapper: &str) -> Result<ExitCode> {
    let wrapper =
        installed::library("libferrule_shmem.so")?.with_file_name("openshmem/bin").join(wrapper);
    if let Err(warning) = installed::ensure_lasting(&wrapper) {
        eprintln!("ferrule: do not keep this program: {warning}");
    }
    let cause = Command::new(&wrapper).args(&options.arguments).exec();
    Err(cause).with_context(|| format!("cannot run {}", wrapper.display()))
}
