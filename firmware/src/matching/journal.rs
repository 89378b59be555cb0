//! Lets a transaction wait for host memory half way through, on a NIC with no threads.
//!
//! It is run again from the top. Everything that it learnt from outside is replayed from here, and
//! everything that it did is skipped, up to the place where it stopped. So list code reads as if
//! memory never made it wait, and needs only one line of the table cache at a time.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::records::Index;
use crate::dma::Stream;
use crate::platform::Sram;

/// The longest transaction searches nine lists, and reads about 1,200 bytes.
const BYTES: usize = 2048;

/// How far a search or a copy has come. One is a single entry of the journal, however long.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    pub previous: Index,
    pub current: Index,
    pub word: Option<u64>,
}

pub struct Journal<S: Sram> {
    /// Whose transaction is under way.
    owner: Option<Stream>,
    /// Who asked meanwhile, and how many more passes the next turn is kept for them.
    heir: Option<(Stream, u8)>,
    /// Each entry starts at a word, so that a 32-bit core copies it as words.
    words: S::Table<u32>,
    /// In words.
    length: usize,
    position: usize,
    replaying: bool,
    pub bookmark: Option<Bookmark>,
}

impl<S: Sram> Journal<S> {
    pub fn new(sram: &mut S, is_used: bool) -> Self {
        let words = sram.table(if is_used { BYTES / 4 } else { 0 });
        Self {
            owner: None,
            heir: None,
            words,
            length: 0,
            position: 0,
            replaying: false,
            bookmark: None,
        }
    }

    /// Whether a transaction is waiting for memory.
    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        self.owner.is_some()
    }

    #[inline(always)]
    pub fn is_owner(&self, stream: Stream) -> bool {
        self.owner == Some(stream)
    }

    /// Starts or resumes the stream's transaction, unless it is another's turn.
    pub fn begin(&mut self, stream: Stream) -> bool {
        self.replaying = self.is_owner(stream);
        if !self.replaying {
            if self.owner.is_some() || self.heir.is_some_and(|(heir, _)| heir != stream) {
                self.heir.get_or_insert((stream, 2));
                return false;
            }
            (self.owner, self.heir) = (Some(stream), None);
        }
        self.position = 0;
        true
    }

    pub fn end(&mut self) {
        (self.owner, self.bookmark, self.replaying) = (None, None, false);
        self.length = 0;
    }

    /// Returns whether someone only waits for another pass.
    pub fn end_pass(&mut self) -> bool {
        let waits = self.owner.is_none() && self.heir.is_some();
        if waits {
            self.heir = self.heir.and_then(|(heir, passes)| Some((heir, passes.checked_sub(1)?)));
        }
        waits
    }

    /// Whether what the transaction is doing now has been done before.
    pub fn is_replaying(&self) -> bool {
        self.replaying
    }

    /// The next thing that it learnt. With none left, it is where it stopped.
    pub fn replay<T: FromBytes>(&mut self) -> Option<T> {
        let entry = T::read_from_prefix(self.words[self.position..self.length].as_bytes()).ok();
        self.replaying = entry.is_some();
        entry.map(|(value, _)| value).inspect(|_| self.position += size_of::<T>().div_ceil(4))
    }

    pub fn record<T: IntoBytes + Immutable>(&mut self, value: &T) {
        let Self { words, length, .. } = self;
        let room = words[*length..].as_mut_bytes().get_mut(..size_of::<T>());
        room.expect("a transaction's reads are bounded").copy_from_slice(value.as_bytes());
        *length += size_of::<T>().div_ceil(4);
        (self.position, self.bookmark) = (*length, None);
    }
}
