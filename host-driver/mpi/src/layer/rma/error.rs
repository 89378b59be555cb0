//! Why a call on a window fails.

use ferrule_abi::Status;

use crate::layer::abi::Code;
use crate::nic::Failure;

pub type Result<T = ()> = std::result::Result<T, Box<Error>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Count,
    Type,
    Rank,
    Group,
    Op,
    Argument,
    Other,
    Assert,
    Base,
    Displacement,
    LockType,
    Synchronization,
    Size,
    Range,
    Attach,
    Flavor,
}

impl Class {
    /// Open MPI's number and MPICH's.
    pub fn codes(self) -> [Code; 2] {
        match self {
            Self::Count => [2, 2],
            Self::Type => [3, 3],
            Self::Rank => [6, 6],
            Self::Group => [9, 8],
            Self::Op => [10, 9],
            Self::Argument => [13, 12],
            Self::Other => [16, 15],
            Self::Assert => [22, 53],
            Self::Base => [24, 46],
            Self::Displacement => [26, 52],
            Self::LockType => [37, 47],
            Self::Synchronization => [47, 50],
            Self::Size => [49, 51],
            Self::Range => [68, 55],
            Self::Attach => [69, 56],
            Self::Flavor => [70, 58],
        }
    }
}

pub struct Error {
    pub class: Class,
    /// With its cure.
    pub cause: String,
}

impl Error {
    #[cold]
    pub fn new(class: Class, cause: impl ToString) -> Box<Self> {
        Box::new(Self { class, cause: cause.to_string() })
    }
}

impl From<Failure> for Box<Error> {
    fn from(Failure { status, cause }: Failure) -> Self {
        // Memory was detached under the operation.
        Error::new(if status == Status::RemoteKey { Class::Range } else { Class::Other }, cause)
    }
}

impl From<Code> for Box<Error> {
    fn from(code: Code) -> Self {
        Error::new(Class::Argument, format_args!("the MPI gave error {code}; check the handles"))
    }
}

/// Returns an error of a class, with its cause.
macro_rules! refuse {
    ($class:ident, $($cause:tt)*) => {{
        use $crate::layer::rma::error::{Class, Error};
        return Err(Error::new(Class::$class, format_args!($($cause)*)));
    }};
}

macro_rules! require {
    ($holds:expr, $($refusal:tt)*) => {
        if !$holds {
            refuse!($($refusal)*)
        }
    };
}
