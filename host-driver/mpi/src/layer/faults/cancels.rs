//! Open MPI 4's `ofi` MTL crashes on `MPI_Cancel` of a send, since it reads a field that only
//! receives have. It would never cancel one anyway. MPI has no call that tells a send's request from
//! a receive's, so the layer steps into the MTL's table of functions, and lets only receives by.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::layer::abi::{Abi, Code, SUCCESS};
use crate::layer::loaded;

type Cancel = unsafe extern "C" fn(*mut Module, *const Request, c_int) -> Code;

/// The starts of the MTL's structures, in every release of version 4.
#[repr(C)]
struct Module {
    limits: [usize; 3],
    other_functions: [*const c_void; 9],
    cancel: Cancel,
}

#[repr(C)]
struct Request {
    whole: *const c_void,
    on_completion: usize,
}

/// The MTL's own function, and what a send calls on its completion.
static OWN: OnceLock<(Cancel, usize)> = OnceLock::new();

unsafe extern "C" fn cancel(module: *mut Module, request: *const Request, flag: c_int) -> Code {
    let &(own, ends_send) = OWN.wait();
    // SAFETY: the contract of the MTL's own function.
    unsafe {
        if (*request).on_completion == ends_send { SUCCESS } else { own(module, request, flag) }
    }
}

/// Called once, while the MPI starts.
pub fn step_in() {
    if Abi::get().is_open_mpi_4()
        && let Some(address) = loaded::anywhere(c"ompi_mtl_ofi")
        && let Some(ends_send) = loaded::anywhere(c"mca_pml_cm_send_request_completion")
    {
        let module = std::ptr::with_exposed_provenance_mut::<Module>(address);
        // SAFETY: that variable starts with a module, which is not in use yet.
        OWN.get_or_init(|| (unsafe { (&raw mut (*module).cancel).replace(cancel) }, ends_send));
    }
}
