//! The C interface. Each call is exported as `pshmem_…` and as `shmem_…`, which a tool may replace.
//!
//! An address is a `usize` here, which C passes like a pointer. Every call relies on the program for
//! what the specification asks of its pointers and handles.

/// Exports a function under each of its names. Its body knows the first as `CALL`.
macro_rules! export_as {
    ([$name:expr $(, $alias:expr)*], ($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block) => {
        const _: () = {
            const CALL: crate::Call = &$name;

            #[inline(always)]
            #[allow(unused_unsafe, clippy::too_many_arguments)]
            unsafe fn run($($argument: $type),*) $(-> $result)? {
                // SAFETY: the module's rule.
                unsafe { $body }
            }

            #[cold]
            #[inline(never)]
            #[allow(clippy::unnecessary_cast)]
            unsafe extern "C" fn timed($($argument: $type),*) $(-> $result)? {
                let (marker, count) = (std::mem::MaybeUninit::uninit(), argument!(count: $($argument $argument)*));
                let (pe, from) = (argument!(pe: $($argument $argument)*), argument!(from: $($argument $argument)*));
                let is_posted = const { stringify!($($result)?).is_empty() && crate::timed::is_posted($name) };
                let marker = (is_posted && pe.is_some() && count.is_none_or(|it| it == 1)).then_some(&marker);
                let is_counted = marker.is_some_and(|it| ferrule_core::record::continues_streak(CALL, it));
                let _call = if is_counted { None } else { crate::timed::enter(CALL, [count, pe, from], marker) };
                // SAFETY: the module's rule.
                unsafe { run($($argument),*) }
            }

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn call($($argument: $type),*) $(-> $result)? {
                // SAFETY: the module's rule.
                unsafe { if ferrule_core::record::may_record() { timed($($argument),*) } else { run($($argument),*) } }
            }
            alias!(call: $($alias),*);
        };
    };
}

/// Exports a jump to `$target`, whatever its arguments.
macro_rules! alias {
    ($target:ident: $($name:expr),*) => {$(
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn alias() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!("jmp {}@PLT", sym $target);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!("b {}", sym $target);
            }
        };
    )*};
}

/// The same for a name that is `shmem_` and these parts.
macro_rules! export {
    ([$($part:expr),*] $($rest:tt)*) => {
        export_as!([concat!("shmem_", $($part),*), concat!("pshmem_", $($part),*)], $($rest)*);
    };
}

/// The same with a context, which the body knows as `$context`, and without one.
macro_rules! export_on_contexts {
    ([$($part:expr),*] $context:ident ($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block) => {
        export!(["ctx_", $($part),*] ($context: crate::context::Handle $(, $argument: $type)*) $(-> $result)? $body);
        export!([$($part),*] ($($argument: $type),*) $(-> $result)? {
            let $context = crate::context::DEFAULT;
            $body
        });
    };
}

/// Calls `$each!(name, type)` for the types of a table of the specification.
macro_rules! for_types {
    ($each:ident: $($name:literal $type:ty),*) => { $($each!($name, $type);)* };
    (bitwise $each:ident) => {
        for_types!($each: "uint" u32, "ulong" u64, "ulonglong" u64, "int32" i32, "int64" i64, "uint32" u32, "uint64" u64);
    };
    (atomic $each:ident) => {
        for_types!(bitwise $each);
        for_types!($each: "int" i32, "long" i64, "longlong" i64, "size" u64, "ptrdiff" i64);
    };
    (extended $each:ident) => {
        for_types!(atomic $each);
        for_types!($each: "float" f32, "double" f64);
    };
    // All of the standard RMA types but `long double`.
    (scalar $each:ident) => {
        for_types!(extended $each);
        for_types!($each: "char" std::ffi::c_char, "schar" i8, "short" i16, "uchar" u8, "ushort" u16, "int8" i8, "int16" i16, "uint8" u8, "uint16" u16);
    };
}

mod access;
mod collectives;
mod library;
mod memory;
mod teams;
mod waits;

/// The bytes of `count` elements. Too many to count are too many to be symmetric.
#[inline(always)]
fn bytes(count: usize, width: usize) -> usize {
    count.saturating_mul(width)
}
