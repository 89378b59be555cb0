//! Safe code cannot make a NIC touch memory that is freed or borrowed, however it ends things.
//!
//! Miri checks the accesses that the model makes, and the model's IOMMU counts those that it refuses.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::time::Duration;

use ferrule::model::{Config, Fabric, Monitor};
use ferrule::{
    AtomicOp, Domain, Error, Policy, QueueOptions, Sink, Source, Status, Window, WindowOptions,
    Work,
};

/// Several frames long, and too long for a queue's staging slot.
const BYTES: usize = 600;

struct Pair {
    initiator: Domain,
    target: Domain,
    monitor: Monitor,
}

/// Two NICs with small tables, which Miri fills quickly.
fn pair() -> Pair {
    let config = Config::default()
        .cache_size_bytes(128)
        .cache_misses_in_flight(2)
        .firmware_contexts(4)
        .firmware_requests_in_flight(16)
        .firmware_transfers_in_flight(2)
        .firmware_table_lines(4)
        .link_payload_bytes(256);
    let fabric = Fabric::new(&config, 2).unwrap();
    let [initiator, target] = [0, 1].map(|rank| fabric.devices()[rank].domain());
    Pair { initiator, target, monitor: fabric.monitor() }
}

fn shallow() -> QueueOptions {
    QueueOptions::new().depth(4)
}

fn pattern() -> Vec<u8> {
    (0..BYTES).map(|at| (at % 251) as u8 + 1).collect()
}

fn filled_window(domain: &Domain) -> Window {
    let window = domain.window(BYTES).unwrap();
    window.write(0, &pattern()).unwrap();
    window
}

