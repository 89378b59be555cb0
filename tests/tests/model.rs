//! The timed model through the driver: its clock, its determinism and its ends. All times are virtual.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Duration;

use ferrule::model::{Config, Fabric, Monitor, Traffic};
use ferrule::{
    AtomicOp, Counters, Error, Policy, Queue, QueueOptions, RemoteWindow, WindowOptions, Work,
};

fn steady() -> Config {
    Config::default().pcie_read_latency_ns(1000.0).pcie_read_jitter_ns(0.0).link_latency_ns(500.0)
}

fn nanoseconds(count: u64) -> Duration {
    Duration::from_nanos(count)
}

/// Everything that can be seen of a fabric.
fn fingerprint(monitor: &Monitor, ranks: u32) -> (Duration, Vec<(Counters, Traffic)>) {
    assert_eq!(monitor.faults(), 0);
    let counts = (0..ranks).map(|rank| (monitor.counters(rank), monitor.traffic(rank)));
    (monitor.now(), counts.collect())
}

/// Posts mixed work that `seed` decides, and returns what its fetches saw.
fn mixed_work(queue: &mut Queue, windows: &[RemoteWindow], seed: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut seen = Vec::new();
    for _ in 0..200 {
        let to = windows[random.usize(..windows.len())].at(8 * random.u64(..64));
        let mut bytes = vec![random.u8(..); random.usize(..3000)];
        match random.u32(..10) {
            0 => queue.put(to, &bytes).unwrap(),
            1 => queue.get(to, &mut bytes).unwrap(),
            2 => seen.push(queue.fetch(to, AtomicOp::Sum, 1_u64).unwrap()),
            _ => queue.post(Work::atomic(to, AtomicOp::Sum, 1_u64)).unwrap(),
        }
    }
    queue.flush().unwrap();
    seen
}

fn assert_seed_decides<T: PartialEq + std::fmt::Debug>(experiment: impl Fn(Config) -> T) {
    for stalling in [false, true] {
        let config = Config::default().cache_size_bytes(256).stalling(stalling);
        let first = experiment(config.clone().seed(1));
        // The repeat gets its memory at other addresses.
        let _clutter: Vec<_> = (1..200).map(|size| vec![1_u8; 16 * size]).collect();
        assert_eq!(experiment(config.clone().seed(1)), first, "stalling: {stalling}");
        assert_ne!(experiment(config.seed(2)), first, "stalling: {stalling}");
    }
}

#[test]
fn the_seed_decides_everything_on_one_thread() {
    assert_seed_decides(|config| {
        let fabric = Fabric::new(&config, 3).unwrap();
        let domains: Vec<_> = fabric.devices().iter().map(|device| device.domain()).collect();
        let windows: Vec<_> = domains.iter().map(|domain| domain.window(4096).unwrap()).collect();
        let remotes: Vec<_> = windows.iter().map(|window| window.remote()).collect();
        let seen = mixed_work(&mut domains[0].queue().unwrap(), &remotes, 0);
        (seen, fingerprint(&fabric.monitor(), 3))
    });
}

#[test]
fn the_seed_decides_everything_in_a_run() {
    assert_seed_decides(|config| {
        let fabric = Fabric::new(&config, 4).unwrap();
        let monitor = fabric.monitor();
        let seen = fabric.run(|mut job| {
            let window = job.domain().window(4096).unwrap();
            let remotes = job.exchange(&window).unwrap();
            let seen = mixed_work(&mut job.domain().queue().unwrap(), &remotes, job.rank().into());
            job.barrier().unwrap();
            seen
        });
        (seen.unwrap(), fingerprint(&monitor, 4))
    });
}

#[test]
fn a_put_lands_and_completes_no_sooner_than_its_path_allows() {
    let fabric = Fabric::new(&steady(), 2).unwrap();
    let mut queue = fabric.devices()[0].domain().queue().unwrap();
    let window = fabric.devices()[1].domain().window(8).unwrap();
    // The first use reads the window's table entry.
    queue.put(window.remote().at(0), &[0; 8]).unwrap();

    let start = fabric.now();
    queue.post(Work::put_value(window.remote().at(0), 7_u64).signal(1)).unwrap();
    while window.load::<u64>(0).unwrap() != 7 {
        assert!(queue.poll().is_none(), "it completed before it was visible");
    }
    let landed = (fabric.now() - start).as_nanos();
    queue.wait().unwrap().result().unwrap();
    let completed = (fabric.now() - start).as_nanos();
    // Doorbell, descriptor read, link and posted write.
    assert!((2500..2650).contains(&landed), "{landed} ns");
    // Then the rest of the flushing read, the link and the completion's write.
    assert!((4000..4200).contains(&completed), "{completed} ns");
}

