//! Where a core's cycles go.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::abi::STT_FUNC;
use elf::endian::LittleEndian;

/// Functions with less than this share of the cycles are not listed.
const LEAST_SHARE: f64 = 0.005;

/// What the core has spent on something.
#[derive(Clone, Copy, Debug, Default)]
struct Effort {
    cycles: u64,
    instructions: u64,
}

/// What each instruction has taken, by its address. A stall counts for the one that waits.
#[derive(Default)]
pub struct Profile {
    instructions: BTreeMap<u32, Effort>,
    stalled: u64,
}

impl Profile {
    /// Takes a cycle, in which the instruction at this address may have retired.
    pub(crate) fn count(&mut self, retired: Option<u32>) {
        self.stalled += 1;
        if let Some(address) = retired {
            let effort = self.instructions.entry(address).or_default();
            effort.cycles += std::mem::take(&mut self.stalled);
            effort.instructions += 1;
        }
    }

    /// A line for each instruction: its address, its cycles, and how often it ran.
    pub fn by_address(&self) -> String {
        let line = |(address, Effort { cycles, instructions }): (_, &_)| {
            format!("{address:#x} {cycles} {instructions}\n")
        };
        self.instructions.iter().map(line).collect()
    }

    /// A line for each function of the built image, the busiest first, for one of `operations`.
    pub fn by_function(&self, operations: u64) -> Result<String> {
        let file = fs::read(crate::built("image/soc.elf"))?;
        let file = ElfBytes::<LittleEndian>::minimal_parse(&file)?;
        let (symbols, names) = file.symbol_table()?.context("the image has no symbols")?;
        let mut functions = Vec::new();
        for symbol in symbols.iter().filter(|it| it.st_symtype() == STT_FUNC) {
            let code = symbol.st_value as u32..(symbol.st_value + symbol.st_size) as u32;
            let efforts = || self.instructions.range(code.clone()).map(|(_, effort)| effort);
            let cycles: u64 = efforts().map(|it| it.cycles).sum();
            let instructions: u64 = efforts().map(|it| it.instructions).sum();
            functions.push((cycles, instructions, names.get(symbol.st_name as usize)?));
        }
        functions.sort_unstable();

        let all: u64 = self.instructions.values().map(|it| it.cycles).sum();
        let mut table = String::from("  share     cycles instructions\n");
        for (cycles, instructions, name) in functions.into_iter().rev() {
            let share = cycles as f64 / all as f64;
            let [cycles, instructions] =
                [cycles, instructions].map(|n| n as f64 / operations as f64);
            if share >= LEAST_SHARE {
                let (percent, name) = (100.0 * share, rustc_demangle::demangle(name));
                writeln!(table, "{percent:6.1}% {cycles:10.1} {instructions:12.1}  {name:#}")?;
            }
        }
        Ok(table)
    }
}
