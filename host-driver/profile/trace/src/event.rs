//! What a trace holds.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// What a trace recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Source {
    /// The loads and stores of a process's threads.
    Threads = 1,
    /// The operations that a process posted to its NICs.
    Nic = 2,
}

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A thread read memory.
    Load = 1,
    /// A thread wrote memory.
    Store = 2,
    /// A thread read and wrote memory in one atomic step.
    Update = 3,
    /// The threads met, so nothing before this ran at the same time as anything after it.
    Phase = 4,
    /// This phase hands out its work on demand, so who does how much is up to the scheduler. If
    /// `awaited`, a gap in the recording starts instead.
    OnDemand = 5,
    /// What the thread has done so far comes before every later [`Acquire`](Self::Acquire) of
    /// `address`. If `awaited`, the thread ends.
    Release = 6,
    /// The other half. If `awaited`, nothing else will acquire those releases.
    Acquire = 7,
    /// A thread took the lock at `address`; if `awaited`, beside other readers. With no length, it
    /// has held it since before a gap.
    Lock = 8,
    /// It let go. If `awaited`, so did all threads.
    Unlock = 9,
    /// The lock at `address` is used with a condition variable.
    Monitor = 10,
    /// Some threads waited for each other, which ends the phase whose balance is judged.
    Meeting = 11,
    /// A gap in the recording ends.
    Resume = 12,
    /// `window` bytes at `address` were allocated; if `awaited`, as the thread's stack. If `peer` is
    /// 1, a block that was there has only changed its size.
    Allocate = 13,
    /// Module number `peer` is loaded at `address`.
    Mapped = 14,
    /// The function at the site has a frame of `window` bytes at `address`, and its frame pointer
    /// is `time_ns`.
    Frame = 15,
    /// A put to a window of `peer`.
    Put = 16,
    /// A get from one.
    Get = 17,
    /// An atomic operation on one.
    Atomic = 18,
    /// An atomic operation that returns the old values.
    FetchAtomic = 19,
    /// A message to `peer`.
    Send = 20,
    /// A wait for the earlier operations on `peer`.
    Flush = 21,
    /// A wait for all earlier operations.
    FlushAll = 22,
    /// `peer` made `window` with a policy that lets its NIC keep lines.
    CachedWindow = 23,
    /// Other traces call this process `peer`, a number that is no rank. A NIC outside any job knows
    /// its peers only by their addresses. [`Merged`](crate::Merged) replaces aliases with ranks.
    Alias = 24,
    /// The same, for a process that no launcher gave a rank. Its trace's index serves as one.
    UnrankedAlias = 25,
}

impl Kind {
    #[inline]
    pub(crate) fn decode(code: u8, source: Source) -> Option<Self> {
        use Kind::*;
        let (kinds, first): (&[Self], Self) = match source {
            Source::Threads => (
                &[
                    Load, Store, Update, Phase, OnDemand, Release, Acquire, Lock, Unlock, Monitor,
                    Meeting, Resume, Allocate, Mapped, Frame,
                ],
                Load,
            ),
            Source::Nic => (
                &[
                    Put,
                    Get,
                    Atomic,
                    FetchAtomic,
                    Send,
                    Flush,
                    FlushAll,
                    CachedWindow,
                    Alias,
                    UnrankedAlias,
                ],
                Put,
            ),
        };
        kinds.get(usize::from(code.wrapping_sub(first as u8))).copied()
    }

    /// Whether it is a NIC's atomic operation, fetching or not.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Atomic | Self::FetchAtomic)
    }
}

/// One access or operation. Fields that its kind has no use for are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: Kind,
    /// The thread or rank that did it.
    pub actor: u32,
    /// Where in the program: an index of the trace's [`Site`]s.
    pub site: u32,
    /// When an operation was posted, since 1970. It orders the events of different traces.
    pub time_ns: u64,
    /// The target's rank.
    pub peer: u32,
    /// The key of the target's window.
    pub window: u64,
    /// The first byte: an address for a thread, an offset in the window for an operation.
    pub address: u64,
    /// How many bytes. An operation is recorded as posted, even if the NIC then refuses it.
    pub length: u64,
    /// Whether the operation notifies its target.
    pub notifies: bool,
    /// Whether the call that posted the operation also waited for it, or whether a thread's
    /// load or store is atomic.
    pub awaited: bool,
}

impl Event {
    /// An event whose other fields are zero.
    #[inline]
    pub const fn new(kind: Kind, actor: u32, site: u32) -> Self {
        Self {
            kind,
            actor,
            site,
            time_ns: 0,
            peer: 0,
            window: 0,
            address: 0,
            length: 0,
            notifies: false,
            awaited: false,
        }
    }
}

/// A place in a program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// The region that the program had named, or nothing.
    pub region: String,
    /// The call stack, innermost first.
    pub frames: Vec<Frame>,
}

/// One instruction of a call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// An index of the trace's [`Module`]s.
    pub module: u32,
    /// An address inside the instruction, as the module's file numbers it.
    pub address: u64,
}

/// A program or shared library, and enough to tell whether it has been rebuilt since.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its file.
    pub path: PathBuf,
    /// The file's size.
    pub bytes: u64,
    /// When the file was last written, since 1970.
    pub modified_ns: u64,
}

impl Module {
    /// The file at `path`, as it is now.
    pub fn at(path: PathBuf) -> io::Result<Self> {
        let file = path.metadata()?;
        let modified_ns = file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec());
        Ok(Self { path, bytes: file.len(), modified_ns: modified_ns.cast_unsigned() })
    }
}
