//! The MPI layer. A call passes through the program's own profiling tool, if it has one, then
//! through here, and then reaches the MPI. Fortran's bindings make the same calls as C.
//!
//! Until the provider attaches, which it does when a job has chosen it, every call is only
//! forwarded. As it is loaded it only looks for `FERRULE_PROFILE`, so it is harmless in any process.
//!
//! An `unsafe fn` that stands for an MPI call has that call's contract.

mod abi;
mod datatypes;
mod entries;
mod faults;
mod loaded;
mod mca;
mod pmpi;
mod rebind;
mod rma;
mod timed;
mod yielding;

use std::ffi::c_char;
use std::sync::OnceLock;

use ferrule_ofi_abi::mpi_layer::Provider;

static PROVIDER: OnceLock<Provider> = OnceLock::new();

/// Otherwise libraries that are loaded later go past the layer.
fn is_preloaded() -> bool {
    loaded::global(c"ferrule_layer_attach_v3").is_some()
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_layer_attach_v3(provider: &Provider) {
    if PROVIDER.set(*provider).is_err() {
        return;
    }
    (provider.when_inserting)(step_in);
    if !is_preloaded() {
        rebind::take_over(entries::ALL);
    }
    timed::take_over();
    yielding::thin_out();
}

/// Open MPI inserts addresses before `MPI_Init` ends, and after it has chosen its components. Only
/// from then on do its public variables lead to their tables, which most builds hide.
extern "C" fn step_in() {
    faults::cancels::step_in();
    faults::offset_sends::step_in();
}

/// AddressSanitizer would end a program that has any library preloaded.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
