//! A card with random memory on both sides, and the core's idioms.

use std::ops::{Deref, DerefMut, Range};

use fastrand::Rng;
use ferrule_abi::card::{bar, dma, map, register};
use ferrule_rtl::pcie::{Habits, HostMemory};
use ferrule_rtl::{Board, Build, Memory};

pub const HOST_BYTES: u64 = 0x1_0000;

/// The host's only memory. It logs the range of each write.
pub struct Flat {
    pub base: u64,
    pub bytes: Vec<u8>,
    pub writes: Vec<Range<u64>>,
}

impl Flat {
    pub fn at(&mut self, at: u64, length: usize) -> Option<&mut [u8]> {
        self.bytes.get_mut(at.checked_sub(self.base)? as usize..)?.get_mut(..length)
    }
}

impl HostMemory for Flat {
    fn read(&mut self, at: u64, into: &mut [u8]) -> bool {
        self.at(at, into.len()).map(|bytes| into.copy_from_slice(bytes)).is_some()
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> bool {
        self.writes.push(at..at + bytes.len() as u64);
        self.at(at, bytes.len()).map(|into| into.copy_from_slice(bytes)).is_some()
    }
}

pub struct Rig {
    board: Board<Flat>,
    pub rng: Rng,
    /// What the SRAM held at the start.
    pub sram: Vec<u8>,
}

impl Rig {
    pub fn new(rng: &mut Rng) -> Self {
        let habits = Habits {
            bar: [0xf7c0_0000, 0x38_0004_0000][rng.usize(..2)],
            max_payload_bytes: 128 << rng.u8(..3),
            max_read_bytes: 128 << rng.u8(..3),
            latency: 1..=1 << rng.u8(..11),
            is_erratic: true,
            stall_percent: [0, 0, 20, 80][rng.usize(..4)],
            ..Habits::default()
        };
        // Below 4 GiB, across it, and far above.
        let base = [0x1000_0000, (1 << 32) - HOST_BYTES / 2, 0xabcd_ef01_2345_0000][rng.usize(..3)];
        let memory = Flat { base, bytes: random(rng, HOST_BYTES as usize), writes: Vec::new() };
        let mut board = Board::new(Build::Engine, memory, habits, rng.fork());
        let sram = random(rng, map::SRAM_BYTES as usize);
        board.preload(Memory::Sram, &sram);
        assert_eq!(board.read(bar::MAGIC), bar::MAGIC_VALUE);
        Self { board, rng: rng.fork(), sram }
    }

    /// A length up to `most`, more often short than long.
    pub fn length(&mut self, most: u32) -> u32 {
        let cap = [8, 80, most][self.rng.usize(..3)];
        if self.rng.u8(..16) == 0 { most } else { self.rng.u32(..=cap.min(most)) }
    }

    /// A place for `length` bytes in host memory, often near a 4 KiB boundary.
    pub fn host_address(&mut self, length: u32) -> u64 {
        let near_boundary = 4096 * self.rng.u64(1..16) - self.rng.u64(..=8);
        let offset = if self.rng.bool() { near_boundary } else { self.rng.u64(..HOST_BYTES) };
        self.host.memory.base + offset.min(HOST_BYTES - u64::from(length))
    }

    pub fn host_bytes(&mut self, at: u64, length: u32) -> Vec<u8> {
        self.host.memory.at(at, length as usize).unwrap().to_vec()
    }

    /// A place for `length` bytes in SRAM, and what is there.
    pub fn source(&mut self, length: u32) -> (u32, Vec<u8>) {
        let last = map::SRAM_BYTES - length;
        let offset = [0, last, self.rng.u32(..=last)][self.rng.usize(..8).min(2)];
        (map::SRAM + offset, self.sram[offset as usize..][..length as usize].to_vec())
    }

    pub fn get(&mut self, register: u32) -> u32 {
        self.load(map::REGISTERS + register)
    }

    pub fn set(&mut self, register: u32, value: u32) {
        self.store(map::REGISTERS + register, value);
    }

    pub fn command(&mut self, command: u32, source: u32, length: u32) {
        self.set(register::SOURCE, source);
        self.set(command, length);
    }

    fn aim(&mut self, at: u64) {
        self.set(register::HOST_LOW, at as u32);
        self.set(register::HOST_HIGH, (at >> 32) as u32);
    }

    pub fn write_host(&mut self, at: u64, source: u32, length: u32) {
        self.aim(at);
        self.command(register::WRITE, source, length);
    }

    /// Starts a read, and returns its ticket.
    pub fn request(&mut self, at: u64, length: u32) -> u32 {
        self.aim(at);
        self.set(register::READ, length);
        self.get(register::READ)
    }

    pub fn state(&mut self, ticket: u32) -> u32 {
        self.get(register::READ_STATES + 4 * (ticket / map::BUFFER_BYTES % dma::TICKETS))
    }

    /// Waits for a read, and returns how it ended.
    pub fn outcome(&mut self, ticket: u32) -> u32 {
        let state = map::REGISTERS + register::READ_STATES;
        let state = state + 4 * (ticket / map::BUFFER_BYTES % dma::TICKETS);
        self.run_until(|board| board.load(state) != dma::LATER);
        self.state(ticket)
    }

    /// Returns once the host has all that the card has sent.
    pub fn settle(&mut self) {
        // This waits for the last write.
        self.set(register::INTERRUPT, u32::MAX);
        self.get(register::BOARD);
        self.run(100);
        self.read(bar::MAGIC);
    }

    pub fn local_bytes(&mut self, at: u32, length: u32) -> Vec<u8> {
        let words = at / 4..(at + length).div_ceil(4);
        let bytes = words.flat_map(|word| self.load(4 * word).to_le_bytes());
        bytes.skip(at as usize % 4).take(length as usize).collect()
    }

    /// Checks that a read of the host works.
    pub fn check_read(&mut self) {
        let length = self.length(dma::MAX_READ);
        let at = self.host_address(length);
        let ticket = self.request(at, length);
        assert_eq!(self.outcome(ticket), dma::DONE);
        assert_eq!(self.local_bytes(ticket, length), self.host_bytes(at, length));
        self.set(register::RELEASE, ticket);
    }

    pub fn reset(&mut self) {
        self.write(bar::RESET, 1);
        assert_eq!(self.read(bar::RESET), 1);
        self.write(bar::RESET, 0);
        assert_eq!(self.read(bar::RESET), 0);
    }
}

pub fn random(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

impl Deref for Rig {
    type Target = Board<Flat>;

    fn deref(&self) -> &Board<Flat> {
        &self.board
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Board<Flat> {
        &mut self.board
    }
}
