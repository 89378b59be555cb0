//! A Verilated card as a row of pins. `pins.cpp` is the other half.

use std::ffi::c_void;
use std::ptr::NonNull;

use ferrule_abi::card::map;
use libloading::Library;

/// Which simulator to load.
#[derive(Clone, Copy, Debug)]
pub enum Build {
    /// The whole card.
    System,
    /// The card without its core, whose data bus the bench drives.
    Engine,
}

/// A memory that can be filled without simulating it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The boot ROM.
    Rom,
    /// The core's SRAM.
    Sram,
}

/// One clock's worth of a PCIe packet.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Beat {
    pub valid: u64,
    pub last: u64,
    pub data: u64,
    pub enables: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct Pins {
    pub incoming: Beat,
    pub outgoing_ready: u64,
    pub link_up: u64,
    pub link_id: u64,
    pub max_payload_bytes: u64,
    pub max_read_bytes: u64,
    pub bus_master: u64,
    pub msix_enabled: u64,
    pub msix_masked: u64,
    pub flash_input: u64,
    pub rx_valid: u64,
    pub rx_data: u64,

    pub outgoing: Beat,
    pub incoming_ready: u64,
    pub flash_selected: u64,
    pub flash_clock: u64,
    pub flash_output: u64,
    pub tx_valid: u64,
    pub tx_data: u64,

    pub bus_valid: u64,
    pub bus_writes: u64,
    pub bus_size_log2: u64,
    pub bus_address: u64,
    pub bus_stored: u64,
    pub bus_waits: u64,
    pub bus_loaded: u64,
    pub retires: u64,
    pub pc: u64,
}

type Card = NonNull<c_void>;

pub struct Simulator {
    card: Card,
    edge: unsafe extern "C" fn(Card, &mut Pins, bool, bool),
    load: unsafe extern "C" fn(Card, bool, usize, u32),
    close: unsafe extern "C" fn(Card),
    pub pins: Pins,
}

// SAFETY: each card has a Verilator context of its own, and `&mut self` guards every call.
unsafe impl Send for Simulator {}

impl Simulator {
    pub fn open(build: Build) -> Self {
        let path = crate::built(&format!("gateware/{build:?}/card.so").to_lowercase());
        // SAFETY: the library is built from `pins.cpp`, whose functions have these types, and which
        // checks the size of `Pins`. It is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path).expect("the simulator is built")));
            let open: unsafe extern "C" fn(usize) -> Option<Card> =
                *library.get(b"card_open").unwrap();
            Self {
                card: open(size_of::<Pins>()).expect("the simulator has the bench's pins"),
                edge: *library.get(b"card_edge").unwrap(),
                load: *library.get(b"card_load").unwrap(),
                close: *library.get(b"card_close").unwrap(),
                pins: Pins::default(),
            }
        }
    }

    /// Gives these clocks a rising edge. The outputs are those from just before it.
    pub fn edge(&mut self, core_clock: bool, wire_clock: bool) {
        // SAFETY: the card is open.
        unsafe { (self.edge)(self.card, &mut self.pins, core_clock, wire_clock) }
    }

    pub fn load(&mut self, memory: Memory, bytes: &[u8]) {
        let is_rom = memory == Memory::Rom;
        let size = if is_rom { map::ROM_BYTES } else { map::SRAM_BYTES };
        assert!(bytes.len() <= size as usize, "{} bytes do not fit {memory:?}", bytes.len());
        for (index, bytes) in bytes.chunks(4).enumerate() {
            let word = bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
            // SAFETY: the card is open, and the word is inside the memory.
            unsafe { (self.load)(self.card, is_rom, index, word) }
        }
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        // SAFETY: the card is open, and not used again.
        unsafe { (self.close)(self.card) }
    }
}
