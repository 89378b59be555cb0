//! A card's registers and memories, as its host and its core see them.
//!
//! `docs/card-interface.md` gives their semantics. The gateware is generated from this file, so each
//! constant is a plain number on one line.

/// The core's clock.
pub const CLOCK_HZ: u32 = 100_000_000;
/// Doorbell pages, and MSI-X vectors: context `n` has vector `n`.
pub const CONTEXTS: u32 = 32;
/// The size of the memory that host and core share.
pub const MAILBOX_BYTES: u32 = 0x4000;

/// How a card shows in configuration space.
pub mod pci {
    /// Xilinx's, whose PCIe block the boards use.
    pub const VENDOR: u32 = 0x10ee;
    /// Not an assigned number, so check [`MAGIC`](super::bar::MAGIC) too.
    pub const DEVICE: u32 = 0x7f52;
    /// A network controller of no standard kind.
    pub const CLASS: u32 = 0x02_8000;
}

/// Offsets in BAR 0.
pub mod bar {
    /// The size of the BAR.
    pub const BYTES: u32 = 0x4_0000;

    /// Reads [`MAGIC_VALUE`].
    pub const MAGIC: u32 = 0x00;
    /// Reads [`VERSION_VALUE`].
    pub const VERSION: u32 = 0x04;
    /// Reads one of [`board`](super::board).
    pub const BOARD: u32 = 0x08;
    /// Reads the number of doorbell pages.
    pub const CONTEXTS: u32 = 0x0c;
    /// One holds the card in reset, and zero lets it start from its ROM.
    pub const RESET: u32 = 0x10;
    /// Reads what the core last stored to its own `STATE`, or zero after a reset.
    pub const STATE: u32 = 0x14;
    /// Reads one of [`fault`](super::fault): the first since the reset.
    pub const FAULT: u32 = 0x18;
    /// Reads the address of a [`STRAY_ACCESS`](super::fault::STRAY_ACCESS).
    pub const FAULT_ADDRESS: u32 = 0x1c;

    /// The MSI-X table.
    pub const MSIX_TABLE: u32 = 0x2000;
    /// The MSI-X pending bits.
    pub const MSIX_PENDING: u32 = 0x3000;
    /// The mailbox.
    pub const MAILBOX: u32 = 0x4000;
    /// The doorbell page of context 0.
    pub const DOORBELLS: u32 = 0x2_0000;
    /// From one doorbell page to the next.
    pub const DOORBELL_STRIDE: u32 = 0x1000;

    /// "FRUL".
    pub const MAGIC_VALUE: u32 = 0x4c55_5246;
    /// The version of this register map.
    pub const VERSION_VALUE: u32 = 2;
}

/// Offsets in a context's doorbells, on either side.
pub mod doorbell {
    /// Descriptors that the host has written.
    pub const POSTED: u32 = 0x0;
    /// Completions that the host has finished reading.
    pub const REAPED: u32 = 0x4;
    /// [`Arm::seen`](crate::Arm::seen).
    pub const ARM_SEEN: u32 = 0x8;
    /// [`Arm::serial`](crate::Arm::serial). The core reads it before `ARM_SEEN`.
    pub const ARM_SERIAL: u32 = 0xc;
    /// The size of them all.
    pub const BYTES: u32 = 0x10;
}

/// What the gateware was built for.
pub mod board {
    /// A simulator of the gateware.
    pub const SIMULATED: u32 = 1;
    /// The Xilinx AC701.
    pub const AC701: u32 = 2;
    /// The Xilinx KC705.
    pub const KC705: u32 = 3;
    /// An emulation of these registers, where `wfi` waits for any change or for `a0` nanoseconds.
    pub const EMULATED: u32 = 4;
    /// The SQRL Acorn CLE-215+ on the LiteX Acorn Baseboard Mini.
    pub const ACORN: u32 = 5;
}

