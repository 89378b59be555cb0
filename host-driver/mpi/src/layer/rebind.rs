//! Puts the layer in place in a job that has not preloaded it, by rewriting the addresses that the
//! loader has given, or would give, for the MPI's functions. A profiling tool keeps its place.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, slice};

use libc::{Elf64_Rela, Elf64_Sym, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO};

use super::loaded::{self, Object};

// Tags of the dynamic section.
const SYMBOLS: usize = 6;
const NAMES: usize = 5;
/// Of a table of relocations and of its size: those made at once, and those made at the first call.
const EAGER: [usize; 2] = [7, 8];
const LAZY: [usize; 2] = [23, 2];

/// One of the MPI's functions, and where its calls are to go.
#[derive(Clone, Copy)]
pub struct Entry {
    /// With its `P`.
    pub name: &'static CStr,
    pub address: fn() -> usize,
}

pub fn take_over(entries: &[Entry]) {
    let Some(mpi) = loaded::mpi() else { return };
    for object in loaded::objects() {
        let Some(scope) = object.scope() else { continue };
        let is_mpi = |name: &CStr| matches!(name.to_bytes(), [b'M', b'P', ..] | [b'P', b'M', ..]);
        for (name, slot, is_lazy) in imports(&object, is_mpi).unwrap_or_default() {
            let is_named = |it: &&Entry| it.name == name || it.name[1..] == *name;
            let Some(entry) = entries.iter().find(is_named) else { continue };
            let bound = match is_lazy {
                true => loaded::global(name).or_else(|| scope.find(name)),
                false => Some(slot.load(Ordering::Relaxed)),
            };
            if bound == mpi.find(name)
                && let Err(cause) = rewrite(&object, slot, (entry.address)())
            {
                ferrule::process::say(format_args!(
                    "cannot put the MPI layer in place ({cause}); add libferrule_mpi.so to LD_PRELOAD"
                ));
                std::process::abort();
            }
        }
    }
}

/// Has the library that defines `landmark` call `address` for the function `name`, if that can be done.
pub fn divert(landmark: &CStr, name: &CStr, address: usize) {
    let Some(object) = loaded::owner(landmark) else { return };
    for (_, slot, _) in imports(&object, |it| it == name).unwrap_or_default() {
        let _ = rewrite(&object, slot, address);
    }
}

/// Each wanted function that the object refers to, the word for its address, and whether that is lazy.
fn imports(
    object: &Object,
    is_wanted: impl Fn(&CStr) -> bool,
) -> Option<Vec<(&CStr, &AtomicUsize, bool)>> {
    let dynamic = object.segments.iter().find(|it| it.p_type == PT_DYNAMIC)?;
    // SAFETY: these are tables of a loaded object, as its own headers describe them.
    unsafe {
        let start = (object.base + dynamic.p_vaddr as usize) as *const [usize; 2];
        let tags = slice::from_raw_parts(start, dynamic.p_memsz as usize / size_of::<[usize; 2]>());
        let value = |tag| Some(tags.iter().find(|it| it[0] == tag)?[1]);
        // The loader has added the base, unless the section is read-only.
        let address =
            |tag| value(tag).map(|it| if it < object.base { it + object.base } else { it });
        let (symbols, names) = (address(SYMBOLS)? as *const Elf64_Sym, address(NAMES)?);
        let mut found = Vec::new();
        for table @ [start, size] in [EAGER, LAZY] {
            let (Some(start), Some(size)) = (address(start), value(size)) else { continue };
            let count = size / size_of::<Elf64_Rela>();
            for relocation in slice::from_raw_parts(start as *const Elf64_Rela, count) {
                let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
                let name = CStr::from_ptr((names + symbol.st_name as usize) as *const c_char);
                let slot = (object.base + relocation.r_offset as usize) as *mut usize;
                if is_wanted(name) && slot.is_aligned() {
                    found.push((name, AtomicUsize::from_ptr(slot), table == LAZY));
                }
            }
        }
        Some(found)
    }
}

fn rewrite(object: &Object, slot: &AtomicUsize, address: usize) -> io::Result<()> {
    // SAFETY: it only reads a constant.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page_of = |address: usize| address & !(page_bytes - 1);
    let page = page_of(slot.as_ptr().addr());
    let is_sealed = object.segments.iter().filter(|it| it.p_type == PT_GNU_RELRO).any(|it| {
        let start = object.base + it.p_vaddr as usize;
        (page_of(start)..page_of(start + it.p_memsz as usize)).contains(&page)
    });
    // SAFETY: the page holds only data, which stays readable.
    let protect = |access| unsafe { libc::mprotect(page as *mut c_void, page_bytes, access) } == 0;
    if is_sealed && !protect(PROT_READ | PROT_WRITE) {
        return Err(io::Error::last_os_error());
    }
    slot.store(address, Ordering::Relaxed);
    if is_sealed {
        protect(PROT_READ);
    }
    Ok(())
}
