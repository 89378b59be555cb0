//! `ferrule env`: the settings of `ferrule mpirun`, for a job that something else starts. They lack only
//! what depends on that job's hosts.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::device;
use super::settings::{Choices, Settings};
use crate::{installed, shell};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    choices: Choices,
    /// What is to read them.
    #[arg(long, default_value = "sh", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A POSIX shell: eval "$(ferrule env)"
    Sh,
    /// Environment Modules or Lmod.
    Module,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let script = script(options);
    if script.is_err() && matches!(options.format, Format::Sh) {
        // `eval` of nothing would succeed, and the job would take another network.
        crate::print("false")?;
    }
    crate::print(&script?)
}

fn script(options: &Options) -> Result<String> {
    let settings = Settings::new(&options.choices, device::card(None)?.is_some(), true)?;
    installed::ensure_lasting(&settings.layer)?;
    if std::env::var_os("FI_PROVIDER_PATH").is_some() {
        eprintln!(
            "ferrule: FI_PROVIDER_PATH is set, and libraries there come before the command's own"
        );
    }
    let mut lines =
        Vec::from_iter(matches!(options.format, Format::Module).then(|| "#%Module".into()));
    for (name, value) in settings.for_ranks.iter().chain(&settings.for_mpi) {
        let name = name.to_string_lossy();
        let value = value.to_str().with_context(|| format!("{name} would not be UTF-8"))?;
        lines.push(match options.format {
            Format::Sh => format!("export {name}={}", shell::quoted(value)),
            // Whoever loads the module keeps their own tools, and gets none of its writer's.
            Format::Module if name == "LD_PRELOAD" => {
                format!("append-path {name} {}", tcl_quoted(&settings.layer.to_string_lossy()))
            }
            Format::Module => format!("setenv {name} {}", tcl_quoted(value)),
        });
    }
    Ok(lines.join("\n"))
}

fn tcl_quoted(word: &str) -> String {
    let escaped = word.chars().flat_map(|it| [r#""$[\"#.contains(it).then_some('\\'), Some(it)]);
    format!("\"{}\"", String::from_iter(escaped.flatten()))
}
