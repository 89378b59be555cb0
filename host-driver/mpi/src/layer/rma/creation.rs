//! Making and freeing windows. If any rank cannot serve one, or has made a mistake in the call, all
//! give that call to the MPI.

use std::ffi::{CStr, c_int};
use std::ptr::with_exposed_provenance_mut;
use std::sync::{LazyLock, Mutex, Once};

use ferrule_abi::{Key, Policy};
use ferrule_device::variables::{WINDOWS, Windows};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::dialect::Dialect;
use super::error::Result;
use super::passed::{self, Count};
pub use super::window::Flavor;
use super::window::{Region, Target, Window, control};
use super::{progress, requests, table};
use crate::layer::abi::open_mpi::THREAD_MULTIPLE;
use crate::layer::abi::{Buffer, Code, Handle};
use crate::layer::{is_preloaded, pmpi};
use crate::nic::Nic;
use crate::nic::driver::{self, Hosted, Name, say};

pub const POLICY_KEY: &CStr = c"ferrule_policy";
pub const POLICIES: [(Policy, &CStr); 3] = [
    (Policy::Transient, c"transient"),
    (Policy::WriteThrough, c"write_through"),
    (Policy::WriteBack, c"write_back"),
];

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
    let choice = WINDOWS.get().inspect_err(|error| say(format_args!("{error}; going on with nic")));
    !matches!(choice, Ok(Some(Windows::Mpi))) && !driver::is_on_card() && is_preloaded()
});

/// Shells are made collectively, on one communicator.
static MAKING_SHELL: Mutex<()> = Mutex::new(());

/// The arguments of a call that makes a window.
pub struct Wish {
    pub flavor: Flavor,
    /// The memory, or where its address goes.
    pub base: Buffer,
    pub size: isize,
    pub unit: isize,
    pub info: Handle,
    pub comm: Handle,
    pub shell: *mut Handle,
}

/// What a rank tells the others. One that cannot serve the window sends zeros.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Offer {
    name: Name,
    control: Key,
    key: Key,
    address: u64,
    length: u64,
    unit: u32,
    is_shared: u32,
}

/// A rank's own part.
struct Part {
    nic: &'static Nic,
    policy: Policy,
    memory: Option<Hosted>,
    control: Hosted,
    shell_base: usize,
}

impl Wish {
    /// `pass_on` has the MPI make the window.
    pub unsafe fn grant(&self, pass_on: impl FnOnce() -> pmpi::Result) -> pmpi::Result {
        // SAFETY: the call's contract.
        if unsafe { self.serve() }? {
            return Ok(());
        }
        passed::count(Count::Windows);
        pass_on()
    }

    unsafe fn serve(&self) -> pmpi::Result<bool> {
        let Some(dialect) = Dialect::known().filter(|it| it.is_some(self.comm, it.no_comm)) else {
            return Ok(false);
        };
        let [mut is_inter, mut rank, mut ranks, mut level] = [0; 4];
        // SAFETY: the call's contract, and `offers` has room for every rank's.
        unsafe {
            pmpi::Comm_test_inter(self.comm, &mut is_inter)?;
            if is_inter != 0 {
                return Ok(false);
            }
            pmpi::Comm_rank(self.comm, &mut rank)?;
            pmpi::Comm_size(self.comm, &mut ranks)?;
            let prepared = self.prepare(dialect, ranks as usize).unwrap_or_else(|cause| {
                static ONCE: Once = Once::new();
                ONCE.call_once(|| {
                    say(format_args!("the MPI takes a window that the NIC cannot: {cause}"))
                });
                None
            });
            let own = prepared.as_ref().map_or(Offer::new_zeroed(), |part| self.offer(part));
            let (mut offers, bytes) =
                (vec![own.clone(); ranks as usize], size_of::<Offer>() as c_int);
            let (from, into) = (own.as_bytes().as_ptr(), offers.as_mut_bytes().as_mut_ptr());
            pmpi::Allgather(from, bytes, dialect.byte, into, bytes, dialect.byte, self.comm)?;
            let Some(Part { nic, policy, memory, control, shell_base }) = prepared else {
                return Ok(false);
            };
            if offers.iter().any(|it| it.control == Key::NONE) {
                return pmpi::Win_free(self.shell).map(|()| false);
            }
            let mut group = Handle(0);
            pmpi::Comm_group(self.comm, &mut group)?;
            pmpi::Query_thread(&mut level)?;
            if self.flavor == Flavor::Allocated {
                self.base.cast::<Buffer>().write(self.address(&memory));
            }
            let has_gate = self.flavor == Flavor::Allocated
                && offers.iter().all(|it| {
                    it.name.is_near(&offers[0].name) && (it.is_shared != 0 || it.length == 0)
                });
            let mut queue = nic.lock();
            let is_cached = policy != Policy::Transient && !queue.is_software;
            let target = |(rank, offer): (usize, Offer)| Target {
                rank,
                peer: queue.peer(offer.name),
                unit: offer.unit as isize,
                memory: Region {
                    key: offer.key,
                    address: offer.address as usize,
                    length: offer.length as usize,
                },
                is_shared: offer.is_shared != 0,
                control: offer.control,
                permit: Default::default(),
                posts: Default::default(),
                entries: Default::default(),
                attached: Default::default(),
            };
            let targets = offers.into_iter().enumerate().map(target).collect();
            drop(queue);
            let window = Window {
                shell: dialect.read(self.shell, 0),
                shell_base,
                dialect,
                nic,
                owner: nic.new_owner(),
                rank: rank as usize,
                targets,
                group,
                flavor: self.flavor,
                model: if is_cached { dialect.separate } else { dialect.unified },
                policy,
                is_threaded: level == THREAD_MULTIPLE,
                has_gate,
                hindered_vectors: Default::default(),
                memory,
                control,
                epochs: Default::default(),
                attachments: Default::default(),
            };
            window.correct_shell()?;
            table::insert(window);
        }
        Ok(true)
    }

