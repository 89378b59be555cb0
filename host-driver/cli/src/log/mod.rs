//! `ferrule log`.

mod reader;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use self::reader::{Firmware, Reader};
use crate::card::Choice;
use crate::installed;

/// More than any firmware with its symbols, so that a wrong file is not read whole.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The soc.elf that `cargo xtask image` built with the card's image. It has the log's words.
    /// A modelled card needs none [default: the one that came with this command].
    firmware: Option<PathBuf>,
    /// Keep waiting for more.
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    card: Choice,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let path = options.firmware.clone().or_else(|| installed::firmware("soc.elf"));
    let from_file = path.as_deref().map(read_firmware).transpose()?;
    let card = ferrule_card::vfio::observe(options.card.address()?)?;
    let firmware = match (Firmware::of_model(&card)?, from_file) {
        (Some(of_model), _) if options.firmware.is_none() => of_model,
        (_, from_file) => from_file.context(
            "cannot find soc.elf, which has the log's words; \
             name the one from the card's release archive or `cargo xtask image`",
        )?,
    };
    let mut reader = Reader::new(card, firmware)?;
    loop {
        match reader.lines()?.iter().try_for_each(|line| writeln!(io::stdout(), "{line}")) {
            Ok(()) if options.follow => std::thread::sleep(Duration::from_millis(200)),
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                return Err(error).context("cannot write the log");
            }
            _ => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn read_firmware(path: &Path) -> Result<Firmware> {
    let mut file = Vec::new();
    File::open(path)
        .and_then(|open| open.take(MAX_FILE_BYTES).read_to_end(&mut file))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Firmware::parse(&file)
        .with_context(|| format!("{} is not a soc.elf from `cargo xtask image`", path.display()))
}
