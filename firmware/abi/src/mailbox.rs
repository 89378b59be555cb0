//! How a host commands a card's core: the first 1 KiB of its [mailbox](crate::card::bar::MAILBOX).
//!
//! The host writes a request and then a new serial. The card writes the reply and then repeats that
//! serial. One request is under way at a time. The host clears the magic and the state while it
//! holds the card in reset.

use core::fmt;

use crate::datagram::Contact;
use crate::{Boot, ContextId, HostAddress, Peer};

/// The mailbox's size in 32-bit words.
pub const WORDS: usize = 256;
/// The longest body of a request or a reply.
pub const BODY_BYTES: usize = 272;
/// The most bytes of an image in one [`Code::WriteImage`].
pub const IMAGE_PIECE: usize = 256;
/// The longest fault message.
pub const FAULT_BYTES: usize = 248;
/// The most peers in one [`Code::Introduce`].
pub const PEERS_AT_ONCE: usize = (BODY_BYTES - 4) / size_of::<Introduction>();
/// The most clients that share a card.
pub const MAX_CLIENTS: usize = 16;

/// Where each part of the mailbox starts, in words. The first three never move.
pub mod word {
    /// [`Identity::MAGIC`](crate::Identity::MAGIC), once the rest is valid.
    pub const MAGIC: usize = 0;
    /// [`Identity::VERSION`](crate::Identity::VERSION).
    pub const VERSION: usize = 1;
    /// A [`State`](super::State).
    pub const STATE: usize = 2;
    /// Changes at least ten times a second while the core runs.
    pub const HEARTBEAT: usize = 3;
    /// The session of the last [`Division`](super::Division). A restart makes it zero.
    pub const SESSION: usize = 4;
    /// The length of the fault message.
    pub const FAULT_LENGTH: usize = 5;
    /// The serial of the latest request.
    pub const REQUEST_SERIAL: usize = 6;
    /// The serial of the latest request that has its reply.
    pub const REPLY_SERIAL: usize = 7;
    /// An [`Envelope`](super::Envelope) that holds a [`Code`](super::Code), then the body.
    pub const REQUEST: usize = 32;
    /// An [`Envelope`](super::Envelope) that holds a [`Verdict`](super::Verdict), then the body.
    pub const REPLY: usize = 112;
    /// The fault message, in UTF-8.
    pub const FAULT: usize = 192;
}

const _: () = assert!(word::REQUEST + 1 + BODY_BYTES / 4 <= word::REPLY);
const _: () = assert!(word::REPLY + 1 + BODY_BYTES / 4 <= word::FAULT);
const _: () = assert!(word::FAULT + FAULT_BYTES / 4 <= WORDS);

codes! {
    /// What the core is doing.
    pub enum State {
        /// It serves every request.
        Ready = 1,
        /// It has stopped its NICs for the reason in the fault message. It may still serve
        /// [`Code::Describe`], the log and updates.
        Faulted = 2,
    }
}

codes! {
    /// What a request asks for, and what the bodies hold.
    pub enum Code {
        /// Replies with a [`Description`].
        Describe = 1,
        /// Takes a [`Division`]. No client may be open.
        Divide = 2,
        /// Takes a [`Network`]. No client may be open.
        SetNetwork = 3,
        /// Takes an [`Opening`], reserves a client, and replies with a [`Grant`].
        Open = 4,
        /// Takes a [`Start`], and starts the client's NIC.
        Boot = 5,
        /// Takes a 32-bit rank, and an [`Introduction`] each for it and those that follow.
        Introduce = 6,
        /// Takes a 32-bit [`Presence`](crate::Presence), and stops the client. The verdict is
        /// [`Verdict::Again`] until it touches no host memory and its peers have been told.
        Stop = 7,
        /// Takes a 32-bit position in the log. Replies with the position of the oldest byte from
        /// there on that the card still has, and then bytes.
        ReadLog = 8,
        /// Takes an image's header, and erases the slot that is not running.
        BeginUpdate = 9,
        /// Takes a 32-bit offset, and the image's next bytes.
        WriteImage = 10,
        /// Checks what was written, and has the next boot try it.
        CommitUpdate = 11,
        /// Makes the running image the one that later boots choose.
        ConfirmImage = 12,
        /// Takes a 32-bit offset in the client's [`Counters`](crate::Counters). Replies with its rank
        /// and its peers, 32 bits each, and then bytes from there on.
        ReadCounters = 13,
    }
}

codes! {
    /// How a request ended.
    pub enum Verdict {
        /// It was carried out.
        Done = 0,
        /// It is under way: ask again.
        Again = 1,
        /// The code is unknown, the body is wrong, or it came out of turn.
        Malformed = 2,
        /// It needs a card with no open client.
        InUse = 3,
        /// Every client is taken, or the card cannot have as many.
        NoClient = 4,
        /// A client's memory cannot hold as many peers.
        TooManyPeers = 5,
        /// The card cannot use that address or port.
        BadNetwork = 6,
        /// The image is corrupt, or for another board.
        BadImage = 7,
        /// The flash is missing, does not answer, or does not hold what was written.
        FlashFailed = 8,
        /// The firmware has stopped.
        Faulted = 9,
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Done => "done",
            Self::Again => "the card has not finished",
            Self::Malformed => "the card did not understand the request",
            Self::InUse => "ranks are running on the card",
            Self::NoClient => "the card has no room for another rank",
            Self::TooManyPeers => "the card's memory cannot hold that many peers",
            Self::BadNetwork => "the card cannot use that address or port",
            Self::BadImage => "the image is corrupt or for another board",
            Self::FlashFailed => "the card's flash failed",
            Self::Faulted => "the card's firmware has stopped",
        })
    }
}

