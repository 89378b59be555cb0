//! Writes the embedded files where programs can load them.
//!
//! Only the user can enter that folder. Its name comes from the contents, so it is the same on every host,
//! and no version overwrites another. A file appears whole or not at all, however many processes unpack at once.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use rustix::process::geteuid;

use super::embedded::File;

const NAME: &str = "ferrule-libraries";
const PRIVATE: u32 = 0o700;

/// The folder that has `files`, of which it writes any that are missing.
pub fn folder_with(files: &[File], version: &str) -> Result<PathBuf> {
    let top = place(version);
    unpack(files, &top, version).map_err(|cause| {
        anyhow!(
            "cannot unpack Ferrule's libraries in {}: {cause}; set XDG_DATA_HOME to another folder of yours",
            top.display()
        )
    })
}

/// Among the user's data and in no cache, since OpenSHMEM programs go on loading their library from there.
fn place(version: &str) -> PathBuf {
    let folder = |variable| env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    let at_home = || {
        // `sudo` may keep another user's HOME, and a compute node may mount it read-only.
        let home = folder("HOME").filter(|home| home.metadata().is_ok_and(|it| is_own(&it)))?;
        let top = home.join(".local/share").join(NAME);
        (top.join(version).exists() || access(&home, Access::WRITE_OK).is_ok()).then_some(top)
    };
    let temporary = || {
        let shared = folder("TMPDIR").unwrap_or("/tmp".into());
        shared.join(format!("{NAME}-{}", geteuid().as_raw()))
    };
    let data = folder("XDG_DATA_HOME").filter(|it| it.metadata().ok().is_none_or(|it| is_own(&it)));
    data.map(|data| data.join(NAME)).or_else(at_home).unwrap_or_else(temporary)
}

/// Fails for a `library` in the temporary folder, whose path is checked only here and now.
pub fn ensure_lasting(library: &Path) -> Result<()> {
    ensure!(
        !library.to_string_lossy().contains(&format!("/{NAME}-")),
        "with no writable home, Ferrule's libraries are in a temporary folder, which another user \
         could replace later or on another host; set XDG_DATA_HOME to a folder of yours"
    );
    Ok(())
}

fn is_own(file: &fs::Metadata) -> bool {
    file.uid() == geteuid().as_raw()
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)
}

fn unpack(files: &[File], top: &Path, version: &str) -> Result<PathBuf> {
    make_folder(top)?;
    let found = top.symlink_metadata()?;
    ensure!(
        found.is_dir() && is_own(&found) && found.mode() & 0o077 == 0,
        "it must be a folder that you own, with mode 700"
    );
    let runs_programs = !statvfs(top)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    ensure!(runs_programs, "its file system is mounted noexec");
    let folder = top.join(version);
    files.iter().try_for_each(|(path, bytes)| write(&folder.join(path), bytes))?;
    Ok(folder)
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let length = path.metadata().map(|it| it.len()).ok();
    if length == Some(bytes.len() as u64) {
        return Ok(());
    }
    let folder = path.parent().expect("a file is in a folder");
    make_folder(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(PRIVATE))
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    // Closed first, since a script that is open for writing cannot be run.
    let file = file.into_temp_path();
    // A sound file is never replaced: over NFS, that would crash the ranks that have loaded it.
    match if length.is_some() { file.persist(path) } else { file.persist_noclobber(path) } {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
