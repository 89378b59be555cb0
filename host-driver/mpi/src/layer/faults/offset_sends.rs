//! Before 4.1.6, a persistent send of Open MPI's `cm` PML ignores where a gapless datatype starts, as
//! a row of a subarray does. The MPI makes such sends itself, in its linear all-to-alls and its
//! `pt2pt` windows, so the layer steps into the PML's table of functions. There it moves the offset
//! from the datatype to the address.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::layer::abi::{Abi, Buffer, Code, Handle};
use crate::layer::{loaded, pmpi};

type Init =
    unsafe extern "C" fn(Buffer, usize, Handle, c_int, c_int, c_int, Handle, *mut Handle) -> Code;

/// The start of a PML's table, in versions 3 and 4.
#[repr(C)]
struct Module {
    other_functions: [*const c_void; 9],
    /// None until a PML is chosen.
    init: Option<Init>,
}

static OWN: OnceLock<Init> = OnceLock::new();

/// If the fault would strike: where the data starts, and a new datatype for all of it from there.
unsafe fn rebased(count: usize, datatype: Handle) -> pmpi::Result<Option<(isize, Handle)>> {
    let (mut start, mut extent, mut new) = (0, 0, Handle::default());
    // SAFETY: the caller passes a datatype, and a count that came as an `int`.
    unsafe {
        pmpi::Type_get_true_extent(datatype, &mut start, &mut extent)?;
        if start == 0 || count == 0 || pmpi::size(datatype)? != extent as usize {
            return Ok(None);
        }
        pmpi::Type_create_hindexed_block(1, count as c_int, &-start, datatype, &mut new)?;
        pmpi::Type_commit(&mut new).map(|()| Some((start, new)))
    }
}

unsafe extern "C" fn init(
    from: Buffer,
    count: usize,
    datatype: Handle,
    target: c_int,
    tag: c_int,
    mode: c_int,
    comm: Handle,
    request: *mut Handle,
) -> Code {
    // SAFETY: the contract of the PML's own function. Either address and datatype describe the same
    // bytes, and the request keeps its datatype.
    unsafe {
        let own = |from, count, datatype| {
            OWN.wait()(from, count, datatype, target, tag, mode, comm, request)
        };
        match rebased(count, datatype) {
            Ok(None) => own(from, count, datatype),
            Ok(Some((start, mut new))) => {
                let code = own(from.wrapping_byte_offset(start), 1, new);
                pmpi::Type_free(&mut new).err().unwrap_or(code)
            }
            Err(code) => code,
        }
    }
}

pub fn step_in() {
    if OWN.get().is_none() && Abi::get().is_open_mpi_before([4, 1, 6]) {
        let module = std::ptr::with_exposed_provenance_mut::<Module>(loaded::of_mpi(c"mca_pml"));
        // SAFETY: that variable is the chosen table. The MPI is starting, so no thread sends.
        unsafe {
            if let Some(own) = (*module).init
                && OWN.set(own).is_ok()
            {
                (*module).init = Some(init);
            }
        }
    }
}
