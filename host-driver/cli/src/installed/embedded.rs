//! What an archive has in `lib/ferrule`, inside the command: `cargo install` installs nothing else.

/// A path in that folder, and its contents.
pub type File = (&'static str, &'static [u8]);

#[cfg(feature = "libraries")]
static FILES: &[File] = {
    macro_rules! openshmem {
        ($path:literal) => {
            (concat!("openshmem/", $path), include_bytes!(concat!("../../../shmem/", $path)))
        };
    }
    &[
        ("libferrule-fi.so", ferrule_embed::library!("libferrule_fi.so")),
        ("libferrule_mpi.so", ferrule_embed::library!("libferrule_mpi.so")),
        ("libferrule_shmem.so", ferrule_embed::library!("libferrule_shmem.so")),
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
static FILES: &[File] = &[];

/// All of them, if this build has them.
pub fn files() -> Option<&'static [File]> {
    Some(FILES)
        .filter(|files| !files.is_empty() && files.iter().all(|(_, bytes)| !bytes.is_empty()))
}
