//! Ranks that exit without dropping anything.

use std::process::{self, Command};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, thread};

use ferrule::{AtomicOp, Error, Job, Match, QueueOptions, Result, To, WindowOptions, Work};

use crate::common::{eventually, fails_saying, succeeds};
use crate::{PASSED, compute_until, job, on_each_link, windows};

fn pass_and_exit() -> Result<()> {
    println!("{PASSED}");
    process::exit(0)
}

#[test]
fn an_exit_delivers_posted_work_and_is_no_crash() {
    const BYTES: usize = 16 << 20;
    const ADDS: u64 = 1000;
    let reports = on_each_link(3, || {
        let mut job = Job::join()?;
        let (window, all) = windows(&mut job, 8 + BYTES, true)?;
        let (mut queue, shared) = (job.domain().queue()?, job.domain().shared_queue()?);
        let inbox = job.domain().window_with(0, WindowOptions::new().notifications(1, &queue))?;
        job.barrier()?;
        match job.rank() {
            2 => {
                queue.post(Work::put(all[0].at(8), job.domain().register(vec![1; BYTES])?))?;
                for _ in 0..ADDS {
                    shared.post(Work::atomic(all[0].at(0), AtomicOp::Sum, 1_u64).more()).wait()?;
                }
                return pass_and_exit();
            }
            1 => eventually("rank 0 goes", || (!job.device().is_reachable(0)).then_some(())),
            _ => {
                eventually("rank 2 goes", || (!job.device().is_reachable(2)).then_some(()));
                let mut bytes = vec![0; BYTES];
                window.read(8, &mut bytes)?;
                let arrived = bytes.iter().filter(|&&byte| byte == 1).count();
                assert_eq!((arrived, window.load::<u64>(0)?), (BYTES, ADDS));
                // A crash would end this wait, which rank 1 could still answer.
                let waited = queue.wait_notified(&inbox, 0, 1, Some(Duration::from_millis(1)));
                assert!(matches!(waited, Err(Error::TimedOut)), "{waited:?}");
            }
        }
        pass_and_exit()
    });
    assert!(reports.iter().all(|&count| count == 3), "{reports:?} files of counters");
}

#[test]
fn a_send_outlasts_an_exit_until_it_is_received() {
    const BYTES: usize = 1 << 20;
    on_each_link(2, || {
        let mut job = Job::join()?;
        let mut queue = job.domain().queue_with(QueueOptions::new().port(0))?;
        let buffer = job.domain().register(vec![job.rank() as u8; BYTES])?;
        job.barrier()?;
        if job.rank() == 1 {
            queue.post(Work::send(To::rank(0), buffer))?;
        } else {
            eventually("rank 1 exits", || (!job.device().is_reachable(1)).then_some(()));
            queue.post(Work::receive(Match::any_rank(), buffer))?;
            assert!(*queue.wait()?.into_buffer().unwrap() == [1; BYTES]);
        }
        pass_and_exit()
    });
}

#[test]
fn an_exit_finishes_work_whose_completions_nobody_takes() {
    /// More than a completion queue holds.
    const MESSAGES: u64 = 400;
    on_each_link(2, || {
        let job = Job::join()?;
        let mut queue = job.domain().queue_with(QueueOptions::new().port(0))?;
        for number in 0..MESSAGES {
            if job.rank() == 1 {
                queue.post(Work::send_value(To::rank(0), number).signal(number))?;
            } else {
                queue.post(Work::receive_value::<u64>(Match::rank(1)))?;
                assert_eq!(queue.wait()?.value::<u64>()?, number);
            }
        }
        pass_and_exit()
    });
}

#[test]
fn an_exit_does_not_wait_for_a_thread_that_keeps_posting() {
    on_each_link(2, || {
        let mut job = Job::join()?;
        let (window, all) = windows(&mut job, 8, true)?;
        let (mut queue, peer) = (job.domain().queue()?, all[1 - job.rank() as usize]);
        let add = move || Work::atomic(peer.at(0), AtomicOp::Sum, 1_u64).more();
        thread::spawn(move || while queue.post(add()).is_ok() {});
        compute_until(&window, 0, 1)?;
        job.barrier()?;
        pass_and_exit()
    });
}

