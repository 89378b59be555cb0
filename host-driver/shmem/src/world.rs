//! The job, from the first `shmem_init` until the process ends.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule::{Job, Result};
use ferrule_core::Space;

use crate::channels::Channels;
use crate::collectives::Group;
use crate::context::Context;
use crate::ending::{self, Notices};
use crate::heap::Heap;
use crate::members::Members;
use crate::notes::Notes;
use crate::peers::Peers;
use crate::segments::{Segments, own_word};
use crate::teams::{self, Team, TeamHandle};
use crate::{Call, Pe, die, environment, globals, sleepers, visits, watcher};

pub struct World {
    pub peers: Peers,
    /// If every PE can visit every other.
    notes: Option<Notes>,
    pub context: Context,
    pub everyone: Team,
    pub neighbours: Team,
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

pub fn is_initialized() -> bool {
    USERS.load(Relaxed) != 0
}

impl World {
    fn join() -> Result<&'static Self> {
        // Before Ferrule's own threads start.
        let is_alone = globals::has_one_thread();
        let mut job = Job::join()?;
        let (me, pes, device) = (job.rank(), job.ranks(), ferrule::raw::core_of(job.device()));
        let space = Space::new(&device)?;
        let (channels, herald) = (Channels::new(Arc::clone(&space))?, ending::open_herald(&space)?);
        let visiting_domain = herald.visitor().map(|visitor| visitor.domain());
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
        let visits_all = near.len() == pes as usize && visiting_domain.is_some();
        let has_notes = !job.all_gather(&[u64::from(visits_all)])?.contains(&0);
        environment::debug(format_args!("PE {me} shares memory with {} of {pes}", near.len()));
        let everyone = Members::all(pes);
        let backend = device.backend().clone();
        let world = WORLD.get_or_init(|| Self {
            context: Context::new(channels.first(), everyone.clone(), teams::WORLD),
            everyone: Team::new(everyone, me, 1),
            neighbours: Team::new(
                Members::listed(near.clone()),
                near.partition_point(|&pe| pe < me) as u32,
                2,
            ),
            heap: Heap::new(near.len()).into(),
            thread_level: 0.into(),
            _job: job.into(),
            notes: has_notes.then(|| Notes::new(start, pes)),
            peers: Peers { me, pes, device, segments, own_segment, sleepers, channels },
        });
        sleepers::COUNT.get_or_init(|| own_word(sleepers));
        visiting_domain.inspect(|&domain| visits::enable(backend.clone(), domain));
        let (segment, herald) = (world.peers.own_segment(), herald.into());
        Notices { me, pes, backend, segment, address: notice, herald }.enable();
        Ok(world)
    }

    pub fn heap(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn group(&'static self, call: Call, team: &Team) -> Group {
        let (peers, notes, members) = (&self.peers, self.notes.as_ref(), team.members.clone());
        Group { peers, notes, call, members, me: team.me, tag: team.tag }
    }

    /// The group of every PE.
    pub fn all(&'static self, call: Call) -> Group {
        self.group(call, &self.everyone)
    }

    pub fn barrier(&'static self, call: Call) {
        // An exit handler may call while the job ends.
        if !ending::is_ending() {
            self.context.channel.quiet(call);
            self.all(call).sync();
        }
    }
}

/// None for `SHMEM_TEAM_INVALID`.
///
/// # Safety
/// It has not been destroyed.
pub unsafe fn team(call: Call, handle: TeamHandle) -> Option<&'static Team> {
    match handle {
        teams::WORLD => Some(&get(call).everyone),
        teams::SHARED => Some(&get(call).neighbours),
        // SAFETY: the caller's promise.
        _ => unsafe { std::ptr::with_exposed_provenance::<Team>(handle).as_ref() },
    }
}

/// The set of a deprecated collective. Its `sync` array only tells it from sets that other threads use meanwhile.
pub fn active_set(call: Call, (start, log_stride, size): (i32, i32, i32), sync: usize) -> Group {
    let world = get(call);
    let stride = u32::try_from(log_stride).ok().and_then(|shift| 1_i32.checked_shl(shift));
    let members = stride.and_then(|stride| world.everyone.members.subset(start, stride, size));
    let Some((me, members)) = members.and_then(|it| Some((it.position(world.peers.me)?, it)))
    else {
        die(
            call,
            format_args!(
                "the set of {size} PEs from {start} in steps of 2^{log_stride} is not within the job's {}, or lacks this PE",
                world.peers.pes
            ),
        )
    };
    let offset = world.peers.segments.find(sync, 1).map_or(0, |(_, offset)| offset);
    Group { members, me, tag: !(offset as u64), ..world.all(call) }
}

/// Every level of threading is served, at no cost to the others.
pub fn init(call: Call, thread_level: i32) {
    static ENTRANCE: Mutex<()> = Mutex::new(());
    let _entrance = ENTRANCE.lock();
    if WORLD.get().is_none() {
        let heap_bytes = environment::heap_bytes().unwrap_or_else(|cause| die(call, cause));
        let world = World::join().unwrap_or_else(|error| die(call, error));
        watcher::start(&world.peers, is_initialized).unwrap_or_else(|error| die(call, error));
        if world.peers.me == 0 {
            environment::introduce();
        }
        world.heap().limit(&world.all(call), heap_bytes);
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
    if ending::is_ending() {
        return;
    }
    world.peers.channels.iter().for_each(|channel| channel.quiet(call));
    world.barrier(call);
    if users == 1 {
        world.heap().clear(call);
        world.everyone.destroy_contexts(call);
        world.neighbours.destroy_contexts(call);
    }
}
