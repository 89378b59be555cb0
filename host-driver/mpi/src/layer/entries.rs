//! The calls that the layer takes, and on which MPIs.
//!
//! Each is exported twice. `MPI_X` hands the call to a tool that was loaded after the layer, if
//! there is one. `PMPI_X` is where every tool, and Open MPI's Fortran, ends up.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::open_mpi::Status;
use super::abi::{Abi, Buffer, Code, ERR_COUNT, Handle, SUCCESS};
use super::datatypes::Data;
use super::faults::accumulates::accumulate;
use super::faults::persistent_sends::{self, Send};
use super::faults::{graphs, matched_receives, swaps, synchronous_sends, windows};
use super::pmpi::{self, Result, symbol};
use super::rebind::Entry;
use super::rma::creation::{self, Flavor, Wish};
use super::rma::passed::{self, Count};
use super::rma::{self, Remote, Side};
use super::{PROVIDER, loaded, timed};
use crate::nic::add_in_lane;

fn kept(count: c_int, is_whole: bool) -> c_int {
    if is_whole { count } else { 0 }
}

/// Exports a call as `MPI_X`, which goes to a tool if there is one, and as `PMPI_X`. Both end at the
/// function whose address `below` gives.
macro_rules! exported {
    ($name:ident($($argument:ident: $type:ty),*)) => {
        type Function = unsafe extern "C" fn($($type),*) -> Code;

        static ABOVE: AtomicPtr<()> = AtomicPtr::new(find_above as *mut ());
        static BELOW: AtomicPtr<()> = AtomicPtr::new(find_below as *mut ());

        #[inline(always)]
        fn target(function: &AtomicPtr<()>) -> Function {
            // SAFETY: the standard gives the MPI's function and a tool's this type.
            unsafe { std::mem::transmute::<*mut (), Function>(function.load(Relaxed)) }
        }

        unsafe extern "C" fn find_above($($argument: $type),*) -> Code {
            let search = ferrule_core::record::Call::overhead();
            ABOVE.store(loaded::tool(&NAME[1..]).unwrap_or_else(below) as _, Relaxed);
            drop(search);
            // SAFETY: the call's contract.
            unsafe { target(&ABOVE)($($argument),*) }
        }

        unsafe extern "C" fn find_below($($argument: $type),*) -> Code {
            BELOW.store(below() as _, Relaxed);
            // SAFETY: the call's contract.
            unsafe { target(&BELOW)($($argument),*) }
        }

        #[unsafe(export_name = concat!("MPI_", stringify!($name)))]
        unsafe extern "C" fn above_tools($($argument: $type),*) -> Code {
            // SAFETY: the call's contract.
            unsafe { target(&ABOVE)($($argument),*) }
        }

        #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
        unsafe extern "C" fn below_tools($($argument: $type),*) -> Code {
            // SAFETY: the call's contract.
            unsafe { target(&BELOW)($($argument),*) }
        }
    };
}

