//! `cargo xtask flash`: a card's first load, over its JTAG cable.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use ferrule_flash::image::Image;
use ferrule_flash::{Slot, factory_slot};

use crate::gateware::{self, Board};
use crate::tools::{self, Workspace, command};

const LOADER: &str = "openFPGALoader";

#[derive(clap::Args)]
pub struct Options {
    /// The board on the cable.
    #[arg(long, ignore_case = true)]
    board: Board,
    /// The cable, by openFPGALoader's name. The default is the chip on the board.
    #[arg(long)]
    cable: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let board = options.board.name();
    tools::install([(LOADER, "openfpgaloader")])?;
    // Its own table of boards has no part for the KC705, and up to 0.13.1 a wrong one for the AC701.
    let (part, cable) = match options.board {
        // This package has the pins of the Acorn's `fbg484`, and its bridge is in every release.
        Board::Acorn => ("xc7a200tsbg484", "ft2232"),
        Board::Ac701 => ("xc7a200tfbg676", "digilent"),
        Board::Kc705 => ("xc7k325tffg900", "digilent"),
    };
    let cable = options.cable.as_deref().unwrap_or(cable);
    let loader = || command(&format!("{LOADER} --fpga-part {part} --cable {cable}"));
    // Before the bitstream, which takes long to build.
    tools::read(loader().arg("--detect")).with_context(|| {
        format!(
            "no {board} answers on a JTAG cable; connect its USB JTAG port, switch it on, check that \
             you may open the USB device, and name any chip but `{cable}` with --cable"
        )
    })?;

    let target = Workspace::load()?.target_directory()?;
    // This builds the image too.
    let bitstream = gateware::bitstream(options.board)?;
    let file = fs::read(target.join(format!("image/{board}.img")))?;
    let slots = target.join(format!("image/{board}-slots.bin"));
    let image = Image::parse(&file).map_err(|flaw| anyhow!("cannot load the image: {flaw}"))?;
    fs::write(&slots, factory_slot(image).collect::<Vec<_>>())?;

    // The firmware first: the FPGA starts as soon as it has its bitstream.
    write(loader(), Slot::First.address(), &slots)?;
    write(loader(), 0, &bitstream)?;
    println!("The card is loaded. Switch its host off and on, and run `sudo ferrule bind`.");
    Ok(())
}

fn write(mut loader: Command, address: u32, file: &Path) -> Result<()> {
    tools::run(
        loader.args(["--write-flash", "--verify", "--offset", &address.to_string()]).arg(file),
    )
}
