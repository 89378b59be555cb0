//! The bytes of the host interface and the wire format, written out a second time.
//!
//! Adding to an interface adds a line here. Changing a line needs a new interface version. The
//! datagram format is pinned by the firmware's transport tests.

use std::mem::offset_of;

use ferrule_abi::message::*;
use ferrule_abi::wire::{
    self, Lane, Loan, Request, RequestFlags, Response, ResponseKind, Sequence,
};
use ferrule_abi::*;
use zerocopy::{FromBytes, IntoBytes};

/// Reads a layout from the bytes 0, 1, 2..., and checks which of them each field got. The fields
/// must cover all of it.
macro_rules! assert_layout {
    ($name:ty { $($field:ident: $bytes:expr),* $(,)? }) => {{
        let ramp: Vec<u8> = (0..size_of::<$name>() as u8).collect();
        let value = <$name>::read_from_bytes(&ramp).unwrap();
        $(assert_eq!(value.$field.as_bytes(), &ramp[$bytes], stringify!($name, $field));)*
        assert_eq!([$(value.$field.as_bytes()),*].concat(), ramp, stringify!($name));
    }};
}

/// Checks every code both ways, and that no other byte decodes.
macro_rules! assert_codes {
    ($name:ident { $($variant:ident = $code:literal),* $(,)? }) => {{
        $(assert_eq!($name::$variant as u8, $code, stringify!($name, $variant));)*
        let decoded: Vec<_> = (0..=255).filter_map(|code| Some((code, $name::decode(code)?))).collect();
        assert_eq!(decoded, [$(($code, $name::$variant)),*]);
        assert_eq!($name::ALL, [$($name::$variant),*]);
    }};
}

macro_rules! assert_flags {
    ($name:ident { $($flag:ident = $bit:literal),* $(,)? }) => {{
        $(assert_eq!($name::$flag.bits(), $bit, stringify!($name, $flag));)*
        assert_eq!($name::all().bits(), 0 $(| $bit)*, stringify!($name));
    }};
}

#[test]
#[rustfmt::skip]
fn queue_layouts() {
    assert_layout!(Descriptor {
        opcode: 0..1, flags: 1..2, atomic_op: 2..3, datatype: 3..4, peer: 4..8, id: 8..16,
        key: 16..24, offset: 24..32, length: 32..40, notification: 40..42, counter: 42..43,
        segments: 43..44, token: 44..48, local: 48..64,
    });
    assert_layout!(Segment { key: 0..8, offset: 8..16, length: 16..24 });
    assert_layout!(Completion {
        id: 0..8, token: 8..12, peer: 12..16, length: 16..24, value: 24..40, tag: 40..48,
        immediate: 48..56, seal: 56..64,
    });
    assert_layout!(Seal { opcode: 0..1, status: 1..2, flags: 2..3, reserved: 3..4, count: 4..8 });
    assert_layout!(Progress { consumed: 0..4, events: 4..8 });
    assert_layout!(Arm { seen: 0..4, serial: 4..8 });
    assert_layout!(Tally { succeeded: 0..8, failed: 8..16 });
    assert_layout!(StatusBlock { progress: 0..8, tallies: 8..136, pressure: 136..144 });
    assert_eq!(offset_of!(DoorbellPage, posted), 0);
    assert_eq!(offset_of!(DoorbellPage, reaped), 4);
    assert_eq!(offset_of!(DoorbellPage, arm), 8);
    assert_eq!(size_of::<DoorbellPage>(), 64);
}

#[test]
#[rustfmt::skip]
fn device_and_admin_layouts() {
    assert_layout!(Identity {
        magic: 0..4, version: 4..8, features: 8..12, contexts: 12..16, rank: 16..20, peers: 20..24,
    });
    assert_layout!(Boot { admin: 0..32, regions: 32..40, health: 40..48 });
    assert_layout!(Health { crashes: 0..4, last_crashed: 4..8 });
    assert_layout!(Command { code: 0..1, reserved: 1..8, body: 8..64 });
    assert_layout!(ContextLayout {
        work: 0..8, completions: 8..16, status: 16..24, domain: 24..28, context: 28..30,
        work_log2: 30..31, completions_log2: 31..32,
    });
    assert_layout!(PortLayout {
        memory: 0..8, unexpected_bytes: 8..16, operations: 16..20, context: 20..22, port: 22..23,
        reserved: 23..24, senders: 24..28, padding: 28..32,
    });
    assert_layout!(Activity { send_bytes: 0..8, sends: 8..12, moves: 12..16 });
    assert_eq!([Activity::BUSY, Activity::SHORT_SENDS], [1, 2]);
    assert_layout!(Orphanage { context: 0..2, reserved: 2..8, memory: 8..16, bytes: 16..24 });
    assert_layout!(Orphan { peer: 0..4, state: 4..5, status: 5..6, reserved: 6..8 });
    assert_eq!([Orphan::PENDING, Orphan::OVER], [1, 2]);
    assert_layout!(Registration { region: 0..48, share: 48..56 });
    assert_layout!(Region {
        key: 0..8, base: 8..16, length: 16..24, counters: 24..32, notifications: 32..36,
        domain: 36..40, context: 40..42, access: 42..43, policy: 43..44, is_exclusive: 44..45,
        reserved: 45..48,
    });
    assert_eq!((Region::TABLE_STRIDE, ADMIN_CONTEXT), (64, 0));
}

