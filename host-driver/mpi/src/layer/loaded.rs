//! Finds symbols among the process's libraries, also in those that were opened privately, as
//! Python opens its MPI.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr, slice};

use libc::{Elf64_Phdr, RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD, dl_phdr_info};

/// The program, or a library.
pub struct Object {
    name: CString,
    pub base: usize,
    pub segments: Vec<Elf64_Phdr>,
}

/// In the order in which they were loaded.
pub fn objects() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `list` is the vector below.
        unsafe {
            let info = &*info;
            (*list.cast::<Vec<Object>>()).push(Object {
                name: CStr::from_ptr(info.dlpi_name).into(),
                base: info.dlpi_addr as usize,
                segments: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).into(),
            });
        }
        0
    }
    let mut list = Vec::new();
    // SAFETY: `add` has the type of `list` right.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    list
}

/// An object and the libraries that it needs, which stay loaded while this lives.
pub struct Scope(usize);

impl Scope {
    /// With no name it is the program's, which has all that was loaded publicly.
    fn of(name: &CStr) -> Option<Self> {
        let name = if name.is_empty() { ptr::null() } else { name.as_ptr() };
        // SAFETY: it loads nothing, so no code runs.
        let handle = unsafe { libc::dlopen(name, RTLD_LAZY | RTLD_NOLOAD) };
        (!handle.is_null()).then(|| Self(handle.expose_provenance()))
    }

    pub fn find(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        found(unsafe { libc::dlsym(self.0 as *mut c_void, name.as_ptr()) })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and ours.
        unsafe { libc::dlclose(self.0 as *mut c_void) };
    }
}

fn found(address: *mut c_void) -> Option<usize> {
    (!address.is_null()).then(|| address.expose_provenance())
}

impl Object {
    pub fn scope(&self) -> Option<Scope> {
        Scope::of(&self.name)
    }

    fn find(&self, name: &CStr) -> Option<usize> {
        self.scope()?.find(name)
    }

    fn holds(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.base) as u64;
        let mut loaded = self.segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
        loaded.any(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&offset))
    }
}

/// What every library gets for `name`, if anything public defines it.
pub fn global(name: &CStr) -> Option<usize> {
    Scope::of(c"")?.find(name)
}

/// What a caller would have got for `name` if this library had not been preloaded, unless that is
/// the MPI's own function.
pub fn tool(name: &CStr) -> Option<usize> {
    let is_tool = |address: &usize| Some(*address) != mpi().and_then(|mpi| mpi.find(name));
    // SAFETY: the name is a string.
    let public = found(unsafe { libc::dlsym(RTLD_NEXT, name.as_ptr()) });
    // Open MPI makes itself public as it starts, and a private module's tool still comes first.
    public.filter(is_tool).or_else(|| {
        let mut later =
            objects().into_iter().skip_while(|it| !it.holds(tool as *const () as usize));
        later.next();
        later.find_map(|it| it.find(name)).filter(is_tool)
    })
}

/// The object with the first definition of `name`, though it be private.
pub fn owner(name: &CStr) -> Option<Object> {
    let address = objects().iter().find_map(|it| it.find(name))?;
    objects().into_iter().find(|it| it.holds(address))
}

/// The MPI's library.
pub fn mpi() -> Option<&'static Scope> {
    static MPI: OnceLock<Scope> = OnceLock::new();
    if MPI.get().is_none() {
        // No tool has a reason to define this one.
        let _ = MPI.set(owner(c"PMPI_Get_library_version")?.scope()?);
    }
    MPI.get()
}

/// A function or variable of the MPI, which the program may have a copy of that counts instead.
pub fn in_mpi(name: &CStr) -> Option<usize> {
    global(name).or_else(|| mpi()?.find(name))
}

/// The same, of one that it must have.
pub fn of_mpi(name: &CStr) -> usize {
    in_mpi(name).unwrap_or_else(|| missing(name))
}

/// The MPI's own function of a name that this library has too.
pub fn own(name: &CStr) -> usize {
    mpi().and_then(|mpi| mpi.find(name)).unwrap_or_else(|| missing(name))
}

/// The function `name` as a pointer of type `F`.
///
/// # Safety
/// The MPI has it with that type.
pub unsafe fn function<F>(name: &CStr) -> F {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&of_mpi(name)) }
}

pub fn missing(name: &CStr) -> ! {
    ferrule::process::say(format_args!(
        "{} is needed, but no MPI library of this process has it; \
         link the program to a shared Open MPI or MPICH",
        name.to_string_lossy()
    ));
    std::process::abort()
}
