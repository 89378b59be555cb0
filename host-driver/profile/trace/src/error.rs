//! Why a trace cannot be read.

use std::io;
use std::path::{Path, PathBuf};

use crate::{EXTENSION, VERSION};

/// Why a trace cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not start as a trace does.
    #[error("it is not a Ferrule trace; record one with `ferrule profile --keep DIR`")]
    NotATrace,
    /// It ends inside its header.
    #[error("it ends at byte {0}, inside its header; record it again")]
    NoHeader(usize),
    /// Another release wrote it.
    #[error(
        "it has format {version} with features {features:#x}, and this release reads formats \
         1 to {VERSION} with none; record it again, or use the release that wrote it"
    )]
    Unsupported {
        /// Its version.
        version: u32,
        /// Its feature bits.
        features: u32,
    },
    /// It has changed since it was written.
    #[error("it is corrupt at byte {offset}: {what}; record it again")]
    Corrupt {
        /// Where the bad block or record starts.
        offset: u64,
        /// What is wrong there.
        what: &'static str,
    },
    /// A folder holds no trace.
    #[error("it holds no .{EXTENSION} file; record some with `ferrule profile --keep DIR`")]
    NoTraces,
}

/// An [`Error`], and the file or folder that has it.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {error}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with it.
    pub error: Error,
}

impl FileError {
    pub(crate) fn new(path: &Path, error: impl Into<Error>) -> Self {
        Self { path: path.into(), error: error.into() }
    }
}
