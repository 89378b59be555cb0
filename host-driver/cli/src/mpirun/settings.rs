//! The variables that make a launcher's MPI use Ferrule.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrule::variables::{LINK, Link, MPIRUN, NOTIFY, NOTIFY_LIBRARY, WINDOWS, Windows};

use super::device;
use super::family::{Family, Variables};
use crate::{installed, shell};

#[derive(clap::Args)]
pub struct Choices {
    /// What carries frames between ranks: shm, or udp as between hosts [default: FERRULE_LINK].
    #[arg(long, value_parser = |text: &str| LINK.parse(text))]
    link: Option<Link>,
    /// The launcher of the MPI that the program was built with [default: FERRULE_MPIRUN, or mpirun].
    #[arg(long, value_name = "LAUNCHER")]
    mpirun: Option<PathBuf>,
}

pub struct Settings {
    pub launcher: PathBuf,
    pub family: Family,
    pub layer: PathBuf,
    /// What every rank needs in its environment, under any MPI.
    pub for_ranks: BTreeMap<OsString, OsString>,
    /// The MPI's own, which its launcher takes to other hosts unasked.
    pub for_mpi: BTreeMap<OsString, OsString>,
}

impl Settings {
    /// Unless it `preloads` the layer, the provider loads that.
    pub fn new(choices: &Choices, is_on_card: bool, preloads: bool) -> Result<Self> {
        LINK.unless(choices.link)?;
        let name = choices.mpirun.clone().or_else(|| MPIRUN.path()).unwrap_or("mpirun".into());
        let launcher = shell::program(&name).with_context(|| {
            let name = name.display();
            format!(
                "cannot find `{name}`; install Open MPI or MPICH, or name its launcher with --mpirun"
            )
        })?;
        let serves_windows = WINDOWS.get()? != Some(Windows::Mpi) && !is_on_card && preloads;
        let (family, workarounds) = Family::of_launcher(&launcher, serves_windows)?;
        let fixed = family.settings().iter().map(|&(name, value)| (name.into(), value.into()));
        let for_mpi =
            fixed.chain(unless_set(family.defaults())).chain(unless_set(workarounds)).collect();

        let mut provider = installed::library("libferrule-fi.so")?;
        provider.pop();
        let layer = installed::library("libferrule_mpi.so")?;
        let mut for_ranks = BTreeMap::from([
            ("FI_PROVIDER".into(), "ferrule".into()),
            ("FI_PROVIDER_PATH".into(), provider.into()),
            (NOTIFY_LIBRARY.name().into(), NOTIFY_LIBRARY.get().unwrap_or(layer.clone().into())),
        ]);
        for_ranks.extend(choices.link.map(|link| (LINK.name().into(), link.name().into())));
        let list = preload_list(&layer).filter(|_| preloads);
        for_ranks.extend(list.map(|list| ("LD_PRELOAD".into(), list)));
        for_ranks.extend(unless_set(if is_on_card { device::ON_CARDS } else { &[] }));
        Ok(Self { launcher, family, layer, for_ranks, for_mpi })
    }
}

/// Leaves out those to which the user has given another value.
fn unless_set(defaults: Variables) -> impl Iterator<Item = (OsString, OsString)> {
    // An MPI's variable may mean something when it is empty.
    let read = |name: &str| if name == NOTIFY.name() { NOTIFY.get() } else { env::var_os(name) };
    let kept =
        defaults.iter().filter(move |(name, value)| read(name).is_none_or(|it| it == *value));
    kept.map(|&(name, value)| (name.into(), value.into()))
}

/// `LD_PRELOAD` with `layer` last, so that the user's own tools are called first. The list cannot
/// hold a path with a space or a colon, and the provider then loads the layer.
fn preload_list(layer: &Path) -> Option<OsString> {
    let is_separator = |byte: &u8| b" :".contains(byte);
    let (old, own) = (env::var_os("LD_PRELOAD").unwrap_or_default(), layer.as_os_str().as_bytes());
    // `ferrule env` may have put a layer there already.
    let is_tool = |path: &&[u8]| !path.is_empty() && !path.ends_with(b"/libferrule_mpi.so");
    let tools = old.as_bytes().split(is_separator).filter(is_tool);
    let list = Vec::from_iter(tools.chain(Some(own).filter(|it| !it.iter().any(is_separator))));
    (!list.is_empty()).then(|| OsStr::from_bytes(&list.join(&b':')).into())
}
