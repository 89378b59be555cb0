//! Ferrule's threads take none of the program's signals, and its messages raise none.

use std::fmt::Display;
use std::io;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::thread::{Builder, JoinHandle};

use libc::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, sigset_t};

/// A thread's own faults. Blocked, they would kill the process without running its handlers.
const FAULTS: [libc::c_int; 6] = [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];

/// Holds the thread's earlier mask, and puts it back.
struct Blocked(sigset_t);

impl Blocked {
    fn all() -> Self {
        // SAFETY: sets are plain data, and the calls only write to these two.
        unsafe {
            let (mut blocked, mut before) = (zeroed(), zeroed());
            libc::sigfillset(&raw mut blocked);
            for fault in FAULTS {
                libc::sigdelset(&raw mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
            Self(before)
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: it only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
    }
}

/// Runs `work` with signals held back. Threads that it starts keep them blocked for good.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let _blocked = (!cfg!(miri)).then(Blocked::all);
    work()
}

/// Starts one of Ferrule's own threads.
pub fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    without_signals(|| Builder::new().name(name.into()).spawn(run))
}

/// Writes `ferrule: MESSAGE` to standard error, as one line. A closed or broken stream loses it.
///
/// It takes no lock, so it also works in a forked child and while the process exits.
#[cold]
pub fn say(message: impl Display) {
    let line = format!("ferrule: {message}\n");
    if cfg!(miri) {
        return eprint!("{line}");
    }
    // SAFETY: the write reads only `line`, and the rest is as for `Blocked`.
    without_signals(|| unsafe {
        let mut signals = zeroed();
        libc::sigpending(&raw mut signals);
        let was_pending = libc::sigismember(&raw const signals, SIGPIPE) == 1;
        if libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) < 0 && !was_pending {
            // A broken pipe has raised a signal that would end the program.
            libc::sigemptyset(&raw mut signals);
            libc::sigaddset(&raw mut signals, SIGPIPE);
            libc::sigtimedwait(&raw const signals, null_mut(), &zeroed());
        }
    });
}
