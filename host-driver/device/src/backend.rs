//! What a driver sees of any device: registers, interrupts, DMA mappings and a clock. Everything
//! else goes through the queues that `ferrule_abi` defines.

use std::any::Any;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::Duration;

use ferrule_abi::{Boot, ContextId, Descriptor, DoorbellPage, HostAddress, Identity};

use crate::pages::Pages;

/// Nothing can ever happen again. On a model every host waits, with no deadline, and the fabric is
/// idle. A card has a [`Backend::fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlock;

/// Work that the driver does for an operation. What that costs, only a model has to be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostWork {
    /// Copying this many bytes.
    Copy(usize),
    /// Pinning and mapping this many bytes.
    Register(usize),
    /// Undoing that.
    Deregister(usize),
    /// Finding a buffer in the table of those that were sent from.
    Lookup,
    /// Asking the kernel whether a pinned buffer is still mapped.
    MappingCheck,
}

/// A NIC, from its host's side. Times are on the device's own clock, which `now` reads.
pub trait Backend: Any + Send + Sync {
    /// Its first registers.
    fn identity(&self) -> Identity;

    /// The doorbells of one of its contexts. What the host stores there takes effect at the next
    /// `progress`, `pause` or `sleep` at the latest.
    fn doorbell(&self, context: ContextId) -> &DoorbellPage;

    /// Lets the device reach `length` bytes at `start`, and returns its name for them. That keeps
    /// the alignment of `start`, up to a page.
    ///
    /// # Safety
    /// The memory stays valid until `unmap` or `stop`, and is shared as the host interface says.
    unsafe fn map(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress>;

    /// The same for memory that the device only reads, and that may so be read-only.
    ///
    /// # Safety
    /// As for `map`.
    unsafe fn map_source(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        // SAFETY: the caller's promise.
        unsafe { self.map(start, length) }
    }

    /// Undoes one `map` or `map_source`.
    fn unmap(&self, address: HostAddress);

    /// Whether a mapping keeps to the pages that it was made of, whatever later comes to be at
    /// their address.
    fn pins_pages(&self) -> bool {
        true
    }

    /// Hears of `work` that the driver has done.
    fn charge(&self, _work: HostWork) {}

    /// Zeroed memory that NICs on this host can work on directly, with its handle for
    /// [`Registration::share`](ferrule_abi::Registration::share). `None` if there is no such thing.
    fn allocate_shared(&self, _length: usize) -> Option<io::Result<(Pages, u64)>> {
        None
    }

    /// Starts the firmware. Call it once.
    ///
    /// # Safety
    /// Every address in `boot` and in later commands comes from `map`, and stays mapped with the
    /// size that the host interface gives it until the device has confirmed that it is done with it.
    unsafe fn start(&self, boot: Boot) -> io::Result<()>;

    /// Stops the firmware for good, and tells the peers. No memory is touched afterwards.
    fn stop(&self, crashed: bool);

    /// Whether no call is stuck inside it, as one is that a signal handler has interrupted to exit.
    fn is_free(&self) -> bool {
        true
    }

    /// Lets a device with no processor of its own do a bounded amount of work.
    fn progress(&self);

    /// Like `progress`, right after the doorbell of a context, which carries its `newest` descriptor.
    /// If no other waits, starting that may be all that is done.
    fn ring(&self, _context: ContextId, _newest: &Descriptor) {
        self.progress();
    }

    /// Leaves a doorbell to a later call, or to a thread of its own. Returns false if it cannot.
    fn defer(&self) -> bool {
        false
    }

    /// Whether it works between its host's calls too, and so can outlast them.
    fn runs_alone(&self) -> bool {
        true
    }

    /// Applies a put, get or atomic to a shared window at once, beside whatever other threads do,
    /// and returns its completion's value. With `None` nothing has happened, and it needs a queue.
    ///
    /// It waits for no queue's earlier work. Unless `bytes` is empty, it is a put's data, or the
    /// operands of a vector atomic whose elements the caller keeps from all other atomics. Other
    /// local memory is of `domain`, and stays registered through the call.
    fn visit(&self, _descriptor: &Descriptor, _domain: u32, _bytes: &[u8]) -> Option<[u64; 2]> {
        None
    }

    /// Sends a short message at once, in the same way, and returns whether it has. Unless that is
    /// inline, `bytes` are its payload.
    fn send_beside(&self, _descriptor: &Descriptor, _bytes: &[u8]) -> bool {
        false
    }

    /// Says that a thread begins or ends a wait in which it sleeps on an `interrupt_fd` by itself,
    /// and so leaves its core free.
    fn note_sleeper(&self, _begins: bool) {}

    /// Like `progress`, for a host that polls its memory in a loop and has found nothing `round`
    /// times. A model skips ahead until the NIC publishes a word there, or until `deadline`.
    fn pause(&self, round: u32, deadline: Option<Duration>) -> Result<(), Deadlock>;

    /// Whether the host's calls have run firmware that had work, since this was last asked. If the
    /// host slept now, another thread would have to take that over.
    fn was_served(&self) -> bool {
        false
    }

    /// How long a waiting host should poll before it sleeps.
    fn spin_time(&self) -> Duration;

    /// Blocks until the context interrupts or `deadline` passes, or sometimes less. An interrupt
    /// that came since the last call counts.
    fn sleep(&self, context: ContextId, deadline: Option<Duration>) -> Result<(), Deadlock>;

    /// Readies a context's interrupt, before the context is first used.
    fn enable_interrupt(&self, _context: ContextId) -> io::Result<()> {
        Ok(())
    }

    /// A descriptor that is readable while the context has an interrupt that no `sleep` has taken.
    fn interrupt_fd(&self, _context: ContextId) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Sees to it that a `fault` makes every `interrupt_fd` readable, though nobody calls the device.
    fn interrupt_at_fault(&self) -> io::Result<()> {
        Ok(())
    }

    /// Whether it can ever have a `fault`.
    fn can_fail(&self) -> bool {
        false
    }

    /// Why the device has stopped for good, if it has. It then touches no memory.
    fn fault(&self) -> Option<&str> {
        None
    }

    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}