/// Why a card has stopped.
pub mod fault {
    /// It has not.
    pub const NONE: u32 = 0;
    /// The firmware panicked.
    pub const PANIC: u32 = 1;
    /// The core took an exception.
    pub const TRAP: u32 = 2;
    /// The watchdog ran out.
    pub const WATCHDOG: u32 = 3;
    /// The core reached for an address where nothing is, or stored to read-only memory.
    pub const STRAY_ACCESS: u32 = 4;
    /// The core started a DMA while the host had bus mastering off.
    pub const NOT_BUS_MASTER: u32 = 5;
    /// The core gave a command a length beyond its limit.
    pub const BAD_COMMAND: u32 = 6;
    /// The boot ROM found no image to start.
    pub const NO_IMAGE: u32 = 7;
}

/// The core's addresses.
pub mod map {
    /// The boot ROM, where the core starts.
    pub const ROM: u32 = 0x1000_0000;
    /// Its size.
    pub const ROM_BYTES: u32 = 0x4000;
    /// Code, data and stack.
    pub const SRAM: u32 = 0x2000_0000;
    /// Its size.
    pub const SRAM_BYTES: u32 = 0xc_0000;
    /// The first part of it, in which alone code runs.
    pub const CODE_BYTES: u32 = 0x4_0000;
    /// A buffer for each of the [`TICKETS`](super::dma::TICKETS). Read-only.
    pub const READ_BUFFERS: u32 = 0x8000_0000;
    /// The [`FRAMES`](super::ethernet::FRAMES) that have been received. Read-only.
    pub const FRAME_BUFFERS: u32 = 0x9000_0000;
    /// The [buffers](super::ethernet::SEND_BUFFERS) that frames are built in.
    pub const SEND_BUFFERS: u32 = 0xb000_0000;
    /// The size of a buffer of any kind.
    pub const BUFFER_BYTES: u32 = 0x2000;
    /// The mailbox.
    pub const MAILBOX: u32 = 0xa000_0000;
    /// The base of [`register`](super::register). An instruction reaches all of them from `x0`.
    pub const REGISTERS: u32 = 0xffff_f800;
}

/// The core's registers, as offsets from [`map::REGISTERS`]. Each takes whole words only.
pub mod register {
    /// Store: the low half of the host address for `READ` and `WRITE`.
    pub const HOST_LOW: u32 = 0x00;
    /// Store: its high half.
    pub const HOST_HIGH: u32 = 0x04;
    /// Store: the local address that `WRITE`, `COPY` and `CHECK` read.
    pub const SOURCE: u32 = 0x08;
    /// Store: the address in SRAM or a send buffer that `COPY` writes.
    pub const TARGET: u32 = 0x0c;
    /// Store a length: reads host memory. Load: that read's ticket, or zero if none was free.
    pub const READ: u32 = 0x10;
    /// Store a length: writes host memory.
    pub const WRITE: u32 = 0x14;
    /// Store a length: copies local memory.
    pub const COPY: u32 = 0x18;
    /// Store a length, a multiple of 4: computes Ethernet's CRC-32. Load: the result.
    pub const CHECK: u32 = 0x1c;
    /// Load: where to build the next Ethernet frame, or zero. Store a length: sends that frame.
    pub const SEND: u32 = 0x20;
    /// Store a context: raises its vector, behind every earlier write.
    pub const INTERRUPT: u32 = 0x24;
    /// Store a ticket: ends its read.
    pub const RELEASE: u32 = 0x28;
    /// Store a ticket: waits until its read is over, or for [a moment](super::dma::LINGER_CYCLES).
    pub const LINGER: u32 = 0x2c;

    /// Load: the address of the oldest received frame, or zero. Store: frees that frame.
    pub const FRAME: u32 = 0x30;
    /// Load: its length, without the frame check sequence.
    pub const FRAME_LENGTH: u32 = 0x34;
    /// Load: frames dropped since the reset as damaged, too long, or for want of a buffer.
    pub const FRAMES_DROPPED: u32 = 0x38;
    /// Load: the CRC-32 of the oldest frame's [checked part](super::ethernet::CHECKED_FROM).
    pub const FRAME_CHECK: u32 = 0x3c;

