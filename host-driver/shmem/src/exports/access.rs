//! Puts, gets, atomics, signals and ordering.

use std::ffi::c_int;

use ferrule_abi::{AtomicOp, Opcode};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::bytes;
use crate::access::{self, SIGNAL_ADD, SIGNAL_SET};
use crate::caller::Caller;
use crate::context::{DEFAULT, Handle};

#[inline(always)]
fn bits<T: IntoBytes + Immutable>(value: T) -> u64 {
    let mut bits = 0;
    u64::as_mut_bytes(&mut bits)[..size_of::<T>()].copy_from_slice(value.as_bytes());
    bits
}

#[inline(always)]
fn value<T: FromBytes>(bits: u64) -> T {
    T::read_from_prefix(bits.as_bytes()).map(|it| it.0).expect("it fits a word")
}

/// A name is `$prefix`, the verb and `$suffix`.
macro_rules! transfers {
    ($prefix:expr, $suffix:expr, $width:expr) => {
        transfers!($prefix, $suffix, $width, "", true);
        transfers!($prefix, $suffix, $width, "_nbi", false);
    };
    ($prefix:expr, $suffix:expr, $width:expr, $mode:expr, $blocks:expr) => {
        export_on_contexts!([$prefix, "put", $suffix, $mode] context (to: usize, from: usize, count: usize, pe: c_int) {
            access::put(CALL, context, (to, from, bytes(count, $width)), pe, $blocks)
        });
        export_on_contexts!([$prefix, "get", $suffix, $mode] context (to: usize, from: usize, count: usize, pe: c_int) {
            access::get(CALL, context, (to, from, bytes(count, $width)), pe, $blocks)
        });
        export_on_contexts!([$prefix, "put", $suffix, "_signal", $mode] context (to: usize, from: usize, count: usize, at: usize, signal: u64, op: c_int, pe: c_int) {
            access::put_signal(CALL, context, (to, from, bytes(count, $width)), (at, signal, op), pe, $blocks)
        });
    };
}

macro_rules! strided {
    ($prefix:expr, $suffix:expr, $width:expr) => {
        strided!($prefix, $suffix, $width, "put", true);
        strided!($prefix, $suffix, $width, "get", false);
    };
    ($prefix:expr, $suffix:expr, $width:expr, $verb:expr, $is_put:expr) => {
        export_on_contexts!([$prefix, "i", $verb, $suffix] context (to: usize, from: usize, to_step: isize, from_step: isize, count: usize, pe: c_int) {
            access::strided(CALL, context, $is_put, (to, from, $width), steps(to_step, from_step, count, $width), pe)
        });
        export_on_contexts!([$prefix, "ib", $verb, $suffix] context (to: usize, from: usize, to_step: isize, from_step: isize, block: usize, count: usize, pe: c_int) {
            access::strided(CALL, context, $is_put, (to, from, bytes(block, $width)), steps(to_step, from_step, count, $width), pe)
        });
    };
}

fn steps(to: isize, from: isize, count: usize, width: usize) -> (isize, isize, usize) {
    (to.saturating_mul(width as isize), from.saturating_mul(width as isize), count)
}

macro_rules! arrays {
    ($prefix:expr, $suffix:expr, $width:expr) => {
        transfers!($prefix, $suffix, $width);
        strided!($prefix, $suffix, $width);
    };
}

macro_rules! scalars {
    ($name:expr, $type:ty) => {
        arrays!(concat!($name, "_"), "", size_of::<$type>());
        export_on_contexts!([$name, "_p"] context (to: usize, new: $type, pe: c_int) {
            access::update::<{ access::putting(size_of::<$type>()) }>(CALL, context, to, bits(new), pe)
        });
        export_on_contexts!([$name, "_g"] context (from: usize, pe: c_int) -> $type {
            value(access::fetch::<{ access::getting(size_of::<$type>()) }>(CALL, context, from, 0, pe))
        });
    };
}

