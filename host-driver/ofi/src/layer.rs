//! The provider's side of the MPI layer, `libferrule_mpi.so`. It loads the layer into a job that has
//! not preloaded it, lets it pass a claimed message to a plain receive, and runs its NIC while the MPI
//! waits.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::mem::{transmute, zeroed};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use ferrule::process::say;
use ferrule_ofi_abi::mpi_layer::Provider;

const ATTACH: &CStr = c"ferrule_layer_attach_v3";

thread_local! {
    /// The context of the last peek that was to claim.
    static CLAIM: Cell<usize> = const { Cell::new(0) };
    /// The context of the claim whose message `fi_trecv` takes, or that a plain peek makes, if any.
    static HANDED_OVER: Cell<usize> = const { Cell::new(0) };
}

/// Spares other programs' receives the look at their thread.
static WAS_ANY_HANDED_OVER: AtomicBool = AtomicBool::new(false);

pub fn note_claim(context: usize) {
    CLAIM.set(context);
}

#[inline(always)]
pub fn handed_over() -> Option<usize> {
    WAS_ANY_HANDED_OVER.load(Ordering::Relaxed).then(|| HANDED_OVER.get()).filter(|&it| it != 0)
}

/// The claim that a plain peek is to make. Calls that follow while the MPI waits for it are its own.
pub fn take_handed_over() -> Option<usize> {
    handed_over().inspect(|_| CLAIM.set(HANDED_OVER.take()))
}

static WHEN_IDLE: OnceLock<extern "C" fn()> = OnceLock::new();

extern "C" fn when_idle(serve: extern "C" fn()) {
    WHEN_IDLE.get_or_init(|| serve);
}

/// For a poll that has found nothing, and holds no lock.
#[inline(always)]
pub fn lend_turn() {
    if let Some(serve) = WHEN_IDLE.get() {
        serve();
    }
}

static WHEN_INSERTING: OnceLock<extern "C" fn()> = OnceLock::new();

extern "C" fn when_inserting(tell: extern "C" fn()) {
    WHEN_INSERTING.get_or_init(|| tell);
}

/// For a call that inserts addresses, and holds no lock.
pub fn note_insertion() {
    WHEN_INSERTING.get().inspect(|tell| tell());
}

extern "C" fn pause(was_busy: bool) {
    if was_busy { crate::wait::note_activity() } else { crate::wait::note_empty_wait() }
}

extern "C" fn take_claim() -> usize {
    CLAIM.take()
}

extern "C" fn hand_over(claim: usize) {
    WAS_ANY_HANDED_OVER.store(true, Ordering::Relaxed);
    HANDED_OVER.set(claim);
}

/// Lets a preloaded layer act before libfabric starts its other providers.
pub fn prepare() {
    if let Some(function) = find(None, c"ferrule_layer_prepare_v1") {
        // SAFETY: the name's version stands for this type.
        let prepare = unsafe { transmute::<*mut c_void, extern "C" fn()>(function) };
        prepare();
    }
}

/// For a program that has chosen the provider.
pub fn attach(begin_synchronous: extern "C" fn(), end_synchronous: extern "C" fn()) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| match find(None, ATTACH).or_else(|| find(Some(&beside()?), ATTACH)) {
        Some(function) => {
            // SAFETY: the name's version stands for this type.
            let attach = unsafe { transmute::<*mut c_void, extern "C" fn(&Provider)>(function) };
            attach(&Provider {
                take_claim,
                hand_over,
                when_idle,
                when_inserting,
                pause,
                begin_synchronous,
                end_synchronous,
            });
        }
        None if is_mpi() => {
            say(format_args!(
                "this MPI job lacks the MPI layer, without which some calls give wrong answers; \
                 put the same release's libferrule_mpi.so beside libferrule-fi.so"
            ));
        }
        None => {}
    });
}

/// Whether the process has an MPI.
pub fn is_mpi() -> bool {
    crate::open_mpi::is_loaded() || find(None, c"PMPI_Init").is_some()
}

/// Where the layer is installed.
fn beside() -> Option<CString> {
    // SAFETY: the loader fills in a plain C structure, with the name of this library.
    let own = unsafe {
        let mut info = zeroed();
        (libc::dladdr(attach as *const c_void, &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    let layer = Path::new(OsStr::from_bytes(own.to_bytes())).with_file_name("libferrule_mpi.so");
    CString::new(layer.into_os_string().into_vec()).ok()
}

/// A symbol of `library`, which is loaded for good, or else of the program and its libraries.
fn find(library: Option<&CStr>, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the only library is our own, which runs nothing as it loads.
    unsafe {
        let handle = libc::dlopen(library.map_or(null(), CStr::as_ptr), libc::RTLD_LAZY);
        (!handle.is_null()).then(|| libc::dlsym(handle, name.as_ptr())).filter(|it| !it.is_null())
    }
}
