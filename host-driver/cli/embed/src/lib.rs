//! Puts a shared library that Cargo has built into the program that depends on it.
//!
//! Cargo builds a program's dependencies first, and the program again when one changes. But it does not
//! say where a shared library went, and a build script runs too early to look. A macro runs late enough,
//! so no second build is needed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro::TokenStream;

/// The bytes of the library with this file name. There may be none in `cargo check`, which links
/// nothing. The calling package needs a build script, for its `OUT_DIR`.
#[proc_macro]
pub fn library(name: TokenStream) -> TokenStream {
    let own = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let profile = own.ancestors().find(|folder| folder.ends_with("build")).and_then(Path::parent);
    let name = name.to_string();
    let copies = profile.map(|folder| files_called(name.trim_matches('"'), folder));
    // Older ones are left from other features or sources.
    let newest = copies
        .into_iter()
        .flatten()
        .max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok());
    let code = newest.map_or("&[]".into(), |file| format!("include_bytes!({file:?})"));
    code.parse().expect("it is an expression")
}

/// At any depth, since the layout of Cargo's folder differs between its versions.
fn files_called(name: &str, folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name() == name {
            files.push(entry.path());
        } else if entry.file_name() != "incremental"
            && entry.file_type().is_ok_and(|it| it.is_dir())
        {
            files.extend(files_called(name, &entry.path()));
        }
    }
    files
}
