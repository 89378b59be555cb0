//! How many packets may be on their way to one peer.
//!
//! The window doubles each round trip until the first loss, and then grows by one. A queue that
//! overflows drops many frames at once, and a bad cable drops one here and there: so a round trip
//! that loses over an eighth of the window halves it, and a lesser loss costs only its own frames.

use super::incoming::FIRST_WINDOW;
use crate::stow::stow;

const SMALLEST: u16 = 2;
/// The buffers of more packets would not stay in a cache.
const MOST_UNASKED: u16 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct Congestion {
    pub in_flight: u16,
    window: u16,
    /// Frames settled in this round, which ends after a window of them, and those that were lost.
    settled: u16,
    lost: u16,
    /// Frames still to settle that were sent before the window was last halved.
    excused: u16,
    has_lost: bool,
    /// Whether the window has held a frame back in this round. If not, it has proven nothing.
    was_full: bool,
}

stow!(Congestion { in_flight, window, settled, lost, excused, has_lost, was_full });

impl Congestion {
    pub fn new(largest: u16) -> Self {
        Self { window: FIRST_WINDOW.min(largest).max(SMALLEST), ..Self::default() }
    }

    /// Whether one more frame may leave.
    #[inline]
    pub fn admits(&mut self) -> bool {
        self.was_full |= self.in_flight >= self.window;
        self.in_flight < self.window
    }

    /// Whether it is time to ask for an acknowledgement, so that one comes before the window is full.
    #[inline]
    pub fn is_half_full(&mut self) -> bool {
        self.was_full |= self.in_flight >= self.window / 2;
        self.in_flight >= (self.window / 2).min(MOST_UNASKED)
    }

    /// Takes frames that are no longer on their way.
    pub fn settle(&mut self, landed: u16, lost: u16, largest: u16) {
        self.in_flight -= landed + lost;
        if self.excused != 0 {
            self.excused = self.excused.saturating_sub(landed + lost);
            return;
        }
        self.has_lost |= lost != 0;
        self.settled += landed + lost;
        self.lost += lost;
        let round_is_over = self.settled >= self.window;
        let overflowed = self.lost > self.window / 8;
        let window = if overflowed {
            self.excused = self.in_flight;
            self.window / 2
        } else if self.has_lost {
            self.window - lost + u16::from(round_is_over && self.was_full)
        } else {
            self.window + if self.was_full { landed } else { 0 }
        };
        self.window = window.min(largest).max(SMALLEST);
        if round_is_over || overflowed {
            (self.settled, self.lost, self.was_full) = (0, 0, false);
        }
    }
}