for_types!(scalar scalars);
arrays!("longdouble_", "", 16);
arrays!("", "8", 1);
arrays!("", "16", 2);
arrays!("", "32", 4);
arrays!("", "64", 8);
arrays!("", "128", 16);
transfers!("", "mem", 1);

unsafe extern "C" {
    fn ferrule_wide_p();
    fn ferrule_wide_g();
    fn ferrule_ctx_wide_p();
    fn ferrule_ctx_wide_g();
}
alias!(ferrule_wide_p: "shmem_longdouble_p", "pshmem_longdouble_p");
alias!(ferrule_wide_g: "shmem_longdouble_g", "pshmem_longdouble_g");
alias!(ferrule_ctx_wide_p: "shmem_ctx_longdouble_p", "pshmem_ctx_longdouble_p");
alias!(ferrule_ctx_wide_g: "shmem_ctx_longdouble_g", "pshmem_ctx_longdouble_g");

macro_rules! action {
    ($opcode:ident, $op:ident, $type:ty) => {
        access::action(Opcode::$opcode, AtomicOp::$op, size_of::<$type>())
    };
}

/// An atomic's forms. It has an `$operand`, or always the same `$bits`.
macro_rules! fetching {
    ($name:expr, $type:ty, $verb:expr, $op:ident, ($($operand:ident)?) $bits:expr) => {
        export_on_contexts!([$name, "_atomic_", $verb] context (at: usize, $($operand: $type,)? pe: c_int) -> $type {
            value(access::fetch::<{ action!(FetchAtomic, $op, $type) }>(CALL, context, at, $bits, pe))
        });
        export_on_contexts!([$name, "_atomic_", $verb, "_nbi"] context (sink: usize, at: usize, $($operand: $type,)? pe: c_int) {
            access::post::<{ action!(FetchAtomic, $op, $type) }>(CALL, context, (at, sink), $bits, pe)
        });
    };
}

macro_rules! updating {
    ($name:expr, $type:ty, $verb:expr, $fetching:expr, $op:ident, ($($operand:ident)?) $bits:expr) => {
        fetching!($name, $type, $fetching, $op, ($($operand)?) $bits);
        export_on_contexts!([$name, "_atomic_", $verb] context (at: usize, $($operand: $type,)? pe: c_int) {
            access::update::<{ action!(Atomic, $op, $type) }>(CALL, context, at, $bits, pe)
        });
    };
}

macro_rules! moves {
    ($name:expr, $type:ty) => {
        fetching!($name, $type, "fetch", Read, () 0);
        updating!($name, $type, "set", "swap", Write, (new) bits(new));
    };
}

macro_rules! sums {
    ($name:expr, $type:ty) => {
        updating!($name, $type, "add", "fetch_add", Sum, (addend) bits(addend));
        updating!($name, $type, "inc", "fetch_inc", Sum, () 1);
        export_on_contexts!([$name, "_atomic_compare_swap"] context (at: usize, expected: $type, new: $type, pe: c_int) -> $type {
            value(access::compare_swap::<{ size_of::<$type>() }>(CALL, context, (at, 0), [bits(expected), bits(new)], pe))
        });
        export_on_contexts!([$name, "_atomic_compare_swap_nbi"] context (sink: usize, at: usize, expected: $type, new: $type, pe: c_int) {
            access::compare_swap::<{ size_of::<$type>() }>(CALL, context, (at, sink), [bits(expected), bits(new)], pe);
        });
    };
}

macro_rules! logic {
    ($name:expr, $type:ty) => {
        updating!($name, $type, "and", "fetch_and", And, (mask) bits(mask));
        updating!($name, $type, "or", "fetch_or", Or, (mask) bits(mask));
        updating!($name, $type, "xor", "fetch_xor", Xor, (mask) bits(mask));
    };
}

