//! The emulation's side of the link: commands go out, and events end a sleep.

use core::sync::atomic::{Ordering::SeqCst, fence};

use crate::link::{slot, word};
use crate::machine::{self, get, set};

/// The timer is due at least this often, for the watchdog.
const TICK_NS: u64 = 1_000_000_000;
/// How often a full ring is looked at.
const FULL_NAP_NS: u64 = 200_000;

#[derive(Default)]
pub struct Host {
    issued: u32,
    announced: u32,
    /// When the timer is due.
    timer: u64,
    /// Before this, it is due only for a sleep that has ended early.
    next_tick: u64,
}

impl Host {
    /// Queues a command, and returns where its data goes. It leaves with the next `announce`.
    pub fn issue(&mut self, register: u32, value: u32, [low, high]: [u32; 2]) -> u32 {
        while self.issued.wrapping_sub(get(word::SERVED)) == slot::SLOTS {
            self.sleep(get(word::EVENTS), machine::now() + FULL_NAP_NS);
        }
        let start = slot::start(self.issued);
        set(start + slot::REGISTER, register);
        set(start + slot::VALUE, value);
        set(start + slot::HOST, low);
        set(start + slot::HOST + 4, high);
        self.issued = self.issued.wrapping_add(1);
        start + slot::DATA
    }

    pub fn announce(&mut self) {
        if self.announced != self.issued {
            self.announced = self.issued;
            fence(SeqCst);
            set(word::ISSUED, self.issued);
            machine::wake_host();
        }
    }

    /// Sets the timer anew, after it was due. Returns whether a whole tick has passed.
    pub fn tick(&mut self) -> bool {
        let now = machine::now();
        let is_whole = now >= self.next_tick;
        if is_whole {
            self.next_tick = now + TICK_NS;
        }
        self.timer = self.next_tick;
        machine::set_timer(self.timer);
        is_whole
    }

    /// Sleeps until the host's events are no longer `seen`, or until `deadline`.
    pub fn sleep(&mut self, seen: u32, deadline: u64) {
        self.announce();
        while get(word::EVENTS) == seen {
            let now = machine::now();
            if now >= deadline {
                break;
            }
            // Setting the timer wakes another thread of QEMU, so one that is early stays.
            if now >= self.timer || deadline < self.timer {
                self.timer = deadline.min(now + TICK_NS);
                machine::set_timer(self.timer);
            }
            set(word::ASLEEP, 1);
            fence(SeqCst);
            machine::empty_serial_port();
            if get(word::EVENTS) == seen {
                machine::wait();
            }
            set(word::ASLEEP, 0);
        }
        fence(SeqCst);
    }
}