#[test]
fn a_sleeper_pays_for_its_interrupt() {
    let latency = |spin| {
        let fabric = Fabric::new(&steady().host_interrupt_ns(10_000.0), 2).unwrap();
        let options = QueueOptions::new().spin(spin);
        let mut queue = fabric.devices()[0].domain().queue_with(options).unwrap();
        let window = fabric.devices()[1].domain().window(8).unwrap();
        let start = fabric.now();
        queue.get_value::<u64>(window.remote().at(0)).unwrap();
        (fabric.now() - start, fabric.monitor().counters(0).interrupts)
    };
    let (polling, sleeping) = (latency(Duration::from_secs(1)), latency(Duration::ZERO));
    assert!(polling.1 == 0 && sleeping.1 > 0);
    assert!((polling.0..sleeping.0).contains(&nanoseconds(10_000)), "{polling:?}, {sleeping:?}");
}

#[test]
fn a_long_put_runs_at_the_slower_of_link_and_bus() {
    const BYTES: usize = 1 << 20;
    for (link_gbit, bus_gbyte, expected_gbyte) in [(8.0, 16.0, 1.0), (800.0, 2.0, 2.0)] {
        let config = steady().link_gbit_per_s(link_gbit).pcie_to_host_gbyte_per_s(bus_gbyte);
        let config = config.host_register_page_ns(0.0).host_deregister_page_ns(0.0);
        let fabric = Fabric::new(&config, 2).unwrap();
        let mut queue = fabric.devices()[0].domain().queue().unwrap();
        let window = fabric.devices()[1].domain().window(BYTES).unwrap();
        let bytes: Vec<_> = (0..BYTES).map(|index| (index % 251) as u8).collect();
        let start = fabric.now();
        queue.put(window.remote().at(0), &bytes).unwrap();
        let share = BYTES as f64 / (fabric.now() - start).as_nanos() as f64 / expected_gbyte;
        assert!((0.85..1.0).contains(&share), "{share} of {expected_gbyte} GB/s");
        let mut arrived = vec![0; BYTES];
        window.read(0, &mut arrived).unwrap();
        assert!(arrived == bytes);
    }
}

#[test]
fn a_target_that_computes_is_served() {
    let fabric = Fabric::new(&steady(), 2).unwrap();
    let monitor = fabric.monitor();
    let ends = fabric.run(|mut job| {
        let window = job.domain().window(8).unwrap();
        let target = job.exchange(&window).unwrap()[1].at(0);
        if job.rank() == 0 {
            job.domain().queue().unwrap().fetch(target, AtomicOp::Sum, 3_u64).unwrap();
        } else {
            monitor.advance(Duration::from_secs(1));
        }
        (monitor.now().as_secs(), window.load::<u64>(0).unwrap())
    });
    assert_eq!(ends.unwrap(), [(0, 0), (1, 3)]);
}

#[test]
fn a_wait_that_nothing_can_end_is_a_deadlock() {
    let outcomes = Fabric::new(&steady(), 2).unwrap().run(|job| {
        let mut queue = job.domain().queue().unwrap();
        let options = WindowOptions::new().notifications(1, &queue);
        let window = job.domain().window_with(8, options).unwrap();
        let timed = queue.wait_notified(&window, 0, 1, Some(Duration::from_secs(3600)));
        assert!(matches!(timed, Err(Error::TimedOut)) && job.device().now().as_secs() == 3600);
        queue.wait_notified(&window, 0, 1, None)
    });
    assert!(matches!(outcomes.unwrap()[..], [Err(Error::Deadlock), Err(Error::Deadlock)]));
}

#[test]
fn a_rank_that_panics_fails_the_others_barrier() {
    let fabric = Fabric::new(&steady(), 3).unwrap();
    let (monitor, errors) = (fabric.monitor(), Mutex::new(Vec::new()));
    let panic = catch_unwind(AssertUnwindSafe(|| {
        fabric.run(|mut job| {
            job.barrier().unwrap();
            monitor.advance(nanoseconds(20_000));
            assert!(job.rank() != 1, "rank 1 gives up");
            let error = job.barrier().unwrap_err();
            errors.lock().unwrap().push(error);
        })
    }));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"rank 1 gives up"));
    let errors = errors.into_inner().unwrap();
    assert!(matches!(errors[..], [Error::RankLost { .. }, Error::RankLost { .. }]), "{errors:?}");
    assert_eq!(monitor.faults(), 0);
}

#[test]
fn a_thousand_nics_share_one_counter() {
    const RANKS: u32 = 1000;
    let config = Config::default().firmware_contexts(4).firmware_requests_in_flight(16);
    let fabric = Fabric::new(&config, RANKS).unwrap();
    let cached = WindowOptions::new().policy(Policy::WriteThrough);
    let counter = fabric.devices()[0].domain().window_with(8, cached).unwrap();
    let options = QueueOptions::new().depth(4);
    let queue = |device: &ferrule::Device| device.domain().queue_with(options).unwrap();
    let mut queues: Vec<_> = fabric.devices().iter().map(queue).collect();
    for queue in &mut queues {
        queue.post(Work::fetch(counter.remote().at(0), AtomicOp::Sum, 1_u64)).unwrap();
    }
    let mut tickets: Vec<u64> =
        queues.iter_mut().map(|queue| queue.wait().unwrap().value().unwrap()).collect();
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..RANKS.into()));
    assert_eq!(fabric.monitor().faults(), 0);
}
