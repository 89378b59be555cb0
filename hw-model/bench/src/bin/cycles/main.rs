//! Prints what operations cost on two simulated cards, and checks the timed model against them.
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
use ferrule_rtl::{Effort, Lab, Start};

use self::workloads::{Operation, Pair};

const PRESET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs/soft-core.toml");
/// How far the model may be from the gateware.
const TOLERANCE: f64 = 0.2;
/// Long enough for the last acknowledgement to be sent and taken.
const QUIET_CYCLES: u64 = 60_000;

/// Each is posted at once. The large ones fill a frame, and the last two check the fit unseen.
const BATCHES: [(Operation, u64); 9] = [
    (Operation::FetchAdd, 1),
    (Operation::Atomic, 42),
    (Operation::Put, 8),
    (Operation::Put, 42),
    (Operation::Message, 8),
    (Operation::Message, 32),
    (Operation::LongPut, 1),
    (Operation::Get, 1),
    (Operation::Atomic, 16),
];
const FITTED: usize = BATCHES.len() - 2;

/// What one batch took.
struct Measurement {
    elapsed: Duration,
    /// By the initiator's core and the target's, in every pass that was not idle.
    efforts: [Effort; 2],
}

/// Each card's passes while `work` runs, and until the cards are quiet again.
fn record<T>(lab: &Lab, work: impl FnOnce() -> T) -> (T, [Vec<Effort>; 2]) {
    (0..2).for_each(|card| lab.with_board(card, |board| board.passes = Some(Vec::new())));
    let result = work();
    lab.run(QUIET_CYCLES);
    let passes = |card| lab.with_board(card, |board| board.passes.take().unwrap_or_default());
    (result, [0, 1].map(passes))
}

fn simulate() -> Result<Vec<Measurement>> {
    let lab = Lab::pair(Start::built()?);
    let cards = [lab.open(0)?, lab.open(1)?];
    let devices = card::devices(&cards.each_ref().map(Home::Card), &UdpOptions::new())?;
    let mut pair = Pair::new(&devices)?;
    lab.run(QUIET_CYCLES);
    let ((), [mut passes, _]) = record(&lab, || ());
    passes.sort_by_key(|pass| pass.instructions);
    let idle = passes[passes.len() / 2];
    println!("An idle pass takes {} instructions and {} cycles.", idle.instructions, idle.cycles);

    let busy = |passes: Vec<Effort>| {
        let passes = || passes.iter().filter(|pass| pass.instructions > idle.instructions * 5 / 4);
        Effort {
            cycles: passes().map(|pass| pass.cycles).sum(),
            instructions: passes().map(|pass| pass.instructions).sum(),
        }
    };
    let measure = |(operation, count)| {
        let (elapsed, passes) = record(&lab, || pair.time(operation, count));
        Ok(Measurement { elapsed: elapsed?, efforts: passes.map(busy) })
    };
    BATCHES.into_iter().map(measure).collect()
}

/// By what share the model is slower than each measurement.
fn differences(config: &str, measurements: &[Measurement]) -> Result<Vec<f64>> {
    let fabric = Fabric::new(&Config::from_toml(config)?, 2)?;
    let mut pair = Pair::new(fabric.devices())?;
    let compare = |((operation, count), measurement): (_, &Measurement)| {
        fabric.monitor().advance(Duration::from_secs(QUIET_CYCLES) / CLOCK_HZ);
        Ok(pair.time(operation, count)?.div_duration_f64(measurement.elapsed) - 1.0)
    };
    BATCHES.into_iter().zip(measurements).map(compare).collect()
}

fn print(measurements: &[Measurement], differences: &[f64]) {
    let mut table = Table::new();
    table.load_preset(ASCII_MARKDOWN).set_header([
        "Operation",
        "Batch",
        "Initiator: instructions",
        "cycles",
        "Target: instructions",
        "cycles",
        "Implied rate, /s",
        "Batch, µs",
        "Model",
    ]);
    for (((operation, count), measurement), difference) in
        BATCHES.into_iter().zip(measurements).zip(differences)
    {
        let [near, far] = measurement.efforts;
        let each =
            [near.instructions, near.cycles, far.instructions, far.cycles].map(|n| n / count);
        let rate = u64::from(CLOCK_HZ) * count / near.cycles.max(far.cycles);
        let figures =
            [&[count][..], &each, &[rate, measurement.elapsed.as_micros() as u64]].concat();
        let mut row = vec![operation.name().to_owned()];
        row.extend(figures.iter().map(u64::to_string));
        row.push(format!("{:+.0}%", 100.0 * difference));
        table.add_row(row);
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
