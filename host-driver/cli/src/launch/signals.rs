//! Signals as data read from a descriptor, so that no code runs in a handler.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr};

use rustix::process::Signal;

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub struct Mask(libc::sigset_t);

impl Mask {
    fn of(signals: &[Signal]) -> Self {
        // SAFETY: a set is plain integers, and the calls write only to it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&mut set);
            for signal in signals {
                libc::sigaddset(&mut set, signal.as_raw());
            }
            Self(set)
        }
    }

    /// Makes this the calling thread's mask. Safe between `fork` and `exec`.
    pub fn restore(&self) {
        // SAFETY: the set is initialised, and the old one is not asked for.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// Blocks `signals` too, and returns the mask from before.
pub fn block(signals: &[Signal]) -> Mask {
    let mut before = Mask::of(&[]);
    // SAFETY: both sets are initialised.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &Mask::of(signals).0, &mut before.0) };
    before
}

pub struct Received {
    pub signal: Signal,
    /// The whole process group got it, so it needs no forwarding.
    pub from_terminal: bool,
}

impl Received {
    pub fn is_stop_request(&self) -> bool {
        [Signal::INT, Signal::TERM].contains(&self.signal)
    }
}

/// Yields the signals of whichever process reads it, so it survives a fork.
pub struct Signals {
    fd: OwnedFd,
    /// What the programs that we start should get.
    pub original_mask: Mask,
}

impl Signals {
    pub fn take_over(signals: &[Signal]) -> io::Result<Self> {
        // If whoever started us ignored this, the kernel would discard our children's statuses.
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let original_mask = block(signals);
        // SAFETY: the set is initialised.
        let fd = unsafe { libc::signalfd(-1, &Mask::of(signals).0, libc::SFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd) }, original_mask })
    }

    /// Blocks until a signal comes.
    pub fn next(&self) -> io::Result<Received> {
        // SAFETY: the record is plain integers.
        let mut info: libc::signalfd_siginfo = unsafe { mem::zeroed() };
        // SAFETY: the read stays within `info`.
        if unsafe { libc::read(self.fd.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info)) }
            < 0
        {
            return Err(io::Error::last_os_error());
        }
        let signal = Signal::from_named_raw(info.ssi_signo.cast_signed());
        Ok(Received {
            signal: signal.expect("only named signals were asked for"),
            from_terminal: info.ssi_code == libc::SI_KERNEL,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
