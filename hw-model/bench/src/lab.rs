//! Simulated cards for the ordinary driver: two on one cable, or one whose cable leads to loopback.
//!
//! Time passes for all of them together, whenever the driver polls, waits or reads a register.

use std::io;
use std::net::Ipv4Addr;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use ferrule_abi::card::{CLOCK_HZ, CONTEXTS, bar, doorbell, flash, map};
use ferrule_abi::{ContextId, DoorbellPage, HostAddress};
use ferrule_card::{Card, Hardware, Network};

use crate::bridge::Bridge;
use crate::iommu::Iommu;
use crate::pcie::Habits;
use crate::{Board, Build, Memory};

const CYCLE: Duration = Duration::from_nanos(1_000_000_000 / CLOCK_HZ as u64);
/// What one poll of the host takes, and one turn of its waiting loop.
const POLL_CYCLES: u64 = 2;
const RELAX_CYCLES: u64 = 30;
/// The host naps between reads of a register, but on its own clock. This stands for that.
const NAP_CYCLES: u64 = 100;
const LONGEST_NAP_CYCLES: u64 = 20_000;
/// No test needs this long.
const LIFETIME_CYCLES: u64 = 50_000_000;
const BRIDGE_PERIOD_CYCLES: u64 = 256;

/// `lui t0, SRAM` and `jr t0`.
const JUMP_TO_SRAM: [u32; 2] = [map::SRAM | 0x2b7, 0x0002_8067];

/// How a card gets its firmware.
#[derive(Clone)]
pub enum Start {
    /// This program appears in SRAM at each reset, which saves some ten million cycles.
    Preloaded(Vec<u8>),
    /// As on a board.
    Flash {
        /// The boot ROM.
        rom: Vec<u8>,
        /// What the flash holds above the bitstream.
        slots: Vec<u8>,
    },
}

impl Start {
    /// The firmware that `cargo xtask image` has built, preloaded.
    pub fn built() -> io::Result<Self> {
        std::fs::read(crate::built("image/soc.bin")).map(Self::Preloaded)
    }
}

/// Says whether to lose a frame, given whether the card sent it.
type Loss = Box<dyn FnMut(bool, &[u8]) -> bool + Send>;

struct Room {
    boards: Vec<Board<Iommu>>,
    bridge: Option<Bridge>,
    loses: Loss,
}

impl Room {
    fn run(&mut self, cycles: u64) {
        if self.boards[0].cycles > LIFETIME_CYCLES {
            // A panic would have the driver wait for the card again as it unwinds.
            eprintln!("the simulated card hangs");
            std::process::abort();
        }
        for _ in 0..cycles {
            self.boards.iter_mut().for_each(Board::step);
            self.carry_frames();
        }
    }

    fn carry_frames(&mut self) {
        let Self { boards, bridge, loses } = self;
        if let [first, second] = &mut boards[..] {
            first.wire.pass_to(&mut second.wire);
            second.wire.pass_to(&mut first.wire);
        }
        let Some(bridge) = bridge else { return };
        while let Some(frame) = boards[0].wire.sent.pop_front() {
            if !loses(true, &frame) {
                bridge.forward(&frame, &mut boards[0].wire);
            }
        }
        if boards[0].cycles.is_multiple_of(BRIDGE_PERIOD_CYCLES)
            && boards[0].wire.is_idle()
            && let Some(frame) = bridge.receive()
            && !loses(false, &frame)
        {
            boards[0].wire.deliver(&frame);
        }
    }
}

/// One or two simulated cards.
#[derive(Clone)]
pub struct Lab {
    room: Arc<Mutex<Room>>,
    start: Start,
}

impl Lab {
    /// Two cards on one cable.
    pub fn pair(start: Start) -> Self {
        Self::new(start, 2, None)
    }

    /// A card that reaches software NICs.
    pub fn bridged(start: Start) -> io::Result<Self> {
        let Network { ip, mac, .. } = network(0);
        Ok(Self::new(start, 1, Some(Bridge::new(Ipv4Addr::from(ip), mac)?)))
    }

    fn new(start: Start, cards: usize, bridge: Option<Bridge>) -> Self {
        let board = |_| {
            let mut board =
                Board::new(Build::System, Iommu::default(), Habits::default(), Rng::with_seed(0));
            match &start {
                Start::Preloaded(_) => {
                    board.preload(Memory::Rom, JUMP_TO_SRAM.map(u32::to_le_bytes).as_flattened());
                }
                Start::Flash { rom, slots } => {
                    board.preload(Memory::Rom, rom);
                    board.program_flash(flash::FIRMWARE, slots.clone());
                }
            }
            board
        };
        let boards = (0..cards).map(board).collect();
        let room = Room { boards, bridge, loses: Box::new(|_, _| false) };
        Self { room: Arc::new(Mutex::new(room)), start }
    }

    fn room(&self) -> MutexGuard<'_, Room> {
        self.room.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a card for one rank, and gives it its address.
    pub fn open(&self, index: usize) -> ferrule::Result<Card> {
        let slot = Slot {
            lab: self.clone(),
            index,
            doorbells: Default::default(),
            driver: Mutex::default(),
        };
        let card = Card::open(Arc::new(slot), 1)?;
        let port = self.room().bridge.as_ref().map_or(0, |bridge| bridge.card.port());
        card.set_network(Network { port, ..network(index) })?;
        Ok(card)
    }

