//! Where a software NIC blocks: on its pipe, and on the processes of its peers.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use ferrule_abi::{Peer, Presence};
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::neighbour::Neighbour;

const PIPE: u64 = u64::MAX;

pub struct Watch {
    own: Arc<Neighbour>,
    epoll: OwnedFd,
    processes: Vec<OwnedFd>,
}

impl Watch {
    pub fn new(own: Arc<Neighbour>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &own.pipe, EventData::new_u64(PIPE), EventFlags::IN)?;
        Ok(Self { own, epoll, processes: Vec::new() })
    }

    /// Counts `peer` as crashed if its process ends before it has said goodbye.
    pub fn add(&mut self, peer: Peer, process: i32) -> io::Result<()> {
        let process = Pid::from_raw(process.max(0)).ok_or(io::ErrorKind::InvalidInput)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        let once = EventFlags::IN | EventFlags::ONESHOT;
        epoll::add(&self.epoll, &process, EventData::new_u64(peer.into()), once)?;
        self.processes.push(process);
        Ok(())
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
                PIPE => drop(rustix::io::read(&self.own.pipe, &mut [0; 512])),
                peer => self.own.tell_departure(peer as Peer, Presence::Crashed),
            }
        }
    }
}