/// Each line is a call, a short way that is tried `first`, what is done `on` a window that the layer
/// serves, and otherwise on which MPIs what is done in its place.
macro_rules! entries {
    ($(
        $name:ident($($argument:ident: $type:ty),*) $(or $narrow:ident)? $(first $short:block)?
        $(on $window:ident as $it:ident $served:block)? $(if $applies:path => $action:expr)?;
    )*) => {
        /// The MPI's own functions for the same calls.
        #[expect(non_snake_case, reason = "MPI's names")]
        #[expect(clippy::too_many_arguments, reason = "MPI's signatures")]
        pub mod forwarded {
            use super::*;

            pmpi::functions! { $($name($($argument: $type),*) $(or $narrow)?;)* }
        }

        $(#[expect(non_snake_case, reason = "MPI's names")]
        mod $name {
            use super::*;

            pub const NAME: &CStr = symbol(concat!("PMPI_", stringify!($name), "\0"));

            exported!($name($($argument: $type),*));

            pub fn below() -> usize {
                (if timed::is_on() { recorded as Function } else { serve }) as usize
            }

            unsafe extern "C" fn recorded($($argument: $type),*) -> Code {
                const SHAPE: timed::Shape = timed::Shape::of(concat!("MPI_", stringify!($name)), &[$(stringify!($argument)),*]);
                // SAFETY: the call's contract.
                unsafe { SHAPE.time(&[$(timed::word($argument)),*], &mut || serve($($argument),*)) }
            }

            /// Apart from the exported names, which the loader may bind to another library's.
            #[inline(never)]
            unsafe extern "C" fn serve($($argument: $type),*) -> Code {
                // SAFETY: the call's contract.
                unsafe {
                    $(if $short {
                        return SUCCESS;
                    })?
                    serve_fully($($argument),*)
                }
            }

            /// Apart, so that the short way saves no registers.
            #[inline(never)]
            unsafe extern "C" fn serve_fully($($argument: $type),*) -> Code {
                // SAFETY: the call's contract.
                unsafe {
                    $(if let Some($it) = rma::find($window) {
                        return $it.report($served);
                    })?
                    pass_on($($argument),*).err().unwrap_or(SUCCESS)
                }
            }

            #[inline(never)]
            #[allow(clippy::too_many_arguments, reason = "MPI's signatures")]
            unsafe fn pass_on($($argument: $type),*) -> Result {
                $(let _ = $window; passed::count(Count::Calls);)?
                // SAFETY: the call's contract, and each action runs only on its own MPIs.
                unsafe {
                    $(if PROVIDER.get().is_some() && $applies(Abi::get()) {
                        return $action;
                    })?
                    pmpi::$name($($argument),*)
                }
            }
        })*

        pub const ALL: &[Entry] =
            &[$(Entry { name: $name::NAME, address: $name::below }),*];
    };
}

