//! The part of libfabric's C interface that Ferrule's provider uses, under libfabric's names.
//!
//! The structures are those of libfabric 1.17; later releases only append to them. Declaring
//! something here also adds it to [`assertions`], which a system test compiles against real headers.

#![allow(non_camel_case_types, missing_docs, reason = "libfabric's manual has the meanings")]
#![forbid(unsafe_code)]

use std::fmt::Write;
use std::mem::offset_of;

/// A C expression, and the value that this crate takes it to have.
type Fact = (&'static str, u64);

macro_rules! constants {
    ($($kind:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $kind = $value;)*)*
        pub(crate) const FACTS: &[$crate::Fact] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

macro_rules! structures {
    ($($name:ident { $($field:ident: $kind:ty,)* })*) => {
        $(#[derive(Clone, Copy)] #[repr(C)] pub struct $name { $(pub $field: $kind,)* })*
        pub(crate) const FACTS: &[$crate::Fact] = &[$(
            (concat!("SIZE(", stringify!($name), ")"), size_of::<$name>() as u64),
            $(
                (
                    concat!("offsetof(struct ", stringify!($name), ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field) as u64,
                ),
                (
                    concat!("sizeof(((struct ", stringify!($name), " *)0)->", stringify!($field), ")"),
                    size_of::<$kind>() as u64,
                ),
            )*
        )*];
    };
}

mod constants;
mod data;
pub mod mpi_layer;
mod objects;

pub use constants::*;
pub use data::*;
pub use objects::*;

/// A domain's attributes as libfabric 2.6 has them.
#[repr(C)]
pub struct LongDomainAttributes {
    pub start: fi_domain_attr,
    pub max_ep_auth_key: usize,
    pub max_group_id: u32,
    pub max_cntr_value: u64,
    pub max_err_cntr_value: u64,
}

const SINCE_2_6: &[Fact] = &[
    (
        "offsetof(struct fi_domain_attr, max_cntr_value)",
        offset_of!(LongDomainAttributes, max_cntr_value) as u64,
    ),
    (
        "offsetof(struct fi_domain_attr, max_err_cntr_value)",
        offset_of!(LongDomainAttributes, max_err_cntr_value) as u64,
    ),
];

/// What the provider allocates for a structure that libfabric will own. Fields that a later release
/// appends are then zero.
pub const ROOM: usize = 512;

/// C that compiles only if libfabric's headers agree with every size, offset and constant here.
pub fn assertions() -> String {
    let mut text = String::from("#include <pthread.h>\n");
    for header in ["fi_atomic", "fi_cm", "fi_collective", "fi_tagged", "providers/fi_prov"] {
        let _ = writeln!(text, "#include <rdma/{header}.h>");
    }
    let assert = |text: &mut String, (expression, value): Fact| {
        let expression = expression.replace("r#", "");
        // A structure may have grown since 1.17.
        let _ = match expression.strip_prefix("SIZE(").and_then(|rest| rest.strip_suffix(')')) {
            Some(name) => writeln!(
                text,
                "_Static_assert(sizeof(struct {name}) == {value} || (FI_MINOR_VERSION + 100 * \
                 FI_MAJOR_VERSION > 117 && sizeof(struct {name}) > {value} && \
                 sizeof(struct {name}) <= {ROOM}), \"size of {name}\");"
            ),
            None => writeln!(
                text,
                "_Static_assert((uint64_t)({expression}) == {value}ULL, \"{expression}\");"
            ),
        };
    };
    for &fact in [constants::FACTS, data::FACTS, objects::FACTS].concat().iter() {
        assert(&mut text, fact);
    }
    assert(&mut text, ("sizeof(struct fi_ops_collective) <= 17 * sizeof(size_t)", 1));
    text += "#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(2, 6)\n";
    SINCE_2_6.iter().for_each(|&fact| assert(&mut text, fact));
    text + "#endif\n"
}
