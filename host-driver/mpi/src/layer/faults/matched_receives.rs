//! Open MPI's `ofi` MTL ends a matched receive without unpacking its data into a datatype with gaps,
//! and in version 4 without answering a synchronous send. Its plain receive does both. So the layer
//! posts a plain receive, and has the provider give it the message that the probe has claimed.
//!
//! Nor does that MTL ever free a message's handle. So the layer keeps each, and a later probe is a
//! plain one that the provider turns into a claim for that handle.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Mutex;

use crate::layer::PROVIDER;
use crate::layer::abi::open_mpi::{BYTE, MESSAGE_NULL, Status};
use crate::layer::abi::{Buffer, Handle};
use crate::layer::pmpi::{self, Result};

#[derive(Clone, Copy)]
struct Claimed {
    claim: usize,
    source: c_int,
    tag: c_int,
    comm: Handle,
    /// A request that is never started. It keeps `comm`, which the program may free.
    keeper: Handle,
}

/// By message. One that came by another way than the provider is not here.
static CLAIMED: Mutex<BTreeMap<Handle, Claimed>> = Mutex::new(BTreeMap::new());

/// Messages that have been received, with their claims.
static SPARES: Mutex<Vec<(Handle, usize)>> = Mutex::new(Vec::new());

/// A source, a tag and a communicator.
type Envelope = (c_int, c_int, Handle);

/// As `MPI_Improbe`, or with no `found` as `MPI_Mprobe`.
pub unsafe fn probe(
    envelope @ (source, tag, comm): Envelope,
    found: Option<*mut c_int>,
    message: *mut Handle,
    status: *mut Status,
) -> Result {
    let (take_claim, mut own) = (PROVIDER.wait().take_claim, Status::default());
    let status = if status.is_null() { &raw mut own } else { status };
    take_claim();
    // SAFETY: the call's contract.
    unsafe {
        // The MPI reports null pointers.
        let may_reuse = !message.is_null() && found != Some(null_mut());
        if let Some(spare) = may_reuse.then(|| SPARES.lock().unwrap().pop()).flatten() {
            let outcome = claim_again(spare.1, envelope, found.is_none(), status);
            if outcome != Ok(Some(true)) {
                SPARES.lock().unwrap().push(spare);
            }
            if let Some(is_found) = outcome? {
                found.inspect(|found| found.write(is_found.into()));
                message.write(if is_found { spare.0 } else { *MESSAGE_NULL });
                return if is_found { keep(spare, comm, status.read()) } else { Ok(()) };
            }
        }
        match found {
            Some(found) => pmpi::Improbe(source, tag, comm, found, message, status)?,
            None => pmpi::Mprobe(source, tag, comm, message, status)?,
        }
        match (found.is_none_or(|found| *found != 0), take_claim()) {
            (true, claim @ 1..) => keep((*message, claim), comm, status.read()),
            _ => Ok(()),
        }
    }
}

/// Says whether `claim` has a message now, unless the MPI does not ask the provider for this one.
unsafe fn claim_again(
    claim: usize,
    (source, tag, comm): Envelope,
    waits: bool,
    status: *mut Status,
) -> Result<Option<bool>> {
    let (provider, mut found) = (PROVIDER.wait(), 0);
    loop {
        (provider.hand_over)(claim);
        // SAFETY: the call's contract.
        let probed = unsafe { pmpi::Iprobe(source, tag, comm, &mut found, status.cast()) };
        (provider.hand_over)(0);
        let was_asked = (provider.take_claim)() != 0;
        probed?;
        if found != 0 || !waits || !was_asked {
            return Ok(was_asked.then_some(found != 0));
        }
        // SAFETY: the same. Another thread may still take what this finds.
        unsafe { pmpi::Probe(source, tag, comm, status)? };
    }
}

unsafe fn keep((message, claim): (Handle, usize), comm: Handle, status: Status) -> Result {
    let (Status { source, tag, .. }, mut keeper) = (status, Handle::default());
    // SAFETY: it names no memory.
    unsafe { pmpi::Recv_init(null_mut(), 0, *BYTE, source, tag, comm, &mut keeper)? };
    CLAIMED.lock().unwrap().insert(message, Claimed { claim, source, tag, comm, keeper });
    Ok(())
}

fn claimed(message: Option<&Handle>) -> Option<Claimed> {
    CLAIMED.lock().unwrap().get(message?).copied()
}

pub unsafe fn start(
    into: Buffer,
    count: c_int,
    datatype: Handle,
    message: *mut Handle,
    request: *mut Handle,
) -> Result {
    let hand_over = PROVIDER.wait().hand_over;
    // SAFETY: the call's contract.
    unsafe {
        let Some(mut it) = claimed(message.as_ref()) else {
            return pmpi::Imrecv(into, count, datatype, message, request);
        };
        hand_over(it.claim);
        let posted = pmpi::Irecv(into, count, datatype, it.source, it.tag, it.comm, request);
        hand_over(0);
        posted?;
        CLAIMED.lock().unwrap().remove(&*message);
        SPARES.lock().unwrap().push((message.replace(*MESSAGE_NULL), it.claim));
        pmpi::Request_free(&mut it.keeper)
    }
}

pub unsafe fn receive(
    into: Buffer,
    count: c_int,
    datatype: Handle,
    message: *mut Handle,
    status: *mut Status,
) -> Result {
    let mut request = Handle::default();
    // SAFETY: the call's contract.
    unsafe {
        start(into, count, datatype, message, &mut request)?;
        pmpi::Wait(&mut request, status)
    }
}
