//! The software NIC: the firmware on the host's own CPU, with links over shared memory and UDP.
//!
//! Programs use the `ferrule` crate. This one is its inside, and promises no stable interface.

mod area;
mod berths;
mod busy;
mod cpu;
mod engine;
mod firmware;
#[cfg(test)]
mod golden;
mod host;
mod lasting;
mod links;
mod live;
mod loans;
mod neighbour;
mod obstacle;
mod open;
mod process;
pub mod ring;
mod segment;
mod sender;
pub mod sleep;
mod stores;
mod udp;
mod unconnected;
mod visitors;
mod visits;
mod watch;
mod windows;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ferrule_abi::{
    Boot, ContextId, Descriptor, DoorbellPage, Features, HostAddress, Identity, Peer, Presence,
};
use ferrule_device::process::{INHERITED, Kept, spawn, with_patience};
use ferrule_device::{Backend, Deadlock, Heap, Pages};
use ferrule_firmware::{Capacities, Direct, Nic};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

pub use ferrule_firmware::transport::Loss;

pub use self::host::Host;
pub use self::lasting::{LastingVisitor, LastingWindow};
pub use self::live::{LiveNic, live};
pub use self::obstacle::Obstacle;
pub use self::open::{Name, OpenNic};
pub use self::udp::{Dialling, Path, SOCKET_BYTES, UdpOptions};
pub use self::unconnected::{Address, Unconnected};

use self::berths::Berths;
use self::cpu::{Cpu, Registers};
use self::engine::Engine;
use self::firmware::Firmware;
use self::links::ShmLinks;
use self::neighbour::Link;
use self::segment::CONTEXTS;
use self::udp::{Endpoint, Listener, Networked};
use self::visitors::Visitors;
use self::windows::Windows;

/// The most ranks on one host. Each costs every other up to three file descriptors.
pub const MAX_RANKS: u32 = 256;

/// The most ranks of a job that spans hosts.
pub const MAX_JOB_RANKS: u32 = 65_536;

/// With no thread of the NIC's own, how long a sleeper may miss what another thread has done.
const MANUAL_NAP: Duration = Duration::from_millis(10);

/// Replaces an entry of `table`, or adds the next one.
fn put<T>(table: &mut Vec<T>, index: usize, entry: T) {
    if index == table.len() { table.push(entry) } else { table[index] = entry }
}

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

/// A software NIC.
pub struct SoftNic {
    engine: Arc<Engine>,
    registers: Arc<Registers>,
    progress: Progress,
    rank: Peer,
    ranks: u32,
    /// The NICs that it shares memory with, their ranks, and its own place among them.
    neighbours: Vec<Link>,
    neighbour_ranks: Vec<Peer>,
    place: Peer,
    /// Until it starts: its socket and every rank's endpoint, if some rank is no neighbour.
    network: Mutex<Option<(Listener, Vec<Endpoint>)>>,
    /// Until it starts: its berths, if it is of no job.
    berths: Mutex<Option<Berths>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    windows: Arc<Windows>,
    visitors: Visitors,
    epoch: Instant,
}

impl SoftNic {
    /// Returns false if another thread had the firmware.
    #[inline(always)]
    fn call(&self) -> bool {
        self.call_with(Firmware::step)
    }

    #[inline(always)]
    fn call_with(&self, step: impl FnOnce(&mut Firmware) -> bool) -> bool {
        if self.progress == Progress::Dedicated {
            return self.fault().is_none();
        }
        self.engine.call(step, self.progress == Progress::Manual)
    }

    fn check_own(&self) -> Result<(), Deadlock> {
        self.fault().map_or(Ok(()), |_| Err(Deadlock))
    }
}

impl Backend for SoftNic {
    fn identity(&self) -> Identity {
        Identity::new(Features::COHERENT, CONTEXTS as u32, self.rank, self.ranks)
    }

    fn doorbell(&self, context: ContextId) -> &DoorbellPage {
        &self.registers.doorbells[usize::from(context)]
    }

    unsafe fn map(&self, start: NonNull<u8>, _length: usize) -> io::Result<HostAddress> {
        Ok(HostAddress(start.as_ptr().expose_provenance() as u64))
    }

    fn unmap(&self, _address: HostAddress) {}

    fn pins_pages(&self) -> bool {
        false
    }

    fn allocate_shared(&self, length: usize) -> Option<io::Result<(Pages, u64)>> {
        // A child gets as far as registering private memory, which says why it fails.
        self.check_own().ok()?;
        self.windows.allocate(length)
    }

