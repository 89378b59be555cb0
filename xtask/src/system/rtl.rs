//! The gateware: every board's project, and the image on the simulated card.

use anyhow::Result;
use clap::ValueEnum;

use crate::gateware::{Board, Python, on_bench};
use crate::image;

pub fn run() -> Result<()> {
    let (python, images) = (Python::set_up()?, image::build(&image::Options::default())?);
    for &board in Board::value_variants() {
        python.write_project(board, &images)?;
    }
    python.build_simulator("engine")?;
    on_bench("cargo test --workspace --test engine -- --ignored")?;
    python.build_simulator("system")?;
    on_bench("cargo test --workspace --test system -- --ignored --show-output")?;
    on_bench("cargo run --bin cycles")?;
    on_bench("cargo run --bin card-bench -- --short")
}
