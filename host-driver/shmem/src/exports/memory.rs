//! The symmetric heap, and pointers to other PEs' memory.

use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut;

use crate::heap::check_agreement;
use crate::teams::{TeamHandle, WORLD};
use crate::{Call, world};

fn allocate(call: Call, size: usize, alignment: usize, prepare: impl FnOnce(usize)) -> usize {
    let world = world::get(call);
    if size == 0 || !alignment.is_power_of_two() {
        return 0;
    }
    world.heap().allocate(&world.all(call), (size, alignment), prepare)
}

fn free(call: Call, address: usize) {
    if address != 0 {
        world::get(call).barrier(call);
        world::get(call).heap().free(call, address);
    }
}

fn reallocate(call: Call, old: usize, size: usize) -> usize {
    if old == 0 || size == 0 {
        free(call, old);
        return allocate(call, size, 1, drop);
    }
    let world = world::get(call);
    check_agreement(&world.all(call), size);
    if world.heap().resize(call, old, size) {
        world.barrier(call);
        return old;
    }
    let length = world.heap().size(call, old);
    // SAFETY: both are blocks of the heap, and the new one is the longer.
    let copy = |new| unsafe {
        with_exposed_provenance_mut::<u8>(new).copy_from(with_exposed_provenance_mut(old), length)
    };
    let new = allocate(call, size, 1, copy);
    if new != 0 {
        world.heap().free(call, old);
    }
    new
}

export_as!(["shmem_malloc", "pshmem_malloc", "shmalloc", "pshmalloc"], (size: usize) -> usize { allocate(CALL, size, 1, drop) });
export_as!(["shmem_align", "pshmem_align", "shmemalign", "pshmemalign"], (alignment: usize, size: usize) -> usize {
    allocate(CALL, size, alignment, drop)
});
export_as!(["shmem_realloc", "pshmem_realloc", "shrealloc", "pshrealloc"], (old: usize, size: usize) -> usize { reallocate(CALL, old, size) });
export_as!(["shmem_free", "pshmem_free", "shfree", "pshfree"], (address: usize) { free(CALL, address) });
export!(["malloc_with_hints"] (size: usize, _hints: i64) -> usize { allocate(CALL, size, 1, drop) });
export!(["calloc"] (count: usize, width: usize) -> usize {
    let size = super::bytes(count, width);
    allocate(CALL, size, 1, |address| with_exposed_provenance_mut::<u8>(address).write_bytes(0, size))
});

unsafe fn pointer(call: Call, team: TeamHandle, address: usize, member: c_int) -> Option<usize> {
    // SAFETY: the module's rule.
    let (world, pe) = (world::get(call), unsafe { world::team(call, team) }?.members.get(member)?);
    let (segment, offset) = world.peers.segments.find(address, 1)?;
    if pe == world.peers.me { Some(address) } else { Some(segment.view(pe)? + offset) }
}

export!(["ptr"] (address: usize, pe: c_int) -> usize { pointer(CALL, WORLD, address, pe).unwrap_or(0) });
export!(["team_ptr"] (team: TeamHandle, address: usize, pe: c_int) -> usize { pointer(CALL, team, address, pe).unwrap_or(0) });
export!(["addr_accessible"] (address: usize, pe: c_int) -> c_int {
    let world = world::get(CALL);
    ((pe as u32) < world.peers.pes && world.peers.segments.find(address, 1).is_some()).into()
});
