//! How a channel that starts to hold an operation wakes the watcher.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Thread;

pub static WATCHER: OnceLock<Thread> = OnceLock::new();
/// Whether the watcher looks often already.
pub static IS_TICKING: AtomicBool = AtomicBool::new(false);

/// Says that an operation is being held.
#[inline]
pub fn rouse() {
    if !IS_TICKING.load(SeqCst) && !IS_TICKING.swap(true, SeqCst) {
        WATCHER.get().into_iter().for_each(Thread::unpark);
    }
}
