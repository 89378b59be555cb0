//! The libraries that the command carries, and where it unpacks them.

#![cfg(feature = "libraries")]

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use common::{fails_saying, ferrule, succeeds};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// `ferrule oshcc`, for which only `variable` names a `folder`.
fn oshcc(variable: &str, folder: &Path) -> Command {
    let mut command = ferrule("oshcc");
    for name in ["XDG_DATA_HOME", "HOME", "TMPDIR", "FI_PROVIDER_PATH"] {
        command.env_remove(name);
    }
    command.env(variable, folder);
    command
}

fn only_entry(folder: &Path) -> PathBuf {
    let entries = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    <[_; 1]>::try_from(entries).map(|[entry]| entry).unwrap()
}

#[test]
fn the_command_alone_builds_and_runs_an_openshmem_program() {
    let home = tempfile::tempdir().unwrap();
    let program = home.path().join("sum");
    let mut compile = oshcc("HOME", home.path());
    succeeds(compile.arg(format!("{CHECKOUT}/tests/install/sum.c")).arg("-o").arg(&program));
    // Cargo's would lead to its own copy of the library.
    let printed = succeeds(ferrule("run -n 2").arg(&program).env_remove("LD_LIBRARY_PATH"));
    assert_eq!(printed, "passed on 2 PEs\n");

    let folder = only_entry(&home.path().join(".local/share/ferrule-libraries"));
    for part in ["bin", "include", "pkgconfig"] {
        let mut diff = Command::new("diff");
        diff.arg("-r").arg(format!("{CHECKOUT}/host-driver/shmem/{part}"));
        succeeds(diff.arg(folder.join("openshmem").join(part)));
    }
}

#[test]
fn many_unpack_at_once_with_no_home_and_damage_is_mended() {
    let temporary = tempfile::tempdir().unwrap();
    let unpack = || succeeds(oshcc("TMPDIR", temporary.path()).arg("--version"));
    thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(unpack))));
    let top = only_entry(temporary.path());
    assert_eq!(top.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let folder = only_entry(&top);
    assert_eq!(folder.read_dir().unwrap().count(), 4, "three libraries and `openshmem`");

    let files = ["libferrule-fi.so", "libferrule_mpi.so"].map(|name| folder.join(name));
    let read = || files.each_ref().map(|file| fs::read(file).unwrap());
    let before = read();
    fs::write(&files[0], "cut short").unwrap();
    fs::remove_file(&files[1]).unwrap();
    unpack();
    assert!(read() == before && before.iter().all(|bytes| bytes.starts_with(b"\x7fELF")));
}

#[test]
fn a_folder_that_others_could_change_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let [top, other] = ["ferrule-libraries", "other"].map(|name| data.path().join(name));
    let is_refused = || {
        let mut command = oshcc("XDG_DATA_HOME", data.path());
        fails_saying(command.arg("--version"), &["mode 700", "set XDG_DATA_HOME"]);
        assert_eq!(top.read_dir().unwrap().count(), 0);
    };
    fs::create_dir(&top).unwrap();
    fs::set_permissions(&top, Permissions::from_mode(0o770)).unwrap();
    is_refused();
    fs::set_permissions(&top, Permissions::from_mode(0o700)).unwrap();
    fs::rename(&top, &other).unwrap();
    symlink(other, &top).unwrap();
    is_refused();
}
