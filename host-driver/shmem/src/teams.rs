//! Teams, and the contexts that each has made.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::channels::Channels;
use crate::context::{Context, Handle};
use crate::members::Members;
use crate::{Call, Pe, die};

/// `shmem_team_t`: zero, one of these two, or the address of a [`Team`].
pub type TeamHandle = usize;
pub const WORLD: TeamHandle = 1;
pub const SHARED: TeamHandle = 2;

pub struct Team {
    pub members: Members,
    pub me: u32,
    /// Of its collectives' messages.
    pub tag: u64,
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

    pub fn create_context(&self, channels: &Channels, own: TeamHandle) -> Handle {
        let context = Box::new(Context::new(channels.choose(), self.members.clone(), own));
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