    /// Makes this rank's part and the shell, unless the MPI is to have the call.
    unsafe fn prepare(&self, dialect: &Dialect, ranks: usize) -> driver::Result<Option<Part>> {
        let needs_base = self.flavor == Flavor::Allocated || self.size != 0;
        let is_valid = self.size >= 0
            && (1..=c_int::MAX as isize).contains(&self.unit)
            && !self.shell.is_null()
            && !(needs_base && self.base.is_null())
            && dialect.clean(self.info) != Handle(0);
        let mut is_initialized = 0;
        let refusal = |code: Code| format!("the MPI gave error {code} for a window of one rank");
        // SAFETY: the call's contract, by which the program keeps its memory until it frees the window.
        unsafe {
            // A program that has only sessions has no `MPI_COMM_SELF`.
            pmpi::Initialized(&mut is_initialized).map_err(refusal)?;
            if !*IS_WANTED || !is_valid || is_initialized == 0 {
                return Ok(None);
            }
            let nic = Nic::open()?;
            let alone = progress::begin(dialect, requests::serve).map_err(refusal)?;
            let policy = self.policy(dialect).map_err(refusal)?;
            let host = |address, length, policy| nic.lock().driver.host(address, length, policy, 0);
            let control = host(None, control::bytes(self.flavor, ranks), Policy::Transient)?;
            let lent = (self.flavor == Flavor::Created).then(|| self.base.expose_provenance());
            let memory =
                (self.size != 0).then(|| host(lent, self.size as usize, policy)).transpose()?;
            let (_turn, base) = (MAKING_SHELL.lock().unwrap(), self.address(&memory));
            let (info, unit, mut shell_base) = (self.info, self.unit as c_int, 0_usize);
            match self.flavor {
                // Any other kind needs a BTL there. Its byte gives it a base that no other has.
                _ if dialect.is_open_mpi => {
                    let base = (&raw mut shell_base).cast();
                    pmpi::Win_allocate_shared(1, unit, info, alone, base, self.shell)
                }
                Flavor::Dynamic => pmpi::Win_create_dynamic(info, alone, self.shell),
                _ => pmpi::Win_create(base, self.size, unit, info, alone, self.shell),
            }
            .map_err(refusal)?;
            Ok(Some(Part { nic, policy, memory, control, shell_base }))
        }
    }

    fn address(&self, memory: &Option<Hosted>) -> Buffer {
        match self.flavor {
            Flavor::Allocated => {
                with_exposed_provenance_mut(memory.as_ref().map_or(0, Hosted::address))
            }
            _ => self.base,
        }
    }

    fn offer(&self, Part { nic, memory, control, .. }: &Part) -> Offer {
        Offer {
            name: nic.lock().driver.name(),
            control: control.key(),
            key: memory.as_ref().map_or(Key::NONE, Hosted::key),
            address: self.address(memory).addr() as u64,
            length: self.size as u64,
            unit: self.unit as u32,
            is_shared: memory.as_ref().is_some_and(Hosted::is_shared).into(),
        }
    }

    unsafe fn policy(&self, dialect: &Dialect) -> pmpi::Result<Policy> {
        let (mut value, mut is_found) = ([0; 64], 0);
        if dialect.is_some(self.info, dialect.no_info) {
            // SAFETY: it is an info, and `value` has room for that length and a zero.
            unsafe {
                pmpi::Info_get(
                    self.info,
                    POLICY_KEY.as_ptr(),
                    63,
                    value.as_mut_ptr(),
                    &mut is_found,
                )
            }?;
        }
        let value = CStr::from_bytes_until_nul(&value).unwrap_or_default();
        let known = POLICIES.iter().find(|it| it.1 == value);
        if is_found != 0 && known.is_none() {
            say(format_args!(
                "the info key {POLICY_KEY:?} is {value:?}, which is ignored; \
                 set it to transient, write_through or write_back"
            ));
        }
        Ok(known.map_or(Policy::Transient, |it| it.0))
    }
}

/// Nothing if the layer does not serve the window.
pub unsafe fn free(shell: *mut Handle) -> Option<pmpi::Result> {
    // SAFETY: the call's contract. The window goes only once nothing refers to it.
    unsafe {
        let window = table::find(Dialect::known().filter(|_| !shell.is_null())?.read(shell, 0))?;
        if let Err(error) = window.check_freeing() {
            return Some(Err(window.report(Err(error))));
        }
        let code = window.report(window.settle());
        // Its last signals may not be answered, by ranks that have seen them and gone.
        let _ = window.nic.flush(
            window.nic.lock(),
            window.owner,
            window.targets.iter().map(|it| it.peer),
        );
        let mut window = table::remove(window.shell)?;
        // The callbacks of its attributes may still ask about it.
        let freed = table::while_leaving(&window, || pmpi::Win_free(shell));
        let freed = freed.and(pmpi::Group_free(&mut window.group));
        Some(if code == 0 { freed } else { Err(code) })
    }
}

impl Window {
    /// Open MPI lets a program free a window with an epoch open.
    fn check_freeing(&self) -> Result {
        let is_allowed = self.dialect.is_open_mpi || !self.has_open_epoch();
        require!(is_allowed, Synchronization, "an epoch is open; end it before freeing the window");
        Ok(())
    }
}
