//! A simulated card in its surroundings, a cycle at a time.

use fastrand::Rng;
use ferrule_abi::card::{CLOCK_HZ, CONTEXTS, bar, dma};

use crate::flash::Flash;
use crate::pcie::{Habits, Host, HostMemory, INTERRUPT_ADDRESS};
use crate::profile::Profile;
use crate::simulator::{Build, Memory, Simulator};
use crate::wire::Wire;

const WIRE_HZ: u64 = 125_000_000;
/// No wait for the card may take longer than a few of its own time-outs.
const PATIENCE_CYCLES: u64 = 3 * dma::TIMEOUT_CYCLES as u64;

/// A card with its host, wire and flash.
pub struct Board<M> {
    /// The far end of its PCIe link.
    pub host: Host<M>,
    /// The far end of its Ethernet port.
    pub wire: Wire,
    /// The core's cycles so far.
    pub cycles: u64,
    /// Where its cycles go, if that is being recorded.
    pub profile: Option<Profile>,
    flash: Flash,
    simulator: Simulator,
    wire_phase: u64,
}

impl<M: HostMemory> Board<M> {
    /// A card whose host has given MSI-X vector `n` the data `n`, and unmasked it.
    pub fn new(build: Build, memory: M, habits: Habits, rng: Rng) -> Self {
        let mut board = Self {
            host: Host::new(memory, Habits { is_up: false, ..habits }, rng),
            wire: Wire::default(),
            cycles: 0,
            profile: None,
            flash: Flash::default(),
            simulator: Simulator::open(build),
            wire_phase: 0,
        };
        board.run(10);
        board.host.habits.is_up = true;
        for vector in 0..CONTEXTS {
            let entry = [INTERRUPT_ADDRESS, vector.into()].map(u64::to_le_bytes);
            board.host.write(bar::MSIX_TABLE + 16 * vector, entry.as_flattened());
        }
        board
    }

    /// Fills the start of one of the core's memories.
    pub fn preload(&mut self, memory: Memory, bytes: &[u8]) {
        self.simulator.load(memory, bytes);
    }

    /// Erases the flash, and puts `content` at `address`.
    pub fn program_flash(&mut self, address: u32, content: Vec<u8>) {
        (self.flash.start, self.flash.content) = (address as usize, content);
    }

    /// Runs one cycle of the core's clock, and as much of the wire's.
    pub fn step(&mut self) {
        let simulator = &mut self.simulator;
        self.wire_phase += WIRE_HZ;
        self.host.drive(&mut simulator.pins);
        while self.wire_phase >= CLOCK_HZ.into() {
            self.wire_phase -= u64::from(CLOCK_HZ);
            self.wire.drive(&mut simulator.pins);
            simulator.edge(self.wire_phase < CLOCK_HZ.into(), true);
            self.wire.sample(&simulator.pins);
        }
        self.host.sample(&simulator.pins);
        self.flash.follow(&mut simulator.pins);
        self.cycles += 1;
        if let Some(profile) = &mut self.profile {
            profile.count((simulator.pins.retires != 0).then_some(simulator.pins.pc as u32));
        }
    }

    /// Runs so many cycles.
    pub fn run(&mut self, cycles: u64) {
        (0..cycles).for_each(|_| self.step());
    }

    /// Runs until `is_over`.
    ///
    /// # Panics
    /// If that takes too long.
    #[track_caller]
    pub fn run_until(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) {
        let end = self.cycles + PATIENCE_CYCLES;
        while !is_over(self) {
            assert!(self.cycles < end, "the card hangs");
            self.step();
        }
    }

    /// The host's read of the BAR, or `None` if the card refuses it.
    pub fn read_bytes(&mut self, offset: u32, length: u64) -> Option<Vec<u8>> {
        self.host.read(offset, length);
        self.run_until(|board| board.host.reply.is_some());
        self.host.reply.take().flatten()
    }

    /// The host's read of a word of the BAR.
    pub fn read(&mut self, offset: u32) -> u32 {
        let bytes = self.read_bytes(offset, 4).expect("the card answers");
        u32::from_le_bytes(bytes.try_into().expect("it answers with a word"))
    }

    /// Posts the host's write of a word of the BAR.
    pub fn write(&mut self, offset: u32, value: u32) {
        self.host.write(offset, &value.to_le_bytes());
    }

    /// Loads a word in the core's stead. Only [`Build::Engine`] can.
    pub fn load(&mut self, address: u32) -> u32 {
        self.access(address, 2, None)
    }

    /// Stores a word in the core's stead.
    pub fn store(&mut self, address: u32, value: u32) {
        self.access(address, 2, Some(value));
    }

    /// Loads or stores 1, 2 or 4 bytes in the core's stead, once its last access is over. A load
    /// gives them in the low bytes.
    pub fn access(&mut self, address: u32, size_log2: u8, stored: Option<u32>) -> u32 {
        let finish = |board: &mut Self| {
            board.step();
            board.run_until(|board| board.simulator.pins.bus_waits == 0);
        };
        finish(self);
        let pins = &mut self.simulator.pins;
        (pins.bus_valid, pins.bus_address) = (1, address.into());
        pins.bus_size_log2 = size_log2.into();
        (pins.bus_writes, pins.bus_stored) = stored.map_or((0, 0), |word| (1, word.into()));
        self.step();
        self.simulator.pins.bus_valid = 0;
        if stored.is_none() {
            finish(self);
        }
        self.simulator.pins.bus_loaded as u32
    }
}
