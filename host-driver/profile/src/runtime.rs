//! The C runtime that records a threaded program, as source for the program's own compiler.

use object::{Object, ObjectSymbol};

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../runtime/", $name)))),*] };
}

/// The files, by name. The first includes the others: those for OpenMP with `-DFERRULE_OPENMP`, and
/// the parts for C++ with `-DFERRULE_CXX`.
pub const FILES: &[(&str, &str)] = files![
    "runtime.c",
    "writer.c",
    "sites.c",
    "variables.c",
    "recorder.c",
    "accesses.c",
    "memory.c",
    "locks.c",
    "atomics.c",
    "threads.c",
    "openmp.c",
    "libgomp.c",
    "libomp.c"
];

/// The folder to compile them in, by which reports know that their lines are not the program's.
pub const FOLDER: &str = "ferrule-runtime/";

/// The functions for the linker's `--wrap`, if `compiled` is the runtime as an object file.
pub fn wrapped(compiled: &[u8]) -> Option<Vec<&str>> {
    let file = object::File::parse(compiled).ok()?;
    let names = file.symbols().filter(|it| it.is_global()).filter_map(|it| it.name().ok());
    let names: Vec<_> = names.filter_map(|name| name.strip_prefix("__wrap_")).collect();
    Some(names).filter(|names| !names.is_empty())
}
