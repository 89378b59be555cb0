//! The software NIC: the firmware on the host's own CPU, with links over shared memory.

mod cpu;
mod engine;
mod links;
mod live;
mod neighbour;
pub mod ring;
mod segment;
pub mod sleep;
mod visits;
mod watch;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ferrule_abi::{Boot, ContextId, DoorbellPage, Features, HostAddress, Identity, Peer, Presence};
use ferrule_firmware::{Capacities, Direct, Nic};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

pub use self::live::{LiveNic, live};
pub use self::neighbour::Address;

use self::cpu::{CONTEXTS, Cpu, Registers};
use self::engine::Engine;
use self::links::ShmLinks;
use self::neighbour::Neighbour;
use self::segment::Segment;
use self::watch::Watch;
use crate::heap::Heap;
use crate::pages::{HUGE_PAGE, Pages};
use crate::{Backend, Deadlock, racy};

/// The most ranks on one host. Each costs every other three file descriptors.
pub const MAX_RANKS: u32 = 256;

/// With no thread of the NIC's own, how long a sleeper may miss what another thread has done.
const MANUAL_NAP: Duration = Duration::from_millis(10);

/// Who runs a software NIC's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// The program's own calls, and a sleeping thread whenever it stops calling.
    #[default]
    Standby,
    /// The program's own calls only. A rank that computes does not serve its heap windows.
    Manual,
    /// A thread that polls all the time, and so takes a core.
    Dedicated,
}

/// A software NIC that its peers can find, but that has not met them yet.
pub struct Unconnected {
    rank: Peer,
    own: Arc<Neighbour>,
}

impl Unconnected {
    /// Makes the NIC of `rank`, one of `ranks`, of which there are at most [`MAX_RANKS`].
    pub fn new(rank: Peer, ranks: u32) -> io::Result<Self> {
        if rank >= ranks || ranks > MAX_RANKS {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self { rank, own: Arc::new(Neighbour::create(rank, ranks)?) })
    }

    /// What the peers need to find it.
    pub fn address(&self) -> Address {
        self.own.address()
    }

    /// Attaches to the NICs of all ranks. A failure comes with the rank that it concerns.
    pub fn connect(
        self,
        addresses: &[Address],
        progress: Progress,
    ) -> Result<SoftNic, (Peer, io::Error)> {
        let Self { rank, own } = self;
        let ranks = addresses.len() as u32;
        let mut watch = Watch::new(Arc::clone(&own)).map_err(|error| (rank, error))?;
        let mut attach = |peer, address: &Address| {
            if peer == rank {
                return Ok(Arc::clone(&own));
            }
            // Watching first, so that a NIC which then answers belongs to the watched process.
            watch.add(peer, address.process)?;
            Neighbour::attach(address, peer, ranks).map(Arc::new)
        };
        let neighbours = (0..)
            .zip(addresses)
            .map(|(peer, address)| attach(peer, address).map_err(|error| (peer, error)))
            .collect::<Result<_, _>>()?;
        // SAFETY: it only reads a system setting.
        let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        Ok(SoftNic {
            engine: Arc::new(Engine::new(own, watch)),
            registers: Arc::default(),
            progress,
            rounds_before_yield: if i64::from(ranks) > cores { 1 } else { 512 },
            rank,
            neighbours,
            thread: Mutex::default(),
            file_end: Mutex::new(Segment::control_bytes(ranks) as u64),
            epoch: Instant::now(),
        })
    }
}

/// A software NIC.
pub struct SoftNic {
    engine: Arc<Engine>,
    registers: Arc<Registers>,
    progress: Progress,
    /// With more ranks than cores, the rank that we wait for probably needs ours.
    rounds_before_yield: u32,
    rank: Peer,
    neighbours: Arc<[Arc<Neighbour>]>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Where the next shared window goes. Ranges are never reused, so a stale mapping is harmless.
    file_end: Mutex<u64>,
    epoch: Instant,
}

impl SoftNic {
    /// Returns false if another thread had the firmware.
    #[inline(always)]
    fn call(&self) -> bool {
        match self.progress {
            Progress::Standby => self.engine.call(),
            Progress::Manual => {
                self.engine.count_step();
                self.engine.call()
            }
            Progress::Dedicated => true,
        }
    }

