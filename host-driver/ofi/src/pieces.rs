//! The program's memory that an operation reads or writes.

use std::alloc::{Layout, alloc_zeroed};
use std::ptr::{NonNull, copy_nonoverlapping, with_exposed_provenance_mut};

use ferrule_abi::INLINE_BYTES;
use ferrule_ofi_abi::*;

use crate::error::{Errno, Result, require};
use crate::limits;

/// Ranges that are valid until their operation completes, or for the call if it injects.
pub enum Pieces {
    One(Piece),
    Several(Box<[Piece]>),
}

#[derive(Clone, Copy)]
pub struct Piece {
    address: usize,
    length: usize,
}

impl Piece {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.address
    }

    /// Its bytes, for a call that sends them.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        let start = NonNull::new(with_exposed_provenance_mut(self.address));
        // SAFETY: the promise made to `Pieces::new`, which allows null only for no bytes.
        unsafe {
            std::slice::from_raw_parts(start.unwrap_or(NonNull::dangling()).as_ptr(), self.length)
        }
    }

    #[inline(always)]
    fn read(self, into: &mut [u8]) {
        let (from, length) = (with_exposed_provenance_mut(self.address), self.length);
        // SAFETY: the promise made to `Pieces::new`.
        unsafe { copy_nonoverlapping(from, into[..length].as_mut_ptr(), length) }
    }

    /// Fills as much of it as `bytes` reach, and returns the rest of those.
    #[inline(always)]
    fn write(self, bytes: &[u8]) -> &[u8] {
        let (to, length) =
            (with_exposed_provenance_mut(self.address), self.length.min(bytes.len()));
        // SAFETY: the promise made to `Pieces::new`.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), to, length) };
        &bytes[length..]
    }
}

impl Pieces {
    pub const NONE: Self = Self::One(Piece { address: 0, length: 0 });

    /// Takes starts and lengths.
    ///
    /// # Safety
    /// They are valid for their operation, as libfabric asks of a program.
    #[inline(always)]
    pub unsafe fn new(mut ranges: impl ExactSizeIterator<Item = (Any, usize)>) -> Result<Self> {
        let piece = |(start, length): (Any, usize)| {
            require(length <= limits::MESSAGE_BYTES, FI_EMSGSIZE)?;
            require(!start.is_null() || length == 0, FI_EINVAL)?;
            Ok(Piece { address: start.expose_provenance(), length })
        };
        match ranges.len() {
            0 | 1 => ranges.next().map_or(Ok(Self::NONE), |range| piece(range).map(Self::One)),
            2..=limits::PIECES => ranges.map(piece).collect::<Result<_>>().map(Self::Several),
            _ => Err(Errno(FI_EINVAL)),
        }
    }

    #[inline(always)]
    fn all(&self) -> &[Piece] {
        match self {
            Self::One(piece) => std::slice::from_ref(piece),
            Self::Several(pieces) => pieces,
        }
    }

    #[inline(always)]
    pub fn length(&self) -> usize {
        match self {
            Self::One(piece) => piece.length,
            Self::Several(all) => all.iter().fold(0, |sum, it| it.length.saturating_add(sum)),
        }
    }

    /// Copies them to the start of `into`, which has room.
    #[inline(always)]
    pub fn gather(&self, mut into: &mut [u8]) {
        for piece in self.all() {
            piece.read(into);
            into = &mut into[piece.length..];
        }
    }

    /// Their bytes, which fit a descriptor.
    #[inline(always)]
    pub fn inline(self) -> [u64; 2] {
        let mut word = [0; 8];
        // The commonest length is worth a copy that is no call.
        if let Self::One(Piece { address, length: 8 }) = self {
            Piece { address, length: 8 }.read(&mut word);
            return [u64::from_le_bytes(word), 0];
        }
        let (low, high) = self.moved().gather_words();
        [low, high]
    }

    #[inline(never)]
    fn gather_words(self) -> (u64, u64) {
        let mut bytes = [0; INLINE_BYTES];
        self.gather(&mut bytes);
        <[u64; 2]>::into(zerocopy::transmute!(bytes))
    }

    /// The same pieces in a new place. Lending the old one to a rare path would keep it in memory
    /// on every path.
    #[inline(always)]
    pub fn moved(self) -> Self {
        match self {
            Self::One(piece) => Self::One(piece),
            Self::Several(all) => Self::Several(all),
        }
    }

    #[inline(always)]
    pub fn into_vec(self) -> Result<Vec<u8>> {
        self.moved().to_vec()
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = zeroed(self.length())?;
        self.gather(&mut bytes);
        Ok(bytes)
    }

    /// Fills them from `bytes`, as far as those reach.
    pub fn scatter(&self, bytes: &[u8]) {
        self.all().iter().fold(bytes, |rest, piece| piece.write(rest));
    }
}

/// Its pages are not touched, so a long receive that gets a short message takes little memory.
pub fn zeroed(length: usize) -> Result<Vec<u8>> {
    if length == 0 {
        return Ok(Vec::new());
    }
    let layout = Layout::array::<u8>(length).or(Err(Errno(FI_ENOMEM)))?;
    // SAFETY: the layout is not empty, and a vector of that many bytes has the same.
    unsafe {
        let start = NonNull::new(alloc_zeroed(layout)).ok_or(Errno(FI_ENOMEM))?;
        Ok(Vec::from_raw_parts(start.as_ptr(), length, length))
    }
}
