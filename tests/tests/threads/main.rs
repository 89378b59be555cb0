//! A shared queue under many callers, and under callers that misbehave.

mod dropping;
mod failures;
mod gathering;
mod order;
mod sending;
mod spreading;
mod visits;
mod waking;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use ferrule::{Domain, Result, SharedOptions, SharedQueue};
use tokio::runtime::Builder;
use tokio::task::JoinSet;

/// Makes a test of each case on the rigs that any number of threads may drive.
macro_rules! on_real_rigs {
    ($($case:ident),* $(,)?) => {$(
        ferrule_tests::on_every_rig!(@ $case: soft_shared, soft_heap, udp);
    )*};
}

/// The same on a model too, for cases with one thread.
macro_rules! on_rigs {
    ($($case:ident),* $(,)?) => {$(
        ferrule_tests::on_every_rig!(@ $case: soft_heap, udp, stalling);
    )*};
}
use {on_real_rigs, on_rigs};

fn with_port(domain: &Domain) -> Result<SharedQueue> {
    domain.shared_queue_with(SharedOptions::new().port(0))
}

fn restless() -> SharedOptions {
    SharedOptions::new().endpoints(4).restless()
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs `tasks` on an executor of `threads` threads, or with none on this one.
fn run_tasks<T: Send + 'static>(
    threads: usize,
    tasks: impl IntoIterator<Item: Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    let runtime = match threads {
        0 => Builder::new_current_thread().build(),
        _ => Builder::new_multi_thread().worker_threads(threads).build(),
    };
    runtime.unwrap().block_on(async { tasks.into_iter().collect::<JoinSet<_>>().join_all().await })
}

/// Runs `program` on `threads` threads, each with its number.
fn run_threads<T: Send>(threads: u64, program: impl Fn(u64) -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let program = &program;
        let threads: Vec<_> = (0..threads).map(|it| scope.spawn(move || program(it))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
