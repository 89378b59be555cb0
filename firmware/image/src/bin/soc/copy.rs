//! `memcpy` and `memmove`, which give most copies to the DMA engine. That is how payload moves
//! without the core.

use core::arch::{asm, naked_asm};

use ferrule_abi::card::register;
use ferrule_image::registers::displacement;

/// # Safety
/// As in C. `to` is in SRAM, as all of the program's own memory is, or else in a send buffer while
/// `from` is not.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    naked_asm!(
        // From 8 to 16 bytes are two pairs of words, which may overlap.
        "addi t0, a2, -8",
        "sltiu t1, t0, 9",
        "bnez t1, 2f",
        "sw a1, {source}(zero); sw a0, {target}(zero); sw a2, {copy}(zero)",
        "ret",
        "2: add t1, a1, t0; add t2, a0, t0",
        "lw a2, (a1); lw a3, 4(a1); lw a4, (t1); lw a5, 4(t1)",
        "sw a2, (a0); sw a3, 4(a0); sw a4, (t2); sw a5, 4(t2)",
        "ret",
        source = const displacement(register::SOURCE),
        target = const displacement(register::TARGET),
        copy = const displacement(register::COPY),
    )
}

/// `memcpy` with no call, and so no registers to save.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn inline(to: &mut [u8], from: *const u8) {
    // SAFETY: the caller's promise.
    unsafe {
        if to.len() <= 16 {
            return to.as_mut_ptr().copy_from_nonoverlapping(from, to.len());
        }
        asm!(
            "sw {from}, {source}(zero); sw {to}, {target}(zero); sw {length}, {copy}(zero)",
            from = in(reg) from,
            to = in(reg) to.as_mut_ptr(),
            length = in(reg) to.len(),
            source = const displacement(register::SOURCE),
            target = const displacement(register::TARGET),
            copy = const displacement(register::COPY),
            options(nostack, preserves_flags),
        );
    }
}

/// Moves parts that do not overlap. The compiler's own would move bytes.
///
/// # Safety
/// As for `memcpy`, but the ranges may overlap.
#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    let (distance, mut done) = (to.addr().abs_diff(from.addr()), 0);
    while done < length && distance != 0 {
        let part = distance.min(length - done);
        let at = if to.addr() < from.addr() { done } else { length - done - part };
        // SAFETY: the part lies in both ranges, and is no longer than they are apart.
        unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), part) };
        done += part;
    }
    to
}
