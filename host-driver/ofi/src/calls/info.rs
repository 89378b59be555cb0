//! `fi_getinfo`, and what other calls read of its answers.

use std::ffi::{CStr, c_char, c_int};
use std::mem::zeroed;

use ferrule_ofi_abi::*;

use super::given_mut;
use crate::error::{Errno, Result, require, status};
use crate::offer::Attributes;
use crate::services::{Address, Service};

/// Of the provider, its fabric and its domain.
pub const NAME: &CStr = c"ferrule";

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The attributes in `info`, with zeros for those that it lacks.
///
/// # Safety
/// Its pointers are null or valid.
pub unsafe fn attributes(info: &fi_info) -> Attributes {
    // SAFETY: the caller's promise, and zero is a value of these plain C structures.
    unsafe {
        Attributes {
            caps: info.caps,
            transmit: info.tx_attr.as_ref().copied().unwrap_or(zeroed()),
            receive: info.rx_attr.as_ref().copied().unwrap_or(zeroed()),
            endpoint: info.ep_attr.as_ref().copied().unwrap_or(zeroed()),
            domain: info.domain_attr.as_ref().copied().unwrap_or(zeroed()),
        }
    }
}

/// # Safety
/// `name` is null or a string.
pub unsafe fn is_ours(name: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    name.is_null() || unsafe { CStr::from_ptr(name) } == NAME
}

/// Whether `FI_PROVIDER` or the hints name the provider. Being on libfabric's path is not enough: an
/// MPI would take it unasked, and without the settings that it needs.
///
/// # Safety
/// Their names are null or strings.
unsafe fn is_chosen(fabric: &fi_fabric_attr, domain: &fi_domain_attr) -> bool {
    // A list that starts with `^` excludes.
    let has_it = |list: &[u8]| {
        let mut names = list.split(|byte| b",;".contains(byte));
        !list.starts_with(b"^") && names.any(|name| name.eq_ignore_ascii_case(NAME.to_bytes()))
    };
    let mut hinted =
        [fabric.prov_name, fabric.name, domain.name].into_iter().filter(|it| !it.is_null());
    // SAFETY: the caller's promise.
    hinted.any(|list| has_it(unsafe { CStr::from_ptr(list) }.to_bytes()))
        || std::env::var_os("FI_PROVIDER").is_some_and(|list| has_it(list.as_encoded_bytes()))
}

/// A copy of `value` for libfabric to free.
fn allocated<T>(value: T) -> *mut T {
    const { assert!(size_of::<T>() <= ROOM) };
    // SAFETY: the new memory is checked, aligned for anything, and long enough.
    unsafe {
        let memory = libc::calloc(1, ROOM).cast::<T>();
        assert!(!memory.is_null(), "out of memory");
        memory.write(value);
        memory
    }
}

fn allocated_name() -> *mut c_char {
    allocated(*b"ferrule\0").cast()
}

pub unsafe extern "C" fn getinfo(
    api: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    status(|| {
        require(api == 0 || api >= version(1, 5), FI_ENODATA)?;
        // SAFETY: the contract, and zero is a value of this plain C structure.
        unsafe {
            let (out, hints) = (given_mut(out)?, hints.as_ref().copied().unwrap_or(zeroed()));
            let named = service_at(node, service)?;
            let (source, destination) = match named.filter(|_| flags & FI_SOURCE == 0) {
                _ if hints.addr_format != FI_FORMAT_UNSPEC => return Err(Errno(FI_ENODATA)),
                Some(Service(destination)) => (source(&hints)?, Some(destination)),
                None => (named.or(source(&hints)?), address(hints.dest_addr, hints.dest_addrlen)?),
            };
            *out = answer(&hints, source.unwrap_or(Service::new(None, "")?), destination)?;
        }
        Ok(())
    })
}

/// The service that a node and a service's name make, unless both are null.
///
/// # Safety
/// Each is null or a string.
pub unsafe fn service_at(node: *const c_char, service: *const c_char) -> Result<Option<Service>> {
    let text = |it: *const c_char| {
        // SAFETY: the caller's promise.
        (!it.is_null()).then(|| unsafe { CStr::from_ptr(it) }.to_string_lossy())
    };
    match (text(node), text(service)) {
        (None, None) => Ok(None),
        (node, service) => Service::new(node.as_deref(), &service.unwrap_or_default()).map(Some),
    }
}

/// # Safety
/// `start` is null, or has `length` bytes.
unsafe fn address(start: Any, length: usize) -> Result<Option<Address>> {
    require(start.is_null() || length == size_of::<Address>(), FI_ENODATA)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { start.cast::<Address>().as_ref() }.copied())
}

/// The service in `info`. An endpoint cannot be given another's name.
///
/// # Safety
/// Its pointers are null or valid.
pub unsafe fn source(info: &fi_info) -> Result<Option<Service>> {
    // SAFETY: the caller's promise.
    let address = unsafe { address(info.src_addr, info.src_addrlen) }?;
    address.map(|it| Service::of(it).ok_or(Errno(FI_ENODATA))).transpose()
}

/// # Safety
/// The pointers in `hints` are null or valid.
unsafe fn answer(
    hints: &fi_info,
    source: Service,
    destination: Option<Address>,
) -> Result<*mut fi_info> {
    // SAFETY: the caller's promise, and zero is a value of this plain C structure.
    let (mut wanted, fabric) =
        unsafe { (attributes(hints), hints.fabric_attr.as_ref().copied().unwrap_or(zeroed())) };
    if hints.domain_attr.is_null() {
        wanted.domain.mr_mode = FI_MR_PROV_KEY;
    }
    // SAFETY: the caller's promise.
    require(unsafe { is_ours(fabric.name) && is_ours(wanted.domain.name) }, FI_ENODATA)?;
    // SAFETY: the caller's promise.
    require(unsafe { is_chosen(&fabric, &wanted.domain) }, FI_ENODATA)?;
    let offer = wanted.offer().ok_or(Errno(FI_ENODATA))?;

    let domain = LongDomainAttributes {
        start: fi_domain_attr { name: allocated_name(), ..offer.domain },
        max_ep_auth_key: 0,
        max_group_id: 0,
        max_cntr_value: u64::MAX,
        max_err_cntr_value: u64::MAX,
    };
    let none = std::ptr::null_mut();
    Ok(allocated(fi_info {
        next: std::ptr::null_mut(),
        caps: offer.caps,
        mode: 0,
        addr_format: FI_FORMAT_UNSPEC,
        src_addrlen: size_of::<Address>(),
        dest_addrlen: destination.map_or(0, |name| size_of_val(&name)),
        src_addr: allocated(source.0).cast(),
        dest_addr: destination.map_or(none, |name| allocated(name).cast()),
        handle: none,
        tx_attr: allocated(offer.transmit),
        rx_attr: allocated(offer.receive),
        ep_attr: allocated(offer.endpoint),
        domain_attr: allocated(domain).cast(),
        // libfabric fills in the provider's name and the versions.
        fabric_attr: allocated(fi_fabric_attr {
            name: allocated_name(),
            prov_name: none.cast(),
            ..fabric
        }),
        nic: none,
    }))
}
