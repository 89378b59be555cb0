//! Contexts: a channel, and the team whose numbers its calls use.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::Descriptor;

use crate::channel::Channel;
use crate::segments::Segment;
use crate::teams::{Members, TeamHandle};
use crate::world::{self, World};
use crate::{Call, Pe, die};

/// `shmem_ctx_t`: zero, [`DEFAULT`], or the address of a [`Context`].
pub type Handle = usize;
pub const DEFAULT: Handle = 1;

pub struct Context {
    pub channel: &'static Channel,
    members: Members,
    pub team: TeamHandle,
}

impl Context {
    pub fn new(channel: &'static Channel, members: Members, team: TeamHandle) -> Self {
        channel.contexts.fetch_add(1, Relaxed);
        Self { channel, members, team }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.channel.contexts.fetch_sub(1, Relaxed);
    }
}

/// One call on a context.
#[derive(Clone, Copy)]
pub struct Caller {
    pub call: Call,
    pub world: &'static World,
    pub context: &'static Context,
}

impl Caller {
    /// # Safety
    /// The context has not been destroyed.
    #[inline(always)]
    pub unsafe fn new(call: Call, handle: Handle) -> Self {
        let world = world::get(call);
        let context = match handle {
            DEFAULT => &world.context,
            0 => die(call, "its context is SHMEM_CTX_INVALID"),
            // SAFETY: the caller's promise.
            _ => unsafe { &*std::ptr::with_exposed_provenance(handle) },
        };
        Self { call, world, context }
    }

    #[inline(always)]
    pub fn pe(self, pe: i32) -> Pe {
        self.context
            .members
            .get(pe)
            .unwrap_or_else(|| no_such_pe(self.call, pe, self.context.members.size))
    }

    /// A descriptor with only its target: the `length` bytes of `pe` that are at `address` here.
    /// They are of that segment.
    #[inline(always)]
    pub fn aim(self, address: usize, length: usize, pe: i32) -> (Descriptor, &'static Segment) {
        let Some((segment, offset)) = self.world.segments.find(address, length) else {
            not_symmetric(self.call, address, length)
        };
        (Descriptor { length: length as u64, ..segment.aim(self.pe(pe), offset) }, segment)
    }
}

#[cold]
pub fn no_such_pe(call: Call, pe: i32, size: u32) -> ! {
    die(call, format_args!("there is no PE {pe}; the team has 0 to {}", size - 1))
}

#[cold]
pub fn not_symmetric(call: Call, address: usize, length: usize) -> ! {
    die(
        call,
        format_args!(
            "the {length} bytes at {address:#x} are not symmetric; use a global variable of the main \
             program, or memory from shmem_malloc"
        ),
    )
}
