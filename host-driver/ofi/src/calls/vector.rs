//! Address vectors.

use std::ffi::{CString, c_char, c_int};

use ferrule_ofi_abi::*;
use zerocopy::IntoBytes;

use super::{
    Member, Object, closing, given, given_mut, hand_out, hand_out_text, info, list, unsupported,
};
use crate::addresses::AddressVector;
use crate::error::{Errno, counted, require, status};
use crate::services::{self, Address};

pub type Vector = Object<fid_av, Member>;

static BASE: fi_ops = closing(close);
static OPS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert,
    insertsvc,
    insertsym: unsupported,
    remove,
    lookup,
    straddr,
    av_set: unsupported,
};

pub unsafe extern "C" fn open(
    domain: Fid,
    wanted: *mut fi_av_attr,
    out: *mut Fid,
    context: Any,
) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe {
        let (wanted, out) = (given_mut(wanted)?, given_mut(out)?);
        require(wanted.name.is_null() && wanted.flags & !FI_SYMMETRIC == 0, FI_ENOSYS)?;
        match wanted.r#type {
            FI_AV_UNSPEC => wanted.r#type = FI_AV_TABLE,
            kind => require(matches!(kind, FI_AV_MAP | FI_AV_TABLE), FI_EINVAL)?,
        }
        let member =
            Member::new(domain, |it| Ok(it.resources.vectors.insert(AddressVector::default())))?;
        let fid = fid { fclass: FI_CLASS_AV, context, ops: &BASE };
        Vector::publish(fid_av { fid, ops: &OPS }, member, out);
        Ok(())
    })
}

unsafe extern "C" fn close(vector: Fid) -> c_int {
    // SAFETY: the contract.
    unsafe { Vector::close(vector, |it| it.domain.with(|domain| domain.close_vector(it.place))) }
}

unsafe extern "C" fn insert(
    vector: Fid,
    names: Any,
    count: usize,
    addresses: *mut u64,
    flags: u64,
    errors: Any,
) -> c_int {
    crate::layer::note_insertion();
    // SAFETY: the contract, by which `addresses` and `errors` have an element for each name.
    counted(|| unsafe {
        require(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        let Member { domain, place } = Vector::body(vector);
        let mut inserted = 0;
        for (at, &name) in list(names.cast::<Address>(), count)?.iter().enumerate() {
            let address = services::resolve(name)
                .and_then(|name| domain.with(|it| it.insert_address(*place, name)));
            if !addresses.is_null() {
                addresses.add(at).write(address.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                errors.cast::<c_int>().add(at).write(address.err().map_or(0, |Errno(it)| it));
            }
            if address.is_ok() {
                inserted += 1;
            }
        }
        Ok(inserted)
    }) as c_int
}

unsafe extern "C" fn insertsvc(
    vector: Fid,
    node: *const c_char,
    service: *const c_char,
    address: *mut u64,
    flags: u64,
    error: Any,
) -> c_int {
    // SAFETY: the contract.
    unsafe {
        // What names no service of this host fails like any other bad address.
        let mut name = info::service_at(node, service).ok().flatten().map_or([0; _], |it| it.0);
        insert(vector, name.as_mut_ptr().cast(), 1, address, flags, error)
    }
}

unsafe extern "C" fn remove(vector: Fid, addresses: *const u64, count: usize, flags: u64) -> c_int {
    status(|| {
        require(flags == 0, FI_EBADFLAGS)?;
        // SAFETY: the contract.
        let (Member { domain, place }, all) =
            unsafe { (Vector::body(vector), list(addresses, count)?) };
        domain.with(|domain| all.iter().try_for_each(|&it| domain.remove_address(*place, it)))
    })
}

unsafe extern "C" fn lookup(vector: Fid, address: u64, to: Any, room: *mut usize) -> c_int {
    // SAFETY: the contract.
    status(|| unsafe {
        let Member { domain, place } = Vector::body(vector);
        let name = domain.with(|it| it.resources.vectors[*place].name(address).copied())?;
        hand_out(name.as_bytes(), to, given_mut(room)?);
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    _: Fid,
    name: Any,
    to: *mut c_char,
    room: *mut usize,
) -> *const c_char {
    // SAFETY: the contract.
    let written = status(|| unsafe {
        let digits: String = given(name.cast::<Address>())?.map(|it| format!("{it:02x}")).concat();
        let text = CString::new(format!("fi_addr_ferrule://{digits}")).unwrap_or_default();
        hand_out_text(&text, to, given_mut(room)?);
        Ok(())
    });
    if written == 0 { to } else { std::ptr::null() }
}
