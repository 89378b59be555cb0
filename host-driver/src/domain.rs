//! Protection domains.

use std::fmt;
use std::ptr::NonNull;

use crate::{
    Buffer, Device, Queue, QueueOptions, Result, SharedOptions, SharedQueue, Window, WindowOptions,
};

/// A protection domain: its queues can use its own memory only, as the local side of an operation.
/// Clones are the same domain.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
/// # let peer = window.remote();
/// use ferrule::{Status, Work};
///
/// let foreign = job.device().domain().buffer(8)?;
/// queue.post(Work::put(peer.at(0), foreign))?;
/// assert_eq!(queue.wait()?.status(), Status::LocalKey);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone)]
pub struct Domain {
    pub(crate) device: Device,
    pub(crate) core: ferrule_core::Domain,
}

impl Domain {
    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// A work queue with its completion queue.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_with(QueueOptions::new())
    }

    /// The same, with options.
    pub fn queue_with(&self, options: QueueOptions) -> Result<Queue> {
        Queue::new(self, options)
    }

    /// A queue that any number of threads and tasks use at once.
    pub fn shared_queue(&self) -> Result<SharedQueue> {
        self.shared_queue_with(SharedOptions::new())
    }

    /// The same, with [`SharedOptions`] or [`QueueOptions`].
    pub fn shared_queue_with(&self, options: impl Into<SharedOptions>) -> Result<SharedQueue> {
        SharedQueue::new(self, options.into())
    }

    /// `length` zeroed bytes that peers may read, write and apply atomics to.
    pub fn window(&self, length: usize) -> Result<Window> {
        self.window_with(length, WindowOptions::new())
    }

    /// The same, with options.
    pub fn window_with(&self, length: usize, options: WindowOptions<'_>) -> Result<Window> {
        Window::new(self, length, options)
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
        unsafe { Window::over(self, bytes, options) }
    }

    /// `length` zeroed bytes for the local side of operations.
    pub fn buffer(&self, length: usize) -> Result<Buffer> {
        ferrule_core::Buffer::zeroed(&self.core, length).map(Buffer)
    }

    /// Makes a buffer of `bytes`, where they are.
    pub fn register(&self, bytes: Vec<u8>) -> Result<Buffer> {
        ferrule_core::Buffer::new(&self.core, bytes).map(Buffer)
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Domain({:?})", self.device)
    }
}
