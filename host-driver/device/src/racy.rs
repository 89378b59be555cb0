//! The only access to memory that a NIC, a peer or another thread may use at the same time.
//!
//! A copy touches its bytes in any order, and some of them twice. But one of an element's width is
//! one access on each side that is aligned to that. As a whole it acquires and releases, so
//! operations take effect in order on weakly ordered processors too.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use portable_atomic::AtomicU128;
use spin::mutex::SpinMutex;

/// Bytes in the widest element.
const WIDEST: usize = 16;

/// On x86 the C library copies more with an instruction that some CPUs run at a twentieth of its
/// speed, at some alignments.
const LONG: usize = 2048;

/// One register of that width, whose volatile access is one instruction.
#[cfg(target_arch = "x86_64")]
type Vector = std::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
type Vector = std::arch::aarch64::uint8x16_t;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Vector = u128;

#[inline(always)]
fn is_element(at: *const u8, length: usize) -> bool {
    length <= WIDEST && length.is_power_of_two() && at.addr() & (length - 1) == 0
}

/// Copies `length` bytes between ranges that may overlap.
///
/// # Safety
/// `from` is readable and `to` writable for `length` bytes, and no reference that forbids the
/// access is live.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(element) = [0; WIDEST].get_mut(..length) {
            read(from, element);
            write(to, element);
        } else {
            copy_bytes(to, from, length);
        }
    }
}

#[inline(always)]
unsafe fn copy_bytes(to: *mut u8, from: *const u8, length: usize) {
    // Neither fence is an instruction on x86.
    fence(Release);
    // SAFETY: the caller's promise.
    unsafe { copy_opaquely(to, from, length) };
    fence(Acquire);
}

/// The same between ranges that do not overlap.
#[inline(always)]
unsafe fn copy_payload(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if length <= LONG {
            copy_bytes(to, from, length)
        } else {
            copy_long::<false>(to, from, length)
        }
    }
}

#[inline(never)]
unsafe fn copy_long<const PAST_CACHES: bool>(to: *mut u8, from: *const u8, length: usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if length >= 128 && is_x86_feature_detected!("avx") {
        macro_rules! copy_lines {
            ($store:literal, $fence:literal, $skip:expr, $bytes:expr) => {
                std::arch::asm!(
                    "2:",
                    "vmovups ymm0, [rsi]",
                    "vmovups ymm1, [rsi + 32]",
                    concat!($store, " [rdi], ymm0"),
                    concat!($store, " [rdi + 32], ymm1"),
                    "add rsi, 64",
                    "add rdi, 64",
                    "sub rdx, 64",
                    "jnz 2b",
                    "vzeroupper",
                    $fence,
                    in("rsi") from.add($skip),
                    in("rdi") to.add($skip),
                    in("rdx") $bytes,
                    clobber_abi("C"),
                    options(nostack),
                )
            };
        }
        let head = to.addr().wrapping_neg() % 64;
        let end = head + (length - head) / 64 * 64;
        // SAFETY: the three parts make up the caller's ranges, and the middle one is aligned lines.
        unsafe {
            copy_bytes(to, from, head);
            match PAST_CACHES {
                true => copy_lines!("vmovntps", "sfence", head, end - head),
                false => copy_lines!("vmovaps", "", head, end - head),
            }
            return copy_bytes(to.add(end), from.add(end), length - end);
        }
    }
    // SAFETY: the caller's promise.
    unsafe { copy_bytes(to, from, length) }
}

/// The compiler cannot see what a foreign function behind an unknown pointer does, so it assumes
/// nothing that a race could break; and the C library's copy is the fastest that the CPU has.
#[cfg(not(miri))]
#[inline(always)]
unsafe fn copy_opaquely(to: *mut u8, from: *const u8, length: usize) {
    use std::ffi::c_void;
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: a static is readable, and the caller vouches for both ranges.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), length) };
}

/// Miri sees through everything, so it checks the copy as the plain one that it is when the queues
/// have ordered it.
#[cfg(miri)]
unsafe fn copy_opaquely(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe { to.copy_from(from, length) }
}

/// Fills `into` from shared memory.
///
/// # Safety
/// `from` is valid for `into.len()` bytes, and no reference to them is live.
#[inline(always)]
pub unsafe fn read(from: *mut u8, into: &mut [u8]) {
    let length = into.len();
    // SAFETY: the caller vouches for the range, and the word's alignment is checked.
    unsafe {
        match <&mut [u8; 8]>::try_from(&mut *into) {
            Ok(bytes) if from.cast::<u64>().is_aligned() => {
                *bytes = word(from).load(Acquire).to_le_bytes();
            }
            _ if is_element(from, length) => read_element(from, into),
            _ => copy_payload(into.as_mut_ptr(), from, length),
        }
    }
}

/// Like [`read`], but `into` goes to memory and stays in no cache, where the CPU can do that.
///
/// # Safety
/// As for `read`.
pub unsafe fn read_past_caches(from: *mut u8, into: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe { copy_long::<true>(into.as_mut_ptr(), from, into.len()) }
}

