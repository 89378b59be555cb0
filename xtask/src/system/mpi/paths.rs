//! The NICs' counters show that one-sided calls are operations of the firmware, with no hint.

use anyhow::{Result, ensure};

use super::{Layout, Subject};

/// Of each sort, in `tests/mpi/traffic.c`: a put, a get, and three atomics.
const OPERATIONS: u64 = 1000;
/// The most that making, locking and freeing the window add to a counter.
const UPKEEP: u64 = 20;

/// A link, a kind of window, and the counters that must have so many of those sorts.
type Path = (&'static str, &'static str, &'static [(&'static str, u64)]);

const AT_TARGET: &[(&str, u64)] = &[("puts_served", 1), ("gets_served", 1), ("atomics_served", 3)];
const PATHS: [Path; 7] = [
    ("udp", "create", AT_TARGET),
    ("udp", "allocate", AT_TARGET),
    ("udp", "dynamic", AT_TARGET),
    ("shm", "create", AT_TARGET),
    ("shm", "allocate", &[("direct_operations", 5), ("requests_sent", 0)]),
    ("shm", "dynamic", AT_TARGET),
    ("shm", "shared", &[("direct_operations", 0), ("requests_sent", 0)]),
];

pub fn check(subject: &Subject) -> Result<()> {
    // Together, since a job spends most of its time asleep as it starts and ends.
    std::thread::scope(|scope| {
        let model = scope.spawn(|| check_cache(subject));
        let jobs = PATHS.map(|path| scope.spawn(move || check_path(subject, path)));
        jobs.into_iter()
            .chain([model])
            .try_for_each(|it| it.join().expect("a job's thread panicked"))
    })
}

fn check_path(subject: &Subject, (link, kind, wanted): Path) -> Result<()> {
    let totals = subject.pass(Layout::OneHost { link, ranks: 2 }, &format!("traffic {kind}"))?;
    let mut line = format!("{}, {link}, {kind}:", subject.mpi.name);
    for &(counter, sorts) in wanted {
        let (count, least) = (totals.get(counter), sorts * OPERATIONS);
        line += &format!(" {counter} {count}");
        ensure!((least..=least + UPKEEP).contains(&count), "{line}, and not {least}: {totals:?}");
    }
    let is_passed = totals.has_passed_any() && totals.get("mpi_calls_passed") >= 5 * OPERATIONS;
    ensure!(is_passed == (kind == "shared"), "{line}, but the layer counted {totals:?}");
    println!("{line}");
    Ok(())
}

/// Of the devices that the layer uses, only the model has a cache.
fn check_cache(subject: &Subject) -> Result<()> {
    let layout = Layout::OneHost { link: "shm", ranks: 1 };
    let mut job = subject.mpirun(layout);
    subject.pass_with(job.env("FERRULE_DEVICE", "model"), layout, "policies").map(drop)
}
