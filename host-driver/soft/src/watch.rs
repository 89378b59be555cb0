//! Where a software NIC blocks: on its pipe, its socket, and the processes of its neighbours.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ferrule_abi::{Peer, Presence};
use ferrule_device::process::Kept;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::neighbour::Neighbour;
use super::process::Process;

const PIPE: u64 = u64::MAX;

pub struct Watch {
    own: Arc<Neighbour>,
    epoll: Kept,
    sockets: Option<[Kept; 2]>,
    /// Whether some [berths](super::berths) wait to be freed.
    pub has_leavers: AtomicBool,
}

impl Watch {
    pub fn new(own: Arc<Neighbour>, sockets: Option<[OwnedFd; 2]>) -> io::Result<Self> {
        let epoll = Kept::open(|| epoll::create(CreateFlags::CLOEXEC))?;
        let pipe = own.pipe.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
        epoll::add(&epoll, pipe, EventData::new_u64(PIPE), EventFlags::IN)?;
        Ok(Self {
            own,
            epoll,
            sockets: sockets.map(|it| it.map(Kept::new)),
            has_leavers: false.into(),
        })
    }

    /// Counts `peer` as crashed if its process ends before it has said goodbye.
    pub fn add(&self, peer: Peer, process: &Process) -> io::Result<()> {
        let Some(pidfd) = process.pidfd() else { return Ok(()) };
        let once = EventFlags::IN | EventFlags::ONESHOT;
        Ok(epoll::add(&self.epoll, pidfd, EventData::new_u64(peer.into()), once)?)
    }

    /// Closing the descriptor would not do, while a new child still has a copy.
    pub fn remove(&self, process: &Process) {
        let _ = process.pidfd().map(|pidfd| epoll::delete(&self.epoll, pidfd));
    }

    /// Like `wait`, but a datagram or news of a stream ends it too.
    pub fn wait_for_work(&self, timeout: Option<Duration>) {
        let Some([socket, streams]) = &self.sockets else { return self.wait(timeout) };
        // Unlike epoll, this keeps times of less than a millisecond.
        let mut sources = [&self.epoll, socket, streams].map(|fd| PollFd::new(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        if poll(&mut sources, timeout.as_ref()).is_ok() && !sources[0].revents().is_empty() {
            self.wait(Some(Duration::ZERO));
        }
    }

    /// Blocks until the NIC is woken, a peer dies, a signal comes or `timeout` passes.
    pub fn wait(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut events = [MaybeUninit::uninit(); 16];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, timeout.as_ref()) else {
            return;
        };
        for event in events {
            match { event.data }.u64() {
                PIPE => _ = self.own.pipe.as_ref().map(|it| rustix::io::read(it, &mut [0; 512])),
                peer => self.own.tell_departure(peer as Peer, Presence::Crashed),
            }
        }
    }
}
