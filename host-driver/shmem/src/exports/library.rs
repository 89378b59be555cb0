//! The library's start and end, and what it says of itself.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use crate::environment::{NAME, VERSION};
use crate::{ending, world};

/// `SHMEM_THREAD_MULTIPLE`.
const MULTIPLE: c_int = 3;

export!(["init"] () { world::init(CALL, MULTIPLE) });
export!(["init_thread"] (asked: c_int, provided: *mut c_int) -> c_int {
    world::init(CALL, asked.clamp(0, MULTIPLE));
    provided.as_mut().into_iter().for_each(|it| *it = world::get(CALL).thread_level.load(Relaxed));
    0
});
export!(["finalize"] () { world::finalize(CALL) });
export!(["global_exit"] (status: c_int) { ending::end_job(status) });
export!(["query_initialized"] (answer: *mut c_int) { *answer = world::is_initialized().into() });
export!(["query_thread"] (level: *mut c_int) { *level = world::get(CALL).thread_level.load(Relaxed) });
export!(["pe_accessible"] (pe: c_int) -> c_int { ((pe as u32) < world::get(CALL).peers.pes).into() });
export!(["info_get_version"] (major: *mut c_int, minor: *mut c_int) { (*major, *minor) = VERSION });
export!(["info_get_name"] (name: *mut c_char) {
    name.copy_from(NAME.as_ptr().cast(), NAME.len());
    name.add(NAME.len()).write(0);
});
// It is there for a tool to replace.
export!(["pcontrol"] (_level: c_int) {});

export_as!(["shmem_my_pe", "pshmem_my_pe", "_my_pe", "p_my_pe"], () -> c_int { world::get(CALL).peers.me as c_int });
export_as!(["shmem_n_pes", "pshmem_n_pes", "_num_pes", "p_num_pes"], () -> c_int { world::get(CALL).peers.pes as c_int });

// Programs that start this way are finalised as they exit.
export_as!(["start_pes", "pstart_pes"], (_pes: c_int) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn finalize(status: c_int, _: *mut c_void) {
        if status == 0 && !ferrule::process::is_forked() {
            world::finalize(&"the exit after start_pes");
        }
    }
    if !world::is_initialized() {
        world::init(CALL, MULTIPLE);
        on_exit(finalize, std::ptr::null_mut());
    }
});
