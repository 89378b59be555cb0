//! Each PE has a word that counts its threads that sleep, and a visitor that finds one follows up
//! with a notification.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

pub static COUNT: OnceLock<&AtomicU64> = OnceLock::new();

/// Counts this thread while it takes a last look at its memory, and then sleeps.
pub fn while_counted<R>(sleep: impl FnOnce() -> R) -> R {
    let count = COUNT.get();
    count.inspect(|count| _ = count.fetch_add(1, SeqCst));
    fence(SeqCst);
    (sleep(), count.inspect(|count| _ = count.fetch_sub(1, Relaxed))).0
}
