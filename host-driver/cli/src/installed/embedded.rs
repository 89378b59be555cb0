//! What an archive has in `lib/ferrule`, inside the command: `cargo install` installs nothing else.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// A path in that folder, and its contents.
pub type File = (&'static str, &'static [u8]);

/// The hash and the bytes of the first few files, which are too long to hash at every start.
#[cfg(feature = "libraries")]
static LIBRARIES: (u64, [&[u8]; 3]) =
    ferrule_embed::libraries!("libferrule_fi.so", "libferrule_mpi.so", "libferrule_shmem.so");

#[cfg(feature = "libraries")]
static FILES: &[File] = {
    macro_rules! openshmem {
        ($path:literal) => {
            (concat!("openshmem/", $path), include_bytes!(concat!("../../../shmem/", $path)))
        };
    }
    &[
        ("libferrule-fi.so", LIBRARIES.1[0]),
        ("libferrule_mpi.so", LIBRARIES.1[1]),
        ("libferrule_shmem.so", LIBRARIES.1[2]),
        openshmem!("bin/oshc++"),
        openshmem!("bin/oshcc"),
        openshmem!("bin/oshrun"),
        openshmem!("include/ferrule_shmem_calls.h"),
        openshmem!("include/ferrule_shmem_generic.h"),
        openshmem!("include/mpp/pshmem.h"),
        openshmem!("include/mpp/shmem.h"),
        openshmem!("include/mpp/shmemx.h"),
        openshmem!("include/pshmem.h"),
        openshmem!("include/shmem.h"),
        openshmem!("include/shmemx.h"),
        openshmem!("pkgconfig/ferrule-shmem.pc"),
    ]
};

#[cfg(not(feature = "libraries"))]
static LIBRARIES: (u64, [&[u8]; 0]) = (0, []);
#[cfg(not(feature = "libraries"))]
static FILES: &[File] = &[];

/// All of them, if this build has them.
pub fn files() -> Option<&'static [File]> {
    Some(FILES)
        .filter(|files| !files.is_empty() && files.iter().all(|(_, bytes)| !bytes.is_empty()))
}

/// A name that differs whenever their contents do.
pub fn version() -> String {
    let (hash, libraries) = &LIBRARIES;
    format!("{:016x}", FxBuildHasher.hash_one((hash, &FILES[libraries.len()..])))
}
