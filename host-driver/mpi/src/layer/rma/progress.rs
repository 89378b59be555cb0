//! The layer's NIC and the MPI each get their turns while the program waits in the other.

use std::cell::Cell;
use std::sync::OnceLock;

use super::dialect::Dialect;
use crate::layer::abi::Handle;
use crate::layer::{PROVIDER, pmpi};
use crate::nic::PAUSE;

/// A turn of the MPI takes as long as several of the NIC.
const POLLS_PER_POKE: u32 = 256;

/// A communicator of this process alone, on which errors return and no message is ever sent.
static ALONE: OnceLock<pmpi::Result<Handle>> = OnceLock::new();

/// Has the MPI call `serve` whenever it is idle, and returns that communicator.
///
/// # Safety
/// The MPI has been initialized.
pub unsafe fn begin(dialect: &Dialect, serve: extern "C" fn()) -> pmpi::Result<Handle> {
    *ALONE.get_or_init(|| {
        let mut alone = Handle(0);
        // SAFETY: the caller's promise. A duplicate would copy the program's attributes.
        unsafe {
            pmpi::Comm_split(dialect.comm_self, 0, 0, &mut alone)?;
            pmpi::Comm_set_errhandler(alone, dialect.errors_return)?;
        }
        PAUSE.get_or_init(|| pause);
        (PROVIDER.wait().when_idle)(serve);
        Ok(alone)
    })
}

/// After the `polls`th poll of a wait.
pub fn pause(polls: u32, was_busy: bool) {
    (PROVIDER.wait().pause)(was_busy);
    poke_mpi(polls);
}

/// Counts a call that a program may repeat while it waits.
#[inline]
pub fn count_poll() -> u32 {
    thread_local!(static POLLS: Cell<u32> = const { Cell::new(0) });
    POLLS.with(|polls| polls.replace(polls.get().wrapping_add(1)).wrapping_add(1))
}

/// For such a call that may have needed no wait.
#[inline]
pub fn note_poll() {
    poke_mpi(count_poll());
}

#[inline]
fn poke_mpi(polls: u32) {
    if polls.is_multiple_of(POLLS_PER_POKE)
        && let Some(&Ok(alone)) = ALONE.get()
    {
        // Room for any MPI's.
        let mut status = [0_u64; 8];
        // SAFETY: it is a communicator, and the probe finds nothing.
        let _ = unsafe { pmpi::Iprobe(0, 0, alone, &mut 0, &mut status) };
    }
}
