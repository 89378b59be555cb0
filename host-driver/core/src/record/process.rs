//! The process's one trace. It is opened at first use, and finished when the process exits, whether
//! or not its queues were dropped.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::UNIX_EPOCH;

use ferrule_device::variables::{PROFILE, PROFILE_EVENTS};
use ferrule_trace::{Act, Event, Frame, Module, Site, Source, Step, Writer};
use ferrule_trace::{DEFAULT_EVENT_LIMIT, EXTENSION};
use rustc_hash::FxHashMap;

use super::stack;
use super::tail::Tail;
use crate::process::{Kept, PerProcess, say, with_patience};

/// A slow program's operations are written this often, so that a host that goes down loses few.
const FLUSH_NS: u64 = 100_000_000;

static IS_ON: AtomicBool = AtomicBool::new(false);
static TRACE: PerProcess<Mutex<Option<Trace>>> = PerProcess::new();

pub(super) struct Trace {
    writer: Writer<Kept<File>, Tail>,
    modules: FxHashMap<PathBuf, u32>,
    sites: FxHashMap<(String, Vec<usize>), u32>,
    events_left: u64,
    last_ns: u64,
    /// The time between two writes, and that of the next.
    period_ns: u64,
    due_ns: u64,
}

/// Whether this process records.
pub fn is_on() -> bool {
    static START: PerProcess<OnceLock<()>> = PerProcess::new();
    START.get().get_or_init(|| {
        let Some(folder) = PROFILE.path() else { return };
        match Trace::create(&folder) {
            Ok(trace) => {
                *lock() = Some(trace);
                IS_ON.store(true, Relaxed);
                // SAFETY: the handlers take no arguments, and the C library forgets them if this
                // code is unloaded.
                unsafe {
                    libc::atexit(finish);
                    libc::pthread_atfork(None, None, Some(disown));
                }
            }
            Err(error) => say(format_args!("cannot record into {}: {error}", folder.display())),
        }
    });
    IS_ON.load(Relaxed)
}

/// The same where a queue has settled that, in one load.
#[inline(always)]
pub(super) fn has_started() -> bool {
    IS_ON.load(Relaxed)
}

/// The wall clock, which is the only one that several hosts share.
pub(crate) fn now_ns() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

fn lock() -> MutexGuard<'static, Option<Trace>> {
    TRACE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on the trace, unless that has ended. A failure ends it, and so does its limit.
#[inline]
pub(super) fn with_trace<T>(work: impl FnOnce(&mut Trace) -> io::Result<T>) -> Option<T> {
    let mut trace = IS_ON.load(Relaxed).then(lock)?;
    let mut outcome = work(trace.as_mut()?);
    if let Some(ended) = trace.take_if(|trace| outcome.is_err() || trace.events_left == 0) {
        IS_ON.store(false, Relaxed);
        outcome = outcome.and_then(|value| ended.writer.finish_at_limit().map(|_| value));
    }
    outcome.inspect_err(complain).ok()
}

fn complain(error: &io::Error) {
    say(format_args!("recording has stopped: {error}; check the folder in FERRULE_PROFILE"));
}

extern "C" fn finish() {
    if IS_ON.swap(false, Relaxed)
        && let Some(trace) =
            with_patience(|| TRACE.get().try_lock().ok()).and_then(|mut it| it.take())
    {
        _ = trace.writer.finish().inspect_err(complain);
    }
}

/// A forked child leaves its parent's file alone, and starts its own with its first queue.
extern "C" fn disown() {
    IS_ON.store(false, Relaxed);
}

impl Trace {
    fn create(folder: &Path) -> io::Result<Self> {
        let events_left =
            PROFILE_EVENTS.get().map_err(io::Error::other)?.unwrap_or(DEFAULT_EVENT_LIMIT);
        fs::create_dir_all(folder)?;
        // Processes on different hosts may have the same id.
        let now = now_ns();
        let path = folder.join(format!("nic-{now}-{}.{EXTENSION}", std::process::id()));
        let file = Kept::open(|| File::create_new(&path))?;
        Self::new(file, Tail::of(&path)?, events_left, now)
    }

