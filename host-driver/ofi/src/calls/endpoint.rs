//! Endpoints: all but their transfers.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule_ofi_abi::*;
use zerocopy::IntoBytes;

use super::objects::{OpenEndpoint, with_endpoint};
use super::queue::Sink;
use super::vector::Vector;
use super::{Member, atomics, closing, given, given_mut, hand_out, info, transfers, unsupported};
use crate::endpoint::{Endpoint, Settings};
use crate::error::{Errno, Result, require, status};
use crate::limits;
use crate::resources::Resources;

static BASE: fi_ops = fi_ops { bind, control, ..closing(close) };
static OPS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel,
    getopt,
    setopt,
    tx_ctx: unsupported,
    rx_ctx: unsupported,
    rx_size_left: unsupported,
    tx_size_left: unsupported,
};
static NAMING: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: unsupported,
    getname,
    getpeer: unsupported,
    connect: unsupported,
    listen: unsupported,
    accept: unsupported,
    reject: unsupported,
    shutdown: unsupported,
    join: unsupported,
};
static COLLECTIVES: Refusals =
    Refusals { size: size_of::<Refusals>(), functions: [unsupported; _] };

pub unsafe extern "C" fn open(
    domain: Fid,
    wanted: *mut fi_info,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe {
        let (wanted, out) = (given(wanted)?, given_mut(out)?);
        let offer = info::attributes(wanted).offer().ok_or(Errno(FI_EINVAL))?;
        let settings = Settings {
            caps: offer.caps,
            service: info::source(wanted).or(Err(Errno(FI_EINVAL)))?,
            depth: offer.transmit.size,
            receives: offer.receive.size,
            transmit_flags: offer.transmit.op_flags,
            receive_flags: offer.receive.op_flags,
        };
        let member = Member::new(domain, |domain| {
            // Its peers would present keys that the domain has ignored.
            require(domain.chooses_keys || !offer.chooses_keys(), FI_EINVAL)?;
            domain.open_endpoint(settings)
        })?;
        let header = fid_ep {
            fid: fid { fclass: FI_CLASS_EP, context, ops: &BASE },
            ops: &OPS,
            cm: &NAMING,
            msg: &transfers::MESSAGES,
            rma: &transfers::RMA,
            tagged: &transfers::TAGGED,
            atomic: &atomics::OPS,
            collective: &COLLECTIVES,
        };
        OpenEndpoint::publish(header, member, out);
        Ok(())
    })
}

unsafe extern "C" fn close(endpoint: Fid) -> c_int {
    let release = |endpoint: &Member| {
        endpoint.domain.with(|domain| domain.close_endpoint(endpoint.place));
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { OpenEndpoint::close(endpoint, release) }
}

unsafe extern "C" fn bind(endpoint: Fid, other: Fid, flags: u64) -> c_int {
    // SAFETY: the contract, and the class tells the other's type.
    status(|| unsafe {
        let (own, class) = (OpenEndpoint::body(endpoint), given(other)?.fclass);
        let other = match class {
            FI_CLASS_AV => Vector::body(other),
            FI_CLASS_CQ | FI_CLASS_CNTR => &Sink::body(other).member,
            // It never gets an event.
            FI_CLASS_EQ => return Ok(()),
            _ => return Err(Errno(FI_EINVAL)),
        };
        require(Arc::ptr_eq(&own.domain, &other.domain), FI_EDOMAIN)?;
        own.domain.with(|domain| {
            domain.count_arrivals();
            let endpoint = &mut domain.endpoints[own.place];
            match class {
                FI_CLASS_AV => return endpoint.bind_vector(other.place),
                FI_CLASS_CQ => endpoint.bind_queue(other.place, flags)?,
                _ => endpoint.bind_counter(other.place, flags)?,
            }
            domain.connect(own.place, other.place)
        })
    })
}

unsafe extern "C" fn control(endpoint: Fid, command: c_int, argument: Any) -> c_int {
    // SAFETY: the contract.
    unsafe {
        with_endpoint(endpoint, |endpoint, resources| match command {
            FI_ENABLE => endpoint.enable(resources),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                exchange_defaults(endpoint, given_mut(argument.cast())?, command == FI_SETOPSFLAG)
            }
            _ => Err(Errno(FI_ENOSYS)),
        }) as c_int
    }
}

/// `flags` name the direction, and bring its new defaults or take its present ones.
fn exchange_defaults(endpoint: &mut Endpoint, flags: &mut u64, sets: bool) -> Result {
    let direction = *flags & limits::MESSAGE_DIRECTIONS;
    let (half, allowed) = match direction {
        FI_SEND => (&mut endpoint.transmit, limits::TRANSMIT_FLAGS),
        FI_RECV => (&mut endpoint.receive, limits::RECEIVE_FLAGS),
        _ => return Err(Errno(FI_EINVAL)),
    };
    if sets {
        require(*flags & !(direction | allowed) == 0, FI_EBADFLAGS)?;
        half.defaults = *flags & allowed;
    } else {
        *flags = half.defaults;
    }
    Ok(())
}

unsafe extern "C" fn cancel(endpoint: Fid, context: Any) -> isize {
    let cancel = |endpoint: &mut Endpoint, resources: &mut Resources| {
        endpoint.cancel(resources, context.addr());
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { with_endpoint(endpoint, cancel) }
}

fn check_option(level: c_int, name: c_int) -> Result {
    require((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)
}

unsafe extern "C" fn getopt(
    it: Fid,
    level: c_int,
    name: c_int,
    to: Any,
    room: *mut usize,
) -> c_int {
    // SAFETY: the contract.
    unsafe {
        with_endpoint(it, |endpoint, _| {
            check_option(level, name)?;
            let value = endpoint.least_room as usize;
            require(hand_out(value.as_bytes(), to, given_mut(room)?), FI_ETOOSMALL)
        }) as c_int
    }
}

unsafe extern "C" fn setopt(it: Fid, level: c_int, name: c_int, from: Any, length: usize) -> c_int {
    // SAFETY: the contract.
    unsafe {
        with_endpoint(it, |endpoint, _| {
            check_option(level, name)?;
            require(length == size_of::<usize>(), FI_EINVAL)?;
            let value = u32::try_from(*given(from.cast::<usize>())?);
            endpoint.least_room = value.or(Err(Errno(FI_EINVAL)))?;
            Ok(())
        }) as c_int
    }
}

unsafe extern "C" fn getname(endpoint: Fid, to: Any, room: *mut usize) -> c_int {
    // SAFETY: the contract.
    unsafe {
        with_endpoint(endpoint, |endpoint, _| {
            require(hand_out(endpoint.nic.name().as_bytes(), to, given_mut(room)?), FI_ETOOSMALL)
        }) as c_int
    }
}
