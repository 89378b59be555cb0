//! What the card's registers do. Whatever reaches beyond the card goes on to the host.

use core::sync::atomic::{Ordering::SeqCst, fence};

use ferrule_abi::card::{CLOCK_HZ, board, dma, ethernet, fault, map, register};

use crate::flash::Flash;
use crate::host::Host;
use crate::link::{ram, slot, word};
use crate::machine::{self, get, set};
use crate::memory::locate;

const ALL_TICKETS: u32 = u32::MAX >> (32 - dma::TICKETS);
/// The watchdog runs at a quarter of its speed, since QEMU may have little of a processor.
const CYCLES_PER_TICK: u32 = CLOCK_HZ / 4;
const NEXT_FRAME: u32 = map::SEND_BUFFERS + ethernet::FRAME_OFFSET;
/// How long `LINGER` waits for the host's thread. On a crowded machine each wait costs QEMU its turn,
/// so after one that has run out it makes none for a while, as if the host were slow.
const LINGER_NS: u64 = 1_000_000;
const SLOW_NS: u64 = 500_000_000;

#[derive(Default)]
pub struct Gateware {
    host: Host,
    flash: Flash,
    host_address: [u32; 2],
    source: u32,
    target: u32,
    /// A bit for each ticket that has not been released.
    held: u32,
    /// Ticks until the watchdog bites, or zero. A stopped QEMU misses its ticks, and is not bitten.
    watchdog: u32,
    /// The host's events when the core last woke.
    seen: u32,
    slow_until: u64,
}

/// What a load from `register` gives.
fn shown(register: u32) -> u32 {
    get(ram::REGISTERS + register)
}

fn show(register: u32, value: u32) {
    set(ram::REGISTERS + register, value);
}

impl Gateware {
    pub fn new() -> Self {
        show(register::BOARD, board::EMULATED);
        show(register::SEND, NEXT_FRAME);
        show(register::IP, 0);
        // The core sleeps in `wfi` instead.
        show(register::NEWS, 1);
        let mut gateware = Self::default();
        gateware.host.tick();
        gateware
    }

    pub fn has_failed(&self) -> bool {
        shown(register::FAULT) != fault::NONE
    }

    pub fn store(&mut self, register: u32, value: u32) {
        match register {
            register::HOST_LOW => self.host_address[0] = value,
            register::HOST_HIGH => self.host_address[1] = value,
            register::SOURCE => self.source = value,
            register::TARGET => self.target = value,
            register::READ if value <= dma::MAX_READ => self.read(value),
            register::RELEASE => self.held &= !(1 << (value / map::BUFFER_BYTES % dma::TICKETS)),
            register::LINGER => self.linger(value / map::BUFFER_BYTES % dma::TICKETS),
            register::WRITE if value <= slot::DATA_BYTES => {
                self.pass_on(register, self.source, value)
            }
            register::SEND | register::SEAL if value <= ethernet::MAX_FRAME => {
                self.pass_on(register, NEXT_FRAME, value)
            }
            register::READ | register::WRITE | register::SEND | register::SEAL => {
                self.fail(fault::BAD_COMMAND)
            }
            register::INTERRUPT if !self.has_failed() => {
                _ = self.host.issue(register, value, [0; 2])
            }
            register::COPY => self.copy(value),
            register::CHECK => {
                show(register, self.bytes(self.source, value).map_or(0, crc32fast::hash))
            }
            register::FRAME => {
                fence(SeqCst);
                set(word::FRAMES_OUT, get(word::FRAMES_OUT).wrapping_add(1));
                show_frame();
            }
            // The core stores here in every pass and every delay, so the clock is seen to run.
            register::WATCHDOG => {
                self.watchdog = value.div_ceil(CYCLES_PER_TICK);
                if get(word::LOCKSTEP) == 0 {
                    self.host.announce();
                    let now = machine::now();
                    show(register::TIME_LOW, now as u32);
                    show(register::TIME_HIGH, (now >> 32) as u32);
                }
                show_frame();
            }
            register::STATE => set(word::STATE, value),
            register::FAULT => self.fail(value),
            register::FLASH_SELECT if value == 0 => self.flash.deselect(),
            register::FLASH_DATA => show(register, self.flash.exchange(value as u8).into()),
            register::MAC_LOW | register::MAC_HIGH | register::IP | register::DOORBELLS.. => {
                show(register, value)
            }
            _ => {}
        }
    }

    fn bytes<'a>(&mut self, source: u32, length: u32) -> Option<&'a [u8]> {
        let Some(offset) = locate(source, length) else {
            self.stray(source);
            return None;
        };
        // SAFETY: the core is stopped, and the host leaves alone what the core may read.
        Some(unsafe { machine::bytes(offset, length) })
    }

