//! The options that all benchmarks share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use ferrule::WindowOptions;
pub use ferrule::variables::{self, DEVICE, Device, LINK, Link};
use indicatif::HumanBytes;

use crate::launch::rank_count;

const MAX_SECONDS: f64 = 86_400.0;

#[derive(clap::Args)]
pub struct Options {
    /// What runs the firmware: soft, model, or a card as vfio:ADDRESS [default: FERRULE_DEVICE, or soft].
    #[arg(long = "device", global = true, value_name = "DEVICE", value_parser = |text: &str| DEVICE.parse(text))]
    named_device: Option<Device>,
    #[arg(skip)]
    pub device: Device,
    /// The model's parameters: a TOML file, or a preset such as pcie5.
    #[arg(long, global = true, value_name = "FILE|PRESET")]
    pub config: Option<PathBuf>,
    /// What carries frames between software NICs: shm, or udp as between hosts [default: FERRULE_LINK].
    #[arg(long, global = true, value_parser = |text: &str| LINK.parse(text))]
    pub link: Option<Link>,
    /// How many ranks, from 1 to 256 [default: 2, or as many as a launcher started].
    #[arg(short = 'n', long, global = true, value_name = "N", value_parser = rank_count())]
    pub ranks: Option<usize>,
    /// Bytes in each put or message, such as 4096 or 64KiB [default: 8; 16KiB for eager and
    /// broadcast; 1MiB for a bandwidth].
    #[arg(long, global = true, value_name = "BYTES", value_parser = variables::bytes)]
    pub size: Option<u64>,
    /// Keep the windows in private heap memory, so that the target's NIC does the work.
    #[arg(long, global = true)]
    pub heap: bool,
    /// How long the NIC's cache may keep the windows' bytes.
    #[arg(long, global = true, ignore_case = true, default_value = "transient")]
    pub policy: Policy,
    /// Do not pin each rank to its own share of the CPUs.
    #[arg(long, global = true)]
    pub no_bind: bool,
    /// Print one JSON object.
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Timed {
    /// How long to measure, on the device's clock. The model also stops after a fixed amount of work.
    #[arg(long, default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Policy {
    /// Only while atomics on them are queued.
    Transient,
    /// Clean lines stay.
    WriteThrough,
    /// Dirty lines stay too.
    WriteBack,
}

impl Options {
    /// With the device that the command line or the environment names.
    pub fn with_device(self) -> ferrule::Result<Self> {
        Ok(Self { device: DEVICE.unless(self.named_device)?.unwrap_or_default(), ..self })
    }

    /// Bytes in each operation of a rate or a latency.
    pub fn small_size(&self) -> u64 {
        self.size.unwrap_or(8)
    }

    /// Bytes in each operation of a bandwidth.
    pub fn large_size(&self) -> u64 {
        self.size.unwrap_or(1 << 20)
    }

    pub fn window(&self) -> WindowOptions<'static> {
        WindowOptions::new().heap(self.heap).policy(match self.policy {
            Policy::Transient => ferrule::Policy::Transient,
            Policy::WriteThrough => ferrule::Policy::WriteThrough,
            Policy::WriteBack => ferrule::Policy::WriteBack,
        })
    }
}

pub fn check_size(size: u64, most: u64) -> anyhow::Result<()> {
    let is_allowed = (1..=most).contains(&size);
    ensure!(is_allowed, "--size {size} is out of range; use 1 byte to {}", HumanBytes(most));
    Ok(())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= MAX_SECONDS);
    seconds.map(Duration::from_secs_f64).ok_or(format!("use a number above 0, up to {MAX_SECONDS}"))
}
