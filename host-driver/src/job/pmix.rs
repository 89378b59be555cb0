//! A PMIx client, for Open MPI's `mpirun` and `srun --mpi=pmix`.
//!
//! PMIx has no stable wire protocol, so this loads the library that comes with the launcher. The
//! layouts are those of the PMIx standard's ABI, from version 2 on.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io;
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use libc::free;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW, Symbol};

use super::store::{Store, failure, has_mpi};
use crate::process::{above_streams, is_forked, without_signals};
use crate::{Error, Rank, Result, variables};

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const GLOBAL_SCOPE: u8 = 3;
const WHOLE_JOB: Rank = Rank::MAX - 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: Rank,
}

#[repr(C)]
union Data {
    flag: bool,
    string: *const c_char,
    number: u32,
    _largest: [u64; 3],
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Init = unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int;
type Put = unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int;
type Commit = unsafe extern "C" fn() -> c_int;
type Fence = unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int;
type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    *mut *mut Value,
) -> c_int;
type Finalize = unsafe extern "C" fn(*const Info, usize) -> c_int;

pub(super) struct Pmix {
    /// It starts threads and registers handlers, so it is never unloaded.
    library: ManuallyDrop<Library>,
    own: Process,
}

fn check(call: &str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(failure(io::Error::other(format!("{call} returned {status}")))),
    }
}

fn unusable(cause: libloading::Error) -> Error {
    let cure = "set FERRULE_PMIX to the path of the launcher's libpmix.so";
    Error::system("load PMIx", io::Error::other(cause), cure)
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|cause| failure(cause.into()))
}

impl Pmix {
    pub fn open() -> Result<Self> {
        // The library opens sockets and starts threads.
        above_streams(|| without_signals(Self::load))
    }

    fn load() -> Result<Self> {
        let path = variables::PMIX.get().unwrap_or_else(|| "libpmix.so.2".into());
        // SAFETY: loading PMIx runs only its own constructors. Its plug-ins need its symbols.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
        let library = ManuallyDrop::new(library.map_err(unusable)?);
        let mut pmix = Self { library, own: Process { namespace: [0; 256], rank: 0 } };
        // SAFETY: the standard's signature, with room for the answer.
        let status = unsafe { pmix.function::<Init>("PMIx_Init")?(&raw mut pmix.own, null(), 0) };
        check("PMIx_Init", status).map(|()| pmix)
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F>(&self, name: &str) -> Result<Symbol<F>> {
        // SAFETY: the caller's promise, and the library stays loaded.
        unsafe { self.library.get(name.as_bytes()) }.map_err(unusable)
    }

    /// What is stored under `key`, which must be of type `kind`.
    fn look_up(&self, rank: Rank, key: &str, kind: u16) -> Result<Data> {
        let (process, name, mut found) = (Process { rank, ..self.own }, c_string(key)?, null_mut());
        // SAFETY: the standard's signature. Success leaves a value from `malloc` for us to free.
        let value = unsafe {
            let get = self.function::<Get>("PMIx_Get")?;
            check("PMIx_Get", get(&raw const process, name.as_ptr(), null(), 0, &raw mut found))?;
            let value = found.read();
            free(found.cast());
            value
        };
        let mismatch = || failure(io::Error::other(format!("{key} has type {}", value.kind)));
        if value.kind == kind { Ok(value.data) } else { Err(mismatch()) }
    }
}

impl Store for Pmix {
    fn place(&mut self) -> Result<(Rank, u32)> {
        let size = self.look_up(WHOLE_JOB, "pmix.job.size", UINT32)?;
        // SAFETY: its type was checked.
        Ok((self.own.rank, unsafe { size.number }))
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, text) = (c_string(key)?, c_string(value)?);
        let value = Value { kind: STRING, data: Data { string: text.as_ptr() } };
        // SAFETY: the standard's signature. The library copies what it keeps.
        unsafe {
            let put = self.function::<Put>("PMIx_Put")?;
            check("PMIx_Put", put(GLOBAL_SCOPE, key.as_ptr(), &raw const value))
        }
    }

    fn fence(&mut self) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let yes = Value { kind: BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value: yes };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // SAFETY: the standard's signatures.
        unsafe {
            check("PMIx_Commit", self.function::<Commit>("PMIx_Commit")?())?;
            let fence = self.function::<Fence>("PMIx_Fence")?;
            check("PMIx_Fence", fence(null(), 0, &raw const collect, 1))
        }
    }

    fn get(&mut self, rank: Rank, key: &str) -> Result<String> {
        let found = self.look_up(rank, key, STRING)?;
        // SAFETY: its type was checked, and it is a copy from `malloc` of what a rank published.
        unsafe {
            let text = CStr::from_ptr(found.string).to_string_lossy().into_owned();
            free(found.string.cast_mut().cast());
            Ok(text)
        }
    }

    fn finish(&mut self) -> Result<()> {
        static AT_EXIT: OnceLock<Finalize> = OnceLock::new();
        extern "C" fn at_exit() {
            if let Some(finalize) = AT_EXIT.get().filter(|_| !is_forked()) {
                // SAFETY: the standard's signature.
                unsafe { finalize(null(), 0) };
            }
        }
        // SAFETY: the standard's signature, and the handler has its type.
        unsafe {
            let finalize = *self.function::<Finalize>("PMIx_Finalize")?;
            // An MPI cannot start once the library's last user has finished.
            if has_mpi() && AT_EXIT.set(finalize).is_ok() && libc::atexit(at_exit) == 0 {
                return Ok(());
            }
            check("PMIx_Finalize", finalize(null(), 0))
        }
    }
}
