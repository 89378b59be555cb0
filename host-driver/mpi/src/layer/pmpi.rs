//! The MPI's own functions, past any tool and past the layer.
#![expect(non_snake_case, reason = "MPI's names")]
#![expect(clippy::too_many_arguments, reason = "MPI's signatures")]

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use super::abi::open_mpi::Status;
use super::abi::{Buffer, Code, Handle, SUCCESS};
pub use super::entries::forwarded::*;
use super::loaded;

pub type Result<T = ()> = std::result::Result<T, Code>;
pub type Reduction = unsafe extern "C" fn(Buffer, Buffer, &c_int, &Handle);
type Numbers = *const c_int;
type Callback = *const ();

pub const fn symbol(terminated: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(terminated.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name lacks its zero"),
    }
}

/// A call of MPI-4 with large counts names the one to make `or` else. The layer exports it on any MPI,
/// so a program may take it to be there.
macro_rules! functions {
    ($($prefix:literal $name:ident $arguments:tt;)*) => {$(
        $crate::layer::pmpi::functions!(@ $prefix $name $arguments);
    )*};
    ($($name:ident $arguments:tt $(or $narrow:ident)?;)*) => {$(
        $crate::layer::pmpi::functions!(@ "PMPI_" $name $arguments $(|| $crate::layer::pmpi::functions!(@narrow $narrow $arguments))?);
    )*};
    (@narrow $narrow:ident($($argument:ident: $type:ty),*)) => {
        // SAFETY: the call's contract.
        unsafe { $narrow($($argument.try_into().map_err(|_| ERR_COUNT)?),*) }
    };
    (@ $prefix:literal $name:ident($($argument:ident: $type:ty),*) $($instead:expr)?) => {
        #[inline]
        pub unsafe fn $name($($argument: $type),*) -> Result {
            type Function = unsafe extern "C" fn($($type),*) -> Code;
            const NAME: &CStr = symbol(concat!($prefix, stringify!($name), "\0"));
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| {
                let address = loaded::mpi()?.find(NAME)?;
                // SAFETY: the standard gives it this type.
                Some(unsafe { std::mem::transmute::<usize, Function>(address) })
            });
            $(if FUNCTION.is_none() {
                return $instead();
            })?
            // SAFETY: the call's contract.
            match unsafe { FUNCTION.unwrap_or_else(|| loaded::missing(NAME))($($argument),*) } {
                SUCCESS => Ok(()),
                error => Err(error),
            }
        }
    };
}

pub(super) use functions;