#[test]
fn an_exit_with_a_failing_status_is_a_crash() {
    let program = || {
        let mut job = Job::join()?;
        let mut queue = job.domain().queue()?;
        let inbox = job.domain().window_with(0, WindowOptions::new().notifications(1, &queue))?;
        job.barrier()?;
        match job.rank() {
            2 => process::exit(3),
            1 => eventually("rank 0 goes", || (!job.device().is_reachable(0)).then_some(())),
            _ => {
                let waited = queue.wait_notified(&inbox, 0, 1, None);
                assert!(matches!(waited, Err(Error::RankLost { rank: 2, .. })), "{waited:?}");
            }
        }
        Ok(())
    };
    let Some(mut command) = job(3, program) else { return };
    for link in ["shm", "udp"] {
        let output = fails_saying(command.env("FERRULE_LINK", link), &["rank 2", "status 3"]);
        assert_eq!(String::from_utf8_lossy(&output.stdout).matches(PASSED).count(), 2, "{link}");
    }
}

#[test]
fn the_programs_own_exit_handlers_still_have_the_device() {
    static JOB: Mutex<Option<Job>> = Mutex::new(None);
    extern "C" fn finalize() {
        JOB.lock().unwrap().as_mut().unwrap().barrier().unwrap();
    }
    on_each_link(2, || {
        // SAFETY: the handler takes no arguments. It runs after any that are registered later.
        unsafe { libc::atexit(finalize) };
        *JOB.lock().unwrap() = Some(Job::join()?);
        Ok(())
    });
}

#[test]
fn an_exit_from_a_signal_handler_ends_the_process_whatever_it_interrupts() {
    extern "C" fn leave(_: libc::c_int) {
        process::exit(0);
    }
    let Some(mut command) = job(4, || {
        let job = Job::join()?;
        let (mut queue, own) = (job.domain().queue()?, job.domain().window(2 << 20)?);
        println!("{PASSED}");
        // SAFETY: the handler has its type, and this thread never ends.
        let this = unsafe {
            libc::signal(libc::SIGUSR1, leave as *const () as usize);
            libc::pthread_self()
        };
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(20));
            // SAFETY: as above.
            unsafe { libc::pthread_kill(this, libc::SIGUSR1) };
        });
        // It is nearly always inside the firmware.
        loop {
            queue.post(Work::put(own.remote().at(1 << 20), own.slice(0..1 << 20)))?;
        }
    }) else {
        return;
    };
    assert_eq!(succeeds(&mut command).matches(PASSED).count(), 4);
}

#[test]
#[ignore = "needs user namespaces and nftables"]
fn an_exit_after_the_last_barrier_fails_no_peer_on_a_lossy_network() {
    const JOBS: usize = 20;
    let program = || {
        let mut job = Job::join()?;
        job.barrier()?;
        pass_and_exit()
    };
    let Some(ranks) = job(4, program) else { return };
    let script = format!(
        "ip link set lo up
         nft 'add table inet loss
              add chain inet loss in {{ type filter hook input priority 0; }}
              add rule inet loss in meta l4proto udp numgen random mod 100 < 10 drop'
         for _ in $(seq {JOBS}); do \"$@\"; done"
    );
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-ec", &script, "sh"]);
    command.arg(ranks.get_program()).args(ranks.get_args()).env("FERRULE_LINK", "udp");
    command.env("PATH", env::var("PATH").unwrap_or_default() + ":/usr/sbin");
    assert_eq!(succeeds(&mut command).matches(PASSED).count(), 4 * JOBS);
}

#[test]
fn a_drop_and_an_exit_outwait_a_target_that_is_stopped_for_long() {
    const BYTES: usize = 4 << 20;
    let program = || {
        let mut job = Job::join()?;
        let (window, all) = windows(&mut job, 2 * BYTES, true)?;
        let mut queue = job.domain().queue()?;
        let target = job.all_gather(&[process::id()])?[0];
        let is_stopped =
            || fs::read_to_string(format!("/proc/{target}/stat")).unwrap().contains(") T ");
        if job.rank() == 0 {
            let script = format!("kill -STOP {target}; sleep 23; kill -CONT {target}");
            assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
            for rank in [1, 2] {
                eventually("the others go", || (!job.device().is_reachable(rank)).then_some(()));
            }
            let mut bytes = vec![0; 2 * BYTES];
            window.read(0, &mut bytes)?;
            assert_eq!(bytes.iter().filter(|&&byte| byte == 1).count(), 2 * BYTES);
            return Ok(());
        }
        eventually("rank 0 stops", || is_stopped().then_some(()));
        let to = all[0].at(u64::from(job.rank() - 1) * BYTES as u64);
        queue.post(Work::put(to, job.domain().register(vec![1; BYTES])?))?;
        if job.rank() == 1 { pass_and_exit() } else { Ok(()) }
    };
    if let Some(mut command) = job(3, program) {
        assert_eq!(succeeds(&mut command).matches(PASSED).count(), 3);
    }
}
