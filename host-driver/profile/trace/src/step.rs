//! A rank's calls, and all that a replay needs: what it posted, and what it waited for.

/// Marks a sender that a NIC of no job knows only by a number of its own. Aliases have a higher bit.
pub const STRANGER: u32 = 1 << 30;

/// What a [`Step`] is, and what its fields then mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// Process `offset`, of a job of `length` ranks if that is known, has a new endpoint. Its port is
    /// `detail` - 1, and other traces call it `peer` unless that is zero.
    Opened = 96,
    /// Window `key` has the policy `detail`.
    Cached,
    /// A thread stops computing, for the call that site `key` - 1 names, or else for the driver.
    Entered,
    /// It goes on. The call had `length` bytes or elements at `offset`, for rank `peer` - 1.
    Left,
    /// It has made that call `length` more times, which were too short to be timed.
    Repeated,
    /// A descriptor, whose [`Header`] is `detail`.
    Posted,
    /// The program has seen operation `ticket` end with status `detail`. A message's sender, tag and
    /// length are `peer`, `key` and `length`, and `offset` names it if it is now claimed.
    Completed,
    /// The same for a peek, a claim or a part of a multi-receive, whose [`Header`] is `detail`.
    /// Those are recorded only when they find a message.
    Found,
    /// The program has waited for its puts, gets and atomics: for all, or if `detail` is 1, for those
    /// that use its own memory.
    Settled,
    /// It has seen completion counter `detail` reach `length`.
    Counted,
    /// It has seen notification `detail` of window `key` reach `length`.
    Notified,
    /// It has seen the `length` bytes at `offset` of window `key` as it wanted them: after `detail`
    /// writes, or if that is zero, after all so far. The window is its own unless `peer` is 1.
    Saw,
    /// The endpoint has learnt that the sender whom it called `key`, a [`STRANGER`], is `peer`.
    Met,
}

impl Act {
    pub(crate) const ALL: [Self; 13] = {
        use Act::*;
        [
            Opened, Cached, Entered, Left, Repeated, Posted, Completed, Found, Settled, Counted,
            Notified, Saw, Met,
        ]
    };

    #[inline]
    pub(crate) fn decode(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code.wrapping_sub(Self::Opened as u8))).copied()
    }
}

/// One step of a rank. Fields that its [`Act`] has no use for are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the act gives the fields their meaning")]
pub struct Step {
    pub act: Act,
    /// Since 1970.
    pub time_ns: u64,
    pub rank: u16,
    /// The number in its trace of the endpoint, or for a call of the thread.
    pub endpoint: u32,
    pub peer: u32,
    pub key: u64,
    pub offset: u64,
    pub length: u64,
    pub detail: u64,
    /// Pairs an operation with its end. Those that share one may end in any order.
    pub ticket: u64,
}

/// A step's numbers, as they are stored.
pub(crate) type Numbers = [u64; 8];

impl Step {
    /// A step whose other fields are zero.
    #[inline]
    pub const fn new(act: Act, rank: u16, endpoint: u32) -> Self {
        let (time_ns, peer, key, offset, length, detail, ticket) = (0, 0, 0, 0, 0, 0, 0);
        Self { act, time_ns, rank, endpoint, peer, key, offset, length, detail, ticket }
    }

    /// The site of a call, whose region is the call's name.
    #[inline]
    pub fn site(&self) -> Option<usize> {
        let has_one = matches!(self.act, Act::Entered | Act::Repeated);
        usize::try_from(self.key).ok().filter(|_| has_one)?.checked_sub(1)
    }

    #[inline]
    pub(crate) fn numbers(&self) -> Numbers {
        let Self { time_ns, rank, endpoint, peer, key, offset, length, detail, ticket, .. } = *self;
        let owner = u64::from(endpoint) << 16 | u64::from(rank);
        [time_ns, owner, peer.into(), key, offset, length, detail, ticket]
    }

    #[inline]
    pub(crate) fn of(act: Act, numbers: Numbers) -> Option<Self> {
        let [time_ns, owner, peer, key, offset, length, detail, ticket] = numbers;
        let (rank, endpoint) = (owner as u16, (owner >> 16).try_into().ok()?);
        let peer = peer.try_into().ok()?;
        Some(Self { act, time_ns, rank, endpoint, peer, key, offset, length, detail, ticket })
    }
}

/// A descriptor's short fields, with the codes of the host interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "as in a descriptor")]
pub struct Header {
    pub opcode: u8,
    pub flags: u8,
    pub atomic_op: u8,
    pub datatype: u8,
    pub notification: u16,
    pub counter: u8,
    /// Whether the program's sight of its end will be a step.
    pub is_heard: bool,
    /// Whether the next events of the trace are its elements.
    pub has_elements: bool,
}

impl From<Header> for u64 {
    #[inline]
    fn from(it: Header) -> Self {
        let [low, high] = it.notification.to_le_bytes();
        let bits = u8::from(it.is_heard) | u8::from(it.has_elements) << 1;
        let Header { opcode, flags, atomic_op, datatype, counter, .. } = it;
        Self::from_le_bytes([opcode, bits, flags, atomic_op, datatype, low, high, counter])
    }
}

impl From<u64> for Header {
    #[inline]
    fn from(detail: u64) -> Self {
        let [opcode, bits, flags, atomic_op, datatype, low, high, counter] = detail.to_le_bytes();
        let notification = u16::from_le_bytes([low, high]);
        let (is_heard, has_elements) = (bits & 1 != 0, bits & 2 != 0);
        Self { opcode, flags, atomic_op, datatype, notification, counter, is_heard, has_elements }
    }
}
