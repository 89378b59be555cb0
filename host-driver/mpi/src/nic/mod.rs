//! The process's NIC for windows, which opens with the first and closes as the process exits.
//!
//! A lone operation starts in the call that posts it. Those of a burst wait for company, until the
//! program waits for anything, in here or in its MPI, or until the sweeper's next tick.

pub mod driver;
mod gather;
mod queue;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::Duration;

use ferrule_abi::Descriptor;
use ferrule_core::Visitor;
use ferrule_core::record::Sight;

use self::driver::{Crank, Driver, Result};
pub use self::gather::{Lane, add_in_lane};
pub use self::queue::{Failure, Owner, Peer, Queue, Then};

/// The longest that an operation of a burst waits.
const TICK: Duration = Duration::from_millis(2);
/// After this many ticks with nothing to do, the sweeper rests until it is woken.
const QUIET_TICKS: u32 = 8;
const REST: Duration = Duration::from_secs(1);
/// After so many of the MPI's polls with no work for the NIC, it gets one in so many.
const KEEN_TURNS: u32 = 4096;
const IDLE_SHARE: u32 = 16;
/// Without an MPI layer, a wait yields its core after this many polls.
const POLLS_BEFORE_YIELD: u32 = 64;

/// What a wait does after each poll that has not ended it, given their number and whether
/// the NIC had work.
pub static PAUSE: OnceLock<fn(u32, bool)> = OnceLock::new();

/// Whether operations wait for company.
static HOLDS_WORK: AtomicBool = AtomicBool::new(false);

static NIC: OnceLock<Nic> = OnceLock::new();

pub struct Nic {
    queue: Mutex<Queue>,
    crank: Crank,
    visitor: Option<Visitor>,
    /// The key of all the process's addresses.
    everything: u64,
    owners: AtomicU32,
    idle_turns: AtomicU32,
}

impl Nic {
    pub fn open() -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        let _turn = OPENING.lock().unwrap();
        if let Some(nic) = NIC.get() {
            return Ok(nic);
        }
        let driver = Driver::open()?;
        let sweeper = driver::spawn("ferrule-mpi", || NIC.wait().sweep())
            .map_err(|cause| format!("cannot start a thread: {cause}; check `ulimit -u`"))?;
        let (crank, visitor, [everything, _]) = (driver.crank(), driver.visitor(), driver.local(0));
        let queue = Queue::new(driver, sweeper.thread().clone()).into();
        Ok(NIC.get_or_init(|| Self {
            queue,
            crank,
            visitor,
            everything,
            owners: 1.into(),
            idle_turns: 0.into(),
        }))
    }

    pub fn opened() -> Option<&'static Self> {
        NIC.get()
    }

    /// A name that no other window has.
    pub fn new_owner(&self) -> Owner {
        self.owners.fetch_add(1, Relaxed)
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap()
    }

    /// Starts what is held back and serves peers, for a thread that has nothing else to do.
    pub fn serve(&self) {
        match HOLDS_WORK.load(Relaxed).then(|| self.queue.try_lock()) {
            Some(Ok(mut queue)) => queue.poll(),
            _ => self.crank.turn(),
        }
    }

    /// The same while the MPI waits. A look at a socket would slow its messages, so a NIC that has
    /// long been idle gets few turns.
    pub fn serve_beside_mpi(&self) {
        let idle = self.idle_turns.load(Relaxed).wrapping_add(1);
        let is_due =
            idle < KEEN_TURNS || idle.is_multiple_of(IDLE_SHARE) || HOLDS_WORK.load(Relaxed);
        if is_due {
            self.serve();
        }
        let was_busy = is_due && idle.is_multiple_of(IDLE_SHARE) && self.was_busy();
        self.idle_turns.store(if was_busy { 0 } else { idle }, Relaxed);
    }

    pub fn was_busy(&self) -> bool {
        self.crank.was_busy()
    }

    /// A descriptor's `local` for the bytes at `address`.
    #[inline]
    pub fn local(&self, address: usize) -> [u64; 2] {
        [self.everything, address as u64]
    }

    /// Whether operations on the shared windows of `peer` can be visits.
    #[inline]
    pub fn may_visit(&self, peer: &Peer, owner: Owner) -> bool {
        peer.visited.get().is_some()
            || self.lock().meet(peer, owner).and(peer.visited.get()).is_some()
    }

    /// Applies an operation on this thread with no lock, if the window is shared and the operation
    /// would overtake nothing. Gives its result.
    ///
    /// # Safety
    /// As for [`Visitor::visit`].
    #[inline]
    pub unsafe fn visit(
        &self,
        peer: &Peer,
        descriptor: &Descriptor,
        bytes: &[u8],
    ) -> Option<[u64; 2]> {
        let number = peer.visited.get().filter(|_| peer.is_settled())?;
        // SAFETY: the caller's promise.
        unsafe { self.visitor.as_ref()?.visit(&Descriptor { peer: *number, ..*descriptor }, bytes) }
    }

    /// Polls until `look` finds something. Other threads get the queue between two polls.
    #[inline]
    pub fn wait<'a, T>(
        &'a self,
        mut queue: MutexGuard<'a, Queue>,
        mut look: impl FnMut(&mut Queue) -> Option<T>,
    ) -> T {
        let mut polls = 0_u32;
        loop {
            if let Some(found) = look(&mut queue) {
                return found;
            }
            if polls != 0 {
                drop(queue);
                match PAUSE.get() {
                    Some(pause) => pause(polls, self.was_busy()),
                    None if polls > POLLS_BEFORE_YIELD && !self.was_busy() => thread::yield_now(),
                    None => {}
                }
                queue = self.lock();
            }
            queue.poll();
            polls = polls.wrapping_add(1);
        }
    }

    /// Waits until all that has been posted for `peers` is complete there.
    #[inline]
    pub fn flush<'a>(
        &'a self,
        mut queue: MutexGuard<'a, Queue>,
        owner: Owner,
        peers: impl Iterator<Item = &'static Peer> + Clone,
    ) -> std::result::Result<(), Failure> {
        peers.clone().for_each(|peer| queue.end_burst(peer));
        // Other threads may go on posting, so each peer's end is fixed when its turn comes.
        let (mut peers, mut awaited) = (peers, None);
        self.wait(queue, |queue| {
            while let Some((peer, end)) =
                awaited.take().or_else(|| peers.next().map(|it| (it, queue.posted(it))))
            {
                if !queue.has_reached(peer, end) {
                    awaited = Some((peer, end));
                    return None;
                }
            }
            Sight::note(|| Some(Sight::Completion));
            Some(queue.take_failure(owner))
        })
    }

    fn sweep(&self) {
        let mut quiet_ticks = QUIET_TICKS;
        loop {
            if let Ok(mut queue) = self.queue.try_lock() {
                quiet_ticks = if queue.sweep() { 0 } else { QUIET_TICKS.min(quiet_ticks + 1) };
                queue.is_sweeper_resting = quiet_ticks == QUIET_TICKS;
            } else {
                quiet_ticks = 0;
            }
            if quiet_ticks == QUIET_TICKS {
                thread::park_timeout(REST);
                quiet_ticks = 0;
            }
            thread::sleep(TICK);
        }
    }
}