#[test]
#[rustfmt::skip]
fn wire_layouts() {
    assert_layout!(Request {
        opcode: 0..1, flags: 1..2, atomic_op: 2..3, datatype: 3..4, length: 4..6,
        notification: 6..8, key: 8..16, offset: 16..24,
    });
    assert_layout!(Response { kind: 0..1, status: 1..2, length: 2..4, sequence: 4..8 });
    assert_layout!(Message {
        kind: 0..1, port: 1..2, untagged: 2..3, queries: 3..4, bytes: 4..8, length: 8..16,
        tag: 16..24, immediate: 24..32,
    });
    assert_layout!(Loan { address: 0..8, ticket: 8..16 });
    assert_layout!(Handle { record: 0..4, port: 4..8 });
    assert_layout!(Bulk {
        kind: 0..1, padding: 1..2, queries: 2..3, reserved: 3..4, bytes: 4..8, to: 8..16,
        offset: 16..24,
    });
    assert_eq!((wire::VERSION, wire::MAX_PAYLOAD), (2, 16_384));
    assert_eq!([0, 1, 8, 9].map(wire::padded), [0, 8, 8, 16]);
}

#[test]
fn values_are_little_endian() {
    assert_eq!(
        Identity::new(Features::MODELLED, 0x100, 2, 3).as_bytes(),
        b"FRUL\x02\0\0\0\x02\0\0\0\0\x01\0\0\x02\0\0\0\x03\0\0\0"
    );
    assert_eq!(Key::new(0x0201, 0x0807_0605_0403).as_bytes(), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(HostAddress(0x0201).as_bytes(), [1, 2, 0, 0, 0, 0, 0, 0]);
    assert_eq!(Sequence(0x0403_0201).as_bytes(), [1, 2, 3, 4]);

    let mut command = [0; 64];
    (command[0], command[8], command[9]) = (0x82, 1, 2);
    assert_eq!(Command::new(CommandCode::DestroyContext, 0x0201_u16).as_bytes(), command);
}

#[test]
#[rustfmt::skip]
fn codes() {
    assert_codes!(Opcode {
        Put = 1, Get = 2, Atomic = 3, FetchAtomic = 4, Flush = 5, FlushAll = 6, Send = 7,
        Receive = 8, Peek = 9, Claim = 10, ReceiveClaimed = 11, Cancel = 12,
    });
    assert_codes!(CommandCode {
        CreateContext = 0x81, DestroyContext = 0x82, Register = 0x83, Deregister = 0x84,
        Synchronize = 0x85, ReadCounters = 0x86, OpenPort = 0x87, Relocate = 0x88,
        ReadActivity = 0x89, Farewell = 0x8a, CountOwed = 0x8b, DiscardCompletions = 0x8c,
    });
    assert_codes!(Status {
        Success = 0, BadDescriptor = 1, BadPeer = 2, LocalKey = 3, LocalBounds = 4, LocalAccess = 5,
        RemoteKey = 6, RemoteBounds = 7, RemoteAccess = 8, Misaligned = 9, BadAtomic = 10,
        BadNotification = 11, PeerLost = 12, Unreachable = 13, Fault = 14, Truncated = 15,
        Cancelled = 16, NoPort = 17, PortFull = 18, DeviceFailed = 19,
    });
    assert_codes!(AtomicOp {
        Sum = 0, Product = 1, Min = 2, Max = 3, LogicalAnd = 4, LogicalOr = 5, LogicalXor = 6,
        And = 7, Or = 8, Xor = 9, Read = 10, Write = 11, SwapIfEqual = 12, SwapIfNotEqual = 13,
        SwapIfLessOrEqual = 14, SwapIfLess = 15, SwapIfGreaterOrEqual = 16, SwapIfGreater = 17,
        MaskedSwap = 18,
    });
    assert_codes!(Datatype {
        U8 = 0, I8 = 1, U16 = 2, I16 = 3, U32 = 4, I32 = 5, U64 = 6, I64 = 7, F32 = 8, F64 = 9,
        ComplexF32 = 10, ComplexF64 = 11,
    });
    assert_codes!(Policy { Transient = 0, WriteThrough = 1, WriteBack = 2 });
    assert_codes!(Presence { Present = 0, Left = 1, Crashed = 2 });
    assert_codes!(Lane { Response = 0, Request = 1, Bulk = 2, Message = 3 });
    assert_codes!(ResponseKind {
        Data = 1, Refusal = 2, Acknowledgement = 3, Advice = 4, Answer = 5, Streamed = 6,
    });
    assert_codes!(MessageKind {
        Eager = 1, More = 2, Announcement = 3, Abandoned = 4, Query = 5, End = 6, Streamed = 7,
    });
    assert_codes!(Assurance { Sent = 0, Delivered = 1, Flushed = 2 });
    assert_codes!(BulkKind { Clearance = 1, Data = 2, Abandoned = 3, Streamed = 4 });
    assert_codes!(Advice { Open = 0, Crowded = 1, Paused = 2, Closing = 3 });
}

#[test]
#[rustfmt::skip]
fn flags() {
    assert_flags!(Flags {
        SIGNAL = 1, FENCE = 2, INLINE = 4, NOTIFY = 8, COUNT = 16, UNTAGGED = 32, MULTI = 64,
        INDEXED = 128,
    });
    assert_flags!(Pressure { CAPPED = 1, SENDING = 2, HELD_BACK = 4 });
    assert_flags!(Access { READ = 1, WRITE = 2, ATOMIC = 4, LOCAL_WRITE = 8 });
    assert_flags!(Features { COHERENT = 1, MODELLED = 2, EMULATED = 4 });
    assert_flags!(RequestFlags {
        PARTIAL = 1, LEADS = 2, FOLLOWS = 4, NOTIFY = 8, STREAMED = 16, INDEXED = 128,
    });
}

#[test]
fn counters_are_only_ever_appended() {
    let pinned = "descriptors direct_operations requests_sent puts_served gets_served \
        atomics_served requests_refused notifications frames_received frames_malformed \
        completions errors interrupts cache_hits cache_misses cache_merges cache_evictions \
        cache_write_backs cache_stalls completion_queue_full link_full in_flight_full peers_lost \
        datagrams_sent datagrams_received datagrams_malformed datagrams_unkeyed datagrams_corrupt \
        datagrams_stale frames_resent frames_duplicate frames_deferred probes peers_timed_out \
        messages_sent messages_received messages_unexpected messages_held rendezvous \
        messages_read peers_paged_in bytes_streamed";
    let pinned: Vec<_> = pinned.split_whitespace().zip(0..).collect();
    let ramp: Vec<u64> = (0..size_of::<Counters>() as u64 / 8).collect();
    let counters = Counters::read_from_bytes(ramp.as_bytes()).unwrap();
    assert_eq!(counters.named().take(pinned.len()).collect::<Vec<_>>(), pinned);
}

#[test]
#[rustfmt::skip]
fn mailbox() {
    use ferrule_abi::mailbox::{word::*, *};

    assert_eq!(
        [MAGIC, VERSION, STATE, HEARTBEAT, SESSION, FAULT_LENGTH, REQUEST_SERIAL, REPLY_SERIAL],
        [0, 1, 2, 3, 4, 5, 6, 7]
    );
    assert_eq!([REQUEST, REPLY, FAULT, BODY_BYTES, FAULT_BYTES], [32, 112, 192, 272, 248]);
    assert_codes!(State { Ready = 1, Faulted = 2 });
    assert_codes!(Code {
        Describe = 1, Divide = 2, SetNetwork = 3, Open = 4, Boot = 5, Introduce = 6, Stop = 7,
        ReadLog = 8, BeginUpdate = 9, WriteImage = 10, CommitUpdate = 11, ConfirmImage = 12,
        ReadCounters = 13,
    });
    assert_codes!(Verdict {
        Done = 0, Again = 1, Malformed = 2, InUse = 3, NoClient = 4, TooManyPeers = 5,
        BadNetwork = 6, BadImage = 7, FlashFailed = 8, Faulted = 9,
    });
    assert_codes!(BoardId { Model = 1, Qemu = 2, Verilator = 3, Ac701 = 4, Kc705 = 5, Acorn = 6 });
    assert_layout!(Envelope { code: 0..1, client: 1..2, length: 2..4 });
    assert_layout!(Description {
        version: 0..16, build: 16..20, board: 20..21, slot: 21..22, max_clients: 22..23,
        clients: 23..24, contexts: 24..26, open: 26..28, network: 28..46, reserved: 46..48,
    });
    assert_layout!(Division { session: 0..4, clients: 4..8 });
    assert_layout!(Network { ip: 0..4, gateway: 4..8, mac: 8..14, port: 14..16, prefix: 16..18 });
    assert_layout!(Socket { ip: 0..4, port: 4..6 });
    assert_layout!(Opening {
        key: 0..8, incarnation: 8..12, rank: 12..16, peers: 16..20, timeout_ms: 20..24, mtu: 24..28,
        reserved: 28..32,
    });
    assert_eq!(Opening::NO_JOB, 0xffff_ffff);
    assert_layout!(Introduction { contact: 0..16, socket: 16..22, reserved: 22..24 });
    assert_layout!(Grant {
        introduction: 0..24, client: 24..28, first_context: 28..30, contexts: 30..32,
        spill_bytes: 32..40,
    });
    assert_layout!(Start { boot: 0..48, spill: 48..56 });
}

#[test]
#[rustfmt::skip]
fn card_registers() {
    use ferrule_abi::card::{bar::*, board, fault::*, pci};

    assert_eq!([pci::VENDOR, pci::DEVICE, MAGIC_VALUE, VERSION_VALUE], [0x10ee, 0x7f52, 0x4c55_5246, 2]);
    assert_eq!(
        [MAGIC, VERSION, BOARD, CONTEXTS, RESET, STATE, FAULT, FAULT_ADDRESS],
        [0, 4, 8, 12, 16, 20, 24, 28]
    );
    assert_eq!([MAILBOX, DOORBELLS, DOORBELL_STRIDE, BYTES], [0x4000, 0x2_0000, 0x1000, 0x4_0000]);
    assert_eq!([board::SIMULATED, board::AC701, board::KC705, board::EMULATED, board::ACORN], [1, 2, 3, 4, 5]);
    assert_eq!(
        [NONE, PANIC, TRAP, WATCHDOG, STRAY_ACCESS, NOT_BUS_MASTER, BAD_COMMAND, NO_IMAGE],
        [0, 1, 2, 3, 4, 5, 6, 7]
    );
}

/// An update replaces the firmware, and leaves the gateware that it finds these in.
#[test]
#[rustfmt::skip]
fn core_registers() {
    use ferrule_abi::card::{map, register::*};

    assert_eq!(
        [map::ROM, map::SRAM, map::READ_BUFFERS, map::FRAME_BUFFERS, map::MAILBOX, map::REGISTERS],
        [0x1000_0000, 0x2000_0000, 0x8000_0000, 0x9000_0000, 0xa000_0000, 0xffff_f800]
    );
    assert_eq!(
        [HOST_LOW, HOST_HIGH, SOURCE, TARGET, READ, WRITE, COPY, CHECK, SEND, INTERRUPT, RELEASE],
        [0x00, 0x04, 0x08, 0x0c, 0x10, 0x14, 0x18, 0x1c, 0x20, 0x24, 0x28]
    );
    assert_eq!(
        [FRAME, FRAME_LENGTH, FRAMES_DROPPED, TIME_LOW, TIME_HIGH, WATCHDOG, STATE, FAULT, BOARD],
        [0x30, 0x34, 0x38, 0x40, 0x44, 0x48, 0x4c, 0x50, 0x54]
    );
    assert_eq!([map::SRAM_BYTES, map::SEND_BUFFERS, map::BUFFER_BYTES], [0xc_0000, 0xb000_0000, 0x2000]);
    assert_eq!(map::CODE_BYTES, 0x4_0000);
    assert_eq!([LINGER, FRAME_CHECK, SEAL], [0x2c, 0x3c, 0x58]);
    assert_eq!([FLASH_SELECT, FLASH_DATA, READ_STATES, DOORBELLS], [0x60, 0x64, 0x100, 0x400]);
}

#[test]
#[rustfmt::skip]
fn datagram_codes() {
    use ferrule_abi::datagram::{ChunkKind, DatagramFlags, KNOCK_SIGNATURE, Knock};

    assert_eq!(&KNOCK_SIGNATURE, b"FRK\x01");
    assert_layout!(Knock {
        signature: 0..4, checksum: 4..8, key: 8..16, source_key: 16..24, source_incarnation: 24..28,
        ip: 28..32, port: 32..34, reserved: 34..40,
    });
    assert_flags!(DatagramFlags { PROMPT = 1, LEFT = 2, CRASHED = 4, FAREWELL = 8, CROWDED = 16, MEASURED = 32, REASSEMBLES = 64, PATIENT = 128 });
    assert_codes!(ChunkKind { Frame = 1, Receipt = 2, Piece = 3, Padding = 4 });
}
