//! Why two NICs on one host cannot share memory.

mod once;

use std::time::Duration;
use std::{error, fmt, io};

use ferrule_device::process::say;
use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::MAX_RANKS;

/// How long a NIC waits for the verdict of one whose process may be stopped.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// An error number in a byte, so that the other NIC can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Obstacle(pub(super) u8);

impl Obstacle {
    /// The other NIC has closed, or its process has ended.
    pub const GONE: Self = Self::of(Errno::SRCH);
    /// The two have different PID namespaces.
    pub const APART: Self = Self::of(Errno::REMOTE);
    pub(super) const DENIED: Self = Self::of(Errno::ACCESS);
    pub(super) const FOREIGN_PROC: Self = Self::of(Errno::XDEV);
    pub(super) const FULL: Self = Self::of(Errno::USERS);
    pub(super) const NO_DESCRIPTOR: Self = Self::of(Errno::MFILE);
    pub(super) const NO_MEMORY: Self = Self::of(Errno::NOMEM);
    pub(super) const NO_SEGMENT: Self = Self::of(Errno::FBIG);
    pub(super) const OTHER_VERSION: Self = Self::of(Errno::PROTO);
    pub(super) const SILENT: Self = Self::of(Errno::TIMEDOUT);
    pub(super) const UNWATCHABLE: Self = Self::of(Errno::NOSYS);

    const fn of(errno: Errno) -> Self {
        Self(errno.raw_os_error() as u8)
    }

    /// Says that `who` use UDP for this reason, unless the job has said so on this host before.
    pub fn announce(self, who: &str) {
        if once::is_first() {
            say(format_args!("{who} use UDP, as they cannot share memory: {self}"));
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match *self {
            Self::GONE => "it has closed",
            Self::APART => "they are in different PID namespaces",
            Self::DENIED => {
                "one may not open the other's descriptors, as between users or user namespaces"
            }
            Self::FOREIGN_PROC => "/proc belongs to another PID namespace",
            Self::FULL => {
                let cure =
                    "close some, receive what those that have left sent, or raise `ulimit -f`";
                return write!(
                    formatter,
                    "one has no place for a further peer, of at most {MAX_RANKS}; {cure}"
                );
            }
            Self::NO_MEMORY => {
                "one cannot map the other's rings; raise `ulimit -v` or vm.max_map_count"
            }
            Self::NO_DESCRIPTOR => "one has run out of descriptors; see `ulimit -n`",
            Self::NO_SEGMENT => "one has no memfd_create, or too low a `ulimit -f`",
            Self::OTHER_VERSION => "they run different versions of Ferrule",
            Self::SILENT => return write!(formatter, "one gave no answer for {PATIENCE:?}"),
            Self::UNWATCHABLE => "one has no pidfd_open, as under valgrind or before Linux 5.3",
            Self(number) => return io::Error::from_raw_os_error(number.into()).fmt(formatter),
        })
    }
}

impl error::Error for Obstacle {}

impl From<Errno> for Obstacle {
    fn from(errno: Errno) -> Self {
        Self::of(errno)
    }
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::of(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl From<Obstacle> for io::Error {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::GONE => Self::new(io::ErrorKind::NotFound, obstacle),
            Obstacle(number) => Self::new(Self::from_raw_os_error(number.into()).kind(), obstacle),
        }
    }
}
