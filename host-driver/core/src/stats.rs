//! `FERRULE_STATS=DIR`: each device keeps its counters in a file there.
//!
//! A thread of its own rewrites that file while the device is open, so a process that is killed
//! leaves one too. Each version is one write within a page, which no signal cuts short.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrule_device::variables::STATS;
use serde_json::{Map, json};

use crate::Rank;
use crate::process::{Departing, Kept, at_exit, launcher, say, spawn};

const FORMAT_VERSION: u32 = 1;
const INTERVAL: Duration = Duration::from_millis(500);

/// Counters, by name.
pub type Counts = Vec<(&'static str, u64)>;

/// Whose counters a file has.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub rank: Rank,
    pub ranks: u32,
    pub is_modelled: bool,
}

/// One file of counters.
pub(crate) struct Report {
    folder: PathBuf,
    owner: Owner,
    is_over: Arc<AtomicBool>,
    /// It hands back the file.
    keeper: Mutex<Option<JoinHandle<Sheet>>>,
}

/// Keeps the counts that a front has made itself until the process ends, as its rank's.
pub fn keep_counts(read: fn() -> Counts) {
    struct Front(Report, fn() -> Counts);
    impl Departing for Front {
        fn finish(&self) {}

        fn close(&self, _crashed: bool) {
            self.0.finish(|| Ok((self.1)()));
        }
    }
    let (rank, ranks) = launcher::place();
    if let Some(report) = Report::new(Owner { rank, ranks, is_modelled: false }) {
        report.keep(move || Some(read()));
        let front = Arc::new(Front(report, read));
        at_exit(Arc::<Front>::downgrade(&front));
        std::mem::forget(front);
    }
}

impl Report {
    /// None unless the user wants one.
    pub fn new(owner: Owner) -> Option<Self> {
        Some(Self { folder: STATS.path()?, owner, is_over: Arc::default(), keeper: None.into() })
    }

    /// Writes what `read` gives now and then, until `finish`. That reports any failure.
    pub fn keep(&self, read: impl Fn() -> Option<Counts> + Send + 'static) {
        let Ok(mut sheet) = Sheet::create(&self.folder, self.owner) else { return };
        let is_over = Arc::clone(&self.is_over);
        let keep = move || {
            let mut written = None;
            while !is_over.load(Relaxed) {
                if let Some(counts) = read().filter(|it| Some(it) != written.as_ref()) {
                    written = sheet.write(&counts, false).ok().map(|()| counts);
                }
                thread::park_timeout(INTERVAL);
            }
            sheet
        };
        *self.keeper.lock().unwrap_or_else(PoisonError::into_inner) =
            spawn("ferrule-stats", keep).ok();
    }

    /// Writes the last counts, once.
    pub fn finish(&self, read: impl FnOnce() -> crate::Result<Counts>) {
        if self.is_over.swap(true, Relaxed) {
            return;
        }
        let keeper = self.keeper.lock().unwrap_or_else(PoisonError::into_inner).take();
        let sheet = keeper.inspect(|it| it.thread().unpark()).and_then(|it| it.join().ok());
        let written = read().map_err(io::Error::other).and_then(|counts| {
            sheet.map_or_else(|| Sheet::create(&self.folder, self.owner), Ok)?.write(&counts, true)
        });
        if let Err(error) = written {
            // A closing device has no caller to return this to.
            say(format_args!(
                "cannot leave counters in {}: {error}; set FERRULE_STATS to a writable folder",
                self.folder.display()
            ));
        }
    }
}

struct Sheet {
    file: Kept<File>,
    owner: Owner,
    length: usize,
}

impl Sheet {
    fn create(folder: &Path, owner: Owner) -> io::Result<Self> {
        static REPORTS: AtomicU32 = AtomicU32::new(0);
        fs::create_dir_all(folder)?;
        // Each library in the process has its own copy of the driver, and so its own count.
        loop {
            let number = REPORTS.fetch_add(1, Relaxed);
            let name = format!("rank-{}-{}-{number}.json", owner.rank, std::process::id());
            match Kept::open(|| File::create_new(folder.join(name))) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => return Ok(Self { file: file?, owner, length: 0 }),
            }
        }
    }

    fn write(&mut self, counts: &Counts, is_last: bool) -> io::Result<()> {
        let counters: Map<_, _> =
            counts.iter().map(|&(name, it)| (name.into(), it.into())).collect();
        let report = json!({
            "version": FORMAT_VERSION,
            "host": rustix::system::uname().nodename().to_string_lossy(),
            "process": std::process::id(),
            "rank": self.owner.rank,
            "ranks": self.owner.ranks,
            "modelled": self.owner.is_modelled,
            "unfinished": !is_last,
            "counters": counters,
        });
        // Blanks cover the end of a longer version.
        let text = format!("{:1$}\n", format!("{report:#}"), self.length);
        self.length = text.chars().count() - 1;
        self.file.write_all_at(text.as_bytes(), 0)
    }
}
