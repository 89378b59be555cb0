//! OpenSHMEM 1.6 for C and C++, as a front of the driver's core. `include/shmem.h` is its interface.
//!
//! | File | Has |
//! |---|---|
//! | `exports` | the calls, in all their types |
//! | `world`, `watcher`, `environment` | the job's start and end |
//! | `segments`, `globals`, `heap` | symmetric memory |
//! | `access`, `context`, `channels`, `channel`, `batch`, `visits` | puts, gets and atomics, from a call to its descriptor |
//! | `waits`, `locks`, `sleepers` | waiting for a word |
//! | `teams`, `collectives`, `reductions`, `arithmetic`, `notes` | what PEs do together |
//! | `timed` | what the profiler is told |
//!
//! Pointers are the program's, and are valid as the specification asks. A mistake that can be seen
//! ends the job.

#[macro_use]
mod timed;

mod access;
mod arithmetic;
mod batch;
mod channel;
mod channels;
mod collectives;
mod context;
mod environment;
mod exports;
mod globals;
mod heap;
mod locks;
mod notes;
mod reductions;
mod segments;
mod sleepers;
mod teams;
mod visits;
mod waits;
mod watcher;
mod world;

use std::fmt::Display;

/// The name of the call that the program has made. It fits one register.
type Call = &'static &'static str;

/// A PE's number in the world team.
type Pe = u32;

/// Ends the job, with a line that names the call, this PE and the cause.
#[cold]
#[inline(never)]
fn die(call: Call, cause: impl Display) -> ! {
    let who = world::try_get().map_or(String::new(), |world| format!(" on PE {}", world.me));
    ferrule::process::say(format_args!("{call}{who}: {cause}"));
    watcher::end_job(1)
}
