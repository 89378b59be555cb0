//! The job, from the first `shmem_init` until the process ends.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule::{Job, Result};
use ferrule_core::{Device, Space};

use crate::channels::Channels;
use crate::context::Context;
use crate::heap::Heap;
use crate::notes::Notes;
use crate::segments::{Segment, Segments};
use crate::teams::{Members, Team};
use crate::{Call, Pe, die, environment, globals, watcher};

pub struct World {
    pub me: Pe,
    pub pes: u32,
    pub device: Device,
    pub segments: Segments,
    /// Which of them has the library's own words. The notes are at its start.
    own_segment: usize,
    /// If every PE can visit every other.
    pub notes: Option<Notes>,
    pub channels: Channels,
    pub context: Context,
    pub everyone: Team,
    pub neighbours: Team,
    /// The address of the word that ends the job.
    pub notice: usize,
    /// That of the one that counts threads that sleep.
    pub sleepers: usize,
    pub thread_level: AtomicI32,
    heap: Mutex<Heap>,
    _job: Mutex<Job>,
}

static WORLD: OnceLock<World> = OnceLock::new();
/// Calls of `shmem_init` that have had no `shmem_finalize`.
static USERS: AtomicU32 = AtomicU32::new(0);

pub fn try_get() -> Option<&'static World> {
    WORLD.get()
}

#[inline(always)]
pub fn get(call: Call) -> &'static World {
    WORLD.get().unwrap_or_else(|| die(call, "call shmem_init first"))
}

/// One of the library's own symmetric words: the notice, the count of sleepers, or one of the notes.
#[inline(always)]
pub fn own_word(address: usize) -> &'static AtomicU64 {
    // SAFETY: it is an aligned word of a window that lasts as long as the process.
    unsafe { AtomicU64::from_ptr(std::ptr::with_exposed_provenance_mut(address)) }
}

pub fn is_initialized() -> bool {
    USERS.load(Relaxed) != 0
}

impl World {
    fn join() -> Result<Self> {
        // Before Ferrule's own threads start.
        let is_alone = globals::has_one_thread();
        let mut job = Job::join()?;
        let (me, pes, device) = (job.rank(), job.ranks(), ferrule::raw::core_of(job.device()));
        let channels = Channels::new(Space::new(&device)?)?;
        let segments = Segments::new(device.backend().clone());
        let mut meet = |own: [u64; 2]| job.all_gather(&own);
        for range in globals::ranges() {
            let window = globals::expose(channels.first(), &range, is_alone)?;
            segments.add(range, 0, window, &mut meet)?;
        }
        let notes_bytes = Notes::bytes(if pes <= ferrule::limits::SOFT_RANKS { pes } else { 0 });
        let window = channels.first().host(None, notes_bytes + 2 * size_of::<u64>())?;
        let (start, notice) = (window.address(), window.address() + notes_bytes);
        let sleepers = notice + size_of::<u64>();
        let own_segment = segments.count();
        let own = segments.add(start..sleepers + size_of::<u64>(), 0, window, &mut meet)?;
        let near: Arc<[Pe]> = (0..pes).filter(|&pe| pe == me || own.view(pe).is_some()).collect();
        let visits_all = near.len() == pes as usize && channels.visiting_domain().is_some();
        let has_notes = !job.all_gather(&[u64::from(visits_all)])?.contains(&0);
        environment::debug(format_args!("PE {me} shares memory with {} of {pes}", near.len()));
        let everyone = Members::all(pes);
        Ok(Self {
            context: Context::new(channels.first(), everyone.clone(), crate::teams::WORLD),
            everyone: Team::new(everyone, me, 1),
            neighbours: Team::new(
                Members::listed(near.clone()),
                near.partition_point(|&pe| pe < me) as u32,
                2,
            ),
            heap: Mutex::default(),
            thread_level: 0.into(),
            _job: job.into(),
            me,
            pes,
            device,
            segments,
            own_segment,
            notes: has_notes.then(|| Notes::new(start, pes)),
            channels,
            notice,
            sleepers,
        })
    }

    #[inline(always)]
    pub fn own_segment(&self) -> &Segment {
        self.segments.at(self.own_segment)
    }

    pub fn heap(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn barrier(&'static self, call: Call) {
        // An exit handler may call while the job ends.
        if !watcher::is_ending() {
            self.context.channel.quiet(call);
            self.everyone.group(self, call).sync();
        }
    }
}

/// Every level of threading is served, at no cost to the others.
pub fn init(call: Call, thread_level: i32) {
    static ENTRANCE: Mutex<()> = Mutex::new(());
    let _entrance = ENTRANCE.lock();
    if WORLD.get().is_none() {
        let heap_bytes = environment::heap_bytes().unwrap_or_else(|cause| die(call, cause));
        let world = World::join().unwrap_or_else(|error| die(call, error));
        let world = WORLD.get_or_init(|| world);
        watcher::start(world).unwrap_or_else(|error| die(call, error));
        if world.me == 0 {
            environment::introduce();
        }
        world.heap().limit(world, call, heap_bytes);
    }
    if USERS.fetch_add(1, Relaxed) == 0 {
        get(call).thread_level.store(thread_level, Relaxed);
        get(call).barrier(call);
    }
}

/// The NIC stays open, so that the library can be initialised again.
pub fn finalize(call: Call) {
    let Ok(users) = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)) else {
        return;
    };
    let world = get(call);
    if watcher::is_ending() {
        return;
    }
    world.channels.iter().for_each(|channel| channel.quiet(call));
    world.barrier(call);
    if users == 1 {
        world.heap().clear(call);
        world.everyone.destroy_contexts(call);
        world.neighbours.destroy_contexts(call);
    }
}
