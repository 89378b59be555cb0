//! The table of calls that `c/native.c` loads. A change to it needs a new symbol.
//!
//! That file is the only caller. It passes valid pointers, uses a window from one thread at a time,
//! and closes each window before it leaves the window's group. A panic ends the process.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};

use ferrule_abi::Opcode;
use ferrule_core::record::{Call, may_record};
use zerocopy::{FromZeros, IntoBytes};

use crate::nic::Nic;
use crate::nic::driver::{self, Name, Result};
use crate::notified::{Group, Notified, Place};

type AllGather = unsafe extern "C" fn(*mut c_void, *const u8, *mut u8, usize) -> c_int;
type Transfer = unsafe extern "C" fn(&mut Notified, *mut u8, usize, u32, u64, usize, u16) -> c_int;

#[repr(C)]
struct Calls {
    /// Why this thread's last failed call failed.
    error: extern "C" fn() -> *const c_char,
    /// Learns of the other ranks' NICs through an all-gather.
    join: unsafe extern "C" fn(u32, u32, AllGather, *mut c_void, &mut *mut Group) -> c_int,
    leave: extern "C" fn(Box<Group>),
    /// Makes a window, and gives its key.
    open:
        unsafe extern "C" fn(&Group, *mut u8, usize, usize, &mut *mut Notified, *mut u64) -> c_int,
    /// Waits until every put is complete at its target.
    flush: extern "C" fn(&mut Notified) -> c_int,
    close: extern "C" fn(Box<Notified>),
    put: Transfer,
    get: Transfer,
    /// [`Notified::take`], with -1 for none.
    take: unsafe extern "C" fn(&mut Notified, *const i32, usize, u64, c_int, *mut c_int) -> c_int,
}

#[unsafe(no_mangle)]
static FERRULE_NOTIFY_V1: Calls = Calls {
    error,
    join,
    leave,
    open,
    flush,
    close,
    put: transfer::<true>,
    get: transfer::<false>,
    take,
};

// Programs that were compiled with an earlier `c/native.c` have this order in them.
const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(Calls, join) == 8 && offset_of!(Calls, leave) == 16);
    assert!(offset_of!(Calls, open) == 24 && offset_of!(Calls, flush) == 32);
    assert!(offset_of!(Calls, close) == 40 && offset_of!(Calls, put) == 48);
    assert!(offset_of!(Calls, get) == 56 && offset_of!(Calls, take) == 64);
};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn status(result: Result) -> c_int {
    let Err(error) = result else { return 0 };
    LAST_ERROR.set(CString::new(error).unwrap_or_default());
    1
}

/// Tells the profiler of a call.
#[inline(always)]
fn enter(name: &str) -> Option<Call> {
    may_record().then(|| Call::enter(name))?
}

extern "C" fn error() -> *const c_char {
    LAST_ERROR.with_borrow(|text| text.as_ptr())
}

unsafe extern "C" fn join(
    _rank: u32,
    ranks: u32,
    all_gather: AllGather,
    context: *mut c_void,
    group: &mut *mut Group,
) -> c_int {
    let joined = Nic::open().and_then(|nic| {
        let (own, mut all) = (nic.lock().driver.name(), vec![Name::new_zeroed(); ranks as usize]);
        let (from, into) = (own.as_bytes().as_ptr(), all.as_mut_bytes().as_mut_ptr());
        // SAFETY: `all` has room for as many bytes from every rank.
        if unsafe { all_gather(context, from, into, size_of::<Name>()) } != 0 {
            return Err("another rank has failed; see its output".into());
        }
        let mut queue = nic.lock();
        if driver::is_on_card() {
            // It hears only peers that it has met.
            all.iter().try_for_each(|name| queue.driver.meet(name).map(drop))?;
        }
        Ok(Group { nic, peers: all.into_iter().map(|name| queue.peer(name)).collect() })
    });
    status(joined.map(|joined| *group = Box::into_raw(Box::new(joined))))
}

extern "C" fn leave(_group: Box<Group>) {}

unsafe extern "C" fn open(
    group: &Group,
    base: *mut u8,
    size: usize,
    ids: usize,
    window: &mut *mut Notified,
    key: *mut u64,
) -> c_int {
    // SAFETY: the program lends the memory until it frees the window, which closes this.
    let opened = unsafe { Notified::open(group, base.expose_provenance(), size, ids) };
    status(opened.map(|opened| {
        // SAFETY: the caller's pointer is valid.
        unsafe { key.write(opened.key()) };
        *window = Box::into_raw(Box::new(opened));
    }))
}

extern "C" fn flush(window: &mut Notified) -> c_int {
    let _call = enter("MPIX_Win_free_notify");
    status(window.flush())
}

extern "C" fn close(_window: Box<Notified>) {}

unsafe extern "C" fn transfer<const IS_PUT: bool>(
    window: &mut Notified,
    origin: *mut u8,
    bytes: usize,
    rank: u32,
    key: u64,
    offset: usize,
    id: u16,
) -> c_int {
    let opcode = if IS_PUT { Opcode::Put } else { Opcode::Get };
    let mut call = enter(if IS_PUT { "MPIX_Put_notify" } else { "MPIX_Get_notify" });
    if let Some(call) = &mut call {
        (call.size, call.address, call.peer) = (bytes as u64, origin.addr(), Some(rank));
    }
    // SAFETY: by MPI's rules, the origin buffer is the call's.
    status(unsafe { window.transfer(opcode, origin, bytes, Place { rank, key, offset, id }) })
}

unsafe extern "C" fn take(
    window: &mut Notified,
    ids: *const i32,
    length: usize,
    count: u64,
    patient: c_int,
    index: *mut c_int,
) -> c_int {
    // SAFETY: the caller has read that many ids, and there is at least one.
    let ids = unsafe { std::slice::from_raw_parts(ids, length) };
    let _call = enter(if patient != 0 { "MPIX_Notify_wait" } else { "MPIX_Notify_test" });
    let taken = window.take(ids, count, patient != 0);
    // SAFETY: the caller's pointer is valid.
    status(taken.map(|place| unsafe { index.write(place.map_or(-1, |place| place as c_int)) }))
}
