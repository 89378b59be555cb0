//! Neither end of an operation allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::{AtomicOp, Buffer, Job, Queue, RemoteWindow, Result, Work};

use crate::{on_ranks, windows};

/// By all threads, the NIC's included.
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

const BYTES: usize = 40_000;

fn one_of_each(queue: &mut Queue, to: RemoteWindow, buffer: Buffer) -> Result<Buffer> {
    for word in 0..300 {
        queue.post(Work::atomic(to.at(8 * word), AtomicOp::Xor, word).more())?;
    }
    queue.post(Work::put_value(to.at(0), 1_u64))?;
    queue.post(Work::put_bytes(to.at(0), &[2; 200]))?;
    queue.post(Work::put_bytes(to.at(0), &[3; 2000]))?;
    assert_eq!(queue.fetch(to.at(0), AtomicOp::Sum, 1_u8)?, 3);
    queue.post(Work::get(to.at(0), buffer))?;
    let buffer = queue.wait()?.into_buffer().unwrap();
    assert_eq!(buffer[..2], [4, 3]);
    queue.put(to.at(0), &buffer)?;
    queue.get(to.at(0), &mut [0; 100])?;
    queue.flush().map(|()| buffer)
}

#[test]
fn warm_queues_work_without_allocating() {
    on_ranks(2, || {
        let mut job = Job::join()?;
        let mut queue = job.domain().queue()?;
        // Pinning a buffer allocates, once, at a moment that depends on measured times.
        queue.set_pinned_limit(0);
        let mut buffer = job.domain().buffer(BYTES)?;
        for heap in [false, true] {
            let (_window, all) = windows(&mut job, BYTES, heap)?;
            let peer = all[1 - job.rank() as usize];
            buffer = one_of_each(&mut queue, peer, buffer)?;
            job.barrier()?;

            let before = ALLOCATIONS.load(Relaxed);
            for _ in 0..100 {
                buffer = one_of_each(&mut queue, peer, buffer)?;
            }
            job.barrier()?;
            assert_eq!(ALLOCATIONS.load(Relaxed) - before, 0, "heap: {heap}");
            assert_ne!(before, 0, "the allocator counts");
        }
        Ok(())
    });
}
