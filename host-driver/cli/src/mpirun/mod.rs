//! Starts an MPI's own launcher with the settings that make that MPI use Ferrule. Where it could
//! not, and would quietly take another path, nothing is started.

mod device;
mod family;
mod hosts;
pub mod libraries;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ferrule::variables::{LINK, MPIRUN, NOTIFY_LIBRARY, WINDOWS, Windows};

use self::family::Family;
use crate::launch::Link;

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start.
    #[arg(short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(ferrule::limits::JOB_RANKS)))]
    ranks: Option<u32>,
    /// What carries frames between ranks [default: FERRULE_LINK].
    #[arg(long, ignore_case = true)]
    link: Option<Link>,
    /// The launcher of the MPI that the program was built with [default: FERRULE_MPIRUN, or mpirun].
    #[arg(long, value_name = "LAUNCHER")]
    mpirun: Option<PathBuf>,
    /// Further options for that launcher, then the program and its arguments.
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Becomes the launcher, so it returns only on failure.
pub fn run(options: &Options) -> Result<ExitCode> {
    Link::check_inherited(options.link)?;
    let name = options.mpirun.clone().or_else(|| MPIRUN.path()).unwrap_or_else(|| "mpirun".into());
    let launcher = libraries::program(&name).with_context(|| {
        let name = name.display();
        format!(
            "cannot find `{name}`; install Open MPI or MPICH, or name its launcher with --mpirun"
        )
    })?;
    // Open MPI 5 would prefer ours to the user's list. Without it, the provider loads the layer.
    let sets_preloads = |pair: &[OsString]| {
        pair[0] == "-x" && pair[1].as_encoded_bytes().starts_with(b"LD_PRELOAD=")
    };
    let has_own_preloads = options.arguments.windows(2).any(sets_preloads);
    let card = device::card(options.ranks)?;
    let serves_windows =
        WINDOWS.get()? != Some(Windows::Mpi) && card.is_none() && !has_own_preloads;
    let (family, workarounds) = Family::of_launcher(&launcher, serves_windows)?;
    if let Some(program) = libraries::program(options.arguments[0].as_ref())
        && let Some(own) = Family::of_program(&program)
    {
        ensure!(
            own == family,
            "{} was built with {own}, but {} belongs to {family}; name {own}'s launcher with --mpirun",
            program.display(),
            launcher.display()
        );
    }

    let mut variables = rank_variables(options.link)?;
    variables.extend(hosts::variable(&options.arguments));
    if has_own_preloads {
        variables.remove(OsStr::new("LD_PRELOAD"));
    }
    if let Some(card) = card {
        device::start_broker(card, options.ranks)?;
        let unset = device::ON_CARDS.iter().filter(|(name, _)| env::var_os(name).is_none());
        variables.extend(unset.map(|&(name, value)| (name.into(), value.into())));
    }
    let mut command = Command::new(&launcher);
    command.envs(&variables).envs(family.settings().iter().copied());
    let defaults = family.defaults().iter().chain(workarounds).copied();
    command.envs(defaults.filter(|(name, _)| env::var_os(name).is_none()));
    let ranks = options.ranks.into_iter().flat_map(|ranks| ["-n".into(), ranks.to_string()]);
    // Open MPI's ranks on other hosts get only the variables that are named before their program.
    let exports = variables.keys().filter(|_| family == Family::OpenMpi);
    let exports: Vec<OsString> = exports.flat_map(|name| ["-x".into(), name.clone()]).collect();
    command.args(ranks).args(&exports);
    for argument in &options.arguments {
        command.arg(argument).args(if argument == ":" { &exports[..] } else { &[] });
    }
    Err(command.exec()).with_context(|| format!("cannot start {}", launcher.display()))
}

/// What every rank needs in its environment, under any MPI.
fn rank_variables(link: Option<Link>) -> Result<BTreeMap<OsString, OsString>> {
    let is_ours = |name: &str| name.starts_with("FERRULE_") || name.starts_with("FI_");
    let mut variables: BTreeMap<_, _> =
        env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)).collect();
    variables.insert("FI_PROVIDER".into(), "ferrule".into());
    variables.insert("FI_PROVIDER_PATH".into(), libraries::provider_folder()?.into());
    variables.extend(link.map(|link| (LINK.name().into(), link.name().into())));
    let layer = libraries::layer()?;
    variables.extend(libraries::preloads(&layer).map(|list| ("LD_PRELOAD".into(), list)));
    variables.insert(NOTIFY_LIBRARY.name().into(), NOTIFY_LIBRARY.get().unwrap_or(layer.into()));
    Ok(variables)
}
