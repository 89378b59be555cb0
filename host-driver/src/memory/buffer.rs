//! Local memory that yields slices, because the NIC is never writing it while a program holds it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::{Domain, Result};

/// Registered bytes that move into an operation, and come back with its completion or refusal.
///
/// ```compile_fail,E0382
/// # fn example(queue: &mut ferrule::Queue, from: ferrule::Remote, buffer: ferrule::Buffer) {
/// queue.post(ferrule::Work::get(from, buffer));
/// println!("{}", buffer[0]); // The NIC has it now.
/// # }
/// ```
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(5)?);
/// # let peer = window.remote();
/// # window.write(0, b"hello")?;
/// let buffer = job.domain().buffer(5)?;
/// queue.post(ferrule::Work::get(peer.at(0), buffer))?;
/// let completion = queue.wait()?;
/// completion.result()?;
/// assert_eq!(*completion.into_buffer().unwrap(), *b"hello");
/// # Ok::<(), ferrule::Error>(())
/// ```
pub struct Buffer(pub(crate) ferrule_core::Buffer);

impl Domain {
    /// `length` zeroed bytes for the local side of operations.
    pub fn buffer(&self, length: usize) -> Result<Buffer> {
        ferrule_core::Buffer::zeroed(&self.core, length).map(Buffer)
    }

    /// Makes a buffer of `bytes`, where they are.
    pub fn register(&self, bytes: Vec<u8>) -> Result<Buffer> {
        ferrule_core::Buffer::new(&self.core, bytes).map(Buffer)
    }
}

impl Buffer {
    /// Cuts it into buffers of `size` bytes, but for a shorter last one. They share its one
    /// registration, so there can be any number of them.
    ///
    /// # Panics
    /// If `size` is zero.
    pub fn into_chunks(self, size: usize) -> impl ExactSizeIterator<Item = Self> {
        self.0.into_chunks(size).map(Self)
    }

    /// Makes it read-only, so that any number of operations can send from it at once.
    pub fn freeze(self) -> Frozen {
        Frozen(Arc::new(self.0))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Registered bytes that never change. Clones share them.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(4)?);
/// # let peer = window.remote();
/// let frozen = job.domain().register(b"ab".to_vec())?.freeze();
/// for offset in [0, 2] {
///     queue.post(ferrule::Work::put(peer.at(offset), &frozen))?;
/// }
/// queue.flush()?;
/// assert_eq!(window.load::<u32>(0)?.to_ne_bytes(), *b"abab");
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone)]
pub struct Frozen(pub(super) Arc<ferrule_core::Buffer>);

impl Deref for Frozen {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes)", self.len())
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Frozen({} bytes)", self.len())
    }
}