    fn allocate_in_file(&self, length: usize) -> io::Result<(Pages, u64)> {
        let file = self.engine.own.segment.file.as_fd();
        let mut file_end = self.file_end.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = file_end.next_multiple_of(HUGE_PAGE as u64);
        let end = offset + length.max(1) as u64;
        rustix::fs::ftruncate(file, end)?;
        *file_end = end;
        let pages = Pages::shared(file, offset, length)?.owning_file_pages();
        for huge_page in 0..length / HUGE_PAGE {
            // SAFETY: the byte is inside the new mapping. Only touched ranges can be collapsed.
            unsafe { racy::write(pages.start().add(huge_page * HUGE_PAGE), &[0]) };
        }
        pages.collapse();
        Ok((pages, offset))
    }
}

impl Backend for SoftNic {
    fn identity(&self) -> Identity {
        Identity::new(Features::COHERENT, CONTEXTS as u32, self.rank, self.neighbours.len() as u32)
    }

    fn doorbells(&self) -> &[DoorbellPage] {
        &self.registers.doorbells
    }

    unsafe fn map(&self, start: NonNull<u8>, _length: usize) -> HostAddress {
        HostAddress(start.as_ptr().expose_provenance() as u64)
    }

    fn unmap(&self, _address: HostAddress) {}

    fn allocate_shared(&self, length: usize) -> Option<io::Result<(Pages, u64)>> {
        Some(self.allocate_in_file(length))
    }

    unsafe fn start(&self, boot: Boot) -> io::Result<()> {
        let Identity { rank, peers, .. } = self.identity();
        let capacities =
            Capacities { rank, peers, contexts: CONTEXTS as u16, in_flight: 8192, burst: 256 };
        let memory = Direct(Cpu(Arc::clone(&self.registers)));
        let links = ShmLinks::new(rank, Arc::clone(&self.neighbours));
        *self.engine.nic.lock() = Some(Nic::new(memory, links, &mut Heap, capacities, boot));
        let run = match self.progress {
            Progress::Standby => Engine::stand_by,
            Progress::Dedicated => Engine::run_dedicated,
            Progress::Manual => return Ok(()),
        };
        let engine = Arc::clone(&self.engine);
        let thread =
            thread::Builder::new().name("ferrule-nic".into()).spawn(move || run(&engine))?;
        *self.thread.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread);
        Ok(())
    }

    fn stop(&self, crashed: bool) {
        self.engine.dismiss();
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        let crashed = thread.is_some_and(|thread| thread.join().is_err()) || crashed;
        self.engine.nic.lock().take();
        let presence = if crashed { Presence::Crashed } else { Presence::Left };
        for neighbour in self.neighbours.iter() {
            neighbour.tell_departure(self.rank, presence);
        }
    }

    fn progress(&self) {
        self.call();
    }

    fn pause(&self, round: u32, _deadline: Option<Duration>) -> Result<(), Deadlock> {
        if round >= self.rounds_before_yield {
            thread::yield_now();
        }
        if !self.call() {
            thread::yield_now();
        }
        Ok(())
    }

    fn spin_time(&self) -> Duration {
        Duration::from_micros(500)
    }

    fn sleep(&self, context: ContextId, deadline: Option<Duration>) -> Result<(), Deadlock> {
        let Some(event) = self.interrupt_fd(context) else { return Ok(()) };
        let take_interrupt = || rustix::io::read(event, &mut [0; 8]).is_ok();
        let timeout = deadline.map(|deadline| deadline.saturating_sub(self.now()));
        self.call();
        if take_interrupt() {
            return Ok(());
        }
        if self.progress == Progress::Manual {
            self.engine.step_or_block(Some(timeout.unwrap_or(MANUAL_NAP).min(MANUAL_NAP)));
        } else {
            self.engine.hand_over();
            let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
            // A signal only ends the sleep early.
            let _ = poll(&mut [PollFd::new(&event, PollFlags::IN)], timeout.as_ref());
        }
        take_interrupt();
        Ok(())
    }

    fn enable_interrupt(&self, context: ContextId) -> io::Result<()> {
        let slot = &self.registers.interrupts[usize::from(context)];
        if slot.get().is_none() {
            let _ = slot.set(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        }
        Ok(())
    }

    fn interrupt_fd(&self, context: ContextId) -> Option<BorrowedFd<'_>> {
        self.registers.interrupts.get(usize::from(context))?.get().map(AsFd::as_fd)
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }
}
