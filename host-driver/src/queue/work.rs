//! Operations, before they are posted.

use std::fmt;

use ferrule_abi::{AtomicOp, Descriptor, Flags, INLINE_BYTES, Opcode};
use zerocopy::{IntoBytes, transmute};

use super::CompletionCounter;
use crate::element::pack;
use crate::memory::{Holder, Piece};
use crate::{Buffer, Element, Error, Rank, Remote, Sink, Source};

/// Where an operation's local data is.
pub(crate) enum Local<'a> {
    /// In its descriptor, if it has any.
    Inline,
    /// To be copied, or read by the NIC, before its post returns.
    Borrowed(&'a [u8]),
    /// A 16-byte operand is in the descriptor, and this is its compare value.
    Wide([u64; 2]),
    Registered(Holder),
}

/// One operation for [`Queue::post`](crate::Queue::post).
///
/// It gets a completion if it fails, if it brings back a value or a [`Buffer`], or if it is
/// [signalled](Self::signal). A queue's operations on one rank take effect in the order posted.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(16)?);
/// # let peer = window.remote();
/// use ferrule::Work;
///
/// queue.post(Work::put_bytes(peer.at(0), b"data").more())?;
/// queue.post(Work::put_value(peer.at(8), 1_u64).signal(42))?;
/// assert_eq!(queue.wait()?.id(), 42);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[must_use = "work does nothing until it is posted"]
pub struct Work<'a> {
    pub(crate) descriptor: Descriptor,
    pub(crate) local: Local<'a>,
    pub(crate) more: bool,
}

impl<'a> Work<'a> {
    #[inline(always)]
    fn new(descriptor: Descriptor, length: u64, local: Local<'a>) -> Self {
        Self { descriptor: Descriptor { length, ..descriptor }, local, more: false }
    }

    /// Work on local memory that something else keeps alive.
    #[inline(always)]
    pub(super) fn unheld(descriptor: Descriptor, length: usize, local: [u64; 2]) -> Self {
        Self::new(Descriptor { local, ..descriptor }, length as u64, Local::Inline)
    }

    #[inline(always)]
    pub(crate) fn inline(descriptor: Descriptor, length: usize, data: &[u8]) -> Self {
        Self::unheld(descriptor, length, pack(data)).flag(Flags::INLINE)
    }

    #[inline(always)]
    pub(super) fn copied(descriptor: Descriptor, bytes: &'a [u8]) -> Self {
        if bytes.len() <= INLINE_BYTES {
            Self::inline(descriptor, bytes.len(), bytes)
        } else {
            Self::new(descriptor, bytes.len() as u64, Local::Borrowed(bytes))
        }
    }

    #[inline(always)]
    pub(super) fn registered(descriptor: Descriptor, Piece { segment, holder }: Piece) -> Self {
        let signal = if holder.has_buffers() { Flags::SIGNAL } else { Flags::empty() };
        let descriptor = Descriptor { local: [segment.key.0, segment.offset], ..descriptor };
        Self::new(descriptor, segment.length, Local::Registered(holder)).flag(signal)
    }

    #[inline(always)]
    pub(super) fn flag(mut self, flags: Flags) -> Self {
        self.descriptor.flags |= flags;
        self
    }

    #[inline(always)]
    pub(super) fn applying<T: Element>(mut self, op: AtomicOp) -> Self {
        (self.descriptor.atomic_op, self.descriptor.datatype) = (op as u8, T::DATATYPE as u8);
        self
    }

    /// Writes registered memory to `to`, with no copy by the host.
    #[inline(always)]
    pub fn put(to: Remote, from: impl Into<Source>) -> Self {
        Self::registered(to.descriptor(Opcode::Put), from.into().0)
    }

    /// Writes `bytes` to `to`. They are free again once the work is posted; up to 16 travel inline.
    #[inline(always)]
    pub fn put_bytes(to: Remote, bytes: &'a [u8]) -> Self {
        Self::copied(to.descriptor(Opcode::Put), bytes)
    }

    /// Writes one value to `to`.
    #[inline(always)]
    pub fn put_value<T: Element>(to: Remote, value: T) -> Self {
        Self::inline(to.descriptor(Opcode::Put), size_of::<T>(), value.as_bytes())
    }

    /// Fills registered memory from `from`.
    #[inline(always)]
    pub fn get(from: Remote, into: impl Into<Sink>) -> Self {
        Self::registered(from.descriptor(Opcode::Get), into.into().0)
    }

