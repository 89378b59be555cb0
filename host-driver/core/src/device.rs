//! An open NIC.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use ferrule_abi::{
    Boot, ContextId, Counters, Features, Health, Identity, MAX_REGIONS, Presence, Region,
};
use ferrule_device::process::{Departing, at_exit, launcher, spawn, with_patience};
use zerocopy::transmute;

use crate::admin::Admin;
use crate::dma::{Backend, Dma, is_inherited};
use crate::stats::{Counts, Owner, Report};
use crate::{Error, Rank, Result};

/// One NIC. Clones share it, and it closes when they and all that was made from them are dropped.
#[derive(Clone)]
pub struct Device(Arc<Hold>);

/// The program's hold on a device. Its last sends may keep it open for longer.
struct Hold(Arc<Open>);

impl Deref for Hold {
    type Target = Open;

    #[inline(always)]
    fn deref(&self) -> &Open {
        &self.0
    }
}

struct Open {
    identity: Identity,
    admin: Arc<Mutex<Admin>>,
    report: Option<Report>,
    health: Dma,
    _regions: Dma,
    domains: AtomicU32,
    /// Whether its peers may be in this process, and even wait for the thread that closes it.
    has_peers_at_home: AtomicBool,
    /// Whether its peers' NICs are known to run without the thread that closes it.
    is_patient: AtomicBool,
}

/// A protection domain: its endpoints can use its own regions only, as an operation's local side.
#[derive(Clone)]
pub struct Domain {
    /// Its device.
    pub device: Device,
    pub(crate) id: u32,
}

impl Device {
    /// Starts the firmware of `backend`.
    pub fn open(backend: Backend) -> Result<Self> {
        let Identity { rank, peers, .. } = backend.identity();
        Self::open_for(backend, (rank, peers))
    }

    /// The same for a NIC of no job, whose counters are those of the launcher's rank.
    pub fn open_of_no_job(backend: Backend) -> Result<Self> {
        Self::open_for(backend, launcher::place())
    }

    fn open_for(backend: Backend, (rank, ranks): (Rank, u32)) -> Result<Self> {
        let identity = backend.identity();
        if (identity.magic, identity.version) != (Identity::MAGIC, Identity::VERSION) {
            return Err(Error::Invalid(format!(
                "the device has host interface {}, and this driver has {}; use matching releases",
                identity.version,
                Identity::VERSION
            )));
        }
        let admin = Admin::new(&backend)?;
        let regions = Dma::zeroed(&backend, MAX_REGIONS as usize * Region::TABLE_STRIDE as usize)?;
        let health = Dma::zeroed(&backend, size_of::<Health>() + 8 * identity.peers as usize)?;
        let boot =
            Boot { admin: admin.layout(), regions: regions.address(), health: health.address() };
        // SAFETY: `Open` holds this memory and stops the device before it goes. Queues and regions
        // keep theirs until an admin command has confirmed their end, or has stopped the device.
        let started = unsafe { backend.start(boot) };
        if let Err(cause) = started {
            backend.stop(true);
            let other = |cause| Error::system("start the NIC", cause, "check `ulimit -u`");
            return Err(cause.downcast::<Error>().unwrap_or_else(other));
        }
        let (admin, domains) = (Arc::new(Mutex::new(admin)), AtomicU32::new(1));
        let is_modelled = identity.features.contains(Features::MODELLED);
        let report = Report::new(Owner { rank, ranks, is_modelled });
        if let Some(report) = report.as_ref().filter(|_| backend.runs_alone()) {
            let admin = Arc::clone(&admin);
            // It must not wait, since whoever ends it has the lock.
            report.keep(move || counts(&mut *admin.try_lock().ok()?).ok());
        }
        let has_peers_at_home = backend.runs_alone().into();
        let (_regions, is_patient) = (regions, false.into());
        let open = Arc::new(Open {
            identity,
            admin,
            report,
            health,
            _regions,
            domains,
            has_peers_at_home,
            is_patient,
        });
        if backend.runs_alone() {
            at_exit(Arc::<Open>::downgrade(&open));
        }
        Ok(Self(Arc::new(Hold(open))))
    }

    /// Its first registers.
    #[inline]
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The endpoints that it can have at once.
    pub fn queues(&self) -> u32 {
        self.identity().contexts - 1
    }

    /// Whether it works through the CPU's caches.
    pub fn is_coherent(&self) -> bool {
        self.identity().features.contains(Features::COHERENT)
    }

    /// A new protection domain.
    pub fn domain(&self) -> Domain {
        Domain { device: self.clone(), id: self.0.domains.fetch_add(1, Ordering::Relaxed) }
    }

