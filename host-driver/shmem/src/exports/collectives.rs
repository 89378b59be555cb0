//! Collectives, on teams and on the deprecated active sets.

use std::ffi::c_int;

use super::bytes;
use crate::arithmetic::{LongDouble, Operator, kernel};
use crate::collectives::Group;
use crate::teams::TeamHandle;
use crate::world::active_set;
use crate::{Call, die, world};

unsafe fn on_team(call: Call, team: TeamHandle, work: &dyn Fn(&Group)) -> c_int {
    // SAFETY: the module's rule.
    let team = unsafe { world::team(call, team) };
    team.map(|team| work(&world::get(call).group(call, team))).map_or(-1, |()| 0)
}

export!(["barrier_all"] () { world::get(CALL).barrier(CALL) });
export!(["sync_all"] () { world::get(CALL).all(CALL).sync() });
export!(["team_sync"] (team: TeamHandle) -> c_int { on_team(CALL, team, &Group::sync) });
export!(["sync"] (start: c_int, log_stride: c_int, size: c_int, sync: usize) {
    active_set(CALL, (start, log_stride, size), sync).sync()
});
export!(["barrier"] (start: c_int, log_stride: c_int, size: c_int, sync: usize) {
    world::get(CALL).context.channel.quiet(CALL);
    active_set(CALL, (start, log_stride, size), sync).sync()
});

/// Exports a collective that takes `to`, `from` and these arguments, and whose body has a `$group`.
macro_rules! on_teams {
    ([$($part:expr),*] $group:ident ($to:ident, $from:ident $(, $argument:ident: $type:ty)*) $body:expr) => {
        export!([$($part),*] (team: TeamHandle, $to: *mut u8, $from: *const u8 $(, $argument: $type)*) -> c_int {
            on_team(CALL, team, &|$group| $body)
        });
    };
}

macro_rules! on_active_sets {
    ([$($part:expr),*] $group:ident ($to:ident, $from:ident $(, $argument:ident: $type:ty)*) $body:expr) => {
        export!([$($part),*] ($to: *mut u8, $from: *const u8 $(, $argument: $type)*, start: c_int, log_stride: c_int, size: c_int, sync: usize) {
            let $group = active_set(CALL, (start, log_stride, size), sync);
            $body
        });
    };
}

macro_rules! moving {
    ($on:ident, $prefix:expr, $suffix:expr, $width:expr, $root_copies:expr) => {
        $on!([$prefix, "broadcast", $suffix] group (to, from, count: usize, root: c_int)
            group.broadcast(to, from, bytes(count, $width), root, $root_copies));
        $on!([$prefix, "collect", $suffix] group (to, from, count: usize) group.collect(to, from, bytes(count, $width)));
        $on!([$prefix, "fcollect", $suffix] group (to, from, count: usize) group.collect_evenly(to, from, bytes(count, $width)));
        $on!([$prefix, "alltoall", $suffix] group (to, from, count: usize) group.all_to_all(to, from, bytes(count, $width)));
        $on!([$prefix, "alltoalls", $suffix] group (to, from, to_step: isize, from_step: isize, count: usize)
            group.all_to_all_strided((to, to_step), (from, from_step), count, $width));
    };
}

moving!(on_teams, "", "mem", 1, true);
moving!(on_active_sets, "", "32", 4, false);
moving!(on_active_sets, "", "64", 8, false);

macro_rules! reducing {
    ($name:expr, $type:ty: $($verb:literal $operator:ident),*) => {$(
        on_teams!([$name, "_", $verb, "_reduce"] group (to, from, count: usize)
            group.reduce(to, from, count, kernel::<$type>(Operator::$operator)));
    )*};
}

macro_rules! arithmetic {
    ($name:expr, $type:ty) => {
        reducing!($name, $type: "sum" Sum, "prod" Product);
        on_teams!([$name, "_sum_inscan"] group (to, from, count: usize) group.scan(to, from, count, kernel::<$type>(Operator::Sum), true));
        on_teams!([$name, "_sum_exscan"] group (to, from, count: usize) group.scan(to, from, count, kernel::<$type>(Operator::Sum), false));
    };
}

macro_rules! real {
    ($name:expr, $type:ty) => {
        moving!(on_teams, concat!($name, "_"), "", size_of::<$type>(), true);
        arithmetic!($name, $type);
        reducing!($name, $type: "max" Max, "min" Min);
    };
}

macro_rules! logic {
    ($name:expr, $type:ty) => {
        reducing!($name, $type: "and" And, "or" Or, "xor" Xor);
    };
}

for_types!(scalar real);
real!("longdouble", LongDouble);
for_types!(arithmetic: "complexf" [f32; 2], "complexd" [f64; 2]);
for_types!(bitwise logic);
for_types!(logic: "uchar" u8, "ushort" u16, "int8" i8, "int16" i16, "uint8" u8, "uint16" u16, "size" u64);

macro_rules! to_all {
    ($name:expr, $type:ty: $($verb:literal $operator:ident),*) => {$(
        export!([$name, "_", $verb, "_to_all"] (to: *mut u8, from: *const u8, count: c_int, start: c_int, log_stride: c_int, size: c_int, _work: usize, sync: usize) {
            let count = usize::try_from(count).unwrap_or_else(|_| die(CALL, "its count is negative"));
            active_set(CALL, (start, log_stride, size), sync).reduce(to, from, count, kernel::<$type>(Operator::$operator))
        });
    )*};
}

macro_rules! complex_to_all {
    ($name:expr, $type:ty) => { to_all!($name, $type: "sum" Sum, "prod" Product); };
}

macro_rules! real_to_all {
    ($name:expr, $type:ty) => { to_all!($name, $type: "sum" Sum, "prod" Product, "max" Max, "min" Min); };
}

macro_rules! integer_to_all {
    ($name:expr, $type:ty) => {
        real_to_all!($name, $type);
        to_all!($name, $type: "and" And, "or" Or, "xor" Xor);
    };
}

for_types!(complex_to_all: "complexf" [f32; 2], "complexd" [f64; 2]);
for_types!(real_to_all: "float" f32, "double" f64, "longdouble" LongDouble);
for_types!(integer_to_all: "short" i16, "int" i32, "long" i64, "longlong" i64);