    /// Lets time pass.
    pub fn run(&self, cycles: u64) {
        self.room().run(cycles);
    }

    /// Has the bridge lose the frames for which `loses` holds. It learns whether the card sent one.
    pub fn lose(&self, loses: impl FnMut(bool, &[u8]) -> bool + Send + 'static) {
        self.room().loses = Box::new(loses);
    }

    /// Gives a card's pins and surroundings to `act`.
    pub fn with_board<T>(&self, index: usize, act: impl FnOnce(&mut Board<Iommu>) -> T) -> T {
        act(&mut self.room().boards[index])
    }
}

fn network(index: usize) -> Network {
    let host = 2 + index as u8;
    Network { ip: [127, 0, 0, host], mac: [2, 0, 0, 0, 0, host], prefix: 8, ..Network::default() }
}

/// What a card's driver has done lately.
#[derive(Default)]
struct Driver {
    /// The doorbells as the card has them.
    rung: [(u32, u32, u64); CONTEXTS as usize],
    /// Its reads since its last write.
    reads: u64,
}

struct Slot {
    lab: Lab,
    index: usize,
    doorbells: [DoorbellPage; CONTEXTS as usize],
    driver: Mutex<Driver>,
}

impl Slot {
    /// Passes the doorbells on, and keeps the room for the caller.
    fn enter(&self) -> (MutexGuard<'_, Room>, MutexGuard<'_, Driver>) {
        let mut room = self.lab.room();
        let mut driver = self.driver.lock().unwrap_or_else(PoisonError::into_inner);
        let host = &mut room.boards[self.index].host;
        for (context, (page, rung)) in (0..).zip(self.doorbells.iter().zip(&mut driver.rung)) {
            let at = bar::DOORBELLS + context * bar::DOORBELL_STRIDE;
            // Acquire: pairs with the driver's release of what each doorbell announces.
            let now =
                (page.posted.load(Acquire), page.reaped.load(Acquire), page.arm.load(Acquire));
            if now.0 != rung.0 {
                host.write(at + doorbell::POSTED, &now.0.to_le_bytes());
            }
            if now.1 != rung.1 {
                host.write(at + doorbell::REAPED, &now.1.to_le_bytes());
            }
            if now.2 != rung.2 {
                host.write(at + doorbell::ARM_SEEN, &now.2.to_le_bytes());
            }
            *rung = now;
        }
        (room, driver)
    }
}

// SAFETY: the card runs Ferrule's firmware, and `Iommu` lets it reach only mapped bytes.
unsafe impl Hardware for Slot {
    fn read(&self, offset: u32) -> u32 {
        let (mut room, mut driver) = self.enter();
        room.run((driver.reads * NAP_CYCLES).min(LONGEST_NAP_CYCLES));
        driver.reads += 1;
        // The other card goes on meanwhile, or a frame between the two would get a gap.
        room.boards[self.index].host.read(offset, 4);
        let reply = loop {
            room.run(1);
            if let Some(reply) = room.boards[self.index].host.reply.take() {
                break reply.expect("the card answers");
            }
        };
        u32::from_le_bytes(reply.try_into().expect("it answers with a word"))
    }

    fn write(&self, offset: u32, value: u32) {
        let (mut room, mut driver) = self.enter();
        driver.reads = 0;
        let board = &mut room.boards[self.index];
        if let (bar::RESET, 0, Start::Preloaded(program)) = (offset, value, &self.lab.start) {
            board.preload(Memory::Sram, program);
        }
        board.write(offset, value);
    }

    fn doorbell(&self, context: ContextId) -> &DoorbellPage {
        &self.doorbells[usize::from(context)]
    }

    fn flush(&self) {
        self.enter().0.run(POLL_CYCLES);
    }

    unsafe fn map(&self, start: NonNull<u8>, length: usize) -> io::Result<HostAddress> {
        let iommu = &mut self.lab.room().boards[self.index].host.memory;
        // SAFETY: the caller's promise.
        Ok(HostAddress(unsafe { iommu.map(start, length) }))
    }

    fn unmap(&self, address: HostAddress) {
        self.lab.room().boards[self.index].host.memory.unmap(address.0);
    }

    fn pins_pages(&self) -> bool {
        false
    }

    fn relax(&self) {
        self.enter().0.run(RELAX_CYCLES);
    }

    fn sleep(&self, context: ContextId, timeout: Duration) {
        let mut room = self.enter().0;
        for _ in 0..=timeout.as_nanos() / CYCLE.as_nanos() {
            let interrupts = &mut room.boards[self.index].host.interrupts;
            if interrupts.extract_if(.., |vector| *vector == u32::from(context)).count() != 0 {
                return;
            }
            room.run(1);
        }
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.lab.room().boards[self.index].cycles * CYCLE.as_nanos() as u64)
    }

    fn patience(&self) -> Duration {
        Duration::from_millis(300)
    }
}
