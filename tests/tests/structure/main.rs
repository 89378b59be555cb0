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

/// The modules that may lie on circles, each because it and its users name each other's types.
const HUBS: &[&str] = &[
    // A port holds its pool, whose fields are private to the code that runs in a transaction.
    "firmware/src/matching/pool",
    // The loops over single words are the fast paths of their own importers.
    "firmware/src/rma/words",
    // As in verbs, a domain makes queues and memory that refer to it, and windows notify queues.
    "host-driver/src/domain",
    "host-driver/src/memory",
    // An operation holds any kind of memory, and each kind converts to that.
    "host-driver/src/memory/local",
    // Our entries wrap the MPI's, and the MPI's ABI is found by calling it.
    "host-driver/mpi/src/layer/entries",
    "host-driver/mpi/src/layer/abi",
    // A window holds its parts, whose methods are the window's, and some lie in its control words.
    "host-driver/mpi/src/layer/rma/window",
    "host-driver/mpi/src/layer/rma/attachments",
    // libfabric's objects open each other through tables of calls, and point back to their makers.
    "host-driver/ofi/src/calls/fabric",
    "host-driver/ofi/src/calls/endpoint",
    "host-driver/ofi/src/domain",
    // The MPI layer and the endpoints both take part in a synchronous send.
    "host-driver/ofi/src/synchronous",
    // The tallies hold the evidence about threads, which names their spots.
    "host-driver/profile/src/analysis/tally",
    // OpenSHMEM's calls find all state through one global, and teams and contexts own each other.
    "host-driver/shmem/src/world",
    "host-driver/shmem/src/teams",
    // The agenda holds every part's events, and a node is its station's platform.
    "hw-model/src/model/agenda",
    "hw-model/src/model/node",
    // A row names its peer, and a peer is run by the file that has its rows.
    "xtask/src/compare/peers",
];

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

/// Whether `module`'s imports lead back to it, without passing through any of `avoided`.
fn is_on_circle(imports: &Imports, module: &PathBuf, avoided: &[PathBuf]) -> bool {
    let (mut reached, mut next) = (BTreeSet::new(), vec![module]);
    while let Some(user) = next.pop() {
        let used = imports.get(user).into_iter().flatten();
        next.extend(used.filter(|&it| !avoided.contains(it) && reached.insert(it)));
    }
    reached.contains(module)
}

#[test]
fn sibling_modules_import_each_other_in_no_circle_but_through_a_hub() {
    let mut imports = Imports::new();
    add_crates(&checkout(), &mut imports);
    let hubs: Vec<_> = HUBS.iter().map(|hub| checkout().join(hub)).collect();
    let circles: Vec<_> = imports.keys().filter(|it| is_on_circle(&imports, it, &hubs)).collect();
    assert!(circles.is_empty(), "move what these share to a module below them: {circles:#?}");
    // This also shows that the search finds circles.
    let idle: Vec<_> = hubs.iter().filter(|hub| !is_on_circle(&imports, hub, &[])).collect();
    assert!(idle.is_empty(), "these are on no circle; take them out of HUBS: {idle:#?}");
}
