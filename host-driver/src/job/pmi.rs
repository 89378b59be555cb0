//! A client of the PMI-1 wire protocol, through which a launcher introduces its ranks.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Rank, Result};

pub(super) struct Launcher {
    pub rank: Rank,
    pub ranks: u32,
    socket: BufReader<UnixStream>,
    space: String,
    exchanges: u32,
}

fn variable<T: std::str::FromStr>(name: &str) -> Result<T> {
    std::env::var(name).ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
        Error::Invalid(format!(
            "PMI_FD is set, but {name} is not a number; start with `ferrule run`"
        ))
    })
}

fn failure(cause: io::Error) -> Error {
    Error::system("meet the other ranks", cause, "a rank or the launcher has ended; see its output")
}

impl Launcher {
    /// The launcher that started this process, if one did.
    pub fn find() -> Result<Option<Self>> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        if std::env::var_os("PMI_FD").is_none() {
            return Ok(None);
        }
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(Error::Invalid(
                "a process joins its job once; keep the first `Job`".into(),
            ));
        }
        let fd = RawFd::from(variable::<u16>("PMI_FD")?);
        // SAFETY: by the protocol, the launcher left this descriptor open for us. It is only
        // duplicated, which fails cleanly if that is untrue.
        let socket = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().map_err(failure)?;
        let mut launcher = Self {
            rank: variable("PMI_RANK")?,
            ranks: variable("PMI_SIZE")?,
            socket: BufReader::new(socket.into()),
            space: String::new(),
            exchanges: 0,
        };
        launcher.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
        launcher.space = launcher.ask("get_my_kvsname", "kvsname")?;
        Ok(Some(launcher))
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

    /// Every rank's value, by rank. No rank returns before all have called it.
    pub fn all_gather<T>(&mut self, own: &T) -> Result<Vec<T>>
    where
        T: zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable,
    {
        self.exchanges += 1;
        let key = format!("kvsname={} key=ferrule-{}", self.space, self.exchanges);
        self.ask(&format!("put {key}-{} value={}", self.rank, hex::encode(own.as_bytes())), "cmd")?;
        self.ask("barrier_in", "cmd")?;
        (0..self.ranks)
            .map(|rank| {
                let mut value = T::new_zeroed();
                let text = self.ask(&format!("get {key}-{rank}"), "value")?;
                hex::decode_to_slice(text, value.as_mut_bytes()).map(|()| value).map_err(|_| {
                    Error::Invalid(format!(
                        "rank {rank} runs another version of Ferrule; build all with one"
                    ))
                })
            })
            .collect()
    }

    pub fn finish(mut self) -> Result<()> {
        self.ask("finalize", "cmd").map(drop)
    }
}
