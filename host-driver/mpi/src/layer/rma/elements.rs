//! MPI's predefined datatypes and operations, as the NIC's.

use std::ffi::c_char;

use ferrule_abi::{AtomicOp, Datatype};

use super::dialect::Dialect;
use super::error::Result;
use crate::layer::abi::Handle;

/// The NIC has none that finds a location.
const OPERATIONS: [Option<AtomicOp>; 14] = {
    use AtomicOp::*;
    [
        Some(Max),
        Some(Min),
        Some(Sum),
        Some(Product),
        Some(LogicalAnd),
        Some(And),
        Some(LogicalOr),
        Some(Or),
        Some(LogicalXor),
        Some(Xor),
        None,
        None,
        Some(Write),
        Some(Read),
    ]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Signed,
    Unsigned,
    Real,
    Complex,
    /// A value and its location.
    Pair,
    Unknown,
}

/// A predefined datatype.
#[derive(Clone, Copy)]
pub struct Element {
    pub handle: Handle,
    pub family: Family,
    /// Its bytes of data.
    pub size: usize,
    /// The NIC's, if it has such numbers.
    pub number: Option<Datatype>,
}

impl Element {
    /// Whether they are the same, under whatever names.
    #[inline]
    pub fn is_like(self, other: Self) -> bool {
        let is_unknown = self.family == Family::Unknown || other.family == Family::Unknown;
        self.size == other.size && (self.family == other.family || is_unknown)
    }
}

impl Family {
    /// Names are the same in every MPI, where handles are not.
    pub fn of_name(name: &str) -> Self {
        let Some(name) = name.strip_prefix("MPI_") else { return Self::Unknown };
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if name.starts_with('2') || name.ends_with("_INT") && name != "LONG_LONG_INT" {
            Self::Pair
        } else if has(&["COMPLEX"]) {
            Self::Complex
        } else if has(&["FLOAT", "DOUBLE", "REAL"]) {
            Self::Real
        } else if has(&["UNSIGNED", "UINT", "BYTE", "BOOL", "PACKED"])
            || name == "CHAR" && c_char::MIN == 0
        {
            Self::Unsigned
        } else if has(&["CHAR", "SHORT", "INT", "LONG", "OFFSET", "COUNT", "LOGICAL"]) {
            Self::Signed
        } else {
            Self::Unknown
        }
    }

    pub fn number(self, size: usize) -> Option<Datatype> {
        use Datatype::*;
        let all: &[_] = match self {
            Self::Signed => &[I8, I16, I32, I64],
            Self::Unsigned => &[U8, U16, U32, U64],
            Self::Real => &[F32, F64],
            Self::Complex => &[ComplexF32, ComplexF64],
            Self::Pair | Self::Unknown => &[],
        };
        all.iter().copied().find(|it| it.width() == size)
    }

    pub fn accepts(self, operation: Option<AtomicOp>) -> bool {
        match (self, operation) {
            (Self::Unknown, _) | (_, Some(AtomicOp::Read | AtomicOp::Write)) => true,
            (Self::Pair, _) | (_, None) => self == Self::Pair && operation.is_none(),
            (Self::Signed | Self::Unsigned, _) => true,
            (Self::Real, Some(op)) => op.accepts(Datatype::F64),
            (Self::Complex, Some(op)) => op.accepts(Datatype::ComplexF64),
        }
    }
}

/// What the NIC calls `op`, if it has it.
#[inline]
pub fn operation(dialect: &Dialect, op: Handle) -> Result<Option<AtomicOp>> {
    let index = dialect.operations.iter().position(|&it| it == dialect.clean(op));
    let Some(index) = index else {
        refuse!(Op, "an accumulate needs a predefined operation; use one")
    };
    Ok(OPERATIONS[index])
}
