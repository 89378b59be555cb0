//! `FERRULE_STATS=DIR`: each device leaves its counters there as it closes.

use std::error::Error;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use ferrule_abi::{Counters, Features, Identity};
use serde_json::{Map, json};

use crate::process::{above_streams, say};

const FORMAT_VERSION: u32 = 1;

/// Leaves counts that a front has kept, as if they were those of a NIC that is alone.
pub fn leave_counts(counts: &[(&'static str, u64)]) {
    leave(Identity::new(Features::empty(), 0, 0, 1), || Ok(counts.to_vec()));
}

pub(crate) fn leave_report(identity: Identity, counters: impl FnOnce() -> crate::Result<Counters>) {
    leave(identity, || Ok(counters()?.named().collect()));
}

type Counts = crate::Result<Vec<(&'static str, u64)>>;

fn leave(identity: Identity, counters: impl FnOnce() -> Counts) {
    let Some(folder) = std::env::var_os("FERRULE_STATS").filter(|folder| !folder.is_empty()) else {
        return;
    };
    if let Err(error) = above_streams(|| write(Path::new(&folder), identity, counters())) {
        // A closing device has no caller to return this to.
        say(format_args!(
            "cannot leave counters in {}: {error}; set FERRULE_STATS to a writable folder",
            folder.display()
        ));
    }
}

fn write(folder: &Path, identity: Identity, counters: Counts) -> Result<(), Box<dyn Error>> {
    static REPORTS: AtomicU32 = AtomicU32::new(0);
    let counters: Map<_, _> =
        counters?.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let (rank, process) = (identity.rank, std::process::id());
    let report = json!({
        "version": FORMAT_VERSION,
        "process": process,
        "rank": rank,
        "ranks": identity.peers,
        "modelled": identity.features.contains(Features::MODELLED),
        "counters": counters,
    });
    fs::create_dir_all(folder)?;
    // Each library in the process has its own copy of the driver, and so its own count.
    loop {
        let number = REPORTS.fetch_add(1, Ordering::Relaxed);
        match fs::File::create_new(folder.join(format!("rank-{rank}-{process}-{number}.json"))) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            file => return Ok(file?.write_all(format!("{report:#}\n").as_bytes())?),
        }
    }
}
