//! Local memory that yields slices, because the NIC is never writing it while a program holds it.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use super::{Holder, Piece, Sink, Source, local};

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

impl Buffer {
    /// The whole buffer, for an operation that uses only `range` of it.
    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Sink {
        let segment = local::segment(self.0.region().key, self.0.range(), range);
        Sink(Piece { segment, holder: Holder::Buffer(self) })
    }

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
pub struct Frozen(Arc<ferrule_core::Buffer>);

impl Frozen {
    /// Part of it, to send from.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Source {
        let segment = local::segment(self.0.region().key, self.0.range(), range);
        Source(Piece { segment, holder: Holder::Shared(Arc::clone(self.0.region())) })
    }
}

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
