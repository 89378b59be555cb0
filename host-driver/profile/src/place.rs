//! A place in the source, and the names of its functions.

use std::fmt;

use serde::Serialize;

/// A place in the source, as far as debug information gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
    /// The function, or failing that the module and address.
    pub function: Option<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.function.as_deref().unwrap_or("an unknown function");
        match (self.file.as_deref().and_then(|file| file.rsplit('/').next()), self.line) {
            (Some(file), Some(line)) => write!(formatter, "{file}:{line} in {function}"),
            _ => formatter.write_str(function),
        }
    }
}

pub(crate) fn readable(symbol: &str) -> String {
    // The body of an OpenMP construct is part of the function that it was written in.
    let written = ["._omp_fn", ".omp_outlined", ".omp_task_entry"]
        .iter()
        .fold(symbol, |name, body| name.split(body).next().unwrap_or(name));
    match written {
        "" => "an OpenMP construct".into(),
        // Other names would be read as types: `f` as `float`.
        _ if written.starts_with("_Z") || written.starts_with("_R") => {
            addr2line::demangle_auto(written.into(), None).into_owned()
        }
        _ => written.into(),
    }
}
