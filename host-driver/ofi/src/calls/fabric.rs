//! Fabrics, which only count what was opened from them.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule_ofi_abi::*;

use super::objects::Fabric;
use super::{
    closing, domain, events, given, given_mut, info, list, queue, synchronous, unsupported,
};
use crate::error::{Errno, require, status};

static BASE: fi_ops = closing(close);
static OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: domain::open,
    passive_ep: unsupported,
    eq_open: events::open,
    wait_open: unsupported,
    trywait,
    domain2: unsupported,
};

pub unsafe extern "C" fn open(wanted: *mut fi_fabric_attr, out: *mut Fid, context: Any) -> c_int {
    status(|| {
        // SAFETY: the contract.
        let (is_ours, out) = unsafe { (info::is_ours(given(wanted)?.name), given_mut(out)?) };
        require(is_ours, FI_ENODATA)?;
        crate::layer::attach(synchronous::begin, synchronous::end);
        let fid = fid { fclass: FI_CLASS_FABRIC, context, ops: &BASE };
        Fabric::publish(fid_fabric { fid, ops: &OPS, api_version: 0 }, Arc::default(), out);
        Ok(())
    })
}

unsafe extern "C" fn close(fabric: Fid) -> c_int {
    // SAFETY: the contract.
    unsafe { Fabric::close(fabric, |users| require(Arc::strong_count(users) == 1, FI_EBUSY)) }
}

unsafe extern "C" fn trywait(_: Fid, objects: *const Fid, count: c_int) -> c_int {
    // SAFETY: the contract, and the class tells each object's type.
    status(|| unsafe {
        list(objects, count as usize)?.iter().try_for_each(|&object| match given(object)?.fclass {
            FI_CLASS_CQ | FI_CLASS_CNTR => queue::Sink::body(object).prepare_sleep(),
            FI_CLASS_EQ => events::EventQueue::body(object).prepare_sleep(),
            _ => Err(Errno(FI_EINVAL)),
        })
    })
}
