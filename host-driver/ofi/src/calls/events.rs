//! Event queues. The provider has no events of its own, so one holds what the program writes.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::Arc;

use ferrule_ofi_abi::*;

use super::objects::Fabric;
use super::{Object, closing, describe_bell, given, given_mut, hand_out, list, strerror};
use crate::error::{Errno, Result, counted, require, status};
use crate::lock::Lock;
use crate::wait::Bell;

pub type EventQueue = Object<fid_eq, Events>;

pub struct Events {
    waiting: Lock<Waiting>,
    bell: Option<Bell>,
    _fabric: Arc<()>,
}

#[derive(Default)]
struct Waiting(VecDeque<(u32, Vec<u8>)>);

static BASE: fi_ops = fi_ops { control, ..closing(close) };
static OPS: fi_ops_eq =
    fi_ops_eq { size: size_of::<fi_ops_eq>(), read, readerr, write, sread, strerror };

impl Events {
    pub fn prepare_sleep(&self) -> Result {
        require(self.bell.is_some(), FI_EINVAL)?;
        require(self.waiting.with(|Waiting(waiting)| waiting.is_empty()), FI_EAGAIN)
    }
}

pub unsafe extern "C" fn open(
    fabric: Fid,
    wanted: *mut fi_eq_attr,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract, and the lock is a shared one.
    status(|| unsafe {
        let (wanted, out) = (given(wanted)?, given_mut(out)?);
        require(wanted.flags & !(FI_WRITE | FI_AFFINITY) == 0, FI_EBADFLAGS)?;
        let events = Events {
            waiting: Lock::new(Waiting::default(), true),
            bell: Bell::for_kind(wanted.wait_obj)?,
            _fabric: Arc::clone(Fabric::body(fabric)),
        };
        let fid = fid { fclass: FI_CLASS_EQ, context, ops: &BASE };
        EventQueue::publish(fid_eq { fid, ops: &OPS }, events, out);
        Ok(())
    })
}

unsafe extern "C" fn close(queue: Fid) -> c_int {
    // SAFETY: the contract.
    unsafe { EventQueue::close(queue, |_| Ok(())) }
}

unsafe extern "C" fn control(queue: Fid, command: c_int, answer: Any) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe { describe_bell(EventQueue::body(queue).bell.as_ref(), command, answer) })
}

unsafe extern "C" fn write(queue: Fid, event: u32, from: Any, length: usize, _: u64) -> isize {
    counted(|| {
        // SAFETY: the contract.
        let (events, bytes) = unsafe { (EventQueue::body(queue), list(from.cast(), length)?) };
        events.waiting.with(|Waiting(waiting)| {
            waiting.push_back((event, bytes.to_vec()));
            events.bell.iter().for_each(Bell::ring);
        });
        Ok(length)
    })
}

unsafe extern "C" fn read(
    queue: Fid,
    kind: *mut u32,
    to: Any,
    mut room: usize,
    flags: u64,
) -> isize {
    counted(|| {
        // SAFETY: the contract.
        let (events, kind) = unsafe { (EventQueue::body(queue), given_mut(kind)?) };
        events.waiting.with(|Waiting(waiting)| {
            let (event, bytes) = waiting.front().ok_or(Errno(FI_EAGAIN))?;
            *kind = *event;
            // SAFETY: the contract.
            require(unsafe { hand_out(bytes, to, &mut room) }, FI_ETOOSMALL)?;
            waiting.pop_front_if(|_| flags & FI_PEEK == 0);
            events.bell.iter().filter(|_| waiting.is_empty()).for_each(Bell::silence);
            Ok(room)
        })
    })
}

extern "C" fn readerr(_: Fid, _: Any, _: u64) -> isize {
    -FI_EAGAIN as isize
}

unsafe extern "C" fn sread(
    queue: Fid,
    kind: *mut u32,
    to: Any,
    room: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    // SAFETY: the contract.
    counted(|| unsafe {
        let bell = EventQueue::body(queue).bell.as_ref().ok_or(Errno(FI_EINVAL))?;
        let found = bell.wait(timeout, |_| match read(queue, kind, to, room, flags) {
            length @ 0.. => Ok((Some(length as usize), false)),
            error if -error as c_int == FI_EAGAIN => Ok((None, false)),
            error => Err(Errno(-error as c_int)),
        })?;
        found.ok_or(Errno(FI_EAGAIN))
    })
}
