//! Open MPI 4's `ofi` MTL crashes on `MPI_Cancel` of a send, since it reads a field that only
//! receives have. It would never cancel one anyway. MPI has no call that tells a send's request from
//! a receive's, so the layer steps into the MTL's table of functions, and lets only receives by.

use std::ffi::{CStr, c_char, c_int, c_void};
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
    /// The PML's request. It starts with its class, and that with its name.
    whole: *const *const *const c_char,
}

/// What an object starts with instead, in a build for debugging.
const MAGIC: usize = 0xdeaf_beed_deaf_beed;

static OWN: OnceLock<Cancel> = OnceLock::new();

unsafe extern "C" fn cancel(module: *mut Module, request: *const Request, flag: c_int) -> Code {
    // SAFETY: the contract of the MTL's own function.
    unsafe {
        let object = (*request).whole;
        let class = *object.add(usize::from((*object).addr() == MAGIC));
        let is_send = CStr::from_ptr(*class).to_bytes().ends_with(b"send_request_t");
        if is_send { SUCCESS } else { OWN.wait()(module, request, flag) }
    }
}

pub fn step_in() {
    if OWN.get().is_none() && Abi::get().is_open_mpi_4() {
        // SAFETY: that variable is null or the chosen module. The MPI is starting, so no thread cancels.
        unsafe {
            let module = *(loaded::of_mpi(c"ompi_mtl") as *const *mut Module);
            if !module.is_null() && OWN.set((*module).cancel).is_ok() {
                (*module).cancel = cancel;
            }
        }
    }
}
