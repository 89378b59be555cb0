//! A card that fails raises no interrupt. So a thread looks at it for a program that sleeps on an
//! interrupt's descriptor by itself, and raises them all in the card's place.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;

use ferrule_abi::ContextId;
use ferrule_device::process::{Origin, spawn};

use crate::session::{Session, VIGIL};

/// The thread, and the channel whose closing ends it.
pub struct Watchman(Option<(JoinHandle<()>, Sender<()>)>, Origin);

impl Watchman {
    pub fn start(session: Arc<Session>, contexts: Range<ContextId>) -> io::Result<Self> {
        let (sender, end) = mpsc::channel();
        let watch = move || {
            while session.fault().is_none() {
                if end.recv_timeout(VIGIL) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
            for event in contexts.filter_map(|context| session.mailbox.0.interrupt_fd(context)) {
                // It fails only if the count is full, and then the descriptor is readable already.
                let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
            }
        };
        Ok(Self(Some((spawn("ferrule-card", watch)?, sender)), Origin::here()))
    }
}

impl Drop for Watchman {
    /// The card can be opened again only once the thread has let go of it.
    fn drop(&mut self) {
        match self.0.take() {
            Some((thread, sender)) if !self.1.is_inherited() => {
                drop(sender);
                let _ = thread.join();
            }
            parents => std::mem::forget(parents),
        }
    }
}
