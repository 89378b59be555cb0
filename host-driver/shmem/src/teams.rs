//! Teams, and the active sets of the deprecated collectives.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::collectives::Group;
use crate::context::{Context, Handle};
use crate::world::{self, World};
use crate::{Call, Pe, die};

/// `shmem_team_t`: zero, one of these two, or the address of a [`Team`].
pub type TeamHandle = usize;
pub const WORLD: TeamHandle = 1;
pub const SHARED: TeamHandle = 2;

/// PEs at equal steps through a list, or through all.
#[derive(Clone)]
pub struct Members {
    list: Option<Arc<[Pe]>>,
    start: i64,
    stride: i64,
    pub size: u32,
}

impl Members {
    pub fn all(size: u32) -> Self {
        Self { list: None, start: 0, stride: 1, size }
    }

    pub fn listed(list: Arc<[Pe]>) -> Self {
        Self { size: list.len() as u32, list: Some(list), ..Self::all(0) }
    }

    #[inline(always)]
    pub fn get(&self, member: i32) -> Option<Pe> {
        let place = ((member as u32) < self.size)
            .then_some(self.start + self.stride * i64::from(member))?;
        self.list.as_ref().map_or(Some(place as Pe), |list| list.get(place as usize).copied())
    }

    pub fn position(&self, pe: Pe) -> Option<u32> {
        let place =
            self.list.as_ref().map_or(Some(pe as usize), |list| list.binary_search(&pe).ok())?;
        let distance = place as i64 - self.start;
        let member = u32::try_from(distance / self.stride).ok()?;
        (distance % self.stride == 0 && member < self.size).then_some(member)
    }

    /// `size` of them, unless one is not there or comes twice.
    fn subset(&self, start: i32, stride: i32, size: i32) -> Option<Self> {
        let stride = if size == 1 { 1 } else { i64::from(stride) };
        let last = i32::try_from(i64::from(start) + stride * (i64::from(size) - 1)).ok()?;
        self.get(start).and(self.get(last)).filter(|_| size > 0 && stride != 0)?;
        let (start, stride) = (self.start + self.stride * i64::from(start), self.stride * stride);
        Some(Self { list: self.list.clone(), start, stride, size: size as u32 })
    }
}

pub struct Team {
    pub members: Members,
    pub me: u32,
    /// Of its collectives' messages.
    tag: u64,
    splits: AtomicU64,
    pub promised_contexts: AtomicI32,
    contexts: Mutex<FxHashMap<Handle, Box<Context>>>,
}

impl Team {
    pub fn new(members: Members, me: u32, tag: u64) -> Self {
        Self {
            members,
            me,
            tag,
            splits: 0.into(),
            promised_contexts: 0.into(),
            contexts: Mutex::default(),
        }
    }

    /// None for `SHMEM_TEAM_INVALID`.
    ///
    /// # Safety
    /// It has not been destroyed.
    pub unsafe fn of(call: Call, handle: TeamHandle) -> Option<&'static Self> {
        match handle {
            WORLD => Some(&world::get(call).everyone),
            SHARED => Some(&world::get(call).neighbours),
            // SAFETY: the caller's promise.
            _ => unsafe { std::ptr::with_exposed_provenance::<Self>(handle).as_ref() },
        }
    }

    pub fn group(&self, world: &'static World, call: Call) -> Group {
        Group { world, call, members: self.members.clone(), me: self.me, tag: self.tag }
    }

    /// A new team, or zero if this PE is not of it. None if there can be no such team.
    pub fn split(
        &self,
        me: Pe,
        (start, stride, size): (i32, i32, i32),
        contexts: i32,
    ) -> Option<TeamHandle> {
        // Every member counts the same splits, so none need ask for the tag.
        let tag = FxBuildHasher.hash_one((self.tag, self.splits.fetch_add(1, Relaxed)));
        let members = self.members.subset(start, stride, size)?;
        let Some(me) = members.position(me) else { return Some(0) };
        let team = Self { promised_contexts: contexts.into(), ..Self::new(members, me, tag) };
        Some(Box::into_raw(Box::new(team)).expose_provenance())
    }

    fn contexts(&self) -> MutexGuard<'_, FxHashMap<Handle, Box<Context>>> {
        self.contexts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn create_context(&self, world: &World, own: TeamHandle) -> Handle {
        let context = Box::new(Context::new(world.channels.choose(), self.members.clone(), own));
        let handle = (&raw const *context).expose_provenance();
        self.contexts().insert(handle, context);
        handle
    }

    pub fn destroy_context(&self, call: Call, handle: Handle) {
        let context = self.contexts().remove(&handle);
        context.unwrap_or_else(|| die(call, "it is the default context")).channel.quiet(call);
    }

    pub fn destroy_contexts(&self, call: Call) {
        self.contexts().drain().for_each(|(_, context)| context.channel.quiet(call));
    }
}

/// Its `sync` array only tells it from sets that other threads use meanwhile.
pub fn active_set(call: Call, (start, log_stride, size): (i32, i32, i32), sync: usize) -> Group {
    let world = world::get(call);
    let stride = u32::try_from(log_stride).ok().and_then(|shift| 1_i32.checked_shl(shift));
    let members = stride.and_then(|stride| world.everyone.members.subset(start, stride, size));
    let Some((me, members)) = members.and_then(|it| Some((it.position(world.me)?, it))) else {
        die(
            call,
            format_args!(
                "the set of {size} PEs from {start} in steps of 2^{log_stride} is not within the job's {}, or lacks this PE",
                world.pes
            ),
        )
    };
    let offset = world.segments.find(sync, 1).map_or(0, |(_, offset)| offset);
    Group { world, call, members, me, tag: !(offset as u64) }
}
