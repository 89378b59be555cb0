//! The functions that libfabric calls, and the objects that it sees.
//!
//! Each function trusts its arguments as far as libfabric's manual binds the program: an object is
//! open and of the function's class, and any other pointer is valid for its stated use. The
//! `SAFETY` comments call that *the contract*. Null, and values that make no sense, get an error.

mod atomics;
mod counter;
mod domain;
mod endpoint;
mod events;
mod fabric;
mod info;
mod inherited;
mod objects;
mod provider;
mod queue;
mod synchronous;
mod transfers;
mod vector;

use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;

use ferrule::process::InChild;
use ferrule_ofi_abi::*;

use crate::domain::Domain;
use crate::error::{Errno, Result, require};
use crate::lock::Lock;
use crate::wait::Bell;

/// What C holds: libfabric's header for the class, and then ours.
#[repr(C)]
struct Object<Header, Body> {
    header: Header,
    body: Body,
    refused: Option<InChild>,
}

/// The body of a domain's object.
#[derive(Clone)]
struct Member {
    domain: Arc<Lock<Domain>>,
    place: usize,
}

impl<Header, Body> Object<Header, Body> {
    /// Gives C a new object.
    fn publish(header: Header, body: Body, out: &mut Fid) {
        let object = Box::into_raw(Box::new(Self { header, body, refused: None }));
        // SAFETY: it starts with its header, and holds the result.
        unsafe { (*object).refused = Some(inherited::refuse_to_children::<Header>(object.cast())) };
        *out = object.cast();
    }

    /// # Safety
    /// `object` is an open one of this type.
    #[inline(always)]
    unsafe fn body<'a>(object: Fid) -> &'a Body {
        // SAFETY: the caller's promise.
        unsafe { &(*object.cast::<Self>()).body }
    }

    /// Frees `object`, if `release` lets it go.
    ///
    /// # Safety
    /// As for `body`, and nothing else is using it.
    unsafe fn close(object: Fid, release: impl FnOnce(&Body) -> Result) -> c_int {
        // SAFETY: the caller's promise, and `publish` made the box.
        crate::error::status(|| unsafe {
            release(Self::body(object)).map(|()| drop(Box::from_raw(object.cast::<Self>())))
        })
    }
}

/// # Safety
/// `pointer` is null, or valid for `'a`.
#[inline(always)]
unsafe fn given<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(Errno(FI_EINVAL))
}

/// # Safety
/// As for `given`.
#[inline(always)]
unsafe fn given_mut<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or(Errno(FI_EINVAL))
}

/// # Safety
/// `start` is null, or has `count` elements for `'a`.
#[inline(always)]
unsafe fn list<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    require(count == 0 || !start.is_null(), FI_EINVAL)?;
    require(count <= isize::MAX as usize / size_of::<T>(), FI_EINVAL)?;
    // SAFETY: the caller's promise.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } })
}

/// Copies as much of `bytes` as the `room` at `to` holds, and sets `room` to their length. Returns
/// whether that was all.
///
/// # Safety
/// `to` is null, or has that room.
unsafe fn hand_out(bytes: &[u8], to: Any, room: &mut usize) -> bool {
    let length = if to.is_null() { 0 } else { bytes.len().min(*room) };
    // SAFETY: the caller's promise.
    unsafe { to.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), length) };
    *room = bytes.len();
    length == bytes.len()
}

/// The same for a string, which is ended even if it is cut.
///
/// # Safety
/// As for `hand_out`.
unsafe fn hand_out_text(text: &CStr, to: *mut c_char, room: &mut usize) {
    let last = room.checked_sub(1).filter(|_| !to.is_null());
    // SAFETY: the caller's promise.
    unsafe {
        if let (false, Some(last)) = (hand_out(text.to_bytes_with_nul(), to.cast(), room), last) {
            to.add(last).write(0);
        }
    }
}

unsafe extern "C" fn strerror(
    _: Fid,
    code: c_int,
    _: Any,
    to: *mut c_char,
    mut room: usize,
) -> *const c_char {
    let text = crate::error::describe(code);
    // SAFETY: the contract.
    unsafe { hand_out_text(text, to, &mut room) };
    text.as_ptr()
}

/// Answers the questions about an object's wait object.
///
/// # Safety
/// `answer` is null, or has room for an `int`.
unsafe fn describe_bell(bell: Option<&Bell>, command: c_int, answer: Any) -> Result {
    let value = match command {
        FI_GETWAIT => bell.ok_or(Errno(FI_ENODATA))?.fd(),
        FI_GETWAITOBJ => bell.map_or(FI_WAIT_NONE, |_| FI_WAIT_FD),
        _ => return Err(Errno(FI_ENOSYS)),
    };
    // SAFETY: the caller's promise.
    *unsafe { given_mut(answer.cast()) }? = value;
    Ok(())
}

extern "C" fn unsupported() -> isize {
    -FI_ENOSYS as isize
}

/// The functions that every object has, with only `close` supported.
const fn closing(close: unsafe extern "C" fn(Fid) -> c_int) -> fi_ops {
    extern "C" fn bind(_: Fid, _: Fid, _: u64) -> c_int {
        -FI_ENOSYS
    }
    extern "C" fn control(_: Fid, _: c_int, _: Any) -> c_int {
        -FI_ENOSYS
    }
    fi_ops {
        size: size_of::<fi_ops>(),
        close,
        bind,
        control,
        ops_open: unsupported,
        tostr: unsupported,
        ops_set: unsupported,
    }
}