    /// Reads one value, which [`Completion::value`](crate::Completion::value) returns.
    #[inline(always)]
    pub fn get_value<T: Element>(from: Remote) -> Self {
        Self::inline(from.descriptor(Opcode::Get), size_of::<T>(), &[]).flag(Flags::SIGNAL)
    }

    /// Applies `op` to the element at `to`. An `op` that compares does so with zero.
    ///
    /// The window must grant [`Access::ATOMIC`](crate::Access::ATOMIC), and for an atomic that
    /// fetches also [`Access::READ`](crate::Access::READ). Complex numbers have no minimum, maximum
    /// or ordered swap, and only integers have bitwise operations and the masked swap.
    #[inline(always)]
    pub fn atomic<T: Element>(to: Remote, op: AtomicOp, operand: T) -> Self {
        Self::scalar(Opcode::Atomic, to, op, [operand, T::default()])
    }

    /// Like [`atomic`](Self::atomic), and [`Completion::value`](crate::Completion::value) returns
    /// the old value.
    #[inline(always)]
    pub fn fetch<T: Element>(to: Remote, op: AtomicOp, operand: T) -> Self {
        Self::compare_swap(to, op, T::default(), operand)
    }

    /// Like [`fetch`](Self::fetch), for the conditional swaps and the masked swap.
    #[inline(always)]
    pub fn compare_swap<T: Element>(to: Remote, op: AtomicOp, compare: T, operand: T) -> Self {
        Self::scalar(Opcode::FetchAtomic, to, op, [operand, compare]).flag(Flags::SIGNAL)
    }

    #[inline(always)]
    fn scalar<T: Element>(opcode: Opcode, to: Remote, op: AtomicOp, arguments: [T; 2]) -> Self {
        let width = size_of::<T>();
        let (descriptor, [operand, compare]) = (to.descriptor(opcode), arguments);
        let work = if 2 * width <= INLINE_BYTES {
            Self::inline(descriptor, width, arguments.as_bytes())
        } else if op.compares() {
            let descriptor = Descriptor { local: pack(operand.as_bytes()), ..descriptor };
            Self::new(descriptor, width as u64, Local::Wide(pack(compare.as_bytes())))
        } else {
            Self::inline(descriptor, width, operand.as_bytes())
        };
        work.applying::<T>(op)
    }