fn contents(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.len()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

/// Lets all that is still on its way land.
#[track_caller]
fn assert_no_stray_access(monitor: &Monitor, case: &str) {
    monitor.advance(Duration::from_micros(100));
    assert_eq!(monitor.faults(), 0, "{case}");
}

/// How an owner comes to its end.
#[derive(Clone, Copy, Debug)]
enum End {
    Dropped,
    /// By a panic, which does not wait for work in flight.
    Unwound,
    Forgotten,
}

impl End {
    fn of(self, owner: Box<dyn Send>) {
        /// Never dropped, as with `mem::forget`, but Miri still reports every other leak.
        static FORGOTTEN: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
        match self {
            Self::Dropped => drop(owner),
            Self::Unwound => drop(panic::catch_unwind(AssertUnwindSafe(move || {
                let _owner = owner;
                panic::resume_unwind(Box::new(()))
            }))),
            Self::Forgotten => FORGOTTEN.lock().unwrap().push(owner),
        }
    }
}

const OWNERS: [&str; 5] = ["queue", "local window", "target window", "domain", "target domain"];

/// Ends the owners, with work in flight, in the `order`th of their 120 orders.
fn end_in_order(mut order: usize, end_of: impl Fn(&str) -> End) {
    let Pair { initiator, target, monitor } = pair();
    let (local, window) = (initiator.window(300).unwrap(), filled_window(&target));
    let mut queue = initiator.queue_with(shallow()).unwrap();
    let at = window.remote().at(0);
    let (sink, source) = (initiator.buffer(300).unwrap(), initiator.buffer(300).unwrap().freeze());
    queue.post(Work::get(at, sink)).unwrap();
    queue.post(Work::get(at, &local)).unwrap();
    queue.post(Work::put(at, &source)).unwrap();
    drop(source);
    // Anywhere from before the first descriptor is read until the first results land.
    monitor.advance(Duration::from_micros(order as u64 % 7));

    // A domain is the last handle on its device.
    let owners: [Box<dyn Send>; 5] =
        [Box::new(queue), Box::new(local), Box::new(window), Box::new(initiator), Box::new(target)];
    let mut owners: Vec<_> = OWNERS.into_iter().zip(owners).collect();
    let mut case = format!("order {order}:");
    while let left @ 1.. = owners.len() {
        let (name, owner) = owners.remove(order % left);
        order /= left;
        case += &format!(" {name} {:?},", end_of(name));
        end_of(name).of(owner);
    }
    assert_no_stray_access(&monitor, &case);
}

/// All orders, or under Miri every `stride`th.
fn orders(stride: usize) -> impl Iterator<Item = usize> {
    (0..120).step_by(if cfg!(miri) { stride } else { 1 })
}

#[test]
fn owners_are_dropped_in_any_order() {
    orders(45).for_each(|order| end_in_order(order, |_| End::Dropped));
}

#[test]
fn owners_are_unwound_in_any_order() {
    orders(45).for_each(|order| end_in_order(order, |_| End::Unwound));
}

#[test]
fn any_owner_is_forgotten() {
    for (index, forgotten) in OWNERS.into_iter().enumerate() {
        let end_of = |name: &str| if name == forgotten { End::Forgotten } else { End::Dropped };
        orders(120).for_each(|order| end_in_order((order + 23 * index) % 120, end_of));
    }
}

#[test]
fn buffers_come_back_with_their_data_and_after_a_failure() {
    let Pair { initiator, target, monitor } = pair();
    let (window, mut queue) = (filled_window(&target), initiator.queue_with(shallow()).unwrap());
    let parts = [100, BYTES - 100].map(|length| initiator.buffer(length).unwrap());
    queue.post(Work::get(window.remote().at(0), Sink::scatter(parts))).unwrap();
    let mut parts = queue.wait().unwrap().into_buffers();
    assert_eq!([&parts[0][..], &parts[1][..]].concat(), pattern());

    parts[1].fill(7);
    queue.post(Work::get(window.remote().at(101), parts.remove(1))).unwrap();
    let failed = queue.wait().unwrap();
    assert_eq!(failed.status(), Status::RemoteBounds);
    // The slice stays borrowed while the NICs run on.
    let bytes = &mut failed.into_buffer().unwrap()[..];
    assert_no_stray_access(&monitor, "after a failed get");
    assert_eq!(bytes, [7; BYTES - 100]);
}

#[test]
fn a_frozen_buffer_is_read_by_the_host_and_by_several_puts_at_once() {
    let Pair { initiator, target, monitor } = pair();
    let window = target.window(2 * BYTES).unwrap();
    let mut queue = initiator.queue_with(shallow()).unwrap();
    let frozen = initiator.register(pattern()).unwrap().freeze();
    let borrowed = &frozen[..];
    queue.post(Work::put(window.remote().at(0), &frozen)).unwrap();
    let halves = Source::gather([frozen.slice(0..100), frozen.slice(100..BYTES)]);
    queue.post(Work::put(window.remote().at(BYTES as u64), halves)).unwrap();
    queue.flush().unwrap();
    assert_eq!(contents(&window), borrowed.repeat(2));
    assert_no_stray_access(&monitor, "after two puts");
}

#[test]
fn borrowed_memory_is_free_as_soon_as_its_call_returns() {
    let Pair { initiator, target, monitor } = pair();
    let (window, mut queue) =
        (target.window(BYTES).unwrap(), initiator.queue_with(shallow()).unwrap());
    let (start, too_far) = (window.remote().at(0), window.remote().at(1));
    queue.put(start, &pattern()).unwrap();
    let mut bytes = [0; BYTES];
    queue.get(start, &mut bytes).unwrap();
    assert_eq!(bytes[..], pattern());
    queue.get(start, &mut []).unwrap();
    let failure = queue.get(too_far, &mut pattern()).unwrap_err();
    assert_eq!(failure.status(), Some(Status::RemoteBounds));

    // Posted bytes are copies, in a slot or in a buffer of the queue's.
    for (value, length) in [(8, BYTES), (9, 100)] {
        bytes.fill(value);
        queue.post(Work::put_bytes(start, &bytes[..length]).more()).unwrap();
    }
    bytes.fill(0);
    queue.flush().unwrap();
    assert_eq!(contents(&window), [&[9; 100][..], &[8; BYTES - 100]].concat());
    assert_no_stray_access(&monitor, "after borrowed calls");
}

#[test]
fn refused_work_gives_its_buffer_back_untouched() {
    let Pair { initiator, target, monitor } = pair();
    let window = filled_window(&target);
    let mut queue = initiator.queue_with(QueueOptions::new().depth(1)).unwrap();
    let get = |domain: &Domain| Work::get(window.remote().at(0), domain.buffer(32).unwrap());
    let (foreign, taken, one_too_many) = (get(&target), get(&initiator), get(&initiator));

    let foreign = queue.post(foreign).unwrap_err();
    assert!(matches!(foreign.error, Error::Invalid(_)), "{foreign:?}");
    queue.try_post(taken).unwrap();
    let full = queue.try_post(one_too_many).unwrap_err();
    assert!(matches!(full.error, Error::QueueFull), "{full:?}");

    assert_eq!(queue.wait().unwrap().into_buffer().unwrap()[..], pattern()[..32]);
    assert_no_stray_access(&monitor, "after refusals");
    for refused in [foreign, full] {
        assert_eq!(refused.work.into_buffers()[0][..], [0; 32]);
    }
}

#[test]
fn nothing_changes_a_window_after_its_revocation() {
    let Pair { initiator, target, monitor } = pair();
    let cached = target.window_with(8, WindowOptions::new().policy(Policy::WriteBack)).unwrap();
    let (source, sink) = (filled_window(&target), initiator.window(BYTES).unwrap());
    let mut queue = initiator.queue_with(shallow()).unwrap();

    queue.fetch(cached.remote().at(0), AtomicOp::Sum, 5_u64).unwrap();
    cached.revoke().unwrap();
    let late = queue.fetch(cached.remote().at(0), AtomicOp::Sum, 1_u64).unwrap_err();
    assert_eq!(late.status(), Some(Status::RemoteKey));
    assert_eq!(cached.load::<u64>(0).unwrap(), 5, "the dirty word is written back");

    queue.post(Work::get(source.remote().at(0), &sink).signal(1)).unwrap();
    sink.revoke().unwrap();
    let at_revocation = contents(&sink);
    assert_eq!(queue.wait().unwrap().status(), Status::LocalKey);
    assert_no_stray_access(&monitor, "after revocations");
    assert_eq!(contents(&sink), at_revocation);
}
