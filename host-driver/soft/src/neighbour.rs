//! A software NIC as others on its host find it, wake it and see it go.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use ferrule_abi::{Peer, Presence};
use ferrule_device::process::{Kept, above_streams};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::obstacle::Obstacle;
use super::process::{Process, admit_siblings};
use super::segment::{Rings, Segment};
use super::sleep;

/// Where a software NIC is on its host. It travels as its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Address {
    token: u64,
    pub(super) process: i32,
    segment_fd: i32,
}

/// A NIC on this host, perhaps this one.
pub struct Neighbour {
    pub segment: Segment,
    pub process: Process,
    /// Open for reading too, so that writing to it never raises `SIGPIPE`. A stand-in has none.
    pub pipe: Option<Kept>,
    /// Of this NIC: whether a revocation has given up waiting for a visitor.
    pub(super) has_lost_a_visitor: AtomicBool,
}

/// A neighbour, and the rings between it and this NIC.
#[derive(Clone)]
pub struct Link {
    pub nic: Arc<Neighbour>,
    /// Its number for this NIC.
    pub place: Peer,
    pub inbound: Rings,
    pub outbound: Rings,
}

impl Link {
    /// From `own` to `nic`, which it numbers `peer`.
    pub fn new(
        own: &Arc<Neighbour>,
        peer: Peer,
        nic: Arc<Neighbour>,
        place: Peer,
    ) -> io::Result<Self> {
        let inbound = own.segment.rings(peer)?;
        let outbound =
            if Arc::ptr_eq(own, &nic) { inbound.clone() } else { nic.segment.rings(place)? };
        Ok(Self { nic, place, inbound, outbound })
    }

    /// To a NIC that never runs.
    pub fn stand_in() -> io::Result<Self> {
        let nic = Neighbour::new(Segment::private(1)?, Process::own(), None);
        let (inbound, outbound) = (nic.segment.rings(0)?, nic.segment.rings(0)?);
        Ok(Self { nic: nic.into(), place: 0, inbound, outbound })
    }
}

fn pipe_link(inode: u64) -> String {
    format!("pipe:[{inode}]")
}

impl Neighbour {
    fn new(segment: Segment, process: Process, pipe: Option<Kept>) -> Self {
        Self { segment, process, pipe, has_lost_a_visitor: false.into() }
    }

    pub fn create(rank: Peer, ranks: u32) -> io::Result<Self> {
        admit_siblings();
        let segment = Segment::create(rank, ranks, ferrule_device::random_word()?)?;
        let (reader, _writer) = above_streams(io::pipe)?;
        let (process, inode) = (Process::own(), rustix::fs::fstat(&reader)?.st_ino);
        let pipe = process.open(reader.as_raw_fd(), &pipe_link(inode))?;
        segment.header().pipe_fd.store(pipe.as_raw_fd(), Relaxed);
        segment.header().pipe_inode.store(inode, Relaxed);
        Ok(Self::new(segment, process, Some(pipe)))
    }

    /// The same NIC, with its segment's file.
    pub fn open_again(&self) -> Result<Self, Obstacle> {
        let Address { process, segment_fd, token } = self.address();
        Self::open(process, segment_fd, token)
    }

    pub fn address(&self) -> Address {
        Self::address_in(&self.segment)
    }

    /// The address of the NIC that owns `segment`.
    pub fn address_in(segment: &Segment) -> Address {
        let header = segment.header();
        Address {
            token: header.token.load(Relaxed),
            process: header.process.load(Relaxed),
            segment_fd: header.fd.load(Relaxed),
        }
    }

    pub fn attach(address: &Address, rank: Peer, ranks: u32) -> Result<Self, Obstacle> {
        let nic = Self::open(address.process, address.segment_fd, address.token)?;
        let header = nic.segment.header();
        let found = (nic.address(), header.rank.load(Relaxed), header.ranks.load(Relaxed));
        if found == (*address, rank, ranks) { Ok(nic) } else { Err(Obstacle::GONE) }
    }

    /// The NIC whose segment is `fd` in `process`, and whose token ends as `token` does.
    pub fn open(process: i32, fd: i32, token: u64) -> Result<Self, Obstacle> {
        if fd < 0 {
            return Err(Obstacle::NO_SEGMENT);
        }
        let process = Process::find(process)?;
        let segment = Segment::attach(process.open(fd, &Segment::link(token))?)?;
        let header = segment.header();
        let link = pipe_link(header.pipe_inode.load(Relaxed));
        let pipe = process.open(header.pipe_fd.load(Relaxed), &link)?;
        Ok(Self::new(segment, process, Some(pipe)))
    }

    /// Goes between what NICs should see and `wake_if_asleep`.
    #[inline(always)]
    pub fn before_waking() {
        sleep::before_waking::<AtomicU32>();
    }

    /// Wakes the NIC if it sleeps.
    #[inline(always)]
    pub fn wake_if_asleep(&self) {
        if sleep::must_wake(&self.segment.header().asleep) {
            self.wake();
        }
    }

    #[cold]
    pub fn wake(&self) {
        // It fails only when the pipe is full, and that wakes the NIC just as well.
        let _ = self.pipe.as_ref().map(|pipe| rustix::io::write(pipe, &[0]));
    }

    /// Asks to be woken. The NIC must look for work once more before it blocks.
    pub fn announce_sleep(&self) {
        sleep::announce(&self.segment.header().asleep);
    }

    pub fn cancel_sleep(&self) {
        sleep::cancel(&self.segment.header().asleep);
    }

    /// Tells the NIC that `peer` is gone, after all that `peer` sent. The first word stands.
    pub fn tell_departure(&self, peer: Peer, presence: Presence) {
        let header = self.segment.header();
        let present = Presence::Present as u8;
        let _ = header.presences[peer as usize].compare_exchange(
            present,
            presence as u8,
            AcqRel,
            Relaxed,
        );
        header.news.fetch_add(1, Release);
        Self::before_waking();
        self.wake_if_asleep();
    }
}
