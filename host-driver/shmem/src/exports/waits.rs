//! Waits, tests and locks.

use std::ffi::c_int;
use std::ptr::null;

use crate::locks::Lock;
use crate::waits::{NOT_EQUAL, Words};

fn ignore(_: bool) {}

macro_rules! sets {
    ($name:expr, $type:ty) => {
        sets!($name, $type, "wait_until", true, (), ignore);
        sets!($name, $type, "test", false, c_int, c_int::from);
    };
    ($name:expr, $type:ty, $verb:expr, $blocks:expr, $verdict:ty, $to_verdict:expr) => {
        sets!($name, $type, $verb, $blocks, $verdict, $to_verdict, "", value: $type => (&raw const value, 0));
        sets!($name, $type, $verb, $blocks, $verdict, $to_verdict, "_vector", values: *const $type => (values, 1));
    };
    ($name:expr, $type:ty, $verb:expr, $blocks:expr, $verdict:ty, $to_verdict:expr, $form:expr, $value:ident: $of:ty => $values:expr) => {
        export!([$name, "_", $verb, "_all", $form] (words: *const $type, count: usize, status: *const c_int, comparison: c_int, $value: $of) -> $verdict {
            $to_verdict(Words::new(CALL, (words, count, status), comparison, $values).all($blocks))
        });
        export!([$name, "_", $verb, "_any", $form] (words: *const $type, count: usize, status: *const c_int, comparison: c_int, $value: $of) -> usize {
            Words::new(CALL, (words, count, status), comparison, $values).any($blocks)
        });
        export!([$name, "_", $verb, "_some", $form] (words: *const $type, count: usize, indices: *mut usize, status: *const c_int, comparison: c_int, $value: $of) -> usize {
            Words::new(CALL, (words, count, status), comparison, $values).some(indices, $blocks)
        });
    };
}

/// `$prefix` is empty for the deprecated calls on a `long`.
macro_rules! waits {
    ($prefix:expr, $type:ty) => {
        export!([$prefix, "wait_until"] (word: *const $type, comparison: c_int, value: $type) {
            Words::new(CALL, (word, 1, null()), comparison, (&raw const value, 0)).all(true);
        });
        export!([$prefix, "wait"] (word: *const $type, value: $type) {
            Words::new(CALL, (word, 1, null()), NOT_EQUAL, (&raw const value, 0)).all(true);
        });
    };
}

macro_rules! typed {
    ($name:expr, $type:ty) => {
        sets!($name, $type);
        waits!(concat!($name, "_"), $type);
        export!([$name, "_test"] (word: *const $type, comparison: c_int, value: $type) -> c_int {
            Words::new(CALL, (word, 1, null()), comparison, (&raw const value, 0)).all(false).into()
        });
    };
}

for_types!(atomic typed);
for_types!(typed: "short" i16, "ushort" u16);
waits!("", i64);

export!(["signal_wait_until"] (word: *const u64, comparison: c_int, value: u64) -> u64 {
    Words::new(CALL, (word, 1, null()), comparison, (&raw const value, 0)).first()
});
export!(["signal_fetch"] (word: *const u64) -> u64 {
    // A test that never succeeds serves the NIC, for a program that polls this.
    let never = 0;
    Words::new(CALL, (word, 1, null()), crate::waits::LESS, (&raw const never, 0)).all(false);
    std::sync::atomic::AtomicU64::from_ptr(word.cast_mut()).load(std::sync::atomic::Ordering::Acquire)
});

export!(["set_lock"] (lock: usize) { Lock::at(CALL, lock).set() });
export!(["clear_lock"] (lock: usize) { Lock::at(CALL, lock).clear() });
export!(["test_lock"] (lock: usize) -> c_int { (!Lock::at(CALL, lock).test()).into() });