    /// Whether an ancestor of this process opened it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        is_inherited(self.backend())
    }

    /// Fails if so.
    #[inline]
    pub fn check_own(&self) -> Result<()> {
        if self.is_inherited() { Err(Error::Inherited) } else { Ok(()) }
    }

    /// The NIC's counters.
    pub fn counters(&self) -> Result<Counters> {
        self.check_own()?;
        self.admin().counters()
    }

    /// Fails once it has stopped for good.
    pub fn check(&self) -> Result<()> {
        self.backend().fault().map_or(Ok(()), |fault| Err(Error::of_fault(fault)))
    }

    /// Whether `rank` has neither left nor died, as far as this NIC has heard.
    pub fn is_reachable(&self, rank: Rank) -> bool {
        self.presence(rank) == Some(Presence::Present)
    }

    /// What it has heard of `rank`.
    pub fn presence(&self, rank: Rank) -> Option<Presence> {
        let word = || self.0.health.word(size_of::<Health>() + 8 * rank as usize);
        Presence::decode((rank < self.identity().peers).then(word)? as u8)
    }

    /// The last peer that has died, if one has.
    pub fn last_crashed(&self) -> Option<Rank> {
        Some(self.health()).filter(|it| it.crashes != 0).map(|it| it.last_crashed)
    }

    #[inline]
    pub(crate) fn health(&self) -> Health {
        transmute!(self.0.health.word(0))
    }

    /// What it runs on.
    #[inline]
    pub fn backend(&self) -> &Backend {
        self.0.health.backend()
    }

    pub(crate) fn admin(&self) -> MutexGuard<'_, Admin> {
        self.0.admin()
    }

    /// Changes whenever the work of `context` advances.
    pub fn moves(&self, context: ContextId) -> u32 {
        if self.is_inherited() {
            return 0;
        }
        self.admin().activity(context).map_or(0, |activity| activity.moves)
    }

    /// Says that its peers are other processes, so that this one must stay for its last sends.
    pub fn serve_other_processes(&self) {
        self.0.has_peers_at_home.store(false, Ordering::Relaxed);
        self.be_patient();
    }

    /// Whether an exit can work on it.
    pub fn is_free(&self) -> bool {
        self.0.0.is_free()
    }

    pub(crate) fn be_patient(&self) {
        self.0.is_patient.store(self.backend().runs_alone(), Ordering::Relaxed);
    }

    pub(crate) fn is_patient(&self) -> bool {
        self.0.is_patient.load(Ordering::Relaxed)
    }

    /// Whether both are the same NIC.
    #[inline(always)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

fn counts(admin: &mut Admin) -> Result<Counts> {
    Ok(admin.counters()?.named().collect())
}

impl Open {
    fn admin(&self) -> MutexGuard<'_, Admin> {
        self.admin.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self, admin: &mut Admin, crashed: bool) {
        if !crashed && !self.has_peers_at_home.load(Ordering::Relaxed) {
            admin.outwait_orphans(self.identity.peers);
        }
        self.report.iter().for_each(|report| report.finish(|| counts(admin)));
        admin.stop(crashed);
    }
}

impl Departing for Open {
    fn is_free(&self) -> bool {
        let is_taken = || matches!(self.admin.try_lock(), Err(TryLockError::WouldBlock));
        self.health.backend().is_free() && with_patience(|| (!is_taken()).then_some(())).is_some()
    }

    fn finish(&self) {
        self.admin().outwait_queues(self.is_patient.load(Ordering::Relaxed));
    }

    fn stays(&self) -> bool {
        // A rank of a job bids farewell later, once it has taken over its queues' sends.
        let mut admin = self.admin();
        self.has_peers_at_home.load(Ordering::Relaxed)
            && self.is_patient.load(Ordering::Relaxed)
            && admin.owes_sends()
            && admin.bid_farewell(self.identity.peers).is_ok()
    }

    fn close(&self, crashed: bool) {
        // It stays locked, so other threads wait for the end instead of finding their queues gone.
        let admin = &mut ManuallyDrop::new(self.admin());
        if !crashed && !self.has_peers_at_home.load(Ordering::Relaxed) {
            admin.adopt_sends();
        } else if !crashed && admin.has_bid_farewell && self.is_patient.load(Ordering::Relaxed) {
            admin.outwait_short_sends();
            admin.outwait_orphans(self.identity.peers);
        }
        self.stop(admin, crashed);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.has_peers_at_home.load(Ordering::Relaxed)
            && !std::thread::panicking()
            && !is_inherited(self.health.backend())
            && self.admin().pending_orphan().is_some()
            && self.admin().bid_farewell(self.identity.peers).is_ok()
        {
            let open = Arc::clone(&self.0);
            // In short waits, so that an exit can close the device meanwhile.
            let wait = move || open.admin().await_orphans(Some(Duration::from_millis(50)));
            // Without the thread they are lost, and the device says so.
            let _ = spawn("ferrule-closing", move || {
                while let Err(Error::TimedOut) = wait() {
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if is_inherited(self.health.backend()) {
            // It is the parent's to close, and its threads are not here.
            return std::mem::forget((Arc::clone(self.health.backend()), self.report.take()));
        }
        self.stop(&mut self.admin(), std::thread::panicking());
    }
}
