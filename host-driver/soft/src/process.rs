//! A neighbour's process, and the way to its descriptors.
//!
//! A process number alone proves nothing: it may have been reused, and `/proc` may number another
//! PID namespace. So a descriptor is opened only once its link has shown it to be the wanted one.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs};

use ferrule_device::process::Kept;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{PTracer, Pid, PidfdFlags, getpid, getppid, pidfd_open, set_ptracer};

use super::obstacle::Obstacle;

/// This process's folder in `/proc`, whichever namespace that numbers.
const OWN_FOLDER: &str = "thread-self";
/// How long a process that has given up its memory gets to end.
const EXIT_TIME: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

pub struct Process {
    pub number: i32,
    /// Unless it is this process.
    pidfd: Option<Kept>,
}

impl Process {
    pub fn own() -> Self {
        Self { number: getpid().as_raw_pid(), pidfd: None }
    }

    /// The one that has `number` now. A NIC that is found in it later belongs to it.
    pub fn find(number: i32) -> Result<Self, Obstacle> {
        // Valgrind complains of every attempt.
        static IS_UNWATCHABLE: AtomicBool = AtomicBool::new(false);
        let own = Self::own();
        if number == own.number {
            return Ok(own);
        }
        if numbers_of("self")? != [own.number] {
            return Err(Obstacle::FOREIGN_PROC);
        }
        if IS_UNWATCHABLE.load(Relaxed) {
            return Err(Obstacle::UNWATCHABLE);
        }
        let process = Pid::from_raw(number.max(0)).ok_or(Obstacle::GONE)?;
        match Kept::open(|| pidfd_open(process, PidfdFlags::empty())) {
            Ok(pidfd) => Ok(Self { number, pidfd: Some(pidfd) }),
            Err(Errno::NOSYS | Errno::PERM) => {
                IS_UNWATCHABLE.store(true, Relaxed);
                Err(Obstacle::UNWATCHABLE)
            }
            // The number is a thread's by now.
            Err(Errno::INVAL | Errno::NOENT) => Err(Obstacle::GONE),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Becomes readable when it ends.
    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// Whether its number may be another's.
    pub fn has_ended(&self) -> bool {
        self.ends_within(Timespec::default())
    }

    fn ends_within(&self, time: Timespec) -> bool {
        self.pidfd().is_some_and(|pidfd| {
            poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&time)) == Ok(1)
        })
    }

    /// Opens its descriptor `fd`, if the link to that reads `link`.
    pub fn open(&self, fd: i32, link: &str) -> Result<Kept, Obstacle> {
        let folder = if self.pidfd.is_some() { self.number.to_string() } else { OWN_FOLDER.into() };
        let errno = match open_descriptor(&folder, fd, link) {
            Err(errno @ (Errno::NOENT | Errno::ACCESS | Errno::PERM)) => errno,
            outcome => return Ok(outcome?),
        };
        // The descriptors of one that is ending, or that `/proc` hides, look closed or forbidden.
        let sizes = fs::read_to_string(format!("/proc/{folder}/statm"));
        let is_gone = match sizes.is_ok_and(|sizes| !sizes.starts_with("0 ")) {
            true => errno == Errno::NOENT,
            false => self.ends_within(EXIT_TIME),
        };
        Err(if is_gone { Obstacle::GONE } else { Obstacle::DENIED })
    }
}

/// The numbers of the process in a folder of `/proc`, from that namespace inwards to its own.
pub fn numbers_of(folder: &str) -> Result<Vec<i32>, Obstacle> {
    let status = fs::read(format!("/proc/{folder}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    let numbers = field("NSpid:").or_else(|| field("Pid:")).unwrap_or_default();
    Ok(numbers.split_whitespace().filter_map(|number| number.parse().ok()).collect())
}

/// Opens a descriptor of the process in a folder of `/proc`, if the link to it reads `link`.
pub fn open_descriptor(folder: &str, fd: i32, link: &str) -> Result<Kept, Errno> {
    let open = |path: String, flags| {
        if rustix::fs::readlink(&path, Vec::new())?.as_bytes() != link.as_bytes() {
            return Err(Errno::NOENT);
        }
        Kept::open(|| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()))
    };
    // The link may change after it is read. This holds the file without opening it.
    let held = open(format!("/proc/{folder}/fd/{fd}"), OFlags::PATH)?;
    open(format!("/proc/{OWN_FOLDER}/fd/{}", held.as_raw_fd()), OFlags::RDWR | OFlags::NONBLOCK)
}

/// A launcher gives each rank one of these.
const RANK_VARIABLES: [&str; 3] = ["PMI_RANK", "PMIX_RANK", "PMI_FD"];

/// Lets a rank's siblings read its memory under Yama, which otherwise allows only ancestors to.
pub fn admit_siblings() {
    if RANK_VARIABLES.iter().any(|name| env::var_os(name).is_some())
        && let Some(launcher) = getppid().filter(|parent| !parent.is_init())
    {
        // It fails where there is no Yama.
        let _ = set_ptracer(PTracer::ProcessID(launcher));
    }
}