for_types!(extended moves);
for_types!(atomic sums);
for_types!(bitwise logic);

macro_rules! deprecated_moves {
    ($name:expr, $type:ty) => {
        export!([$name, "_fetch"] (at: usize, pe: c_int) -> $type {
            value(access::fetch::<{ action!(FetchAtomic, Read, $type) }>(CALL, DEFAULT, at, 0, pe))
        });
        export!([$name, "_swap"] (at: usize, new: $type, pe: c_int) -> $type {
            value(access::fetch::<{ action!(FetchAtomic, Write, $type) }>(CALL, DEFAULT, at, bits(new), pe))
        });
        export!([$name, "_set"] (at: usize, new: $type, pe: c_int) {
            access::update::<{ action!(Atomic, Write, $type) }>(CALL, DEFAULT, at, bits(new), pe)
        });
    };
}

macro_rules! deprecated_sums {
    ($name:expr, $type:ty) => {
        deprecated_sums!($name, $type, "add", (addend) bits(addend));
        deprecated_sums!($name, $type, "inc", () 1);
        export!([$name, "_cswap"] (at: usize, expected: $type, new: $type, pe: c_int) -> $type {
            value(access::compare_swap::<{ size_of::<$type>() }>(CALL, DEFAULT, (at, 0), [bits(expected), bits(new)], pe))
        });
    };
    ($name:expr, $type:ty, $verb:expr, ($($operand:ident)?) $bits:expr) => {
        export!([$name, "_f", $verb] (at: usize, $($operand: $type,)? pe: c_int) -> $type {
            value(access::fetch::<{ action!(FetchAtomic, Sum, $type) }>(CALL, DEFAULT, at, $bits, pe))
        });
        export!([$name, "_", $verb] (at: usize, $($operand: $type,)? pe: c_int) {
            access::update::<{ action!(Atomic, Sum, $type) }>(CALL, DEFAULT, at, $bits, pe)
        });
    };
}

// The specification has these for five types, and programs use them for all.
for_types!(extended deprecated_moves);
for_types!(atomic deprecated_sums);

export_on_contexts!(["signal_set"] context (at: usize, signal: u64, pe: c_int) {
    access::put_signal(CALL, context, (0, 0, 0), (at, signal, SIGNAL_SET), pe, true)
});
export_on_contexts!(["signal_add"] context (at: usize, signal: u64, pe: c_int) {
    access::put_signal(CALL, context, (0, 0, 0), (at, signal, SIGNAL_ADD), pe, true)
});

/// Ordering does nothing on `SHMEM_CTX_INVALID`.
#[inline(always)]
unsafe fn valid(call: crate::Call, context: Handle) -> Option<Caller> {
    // SAFETY: the module's rule.
    (context != 0).then(|| unsafe { Caller::new(call, context) })
}

export_on_contexts!(["fence"] context () {
    valid(CALL, context).into_iter().for_each(|it| it.context.channel.fence(CALL));
    std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
});
export_on_contexts!(["quiet"] context () {
    valid(CALL, context).into_iter().for_each(|it| it.context.channel.quiet(CALL))
});
export_on_contexts!(["pe_quiet"] context (pes: *const c_int, count: usize) {
    if let Some(caller) = valid(CALL, context).filter(|_| count != 0) {
        (0..count).for_each(|index| _ = caller.pe(pes.add(index).read()));
        caller.context.channel.quiet(CALL);
    }
});

/// `SHMEM_CTX_SESSION_BATCH`.
const BATCH: i64 = 1;

export!(["ctx_session_start"] (context: Handle, options: i64, _settings: usize, _mask: i64) {
    valid(CALL, context).filter(|_| options & BATCH != 0).into_iter().for_each(|it| it.context.channel.streak.expect())
});
export!(["ctx_session_stop"] (context: Handle) {
    valid(CALL, context).into_iter().for_each(|it| it.context.channel.fence(CALL))
});
