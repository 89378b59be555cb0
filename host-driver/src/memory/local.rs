//! The local side of an operation, which keeps its memory alive until the operation is over.

use std::ops::Range;
use std::sync::Arc;

use ferrule_abi::{Key, Segment};

use super::{Buffer, Frozen, Region, Window};

pub(crate) enum Holder {
    Buffer(Buffer),
    Shared(Arc<Region>),
}

impl Holder {
    pub fn region(&self) -> &Region {
        match self {
            Self::Buffer(buffer) => &buffer.0,
            Self::Shared(region) => region,
        }
    }
}

pub(crate) struct Piece {
    pub segment: Segment,
    pub holder: Holder,
}

impl Piece {
    /// The NIC checks the range. A reversed one is too long for any region.
    #[inline]
    pub fn new(key: Key, range: Range<usize>, holder: Holder) -> Self {
        let length = range.end.checked_sub(range.start).map_or(u64::MAX, |length| length as u64);
        Self { segment: Segment { key, offset: range.start as u64, length }, holder }
    }
}

pub(crate) enum Pieces {
    One(Piece),
    List(Vec<Piece>),
}

impl Pieces {
    fn join(parts: impl Iterator<Item = Self>) -> Self {
        let mut list = Vec::new();
        for part in parts {
            match part {
                Self::One(piece) => list.push(piece),
                Self::List(pieces) => list.extend(pieces),
            }
        }
        Self::List(list)
    }

    #[inline]
    pub fn as_slice(&self) -> &[Piece] {
        match self {
            Self::One(piece) => std::slice::from_ref(piece),
            Self::List(pieces) => pieces,
        }
    }

    #[inline]
    pub fn length(&self) -> u64 {
        self.as_slice().iter().fold(0, |sum, piece| sum.saturating_add(piece.segment.length))
    }

    pub fn has_buffers(&self) -> bool {
        self.as_slice().iter().any(|piece| matches!(piece.holder, Holder::Buffer(_)))
    }

    pub fn into_buffers(self) -> impl Iterator<Item = Buffer> {
        let (one, list) = match self {
            Self::One(piece) => (Some(piece), Vec::new()),
            Self::List(pieces) => (None, pieces),
        };
        one.into_iter().chain(list).filter_map(|piece| match piece.holder {
            Holder::Buffer(buffer) => Some(buffer),
            Holder::Shared(_) => None,
        })
    }
}

/// Local memory that an operation reads: a [`Buffer`], a [`Frozen`], a [`Window`], a slice of one,
/// or several of those.
pub struct Source(pub(crate) Pieces);

/// Local memory that an operation may write: a [`Buffer`], a [`Window`], a slice of one, or several
/// of those.
pub struct Sink(pub(crate) Pieces);

impl Source {
    #[inline]
    pub(crate) fn of(piece: Piece) -> Self {
        Self(Pieces::One(piece))
    }

    /// The `parts` one after another, at most [`limits::SEGMENTS`](crate::limits::SEGMENTS).
    pub fn gather(parts: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Pieces::join(parts.into_iter().map(|part| part.into().0)))
    }
}

impl Sink {
    #[inline]
    pub(crate) fn of(piece: Piece) -> Self {
        Self(Pieces::One(piece))
    }

    /// The `parts` one after another, at most [`limits::SEGMENTS`](crate::limits::SEGMENTS).
    pub fn scatter(parts: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Pieces::join(parts.into_iter().map(|part| part.into().0)))
    }
}

impl From<Buffer> for Sink {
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
    fn from(memory: T) -> Self {
        Self(memory.into().0)
    }
}

impl From<&Frozen> for Source {
    fn from(frozen: &Frozen) -> Self {
        frozen.slice(0..frozen.len())
    }
}
