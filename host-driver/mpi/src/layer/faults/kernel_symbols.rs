//! As some versions of libfabric start, their `verbs` provider reads all of the kernel's symbols
//! twice, though the job has ruled that provider out. That takes each rank a sixth of a second. So
//! libfabric finds no such file, as in a container that hides it.

use std::ffi::{CStr, c_char};

use crate::layer::rebind;

unsafe extern "C" fn open(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: `fopen`'s contract.
    unsafe {
        let is_hidden = !path.is_null() && CStr::from_ptr(path) == c"/proc/kallsyms";
        libc::fopen(if is_hidden { c"".as_ptr() } else { path }, mode)
    }
}

/// The provider calls this as libfabric loads it, which is before any other starts.
#[unsafe(no_mangle)]
extern "C" fn ferrule_layer_prepare_v1() {
    if std::env::var_os("FI_PROVIDER").is_some_and(|it| it == "ferrule") {
        rebind::divert(c"fi_getinfo", c"fopen", open as *const () as usize);
    }
}
