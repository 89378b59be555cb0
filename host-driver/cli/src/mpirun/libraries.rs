//! Finds Ferrule's shared libraries, and the user's programs.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use crate::installed;

const PROVIDER: &str = "libferrule-fi.so";
const LAYER: &str = "libferrule_mpi.so";

fn folders_in(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map_or_else(Vec::new, |list| env::split_paths(&list).collect())
}

/// The file that a shell would run for `name`. Links stay, since a launcher may look at its name.
pub fn program(name: &Path) -> Option<PathBuf> {
    let folders = if name.components().count() > 1 { vec![".".into()] } else { folders_in("PATH") };
    let file = folders.iter().map(|folder| folder.join(name)).find(|file| file.is_file())?;
    path::absolute(file).ok()
}

/// Looks where the user says, then in the checkout that built this command, then in an installation.
pub fn find(library: &str) -> Result<PathBuf> {
    let near = installed::near(installed::LIBRARIES);
    installed::find(library, folders_in("FI_PROVIDER_PATH").into_iter().chain(near)).with_context(|| {
        format!(
            "cannot find {library}, which `cargo install` leaves out; set FI_PROVIDER_PATH to a \
             release archive's lib/ferrule, or to the folder that `cargo xtask provider` prints \
             in a checkout"
        )
    })
}

pub fn provider_folder() -> Result<PathBuf> {
    Ok(find(PROVIDER)?.parent().expect("a file is in a folder").into())
}

pub fn layer() -> Result<PathBuf> {
    find(LAYER)
}

/// `LD_PRELOAD` with `layer` last, so that the user's own tools are called first. The list cannot
/// hold a path with a space or a colon, and the provider then loads the layer.
pub fn preloads(layer: &Path) -> Option<OsString> {
    let mut list: Vec<_> = env::var_os("LD_PRELOAD").into_iter().collect();
    let fits = !layer.as_os_str().as_encoded_bytes().iter().any(|byte| b" :".contains(byte));
    list.extend(fits.then(|| layer.into()));
    list.retain(|it| !it.is_empty());
    (!list.is_empty()).then(|| list.join(":".as_ref()))
}
