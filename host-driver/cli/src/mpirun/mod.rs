//! Starts an MPI's own launcher with the settings that make that MPI use Ferrule. Where it could
//! not, and would quietly take another path, nothing is started.

mod arguments;
mod device;
pub mod env;
mod family;
mod hosts;
mod settings;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use self::arguments::Part;
pub use self::arguments::put_ours_first;
use self::family::Family;
use self::hosts::Hosts;
use self::settings::{Choices, Settings};
use crate::{installed, shell};

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start.
    #[arg(short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(ferrule::limits::JOB_RANKS)))]
    ranks: Option<u32>,
    #[command(flatten)]
    choices: Choices,
    /// Further options for that launcher, among which ours may stand, then the program and its arguments.
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Becomes the launcher, so it returns only on failure.
pub fn run(options: &Options) -> Result<ExitCode> {
    let parts = arguments::parts(&options.arguments);
    let ranks = arguments::ranks(&parts, options.ranks);
    // Open MPI 5 would prefer ours to the user's list.
    let has_own_preloads = (parts.iter().flat_map(Part::settings))
        .any(|(option, value)| option == "x" && value.starts_with("LD_PRELOAD="));
    let card = device::card(ranks)?;
    let Settings { launcher, family, layer, mut for_ranks, for_mpi } =
        Settings::new(&options.choices, card.is_some(), !has_own_preloads)?;
    for program in parts.iter().filter_map(|part| shell::program(part.program?.as_ref())) {
        let own = Family::of_program(&program).unwrap_or(family);
        ensure!(
            own == family,
            "{} was built with {own}, but {} belongs to {family}; name {own}'s launcher with --mpirun",
            program.display(),
            launcher.display()
        );
    }

    let hosts = Hosts::of(&parts);
    if !hosts.are_here() {
        installed::ensure_lasting(&layer)?;
    }
    for_ranks.extend(hosts.variable());
    let is_ours = |name: &str| name.starts_with("FERRULE_") || name.starts_with("FI_");
    for (name, value) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours))
    {
        for_ranks.entry(name).or_insert(value);
    }
    if let Some(card) = card {
        device::start_broker(card, ranks)?;
    }
    let mut command = Command::new(&launcher);
    command.envs(&for_ranks).envs(for_mpi);
    command.args(options.ranks.into_iter().flat_map(|ranks| ["-n".into(), ranks.to_string()]));
    // Open MPI's ranks on other hosts get only the variables that are named before their program.
    let exports = for_ranks.keys().filter(|_| family == Family::OpenMpi);
    let exports: Vec<OsString> = exports.flat_map(|name| ["-x".into(), name.clone()]).collect();
    command.args(&exports);
    for argument in &options.arguments {
        command.arg(argument).args(if argument == ":" { &exports[..] } else { &[] });
    }
    Err(command.exec()).with_context(|| format!("cannot start {}", launcher.display()))
}
