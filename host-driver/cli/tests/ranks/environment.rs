//! The variables that any program obeys.

use std::fs;

use ferrule::{AtomicOp, Job};
use serde_json::Value;

use crate::common::{stderr, succeeds};
use crate::{job, windows};

#[test]
fn each_rank_leaves_its_counters_as_json() {
    let program = || {
        let mut job = Job::join()?;
        let (_window, all) = windows(&mut job, 8, true)?;
        let (mut queue, peer) = (job.domain().queue()?, all[1 - job.rank() as usize]);
        for _ in 0..10 + job.rank() {
            queue.fetch(peer.at(0), AtomicOp::Sum, 1_u64)?;
        }
        job.barrier()
    };
    let Some(mut command) = job(2, program) else { return };
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("not yet there");
    succeeds(command.env("FERRULE_STATS", &folder));

    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    assert_eq!(files.len(), 2);
    for (rank, file) in files.iter().enumerate() {
        let report: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        assert_eq!([&report["version"], &report["rank"], &report["ranks"]], [1, rank, 2]);
        assert_eq!(report["modelled"], false);
        assert_eq!(report["counters"]["atomics_served"], 11 - rank);
    }

    let output = command.env("FERRULE_STATS", &files[0]).output().unwrap();
    assert!(output.status.success(), "a report that cannot be left does not fail the job");
    assert!(stderr(&output).contains("set FERRULE_STATS to a writable folder"), "{output:?}");
}

#[test]
fn a_bad_device_is_named_and_a_good_one_may_have_any_case() {
    let program = || {
        match Job::join() {
            Ok(mut job) => job.barrier().map(|()| println!("joined"))?,
            Err(error) => println!("{error}"),
        }
        Ok(())
    };
    let Some(mut command) = job(2, program) else { return };
    let refusal = r#"FERRULE_DEVICE is "sotf"; set it to soft"#;
    for (device, phrase) in [("sotf", refusal), (" Soft\r\n", "joined"), ("", "joined")] {
        let said = succeeds(command.env("FERRULE_DEVICE", device));
        assert_eq!(said.matches(phrase).count(), 2, "{device:?}: {said}");
    }
}
