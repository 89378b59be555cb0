//! Puts shared libraries that Cargo has built into the program that depends on them.
//!
//! Cargo builds a program's dependencies first, and the program again when one changes. But it does not
//! say where a shared library went, and a build script runs too early to look. A macro runs late enough,
//! so no second build is needed.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro::TokenStream;
use rustc_hash::FxBuildHasher;

/// A hash of the libraries with these file names, and an array of their bytes. There may be none in
/// `cargo check`, which links nothing. The calling package needs a build script, for its `OUT_DIR`.
#[proc_macro]
pub fn libraries(names: TokenStream) -> TokenStream {
    let own = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let profile = own.ancestors().find(|folder| folder.ends_with("build")).and_then(Path::parent);
    let names = names.to_string();
    let names: Vec<_> = names.split('"').skip(1).step_by(2).collect();
    let mut copies = profile.map(|folder| files_called(&names, folder)).unwrap_or_default();
    // Older ones are left from other features or sources.
    copies.sort_by_cached_key(|it| it.metadata().and_then(|it| it.modified()).ok());
    let (mut hash, mut array) = (0, String::new());
    for name in names {
        let Some(file) = copies.iter().rfind(|it| it.ends_with(name)) else {
            array += "&[],";
            continue;
        };
        let bytes = fs::read(file).unwrap_or_else(|it| panic!("cannot read {file:?}: {it}"));
        hash = FxBuildHasher.hash_one((hash, bytes));
        array += &format!("include_bytes!({file:?}),");
    }
    format!("({hash}, [{array}])").parse().expect("it is an expression")
}

/// At any depth, since the layout of Cargo's folder differs between its versions.
fn files_called(names: &[&str], folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if names.iter().any(|&it| name == it) {
            files.push(entry.path());
        } else if name != "incremental" && entry.file_type().is_ok_and(|it| it.is_dir()) {
            files.extend(files_called(names, &entry.path()));
        }
    }
    files
}