    unsafe fn start(&self, boot: Boot) -> io::Result<()> {
        let Identity { rank, peers, .. } = self.identity();
        let capacities =
            Capacities { rank, peers, contexts: CONTEXTS as u16, in_flight: 8192, burst: 1024 };
        let memory = Direct(Cpu::new(Arc::clone(&self.registers)));
        let berths = self.berths.lock().unwrap_or_else(PoisonError::into_inner).take();
        let links = ShmLinks::new(&self.engine.own, &self.neighbours, berths);
        let network = self.network.lock().unwrap_or_else(PoisonError::into_inner).take();
        let is_networked = network.is_some();
        *self.engine.nic.lock() = match network {
            None => Firmware::Local(Nic::new(memory, links, &mut Heap, capacities, boot)),
            Some((listener, endpoints)) => {
                let near = (links, &self.neighbour_ranks[..]);
                let nic = Networked::new(listener, &endpoints, near, memory, (capacities, boot));
                Firmware::Networked(Box::new(nic))
            }
        };
        self.engine.withhold();
        self.visitors.regions.get_or_init(|| boot.regions);
        let run = match self.progress {
            Progress::Standby => Engine::stand_by,
            Progress::Dedicated => Engine::run_dedicated,
            Progress::Manual if is_networked => Engine::keep_alive,
            Progress::Manual => return Ok(()),
        };
        let engine = Arc::clone(&self.engine);
        let thread = spawn("ferrule-nic", move || run(&engine))?;
        *self.thread.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread);
        Ok(())
    }

    fn stop(&self, crashed: bool) {
        if self.check_own().is_err() {
            return;
        }
        self.visitors.close();
        self.engine.dismiss();
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        let crashed = thread.is_some_and(|thread| thread.join().is_err()) || crashed;
        let firmware = std::mem::replace(&mut *self.engine.nic.lock(), Firmware::Off);
        self.registers.lanes.iter().filter_map(|lane| lane.get()).for_each(|lane| lane.close());
        let presence = if crashed { Presence::Crashed } else { Presence::Left };
        for link in &self.neighbours {
            link.nic.tell_departure(self.place, presence);
        }
        match firmware {
            Firmware::Off => {}
            Firmware::Local(mut nic) => nic.links().leave(presence),
            Firmware::Networked(mut nic) => {
                nic.near().leave(presence);
                nic.close(presence);
            }
        }
    }

    fn ring(&self, context: ContextId, newest: &Descriptor) {
        self.call_with(
            #[inline(always)]
            |firmware| firmware.ring(context, newest),
        );
    }

    fn defer(&self) -> bool {
        self.progress == Progress::Standby && self.engine.defer()
    }

    fn visit(&self, descriptor: &Descriptor, domain: u32, bytes: &[u8]) -> Option<[u64; 2]> {
        self.visit_window(descriptor, (domain, bytes))
    }

    fn send_beside(&self, descriptor: &Descriptor, bytes: &[u8]) -> bool {
        self.send_on_lent_lane(descriptor, bytes).is_some()
    }

    fn is_free(&self) -> bool {
        with_patience(|| self.engine.nic.try_lock()).is_some()
    }

    fn progress(&self) {
        self.call();
    }

    fn pause(&self, round: u32, _deadline: Option<Duration>) -> Result<(), Deadlock> {
        if round >= self.engine.rounds_before_yield {
            thread::yield_now();
        }
        if !self.call() {
            self.check_own()?;
            thread::yield_now();
        }
        Ok(())
    }

    fn was_served(&self) -> bool {
        self.engine.has_advanced.load(Relaxed) && self.engine.has_advanced.swap(false, Relaxed)
    }

    fn spin_time(&self) -> Duration {
        Duration::from_micros(500)
    }

    fn sleep(&self, context: ContextId, deadline: Option<Duration>) -> Result<(), Deadlock> {
        self.check_own()?;
        let Some(event) = self.interrupt_fd(context) else { return Ok(()) };
        let take_interrupt = || rustix::io::read(event, &mut [0; 8]).is_ok();
        let timeout = deadline.map(|deadline| deadline.saturating_sub(self.now()));
        self.call();
        // With no time at all, the caller goes on to sleep by itself, so the NIC is handed over.
        if take_interrupt() && timeout != Some(Duration::ZERO) {
            return Ok(());
        }
        if self.progress == Progress::Manual {
            self.engine.step_or_block(Some(timeout.unwrap_or(MANUAL_NAP).min(MANUAL_NAP)));
        } else {
            self.engine.sleepers.fetch_add(1, Relaxed);
            self.engine.hand_over();
            let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
            // A signal only ends the sleep early.
            let _ = poll(&mut [PollFd::new(&event, PollFlags::IN)], timeout.as_ref());
            self.engine.sleepers.fetch_sub(1, Relaxed);
        }
        take_interrupt();
        Ok(())
    }

    fn note_sleeper(&self, begins: bool) {
        self.engine.sleepers.fetch_add(if begins { 1 } else { u32::MAX }, Relaxed);
    }

    fn enable_interrupt(&self, context: ContextId) -> io::Result<()> {
        let slot = &self.registers.interrupts[usize::from(context)];
        if slot.get().is_none() {
            let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
            let _ = slot.set(Kept::open(|| eventfd(0, flags))?);
        }
        Ok(())
    }

    fn interrupt_fd(&self, context: ContextId) -> Option<BorrowedFd<'_>> {
        self.registers.interrupts.get(usize::from(context))?.get().map(AsFd::as_fd)
    }

    fn fault(&self) -> Option<&str> {
        self.engine.origin.is_inherited().then_some(INHERITED)
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }
}
