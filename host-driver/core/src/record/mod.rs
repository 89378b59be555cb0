//! `FERRULE_PROFILE=DIR`: each process leaves a trace there of the operations that it posts.
//!
//! Whether it records is settled at its first queue. Without the variable, all that remains is one
//! test of a flag in each post. A failure to record never fails the program.

mod calls;
mod process;
mod sites;
mod stack;
mod streak;
mod tail;
mod tracer;

use std::marker::PhantomData;

use ferrule_abi::{Key, Policy};
use ferrule_trace::{Act, Event, Kind, Step};

pub use self::calls::{Call, Sight, may_record};
pub use self::process::is_on;
use self::process::now_ns;
pub use self::streak::{Marker, continues_streak};
pub(crate) use self::tracer::{Posting, Tracer};
use crate::Rank;

/// Reports this thread's operations under `name` in `ferrule profile`, until the guard is dropped.
/// Regions nest, and the innermost counts.
pub fn named_region(name: &str) -> NamedRegion {
    NamedRegion { outer: is_on().then(|| sites::enter(name)), thread: PhantomData }
}

/// The guard of [`named_region`].
#[derive(Debug)]
#[must_use = "the region ends when this is dropped"]
pub struct NamedRegion {
    outer: Option<sites::Name>,
    thread: PhantomData<*const ()>,
}

impl Drop for NamedRegion {
    fn drop(&mut self) {
        self.outer.take().into_iter().for_each(sites::return_to);
    }
}

/// Records `event` as coming from the caller's call stack.
pub(crate) fn add(mut event: Event) {
    if let Some(site) = sites::current(None) {
        event.site = site;
        process::with_trace(|trace| trace.add(event));
    }
}

/// Records that the NIC of `rank` may keep lines of a window.
pub fn cached_window(rank: Rank, key: Key, policy: Policy) {
    if is_on() {
        let mut event = Event::new(Kind::CachedWindow, rank, 0);
        (event.peer, event.window, event.time_ns) = (rank, key.0, now_ns());
        add(event);
        let step = Step { key: key.0, detail: policy as u64, ..calls::step(Act::Cached, rank) };
        process::with_trace(|trace| trace.step(step));
    }
}
