//! OpenSHMEM 1.6 for C and C++, as a front of the driver's core. `include/shmem.h` is its interface.
//!
//! | File | Has |
//! |---|---|
//! | `exports` | the calls, in all their types |
//! | `world`, `peers`, `watcher`, `ending`, `environment` | the job, its start and its end |
//! | `segments`, `globals`, `heap` | symmetric memory |
//! | `access`, `caller`, `context`, `channels`, `channel`, `batch`, `alarm`, `visits` | puts, gets and atomics, from a call to its descriptor |
//! | `waits`, `locks`, `sleepers` | waiting for a word |
//! | `teams`, `members`, `collectives`, `reductions`, `arithmetic`, `notes` | what PEs do together |
//! | `timed` | what the profiler is told |
//!
//! Pointers are the program's, and are valid as the specification asks. A mistake that can be seen
//! ends the job.

#[macro_use]
mod timed;

mod access;
mod alarm;
mod arithmetic;
mod batch;
mod caller;
mod channel;
mod channels;
mod collectives;
mod context;
mod ending;
mod environment;
mod exports;
mod globals;
mod heap;
mod locks;
mod members;
mod notes;
mod peers;
mod reductions;
mod segments;
mod sleepers;
mod teams;
mod visits;
mod waits;
mod watcher;
mod world;

use self::ending::die;

/// The name of the call that the program has made. It fits one register.
type Call = &'static &'static str;

/// A PE's number in the world team.
type Pe = u32;