    fn copy(&mut self, length: u32) {
        let (source, target) = (self.source, self.target);
        let is_sent = |address: u32| address.wrapping_sub(map::SEND_BUFFERS) < map::BUFFER_BYTES;
        let is_writable = target.wrapping_sub(map::SRAM) < map::SRAM_BYTES || is_sent(target);
        if length == 0 || source == target {
            return;
        }
        let Some(to) = locate(target, length).filter(|_| is_writable) else {
            return self.stray(target);
        };
        if source.abs_diff(target) < length || (is_sent(source) && is_sent(target)) {
            self.fail(fault::BAD_COMMAND);
        } else if let Some(from) = self.bytes(source, length) {
            // SAFETY: the core is stopped, and the ranges are apart.
            unsafe { machine::bytes(to, length) }.copy_from_slice(from);
        }
    }

    fn pass_on(&mut self, register: u32, source: u32, length: u32) {
        if let Some(from) = self.bytes(source, length).filter(|_| length != 0 && !self.has_failed())
        {
            let data = self.host.issue(register, length, self.host_address);
            // SAFETY: the host has finished with the slot.
            unsafe { machine::bytes(data, length) }.copy_from_slice(from);
        }
    }

    fn read(&mut self, length: u32) {
        let state = |number: u32| register::READ_STATES + 4 * number;
        let mut free = !self.held & ALL_TICKETS;
        // One that was released early is still the host's.
        while free != 0 && shown(state(free.trailing_zeros())) == dma::LATER {
            free &= free - 1;
        }
        if free == 0 {
            return show(register::READ, 0);
        }
        let number = free.trailing_zeros();
        let ticket = map::READ_BUFFERS + number * map::BUFFER_BYTES + self.host_address[0] % 4;
        self.held |= 1 << number;
        show(register::READ, ticket);
        if self.has_failed() {
            return show(state(number), dma::FAILED);
        }
        show(state(number), dma::LATER);
        set(self.host.issue(register::READ, length, self.host_address), ticket);
    }

    fn linger(&mut self, number: u32) {
        let deadline = match (get(word::LOCKSTEP), machine::now()) {
            (0, now) if now < self.slow_until => return,
            (0, now) => now + LINGER_NS,
            _ => u64::MAX,
        };
        loop {
            let (seen, now) = (get(word::EVENTS), machine::now());
            fence(SeqCst);
            if now >= deadline {
                self.slow_until = now + SLOW_NS;
                return;
            }
            if shown(register::READ_STATES + 4 * number) != dma::LATER {
                return;
            }
            self.host.sleep(seen, deadline);
        }
    }

    pub fn stray(&mut self, address: u32) {
        if !self.has_failed() {
            set(word::FAULT_ADDRESS, address);
        }
        self.fail(fault::STRAY_ACCESS);
    }

    fn fail(&mut self, fault: u32) {
        if !self.has_failed() {
            show(register::FAULT, fault);
            self.host.issue(register::FAULT, fault, [0; 2]);
            self.host.announce();
        }
    }

    pub fn tick(&mut self) {
        if !self.host.tick() {
            return;
        }
        if self.watchdog == 1 {
            self.fail(fault::WATCHDOG);
        }
        self.watchdog = self.watchdog.saturating_sub(1);
    }

    /// Waits for `nanoseconds`, unless something has changed since the last time.
    pub fn rest(&mut self, nanoseconds: u32, retired: u32) {
        set(word::RESTS, get(word::RESTS).wrapping_add(1));
        if show_frame() || nanoseconds == 0 {
            return;
        }
        self.host.announce();
        set(word::RETIRED, retired);
        fence(SeqCst);
        set(word::IDLE_AT, self.seen);
        let is_timed = get(word::LOCKSTEP) == 0;
        let deadline = if is_timed { machine::now() + u64::from(nanoseconds) } else { u64::MAX };
        self.host.sleep(self.seen, deadline);
        self.seen = get(word::EVENTS);
        fence(SeqCst);
    }
}

/// Returns whether a frame waits.
fn show_frame() -> bool {
    let oldest = get(word::FRAMES_OUT);
    let waits = get(word::FRAMES_IN) != oldest;
    fence(SeqCst);
    let number = oldest % ethernet::FRAMES;
    let address = map::FRAME_BUFFERS + number * map::BUFFER_BYTES + ethernet::FRAME_OFFSET;
    show(register::FRAME, if waits { address } else { 0 });
    show(register::FRAME_LENGTH, get(word::FRAME_LENGTHS + 4 * number));
    show(register::FRAME_CHECK, get(word::FRAME_CHECKS + 4 * number));
    show(register::FRAME_PORT, get(word::FRAME_PORTS + 4 * number));
    waits
}