entries! {
    Mprobe(source: c_int, tag: c_int, comm: Handle, message: *mut Handle, status: *mut Status)
        if Abi::is_open_mpi => matched_receives::probe((source, tag, comm), None, message, status);
    Improbe(source: c_int, tag: c_int, comm: Handle, found: *mut c_int, message: *mut Handle, status: *mut Status)
        if Abi::is_open_mpi => matched_receives::probe((source, tag, comm), Some(found), message, status);
    Mrecv(into: Buffer, count: c_int, datatype: Handle, message: *mut Handle, status: *mut Status)
        if Abi::is_open_mpi => matched_receives::receive(into, count, datatype, message, status);
    Imrecv(into: Buffer, count: c_int, datatype: Handle, message: *mut Handle, request: *mut Handle)
        if Abi::is_open_mpi => matched_receives::start(into, count, datatype, message, request);

    Ssend(from: Buffer, count: c_int, datatype: Handle, target: c_int, tag: c_int, comm: Handle)
        if Abi::is_known => synchronous_sends::complete(|request| pmpi::Issend(from, count, datatype, target, tag, comm, request));
    Ssend_c(from: Buffer, count: i64, datatype: Handle, target: c_int, tag: c_int, comm: Handle) or Ssend
        if Abi::is_known => synchronous_sends::complete(|request| pmpi::Issend_c(from, count, datatype, target, tag, comm, request));
    Issend(from: Buffer, count: c_int, datatype: Handle, target: c_int, tag: c_int, comm: Handle, request: *mut Handle)
        if Abi::is_known => synchronous_sends::start(|| pmpi::Issend(from, count, datatype, target, tag, comm, request));
    Issend_c(from: Buffer, count: i64, datatype: Handle, target: c_int, tag: c_int, comm: Handle, request: *mut Handle) or Issend
        if Abi::is_known => synchronous_sends::start(|| pmpi::Issend_c(from, count, datatype, target, tag, comm, request));

    Ssend_init(from: Buffer, count: c_int, datatype: Handle, target: c_int, tag: c_int, comm: Handle, request: *mut Handle)
        if Abi::is_known
        => pmpi::Ssend_init(from, count, datatype, target, tag, comm, request).map(|()| persistent_sends::note_synchronous(request));
    Ssend_init_c(from: Buffer, count: i64, datatype: Handle, target: c_int, tag: c_int, comm: Handle, request: *mut Handle) or Ssend_init
        if Abi::is_known
        => pmpi::Ssend_init_c(from, count, datatype, target, tag, comm, request).map(|()| persistent_sends::note_synchronous(request));
    Bsend_init(from: Buffer, count: c_int, datatype: Handle, target: c_int, tag: c_int, comm: Handle, request: *mut Handle)
        if Abi::is_open_mpi => Send { from, count, datatype, target, tag, comm }.buffered(request);
    Start(request: *mut Handle) if persistent_sends::has_special => persistent_sends::start(request);
    Startall(count: c_int, requests: *mut Handle)
        if persistent_sends::has_special => persistent_sends::start_all(count, requests);
    Request_free(request: *mut Handle) if persistent_sends::has_special => persistent_sends::free(request);

    Dist_graph_create(comm: Handle, count: c_int, sources: *const c_int, degrees: *const c_int, ends: *const c_int, weights: *const c_int, info: Handle, reorder: c_int, graph: *mut Handle)
        if Abi::is_known
        => graphs::Edges { count, sources, degrees, ends, weights }.create(comm, info, reorder, graph);

    Win_create(base: Buffer, size: isize, unit: c_int, info: Handle, comm: Handle, shell: *mut Handle)
        if Abi::is_known => Wish { flavor: Flavor::Created, base, size, unit: unit as isize, info, comm, shell }
            .grant(|| windows::create(comm, false, shell, || pmpi::Win_create(base, size, unit, info, comm, shell)));
    Win_create_c(base: Buffer, size: isize, unit: isize, info: Handle, comm: Handle, shell: *mut Handle) or Win_create
        if Abi::is_known => Wish { flavor: Flavor::Created, base, size, unit, info, comm, shell }
            .grant(|| windows::create(comm, false, shell, || pmpi::Win_create_c(base, size, unit, info, comm, shell)));
    Win_allocate(size: isize, unit: c_int, info: Handle, comm: Handle, base: Buffer, shell: *mut Handle)
        if Abi::is_known => Wish { flavor: Flavor::Allocated, base, size, unit: unit as isize, info, comm, shell }
            .grant(|| windows::create(comm, false, shell, || pmpi::Win_allocate(size, unit, info, comm, base, shell)));
    Win_allocate_c(size: isize, unit: isize, info: Handle, comm: Handle, base: Buffer, shell: *mut Handle) or Win_allocate
        if Abi::is_known => Wish { flavor: Flavor::Allocated, base, size, unit, info, comm, shell }
            .grant(|| windows::create(comm, false, shell, || pmpi::Win_allocate_c(size, unit, info, comm, base, shell)));
    Win_create_dynamic(info: Handle, comm: Handle, shell: *mut Handle)
        if Abi::is_known => Wish { flavor: Flavor::Dynamic, base: null_mut(), size: 0, unit: 1, info, comm, shell }
            .grant(|| windows::create(comm, true, shell, || pmpi::Win_create_dynamic(info, comm, shell)));
    Win_allocate_shared(size: isize, unit: c_int, info: Handle, comm: Handle, base: Buffer, window: *mut Handle)
        if Abi::is_known
        => pmpi::Win_allocate_shared(size, unit, info, comm, base, window).map(|()| passed::count(Count::Windows));
    Win_allocate_shared_c(size: isize, unit: isize, info: Handle, comm: Handle, base: Buffer, window: *mut Handle) or Win_allocate_shared
        if Abi::is_known
        => pmpi::Win_allocate_shared_c(size, unit, info, comm, base, window).map(|()| passed::count(Count::Windows));
    Win_free(window: *mut Handle)
        if Abi::is_known => creation::free(window).unwrap_or_else(|| pmpi::Win_free(window));
    Win_attach(window: Handle, base: Buffer, size: isize) on window as it { it.attach(base.expose_provenance(), size) };
    Win_detach(window: Handle, base: Buffer) on window as it { it.detach(base.addr()) };

    Win_get_attr(window: Handle, key: c_int, value: *mut usize, found: *mut c_int)
        if Abi::is_known => pmpi::Win_get_attr(window, key, value, found)
            .map(|()| rma::find(window).into_iter().for_each(|it| it.correct_attribute(key, value)));
    Win_get_info(window: Handle, info: *mut Handle)
        if Abi::is_known
        => pmpi::Win_get_info(window, info).and_then(|()| rma::find(window).map_or(Ok(()), |it| it.add_info(info)));
    Win_get_group(window: Handle, group: *mut Handle) on window as it { it.get_group(group) };
    Win_shared_query(window: Handle, rank: c_int, size: *mut isize, unit: *mut c_int, base: *mut Buffer)
        on window as it { it.query_shared(rank, size, unit, base) };
    Win_shared_query_c(window: Handle, rank: c_int, size: *mut isize, unit: *mut i64, base: *mut Buffer)
        on window as it { it.query_shared(rank, size, unit, base) }
        if Abi::is_open_mpi => {
            let mut narrow = 0;
            pmpi::Win_shared_query(window, rank, size, &mut narrow, base).map(|()| *unit = narrow.into())
        };

    Win_fence(assertion: c_int, window: Handle) on window as it { it.fence(assertion) };
    Win_post(group: Handle, assertion: c_int, window: Handle) on window as it { it.post(group, assertion) };
    Win_start(group: Handle, assertion: c_int, window: Handle) on window as it { it.start(group, assertion) };
    Win_complete(window: Handle) on window as it { it.complete() };
    Win_wait(window: Handle) on window as it { it.end_exposure(true).map(drop) };
    Win_test(window: Handle, flag: *mut c_int) on window as it { it.test(flag.as_mut()) };
    Win_lock(kind: c_int, rank: c_int, assertion: c_int, window: Handle) on window as it { it.lock(kind, rank, assertion) };
    Win_unlock(rank: c_int, window: Handle) on window as it { it.unlock(rank) };
    Win_lock_all(assertion: c_int, window: Handle) on window as it { it.lock_all(assertion) };
    Win_unlock_all(window: Handle) on window as it { it.unlock_all() };
    Win_flush(rank: c_int, window: Handle) on window as it { it.flush(rank, false) };
    Win_flush_local(rank: c_int, window: Handle) on window as it { it.flush(rank, true) };
    Win_flush_all(window: Handle) on window as it { it.flush_all(false) };
    Win_flush_local_all(window: Handle) on window as it { it.flush_all(true) };
    Win_sync(window: Handle) on window as it { it.sync() };

    Put(from: Buffer, count: c_int, datatype: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, window: Handle)
        on window as it { it.put(Side(from, count.into(), datatype), Remote(target, place, target_count.into(), target_type)) };
    Rput(from: Buffer, count: c_int, datatype: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, window: Handle, request: *mut Handle)
        on window as it { it.with_request(target, request, || it.put(Side(from, count.into(), datatype), Remote(target, place, target_count.into(), target_type))) };
    Get(into: Buffer, count: c_int, datatype: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, window: Handle)
        on window as it { it.get(Side(into, count.into(), datatype), Remote(target, place, target_count.into(), target_type)) };
    Rget(into: Buffer, count: c_int, datatype: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, window: Handle, request: *mut Handle)
        on window as it { it.with_request(target, request, || it.get(Side(into, count.into(), datatype), Remote(target, place, target_count.into(), target_type))) };
    Compare_and_swap(new: Buffer, expected: Buffer, old: Buffer, datatype: Handle, target: c_int, place: isize, window: Handle)
        on window as it { it.swap(new, expected, old, Remote(target, place, 1, datatype)) }
        if windows::has_old_rdma => swaps::swap(new, expected, old, datatype, target, place, window);
    Fetch_and_op(operand: Buffer, old: Buffer, datatype: Handle, target: c_int, place: isize, op: Handle, window: Handle)
        on window as it { it.update(Side(operand, 1, datatype), Some(Side(old, 1, datatype)), Remote(target, place, 1, datatype), op) }
        if Abi::is_open_mpi_4 => accumulate(
            Data(operand, 1, datatype), Some(Data(old, 1, datatype)), (target, place, 1, datatype), op, window,
            |is_whole| if is_whole { pmpi::Fetch_and_op(operand, old, datatype, target, place, op, window) } else { Ok(()) },
        );
    Accumulate(from: Buffer, count: c_int, datatype: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, op: Handle, window: Handle)
        first { count == 1 && target_count == 1 && add_in_lane([window.0, op.0, datatype.0, target_type.0], target, place, from.cast()) }
        on window as it { it.update(Side(from, count.into(), datatype), None, Remote(target, place, target_count.into(), target_type), op) }
        if Abi::is_open_mpi_4 => accumulate(
            Data(from, count, datatype), None, (target, place, target_count, target_type), op, window,
            |is_whole| pmpi::Accumulate(
                from, kept(count, is_whole), datatype,
                target, place, kept(target_count, is_whole), target_type, op, window,
            ),
        );
    Raccumulate(from: Buffer, count: c_int, datatype: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, op: Handle, window: Handle, request: *mut Handle)
        on window as it { it.with_request(target, request, || it.update(Side(from, count.into(), datatype), None, Remote(target, place, target_count.into(), target_type), op)) }
        if Abi::is_open_mpi_4 => accumulate(
            Data(from, count, datatype), None, (target, place, target_count, target_type), op, window,
            |is_whole| pmpi::Raccumulate(
                from, kept(count, is_whole), datatype,
                target, place, kept(target_count, is_whole), target_type, op, window, request,
            ),
        );
    Get_accumulate(from: Buffer, count: c_int, datatype: Handle, into: Buffer, room: c_int, into_type: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, op: Handle, window: Handle)
        on window as it { it.update(Side(from, count.into(), datatype), Some(Side(into, room.into(), into_type)), Remote(target, place, target_count.into(), target_type), op) }
        if Abi::is_open_mpi_4 => accumulate(
            Data(from, count, datatype), Some(Data(into, room, into_type)), (target, place, target_count, target_type), op, window,
            |is_whole| pmpi::Get_accumulate(
                from, kept(count, is_whole), datatype, into, kept(room, is_whole), into_type,
                target, place, kept(target_count, is_whole), target_type, op, window,
            ),
        );
    Rget_accumulate(from: Buffer, count: c_int, datatype: Handle, into: Buffer, room: c_int, into_type: Handle, target: c_int, place: isize, target_count: c_int, target_type: Handle, op: Handle, window: Handle, request: *mut Handle)
        on window as it { it.with_request(target, request, || it.update(Side(from, count.into(), datatype), Some(Side(into, room.into(), into_type)), Remote(target, place, target_count.into(), target_type), op)) }
        if Abi::is_open_mpi_4 => accumulate(
            Data(from, count, datatype), Some(Data(into, room, into_type)), (target, place, target_count, target_type), op, window,
            |is_whole| pmpi::Rget_accumulate(
                from, kept(count, is_whole), datatype, into, kept(room, is_whole), into_type,
                target, place, kept(target_count, is_whole), target_type, op, window, request,
            ),
        );

    Put_c(from: Buffer, count: i64, datatype: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, window: Handle) or Put
        on window as it { it.put(Side(from, count, datatype), Remote(target, place, target_count, target_type)) };
    Rput_c(from: Buffer, count: i64, datatype: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, window: Handle, request: *mut Handle) or Rput
        on window as it { it.with_request(target, request, || it.put(Side(from, count, datatype), Remote(target, place, target_count, target_type))) };
    Get_c(into: Buffer, count: i64, datatype: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, window: Handle) or Get
        on window as it { it.get(Side(into, count, datatype), Remote(target, place, target_count, target_type)) };
    Rget_c(into: Buffer, count: i64, datatype: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, window: Handle, request: *mut Handle) or Rget
        on window as it { it.with_request(target, request, || it.get(Side(into, count, datatype), Remote(target, place, target_count, target_type))) };
    Accumulate_c(from: Buffer, count: i64, datatype: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, op: Handle, window: Handle) or Accumulate
        first { count == 1 && target_count == 1 && add_in_lane([window.0, op.0, datatype.0, target_type.0], target, place, from.cast()) }
        on window as it { it.update(Side(from, count, datatype), None, Remote(target, place, target_count, target_type), op) };
    Raccumulate_c(from: Buffer, count: i64, datatype: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, op: Handle, window: Handle, request: *mut Handle) or Raccumulate
        on window as it { it.with_request(target, request, || it.update(Side(from, count, datatype), None, Remote(target, place, target_count, target_type), op)) };
    Get_accumulate_c(from: Buffer, count: i64, datatype: Handle, into: Buffer, room: i64, into_type: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, op: Handle, window: Handle) or Get_accumulate
        on window as it { it.update(Side(from, count, datatype), Some(Side(into, room, into_type)), Remote(target, place, target_count, target_type), op) };
    Rget_accumulate_c(from: Buffer, count: i64, datatype: Handle, into: Buffer, room: i64, into_type: Handle, target: c_int, place: isize, target_count: i64, target_type: Handle, op: Handle, window: Handle, request: *mut Handle) or Rget_accumulate
        on window as it { it.with_request(target, request, || it.update(Side(from, count, datatype), Some(Side(into, room, into_type)), Remote(target, place, target_count, target_type), op)) };
}