    /// Load: nanoseconds since power-on, the low half. It latches the high half.
    pub const TIME_LOW: u32 = 0x40;
    /// Load: the latched high half.
    pub const TIME_HIGH: u32 = 0x44;
    /// Store: the cycles until the watchdog bites, or zero to stop it.
    pub const WATCHDOG: u32 = 0x48;
    /// Store: what the host reads as [`bar::STATE`](super::bar::STATE).
    pub const STATE: u32 = 0x4c;
    /// Store one of [`fault`](super::fault): stops the card. Load: the first fault.
    pub const FAULT: u32 = 0x50;
    /// Load: one of [`board`](super::board).
    pub const BOARD: u32 = 0x54;
    /// Store a length: as `SEND`, with the CRC-32 of the frame's checked part put just before that.
    pub const SEAL: u32 = 0x58;
    /// Load: the oldest frame's UDP port, if it is filled by a sound datagram for this card, or zero.
    pub const FRAME_PORT: u32 = 0x5c;

    /// Store: one selects the SPI flash, and zero lets it go.
    pub const FLASH_SELECT: u32 = 0x60;
    /// Store: exchanges a byte with the flash. Load: the byte that came back.
    pub const FLASH_DATA: u32 = 0x64;

    /// Store: the first four bytes of the card's Ethernet address, for `FRAME_PORT`.
    pub const MAC_LOW: u32 = 0x68;
    /// Store: the other two.
    pub const MAC_HIGH: u32 = 0x6c;
    /// Store: its IPv4 address, or zero, as after a reset.
    pub const IP: u32 = 0x70;
    /// Load: not zero if a frame waits, or if the host has written or a read buffer has been busy
    /// since the last store to `WATCHDOG`.
    pub const NEWS: u32 = 0x74;

    /// Load: a word for each read buffer, with the [`state`](super::dma) of its read.
    pub const READ_STATES: u32 = 0x100;
    /// Load and store: each context's [`doorbell`](super::doorbell)s, one after another.
    pub const DOORBELLS: u32 = 0x400;
}

/// The DMA engine's limits, and the states of a read.
pub mod dma {
    /// Reads that can be held at once.
    pub const TICKETS: u32 = 32;
    /// The longest `READ`.
    pub const MAX_READ: u32 = 8188;
    /// The longest `WRITE`, `COPY` or `CHECK`.
    pub const MAX_LENGTH: u32 = 0x8_0000;
    /// From this length on, a `WRITE` or `COPY` may run beside the core.
    pub const HAULED_BYTES: u32 = 64;
    /// A read that the host leaves unanswered fails after one to two times this many cycles.
    pub const TIMEOUT_CYCLES: u32 = 2_000_000;
    /// The longest wait of `LINGER`.
    pub const LINGER_CYCLES: u32 = 400;
    /// The completions that the 7-series PCIe block has room for.
    pub const COMPLETIONS: u32 = 72;

    /// All its bytes are in the buffer.
    pub const DONE: u32 = 0;
    /// Some are on their way.
    pub const LATER: u32 = 1;
    /// The host refused it, or never answered.
    pub const FAILED: u32 = 2;
}

/// The Ethernet port's limits.
pub mod ethernet {
    /// Received frames that can wait.
    pub const FRAMES: u32 = 64;
    /// The memory that they share. A frame is dropped unless it finds room for the longest.
    pub const RING_BYTES: u32 = 0x2_0000;
    /// Each takes a multiple of this.
    pub const RING_GRAIN: u32 = 512;
    /// Frames that can wait to be sent.
    pub const SEND_BUFFERS: u32 = 8;
    /// Where a frame starts in its buffer. That aligns a UDP payload to 8 bytes.
    pub const FRAME_OFFSET: u32 = 6;
    /// The longest frame, without the frame check sequence.
    pub const MAX_FRAME: u32 = 8178;
    /// Where in a frame a datagram's CRC-32 starts to count. From there on it must be whole words.
    pub const CHECKED_FROM: u32 = 50;
}

/// The SPI flash. The bitstream has all that is below [`FIRMWARE`](flash::FIRMWARE).
pub mod flash {
    /// What every board has, and three address bytes reach.
    pub const BYTES: u32 = 0x100_0000;
    /// The start of the firmware's part.
    pub const FIRMWARE: u32 = 0xe0_0000;
}
