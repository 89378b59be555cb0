//! Over libfabric, both MPIs tell the answers to synchronous sends apart only by their envelope. If
//! a matched probe lets a later send be received first, the earlier one would complete. So the layer
//! tells the provider when one starts, and that gives it an answer of its own.

use crate::layer::PROVIDER;
use crate::layer::abi::Handle;
use crate::layer::pmpi::{self, Result};

/// `call` starts one, and waits for nothing.
pub fn start(call: impl FnOnce() -> Result) -> Result {
    let provider = PROVIDER.wait();
    (provider.begin_synchronous)();
    let started = call();
    (provider.end_synchronous)();
    started
}

/// The same, and then waits for the request that `call` has made.
pub unsafe fn complete(call: impl FnOnce(*mut Handle) -> Result) -> Result {
    // Room for any MPI's.
    let (mut request, mut status) = (Handle::default(), [0_u64; 8]);
    start(|| call(&raw mut request))?;
    // SAFETY: the caller's promise.
    unsafe { pmpi::Wait(&mut request, status.as_mut_ptr().cast()) }
}
