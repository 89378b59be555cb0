//! A client of the PMI-1 wire protocol, for `ferrule run`, MPICH's `mpiexec` and
//! `srun --mpi=pmi2`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use super::store::{Store, failure, has_mpi};
use crate::process::Kept;
use crate::{Error, Rank, Result};

pub(super) struct Pmi {
    rank: Rank,
    socket: BufReader<Kept<UnixStream>>,
    space: String,
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
    std::env::var(name).ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
        Error::Invalid(format!(
            "PMI_FD is set, but {name} is not a number; start with `ferrule run`"
        ))
    })
}

impl Pmi {
    pub fn open() -> Result<Self> {
        let fd = RawFd::from(variable::<u16>("PMI_FD")?);
        // SAFETY: by the protocol, the launcher left this descriptor open for us. It is only
        // duplicated, which fails cleanly if that is untrue.
        let socket = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().map_err(failure)?;
        let mut launcher = Self {
            rank: variable("PMI_RANK")?,
            socket: BufReader::new(Kept::new(socket.into())),
            space: String::new(),
        };
        launcher.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
        launcher.space = launcher.ask("get_my_kvsname", "kvsname")?;
        Ok(launcher)
    }

    /// Sends a command, and returns one field of the reply.
    fn ask(&mut self, command: &str, field: &str) -> Result<String> {
        let mut reply = String::new();
        self.socket.get_mut().write_all(format!("cmd={command}\n").as_bytes()).map_err(failure)?;
        if self.socket.read_line(&mut reply).map_err(failure)? == 0 {
            return Err(failure(io::ErrorKind::UnexpectedEof.into()));
        }
        let value = |name| {
            reply.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        value(field)
            .filter(|_| value("rc").is_none_or(|code| code == "0"))
            .map(str::to_owned)
            .ok_or_else(|| {
                failure(io::Error::other(format!("the launcher answered {:?}", reply.trim())))
            })
    }
}

impl Store for Pmi {
    fn place(&mut self) -> Result<(Rank, u32)> {
        Ok((self.rank, variable("PMI_SIZE")?))
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let (space, rank) = (&self.space, self.rank);
        self.ask(&format!("put kvsname={space} key={key}-{rank} value={value}"), "cmd").map(drop)
    }

    fn fence(&mut self) -> Result<()> {
        self.ask("barrier_in", "cmd").map(drop)
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<String> {
        self.ask(&format!("get kvsname={} key={key}-{rank}", self.space), "value")
    }

    fn finish(&mut self) -> Result<()> {
        // The launcher would close the socket that an MPI here needs too.
        if has_mpi() { Ok(()) } else { self.ask("finalize", "cmd").map(drop) }
    }
}
