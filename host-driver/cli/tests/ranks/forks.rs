//! Children that a rank forks, and what they inherit.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, process, thread};

use ferrule::soft::{self, Progress};
use ferrule::{AtomicOp, Job, Match, PortOptions, QueueOptions, Result, To, Work};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::common::{ferrule, succeeds};
use crate::{job, on_each_link, windows};

/// Runs `program` on a forked child's copy of `heritage`. The child then calls `exit`.
#[track_caller]
fn in_child<T>(heritage: T, program: impl FnOnce(T) -> Result<()>) -> T {
    // SAFETY: the C library keeps its allocator usable, and the rest is what is under test.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        // SAFETY: it only sets a timer, which keeps a broken test from hanging.
        unsafe { libc::alarm(30) };
        process::exit(catch_unwind(AssertUnwindSafe(|| program(heritage).unwrap())).is_err().into())
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "the child ended with {status:?}");
    heritage
}

#[track_caller]
fn is_refused(result: Result<impl Debug>) {
    let said = result.unwrap_err().to_string();
    assert!(said.contains("forked"), "{said}");
}

#[test]
fn a_child_that_drops_everything_harms_nobody() {
    let reports = on_each_link(2, || {
        let mut job = Job::join()?;
        let (window, all) = windows(&mut job, 8, false)?;
        let peer = 1 - job.rank();
        let mut queue = job.domain().queue_with(QueueOptions::new().port(PortOptions::new(1)))?;
        let shared = job.domain().shared_queue()?;
        let buffer = job.domain().register(vec![0; 8])?;
        queue.post(Work::receive(Match::any_rank(), buffer).signal(1))?;
        window.store(0, 7_u64)?;
        job.barrier()?;
        // Only the parent may start it.
        queue.post(Work::atomic(all[peer as usize].at(0), AtomicOp::Sum, 1_u64).more())?;

        let heritage = in_child((job, window, queue, shared), |_all| Ok(()));
        let (mut job, window, mut queue, shared) = in_child(heritage, |_kept| process::exit(0));

        queue.send(To::rank(peer).port(1), b"alive")?;
        assert_eq!(&queue.wait()?.into_buffer().unwrap()[..5], b"alive");
        queue.flush()?;
        job.barrier()?;
        assert_eq!(window.load::<u64>(0)?, 8);
        assert_eq!(shared.get_value::<u64>(all[peer as usize].at(0)).wait()?, 8);
        job.barrier()
    });
    assert!(reports.iter().all(|&count| count == 2), "{reports:?} files of counters");
}

#[test]
fn a_child_is_refused_what_it_inherits_whatever_other_threads_were_doing() {
    on_each_link(2, || {
        let mut job = Job::join()?;
        let (window, all) = windows(&mut job, 16, false)?;
        let peer = all[1 - job.rank() as usize];
        let (domain, is_over) = (job.domain().clone(), AtomicBool::new(false));
        let (mut queue, shared) = (domain.queue()?, domain.shared_queue()?);
        window.store(0, 7_u64)?;
        job.barrier()?;

        let added = thread::scope(|scope| {
            let adder = scope.spawn(|| {
                let mut added = 0_u64;
                while !is_over.load(Relaxed) {
                    assert_eq!(shared.fetch(peer.at(8), AtomicOp::Sum, 1_u64).wait()?, added);
                    drop(domain.window(8)?);
                    added += 1;
                }
                Result::<_>::Ok(added)
            });
            let forks = catch_unwind(AssertUnwindSafe(|| {
                for _ in 0..10 {
                    in_child((&mut job, &mut queue), |(job, queue)| {
                        assert_eq!(window.load::<u64>(0)?, 7);
                        window.store(0, 99_u64)?;
                        queue.post(Work::put_value(peer.at(0), 99_u64).signal(1))?;
                        assert!(queue.poll().unwrap().result().is_err());
                        is_refused(queue.put_value(peer.at(0), 99_u64));
                        is_refused(shared.put_value(peer.at(0), 99_u64).wait());
                        is_refused(shared.flush().wait());
                        is_refused(shared.completion().wait());
                        assert!(shared.poll().is_none());
                        is_refused(job.barrier());
                        is_refused(job.device().check());
                        is_refused(job.device().counters());
                        is_refused(domain.window(8));
                        is_refused(domain.register(vec![0; 8]));
                        is_refused(domain.queue());
                        is_refused(window.revoke());
                        Ok(())
                    });
                }
            }));
            is_over.store(true, Relaxed);
            forks.unwrap();
            adder.join().unwrap()
        })?;
        let added = job.all_gather(&[added])?[1 - job.rank() as usize];
        assert_eq!([window.load::<u64>(0)?, window.load(8)?], [7, added]);
        Ok(())
    });
}

#[test]
fn a_child_gets_a_trace_of_its_own() {
    let put = |times| {
        let domain = soft::devices(1, Progress::Manual)?[0].domain();
        let (mut queue, window) = (domain.queue()?, domain.window(8)?);
        (0..times).try_for_each(|_| queue.put_value(window.remote().at(0), 1_u64))
    };
    let program = || {
        put(1)?;
        in_child((), |()| put(20));
        put(300)
    };
    let Some(mut command) = job(1, program) else { return };
    let folder = tempfile::tempdir().unwrap();
    succeeds(command.env("FERRULE_PROFILE", folder.path()));
    let puts = |file: std::io::Result<fs::DirEntry>| {
        let report = tempfile::NamedTempFile::new().unwrap();
        succeeds(
            ferrule("profile --json").arg(report.path()).arg("--trace").arg(file.unwrap().path()),
        );
        let report: serde_json::Value = serde_json::from_reader(report).unwrap();
        report["analyses"][0]["total"]["events"].as_u64().unwrap()
    };
    let mut counts: Vec<_> = folder.path().read_dir().unwrap().map(puts).collect();
    counts.sort_unstable();
    assert_eq!(counts, [20, 301]);
}

#[test]
fn a_child_holds_nothing_of_its_parent_open_and_may_open_devices_of_its_own() {
    let open_files = || {
        let links = fs::read_dir("/proc/self/fd").unwrap().map(|it| it.unwrap().path().read_link());
        // Sockets, pipes and the like have no path.
        let is_pathless = |to: &String| !to.starts_with('/') || to.starts_with("/memfd:");
        links.flatten().map(|to| to.display().to_string()).filter(is_pathless).collect::<Vec<_>>()
    };
    on_each_link(2, || {
        let before = open_files();
        let mut job = Job::join()?;
        let _held = (windows(&mut job, 8, false)?, job.domain().shared_queue()?);
        job.barrier()?;
        assert_ne!(open_files(), before);

        in_child((), |()| {
            assert_eq!(open_files(), before);
            let sums = soft::run_on(soft::devices(2, Progress::Standby)?, |mut job| {
                job.all_gather(&[job.rank() + 1]).unwrap().iter().sum::<u32>()
            });
            assert_eq!(sums?, [3, 3]);
            Ok(())
        });
        assert!(process::Command::new("true").status().unwrap().success());
        // SAFETY: it is a string.
        assert_eq!(unsafe { libc::system(c"exit 0".as_ptr()) }, 0);
        job.barrier()
    });
}
