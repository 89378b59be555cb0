//! The code keeps the layers that `docs/architecture.md` shows.

mod modules;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::modules::{Crate, Imports};

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

#[test]
fn no_crate_depends_on_one_above_it() {
    let manual = fs::read_to_string(checkout().join("docs/architecture.md")).unwrap();
    let table = manual.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    let rows: Vec<_> = table.lines().filter_map(|line| line.strip_prefix("| `")).collect();
    let row = |package: &Value| {
        let name = package["name"].as_str().unwrap();
        let row = rows.iter().position(|row| row.split('`').next() == Some(name));
        row.unwrap_or_else(|| panic!("add {name} to the crates in docs/architecture.md"))
    };
    let is_firmware =
        |path: &Value| Path::new(path.as_str().unwrap()).starts_with(checkout().join("firmware"));

    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    for package in packages {
        let place = row(package);
        // Those of tests and build scripts count too.
        let dependencies = package["dependencies"].as_array().unwrap();
        for used in dependencies.iter().filter(|it| it["path"].is_string()) {
            let leaves = is_firmware(&package["manifest_path"]) && !is_firmware(&used["path"]);
            let (user, name) = (&package["name"], &used["name"]);
            assert!(row(used) > place && !leaves, "{user} depends upward, on {name}");
        }
    }
    assert_eq!(packages.len(), rows.len(), "docs/architecture.md lists a crate that is gone");
}

fn add_crates(folder: &Path, imports: &mut Imports) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.file_name().unwrap().to_str().unwrap() {
            "lib.rs" | "main.rs" => Crate::read(&path).add_imports(imports),
            name if path.is_dir() && name != "target" && !name.starts_with('.') => {
                add_crates(&path, imports)
            }
            _ => {}
        }
    }
}

/// The modules whose imports lead back to them.
fn on_circles(imports: &Imports) -> Vec<&PathBuf> {
    let is_on_circle = |&module: &&PathBuf| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![module]);
        while let Some(user) = next.pop() {
            next.extend(imports.get(user).into_iter().flatten().filter(|&it| reached.insert(it)));
        }
        reached.contains(module)
    };
    imports.keys().filter(is_on_circle).collect()
}

#[test]
fn sibling_modules_import_each_other_in_no_circle() {
    let mut imports = Imports::new();
    add_crates(&checkout(), &mut imports);
    // One table gives each MPI call's signature both to our entry and to the MPI's own function, and
    // `pmpi` passes the latter on. Otherwise those signatures would be written twice.
    let layer = checkout().join("host-driver/mpi/src/layer");
    assert!(imports.get_mut(&layer.join("pmpi")).unwrap().remove(&layer.join("entries")));
    let circles = on_circles(&imports);
    assert!(circles.is_empty(), "move what these share to a module below them: {circles:#?}");
}

// The search skips such a module, and so does not take this case's text for code.
mod tests {
    use super::*;

    #[test]
    fn a_circle_is_found_through_children_exports_and_paths() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("one")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod one; mod two; mod three; mod below; mod above; pub use three::Three;"),
            ("one/mod.rs", "mod part; use crate::below::Below; // use crate::above::Above;"),
            ("one/part.rs", "use crate::{below, two::Two};"),
            ("two.rs", "use crate::Three;"),
            ("three.rs", "fn call() { super::one::call() }"),
            ("below.rs", "pub struct Below;"),
            ("above.rs", "use crate::two::Two;"),
        ] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let mut imports = Imports::new();
        add_crates(folder.path(), &mut imports);
        let expected = ["one", "three", "two"].map(|module| folder.path().join(module));
        assert_eq!(on_circles(&imports), expected.each_ref());
    }
}