    /// Applies `op` to a run of `T`s at `to`, each atomically, with one operand from `arguments`
    /// for each. If `op` compares, each operand is followed by its compare value.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
    /// # let peer = window.remote();
    /// use ferrule::{AtomicOp, Work, bytes_of};
    ///
    /// let operands = job.domain().register(bytes_of(&[3_u32, 4]).to_vec())?.freeze();
    /// for _ in 0..2 {
    ///     queue.post(Work::atomic_vector::<u32>(peer.at(0), AtomicOp::Sum, &operands))?;
    /// }
    /// queue.flush()?;
    /// assert_eq!([window.load::<u32>(0)?, window.load(4)?], [6, 8]);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn atomic_vector<T: Element>(
        to: Remote,
        op: AtomicOp,
        arguments: impl Into<Source>,
    ) -> Self {
        Self::registered(to.descriptor(Opcode::Atomic), arguments.into().0).vector::<T>(op)
    }

    /// Like [`atomic_vector`](Self::atomic_vector), and the old values replace the start of
    /// `arguments`.
    pub fn fetch_vector<T: Element>(to: Remote, op: AtomicOp, arguments: impl Into<Sink>) -> Self {
        Self::registered(to.descriptor(Opcode::FetchAtomic), arguments.into().0).vector::<T>(op)
    }

    fn vector<T: Element>(mut self, op: AtomicOp) -> Self {
        let stride = 1 + u64::from(op.compares());
        if !self.descriptor.length.is_multiple_of(stride) {
            // No length at the target describes these arguments. With no opcode, the NIC refuses.
            self.descriptor.opcode = 0;
        }
        self.descriptor.length /= stride;
        self.applying::<T>(op)
    }

    /// Completes when every earlier operation of the queue on `rank` has. Later work goes on.
    pub fn flush(rank: Rank) -> Self {
        let mut work = Self::raw([0; 64]).flag(Flags::SIGNAL);
        (work.descriptor.opcode, work.descriptor.peer) = (Opcode::Flush as u8, rank);
        work
    }

    /// Completes when every earlier operation of the queue has. Later work waits for it.
    pub fn flush_all() -> Self {
        let mut work = Self::flush(0);
        work.descriptor.opcode = Opcode::FlushAll as u8;
        work
    }

    /// A descriptor as it is, to test the NIC's own checks. Not part of the stable interface.
    #[doc(hidden)]
    pub fn raw(bytes: [u8; 64]) -> Self {
        let descriptor = Descriptor { token: 0, ..transmute!(bytes) };
        Self { descriptor, local: Local::Inline, more: false }
    }

    /// Asks for a completion, which carries `id`.
    #[inline(always)]
    pub fn signal(self, id: u64) -> Self {
        self.id(id).flag(Flags::SIGNAL)
    }

    /// Sets the id that a completion would carry, without asking for one.
    #[inline(always)]
    pub fn id(mut self, id: u64) -> Self {
        self.descriptor.id = id;
        self
    }

    /// Holds it back until every earlier operation of the queue, on any rank, is complete.
    ///
    /// That means puts, gets and atomics. Neither a fence nor a flush waits for sends or receives.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(16)?);
    /// # let peer = window.remote();
    /// # let (other, relay) = (peer, job.domain().window(8)?);
    /// # window.store(0, 7_u64)?;
    /// use ferrule::Work;
    ///
    /// // The put forwards what the get brings.
    /// queue.post(Work::get(peer.at(0), &relay))?;
    /// queue.post(Work::put(other.at(8), &relay).fence())?;
    /// assert_eq!(queue.get_value::<u64>(other.at(8))?, 7);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    #[inline(always)]
    pub fn fence(self) -> Self {
        self.flag(Flags::FENCE)
    }

    /// Counts its outcome in a completion counter of the queue that it is posted to.
    #[inline(always)]
    pub fn count(mut self, counter: CompletionCounter) -> Self {
        self.descriptor.counter = counter.index;
        self.flag(Flags::COUNT)
    }

    /// Notifies the window's owner under `id`, once this and the queue's earlier operations on that
    /// rank are visible there.
    #[inline(always)]
    pub fn notify(mut self, id: u16) -> Self {
        self.descriptor.notification = id;
        self.flag(Flags::NOTIFY)
    }

    /// Says that more work follows at once, so that one doorbell serves many operations. It starts
    /// at the latest with the queue's next poll, wait, or post without this.
    ///
    /// It also starts once 128 operations wait, or half of a deeper queue, up to 1,024.
    #[inline(always)]
    pub fn more(mut self) -> Self {
        self.more = true;
        self
    }

    /// Gives back the buffers that moved into it.
    pub fn into_buffers(self) -> Vec<Buffer> {
        match self.local {
            Local::Registered(holder) => holder.into_buffers(),
            _ => Vec::new(),
        }
    }
}

impl fmt::Debug for Work<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Descriptor { opcode, peer, length, id, .. } = self.descriptor;
        write!(
            formatter,
            "Work({:?}, rank {peer}, {length} bytes, id {id})",
            Opcode::decode(opcode)
        )
    }
}

/// Work that a queue did not take, with the reason. Nothing of it has happened.
///
/// `?` makes an [`Error`] of it. A `Box<dyn Error>` cannot hold work that borrows its bytes, so for
/// such work use `.map_err(Error::from)?`.
///
/// ```
/// # let job = ferrule::Job::join()?;
/// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
/// # let peer = window.remote();
/// # let (word, elsewhere) = (peer.at(0), ferrule::soft::devices(1, Default::default())?);
/// // Another device's buffer is refused, and comes back.
/// let foreign = elsewhere[0].domain().buffer(8)?;
/// let refused = queue.post(ferrule::Work::put(word, foreign)).unwrap_err();
/// assert_eq!(refused.work.into_buffers().len(), 1);
///
/// let mut boxed = || -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
///     Ok(queue.post(ferrule::Work::put_value(word, 1_u64))?)
/// };
/// assert!(boxed().is_ok());
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused<'a> {
    /// The work, to post again or to take apart.
    pub work: Work<'a>,
    /// Why it was refused.
    pub error: Error,
}

impl fmt::Display for Refused<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl std::error::Error for Refused<'_> {}

impl From<Refused<'_>> for Error {
    fn from(refused: Refused<'_>) -> Self {
        refused.error
    }
}
