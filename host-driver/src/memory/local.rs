//! The local side of an operation, which keeps its memory alive until the operation is over.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use ferrule_abi::{Key, Segment};
use ferrule_core::Region;

use super::{Buffer, Frozen, Window};

/// What keeps an operation's local memory alive.
pub(crate) enum Holder {
    Buffer(Buffer),
    Shared(Arc<Region>),
    /// A scatter list, none of whose pieces is one itself.
    #[expect(clippy::box_collection, reason = "a holder must fit two registers")]
    List(Box<Vec<Piece>>),
}

impl Holder {
    /// Its region, unless it is a list.
    #[inline(always)]
    pub fn region(&self) -> Option<&Region> {
        match self {
            Self::Buffer(buffer) => Some(buffer.0.region()),
            Self::Shared(region) => Some(region),
            Self::List(_) => None,
        }
    }

    #[inline(always)]
    pub fn has_buffers(&self) -> bool {
        let is_buffer = |holder: &Self| matches!(holder, Self::Buffer(_));
        match self {
            Self::List(pieces) => pieces.iter().any(|piece| is_buffer(&piece.holder)),
            _ => is_buffer(self),
        }
    }

    pub fn into_buffers(self) -> Vec<Buffer> {
        match self {
            Self::Buffer(buffer) => vec![buffer],
            Self::Shared(_) => Vec::new(),
            Self::List(pieces) => {
                pieces.into_iter().flat_map(|piece| piece.holder.into_buffers()).collect()
            }
        }
    }
}

pub(crate) struct Piece {
    pub segment: Segment,
    pub holder: Holder,
}

/// `range` of the bytes `owned` of a region. One that is not inside them becomes too long for any
/// region, so that the NIC refuses it like any other.
#[inline(always)]
fn segment(key: Key, owned: &Range<usize>, range: Range<usize>) -> Segment {
    if range.start > range.end || range.end > owned.end - owned.start {
        return Segment { key, offset: 1, length: u64::MAX };
    }
    Segment {
        key,
        offset: (owned.start + range.start) as u64,
        length: (range.end - range.start) as u64,
    }
}

impl Piece {
    fn join(parts: impl Iterator<Item = Self>) -> Self {
        let mut list = Vec::new();
        for part in parts {
            match part.holder {
                Holder::List(pieces) => list.extend(*pieces),
                _ => list.push(part),
            }
        }
        if list.len() == 1 {
            return list.remove(0);
        }
        let length = list.iter().fold(0_u64, |sum, piece| sum.saturating_add(piece.segment.length));
        Self {
            segment: Segment { length, ..Segment::default() },
            holder: Holder::List(list.into()),
        }
    }
}

/// Local memory that an operation reads: a [`Buffer`], a [`Frozen`], a [`Window`], a slice of one,
/// or several of those.
pub struct Source(pub(crate) Piece);

/// Local memory that an operation may write: a [`Buffer`], a [`Window`], a slice of one, or several
/// of those.
pub struct Sink(pub(crate) Piece);

impl Source {
    /// The `parts` one after another, at most [`limits::SEGMENTS`](crate::limits::SEGMENTS), for a
    /// put.
    ///
    /// ```
    /// # let job = ferrule::Job::join()?;
    /// # let (mut queue, window) = (job.domain().queue()?, job.domain().window(4)?);
    /// # let peer = window.remote();
    /// use ferrule::{Source, Work};
    ///
    /// let letters = job.domain().register(b"abcdef".to_vec())?.freeze();
    /// queue.post(Work::put(peer.at(0), Source::gather([letters.slice(4..6), letters.slice(0..2)])))?;
    /// queue.flush()?;
    /// assert_eq!(window.load::<u32>(0)?.to_ne_bytes(), *b"efab");
    /// # Ok::<(), ferrule::Error>(())
    /// ```
    pub fn gather(parts: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Piece::join(parts.into_iter().map(|part| part.into().0)))
    }
}

impl Sink {
    /// The `parts` one after another, at most [`limits::SEGMENTS`](crate::limits::SEGMENTS), for a
    /// get.
    pub fn scatter(parts: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Piece::join(parts.into_iter().map(|part| part.into().0)))
    }
}

impl Buffer {
    /// The whole buffer, for an operation that uses only `range` of it.
    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Sink {
        let segment = segment(self.0.region().key, self.0.range(), range);
        Sink(Piece { segment, holder: Holder::Buffer(self) })
    }
}

impl Frozen {
    /// Part of it, to send from.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Source {
        let segment = segment(self.0.region().key, self.0.range(), range);
        Source(Piece { segment, holder: Holder::Shared(Arc::clone(self.0.region())) })
    }
}

impl Window {
    /// Part of it, as the local side of an operation.
    pub fn slice(&self, range: Range<usize>) -> Sink {
        let segment = segment(self.region.key, &(0..self.len()), range);
        Sink(Piece { segment, holder: Holder::Shared(Arc::clone(&self.region)) })
    }
}

impl From<Buffer> for Sink {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        let length = buffer.len();
        buffer.slice(0..length)
    }
}

impl From<&Window> for Sink {
    fn from(window: &Window) -> Self {
        window.slice(0..window.len())
    }
}

impl<T: Into<Sink>> From<T> for Source {
    #[inline(always)]
    fn from(memory: T) -> Self {
        Self(memory.into().0)
    }
}

impl From<&Frozen> for Source {
    #[inline(always)]
    fn from(frozen: &Frozen) -> Self {
        frozen.slice(0..frozen.len())
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Source({} bytes)", self.0.segment.length)
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Sink({} bytes)", self.0.segment.length)
    }
}
