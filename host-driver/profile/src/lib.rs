//! Finds in communication traces which part of a program communicates badly, and what to change.
//!
//! `docs/profiling.md` is the users' guide. A [`Report`] is also the JSON, and the exact
//! definitions of its figures are below.
//!
//! ```no_run
//! use ferrule_profile::trace::Recording;
//! use ferrule_profile::{Report, Settings};
//!
//! let recording = Recording::open("traces".as_ref())?;
//! let report = Report::new(&recording, Settings::default(), |_bytes_read| {})?;
//! println!("{}", report.text());
//! # Ok::<(), ferrule_profile::trace::FileError>(())
//! ```
//!
//! # Communication and reuse
//!
//! An actor is a thread or a rank. A thread's event is a load, a store, an atomic or the taking of
//! a lock, and a copy is a load and a store for each 64 KiB. A rank's event is an operation.
//! Processes' operations are ordered by their hosts' wall clocks.
//!
//! - A thread's *communication* is the bytes that it reads, whose last writer is another thread,
//!   and that it has not read since that write. Its *reuse* is the bytes that it reads again before
//!   they are next written. An atomic update reads, then writes.
//! - A rank's communication is its messages, and the bytes of a window that it accesses for the
//!   first time. Its reuse is the bytes that it has accessed before. An operation of more than 4
//!   KiB uses no line, and is all reuse only if the rank has accessed exactly that range before.
//! - A figure counts for the region of the reading or posting event, and goes the way of the data.
//! - A thread *uses* a line by an event with communication or reuse in it, and a rank by a put, get
//!   or atomic. The *reuse distance* is the number of distinct other lines used since the last use
//!   of this one: by that thread, or by any rank in the target's windows.
//!
//! # What may run at the same time
//!
//! Two accesses may, unless they are under one lock that is not only read-locked, or a chain of
//! these orders them:
//!
//! - creating a thread, before its start; its end, before joining it;
//! - reaching a barrier, posting a semaphore, signalling a condition or running a `once` function,
//!   before leaving it, taking it, waking from it or the other calls;
//! - OpenMP's forks, barriers, `ordered` blocks and tasks, as its standard orders them;
//! - a write that is atomic or under a lock, before such a read of that address.
//!
//! Taking a lock orders nothing, and nor does updating a counter, since another schedule would turn
//! that round. An update is an atomic one, or a read and then a write of one address under a lock
//! that has no condition. It follows only the plain stores to its address. It follows the other
//! updates too if it leaves zero, if it is a compare-and-swap that takes one off, or from its
//! thread's next atomic store on.
//!
//! Locks are those of POSIX, C11, libstdc++ and OpenMP, and any atomic that a thread swaps from
//! zero and then clears. Their own contention is judged without what was read under locks that have
//! no condition. Memory that is allocated again has no past.
//!
//! # Counts
//!
//! Each access is in at most one *pair*: with another thread's access to its line that may run at
//! the same time, where at least one writes. It takes the lowest such thread's newest *stretch*,
//! which is that thread's accesses to the line, under the same locks, between two of its own acts
//! that order others. Four stretches are kept for each line and thread, and merging older ones can
//! lose pairs. In [`Faults`]:
//!
//! - `false_sharing` is pairs where the stretch has not written the later access's bytes, nor read
//!   them if that one writes. A lock does not pair with what it guards.
//! - `contention` is pairs of writes to the same bytes, if the later thread has written them
//!   before. `lock_contention` is such pairs of takings of a lock that has no condition.
//! - `far_uses` is a thread's fetches of a line into a first-in, first-out cache, but not by a long
//!   copy. They count from the third on if the same instruction made the last, and otherwise from
//!   the ninth.
//! - `idle_accesses` is, for each phase, what the busiest thread's accesses exceed each other
//!   thread's by, of those that run any of its lines. A long access counts for each 16 bytes.
//! - `flag_writes` is sends, puts and atomics of at most 8 bytes, all reuse, that are a rank's next
//!   operation on a target after a put from another call stack. That put is longer or was waited
//!   for, and neither notifies.
//!
//! A *phase* ends at the start and end of an outermost OpenMP parallel region and at its barriers,
//! at a pthread barrier, when the last joinable thread is joined, and when one is created first or
//! after a join. Idle accesses leave out atomic loads, a first thread that only starts and joins
//! the others, and phases whose work OpenMP hands out on demand.
//!
//! # Costs
//!
//! An event costs 1. For threads, a transfer adds 8, and each suggestion's saving is added but that
//! of `place`. For a NIC, each KiB and each flag write adds 1. A suggestion must save 3% of the
//! run's cost, and at least 1,000 for threads or 16 for a NIC. They save:
//!
//! - `pad`, `reduce` and `split-lock`: 20 for each pair, and the last its serial accesses too;
//! - `tile` and `interchange`: 8 for a far use, or 1 if it is streamed; for a NIC, half of them;
//! - `rebalance`: the idle accesses; for a NIC, `(1 - 1/r)/2` of the region's cost, if one of three
//!   or more ranks has r times the mean's bytes, and r is at least 1.5;
//! - `place`: `4p` for each transfer, or `p/2` of a NIC's region, if disjoint pairs carry a part p
//!   of the communication, and p is at least 2/3;
//! - `notify`: 2 for each flag write;
//! - `cache`: three quarters of the cacheable atomics.

mod advice;
mod analysis;
pub mod calls;
mod cures;
mod distance;
mod figures;
mod output;
mod place;
mod report;
pub mod runtime;
mod settings;
mod spots;
mod units;
mod variables;
mod wrappers;

pub use advice::Suggestion;
pub use analysis::Analysis;
pub use cures::Cure;
pub use distance::ReuseDistances;
pub use ferrule_trace as trace;
pub use figures::{Conflict, Faults, Histogram, Metrics, Pair, Party, Region};
pub use output::write_timeline;
pub use place::Place;
pub use report::{Baseline, CallChange, Change, Comparison, Growth, Point, Report};
pub use settings::{BadSettings, Settings};
pub use variables::Object;
