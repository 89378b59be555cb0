//! The machine's RAM, through which the emulation and its host process talk. Both include this file.

/// Offsets in RAM. The emulation itself is at zero.
pub mod ram {
    /// The boot ROM.
    pub const ROM: u32 = 0x10_0000;
    /// The mailbox.
    pub const MAILBOX: u32 = 0x11_0000;
    /// What a load from each register gives. The host sets doorbells and the states of reads.
    pub const REGISTERS: u32 = 0x12_0800;
    /// The [`word`](super::word)s.
    pub const WORDS: u32 = 0x12_1000;
    /// The one send buffer, which is copied at once.
    pub const SEND_BUFFER: u32 = 0x13_0000;
    /// The core's SRAM.
    pub const SRAM: u32 = 0x14_0000;
    /// The firmware's part of the flash.
    pub const FLASH: u32 = 0x20_0000;
    /// The read buffers, which the host fills.
    pub const READ_BUFFERS: u32 = 0x40_0000;
    /// The frame buffers, which the host fills in turn.
    pub const FRAME_BUFFERS: u32 = 0x44_0000;
    /// A ring of [`SLOTS`](super::slot::SLOTS) commands for the host.
    pub const COMMANDS: u32 = 0x4c_0000;
}

/// Shared words, as offsets in RAM. Counts wrap.
pub mod word {
    use super::ram::WORDS;

    /// Commands that the core has issued. It then sends a byte on the serial port.
    pub const ISSUED: u32 = WORDS;
    /// Commands that the host has carried out.
    pub const SERVED: u32 = WORDS + 0x04;
    /// Changes that the host has made. It then sends a byte if it finds `ASLEEP` set.
    pub const EVENTS: u32 = WORDS + 0x08;
    /// Set while the core may be waiting for a byte.
    pub const ASLEEP: u32 = WORDS + 0x0c;
    /// `EVENTS` as the core knew it when it last found nothing to do.
    pub const IDLE_AT: u32 = WORDS + 0x10;
    /// The card's own instructions up to then, if QEMU counts.
    pub const RETIRED: u32 = WORDS + 0x14;
    /// While the host sets this, time stands still, and commands wait until the core rests or lingers.
    pub const LOCKSTEP: u32 = WORDS + 0x18;
    /// Frames that the host has delivered.
    pub const FRAMES_IN: u32 = WORDS + 0x1c;
    /// Frames that the core has freed.
    pub const FRAMES_OUT: u32 = WORDS + 0x20;
    /// The register of that name.
    pub const STATE: u32 = WORDS + 0x24;
    /// The register of that name.
    pub const FAULT_ADDRESS: u32 = WORDS + 0x28;
    /// Times that the core has found nothing to do.
    pub const RESTS: u32 = WORDS + 0x2c;
    /// The length of the frame in each buffer, and the CRC-32 of its checked part.
    pub const FRAME_LENGTHS: u32 = WORDS + 0x100;
    /// See [`FRAME_LENGTHS`].
    pub const FRAME_CHECKS: u32 = WORDS + 0x200;
    /// What `FRAME_PORT` gives for each. The host finds the card's addresses among the registers.
    pub const FRAME_PORTS: u32 = WORDS + 0x300;
}

/// Offsets in a command.
pub mod slot {
    /// How many the ring has.
    pub const SLOTS: u32 = 512;
    /// The register that the core stored to.
    pub const REGISTER: u32 = 0;
    /// What it stored.
    pub const VALUE: u32 = 4;
    /// The host address, low half first.
    pub const HOST: u32 = 8;
    /// The ticket of a `READ`, or the bytes of a `WRITE`, a `SEND` or a `SEAL`.
    pub const DATA: u32 = 16;
    /// The most of those bytes. A longer `WRITE` is a bad command here.
    pub const DATA_BYTES: u32 = 8192;

    /// The offset in RAM of the command with this number.
    pub const fn start(number: u32) -> u32 {
        super::ram::COMMANDS + number % SLOTS * (DATA + DATA_BYTES)
    }
}
