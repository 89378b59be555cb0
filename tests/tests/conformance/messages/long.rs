//! Long messages, whose receiver may read the sender's memory itself. Whatever becomes of that
//! memory meanwhile, a receive that succeeds holds the message.

use ferrule::soft::{self, Progress};
use ferrule::{Completion, Device, Domain, Match, Result, Status, To, WindowOptions, Work};
use ferrule_tests::{Queue, Rig, assert_same, contents, on_every_rig, pattern};

use super::{LONG, assert_holds, open};
use crate::departures::Exit;

on_every_rig!(a_source_that_goes_never_arrives_wrong);

/// More than the NIC reads in one pass.
const SEVERAL_READS: usize = (2 << 20) + 5;

/// More passes of both NICs than such a message takes.
const PASSES: u32 = 12;

#[derive(Clone, Copy, Debug)]
enum Loss {
    Revoked,
    QueueDropped,
}

const LOSSES: [Loss; 2] = [Loss::Revoked, Loss::QueueDropped];

fn pair() -> Result<[Domain; 2]> {
    let devices = soft::devices(2, Progress::Manual)?;
    Ok([0, 1].map(|rank| devices[rank].domain()))
}

fn take_turns(devices: [&Device; 2], passes: u32) {
    (0..passes).for_each(|pass| devices[pass as usize % 2].progress());
}

/// Waits for `queue`'s next completion, while `other` runs too.
fn finish(queue: &mut Queue, other: &Device) -> Completion {
    loop {
        if let Some(completion) = queue.poll() {
            return completion;
        }
        other.progress();
        std::thread::yield_now();
    }
}

/// Takes a message's memory back after `passes`, and overwrites it. Returns the receive's status.
fn lose_source([from, to]: [&Domain; 2], length: usize, loss: Loss, passes: u32) -> Result<Status> {
    let (mut sender, mut receiver) = (open(from, 0)?, open(to, 0)?);
    let source = from.window_with(length, WindowOptions::new().heap(true))?;
    source.write(0, &pattern(1, length))?;
    sender.post(Work::send(To::rank(1), source.slice(0..length)))?;
    while receiver.peek(Match::rank(0))?.is_none() {
        from.device().progress();
    }
    receiver.post(Work::receive(Match::rank(0), to.buffer(length)?))?;
    take_turns([from.device(), to.device()], passes);
    match loss {
        Loss::Revoked => source.revoke()?,
        Loss::QueueDropped => Exit::Panics.take(sender)?,
    }
    source.write(0, &pattern(2, length))?;
    // The receiver gets as far as it can before it hears of the loss.
    (0..PASSES).for_each(|_| to.device().progress());
    let completion = finish(&mut receiver, from.device());
    let status = completion.status();
    match status {
        Status::Success => assert_holds(completion, 1, length),
        _ => assert_eq!(status, Status::PeerLost, "{loss:?} after {passes} passes"),
    }
    Ok(status)
}

fn a_source_that_goes_never_arrives_wrong(rig: &Rig) -> Result<()> {
    for (loss, passes) in LOSSES.into_iter().flat_map(|loss| [0, 3, 40].map(|n| (loss, n))) {
        let cluster = rig.open(2)?;
        lose_source([cluster.domain(0), cluster.domain(1)], LONG, loss, passes)?;
    }
    Ok(())
}

#[test]
fn a_source_may_go_at_any_step_of_a_read() -> Result<()> {
    for loss in LOSSES {
        let after = |passes| lose_source(pair()?.each_ref(), SEVERAL_READS, loss, passes);
        let statuses = (0..PASSES).map(after).collect::<Result<Vec<_>>>()?;
        let ends = (statuses[0], statuses[statuses.len() - 1]);
        // A send outlives its queue, as a copy.
        let first = if matches!(loss, Loss::Revoked) { Status::PeerLost } else { Status::Success };
        assert_eq!(ends, (first, Status::Success), "{loss:?}: {statuses:?}");
    }
    Ok(())
}

#[test]
fn a_sender_may_crash_at_any_step_of_a_read() -> Result<()> {
    let mut statuses = Vec::new();
    for passes in 0..PASSES + 2 {
        let [from, to] = pair()?;
        let (mut sender, mut receiver) = (open(&from, 0)?, open(&to, 0)?);
        receiver.post(Work::receive(Match::rank(0), to.buffer(SEVERAL_READS)?))?;
        sender.post(Work::send(To::rank(1), from.register(pattern(1, SEVERAL_READS))?))?;
        take_turns([to.device(), from.device()], passes);
        Exit::Panics.take((sender, from))?;
        // The allocator is likely to put this where the message was.
        let _successor = pattern(2, SEVERAL_READS);
        let completion = receiver.wait()?;
        statuses.push(completion.status());
        if completion.status() == Status::Success {
            assert_holds(completion, 1, SEVERAL_READS);
        }
    }
    assert_eq!((statuses[0], statuses.last()), (Status::PeerLost, Some(&Status::Success)));
    Ok(())
}

