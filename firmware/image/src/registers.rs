//! The core's registers, which `docs/card-interface.md` describes. Each access is one instruction.

use core::arch::asm;

use ferrule_abi::card::{board, map, register};

/// The longest that a card rests, so that its next pass does not count as a late one.
const REST_NS: u32 = 500_000;

/// Loads the register at `offset`.
#[inline(always)]
pub fn load(offset: u32) -> u32 {
    // SAFETY: the address is a word of the register block, which is no Rust object.
    unsafe { (address(offset) as *const u32).read_volatile() }
}

/// Stores to the register at `offset`. Commands that reach local memory use [`command`].
#[inline(always)]
pub fn store(offset: u32, value: u32) {
    // SAFETY: as in `load`.
    unsafe { (address(offset) as *mut u32).write_volatile(value) }
}

#[inline(always)]
const fn address(offset: u32) -> u32 {
    map::REGISTERS | offset & !map::REGISTERS & !3
}

/// The register at `offset`, as an instruction reaches it from `zero`.
pub const fn displacement(offset: u32) -> i32 {
    address(offset).cast_signed()
}

/// Runs `WRITE` or `CHECK` on `bytes`. They have been read when this returns.
#[inline(always)]
pub fn command<const REGISTER: u32>(bytes: &[u8]) {
    const { assert!(matches!(REGISTER, register::WRITE | register::CHECK)) };
    // SAFETY: these commands only read `bytes`. One block, so that no copy can change `SOURCE`.
    unsafe {
        asm!(
            "sw {start}, {source}(zero)",
            "sw {length}, {register}(zero)",
            start = in(reg) bytes.as_ptr(),
            length = in(reg) bytes.len(),
            source = const displacement(register::SOURCE),
            register = const displacement(REGISTER),
            options(nostack, preserves_flags),
        );
    }
}

/// Nanoseconds since power-on.
#[inline(always)]
pub fn now() -> u64 {
    let low = load(register::TIME_LOW);
    u64::from(load(register::TIME_HIGH)) << 32 | u64::from(low)
}

/// Gives the core another second.
#[inline(always)]
pub fn feed_watchdog() {
    store(register::WATCHDOG, ferrule_abi::card::CLOCK_HZ);
}

/// Waits until something has changed since the watchdog was fed, or until `deadline`. A card has no
/// interrupt for that, and watches one register. An emulated core sleeps.
#[inline(always)]
pub fn rest(deadline: impl FnOnce() -> u64) {
    let is_emulated = load(register::BOARD) == board::EMULATED;
    if !is_emulated && load(register::NEWS) != 0 {
        return;
    }
    let nanoseconds = deadline().saturating_sub(now()).min(u32::MAX.into()) as u32;
    if is_emulated {
        // SAFETY: it only waits.
        return unsafe { asm!("wfi", in("a0") nanoseconds, options(nostack, preserves_flags)) };
    }
    await_news(nanoseconds.min(REST_NS));
}

/// The same for so many `nanoseconds` at most. An emulated core always has news.
#[inline(always)]
pub fn await_news(nanoseconds: u32) {
    let start = load(register::TIME_LOW);
    while load(register::NEWS) == 0 && load(register::TIME_LOW).wrapping_sub(start) < nanoseconds {}
}
