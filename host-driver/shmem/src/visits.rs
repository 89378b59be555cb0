//! Operations on shared windows, which each thread applies with an engine of the firmware's own.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule_abi::Descriptor;
use ferrule_core::Backend;
use ferrule_soft::{LastingVisitor, LastingWindow};

/// The device, and the domain of local memory. None while every operation needs a queue, as for a trace.
static SOURCE: OnceLock<(Backend, u32)> = OnceLock::new();

pub fn enable(backend: Backend, domain: u32) {
    SOURCE.get_or_init(|| (backend, domain));
}

/// Makes a thread's engine idle as the thread ends.
struct Lease;

thread_local! {
    /// It has no destructor, so that a visit need not ask whether that has run.
    static ENGINE: Cell<Option<NonNull<LastingVisitor>>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease };
}

fn idle_engines() -> MutexGuard<'static, Vec<&'static mut LastingVisitor>> {
    static IDLE: Mutex<Vec<&'static mut LastingVisitor>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: it was leaked, and only this thread has had it.
        idle_engines().extend(ENGINE.take().map(|mut engine| unsafe { engine.as_mut() }));
    }
}

#[cold]
fn take_engine() -> Option<NonNull<LastingVisitor>> {
    let (backend, domain) = SOURCE.get()?;
    // An exit handler may come after the lease's end. Its engine then stays taken.
    let _ = LEASE.try_with(|_| ());
    let new = || LastingVisitor::new(backend, *domain).map(Box::new).map(Box::leak);
    ENGINE.set(idle_engines().pop().or_else(new).map(NonNull::from));
    ENGINE.get()
}

/// Applies an operation at once, and returns its value. Unless `bytes` is empty, it is a put's data.
/// With `None` nothing has happened, and it needs a queue.
///
/// # Safety
/// Its local memory is valid through the call.
#[inline(always)]
pub unsafe fn visit(window: &LastingWindow, descriptor: &Descriptor, bytes: &[u8]) -> Option<u64> {
    let mut engine = ENGINE.get().or_else(take_engine)?;
    // SAFETY: the engine is this thread's, segments last as long as their processes, and the caller
    // vouches for the rest.
    unsafe { engine.as_mut().visit(window, descriptor, bytes) }
}
