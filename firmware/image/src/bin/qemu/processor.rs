//! What the card's program may do in machine mode, and here cannot do for itself in user mode.

use ferrule_abi::card::map;

use crate::gateware::Gateware;
use crate::machine::{self, TIMER_INTERRUPT};
use crate::memory::locate;

const ILLEGAL_INSTRUCTION: u32 = 2;
const FETCH_FAULT: u32 = 12;
const LOAD_FAULT: u32 = 13;
const STORE_FAULT: u32 = 15;
const TIMER: u32 = 1 << 31 | 7;

const SYSTEM: u32 = 0x73;
const WFI: u32 = 0x1050_0073;
const INTERRUPTS_ON: u32 = 1 << 3;

/// The general registers. `sp` is not among them.
pub type Registers = [u32; 32];

/// The program's own control registers.
#[derive(Default)]
struct Controls {
    mstatus: u32,
    mie: u32,
    mtvec: u32,
    mepc: u32,
    mcause: u32,
    mtval: u32,
}

pub struct Processor {
    gateware: Gateware,
    controls: Controls,
    /// The program's instructions, those that were emulated included.
    retired: u32,
}

impl Processor {
    pub fn new() -> Self {
        Self { gateware: Gateware::new(), controls: Controls::default(), retired: 0 }
    }

    /// Handles a trap that came `executed` instructions after the last. Returns where to go on.
    pub fn trap(&mut self, registers: &mut Registers, executed: u32, pc: u32) -> u32 {
        let cause = machine::csr!("mcause");
        // QEMU has counted an instruction that it does not know, but not one that it refused.
        let is_refused =
            cause == STORE_FAULT || (cause == ILLEGAL_INSTRUCTION && fetch(pc) & 0x7f == SYSTEM);
        self.retired = self.retired.wrapping_add(executed).wrapping_add(is_refused.into());
        let next = match cause {
            TIMER => {
                self.gateware.tick();
                pc
            }
            STORE_FAULT | LOAD_FAULT | FETCH_FAULT => self.access(registers, cause, pc),
            ILLEGAL_INSTRUCTION => match self.execute(registers, fetch(pc)) {
                Some(()) => pc + 4,
                None => self.enter_handler(cause, pc, fetch(pc)),
            },
            _ => self.enter_handler(cause, pc, machine::csr!("mtval")),
        };
        let Controls { mstatus, mie, .. } = self.controls;
        if self.gateware.has_failed() && mstatus & INTERRUPTS_ON != 0 && mie & TIMER_INTERRUPT != 0
        {
            return self.enter_handler(TIMER, next, 0);
        }
        next
    }

    fn access(&mut self, registers: &Registers, cause: u32, pc: u32) -> u32 {
        let (address, instruction) = (machine::csr!("mtval"), fetch(pc));
        // The register that `sw` or `c.sw` stores.
        let source = match (instruction & 0x707f, instruction & 0xe003) {
            (0x2023, _) => Some(instruction >> 20 & 31),
            (_, 0xc000) => Some(8 + (instruction >> 2 & 7)),
            _ => None,
        };
        match source.filter(|_| address >= map::REGISTERS) {
            Some(source) => {
                self.gateware.store(address - map::REGISTERS, registers[source as usize])
            }
            None => self.gateware.stray(address),
        }
        if cause == FETCH_FAULT && self.controls.mstatus & INTERRUPTS_ON == 0 {
            // With no code and no handler it is stuck, which need not cost the host a processor.
            self.gateware.rest(u32::MAX, self.retired);
            return pc;
        }
        pc + if instruction & 3 == 3 { 4 } else { 2 }
    }

    fn execute(&mut self, registers: &mut Registers, instruction: u32) -> Option<()> {
        match instruction {
            WFI => self.gateware.rest(registers[10], self.retired),
            _ if instruction & 0x7f == SYSTEM => {
                return self.controls.execute(registers, instruction);
            }
            _ => return None,
        }
        Some(())
    }

    fn enter_handler(&mut self, cause: u32, pc: u32, value: u32) -> u32 {
        let controls = &mut self.controls;
        (controls.mcause, controls.mepc, controls.mtval) = (cause, pc, value);
        controls.mstatus &= !INTERRUPTS_ON;
        controls.mtvec & !3
    }
}

impl Controls {
    fn execute(&mut self, registers: &mut Registers, instruction: u32) -> Option<()> {
        let control = match instruction >> 20 {
            0x300 => &mut self.mstatus,
            0x304 => &mut self.mie,
            0x305 => &mut self.mtvec,
            0x341 => &mut self.mepc,
            0x342 => &mut self.mcause,
            0x343 => &mut self.mtval,
            _ => return None,
        };
        let (source, is_immediate) = (instruction >> 15 & 31, instruction & 1 << 14 != 0);
        let (old, operand) =
            (*control, if is_immediate { source } else { registers[source as usize] });
        *control = match instruction >> 12 & 3 {
            1 => operand,
            2 => old | operand,
            3 => old & !operand,
            _ => return None,
        };
        registers[(instruction >> 7 & 31) as usize] = old;
        registers[0] = 0;
        Some(())
    }
}

fn fetch(pc: u32) -> u32 {
    let Some(offset) = locate(pc, 4) else { return 0 };
    match offset % 4 {
        0 => machine::get(offset),
        _ => machine::get(offset - 2) >> 16 | machine::get(offset + 2) << 16,
    }
}