#[inline(never)]
unsafe fn read_element(from: *mut u8, into: &mut [u8]) {
    macro_rules! load {
        ($atomic:ty) => {
            into.copy_from_slice(&<$atomic>::from_ptr(from.cast()).load(Acquire).to_ne_bytes())
        };
    }
    // SAFETY: the caller vouches for the range and its alignment, and each arm has its width.
    unsafe {
        match into.len() {
            1 => load!(AtomicU8),
            2 => load!(AtomicU16),
            4 => load!(AtomicU32),
            // An atomic load of this width may write, and the memory may be read-only.
            _ => {
                let value = from.cast::<Vector>().read_volatile();
                into.as_mut_ptr().cast::<Vector>().write_unaligned(value);
                fence(Acquire);
            }
        }
    }
}

/// Writes `bytes` to shared memory.
///
/// # Safety
/// `to` is valid for `bytes.len()` bytes, and no reference to them is live.
#[inline(always)]
pub unsafe fn write(to: *mut u8, bytes: &[u8]) {
    // SAFETY: the caller vouches for the range, and the word's alignment is checked.
    unsafe {
        match <[u8; 8]>::try_from(bytes) {
            Ok(bytes) if to.cast::<u64>().is_aligned() => {
                word(to).store(u64::from_le_bytes(bytes), Release);
            }
            _ if is_element(to, bytes.len()) => write_element(to, bytes),
            _ => copy_payload(to, bytes.as_ptr(), bytes.len()),
        }
    }
}

#[inline(never)]
unsafe fn write_element(to: *mut u8, bytes: &[u8]) {
    // SAFETY: the caller vouches for the range and its alignment, and each arm has its width.
    unsafe {
        match *bytes {
            [byte] => AtomicU8::from_ptr(to).store(byte, Release),
            [a, b] => AtomicU16::from_ptr(to.cast()).store(u16::from_ne_bytes([a, b]), Release),
            [a, b, c, d] => {
                AtomicU32::from_ptr(to.cast()).store(u32::from_ne_bytes([a, b, c, d]), Release);
            }
            _ => {
                fence(Release);
                to.cast::<Vector>()
                    .write_volatile(bytes.as_ptr().cast::<Vector>().read_unaligned());
            }
        }
    }
}

/// The word at `at`.
///
/// # Safety
/// `at` is aligned and valid for 8 bytes throughout `'a`.
#[inline(always)]
pub unsafe fn word<'a>(at: *mut u8) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(at.cast()) }
}

/// Replaces the value of an atomic with `$change` of it, and gives the old one. A value that would
/// not change is not stored, so that readers and failed swaps leave the line shared.
macro_rules! update {
    ($atomic:expr, $change:expr) => {{
        let atomic = $atomic;
        let mut old = atomic.load(Acquire);
        while let new = $change(old)
            && new != old
            && let Err(current) = atomic.compare_exchange_weak(old, new, AcqRel, Acquire)
        {
            old = current;
        }
        old
    }};
}

/// Atomically replaces the word at `at` with `change` of it, and returns the old one.
///
/// # Safety
/// As for [`word`].
#[inline(always)]
pub unsafe fn update_word(at: *mut u8, change: impl Fn(u64) -> u64) -> u64 {
    // SAFETY: the caller's promise.
    update!(unsafe { word(at) }, change)
}

/// [`update_word`] for an element of 1, 2, 4, 8 or 16 bytes. One that is not aligned to its width
/// is atomic only among this process's updates.
///
/// # Safety
/// `at` is valid for `width` bytes.
#[inline]
pub unsafe fn update(at: *mut u8, width: usize, change: impl Fn(u128) -> u128) -> u128 {
    macro_rules! narrow {
        ($atomic:ty, $int:ty) => {
            update!(<$atomic>::from_ptr(at.cast()), |old: $int| change(old.into()) as $int).into()
        };
    }
    // SAFETY: each arm accesses exactly `width` bytes.
    unsafe {
        match width {
            _ if !is_element(at, width) => update_unaligned(at, width, &change),
            1 => narrow!(AtomicU8, u8),
            2 => narrow!(AtomicU16, u16),
            4 => narrow!(AtomicU32, u32),
            8 => narrow!(AtomicU64, u64),
            _ => update!(AtomicU128::from_ptr(at.cast()), change),
        }
    }
}

#[cold]
unsafe fn update_unaligned(at: *mut u8, width: usize, change: &dyn Fn(u128) -> u128) -> u128 {
    // Several NICs of a process may have the same memory registered.
    static TURN: SpinMutex<()> = SpinMutex::new(());
    let (_turn, mut bytes) = (TURN.lock(), [0; WIDEST]);
    // SAFETY: the caller vouches for the range.
    unsafe { read(at, &mut bytes[..width]) };
    let old = u128::from_le_bytes(bytes);
    let new = change(old).to_le_bytes();
    if new[..width] != bytes[..width] {
        // SAFETY: as above.
        unsafe { write(at, &new[..width]) };
    }
    old
}

/// Starts bringing the line at `at` into the cache. Any address is harmless.
#[inline(always)]
pub fn prefetch(at: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch never faults and changes no state that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    let _ = at;
}

/// The same, for a line that will only be read.
#[inline(always)]
pub fn prefetch_for_reading(at: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch never faults and changes no state that a program can see.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
    }
    let _ = at;
}
