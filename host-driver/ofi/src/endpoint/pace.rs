//! Which operations wait for company before the NIC runs.
//!
//! MPI libraries never say `FI_MORE`, and one run of the firmware costs more than a short message.
//! A lone operation starts in the call that posts it. Those of a quick burst start a batch at a time,
//! if the program has a reason to poll for them.

use std::time::{Duration, Instant};

/// No more descriptors than this wait.
const MOST_HELD: u32 = 64;
/// So many sends since a poll count as lone ones, as those of a halo exchange do.
const LONE_SENDS: u32 = 8;
/// The clock is first read at this post since a poll, so that a ping-pong never reads it.
const FIRST_TIMED: u32 = 2;
/// Posts that show a burst, and the posts of each batch after those.
const TRIAL: u32 = 1;
const BATCH: u32 = 32;
/// A burst has no more time than this between its posts, on average.
const GAP: Duration = Duration::from_nanos(500);

pub struct Pace {
    /// Short outgoing operations since the program last polled, or slowed down.
    posts: u32,
    /// The last of those that was timed, and when.
    timed: (u32, Instant),
    held: u32,
    sends: u32,
    is_resting: bool,
}

impl Pace {
    pub fn new() -> Self {
        Self { posts: 0, timed: (0, Instant::now()), held: 0, sends: 0, is_resting: false }
    }

    /// Counts a send that the program will poll for, and says whether it needs no company.
    #[inline(always)]
    pub fn is_lone(&mut self) -> bool {
        self.sends = self.sends.saturating_add(1);
        self.sends <= LONE_SENDS
    }

    /// Counts a short outgoing operation, and says whether it is inside a batch.
    #[inline(always)]
    pub fn is_in_burst(&mut self) -> bool {
        self.posts = self.posts.wrapping_add(1);
        match self.posts.checked_sub(FIRST_TIMED + TRIAL) {
            Some(posts) if !posts.is_multiple_of(BATCH) => return true,
            Some(_) => self.check_time(),
            None if self.posts == FIRST_TIMED => self.timed = (self.posts, Instant::now()),
            None => {}
        }
        false
    }

    #[inline(never)]
    fn check_time(&mut self) {
        let now = Instant::now();
        let (posts, then) = std::mem::replace(&mut self.timed, (self.posts, now));
        if now - then > GAP * self.posts.wrapping_sub(posts) {
            self.posts = 0;
        }
    }

    /// Counts a descriptor that may wait, and says whether there is room for it to.
    #[inline(always)]
    pub fn hold(&mut self) -> bool {
        self.held += 1;
        self.held < MOST_HELD
    }

    pub fn holds_any(&self) -> bool {
        self.held != 0
    }

    #[inline(always)]
    pub fn note_run(&mut self) {
        (self.held, self.is_resting) = (0, false);
    }

    /// Spares the next read a run of the NIC. Open MPI reads until its queue is empty, even when it
    /// has all that it waited for: that delays its answer, and takes messages ahead of their receives.
    #[inline(always)]
    pub fn rest(&mut self) {
        self.is_resting = true;
    }

    #[inline(always)]
    pub fn wake(&mut self) {
        self.is_resting = false;
    }

    /// Whether this is that read.
    #[inline(always)]
    pub fn takes_rest(&mut self) -> bool {
        std::mem::take(&mut self.is_resting) && self.held == 0
    }

    #[inline(always)]
    pub fn note_poll(&mut self) {
        (self.posts, self.sends) = (0, 0);
    }
}
