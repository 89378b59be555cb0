//! Finds the files that come with the command: inside it, or wherever they were installed together.

mod embedded;
mod unpack;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::unpack::ensure_lasting;

/// Where a library may be from the command's folder: in the checkout that built it, or installed.
const LIBRARIES: &[&str] =
    &["../provider/release", "../provider/debug", ".", "../lib/ferrule", "../lib"];

/// The same for the card's firmware.
const FIRMWARE: &[&str] = &["../image", "../share/ferrule/firmware"];

/// Looks where the user says. Then the command's own copy comes first, since no other is sure to be of
/// its version.
pub fn library(name: &str) -> Result<PathBuf> {
    let chosen = env::var_os("FI_PROVIDER_PATH").unwrap_or_default();
    if let Some(file) = find(name, env::split_paths(&chosen)) {
        return Ok(file);
    }
    if let Some(files) = embedded::files() {
        return Ok(unpack::folder_with(files, &embedded::version())?.join(name));
    }
    find(name, near(LIBRARIES)).with_context(|| {
        format!(
            "cannot find {name}; keep the release archive's folders side by side, or set \
             FI_PROVIDER_PATH to its lib/ferrule or to the folder that `cargo xtask provider` prints"
        )
    })
}

pub fn firmware(name: &str) -> Option<PathBuf> {
    find(name, near(FIRMWARE))
}

/// Those `folders`, from this command's own.
fn near(folders: &[&str]) -> impl Iterator<Item = PathBuf> {
    let own = env::current_exe().unwrap_or_default();
    folders.iter().filter_map(move |folder| Some(own.parent()?.join(folder)))
}

/// The first file called `name` in `folders`.
fn find(name: &str, mut folders: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    folders
        .find_map(|folder| Some(folder.canonicalize().ok()?.join(name)).filter(|it| it.is_file()))
}
