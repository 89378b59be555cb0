//! The requests of `MPI_Rput` and its like, which are generalized requests of the MPI.
//!
//! Open MPI's waits poll the provider, which gives the layer its turns. MPICH has an extension by
//! which its waits poll the request.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use ferrule_core::record::Sight;

use super::dialect::Dialect;
use super::error::{Error, Result};
use super::window::Window;
use crate::layer::abi::{Buffer, Code, Handle, SUCCESS};
use crate::layer::{PROVIDER, pmpi};
use crate::nic::driver::say;
use crate::nic::{Nic, Owner, Peer, Queue};

/// What the MPI keeps for a request: its outcome, once the MPI has been told that it is complete.
#[derive(Default)]
struct State {
    code: OnceLock<Code>,
    is_complete: AtomicBool,
}

/// A request that is complete once so many operations on its peer are.
struct Unfinished {
    peer: &'static Peer,
    operations: u64,
    /// How many came before its own, unless it has no target.
    earlier: Option<u64>,
    owner: Owner,
    request: Handle,
    state: Arc<State>,
}

static UNFINISHED: Mutex<Vec<Unfinished>> = Mutex::new(Vec::new());
static HAS_UNFINISHED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" fn query(state: &State, status: Buffer) -> Code {
    Sight::note(|| Some(Sight::LocalCompletion));
    // SAFETY: the MPI passes a status.
    let filled = unsafe {
        pmpi::Status_set_elements(status, Dialect::get().byte, 0)
            .and(pmpi::Status_set_cancelled(status, 0))
    };
    filled.err().or(state.code.get().copied()).unwrap_or(SUCCESS)
}

unsafe extern "C" fn free(state: *const State) -> Code {
    // SAFETY: `with_request` gave the MPI this count.
    drop(unsafe { Arc::from_raw(state) });
    SUCCESS
}

extern "C" fn cancel(_: &State, _: c_int) -> Code {
    SUCCESS
}

extern "C" fn poll(state: &State, _: Buffer) -> Code {
    if let Some(nic) = Nic::opened().filter(|_| !state.is_complete.load(Acquire)) {
        complete_finished(nic);
        (PROVIDER.wait().pause)(nic.was_busy());
    }
    SUCCESS
}

unsafe extern "C" fn wait(count: c_int, states: *const &State, _: f64, status: Buffer) -> Code {
    // SAFETY: the MPI passes so many.
    for state in unsafe { std::slice::from_raw_parts(states, count as usize) } {
        while !state.is_complete.load(Acquire) {
            poll(state, status);
        }
    }
    SUCCESS
}

impl Unfinished {
    /// Fails it if one of its own operations has failed. The window's next wait hears of that too.
    fn judge(&self, queue: &Queue) {
        let own = |earlier| queue.failure_among(self.peer, self.owner, earlier..self.operations);
        if let Some(failure) = self.earlier.and_then(own) {
            let Error { class, cause } = *Box::from(failure);
            say(format_args!("a one-sided request fails: {cause}"));
            self.state.code.get_or_init(|| Dialect::get().code(class));
        }
    }

    fn complete(self) {
        // SAFETY: it is a generalized request, which nothing else completes.
        let _ = unsafe { pmpi::Grequest_complete(self.request) };
        self.state.is_complete.store(true, Release);
    }
}

/// The layer's turn while the program waits in the MPI.
pub extern "C" fn serve() {
    if let Some(nic) = Nic::opened() {
        nic.serve_beside_mpi();
        // MPICH may hold its lock here, and asks about a request itself.
        if Dialect::get().is_open_mpi {
            complete_finished(nic);
        }
    }
}

fn complete_finished(nic: &Nic) {
    if !HAS_UNFINISHED.load(Relaxed) {
        return;
    }
    let (mut queue, mut all) = (nic.lock(), UNFINISHED.lock().unwrap());
    queue.poll();
    let finished: Vec<_> =
        all.extract_if(.., |it| queue.has_reached(it.peer, it.operations)).collect();
    HAS_UNFINISHED.store(!all.is_empty(), Relaxed);
    finished.iter().for_each(|it| it.judge(&queue));
    drop((queue, all));
    finished.into_iter().for_each(Unfinished::complete);
}

impl Window {
    /// Makes `call` on `rank`, and a request that is complete once the program has its memory back.
    pub unsafe fn with_request(
        &self,
        rank: c_int,
        request: *mut Handle,
        call: impl FnOnce() -> Result,
    ) -> Result {
        require!(!request.is_null(), Argument, "the request is null; give room for one");
        let target = self.target(rank)?;
        let earlier = target.map(|it| self.nic.lock().posted(it.peer));
        call()?;
        let state = Arc::<State>::default();
        let [query, free, cancel, poll, wait] =
            [query as *const (), free as _, cancel as _, poll as _, wait as _];
        // SAFETY: the call's contract, and the functions have the types that the MPIs give them.
        let request = unsafe {
            let kept = Arc::into_raw(Arc::clone(&state)).cast();
            match self.dialect.is_open_mpi {
                true => pmpi::Grequest_start(query, free, cancel, kept, request),
                false => pmpi::X_Grequest_start(query, free, cancel, poll, wait, kept, request),
            }?;
            self.dialect.read(request, 0)
        };
        let (peer, queue) = (target.unwrap_or(&self.targets[self.rank]).peer, self.nic.lock());
        let operations = target.map_or(0, |_| queue.borrowing(peer));
        let it = Unfinished { peer, operations, earlier, owner: self.owner, request, state };
        if queue.has_reached(peer, operations) {
            it.judge(&queue);
            drop(queue);
            it.complete();
        } else {
            UNFINISHED.lock().unwrap().push(it);
            HAS_UNFINISHED.store(true, Relaxed);
        }
        Ok(())
    }
}