codes! {
    /// What an image is built for.
    pub enum BoardId {
        /// The model's PCI face.
        Model = 1,
        /// QEMU's RISC-V machine.
        Qemu = 2,
        /// The gateware under Verilator.
        Verilator = 3,
        /// The Xilinx AC701.
        Ac701 = 4,
        /// The Xilinx KC705.
        Kc705 = 5,
        /// The SQRL Acorn CLE-215+.
        Acorn = 6,
    }
}

impl BoardId {
    /// Its name on command lines.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Qemu => "qemu",
            Self::Verilator => "verilator",
            Self::Ac701 => "ac701",
            Self::Kc705 => "kc705",
            Self::Acorn => "acorn",
        }
    }
}

layout! {
    /// The first word of a request or a reply.
    pub struct Envelope: 4 {
        /// A [`Code`] or a [`Verdict`].
        pub code: u8,
        /// The client that it concerns, if any.
        pub client: u8,
        /// The bytes of the body.
        pub length: u16,
    }
}

layout! {
    /// What a card is.
    pub struct Description: 48 {
        /// The running image's version, padded with zeros.
        pub version: [u8; 16],
        /// Tells the running image from other builds.
        pub build: u32,
        /// A [`BoardId`].
        pub board: u8,
        /// The flash slot that it booted from: 1 or 2, or 0 for neither.
        pub slot: u8,
        /// The most clients that it can be divided among.
        pub max_clients: u8,
        /// The clients that it is divided among.
        pub clients: u8,
        /// Its contexts, which the clients share equally.
        pub contexts: u16,
        /// A bit for each client that is open.
        pub open: u16,
        /// Its place on the network.
        pub network: Network,
        /// Zero.
        pub reserved: u16,
    }
}

layout! {
    /// How a card's memory and contexts are shared.
    pub struct Division: 8 {
        /// Any number but zero, by which the host can tell that the card has not restarted.
        pub session: u32,
        /// How many equal shares there are.
        pub clients: u32,
    }
}

layout! {
    /// A card's place on the network.
    pub struct Network: 18 {
        /// Its IPv4 address. With zeros, its clients reach only each other.
        pub ip: [u8; 4],
        /// Its router, or zeros.
        pub gateway: [u8; 4],
        /// Its Ethernet address, or zeros for one of its own choice.
        pub mac: [u8; 6],
        /// The first client's UDP port, which the others' follow, or zero for the card's choice.
        pub port: u16,
        /// The bits of its subnet's prefix.
        pub prefix: u16,
    }
}

layout! {
    /// An IPv4 address with a UDP port.
    pub struct Socket: 6 {
        /// The address.
        pub ip: [u8; 4],
        /// The port.
        pub port: u16,
    }
}

layout! {
    /// What a new client's NIC will be.
    pub struct Opening: 32 {
        /// Its random [`Contact::key`].
        pub key: u64,
        /// Its random [`Contact::incarnation`].
        pub incarnation: u32,
        /// Its own number, or [`Opening::NO_JOB`].
        pub rank: Peer,
        /// The NICs that it can reach, itself included.
        pub peers: u32,
        /// How long a peer may fail to answer.
        pub timeout_ms: u32,
        /// Its longest IP packet. The card keeps below that if it must.
        pub mtu: u32,
        /// Zero.
        pub reserved: u32,
    }
}

impl Opening {
    /// The rank of a NIC whose host numbers its peers as it meets them. It is itself number 0, and
    /// tells who has sent a datagram by the incarnation, so no two of its peers may share one.
    pub const NO_JOB: Peer = Peer::MAX;

    /// The NIC's number for itself.
    #[inline]
    pub const fn own_number(&self) -> Peer {
        if self.rank == Self::NO_JOB { 0 } else { self.rank }
    }
}

layout! {
    /// How to reach a NIC.
    pub struct Introduction: 24 {
        /// Its secrets.
        pub contact: Contact,
        /// Where it listens.
        pub socket: Socket,
        /// Zero.
        pub reserved: u16,
    }
}

layout! {
    /// A client's share of the card.
    pub struct Grant: 40 {
        /// What its peers need.
        pub introduction: Introduction,
        /// Its number in later requests.
        pub client: u32,
        /// The card's doorbell page and interrupt for the client's context 0. The others follow.
        pub first_context: ContextId,
        /// How many contexts it has.
        pub contexts: u16,
        /// The host memory that it needs for peers that its own cannot hold.
        pub spill_bytes: u64,
    }
}

layout! {
    /// The host memory that a client's NIC starts on.
    pub struct Start: 56 {
        /// What any NIC needs.
        pub boot: Boot,
        /// [`Grant::spill_bytes`] of zeros, which are the card's until the client has stopped.
        pub spill: HostAddress,
    }
}
