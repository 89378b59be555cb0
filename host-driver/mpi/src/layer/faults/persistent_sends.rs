//! Under Open MPI's `cm` PML, a buffered send that is started again has its old data in version 4,
//! and in version 5 too much data if the last has not left yet. So each start is an `MPI_Bsend` of
//! its own.
//!
//! On any MPI, each start of a synchronous send is [announced](super::synchronous_sends).

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::synchronous_sends;
use crate::layer::abi::open_mpi::PROC_NULL;
use crate::layer::abi::{Abi, Buffer, Handle};
use crate::layer::pmpi::{self, Result};

#[derive(Clone, Copy)]
pub struct Send {
    pub from: Buffer,
    pub count: c_int,
    pub datatype: Handle,
    pub target: c_int,
    pub tag: c_int,
    pub comm: Handle,
}

// SAFETY: any of the program's threads may start a request.
unsafe impl std::marker::Send for Send {}

type Init = unsafe fn(Buffer, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> Result;

#[derive(Clone, Copy)]
enum Special {
    /// The program's request sends to no process. This is the MPI's own, which is never started,
    /// but keeps the datatype and the communicator.
    Buffered(Send, Handle),
    Synchronous,
}

/// By the program's request.
static SPECIAL: Mutex<BTreeMap<Handle, Special>> = Mutex::new(BTreeMap::new());
static WAS_ANY_SPECIAL: AtomicBool = AtomicBool::new(false);

pub fn has_special(_: Abi) -> bool {
    WAS_ANY_SPECIAL.load(Ordering::Relaxed)
}

unsafe fn note(request: *mut Handle, special: Special) {
    // SAFETY: the MPI has just written it.
    SPECIAL.lock().unwrap().insert(unsafe { Abi::get().read(request) }, special);
    WAS_ANY_SPECIAL.store(true, Ordering::Relaxed);
}

pub unsafe fn note_synchronous(request: *mut Handle) {
    // SAFETY: the caller's promise.
    unsafe { note(request, Special::Synchronous) }
}

impl Send {
    unsafe fn init(self, init: Init, request: *mut Handle) -> Result {
        // SAFETY: the call's contract.
        unsafe {
            init(self.from, self.count, self.datatype, self.target, self.tag, self.comm, request)
        }
    }

    pub unsafe fn buffered(self, request: *mut Handle) -> Result {
        // SAFETY: the call's contract.
        unsafe {
            self.init(pmpi::Bsend_init, request)?;
            if self.target != PROC_NULL {
                let keeper = *request;
                Self { target: PROC_NULL, ..self }.init(pmpi::Send_init, request)?;
                note(request, Special::Buffered(self, keeper));
            }
        }
        Ok(())
    }
}

pub unsafe fn start(request: *mut Handle) -> Result {
    // SAFETY: the call's contract, and the send's memory is the request's.
    unsafe {
        let special = SPECIAL.lock().unwrap().get(&Abi::get().read(request)).copied();
        match special {
            Some(Special::Buffered(it, _)) => pmpi::Start(request).and_then(|()| {
                pmpi::Bsend(it.from, it.count, it.datatype, it.target, it.tag, it.comm)
            }),
            Some(Special::Synchronous) => synchronous_sends::start(|| pmpi::Start(request)),
            None => pmpi::Start(request),
        }
    }
}

pub unsafe fn start_all(count: c_int, requests: *mut Handle) -> Result {
    // SAFETY: the call's contract.
    unsafe {
        if count <= 0 || requests.is_null() {
            return pmpi::Startall(count, requests);
        }
        let stride = Abi::get().handle_bytes();
        (0..count as usize).try_for_each(|index| start(requests.byte_add(index * stride)))
    }
}

pub unsafe fn free(request: *mut Handle) -> Result {
    // SAFETY: the call's contract.
    unsafe {
        let special = SPECIAL.lock().unwrap().remove(&Abi::get().read(request));
        if let Some(Special::Buffered(_, mut keeper)) = special {
            pmpi::Request_free(&mut keeper)?;
        }
        pmpi::Request_free(request)
    }
}
