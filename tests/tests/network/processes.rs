//! Ranks on UDP that are stopped or killed. Each is this program again, running [`rank`].

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ferrule::{
    AtomicOp, Error, Job, Match, Queue, QueueOptions, Result, Status, To, WindowOptions,
};
use ferrule_tests::{assert_same, pattern};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, waitid};

/// The case, the rank and the number of ranks.
const PART: &str = "FERRULE_TEST_PART";
/// Far below the time-out, which these tests leave at its default.
const PROMPTLY: Duration = Duration::from_secs(9);

/// Ranks, each with the line over which it joins.
struct Ranks(Vec<(Child, UnixStream)>);

impl Ranks {
    fn start(case: &str, count: usize) -> Self {
        let spawn = |rank| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--exact", "processes::rank", "--ignored", "--nocapture"]);
            command.env(PART, format!("{case} {rank} {count}")).env("FERRULE_LINK", "udp");
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
            (command.spawn().unwrap(), ours)
        };
        let mut ranks = Self((0..count).map(spawn).collect());
        loop {
            let all: Vec<_> = ranks.0.iter_mut().flat_map(|(_, line)| read_part(line)).collect();
            if all.is_empty() {
                return ranks;
            }
            ranks.0.iter_mut().for_each(|(_, line)| line.write_all(&all).unwrap());
        }
    }

    /// Waits for a rank to succeed, and returns what it printed.
    fn finish(&mut self, rank: usize) -> String {
        let (child, mut printed) = (&mut self.0[rank].0, String::new());
        child.stderr.take().unwrap().read_to_string(&mut printed).unwrap();
        assert!(child.wait().unwrap().success(), "rank {rank} failed: {printed}");
        printed
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        for (child, _) in &mut self.0 {
            _ = (child.kill(), child.wait());
        }
    }
}

/// A rank's share of an all-gather. It is empty once the rank has joined.
fn read_part(line: &mut UnixStream) -> Vec<u8> {
    let mut length = [0; size_of::<usize>()];
    line.read_exact(&mut length).unwrap();
    let mut part = vec![0; usize::from_ne_bytes(length)];
    line.read_exact(&mut part).unwrap();
    part
}

#[test]
#[ignore = "a part of the other tests"]
fn rank() -> Result<()> {
    let Ok(part) = std::env::var(PART) else { return Ok(()) };
    let [case, rank, ranks] = part.split(' ').collect::<Vec<_>>()[..] else { panic!("{part}") };
    let mut line = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut job = Job::join_through(rank.parse().unwrap(), ranks.parse().unwrap(), |own, all| {
        line.write_all(&[&own.len().to_ne_bytes(), own].concat())?;
        line.read_exact(all)
    })?;
    let mut queue = job.domain().queue_with(QueueOptions::new().port(0))?;
    let window = job.domain().window_with(8, WindowOptions::new().notifications(1, &queue))?;
    let word = if job.ranks() == 2 { job.exchange(&window)?[1] } else { window.remote() }.at(0);
    line.write_all(&0_usize.to_ne_bytes()).unwrap();
    line.read_exact(&mut [0]).unwrap();

    let start = Instant::now();
    match (case, job.rank()) {
        ("stopped", 0) => assert_eq!(queue.fetch(word, AtomicOp::Sum, 1_u64)?, 0),
        ("stopped", _) => kill_process(getpid(), Signal::STOP).unwrap(),
        ("payload", rank) => {
            let status = trade_payloads(&mut queue, rank, &mut line).status();
            assert!(matches!(status, Some(Status::PeerLost | Status::Unreachable)), "{status:?}");
            return Ok(());
        }
        ("killed", _) => {
            let status = queue.fetch(word, AtomicOp::Sum, 1_u64).unwrap_err().status();
            assert!(matches!(status, Some(Status::PeerLost | Status::Unreachable)), "{status:?}");
            assert!(start.elapsed() < PROMPTLY, "it took {:?}", start.elapsed());
            return Ok(());
        }
        _ => {
            let outcome = queue.wait_notified(&window, 0, 1, Some(2 * PROMPTLY));
            assert!(matches!(outcome, Err(Error::RankLost { rank: 3, .. })), "{outcome:?}");
            return Ok(());
        }
    }
    job.barrier()
}

/// Hands long messages to and fro until one fails, and says on `line` when some have passed.
fn trade_payloads(queue: &mut Queue, rank: u32, line: &mut UnixStream) -> Error {
    let (messages, mut room) = ([0, 1, 2].map(|seed| pattern(seed, 4 << 20)), vec![0; 4 << 20]);
    let mut turn = |turn: usize| {
        if turn == messages.len() {
            line.write_all(&[1]).unwrap();
        }
        let message = &messages[turn % messages.len()];
        if turn % 2 == rank as usize {
            return queue.send(To::rank(1 - rank), message);
        }
        queue.receive(Match::rank(1 - rank), &mut room)?;
        assert_same(&room, message, "a long message");
        Ok(())
    };
    (0..).find_map(|number| turn(number).err()).unwrap()
}

#[test]
fn a_rank_that_is_killed_under_long_payloads_fails_them_and_spoils_none() {
    for victim in [0, 1] {
        let mut ranks = Ranks::start("payload", 2);
        ranks.0.iter_mut().for_each(|(_, line)| line.write_all(&[1]).unwrap());
        ranks.0[1 - victim].1.read_exact(&mut [0]).unwrap();
        ranks.0[victim].0.kill().unwrap();
        ranks.finish(1 - victim);
    }
}

#[test]
fn a_stopped_rank_gets_one_line_and_is_waited_for() {
    let mut ranks = Ranks::start("stopped", 2);
    let stopped = Pid::from_child(&ranks.0[1].0);
    ranks.0[1].1.write_all(&[1]).unwrap();
    waitid(WaitId::Pid(stopped), WaitIdOptions::STOPPED).unwrap();
    ranks.0[0].1.write_all(&[1]).unwrap();
    std::thread::sleep(Duration::from_secs(14));
    kill_process(stopped, Signal::CONT).unwrap();

    let printed = ranks.finish(0);
    assert_eq!(printed.lines().count(), 1, "{printed}");
    for expected in ["rank 1 at 127.0.0.1:", "10 s", "FERRULE_TIMEOUT"] {
        assert!(printed.contains(expected), "{printed}");
    }
    assert_eq!(ranks.finish(1), "", "it blamed its peer on waking");
}

fn kill_and_cue_the_first(mut ranks: Ranks, victim: usize) {
    ranks.0[victim].0.kill().unwrap();
    ranks.0[victim].0.wait().unwrap();
    ranks.0[0].1.write_all(&[1]).unwrap();
    ranks.finish(0);
}

#[test]
fn a_closed_port_is_a_dead_peer() {
    kill_and_cue_the_first(Ranks::start("killed", 2), 1);
}

#[test]
fn a_wait_for_any_rank_notices_the_death_of_one_that_it_has_never_met() {
    // A barrier of eight links only ranks that are a power of two apart.
    kill_and_cue_the_first(Ranks::start("stranger", 8), 3);
}
