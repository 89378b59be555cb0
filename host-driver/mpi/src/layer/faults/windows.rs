//! Open MPI's `rdma` component, which carries the windows that the layer passes on.
//!
//! Its network atomics abort in version 4, and take every integer for unsigned in version 5. So
//! they are off unless the user has decided.
//!
//! Before 4.1.5 it waits for its own lock on a dynamic window that spans hosts, and looks up the
//! wrong rank in some windows whose hosts have different numbers of ranks. Those windows go to the
//! `pt2pt` component. The others get a mark, for `swaps` and `accumulates`.

use std::ffi::{c_int, c_uint, c_ulong};
use std::sync::LazyLock;

use crate::layer::abi::open_mpi::*;
use crate::layer::abi::{Abi, Code, Handle, SUCCESS};
use crate::layer::mca::Parameter;
use crate::layer::pmpi::{self, Result};

/// Of the attribute that holds the number of a window's hosts.
static HOSTS: LazyLock<Result<c_int>> = LazyLock::new(|| {
    extern "C" fn nothing() -> Code {
        SUCCESS
    }
    let mut key = 0;
    // SAFETY: a function may ignore its arguments.
    unsafe { pmpi::Win_create_keyval(nothing, nothing, &mut key, 0) }.map(|()| key)
});

pub fn has_old_rdma(abi: Abi) -> bool {
    abi.is_open_mpi_before([4, 1, 5])
}

/// How many hosts a window of version 4's `rdma` has. Nothing for any other window.
pub unsafe fn rdma_hosts(window: Handle) -> Result<Option<usize>> {
    let (mut hosts, mut is_found) = (0, 0);
    // SAFETY: the caller passes a window.
    unsafe { pmpi::Win_get_attr(window, (*HOSTS)?, &mut hosts, &mut is_found) }?;
    Ok((is_found != 0).then_some(hosts))
}

/// Has `make` put a new window in `window`.
pub unsafe fn create(
    comm: Handle,
    is_dynamic: bool,
    window: *mut Handle,
    make: impl FnOnce() -> Result,
) -> Result {
    if !Abi::get().is_open_mpi() {
        return make();
    }
    // SAFETY: the call's contract, and the parameters have these types.
    unsafe {
        if let Some(atomics) = Parameter::find(c"osc_rdma_acc_use_amo").filter(|it| it.is_default) {
            atomics.set(false);
        }
        if !Abi::get().is_open_mpi_4() {
            return make();
        }
        // `accumulates` relies on a longer run taking a get and a put.
        if let Some(longest) = Parameter::<c_ulong>::find(c"osc_rdma_network_max_amo") {
            longest.set(longest.get().min(1));
        }
        let (ranks, hosts) = spread(comm)?;
        let is_misplaced = |rank| rank * hosts / ranks != rank / ranks.div_ceil(hosts);
        let fault = match is_dynamic && hosts > 1 {
            true => Some("hangs on a dynamic window that spans hosts"),
            false => (0..ranks)
                .any(is_misplaced)
                .then_some("mixes up ranks that are spread unevenly over a window's hosts"),
        };
        let fault = fault.filter(|_| has_old_rdma(Abi::get()));
        let mut level = 0;
        pmpi::Query_thread(&mut level)?;
        // `pt2pt` refuses threads.
        match Parameter::<c_uint>::find(c"osc_rdma_priority") {
            Some(priority) if fault.is_some() && level != THREAD_MULTIPLE => {
                priority.during(0, make)
            }
            _ => make(),
        }?;
        let mut name = [0; MAX_OBJECT_NAME];
        pmpi::Win_get_name(*window, name.as_mut_ptr(), &mut 0)?;
        match fault {
            _ if !name.starts_with(b"rdma ") => Ok(()),
            None => pmpi::Win_set_attr(*window, (*HOSTS)?, hosts),
            Some(fault) => {
                ferrule::process::say(format_args!(
                    "before 4.1.5 Open MPI's `rdma` component {fault}, and `pt2pt` cannot \
                     stand in, since it is excluded or the program has MPI_THREAD_MULTIPLE; use a \
                     newer Open MPI, or a lower thread level with OMPI_MCA_osc=^ucx"
                ));
                pmpi::Win_free(window)?;
                pmpi::Comm_call_errhandler(comm, ERR_OTHER).and(Err(ERR_OTHER))
            }
        }
    }
}

/// The numbers of its ranks and of its hosts. Collective.
unsafe fn spread(comm: Handle) -> Result<(usize, usize)> {
    let (mut ranks, mut hosts, mut host, mut rank_on_host) = (0, 0, Handle::default(), 0);
    // SAFETY: the caller passes a communicator.
    unsafe {
        pmpi::Comm_size(comm, &mut ranks)?;
        pmpi::Comm_split_type(comm, COMM_TYPE_SHARED, 0, *INFO_NULL, &mut host)?;
        pmpi::Comm_rank(host, &mut rank_on_host)?;
        pmpi::Comm_free(&mut host)?;
        pmpi::Allreduce(&(rank_on_host == 0).into(), &mut hosts, 1, *INT, *SUM, comm)?;
    }
    Ok((ranks as usize, hosts as usize))
}