#[test]
fn a_revoked_sink_is_left_alone_and_its_sender_finishes() -> Result<()> {
    for passes in 0..PASSES {
        let [from, to] = pair()?;
        let (mut sender, mut receiver) = (open(&from, 0)?, open(&to, 0)?);
        let sink = to.window(SEVERAL_READS)?;
        receiver.post(Work::receive(Match::rank(0), sink.slice(0..SEVERAL_READS)))?;
        sender.post(Work::send(To::rank(1), from.register(pattern(1, SEVERAL_READS))?))?;
        take_turns([to.device(), from.device()], passes);
        sink.revoke()?;
        let at_revocation = contents(&sink);
        let status = finish(&mut receiver, from.device()).status();
        finish(&mut sender, to.device()).result()?;
        assert_same(&contents(&sink), &at_revocation, "the revoked sink");
        let is_whole = at_revocation == pattern(1, SEVERAL_READS);
        assert_eq!(status, if is_whole { Status::Success } else { Status::LocalKey });
    }
    Ok(())
}

#[test]
fn a_put_whose_source_goes_fails_and_sends_no_later_byte() -> Result<()> {
    let [from, to] = pair()?;
    let heap = || WindowOptions::new().heap(true);
    let (source, sink) = (from.window_with(LONG, heap())?, to.window_with(LONG, heap())?);
    let mut queue = open(&from, 0)?;
    source.write(0, &pattern(1, LONG))?;
    queue.post(Work::put(sink.remote().at(0), source.slice(0..LONG)))?;
    source.revoke()?;
    source.write(0, &pattern(2, LONG))?;
    assert_eq!(finish(&mut queue, to.device()).status(), Status::LocalKey);
    let (found, mut expected) = (contents(&sink), pattern(1, LONG));
    let arrived = found.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    expected[arrived..].fill(0);
    assert_same(&found, &expected, "the window");
    Ok(())
}

#[test]
fn a_message_is_read_whole_at_any_distance_from_its_source() -> Result<()> {
    let [from, to] = pair()?;
    let heap = || WindowOptions::new().heap(true);
    let (source, sink) = (from.window_with(LONG, heap())?, to.window_with(LONG + 4096, heap())?);
    let (mut sender, mut receiver) = (open(&from, 0)?, open(&to, 0)?);
    let mut expected = vec![0; LONG + 4096];
    source.write(0, &pattern(1, LONG))?;
    for offset in (0..4096).step_by(24) {
        receiver.post(Work::receive(Match::rank(0), sink.slice(offset..offset + LONG)))?;
        sender.post(Work::send(To::rank(1), source.slice(0..LONG)).signal(0))?;
        finish(&mut receiver, from.device()).result()?;
        finish(&mut sender, to.device()).result()?;
        expected[offset..][..LONG].copy_from_slice(&pattern(1, LONG));
        assert_same(&contents(&sink), &expected, "the window");
    }
    assert_eq!(to.device().counters()?.messages_read, 4096_u64.div_ceil(24));
    Ok(())
}

/// Sends whole and truncated messages. Returns how many the receiver read itself.
fn count_reads() -> Result<u64> {
    let [from, to] = pair()?;
    let (mut sender, mut receiver) = (open(&from, 0)?, open(&to, 0)?);
    for (length, room) in [(SEVERAL_READS, SEVERAL_READS), (LONG, 2 * LONG), (2 * LONG, LONG)] {
        receiver.post(Work::receive(Match::rank(0), to.buffer(room)?))?;
        sender.post(Work::send(To::rank(1), from.register(pattern(1, length))?))?;
        let completion = finish(&mut receiver, from.device());
        let status = if length > room { Status::Truncated } else { Status::Success };
        assert_eq!(completion.status(), status);
        let mut expected = pattern(1, length);
        expected.resize(room, 0);
        assert_same(&completion.into_buffer().unwrap(), &expected, "the receive's buffer");
        finish(&mut sender, to.device()).result()?;
    }
    Ok(to.device().counters()?.messages_read)
}

#[test]
fn neighbours_read_long_messages_themselves() -> Result<()> {
    assert_eq!(count_reads()?, 3);
    Ok(())
}

#[test]
fn long_messages_arrive_where_the_kernel_refuses_the_read() -> Result<()> {
    let confined = std::thread::spawn(|| -> Result<_> {
        forbid_reading_processes();
        count_reads()
    });
    assert_eq!(confined.join().unwrap()?, 0);
    Ok(())
}

/// Makes `process_vm_readv` fail on this thread, as some containers do.
fn forbid_reading_processes() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_process_vm_readv as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which lives through the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }, 0);
}
