//! One call on a context: from the program's handle, PE and address to a descriptor's target.

use ferrule_abi::Descriptor;

use crate::context::{Context, DEFAULT, Handle};
use crate::members::no_such_pe;
use crate::segments::Segment;
use crate::world::{self, World};
use crate::{Call, Pe, die};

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
        let Some((segment, offset)) = self.world.peers.segments.find(address, length) else {
            not_symmetric(self.call, address, length)
        };
        (Descriptor { length: length as u64, ..segment.aim(self.pe(pe), offset) }, segment)
    }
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