// A status is Open MPI's only where it is looked into.
functions! {
    Initialized(is_initialized: &mut c_int);
    Query_thread(level: &mut c_int);
    Errhandler_free(handler: &mut Handle);
    Info_get(info: Handle, key: *const c_char, length: c_int, value: *mut u8, found: &mut c_int);
    Info_set(info: Handle, key: *const c_char, value: *const c_char);

    Group_excl(group: Handle, count: c_int, ranks: Numbers, new: *mut Handle);
    Group_free(group: &mut Handle);
    Group_size(group: Handle, size: &mut c_int);
    Group_translate_ranks(group: Handle, count: c_int, ranks: Numbers, other: Handle, into: *mut c_int);

    Comm_call_errhandler(comm: Handle, error: Code);
    Comm_free(comm: &mut Handle);
    Comm_group(comm: Handle, group: &mut Handle);
    Comm_rank(comm: Handle, rank: &mut c_int);
    Comm_set_errhandler(comm: Handle, handler: Handle);
    Comm_size(comm: Handle, size: &mut c_int);
    Comm_split(comm: Handle, colour: c_int, key: c_int, part: &mut Handle);
    Comm_split_type(comm: Handle, kind: c_int, key: c_int, info: Handle, part: &mut Handle);
    Comm_test_inter(comm: Handle, is_inter: &mut c_int);
    Dist_graph_create_adjacent(comm: Handle, inward: c_int, sources: Numbers, in_weights: Numbers, outward: c_int, ends: Numbers, out_weights: Numbers, info: Handle, reorder: c_int, graph: *mut Handle);

    Allgather(from: *const u8, count: c_int, datatype: Handle, into: *mut u8, room: c_int, into_type: Handle, comm: Handle);
    Allreduce(from: &c_int, into: &mut c_int, count: c_int, datatype: Handle, op: Handle, comm: Handle);
    Alltoall(from: Numbers, count: c_int, datatype: Handle, into: *mut c_int, room: c_int, into_type: Handle, comm: Handle);
    Alltoallv(from: Numbers, counts: Numbers, starts: Numbers, datatype: Handle, into: *mut c_int, rooms: Numbers, places: Numbers, into_type: Handle, comm: Handle);
    Op_create(function: Reduction, commutes: c_int, op: &mut Handle);
    Reduce_local(from: Buffer, into: Buffer, count: c_int, datatype: Handle, op: Handle);

    Pack(from: Buffer, count: c_int, datatype: Handle, into: *mut u8, room: c_int, position: &mut c_int, comm: Handle);
    Unpack(from: *const u8, length: c_int, position: &mut c_int, into: Buffer, count: c_int, datatype: Handle, comm: Handle);
    Type_commit(datatype: &mut Handle);
    Type_create_hindexed(blocks: c_int, counts: Numbers, offsets: *const isize, datatype: Handle, new: &mut Handle);
    Type_create_hindexed_block(blocks: c_int, count: c_int, offset: &isize, datatype: Handle, new: &mut Handle);
    Type_create_keyval(copy: Callback, delete: Callback, key: &mut c_int, state: usize);
    Type_get_attr(datatype: Handle, key: c_int, value: &mut usize, found: &mut c_int);
    Type_set_attr(datatype: Handle, key: c_int, value: usize);
    Type_free(datatype: &mut Handle);
    Type_get_envelope(datatype: Handle, ints: &mut c_int, addresses: &mut c_int, parts: &mut c_int, combiner: &mut c_int);
    Type_get_envelope_c(datatype: Handle, ints: &mut i64, addresses: &mut i64, large: &mut i64, parts: &mut i64, combiner: &mut c_int);
    Type_get_contents(datatype: Handle, int_room: c_int, address_room: c_int, part_room: c_int, ints: *mut c_int, addresses: *mut isize, parts: *mut Handle);
    Type_get_contents_c(datatype: Handle, int_room: i64, address_room: i64, large_room: i64, part_room: i64, ints: *mut c_int, addresses: *mut isize, large: *mut isize, parts: *mut Handle);
    Type_get_extent(datatype: Handle, start: &mut isize, extent: &mut isize);
    Type_get_name(datatype: Handle, name: *mut u8, length: &mut c_int);
    Type_get_true_extent(datatype: Handle, start: &mut isize, extent: &mut isize);
    Type_size_x(datatype: Handle, size: &mut i64);

    Iprobe(source: c_int, tag: c_int, comm: Handle, found: &mut c_int, status: *mut [u64; 8]);
    Probe(source: c_int, tag: c_int, comm: Handle, status: *mut Status);
    Irecv(into: Buffer, count: c_int, datatype: Handle, source: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    Recv_init(into: Buffer, count: c_int, datatype: Handle, source: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    Send_init(from: Buffer, count: c_int, datatype: Handle, target: c_int, tag: c_int, comm: Handle, request: *mut Handle);
    Bsend(from: Buffer, count: c_int, datatype: Handle, target: c_int, tag: c_int, comm: Handle);
    Wait(request: &mut Handle, status: *mut Status);
    Grequest_start(query: Callback, free: Callback, cancel: Callback, state: *const (), request: *mut Handle);
    Grequest_complete(request: Handle);
    Status_set_elements(status: Buffer, datatype: Handle, count: c_int);
    Status_set_cancelled(status: Buffer, is_cancelled: c_int);

    Win_get_name(window: Handle, name: *mut u8, length: &mut c_int);
    Win_create_keyval(copy: extern "C" fn() -> Code, delete: extern "C" fn() -> Code, key: &mut c_int, state: usize);
    Win_set_attr(window: Handle, key: c_int, value: usize);
    Win_get_errhandler(window: Handle, handler: &mut Handle);
    Win_call_errhandler(window: Handle, error: Code);
}

functions! {
    "PMPI" X_Grequest_start(query: Callback, free: Callback, cancel: Callback, poll: Callback, wait: Callback, state: *const (), request: *mut Handle);
}

/// The bytes of data in one of `datatype`.
pub unsafe fn size(datatype: Handle) -> Result<usize> {
    let mut size = 0;
    // SAFETY: the caller passes a datatype.
    unsafe { Type_size_x(datatype, &mut size) }.map(|()| size as usize)
}
