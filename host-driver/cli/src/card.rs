//! `ferrule bind`, `ferrule broker` and `ferrule flash`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ferrule::process::say;
use ferrule::variables::{DEVICE, Device};
use ferrule_card::vfio::{self, Address, Broker};
use ferrule_card::{BoardId, Card, Description};
use indicatif::{ProgressBar, ProgressFinish};

/// More than any image, so that a wrong file is refused without being read whole.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Choice {
    /// The card, as vfio:ADDRESS [default: FERRULE_DEVICE if that is a card, or the only card].
    #[arg(long, value_parser = address)]
    pub device: Option<Address>,
}

fn address(text: &str) -> ferrule_card::Result<Address> {
    Address::of_device(text).unwrap_or_else(|| text.parse())
}

/// The card that `FERRULE_DEVICE` names, if it names one.
pub fn from_environment() -> Result<Option<Address>> {
    Ok(DEVICE.get()?.and_then(Device::card))
}

impl Choice {
    pub fn address(&self) -> Result<Address> {
        if let Some(address) = self.device.map_or_else(from_environment, |it| Ok(Some(it)))? {
            return Ok(address);
        }
        match &vfio::survey()[..] {
            [only] => Ok(only.address),
            [] => bail!("this host has no Ferrule card; `cargo xtask vm` starts a guest with one"),
            _ => {
                bail!("this host has several cards; choose one with --device, from `ferrule info`")
            }
        }
    }
}

#[derive(clap::Args)]
pub struct BindOptions {
    /// The card's PCI address [default: the only card].
    #[arg(value_parser = address)]
    address: Option<Address>,
    /// The user who may then open it, by number.
    #[arg(long, env = "SUDO_UID", value_name = "UID")]
    user: Option<u32>,
}

pub fn bind(options: &BindOptions) -> Result<ExitCode> {
    let address = Choice { device: options.address }.address()?;
    vfio::bind(address, options.user)?;
    crate::print(&format!(
        "{address} is bound to vfio-pci; use it with FERRULE_DEVICE=vfio:{address}"
    ))
}

#[derive(clap::Args)]
pub struct BrokerOptions {
    #[command(flatten)]
    card: Choice,
    /// How many processes may use the card at once. They get equal shares of it.
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    ranks: u32,
    /// It ends with the job that has started it.
    #[arg(long, hide = true)]
    for_job: bool,
}

pub fn broker(options: &BrokerOptions) -> Result<ExitCode> {
    let address = options.card.address()?;
    let broker = Broker::new(address, options.ranks)?;
    let broker = broker.with_context(|| format!("{address} has a broker already; use that one"))?;
    if !options.for_job {
        broker.check_kernel()?;
    }
    crate::print(&format!("sharing {address} among up to {} processes", options.ranks))?;
    match broker.serve()? {}
}

/// Has a thread share the card until this process ends, unless it has a broker already.
pub fn start_broker(address: Address, ranks: usize) -> Result<()> {
    if let Some(broker) = Broker::new(address, ranks as u32)? {
        std::thread::Builder::new().spawn(|| {
            let Err(error) = broker.serve();
            say(format_args!("{error}"));
        })?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct FlashOptions {
    /// An image from `cargo xtask image`.
    image: PathBuf,
    #[command(flatten)]
    card: Choice,
}

pub fn flash(options: &FlashOptions) -> Result<ExitCode> {
    let mut file = Vec::new();
    File::open(&options.image)
        .and_then(|open| open.take(MAX_FILE_BYTES).read_to_end(&mut file))
        .with_context(|| format!("cannot read {}", options.image.display()))?;
    Card::check_image(&file)?;
    let card = Card::for_update(vfio::own(options.card.address()?)?)?;
    let bar = ProgressBar::new(file.len() as u64).with_finish(ProgressFinish::AndClear);
    let flashed = card.flash(&file, move |bytes| bar.inc(bytes as u64))?;
    let (old, new) = (firmware(&flashed.old), firmware(&flashed.new));
    crate::print(&format!("the card runs {new}; it ran {old}"))
}

pub fn board(card: &Description) -> &'static str {
    BoardId::decode(card.board).map_or("unknown", BoardId::name)
}

pub fn firmware(card: &Description) -> String {
    let version = String::from_utf8_lossy(&card.version).replace(char::is_control, "");
    match card.slot {
        0 => format!("firmware {version}, not from flash"),
        slot => format!("firmware {version} from slot {slot}"),
    }
}
