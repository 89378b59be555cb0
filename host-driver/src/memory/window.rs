//! Memory that peers can reach.

use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::{Access, ContextId, Policy, Registration};
use ferrule_core::{Dma, Region, record};

use super::RemoteWindow;
use crate::{Device, Domain, Element, Error, Result, limits};

/// How to make a [`Window`].
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let mut queue = job.domain().queue()?;
/// use ferrule::{Access, Status, WindowOptions};
///
/// let table = job.domain().window_with(64, WindowOptions::new().access(Access::READ))?;
/// let refusal = queue.put(table.remote().at(0), b"no").unwrap_err();
/// assert_eq!(refusal.status(), Some(Status::RemoteAccess));
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct WindowOptions<'a> {
    access: Access,
    policy: Policy,
    heap: bool,
    notifications: Option<(usize, Listener<'a>)>,
}

/// The queue that a window's notifications wake.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Listener<'a> {
    pub device: &'a Device,
    pub context: ContextId,
    pub serial: u64,
}

impl Default for WindowOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> WindowOptions<'a> {
    /// Full access, the transient policy, shared memory where there is such, and no notifications.
    pub fn new() -> Self {
        Self { access: Access::all(), policy: Policy::Transient, heap: false, notifications: None }
    }

    /// What peers may do.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// How long the NIC's cache may keep its bytes.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Keeps it in the process's private memory, so that its own NIC serves every peer. Otherwise
    /// software NICs on this host map it and work on it directly.
    pub fn heap(self, heap: bool) -> Self {
        Self { heap, ..self }
    }

    pub(crate) fn notifying(self, count: usize, listener: Listener<'a>) -> Self {
        Self { notifications: Some((count, listener)), ..self }
    }
}

/// Registered memory that peers can reach. They may do so at any time, so the owner copies in and
/// out and never gets a slice. Dropping it revokes its key.
///
/// That happens once no local operation holds the window; [`revoke`](Self::revoke) does it at once.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let mut queue = job.domain().queue()?;
/// let window = job.domain().window(16)?;
/// window.store(0, 7_u64)?;
///
/// // Any rank that has `window.remote()` can do this, the owner too.
/// let seen: u64 = queue.get_value(window.remote().at(0))?;
/// queue.put_value(window.remote().at(8), seen + 1)?;
///
/// assert_eq!(window.load::<u64>(8)?, 8);
/// # Ok::<(), ferrule::Error>(())
/// ```
pub struct Window {
    pub(super) region: Arc<Region>,
    /// For each notification id, how many have been taken.
    taken: Arc<[AtomicU64]>,
    /// The serial of the queue that its notifications wake.
    pub(crate) queue: Option<u64>,
}

impl Domain {
    /// `length` zeroed bytes that peers may read, write and apply atomics to.
    pub fn window(&self, length: usize) -> Result<Window> {
        self.window_with(length, WindowOptions::new())
    }

    /// The same, with options.
    pub fn window_with(&self, length: usize, options: WindowOptions<'_>) -> Result<Window> {
        let (memory, share) = Dma::for_window(self.device().backend(), length, !options.heap)?;
        let mut settings = Registration { share, ..Registration::default() };
        settings.region.is_exclusive = (share == 0).into();
        Window::register(self, memory, settings, options)
    }

    /// Makes a heap window of `bytes`, where they are.
    ///
    /// # Safety
    /// `bytes` stay valid until the window is dropped and no queue holds a slice of it. Until it is
    /// revoked, the NIC may read and write them as its access and the work on it allow.
    pub unsafe fn window_over(
        &self,
        bytes: NonNull<[u8]>,
        options: WindowOptions<'_>,
    ) -> Result<Window> {
        // SAFETY: the caller's promise.
        let pin = |is_written| unsafe { Dma::borrowed(self.device().backend(), bytes, is_written) };
        let memory = match pin(true) {
            // It can still be read from, by peers and by the program's own work.
            Err(_) if !options.access.intersects(Access::WRITE | Access::ATOMIC) => pin(false),
            pinned => pinned,
        };
        Window::register(self, memory?, Registration::default(), options)
    }
}

