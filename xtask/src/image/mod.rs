//! `cargo xtask image`: builds the card's programs, and holds them to its memory and instructions.

mod instruction;
mod program;
mod stack;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use comfy_table::{CellAlignment, Table, presets};
use ferrule_abi::card::map;
use ferrule_abi::mailbox::BoardId;
use ferrule_flash::image::{Header, MAX_PROGRAM_BYTES};
use zerocopy::IntoBytes;

use self::program::Program;
use crate::builder::Folders;
use crate::suites::SOFT_CORE;
use crate::tools::{self, Workspace, command};

#[derive(clap::Args, Default)]
pub struct Options {
    /// Also show the calls that make the deepest stack.
    #[arg(long)]
    calls: bool,
}

/// A command of Cargo in the image's own workspace.
pub fn cargo(arguments: &str) -> Result<std::process::Command> {
    let mut cargo = command(&format!("cargo {arguments}"));
    let package = cargo.get_current_dir().context("no workspace")?.join("firmware/image");
    cargo.current_dir(package).env("CARGO_TARGET_DIR", folder()?);
    // These would replace the flags that keep the core's missing instructions out.
    cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    Ok(cargo)
}

fn folder() -> Result<PathBuf> {
    Ok(Workspace::load()?.target_directory()?.join("image"))
}

/// Builds and checks everything, and returns the folder that has it.
pub fn build(options: &Options) -> Result<PathBuf> {
    tools::run(&mut command(&format!("rustup target add {SOFT_CORE}")))?;
    // Panics name their files, and whole paths would take SRAM and go into releases.
    tools::run(cargo("build --release --config")?.arg(Folders::find()?.hidden()))?;
    let folder = folder()?;
    let load = |name: &str| {
        let file = fs::read(folder.join(SOFT_CORE).join("release").join(name))?;
        Program::parse(&file).with_context(|| format!("cannot read {name}")).map(|it| (it, file))
    };
    let programs = [load("soc")?, load("rom")?, load("qemu")?];
    let [(soc, _), (rom, _), _] = &programs;
    check(soc, rom, options)?;

    for ((program, file), name) in programs.iter().zip(["soc", "rom", "qemu"]) {
        fs::write(folder.join(format!("{name}.elf")), file)?;
        fs::write(folder.join(format!("{name}.bin")), &program.bytes)?;
    }
    for &board in BoardId::ALL.iter().filter(|&&board| board != BoardId::Model) {
        let header = Header::new(board, env!("CARGO_PKG_VERSION"), &soc.bytes);
        let header = header.map_err(|flaw| anyhow!("{flaw}"))?;
        let file = folder.join(format!("{}.img", board.name()));
        fs::write(file, [header.as_bytes(), &soc.bytes].concat())?;
    }
    eprintln!("The images are in {}.", folder.display());
    Ok(folder)
}

fn check(soc: &Program, rom: &Program, options: &Options) -> Result<()> {
    ensure!((soc.entry, rom.entry) == (map::SRAM, map::ROM), "a layout differs from the map");
    let instructions = soc.check_instructions()? + rom.check_instructions()?;
    let calls = stack::deepest(soc).context("the firmware's stack has no bound")?;
    let size = |names: &[&str]| names.iter().map(|name| soc.section(name).len()).sum::<usize>();
    let end = soc.sections.values().map(|range| range.end).max().unwrap_or(map::SRAM);
    let sram = map::SRAM_BYTES as usize;
    let rows = [
        ("code", size(&[".entry", ".text"]), Some(map::CODE_BYTES as usize - size(&[".stack"]))),
        ("constants", size(&[".rodata"]), None),
        ("variables", size(&[".data", ".bss"]), None),
        ("tables and buffers", size(&[".tables"]), None),
        ("stack, at worst", stack::bytes(&calls) as usize, Some(size(&[".stack"]))),
        ("SRAM in all", (end - map::SRAM) as usize, Some(sram)),
        ("of it loaded from flash", soc.bytes.len(), Some(MAX_PROGRAM_BYTES)),
        ("boot ROM", rom.bytes.len(), Some(map::ROM_BYTES as usize)),
    ];

    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(["", "bytes", "budget"]);
    for (name, bytes, budget) in rows {
        let budget = budget.map(|budget| budget.to_string()).unwrap_or_default();
        table.add_row([name.into(), bytes.to_string(), budget]);
    }
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    eprintln!("{table}\nVexRiscv has all {instructions} instructions.");
    if options.calls {
        calls.iter().for_each(|(name, frame)| eprintln!("{frame:>7}  {name}"));
    }
    rows.into_iter().try_for_each(|(name, bytes, budget)| {
        let excess = bytes.saturating_sub(budget.unwrap_or(bytes));
        ensure!(excess == 0, "{name} is {excess} bytes past its budget; see docs/image.md");
        Ok(())
    })
}