    fn new(file: Kept<File>, tail: Tail, events_left: u64, now: u64) -> io::Result<Self> {
        let (period_ns, due_ns) = if tail.is_shared {
            (FLUSH_NS, now + FLUSH_NS)
        } else {
            say(format_args!(
                "recording is slow: its folder has no shared mappings, so each event is written \
                 at once; record to a local disk"
            ));
            (0, 0)
        };
        let writer = Writer::with_tail(file, Source::Nic, tail)?;
        let (modules, sites) = Default::default();
        Ok(Self { writer, modules, sites, events_left, last_ns: 0, period_ns, due_ns })
    }

    #[inline]
    pub fn add(&mut self, mut event: Event) -> io::Result<()> {
        if self.events_left == 0 {
            return Ok(());
        }
        event.time_ns = self.in_order(event.time_ns);
        self.events_left -= 1;
        self.writer.event(&event)?;
        self.flush_if_due()
    }

    /// Of steps, calls and looks at a counter count towards the limit: they need no operation.
    #[inline]
    pub fn step(&mut self, mut step: Step) -> io::Result<()> {
        step.time_ns = self.in_order(step.time_ns);
        let counts = step.site().is_some() || step.act == Act::Counted;
        self.events_left = self.events_left.saturating_sub(counts.into());
        self.writer.step(&step)?;
        self.flush_if_due()
    }

    /// The clock may be set back, and threads read it before they take the lock.
    #[inline]
    fn in_order(&mut self, time_ns: u64) -> u64 {
        self.last_ns = time_ns.max(self.last_ns);
        self.last_ns
    }

    #[inline]
    fn flush_if_due(&mut self) -> io::Result<()> {
        if self.last_ns < self.due_ns {
            return Ok(());
        }
        self.due_ns = self.last_ns + self.period_ns;
        self.writer.flush()
    }

    /// The site of the call stack with these return addresses.
    pub fn site(&mut self, region: &str, returns: Vec<usize>) -> io::Result<u32> {
        let key = (region.to_owned(), returns);
        if let Some(&site) = self.sites.get(&key) {
            return Ok(site);
        }
        let mut frames = Vec::new();
        // The byte before a return address is part of the call.
        for (path, address) in key.1.iter().filter_map(|&next| stack::locate(next - 1)) {
            frames.push(Frame { module: self.module(path)?, address });
        }
        let site = self.writer.site(&Site { region: region.into(), frames })?;
        self.sites.insert(key, site);
        Ok(site)
    }

    fn module(&mut self, path: PathBuf) -> io::Result<u32> {
        if let Some(&module) = self.modules.get(&path) {
            return Ok(module);
        }
        let gone = |_| Module { path: path.clone(), bytes: 0, modified_ns: 0 };
        let module = path.canonicalize().and_then(Module::at).unwrap_or_else(gone);
        let module = self.writer.module(&module)?;
        self.modules.insert(path, module);
        Ok(module)
    }
}

#[cfg(test)]
mod tests {
    use ferrule_trace::{Kind, tail_path};

    use super::*;

    #[test]
    fn a_kill_loses_no_event_where_the_tail_cannot_be_mapped()
    -> Result<(), Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("nic.trace");
        // A file that is open only for writing has no shared mapping either.
        let tail = Tail::in_file(Kept::new(File::create(tail_path(&path))?), tail_path(&path))?;
        assert!(!tail.is_shared);
        let mut trace = Trace::new(Kept::new(File::create(&path)?), tail, 100, now_ns())?;
        let site = trace.site("", Vec::new())?;
        let mut events = [Event::new(Kind::Put, 0, site); 3];
        events[2].time_ns = 1;
        events.iter().try_for_each(|&event| trace.add(event))?;
        std::mem::forget(trace);
        let mut read = ferrule_trace::Trace::open(&path)?;
        for event in events {
            assert_eq!(read.next_event()?, Some(event));
        }
        Ok(())
    }
}
