//! One operation on scattered elements of a window.

use ferrule_abi::{AtomicOp, Flags, Opcode};
use ferrule_core::entry_bytes;

use super::Work;
use crate::element::pack;
use crate::memory::Piece;
use crate::{Element, Remote, Sink, Source};

/// The entry of an [indexed](Work::atomic_indexed) operation for an element of up to 8 bytes.
#[inline(always)]
pub fn entry<T: Element>(offset: u64, operand: T) -> [u8; 16] {
    const { assert!(size_of::<T>() <= 8, "a wider element's entry is longer") };
    zerocopy::transmute!([offset, pack(operand.as_bytes())[0]])
}

/// An indexed operation names each of its elements by an *entry*: a `u64` of bytes from a place in a
/// window, and then the element's operands, padded to 8 bytes. [`entry`] makes the usual kind.
///
/// The elements are checked and applied in order, as each would be alone, and may repeat. One that
/// is out of bounds or misaligned gives [`Error::Element`](crate::Error::Element) with its index:
/// the earlier ones have been applied, and no later one is.
impl Work<'_> {
    /// Applies `op` to the `T` that each of `entries` names, counting from `base`. If `op` compares,
    /// each operand is followed by its compare value, which `[f64; 2]` has no room for.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(64)?);
    /// # let peer = window.remote();
    /// use ferrule::{AtomicOp, Work, entry};
    ///
    /// let entries = [entry(40, 1_u32), entry(4, 2_u32), entry(40, 3_u32)];
    /// let entries = job.domain().register(entries.concat())?;
    /// queue.post(Work::atomic_indexed::<u32>(peer.at(0), AtomicOp::Sum, entries))?;
    /// queue.wait()?.result()?;
    /// assert_eq!([window.load::<u32>(4)?, window.load(40)?], [2, 4]);
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn atomic_indexed<T: Element>(
        base: Remote,
        op: AtomicOp,
        entries: impl Into<Source>,
    ) -> Self {
        Self::indexed::<T>(Opcode::Atomic, base, op, entries.into().0).applying::<T>(op)
    }

    /// Like [`atomic_indexed`](Self::atomic_indexed), and the old values replace the start of
    /// `entries`, one right after another.
    pub fn fetch_indexed<T: Element>(base: Remote, op: AtomicOp, entries: impl Into<Sink>) -> Self {
        Self::indexed::<T>(Opcode::FetchAtomic, base, op, entries.into().0).applying::<T>(op)
    }

    /// Writes each entry's operand to the place that it names.
    pub fn put_indexed<T: Element>(base: Remote, entries: impl Into<Source>) -> Self {
        Self::indexed::<T>(Opcode::Put, base, AtomicOp::Write, entries.into().0)
    }

    /// Reads the `T` that each entry names. The values replace the start of `entries`, one right after
    /// another. An entry is the offset alone, padded to the width of a `T` if that is more.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(8)?);
    /// # let peer = window.remote();
    /// use ferrule::{Work, bytes_of};
    ///
    /// window.write(0, b"abcdefgh")?;
    /// let offsets = job.domain().register(bytes_of(&[5_u64, 0, 3, 4]).to_vec())?;
    /// queue.post(Work::get_indexed::<u8>(peer.at(0), offsets))?;
    /// assert_eq!(queue.wait()?.into_buffer().unwrap()[..4], *b"fade");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn get_indexed<T: Element>(base: Remote, entries: impl Into<Sink>) -> Self {
        Self::indexed::<T>(Opcode::Get, base, AtomicOp::Read, entries.into().0)
    }

    fn indexed<T: Element>(opcode: Opcode, base: Remote, op: AtomicOp, entries: Piece) -> Self {
        let mut work = Self::registered(base.descriptor(opcode), entries).flag(Flags::INDEXED);
        let (descriptor, width) = (&mut work.descriptor, size_of::<T>());
        let stride = entry_bytes(opcode, op, width) as u64;
        if !descriptor.length.is_multiple_of(stride) {
            // No count of elements describes these entries. With no opcode, the NIC refuses.
            descriptor.opcode = 0;
        }
        (descriptor.length, descriptor.datatype) =
            (descriptor.length / stride * width as u64, T::DATATYPE as u8);
        work
    }
}
