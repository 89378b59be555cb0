//! Call stacks, from the system's unwinder, which needs no frame pointers and so gets through an
//! MPI library.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ferrule_trace::MAX_FRAMES;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

/// A call stack, innermost first.
#[derive(Default)]
pub(super) struct Stack(Vec<Return>);

struct Return {
    address: usize,
    /// Where a call instruction that pushes this address has put it.
    slot: usize,
}

impl Stack {
    /// The callers of the function that has a variable at address `depth`.
    pub fn above(depth: usize) -> Self {
        unsafe extern "C" fn visit(frame: *mut c_void, stack: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes its own frame, and the argument from below.
            let (stack, address, top) = unsafe {
                (&mut *stack.cast::<Stack>(), _Unwind_GetIP(frame), _Unwind_GetCFA(frame))
            };
            stack.0.push(Return { address, slot: top.saturating_sub(size_of::<usize>()) });
            (stack.0.len() == MAX_FRAMES).into()
        }
        let mut stack = Self::default();
        // SAFETY: `visit` gets the type that it expects, and only during the call.
        unsafe { _Unwind_Backtrace(visit, (&raw mut stack).cast()) };
        stack.0.retain(|call| call.slot > depth && call.address != 0);
        stack
    }

    pub fn return_addresses(&self) -> Vec<usize> {
        self.0.iter().map(|call| call.address).collect()
    }

    /// The slots and the addresses of its two innermost returns.
    pub fn innermost(&self) -> Option<[(usize, usize); 2]> {
        Some(self.0.first_chunk()?.each_ref().map(|call| (call.slot, call.address)))
    }

    /// Whether its return addresses are in their slots. They are not on processors with a link
    /// register, or in a signal handler. The function that it was taken above must still be running.
    pub fn can_be_recognised(&self) -> bool {
        // SAFETY: the slots are in frames that are live.
        cfg!(target_arch = "x86_64") && unsafe { self.is_current() }
    }

    /// Whether the thread is in this call stack again.
    ///
    /// # Safety
    /// It was taken on this thread, above the same depth. Each slot is then read only after those
    /// below it have shown that its function is running, so it is inside the thread's stack.
    #[inline]
    pub unsafe fn is_current(&self) -> bool {
        self.0.iter().all(|call| {
            let slot = std::ptr::with_exposed_provenance::<usize>(call.slot);
            // SAFETY: the caller's promise.
            unsafe { slot.read_volatile() == call.address }
        })
    }
}

/// The file that the code at `address` came from, and its address in that file.
pub(super) fn locate(address: usize) -> Option<(PathBuf, u64)> {
    type Search = (u64, Option<(PathBuf, u64)>);
    unsafe extern "C" fn visit(
        module: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a module with its name and headers, and the argument from below.
        let (module, name, segments, (address, found)) = unsafe {
            let module = &*module;
            let segments = std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            (module, CStr::from_ptr(module.dlpi_name), segments, &mut *search.cast::<Search>())
        };
        let address = address.wrapping_sub(module.dlpi_addr);
        let mut loaded = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        if loaded.any(|segment| address.wrapping_sub(segment.p_vaddr) < segment.p_memsz) {
            let name = if name.is_empty() { c"/proc/self/exe" } else { name };
            *found = Some((OsStr::from_bytes(name.to_bytes()).into(), address));
        }
        found.is_some().into()
    }
    let mut search: Search = (address as u64, None);
    // SAFETY: `visit` gets the type that it expects, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
