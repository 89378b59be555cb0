//! Contexts: a channel, and the team whose numbers its calls use.

use std::sync::atomic::Ordering::Relaxed;

use crate::channel::Channel;
use crate::members::Members;

/// `shmem_ctx_t`: zero, [`DEFAULT`], or the address of a [`Context`].
pub type Handle = usize;
pub const DEFAULT: Handle = 1;

pub struct Context {
    pub channel: &'static Channel,
    pub members: Members,
    /// The handle of its team.
    pub team: usize,
}

impl Context {
    pub fn new(channel: &'static Channel, members: Members, team: usize) -> Self {
        channel.contexts.fetch_add(1, Relaxed);
        Self { channel, members, team }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.channel.contexts.fetch_sub(1, Relaxed);
    }
}
