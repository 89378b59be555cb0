//! A TCP socket that counts against the process's share of descriptors. Streams only make things
//! faster, so however many NICs have them, they must leave the program its own.

use std::net::TcpStream;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_device::process::Kept;
use rustix::process::{Resource, getrlimit};

/// Streams get one in so many of the process's descriptors.
const SHARE: u64 = 4;

static OPEN: AtomicU64 = AtomicU64::new(0);

pub struct Connection(Kept<TcpStream>);

impl Connection {
    /// Closes `socket` if the process has its share already.
    pub fn new(socket: Kept<TcpStream>) -> Option<Self> {
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE;
        let connection = Self(socket);
        (OPEN.fetch_add(1, Relaxed) < most).then_some(connection)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

impl Deref for Connection {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.0
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
