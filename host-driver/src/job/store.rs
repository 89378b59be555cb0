//! What a job needs of each launcher's protocol.

use std::io;

use crate::{Error, Rank, Result};

/// A launcher's store of keys and values.
pub(super) trait Store {
    /// This rank, and how many there are.
    fn place(&mut self) -> Result<(Rank, u32)>;
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    /// Waits until every rank has put its values.
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, rank: Rank, key: &str) -> Result<String>;
    fn finish(&mut self) -> Result<()>;
}

pub(super) fn failure(cause: io::Error) -> Error {
    Error::system("meet the other ranks", cause, "a rank or the launcher has ended; see its output")
}

/// Whether an MPI in this process shares the launcher.
pub(super) fn has_mpi() -> bool {
    // SAFETY: the symbol is only looked for.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"PMPI_Init".as_ptr()) }.is_null()
}
