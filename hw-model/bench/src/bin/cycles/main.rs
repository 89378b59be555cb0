//! Prints what operations take on two simulated cards, and checks the timed model against them.
//!
//! With `--calibrate`, it first fits the model's preset to them.

mod fit;
mod workloads;

use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use ferrule::card::{self, Home};
use ferrule::model::{Config, Fabric};
use ferrule::soft::UdpOptions;
use ferrule_abi::card::CLOCK_HZ;
use ferrule_rtl::{Lab, Start};

use self::workloads::{Operation, Pair};

const PRESET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs/soft-core.toml");
/// How far the model may be from the gateware.
const TOLERANCE: f64 = 0.2;
/// Long enough for the last acknowledgement to be sent and taken.
const QUIET_CYCLES: u64 = 60_000;

/// Each is posted at once. The last two check the fit unseen.
const BATCHES: [(Operation, u64); 13] = [
    (Operation::FetchAdd, 1),
    (Operation::Atomic, 42),
    (Operation::Put, 8),
    (Operation::Put, 42),
    (Operation::Message, 8),
    (Operation::Message, 32),
    (Operation::LongPut, 16),
    (Operation::LongPut, 128),
    (Operation::Hit, 1024),
    (Operation::Miss, 512),
    (Operation::Get, 1),
    (Operation::Atomic, 16),
    (Operation::LongPut, 48),
];
const FITTED: usize = BATCHES.len() - 2;

fn simulate() -> Result<Vec<Duration>> {
    let lab = Lab::pair(Start::built()?);
    let cards = [lab.open(0)?, lab.open(1)?];
    let devices = card::devices(&cards.each_ref().map(Home::Card), &UdpOptions::new())?;
    let mut pair = Pair::new(&devices)?;
    let measure = |(operation, count)| {
        lab.run(QUIET_CYCLES);
        pair.time(operation, count)
    };
    BATCHES.into_iter().map(measure).collect()
}

/// By what share the model is slower than each measurement.
fn differences(config: &str, measurements: &[Duration]) -> Result<Vec<f64>> {
    let fabric = Fabric::new(&Config::from_toml(config)?, 2)?;
    let mut pair = Pair::new(fabric.devices())?;
    let compare = |((operation, count), &measurement): (_, &Duration)| {
        fabric.monitor().advance(Duration::from_secs(QUIET_CYCLES) / CLOCK_HZ);
        Ok(pair.time(operation, count)?.div_duration_f64(measurement) - 1.0)
    };
    BATCHES.into_iter().zip(measurements).map(compare).collect()
}

fn print(measurements: &[Duration], differences: &[f64]) {
    let mut table = Table::new();
    table.load_preset(ASCII_MARKDOWN).set_header(["Operation", "Batch", "Batch, µs", "Model"]);
    for (((operation, count), measurement), difference) in
        BATCHES.into_iter().zip(measurements).zip(differences)
    {
        let (microseconds, error) =
            (measurement.as_micros(), format!("{:+.0}%", 100.0 * difference));
        table.add_row([
            operation.name().into(),
            count.to_string(),
            microseconds.to_string(),
            error,
        ]);
    }
    println!("{table}");
}

fn main() -> Result<()> {
    let measurements = simulate()?;
    let mut preset = fs::read_to_string(PRESET)?;
    if env::args().any(|argument| argument == "--calibrate") {
        preset = fit::fit(preset, |config| differences(config, &measurements[..FITTED]))?;
        fs::write(PRESET, &preset)?;
    }
    let differences = differences(&preset, &measurements)?;
    print(&measurements, &differences);
    ensure!(
        differences.iter().all(|difference| difference.abs() <= TOLERANCE),
        "the model is more than 20% off; run `cargo xtask gateware --calibrate`"
    );
    Ok(())
}