impl Window {
    fn register(
        domain: &Domain,
        memory: Dma,
        mut settings: Registration,
        options: WindowOptions<'_>,
    ) -> Result<Self> {
        let backend = domain.device().backend();
        settings.region.access = options.access;
        settings.region.access.set(Access::LOCAL_WRITE, memory.is_written());
        settings.region.policy = options.policy as u8;
        let (mut counters, mut count) = (None, 0);
        if let Some((notifications, queue)) = options.notifications {
            Error::check_limit("notification ids", notifications, limits::NOTIFICATIONS)?;
            if !queue.device.0.is(&domain.core.device) {
                return Err(Error::Invalid(
                    "a window cannot notify another device's queue; make both from one device"
                        .into(),
                ));
            }
            count = notifications;
            counters = Some(Dma::zeroed(backend, 8 * count)?);
            settings.region.context = queue.context;
        }

        let region = Region::new(&domain.core, memory, counters, settings)?;
        if options.policy != Policy::Transient {
            record::cached_window(domain.device().rank(), region.key, options.policy);
        }
        Ok(Self {
            region: Arc::new(region),
            taken: std::iter::repeat_with(AtomicU64::default).take(count).collect(),
            queue: options.notifications.map(|(_, queue)| queue.serial),
        })
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.region.memory.length()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What a rank needs to reach it. [`Job::exchange`](crate::Job::exchange) gathers everyone's.
    pub fn remote(&self) -> RemoteWindow {
        RemoteWindow::exact(
            self.region.device.identity().rank,
            self.region.key.0,
            self.len() as u64,
        )
    }

    /// Copies bytes out with the CPU. Its [`Policy`] says when that sees every atomic.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.region.memory.read(offset, into)
    }

    /// Copies bytes in with the CPU. Its [`Policy`] says when atomics see that.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.region.memory.write(offset, bytes)
    }

    /// Reads one value at a byte offset. An aligned 8-byte value is never torn.
    #[inline]
    pub fn load<T: Element>(&self, offset: usize) -> Result<T> {
        let mut value = T::default();
        self.read(offset, value.as_mut_bytes()).map(|()| value)
    }

    /// Writes one value at a byte offset. An aligned 8-byte value is never torn.
    #[inline]
    pub fn store<T: Element>(&self, offset: usize, value: T) -> Result<()> {
        self.write(offset, value.as_bytes())
    }

    /// Takes the window back from the NIC's cache: loads then see every completed atomic, and
    /// atomics after the guard's release see every store.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let mut queue = job.domain().queue()?;
    /// use ferrule::{AtomicOp, Policy, WindowOptions};
    ///
    /// let window = job.domain().window_with(8, WindowOptions::new().policy(Policy::WriteBack))?;
    /// queue.fetch(window.remote().at(0), AtomicOp::Sum, 3_u64)?;
    /// assert_eq!(window.acquire()?.load::<u64>(0)?, 3);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn acquire(&self) -> Result<Acquired<'_>> {
        self.region.synchronize().map(|()| Acquired(self))
    }

    /// Ends all access by any NIC, now. The owner can still read what was written.
    pub fn revoke(&self) -> Result<()> {
        self.region.revoke()
    }

    /// Takes `count` notifications with this id, if that many have come.
    #[inline]
    pub(crate) fn take_notifications(&self, id: u16, count: u64) -> Result<bool> {
        let (Some(taken), Some(counters)) =
            (self.taken.get(usize::from(id)), &self.region.counters)
        else {
            return Err(Error::Invalid(format!(
                "the window has {} notification ids, so none is {id}; see `WindowOptions::notifications`",
                self.taken.len()
            )));
        };
        let arrived = counters.word(8 * usize::from(id));
        let take = |taken: u64| taken.checked_add(count).filter(|&total| total <= arrived);
        let Ok(before) = taken.fetch_update(Relaxed, Relaxed, take) else { return Ok(false) };
        let Region { key, device, .. } = &*self.region;
        record::Sight::Notifications(*key, id, before + count).note_for(|| device.identity().rank);
        Ok(true)
    }

    /// Undoes a taking.
    pub(crate) fn return_notifications(&self, id: u16, count: u64) {
        self.taken[usize::from(id)].fetch_sub(count, Relaxed);
    }

    /// Another owner of the same window.
    pub(crate) fn alias(&self) -> Self {
        Self { region: Arc::clone(&self.region), taken: Arc::clone(&self.taken), queue: self.queue }
    }

    /// Whether the queue with this serial may wait for `ids`.
    #[inline]
    pub(crate) fn check_notifies(&self, serial: u64, ids: &[u16]) -> Result<()> {
        if self.queue != Some(serial) {
            return Err(Error::Invalid(
                "the window does not notify this queue; name it in `WindowOptions::notifications`"
                    .into(),
            ));
        }
        if ids.is_empty() {
            return Err(Error::Invalid("no notification id to wait for; name at least one".into()));
        }
        Ok(())
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Window({} bytes)", self.len())
    }
}

/// A window between [`Window::acquire`] and its release, which is when this is dropped.
#[derive(Debug)]
pub struct Acquired<'a>(&'a Window);

impl Deref for Acquired<'_> {
    type Target = Window;

    fn deref(&self) -> &Window {
        self.0
    }
}

impl Drop for Acquired<'_> {
    fn drop(&mut self) {
        // A failure has stopped the device, which then caches nothing.
        let _ = self.0.region.synchronize();
    }
}
