//! What each atomic operation stores, in plain Rust on the real types. It shares no code with the
//! firmware's unit, which works on bit patterns.

use std::fmt::Debug;

use ferrule::AtomicOp::{self, *};
use ferrule::Element;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An element type whose atomics the oracle knows.
pub trait Value: Element + Debug + FromBytes + IntoBytes + Immutable {
    /// Whether its arithmetic never gives a NaN, whose bits nobody promises.
    const EXACT: bool;

    /// What `op` leaves in place of `old`, or `None` if it is not defined on this type.
    fn apply(op: AtomicOp, old: Self, operand: Self, compare: Self) -> Option<Self>;

    /// The values at which an implementation is most likely wrong.
    fn edges() -> Vec<Self>;

    /// Whether the bits are equal, taking all NaNs as one.
    fn same(self, other: Self) -> bool;

    /// Whether `op` is defined on this type.
    fn accepts(op: AtomicOp) -> bool {
        Self::apply(op, Self::default(), Self::default(), Self::default()).is_some()
    }
}

/// An array of the generic `function`, once for each element type.
#[macro_export]
macro_rules! for_every_type {
    ($($function:ident)::+) => {
        [
            $($function)::+::<u8>, $($function)::+::<i8>, $($function)::+::<u16>,
            $($function)::+::<i16>, $($function)::+::<u32>, $($function)::+::<i32>,
            $($function)::+::<u64>, $($function)::+::<i64>, $($function)::+::<f32>,
            $($function)::+::<f64>, $($function)::+::<[f32; 2]>, $($function)::+::<[f64; 2]>,
        ]
    };
}

/// The operations that need only equality.
fn unordered<T: Copy + Default + PartialEq>(
    op: AtomicOp,
    [old, operand, compare]: [T; 3],
    one: T,
) -> Option<T> {
    let zero = T::default();
    let truth = |holds| if holds { one } else { zero };
    Some(match op {
        LogicalAnd => truth(old != zero && operand != zero),
        LogicalOr => truth(old != zero || operand != zero),
        LogicalXor => truth((old != zero) ^ (operand != zero)),
        Write => operand,
        SwapIfEqual if compare == old => operand,
        SwapIfNotEqual if compare != old => operand,
        Read | SwapIfEqual | SwapIfNotEqual => old,
        _ => return None,
    })
}

/// Those, and the ones that need an order.
fn ordered<T: Copy + Default + PartialOrd>(op: AtomicOp, values: [T; 3], one: T) -> Option<T> {
    let [old, operand, compare] = values;
    let swaps = match op {
        Min => operand < old,
        Max => operand > old,
        SwapIfLessOrEqual => compare <= old,
        SwapIfLess => compare < old,
        SwapIfGreaterOrEqual => compare >= old,
        SwapIfGreater => compare > old,
        _ => return unordered(op, values, one),
    };
    Some(if swaps { operand } else { old })
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            const EXACT: bool = true;

            fn apply(op: AtomicOp, old: Self, operand: Self, compare: Self) -> Option<Self> {
                match op {
                    Sum => Some(old.wrapping_add(operand)),
                    Product => Some(old.wrapping_mul(operand)),
                    And => Some(old & operand),
                    Or => Some(old | operand),
                    Xor => Some(old ^ operand),
                    MaskedSwap => Some(old ^ ((old ^ operand) & compare)),
                    _ => ordered(op, [old, operand, compare], 1),
                }
            }

            fn edges() -> Vec<Self> {
                let top: Self = 1 << (Self::BITS - 1);
                vec![0, 1, 6, !0, top, !top, 0x9e37_79b9_7f4a_7c15_u64 as Self]
            }

            fn same(self, other: Self) -> bool {
                self == other
            }
        }
    )*};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Value for $float {
            const EXACT: bool = false;

            fn apply(op: AtomicOp, old: Self, operand: Self, compare: Self) -> Option<Self> {
                match op {
                    Sum => Some(old + operand),
                    Product => Some(old * operand),
                    _ => ordered(op, [old, operand, compare], 1.0),
                }
            }

            fn edges() -> Vec<Self> {
                let least = Self::from_bits(1);
                vec![0.0, -0.0, 0.1, -2.5, least, Self::MAX, Self::NEG_INFINITY, Self::NAN]
            }

            fn same(self, other: Self) -> bool {
                self.to_bits() == other.to_bits() || (self.is_nan() && other.is_nan())
            }
        }

        impl Value for [$float; 2] {
            const EXACT: bool = false;

            fn apply(op: AtomicOp, old: Self, operand: Self, compare: Self) -> Option<Self> {
                let ([a, b], [c, d]) = (old, operand);
                match op {
                    Sum => Some([a + c, b + d]),
                    Product => Some([a * c - b * d, a * d + b * c]),
                    _ => unordered(op, [old, operand, compare], [1.0, 0.0]),
                }
            }

            fn edges() -> Vec<Self> {
                let (nan, most) = (<$float>::NAN, <$float>::MAX);
                let plain = [[0.0, 0.0], [-0.0, 0.0], [0.0, 1.0], [0.1, 0.0], [0.1, -2.5]];
                plain.into_iter().chain([[most, 3.0], [1.0, nan]]).collect()
            }

            fn same(self, other: Self) -> bool {
                self[0].same(other[0]) && self[1].same(other[1])
            }
        }
    )*};
}
floats!(f32, f64);
