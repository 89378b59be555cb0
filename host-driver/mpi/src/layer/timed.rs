//! Tells the profiler of each call. Those listed here are taken for that alone. They are not exported,
//! since a process may have other functions of these names: one that records has its imports rebound.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_core::record::Call;
pub use ferrule_core::record::is_on;
use ferrule_device::variables::PROFILE;

use super::abi::{Code, Handle, SUCCESS};
use super::loaded;
use super::pmpi::{self, symbol};
use super::rebind::{self, Entry};

/// `MPI_IN_PLACE` of Open MPI and the standard's ABI, and of MPICH.
const IN_PLACE: [usize; 2] = [1, usize::MAX];

/// Before `main`, so that `MPI_Init` is timed too.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = take_over;

/// If the process records, times the calls of the program and of the libraries that it has by now.
pub extern "C" fn take_over() {
    if let Some(mpi) = PROFILE.get().and_then(|_| loaded::mpi()) {
        let present: Vec<_> =
            ALL.iter().filter(|it| mpi.find(it.name).is_some()).copied().collect();
        rebind::take_over(&present);
    }
}

/// Which of a call's arguments say what it moves. They are known by their names.
#[derive(Clone, Copy)]
pub struct Shape {
    name: &'static str,
    data: Option<usize>,
    count: Option<usize>,
    datatype: Option<usize>,
    peer: Option<usize>,
    /// Whether its datatype counts even in place.
    reduces: bool,
}

/// The place of the first of `names` that is among the `arguments`.
const fn find(arguments: &[&str], names: &[&str]) -> Option<usize> {
    let mut pair = 0;
    while pair < names.len() * arguments.len() {
        let place = pair % arguments.len();
        if names[pair / arguments.len()].eq_ignore_ascii_case(arguments[place]) {
            return Some(place);
        }
        pair += 1;
    }
    None
}

impl Shape {
    pub const fn of(name: &'static str, arguments: &[&str]) -> Self {
        Self {
            name,
            data: find(arguments, &["from", "into", "operand"]),
            count: find(arguments, &["target_count", "count"]),
            datatype: find(arguments, &["target_type", "datatype"]),
            peer: find(arguments, &["target", "root"]),
            reduces: find(arguments, &["op"]).is_some(),
        }
    }

    /// Makes a call with these `arguments`, and records it.
    ///
    /// # Safety
    /// The call's contract.
    #[inline(never)]
    pub unsafe fn time(&self, arguments: &[usize], make: &mut dyn FnMut() -> Code) -> Code {
        let Some(mut call) = Call::enter(self.name) else { return make() };
        let code = make();
        let word = |place: Option<usize>| place.map(|place| arguments[place]);
        let peer = word(self.peer).map(|peer| u32::try_from(peer as c_int));
        let wide =
            |count| if self.name.ends_with("_c") { count as i64 } else { count as c_int as _ };
        let count = word(self.count).map_or(1, wide);
        (call.address, call.peer) = (word(self.data).unwrap_or(0), peer.and_then(Result::ok));
        // Otherwise the datatype may be none, and to ask for its size would be an error.
        let has_data = count > 0 && peer.is_none_or(|it| it.is_ok());
        if let Some(datatype) = word(self.datatype)
            && code == SUCCESS
            && has_data
            && (self.reduces || !IN_PLACE.contains(&call.address))
        {
            // SAFETY: the MPI has accepted it.
            let bytes = unsafe { pmpi::size(Handle(datatype)) }.unwrap_or(0);
            call.size = (bytes as u64).saturating_mul(count as u64);
        }
        code
    }
}

/// An argument as it is passed.
pub fn word<T: Copy>(argument: T) -> usize {
    const { assert!(size_of::<T>() <= size_of::<usize>()) };
    let mut word = 0_usize;
    // SAFETY: it fits, and is an integer or a pointer.
    unsafe { (&raw mut word).cast::<T>().write(argument) };
    word
}

/// Every argument is an integer, a handle or a pointer, and is passed on as the word that it came in.
macro_rules! timed {
    ($($($name:ident)|+ : $arguments:tt)*) => {
        $($(timed!(@ $name $arguments);)+)*

        const ALL: &[Entry] =
            &[$($(Entry { name: $name::NAME, address: $name::below },)+)*];
    };
    (@ $name:ident($($argument:ident)*)) => {
        #[expect(non_snake_case, reason = "MPI's names")]
        mod $name {
            use super::*;

            pub const NAME: &CStr = symbol(concat!("PMPI_", stringify!($name), "\0"));
            static OWN: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

            pub fn below() -> usize {
                OWN.store(loaded::own(NAME) as _, Relaxed);
                recorded as *const () as usize
            }

            unsafe extern "C" fn recorded($($argument: usize),*) -> Code {
                const SHAPE: Shape = Shape::of(concat!("MPI_", stringify!($name)), &[$(stringify!($argument)),*]);
                // SAFETY: the call's contract, and `below` has found the MPI's function.
                unsafe {
                    let own: unsafe extern "C" fn($($argument: usize),*) -> Code = std::mem::transmute(OWN.load(Relaxed));
                    SHAPE.time(&[$($argument),*], &mut || own($($argument),*))
                }
            }
        }
    };
}

