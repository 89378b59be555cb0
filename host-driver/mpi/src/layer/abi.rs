//! Which MPI the process has, and how it represents things.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use super::loaded;

/// Open MPI's handles are pointers, and MPICH's are `int`s. Either is passed in a word, of which
/// MPICH reads and writes only the lower half. So its handles can be passed on, but not compared.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub usize);

pub type Buffer = *mut c_void;

/// `MPI_SUCCESS`, or an error that has been through its handler.
pub type Code = c_int;
pub const SUCCESS: Code = 0;
pub const ERR_COUNT: Code = 2;
pub const ERR_RANK: Code = 6;
pub const MPICH_INT: Handle = Handle(0x4c00_0405);

#[derive(Clone, Copy)]
pub enum Abi {
    OpenMpi([u32; 3]),
    Mpich { int: Handle, unweighted: usize },
    Other,
}

impl Abi {
    pub fn get() -> Self {
        static ABI: OnceLock<Abi> = OnceLock::new();
        *ABI.get_or_init(|| Self::detect().unwrap_or(Self::Other))
    }

    fn detect() -> Option<Self> {
        if let Some(variable) = loaded::mpi()?.find(c"MPI_UNWEIGHTED") {
            // SAFETY: in MPICH and its relatives it is a constant pointer.
            let unweighted = unsafe { *(variable as *const usize) };
            return Some(Self::Mpich { int: MPICH_INT, unweighted });
        }
        let mut text = [0u8; 8192];
        // SAFETY: the standard gives it this type, and no `MPI_MAX_LIBRARY_VERSION_STRING` is longer.
        let code = unsafe {
            let get: unsafe extern "C" fn(*mut u8, &mut c_int) -> Code =
                std::mem::transmute(loaded::own(c"PMPI_Get_library_version"));
            get(text.as_mut_ptr(), &mut 0)
        };
        let text = CStr::from_bytes_until_nul(&text).ok().filter(|_| code == SUCCESS)?;
        let text = text.to_string_lossy();
        if text.starts_with("MPICH") {
            // Its second library, which has the ABI of the MPI standard.
            return Some(Self::Mpich { int: Handle(0x209), unweighted: 10 });
        }
        let mut numbers = text.strip_prefix("Open MPI v")?.split(|it: char| !it.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self::OpenMpi([next()?, next()?, next()?]))
    }

    pub fn handle_bytes(self) -> usize {
        if self.is_mpich() { 4 } else { size_of::<Handle>() }
    }

    /// The MPI's own handle at `place`, as one that can be compared. For null it is zero.
    ///
    /// # Safety
    /// `place` has one, or is null.
    pub unsafe fn read(self, place: *const Handle) -> Handle {
        // SAFETY: the caller's promise.
        unsafe {
            match self.handle_bytes() {
                _ if place.is_null() => Handle(0),
                4 => Handle(place.cast::<u32>().read() as usize),
                _ => place.read(),
            }
        }
    }

    pub fn is_known(self) -> bool {
        !matches!(self, Self::Other)
    }

    /// MPICH or a relative, with its own ABI.
    pub fn is_mpich(self) -> bool {
        matches!(self, Self::Mpich { int: MPICH_INT, .. })
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi(_))
    }

    pub fn is_open_mpi_4(self) -> bool {
        matches!(self, Self::OpenMpi([4, ..]))
    }

    pub fn is_open_mpi_before(self, fixed: [u32; 3]) -> bool {
        matches!(self, Self::OpenMpi(version) if version < fixed)
    }
}

pub mod open_mpi {
    use std::sync::LazyLock;

    use super::{Code, Handle, c_int, loaded};

    pub const PROC_NULL: c_int = -2;
    pub const THREAD_MULTIPLE: c_int = 3;
    pub const COMM_TYPE_SHARED: c_int = 0;
    pub const UNWEIGHTED: usize = 2;
    pub const ERR_OTHER: Code = 16;
    pub const WIN_BASE: c_int = 7;
    pub const WIN_SIZE: c_int = 8;
    pub const MAX_OBJECT_NAME: usize = 64;

    #[repr(C)]
    #[derive(Default)]
    pub struct Status {
        pub source: c_int,
        pub tag: c_int,
        error: c_int,
        is_cancelled: c_int,
        bytes: usize,
    }

    /// The datatypes of two numbers of 4 bytes, which are aligned only as one of them is.
    pub static PAIRS: LazyLock<Vec<Handle>> = LazyLock::new(|| {
        let objects = [
            c"ompi_mpi_c_float_complex",
            c"ompi_mpi_c_complex",
            c"ompi_mpi_cxx_cplex",
            c"ompi_mpi_cplex",
            c"ompi_mpi_complex8",
            c"ompi_mpi_2int",
            c"ompi_mpi_2integer",
            c"ompi_mpi_2real",
            c"ompi_mpi_float_int",
        ];
        objects.into_iter().filter_map(loaded::in_mpi).map(Handle).collect()
    });

    macro_rules! predefined {
        ($($name:ident = $object:literal;)*) => {$(
            pub static $name: LazyLock<Handle> = LazyLock::new(|| Handle(loaded::of_mpi($object)));
        )*};
    }

    predefined! {
        BYTE = c"ompi_mpi_byte";
        INT = c"ompi_mpi_int";
        DATATYPE_NULL = c"ompi_mpi_datatype_null";
        COMM_SELF = c"ompi_mpi_comm_self";
        INFO_NULL = c"ompi_mpi_info_null";
        MESSAGE_NULL = c"ompi_message_null";
        SUM = c"ompi_mpi_op_sum";
        REPLACE = c"ompi_mpi_op_replace";
        NO_OP = c"ompi_mpi_op_no_op";
    }
}
