//! The Rust types that atomics work on.

use ferrule_abi::Datatype;
use zerocopy::IntoBytes;

/// A type that atomics work on: the 8- to 64-bit integers, `f32`, `f64`, and the complex numbers
/// `[f32; 2]` and `[f64; 2]`, real part first.
pub trait Element: sealed::Sealed + Copy + Default + Send + 'static {}

pub(crate) mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    pub trait Sealed: FromBytes + IntoBytes + Immutable {
        const DATATYPE: ferrule_abi::Datatype;
    }
}

macro_rules! elements {
    ($($rust:ty => $datatype:ident),*) => {$(
        impl Element for $rust {}
        impl sealed::Sealed for $rust {
            const DATATYPE: Datatype = Datatype::$datatype;
        }
    )*};
}
elements!(
    u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64,
    f32 => F32, f64 => F64, [f32; 2] => ComplexF32, [f64; 2] => ComplexF64
);

/// Up to 16 bytes, as a descriptor holds them.
#[inline(always)]
pub(crate) fn pack(bytes: &[u8]) -> [u64; 2] {
    let mut words = [0_u64; 2];
    words.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    words
}

/// The element at the start of a completion's value.
#[inline(always)]
pub(crate) fn unpack<T: Element>(words: [u64; 2]) -> T {
    let mut value = T::default();
    value.as_mut_bytes().copy_from_slice(&words.as_bytes()[..size_of::<T>()]);
    value
}