// A receive's count is only its room, so it goes by another name and the trace's messages give its size.
timed! {
    Init: (argc argv)
    Init_thread: (argc argv level provided)
    Finalize: ()

    Send | Bsend | Rsend | Send_c | Bsend_c | Rsend_c: (from count datatype target tag comm)
    Isend | Ibsend | Irsend | Isend_c | Ibsend_c | Irsend_c: (from count datatype target tag comm request)
    Send_init | Rsend_init: (from count datatype target tag comm request)
    Recv | Irecv | Recv_c | Irecv_c: (into room kind source tag comm outcome)
    Sendrecv | Sendrecv_c: (from count datatype target tag buffer room kind source wanted comm status)
    Sendrecv_replace | Sendrecv_replace_c: (from count datatype target tag source wanted comm status)
    Probe: (source tag comm status)
    Iprobe: (source tag comm found status)
    Buffer_detach: (buffer size)

    Wait: (request status)
    Waitall: (many requests statuses)
    Waitany | Testall: (many requests outcome statuses)
    Waitsome | Testsome | Testany: (many requests first second statuses)
    Test | Request_get_status: (request flag status)

    Barrier: (comm)
    Ibarrier: (comm request)
    Bcast | Bcast_c: (from count datatype root comm)
    Ibcast: (from count datatype root comm request)
    Reduce | Reduce_c: (from result count datatype op root comm)
    Ireduce: (from result count datatype op root comm request)
    Allreduce | Scan | Exscan | Reduce_scatter_block | Allreduce_c | Scan_c | Exscan_c | Reduce_scatter_block_c: (from result count datatype op comm)
    Iallreduce | Iscan | Iexscan | Ireduce_scatter_block: (from result count datatype op comm request)
    Reduce_scatter | Reduce_scatter_c: (source result counts kind op comm)
    Ireduce_scatter: (source result counts kind op comm request)
    Gather | Gather_c: (from count datatype result room kind root comm)
    Igather: (from count datatype result room kind root comm request)
    Gatherv | Gatherv_c: (from count datatype result rooms places kind root comm)
    Igatherv: (from count datatype result rooms places kind root comm request)
    Scatter | Scatter_c: (source each kind into count datatype root comm)
    Iscatter: (source each kind into count datatype root comm request)
    Scatterv | Scatterv_c: (source counts places kind into count datatype root comm)
    Iscatterv: (source counts places kind into count datatype root comm request)
    Allgather | Alltoall | Neighbor_allgather | Neighbor_alltoall | Allgather_c | Alltoall_c: (from count datatype result room kind comm)
    Iallgather | Ialltoall | Ineighbor_allgather | Ineighbor_alltoall: (from count datatype result room kind comm request)
    Allgatherv | Neighbor_allgatherv | Allgatherv_c: (from count datatype result rooms places kind comm)
    Iallgatherv | Ineighbor_allgatherv: (from count datatype result rooms places kind comm request)
    Alltoallv | Alltoallw | Neighbor_alltoallv | Neighbor_alltoallw | Alltoallv_c | Alltoallw_c: (source counts starts kinds result rooms places types comm)
    Ialltoallv | Ialltoallw | Ineighbor_alltoallv | Ineighbor_alltoallw: (source counts starts kinds result rooms places types comm request)

    Comm_free | Comm_disconnect: (comm)
    Comm_create_from_group: (group name info handler new)
    Comm_dup: (comm new)
    Comm_create | Comm_dup_with_info | Cart_sub | Intercomm_merge: (comm how new)
    Comm_split | Comm_create_group: (comm first second new)
    Comm_split_type: (comm kind key info new)
    Cart_create | Graph_create: (comm many first second reorder new)
    Intercomm_create: (comm leader bridge remote tag new)
    Dist_graph_create_adjacent: (comm inward sources in_weights outward ends out_weights info reorder new)

    File_open: (comm name mode info file)
    File_close | File_sync: (file)
    File_set_view: (file start unit view representation info)
    File_read_all | File_write_all | File_read_ordered | File_write_ordered: (file from count datatype status)
    File_read_at_all | File_write_at_all: (file offset from count datatype status)
}
