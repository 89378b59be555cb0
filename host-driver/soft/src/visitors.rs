//! Engines for visits, so that threads work on shared windows at the same time.
//!
//! A thread keeps to one engine, and moves on to the next when it finds that taken. So threads soon
//! have one each, and a visit writes no cache line of another's but in the window itself.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, OnceLock, PoisonError};

use ferrule_abi::{Descriptor, HostAddress, Key, Peer};
use ferrule_device::process::with_patience;
use ferrule_firmware::Visitor;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::cpu::Cpu;
use super::segment::{Apart, VISITORS};
use super::visits::{Pass, enter};
use super::{Progress, SoftNic};

/// An engine forgets its windows when it knows this many.
const KNOWN_WINDOWS: usize = 4096;

/// The NIC itself gets a turn with every this many visits, since its peers may be waiting. Without
/// a standby thread nothing else would give it one.
const VISITS_PER_TURN: u64 = 512;
const VISITS_PER_MANUAL_TURN: u64 = 32;

pub struct Visitors {
    engines: [OnceLock<Box<Apart<SpinMutex<Engine>>>>; VISITORS],
    /// The NIC's table of regions, once it has started.
    pub regions: OnceLock<HostAddress>,
    is_closed: AtomicBool,
}

struct Engine {
    firmware: Visitor<Cpu>,
    /// By peer and slot, the last key that it was given. Only a shared window has a pass.
    known: BTreeMap<(Peer, u16), (Key, Option<Pass>)>,
    /// Its word in the segment.
    epoch: u64,
    applied: Arc<Apart<AtomicU64>>,
}

impl Default for Visitors {
    fn default() -> Self {
        let engines = std::array::from_fn(|_| OnceLock::new());
        Self { engines, regions: OnceLock::new(), is_closed: AtomicBool::new(false) }
    }
}

impl SoftNic {
    #[inline(always)]
    pub(super) fn visit_window(
        &self,
        descriptor: &Descriptor,
        local: (u32, &[u8]),
    ) -> Option<[u64; 2]> {
        let (&Descriptor { peer, key, .. }, own) = (descriptor, &self.engine.own.segment);
        let (number, mut engine) = self.take_engine()?;
        let Engine { firmware, known, epoch, applied } = &mut *engine;
        let pass = match known.get(&(peer, key.slot())) {
            Some((known, pass)) if *known == key => pass.as_ref()?,
            _ => self.learn(known, peer, key)?,
        };
        *epoch += 2;
        enter(own.visitor(number), *epoch - 1, pass.owner_fences);
        let is_open = pass.owner.segment.listing(key.slot()).key.load(SeqCst) == key.0
            && own.header().is_present(pass.place)
            && !self.visitors.is_closed.load(Relaxed);
        let value = if is_open { firmware.apply(descriptor, local, &pass.region) } else { None };
        // Release: pairs with `unlist`, whose host then sees all that this visit did.
        own.visitor(number).store(*epoch, Release);
        let ((low, high), count) = (value?, applied.0.load(Relaxed) + 1);
        applied.0.store(count, Relaxed);
        drop(engine);
        self.give_turn_if_due(count);
        Some([low, high])
    }

    /// After an engine's visit number `count`.
    #[inline(always)]
    pub(super) fn give_turn_if_due(&self, count: u64) {
        if count.is_multiple_of(VISITS_PER_MANUAL_TURN)
            && (count.is_multiple_of(VISITS_PER_TURN) || self.progress == Progress::Manual)
        {
            self.give_turn();
        }
    }

    /// The firmware for an engine, and where it counts its visits for the NIC's counters.
    pub(super) fn new_visitor(&self) -> Option<(Visitor<Cpu>, Arc<Apart<AtomicU64>>)> {
        let (regions, applied) =
            (*self.visitors.regions.get()?, Arc::new(Apart(AtomicU64::new(0))));
        let counts = self.registers.visits.lock();
        counts.unwrap_or_else(PoisonError::into_inner).push(Arc::clone(&applied));
        Some((Visitor::new(Cpu::new(Arc::clone(&self.registers)), regions), applied))
    }

    #[cold]
    #[inline(never)]
    fn give_turn(&self) {
        self.call();
    }

    #[inline(always)]
    fn take_engine(&self) -> Option<(usize, SpinMutexGuard<'_, Engine>)> {
        thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
        if self.engine.origin.is_inherited() {
            return None;
        }
        for _ in 0..VISITORS {
            let number = NUMBER.get() % VISITORS;
            let engine = self.visitors.engines[number].get().or_else(|| self.add_engine(number))?;
            if let Some(engine) = engine.0.try_lock() {
                return Some((number, engine));
            }
            NUMBER.set(number + 1);
        }
        None
    }

    #[cold]
    #[expect(clippy::borrowed_box, reason = "it stands in for `OnceLock::get`")]
    fn add_engine(&self, number: usize) -> Option<&Box<Apart<SpinMutex<Engine>>>> {
        let (firmware, applied) = self.new_visitor()?;
        Some(self.visitors.engines[number].get_or_init(|| {
            self.engine.own.segment.header().visitors.fetch_max(number as u32 + 1, SeqCst);
            let engine = Engine { firmware, known: BTreeMap::new(), epoch: 0, applied };
            Box::new(Apart(SpinMutex::new(engine)))
        }))
    }

    /// Asks the NIC for its own mapping of a window, unless it is busy.
    #[cold]
    fn learn<'a>(
        &self,
        known: &'a mut BTreeMap<(Peer, u16), (Key, Option<Pass>)>,
        peer: Peer,
        key: Key,
    ) -> Option<&'a Pass> {
        let place = self.neighbour_ranks.binary_search(&peer).ok().filter(|_| key != Key::NONE)?;
        let pass = self.engine.nic.try_lock()?.near()?.visits().pass(place, key);
        if known.len() >= KNOWN_WINDOWS {
            known.clear();
        }
        known.entry((peer, key.slot())).insert_entry((key, pass)).into_mut().1.as_ref()
    }
}

impl Visitors {
    /// Waits for the visits that are under way, and lets no other begin.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        fence(SeqCst);
        for engine in self.engines.iter().filter_map(OnceLock::get) {
            with_patience(|| engine.0.try_lock());
        }
    }
}
