//! The shared queue's sleeping and waking, and the order of visits.
//!
//! Whoever waits really blocks, so a lost wake-up is a deadlock, which loom reports.

#[path = "../../src/offload/callers.rs"]
mod callers;
#[allow(dead_code, reason = "the driver uses the rest")]
#[path = "../../src/offload/order.rs"]
mod order;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::task::{Wake, Waker};

use loom::sync::atomic::AtomicU64;
use loom::sync::{Mutex, MutexGuard, Notify};
use loom::thread::{self, JoinHandle};

use self::callers::{Callers, turn};
use self::order::Order;

/// It answers an operation in the first pass that is allowed to.
#[derive(Default)]
struct Worker {
    callers: Callers,
    is_posted: [bool; 3],
    is_answered: [bool; 3],
}

impl AsMut<Callers> for Worker {
    fn as_mut(&mut self) -> &mut Callers {
        &mut self.callers
    }
}

impl Worker {
    fn pass(&mut self, is_due: impl Fn(usize) -> bool) {
        for key in (0..3).filter(|&key| self.is_posted[key] && is_due(key)) {
            self.is_answered[key] = true;
            self.callers.wake(key);
        }
    }
}

type Endpoint = Mutex<Worker>;

fn lock(endpoint: &Endpoint) -> MutexGuard<'_, Worker> {
    endpoint.lock().unwrap()
}

#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

fn post(endpoint: &Endpoint, key: usize) {
    turn(lock(endpoint), |worker| {
        worker.is_posted[key] = true;
        worker.callers.rouse();
    });
}

/// Waits as a task does. Only its own pass as the carrier answers it, unless it `rests`.
fn wait(endpoint: &Endpoint, key: usize, rests: bool) {
    let bell = Arc::new(Bell::default());
    let look = |worker: &mut Worker| {
        worker.callers.deafen(key);
        if !rests && worker.callers.carries(key) {
            worker.pass(|due| due == key);
        }
        let is_answered = worker.is_answered[key];
        match is_answered {
            true => _ = worker.callers.leave(key),
            false if rests => worker.callers.rest(key, Arc::clone(&bell).into()),
            false => worker.callers.follow(key, Arc::clone(&bell).into()),
        }
        is_answered
    };
    while !turn(lock(endpoint), look) {
        bell.0.wait();
    }
}

/// The standby thread's loop, until it has answered `last`. A tick is a yield.
fn stand_by(endpoint: &Endpoint, last: usize) {
    let bell = Arc::new(Bell::default());
    let look = |worker: &mut Worker| {
        let dozes = worker.callers.doze(&Arc::clone(&bell).into());
        worker.pass(|_| true);
        (!worker.is_answered[last]).then_some(dozes)
    };
    while let Some(dozes) = turn(lock(endpoint), look) {
        if dozes { bell.0.wait() } else { thread::yield_now() }
    }
}

fn model(case: fn(&Arc<Endpoint>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || case(&Arc::default()));
}

fn spawn<T: 'static>(shared: &Arc<T>, run: impl FnOnce(&T) + 'static) -> JoinHandle<()> {
    let shared = Arc::clone(shared);
    thread::spawn(move || run(&shared))
}

#[test]
fn each_sleeper_gets_to_carry_once_the_carrier_leaves() {
    model(|endpoint| {
        assert!(lock(endpoint).callers.carries(0));
        let others =
            [1, 2].map(|key| spawn(endpoint, move |it| (post(it, key), wait(it, key, false)).1));
        post(endpoint, 0);
        wait(endpoint, 0, false);
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(lock(endpoint).callers.carrier, None);
    });
}

#[test]
fn a_successor_that_gives_up_appoints_the_next() {
    model(|endpoint| {
        assert!(lock(endpoint).callers.carries(0));
        lock(endpoint).callers.follow(1, Waker::noop().clone());
        let give_up = |it: &Endpoint, key| {
            turn(lock(it), |worker| _ = (worker.callers.deafen(key), worker.callers.leave(key)));
        };
        let last = spawn(endpoint, |it| (post(it, 2), wait(it, 2, false)).1);
        let quitter = spawn(endpoint, move |it| give_up(it, 1));
        give_up(endpoint, 0);
        [quitter, last].into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn the_standby_thread_serves_a_caller_whose_carrier_never_comes() {
    model(|endpoint| {
        assert!(lock(endpoint).callers.carries(0));
        lock(endpoint).callers.passes = 1000;
        let standby = spawn(endpoint, |it| stand_by(it, 1));
        post(endpoint, 1);
        wait(endpoint, 1, false);
        standby.join().unwrap();
    });
}

#[test]
fn the_standby_thread_serves_callers_that_rest() {
    model(|endpoint| {
        let standby = spawn(endpoint, |it| stand_by(it, 1));
        for key in 0..2 {
            post(endpoint, key);
            wait(endpoint, key, true);
        }
        standby.join().unwrap();
    });
}

#[test]
fn a_waker_may_use_the_endpoint() {
    struct Reentrant(Arc<Endpoint>);

    impl Wake for Reentrant {
        fn wake(self: Arc<Self>) {
            post(&self.0, 1);
        }
    }
    model(|endpoint| {
        post(endpoint, 0);
        lock(endpoint).callers.follow(0, Arc::new(Reentrant(Arc::clone(endpoint))).into());
        spawn(endpoint, |it| turn(lock(it), |worker| worker.pass(|_| true))).join().unwrap();
        assert!(lock(endpoint).is_posted[1]);
    });
}

/// An operation is unfinished on the first endpoint, and its peer moves to the second meanwhile.
#[test]
fn a_visit_overtakes_nothing_while_its_peer_moves() {
    let case = || {
        let shared = Arc::new((Order::new(2), AtomicU64::new(0)));
        shared.0.count(0, 7, 1);
        let worker = spawn(&shared, |(order, word)| {
            order.flushes.fetch_add(1, Relaxed);
            order.homes[7].store(1, Release);
            word.store(1, Relaxed);
            order.count(0, 7, -1);
            order.flushed.fetch_add(1, AcqRel);
        });
        if shared.0.is_clear(7) {
            assert_eq!(shared.1.load(Relaxed), 1);
        }
        worker.join().unwrap();
        assert!(shared.0.is_clear(7));
    };
    crate::model(case);
}
