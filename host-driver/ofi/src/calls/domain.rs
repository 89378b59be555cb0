//! Domains, and their memory regions.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule_ofi_abi::*;

use super::objects::{Fabric, OpenDomain};
use super::{Member, Object, atomics, closing, counter, endpoint, given, given_mut, info, list};
use super::{queue, unsupported, vector};
use crate::domain::Domain;
use crate::error::{Errno, require, status};
use crate::limits;
use crate::lock::Lock;

type Region = Object<fid_mr, Member>;

static BASE: fi_ops = fi_ops { bind, ..closing(close) };
static OPS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: vector::open,
    cq_open: queue::open,
    endpoint: endpoint::open,
    scalable_ep: unsupported,
    cntr_open: counter::open,
    poll_open: unsupported,
    stx_ctx: unsupported,
    srx_ctx: unsupported,
    query_atomic: atomics::query,
    query_collective: unsupported,
    endpoint2: unsupported,
};
static REGISTRATION: fi_ops_mr = fi_ops_mr { size: size_of::<fi_ops_mr>(), reg, regv, regattr };
static REGION_BASE: fi_ops =
    fi_ops { bind: bind_region, control: control_region, ..closing(close_region) };

pub unsafe extern "C" fn open(
    fabric: Fid,
    wanted: *mut fi_info,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract, by which a program that takes `FI_THREAD_DOMAIN` serialises its calls.
    status(|| unsafe {
        let (wanted, out) = (info::attributes(given(wanted)?), given_mut(out)?);
        let (chooses_keys, wanted) = (wanted.chooses_keys(), wanted.domain);
        require(info::is_ours(wanted.name), FI_EINVAL)?;
        let domain = Domain { chooses_keys, ..Domain::default() };
        let domain = Lock::new(domain, wanted.threading != FI_THREAD_DOMAIN);
        let fid = fid { fclass: FI_CLASS_DOMAIN, context, ops: &BASE };
        let body = (Arc::new(domain), Arc::clone(Fabric::body(fabric)));
        OpenDomain::publish(fid_domain { fid, ops: &OPS, mr: &REGISTRATION }, body, out);
        Ok(())
    })
}

unsafe extern "C" fn close(domain: Fid) -> c_int {
    // SAFETY: the contract.
    unsafe { OpenDomain::close(domain, |(it, _)| require(Arc::strong_count(it) == 1, FI_EBUSY)) }
}

/// An event queue may be bound, and never gets an event.
unsafe extern "C" fn bind(_: Fid, other: Fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: the contract.
        require(unsafe { given(other) }?.fclass == FI_CLASS_EQ, FI_EINVAL)?;
        require(flags == 0, FI_EBADFLAGS)
    })
}

unsafe extern "C" fn reg(
    domain: Fid,
    start: Any,
    length: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe {
        let (out, mut key) = (given_mut(out)?, 0);
        // Any region can have a counter.
        require(flags & !FI_RMA_EVENT == 0, FI_EBADFLAGS)?;
        let rights = limits::MESSAGE_DIRECTIONS | limits::ACCESS_DIRECTIONS;
        require(offset == 0 && access & !(rights | limits::KINDS) == 0, FI_EINVAL)?;
        let member = Member::new(domain, |domain| {
            let place;
            (place, key) =
                domain.register(start.expose_provenance(), length, access, requested_key)?;
            Ok(place)
        })?;
        let fid = fid { fclass: FI_CLASS_MR, context, ops: &REGION_BASE };
        Region::publish(fid_mr { fid, mem_desc: std::ptr::null_mut(), key }, member, out);
        Ok(())
    })
}

unsafe extern "C" fn regv(
    domain: Fid,
    pieces: Iov,
    count: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract.
    unsafe {
        let Ok(&[iovec { iov_base, iov_len }]) = list(pieces, count) else { return -FI_EINVAL };
        reg(domain, iov_base, iov_len, access, offset, key, flags, out, context)
    }
}

unsafe extern "C" fn regattr(
    domain: Fid,
    it: *const fi_mr_attr,
    flags: u64,
    out: *mut Fid,
) -> c_int {
    // SAFETY: the contract. Older programs have a shorter structure, so it is read field by field.
    unsafe {
        if it.is_null() || (*it).auth_key_size != 0 {
            return -FI_EINVAL;
        }
        let (pieces, count, context) = ((*it).mr_iov, (*it).iov_count, (*it).context);
        regv(
            domain,
            pieces,
            count,
            (*it).access,
            (*it).offset,
            (*it).requested_key,
            flags,
            out,
            context,
        )
    }
}

unsafe extern "C" fn bind_region(region: Fid, other: Fid, flags: u64) -> c_int {
    // SAFETY: the contract, and the class tells the other's type.
    status(|| unsafe {
        let own = Region::body(region);
        match given(other)?.fclass {
            FI_CLASS_CNTR => require(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?,
            // Every endpoint of the domain has it.
            FI_CLASS_EP => return Ok(()),
            _ => return Err(Errno(FI_EINVAL)),
        }
        let counter = &queue::Sink::body(other).member;
        require(Arc::ptr_eq(&own.domain, &counter.domain), FI_EDOMAIN)?;
        own.domain.with(|domain| domain.bind_window(own.place, counter.place))
    })
}

/// A region is enabled from the start.
extern "C" fn control_region(_: Fid, command: c_int, _: Any) -> c_int {
    status(|| if command == FI_ENABLE { Ok(()) } else { Err(Errno(FI_ENOSYS)) })
}

unsafe extern "C" fn close_region(region: Fid) -> c_int {
    let release = |region: &Member| {
        region.domain.with(|domain| domain.deregister(region.place));
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { Region::close(region, release) }
}
